"""The HTTP client, with the user's auth and the limit on answers."""

import asyncio
import contextlib
import email.utils
import functools
import os
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from typing import Any

import httpcore2
import httpx2

from .._protocol.errors import A2AError, HTTPError, InvalidResponseError, quoted
from .._server.tls import TLS
from .attempt import Envelope, shown

# No cap, since a call that queued behind long streams would look like a dead agent. Many servers close an idle
# connection after 5 seconds, and a send that meets that moment cannot be repeated.
_POOL = httpx2.Limits(max_keepalive_connections=100, keepalive_expiry=4)
_TRUST_SETTINGS = "SSL_CERT_FILE", "SSL_CERT_DIR"
_SENT_AT_ONCE_BYTES = 64 * 1024
_REFUSAL_SECONDS = 2
_ABOUT_THE_MISSING_BODY = (400, 408)

Body = bytes | AsyncIterable[bytes]


class Connection:
    def __init__(self, http: httpx2.AsyncClient, auth: httpx2.Auth | None, max_reply_bytes: int) -> None:
        self.http = http
        self.max_reply_bytes = max_reply_bytes
        self.auth = auth or http.auth
        # For the console. It is given each gRPC call with its operation and metadata, and returns a stand-in for it.
        self.watch_grpc: Callable[..., Any] | None = None

    async def open(
        self,
        verb: str,
        url: httpx2.URL,
        body: Body | None,
        headers: dict[str, str],
        envelope: Envelope,
        longest_silence: float | None = None,
    ) -> httpx2.Response:
        """The response must be closed."""
        timeouts = _timeouts(envelope.attempt.options["connect_timeout"], longest_silence)
        headers = {**headers, **({} if body is None else {"content-type": "application/json"}), **envelope.headers}
        # Only `build_request` adds the HTTP client's own headers, cookies and parameters.
        build = self.http.build_request if envelope.trusted else httpx2.Request
        request = build(verb, url, content=body, headers=headers, extensions=timeouts)
        if url.query and request.url.query != url.query:  # those parameters took the place of ours
            request.url = url.copy_with(query=url.query + b"&" + str(self.http.params).encode())
        auth = _WithTimeouts(self.auth) if self.auth is not None and envelope.trusted else None
        try:
            return await self.http.send(request, stream=True, auth=auth, follow_redirects=False)
        except (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError) as error:
            size = request.headers.get("content-length", "0" if body is None else "inf")
            was_sending = error.request is request and float(size) > _SENT_AT_ONCE_BYTES
            if was_sending and (refusal := await self._refusal_of_head(request)):
                return refusal
            raise

    async def read(self, response: httpx2.Response) -> bytes:
        chunks, size = [], 0
        async with contextlib.aclosing(response):
            async for chunk in response.aiter_bytes():
                chunks.append(chunk)
                size += len(chunk)
                self.check_size(size)
        return b"".join(chunks)

    async def with_auth(self, url: str, envelope: Envelope) -> AsyncGenerator[dict[str, str], None]:
        """For a binding that httpx2 does not carry: the headers, once the user's auth has added its own.

        Asking for the next says that these were refused, and the auth may then have others.
        """
        if self.auth is None or not envelope.trusted:
            yield envelope.headers
            return
        ours = httpx2.Request("POST", url, extensions=_timeouts(envelope.attempt.options["connect_timeout"]))
        blank = set(ours.headers)
        async with contextlib.aclosing(_WithTimeouts(self.auth).async_auth_flow(ours)) as flow:
            with contextlib.suppress(StopAsyncIteration):
                request = await anext(flow)
                while True:
                    if request.url.copy_with(query=None) != httpx2.URL(url):  # such as a request for a token
                        request = await flow.asend(await self.http.send(request, auth=None))
                        continue
                    in_query = {name.lower(): value for name, value in request.url.params.items()}
                    added = {name: value for name, value in request.headers.items() if name not in blank}
                    yield envelope.headers | in_query | added
                    request = await flow.asend(httpx2.Response(401, request=request))

    async def _refusal_of_head(self, request: httpx2.Request) -> httpx2.Response | None:
        """A server may refuse a request by its head, and hang up. The rest of the body then meets a reset, which
        destroys the answer before it is read. So the head is sent again alone: without its body, it cannot run.
        """
        head = httpx2.Request(
            request.method, request.url, headers=request.headers, stream=NoBody(), extensions=request.extensions
        )
        with contextlib.suppress(httpx2.HTTPError, TimeoutError):
            async with asyncio.timeout(_REFUSAL_SECONDS):
                response = await self.http.send(head, stream=True, auth=None, follow_redirects=False)
            if 300 <= response.status_code < 500 and response.status_code not in _ABOUT_THE_MISSING_BODY:
                return response
            await response.aclose()
        return None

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
def _timeouts(connect: float, read: float | None = None) -> dict[str, object]:
    return {"timeout": httpx2.Timeout(None, connect=connect, read=read).as_dict()}


class _WithTimeouts(httpx2.Auth):
    """httpx2 puts no limit on the requests that an auth makes for itself, such as for a token."""

    def __init__(self, auth: httpx2.Auth) -> None:
        self._auth = auth

    async def async_auth_flow(self, request: httpx2.Request) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        timeout = request.extensions["timeout"]
        async with contextlib.aclosing(self._auth.async_auth_flow(request)) as flow:
            with contextlib.suppress(StopAsyncIteration):
                request = await anext(flow)
                while True:
                    request.extensions = {"timeout": timeout, **request.extensions}
                    request = await flow.asend((yield request))


class NoBody(httpx2.AsyncByteStream):
    """For a request that is sent only to see whether its head is refused."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield b""
        raise httpcore2.WriteError  # after which httpcore2 stops sending, and reads the answer
