"""Fetching a file part. A download that is cut goes on where it was, and its file appears only when it is whole."""

import asyncio
import contextlib
import errno
import functools
import os
from collections.abc import AsyncGenerator
from pathlib import Path

import httpx2
from msgspec.structs import replace

from ..._agents.card import is_http_url
from ..._files.disk import write_file
from ..._protocol.content import Part
from ..._protocol.errors import InvalidResponseError, TransportError, quoted
from ..._protocol.files import Progress
from ..invocation import Invocation, mark_from_client
from ..retries import is_transient, with_retries
from ..session import Session
from ..urls import redact_url
from .requests import read_error_response, request

_MAX_REDIRECTS = 5
_READ_TIMEOUT_SECONDS = 60.0


async def save(part: Part, path: str | os.PathLike[str], chunks: AsyncGenerator[bytes, None], overwrite: bool) -> Path:
    """Write the chunks where `Part.save` would put this part."""
    target = Path(path)
    if os.fspath(path).endswith(("/", os.sep)):
        target.mkdir(parents=True, exist_ok=True)
    if not target.is_dir() and target.exists() and not (overwrite and target.is_file()):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
    folder = target if target.is_dir() else target.resolve().parent
    unfinished = folder / f".envoi-{os.urandom(8).hex()}.part"
    try:
        file = unfinished.open("xb")
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(target)) from None
    try:
        async with contextlib.aclosing(chunks):
            await write_file(file, chunks, sync=False)
        if target.is_dir() or not overwrite:
            target = replace(part, url=None, raw=b"").save(target)  # This takes a name that is free.
        unfinished.replace(target.resolve())
    finally:
        unfinished.unlink(missing_ok=True)
    return target


class Download:
    """Fetches one file from any origin, and resumes it with a Range header after a cut."""

    def __init__(self, session: Session, invocation: Invocation, url: str, *, follow_redirects: bool = True) -> None:
        if not is_http_url(url):
            raise ValueError(f"Only an http or https URL can be downloaded, not {quoted(redact_url(url))}")
        self._session = session
        self._invocation = invocation
        self._url = url
        self._redirects = _MAX_REDIRECTS if follow_redirects else 0
        self._received = 0
        self._total: int | None = None
        self._etag = ""  # Without a strong ETag, a download cannot be resumed.

    async def chunks(self, progress: Progress | None = None) -> AsyncGenerator[bytes, None]:
        """Yield the file's bytes as they are stored, never decompressed."""
        invocation = self._invocation
        failures = 0
        while True:
            response = await with_retries(self._open, invocation, is_send=False)
            try:
                async with contextlib.aclosing(response), contextlib.aclosing(response.aiter_raw()) as chunks:
                    while (chunk := await self._next(chunks)) is not None:
                        self._received += len(chunk)
                        failures = 0
                        yield chunk
                        if progress is not None:
                            progress(self._received, self._total)
                return
            except TransportError as error:
                failures += 1
                if not (is_transient(error) and self._etag) or failures > invocation.options["retries"]:
                    raise
                invocation.is_under_way = True  # The server is then waited for, for `resume_timeout`.

    async def _next(self, chunks: AsyncGenerator[bytes, None]) -> bytes | None:
        with self._invocation.translating_errors(self._url):
            async with asyncio.timeout_at(self._invocation.deadline):
                return await anext(chunks, None)

    async def _open(self) -> httpx2.Response:
        headers = {"accept": "*/*", "accept-encoding": "identity"}
        if self._received:
            headers |= {"range": f"bytes={self._received}-", "if-range": self._etag}
        response = await self._get(headers)
        if not response.is_success:
            raise await read_error_response(response, self._session, self._invocation)
        if self._received:
            has_wanted_bytes = response.headers.get("content-range", "").startswith(f"bytes {self._received}-")
        else:
            has_wanted_bytes = response.status_code == 200
            length = response.headers.get("content-length", "")
            etag = response.headers.get("etag", "")
            self._total = int(length) if length.isdecimal() else None
            self._etag = etag if etag.startswith('"') and etag.isascii() else ""
        if not has_wanted_bytes:
            await response.aclose()
            raise self._invalid(f"answered HTTP {response.status_code}, and not with the bytes that were asked for")
        return response

    async def _get(self, headers: dict[str, str]) -> httpx2.Response:
        """Follow redirects by hand. Each step is judged by itself, so credentials never reach another origin."""
        get = functools.partial(
            request, self._session, self._invocation, "DownloadFile", read_timeout=_READ_TIMEOUT_SECONDS
        )
        with self._invocation.translating_errors(self._url):
            url = httpx2.URL(self._url)
            for _ in range(1 + self._redirects):
                response = await get(url, headers)
                if not response.has_redirect_location:
                    return response
                await response.aclose()
                url = url.join(response.headers["location"])
                if not is_http_url(str(url)):
                    raise self._invalid("redirects to an address that is not http or https")
        raise self._invalid(f"redirects more than {self._redirects} times")

    def _invalid(self, problem: str) -> InvalidResponseError:
        return mark_from_client(InvalidResponseError(f"{redact_url(self._url)} {problem}"))
