"""The HTTP client, with a call's deadline and the limit on answers."""

import asyncio
import contextlib
import email.utils
import functools
import os
import ssl
import time
from collections.abc import AsyncIterator

import httpx2

from .._protocol.errors import A2AError, HTTPError, InvalidResponseError, quoted
from .._server.tls import TLS
from .attempt import Envelope, shown

# No cap, since a call that queued behind long streams would look like a dead agent. Many servers close an idle
# connection after 5 seconds, and a send that meets that moment cannot be repeated.
_POOL = httpx2.Limits(max_keepalive_connections=100, keepalive_expiry=4)
_TRUST_SETTINGS = "SSL_CERT_FILE", "SSL_CERT_DIR"


class Connection:
    def __init__(self, http: httpx2.AsyncClient, auth: httpx2.Auth | None, max_reply_bytes: int) -> None:
        self.http = http
        self.max_reply_bytes = max_reply_bytes
        self.auth = auth or http.auth

    async def open(
        self, verb: str, url: httpx2.URL, body: bytes | None, headers: dict[str, str], envelope: Envelope
    ) -> httpx2.Response:
        """The response must be closed."""
        attempt = envelope.attempt
        headers = {**headers, **({} if body is None else {"content-type": "application/json"}), **envelope.headers}
        # Only `build_request` adds the HTTP client's own headers and cookies.
        build = self.http.build_request if envelope.trusted else httpx2.Request
        request = build(
            verb, url, content=body, headers=headers, extensions=_timeouts(attempt.options["connect_timeout"])
        )
        async with asyncio.timeout_at(attempt.deadline):
            auth = self.auth if envelope.trusted else None
            response = await self.http.send(request, stream=True, auth=auth, follow_redirects=False)
        if not response.is_closed and attempt.deadline is not None:
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _UntilDeadline(response.stream, attempt.deadline)
        return response

    async def read(self, response: httpx2.Response) -> bytes:
        chunks, size = [], 0
        async with contextlib.aclosing(response):
            async for chunk in response.aiter_bytes():
                chunks.append(chunk)
                size += len(chunk)
                self.check_size(size)
        return b"".join(chunks)

    async def with_auth(self, url: str, envelope: Envelope) -> dict[str, str]:
        """For a binding that httpx2 does not carry: the headers, once the user's auth has added its own."""
        if self.auth is None or not envelope.trusted:
            return envelope.headers
        ours = httpx2.Request("POST", url)
        blank = set(ours.headers)
        async with contextlib.aclosing(self.auth.async_auth_flow(ours)) as flow:
            request = await anext(flow)
            while request is not ours:  # such as a request for a token
                request = await flow.asend(await self.http.send(request, auth=None))
        in_query = {name.lower(): value for name, value in ours.url.params.items()}
        return envelope.headers | in_query | {name: value for name, value in ours.headers.items() if name not in blank}

    def check_size(self, size: int) -> None:
        if size > self.max_reply_bytes:
            raise InvalidResponseError(f"The answer is larger than {self.max_reply_bytes} bytes (max_reply_bytes)")


def new_http_client(tls: TLS | None) -> httpx2.AsyncClient:
    if tls is None:
        return httpx2.AsyncClient(limits=_POOL, verify=_usual_trust(*map(os.environ.get, _TRUST_SETTINGS)))
    context = httpx2.create_ssl_context() if tls.ca is None else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.AsyncClient(limits=_POOL, verify=tls._loaded_into(context))


@functools.lru_cache(maxsize=1)
def _usual_trust(*settings: str | None) -> ssl.SSLContext:
    """Shared, since reading a bundle of certificates holds up the loop for tens of milliseconds."""
    return httpx2.create_ssl_context()


def http_error(response: httpx2.Response, body: bytes, told: A2AError | None = None) -> HTTPError:
    text = body[:2000].decode(errors="replace")
    said = told.message if told else quoted(text) if text.strip() else response.reason_phrase
    if response.has_redirect_location:
        said = f"it redirects to {quoted(shown(response.headers['location']))}. If that is right, pass it as endpoint."
    message = f"HTTP {response.status_code} from {shown(str(response.url))}: {said}"
    error = HTTPError(message, told.details if told else {"body": text}, status_code=response.status_code)
    error._retry_after = seconds_in(response.headers.get("retry-after", ""))
    return error


def seconds_in(retry_after: str) -> float | None:
    if retry_after.isdecimal():
        return float(retry_after)
    with contextlib.suppress(ValueError, OverflowError):
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None


@functools.lru_cache(maxsize=16)
def _timeouts(connect: float) -> dict[str, object]:
    return {"timeout": httpx2.Timeout(None, connect=connect).as_dict()}


class _UntilDeadline(httpx2.AsyncByteStream):
    """httpx2 can only limit silence, which keep-alives never let pass."""

    def __init__(self, stream: httpx2.AsyncByteStream, deadline: float) -> None:
        self._stream = stream
        self._deadline = deadline

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        while True:
            async with asyncio.timeout_at(self._deadline):
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
