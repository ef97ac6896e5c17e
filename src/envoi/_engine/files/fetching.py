"""Reading a file from another server, whose address a caller has chosen."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable
from typing import TypeVar

import httpcore2
import httpx2

from ..._agents.errors import FileError
from ..._protocol.errors import quoted
from ..._protocol.files import too_large_message
from ..network import GuardedPool, http_url, target_of
from ..targets import AddressPolicy

T = TypeVar("T")

_MOST_REDIRECTS = 5
_REDIRECTS = 301, 302, 303, 307, 308
_FAILURES = OSError, httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.TimeoutException


class Fetcher:
    """Fetches files from other servers, at the addresses that `targets` allows.

    It sends no credentials and no cookies. Each redirect is a new connection, which the guard judges again.
    """

    def __init__(self, targets: AddressPolicy, longest_silence: float) -> None:
        self._pool = GuardedPool(targets)
        self._longest_silence = longest_silence

    async def fetch(self, address: str, max_bytes: int, timeout: float | None) -> AsyncGenerator[bytes, None]:
        """The file's chunks. It raises FileError, which names no more of the address than its host."""
        url = _checked(address)
        label = f"The file at {quoted(url.netloc.decode())}"
        patience = _Patience(label, timeout, self._longest_silence)
        try:
            response = await self._response(url, label, patience)
            async with contextlib.aclosing(response), contextlib.aclosing(response.aiter_stream()) as chunks:
                declared = _header(response, b"content-length")
                if declared.isdecimal() and int(declared) > max_bytes:
                    raise FileError(too_large_message(label, int(declared), max_bytes))
                size = 0
                while (chunk := await patience.wait_for(anext(chunks, None))) is not None:
                    size += len(chunk)
                    if size > max_bytes:
                        raise FileError(too_large_message(label, None, max_bytes))
                    yield chunk
        except (*_FAILURES, UnicodeError) as error:
            raise FileError(f"{label} cannot be read: {quoted(str(error) or type(error).__name__)}") from error

    async def close(self) -> None:
        """Close the connections."""
        await self._pool.close()

    async def _response(self, url: httpx2.URL, label: str, patience: "_Patience") -> httpcore2.Response:
        for _ in range(1 + _MOST_REDIRECTS):
            headers = {"host": url.netloc.decode(), "user-agent": "envoi", "accept-encoding": "identity"}
            request = httpcore2.Request("GET", target_of(url), headers=list(headers.items()))
            response = await patience.wait_for(self._pool.connections.handle_async_request(request))
            if response.status == 200:
                return response
            await response.aclose()
            location = _header(response, b"location")
            if response.status not in _REDIRECTS or not location:
                raise FileError(f"{label} cannot be read: its server answered HTTP {response.status}")
            url = _checked(location, url)
        raise FileError(f"{label} cannot be read: it redirects more than {_MOST_REDIRECTS} times")


class _Patience:
    """The time limit of one fetch.

    It counts only the time in which the other server is waited for, and not what a handler does between chunks.
    """

    def __init__(self, label: str, timeout: float | None, longest_silence: float) -> None:
        self._label = label
        self._timeout = timeout
        self._left = float("inf") if timeout is None else timeout
        self._longest_silence = longest_silence

    async def wait_for(self, pending: Awaitable[T]) -> T:
        loop, seconds = asyncio.get_running_loop(), min(self._left, self._longest_silence)
        began = loop.time()
        try:
            async with asyncio.timeout(seconds):
                return await pending
        except TimeoutError:
            if seconds < self._longest_silence:
                raise FileError(f"{self._label} took more than {self._timeout:g} seconds (timeout)") from None
            raise FileError(f"{self._label} sent nothing for {seconds:g} seconds (request_timeout)") from None
        finally:
            self._left -= loop.time() - began


def _checked(address: str, base: httpx2.URL | None = None) -> httpx2.URL:
    url = http_url(address, base)
    if url is None:
        raise FileError("A file's address, and any that it redirects to, must be an http or https URL")
    if url.userinfo:
        raise FileError("A file's address must not hold credentials")
    return url


def _header(response: httpcore2.Response, wanted: bytes) -> str:
    return next((value.decode("latin-1") for name, value in response.headers if name.lower() == wanted), "")
