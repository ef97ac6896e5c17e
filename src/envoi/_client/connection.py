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
from .invocation import RequestContext
from .urls import redact_url

# The number of connections has no cap, since a call that queued behind long streams would look like a dead agent.
# Many servers close an idle connection after 5 seconds, and a send that meets that moment cannot be repeated.
_POOL = httpx2.Limits(max_keepalive_connections=100, keepalive_expiry=4)
_TRUST_SETTINGS = "SSL_CERT_FILE", "SSL_CERT_DIR"
# A body of up to this size is sent before any answer can come.
_SENT_AT_ONCE_BYTES = 64 * 1024
_REFUSAL_SECONDS = 2
_MAX_QUOTED_BYTES = 2000
_MISSING_BODY_STATUSES = (400, 408)

Body = bytes | AsyncIterable[bytes]


class Connection:
    """Sends single HTTP requests.

    Attributes:
        watch_grpc: The console sets this. It is given each gRPC call with its operation and metadata, and returns a
            stand-in for the call.
    """

    def __init__(self, http: httpx2.AsyncClient, auth: httpx2.Auth | None, max_reply_bytes: int) -> None:
        self.http = http
        self.max_reply_bytes = max_reply_bytes
        self.auth = auth or http.auth
        self.watch_grpc: Callable[..., Any] | None = None

    async def open(
        self,
        method: str,
        url: httpx2.URL,
        body: Body | None,
        headers: dict[str, str],
        context: RequestContext,
        read_timeout: float | None = None,
    ) -> httpx2.Response:
        """Send a request, and return its response with the body still unread. The response must be closed."""
        timeouts = _timeouts(context.invocation.options["connect_timeout"], read_timeout)
        if body is not None:
            headers = {**headers, "content-type": "application/json"}
        headers = {**headers, **context.headers}
        # Only `build_request` adds the HTTP client's own headers, cookies and parameters.
        build = self.http.build_request if context.is_trusted else httpx2.Request
        request = build(method, url, content=body, headers=headers, extensions=timeouts)
        if url.query and request.url.query != url.query:
            # The HTTP client's parameters have taken the place of the URL's own.
            request.url = url.copy_with(query=url.query + b"&" + str(self.http.params).encode())
        auth = _WithTimeouts(self.auth) if self.auth is not None and context.is_trusted else None
        try:
            return await self.http.send(request, stream=True, auth=auth, follow_redirects=False)
        except (httpx2.ReadError, httpx2.WriteError, httpx2.RemoteProtocolError) as error:
            was_sending = error.request is request and body is not None and _is_large(request)
            if was_sending and (refusal := await self._refusal_of_head(request)):
                return refusal
            raise

    async def read(self, response: httpx2.Response) -> bytes:
        """Return the whole body of a response, and close that."""
        chunks = []
        size = 0
        async with contextlib.aclosing(response):
            async for chunk in response.aiter_bytes():
                chunks.append(chunk)
                size += len(chunk)
                self.check_size(size)
        return b"".join(chunks)

    async def auth_headers(self, url: str, context: RequestContext) -> AsyncGenerator[dict[str, str], None]:
        """Yield the headers for a gRPC call, with those that the user's auth adds.

        An httpx2 auth knows only HTTP, so it is shown a request that is never sent. Asking for the next headers says
        that these were refused. The auth is then shown a 401, and may have others.
        """
        if self.auth is None or not context.is_trusted:
            yield context.headers
            return
        own_request = httpx2.Request("POST", url, extensions=_timeouts(context.invocation.options["connect_timeout"]))
        own_headers = set(own_request.headers)
        async with contextlib.aclosing(_WithTimeouts(self.auth).async_auth_flow(own_request)) as flow:
            with contextlib.suppress(StopAsyncIteration):
                request = await anext(flow)
                while True:
                    if request.url.copy_with(query=None) != httpx2.URL(url):  # It is one for a token, say.
                        request = await flow.asend(await self.http.send(request, auth=None))
                        continue
                    in_query = {name.lower(): value for name, value in request.url.params.items()}
                    added = {name: value for name, value in request.headers.items() if name not in own_headers}
                    yield context.headers | in_query | added
                    request = await flow.asend(httpx2.Response(401, request=request))

    async def _refusal_of_head(self, request: httpx2.Request) -> httpx2.Response | None:
        """Find out whether a request that was cut had been refused, and return the refusal if so.

        A server may refuse a request by its head, and hang up. The rest of the body then meets a reset, which destroys
        the answer before it is read. So the head is sent again alone. Without its body, the request cannot run.
        """
        head = httpx2.Request(
            request.method, request.url, headers=request.headers, stream=NoBody(), extensions=request.extensions
        )
        with contextlib.suppress(httpx2.HTTPError, TimeoutError):
            async with asyncio.timeout(_REFUSAL_SECONDS):
                response = await self.http.send(head, stream=True, auth=None, follow_redirects=False)
            if 300 <= response.status_code < 500 and response.status_code not in _MISSING_BODY_STATUSES:
                return response
            await response.aclose()
        return None

    def check_size(self, size: int) -> None:
        if size > self.max_reply_bytes:
            raise InvalidResponseError(f"The answer is larger than {self.max_reply_bytes} bytes (max_reply_bytes)")


def new_http_client(tls: TLS | None) -> httpx2.AsyncClient:
    if tls is None:
        context = _default_ssl_context(*(os.environ.get(name) for name in _TRUST_SETTINGS))
        return httpx2.AsyncClient(limits=_POOL, verify=context)
    context = httpx2.create_ssl_context() if tls.ca is None else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.AsyncClient(limits=_POOL, verify=tls._loaded_into(context))


@functools.lru_cache(maxsize=1)
def _default_ssl_context(*settings: str | None) -> ssl.SSLContext:
    """Return one context for all clients, since reading the certificates holds up the loop for tens of milliseconds.

    The `settings` only serve as the cache's key.
    """
    return httpx2.create_ssl_context()


def http_error(response: httpx2.Response, body: bytes, reported: A2AError | None = None) -> HTTPError:
    """Make the error for a response with a bad status.

    `reported` is the protocol error in its body, if there is one.
    """
    text = body[:_MAX_QUOTED_BYTES].decode(errors="replace")
    if response.has_redirect_location:
        location = quoted(redact_url(response.headers["location"]))
        reason = f"it redirects to {location}. If that is right, pass it as endpoint."
    elif reported:
        reason = reported.message
    else:
        reason = quoted(text) if text.strip() else response.reason_phrase
    message = f"HTTP {response.status_code} from {redact_url(str(response.url))}: {reason}"
    details = reported.details if reported else {"body": text}
    error = HTTPError(message, details, status_code=response.status_code)
    error._retry_after = parse_retry_after(response.headers.get("retry-after", ""))
    return error


def parse_retry_after(retry_after: str) -> float | None:
    """Return the seconds to wait, from a header that has either those or a date."""
    if retry_after.isdecimal():
        return float(retry_after)
    with contextlib.suppress(ValueError, OverflowError):
        return email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None


def _is_large(request: httpx2.Request) -> bool:
    length = request.headers.get("content-length")
    return length is None or float(length) > _SENT_AT_ONCE_BYTES


@functools.lru_cache(maxsize=16)
def _timeouts(connect: float, read: float | None = None) -> dict[str, object]:
    return {"timeout": httpx2.Timeout(None, connect=connect, read=read).as_dict()}


class _WithTimeouts(httpx2.Auth):
    """Gives our timeouts to the requests that an auth makes for itself, such as for a token. httpx2 gives them none."""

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
    """The body of a request that is sent only to see whether its head is refused."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield b""
        raise httpcore2.WriteError  # This makes httpcore2 stop sending, and read the answer.
