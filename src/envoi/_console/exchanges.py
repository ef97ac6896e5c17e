"""The Wire tab's record of a request to the agent, and of its answer as that arrives.

An answer is a list of pieces: a stream's events, or else its one body. Of a long stream the first and the latest
pieces are kept, so that neither time nor memory grows with its length.
"""

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any

import httpx2

from .._protocol import protojson
from .._protocol.errors import A2AError
from .._protocol.ids_and_times import new_id
from .masking import Masker

_SHOWN_BYTES = 32 * 1024
_FIRST_PIECES = 20
_LATEST_PIECES = 80
_AUTOMATIC_HEADERS = "host", "content-length", "connection", "transfer-encoding"

Headers = list[tuple[str, str]]


class Exchange:
    """One request and what has come of it so far. Its `body` is None if that is streamed."""

    def __init__(self, method: str, url: str, headers: Headers, body: bytes | None) -> None:
        self.operation = ""
        self.is_routine = False
        self.status = ""
        self.error = ""
        self.is_open = True
        self.size = 0
        self.request_headers = headers
        self.response_headers: Headers = []
        self._id = new_id()
        self._began = time.time()
        self._method = method
        self._url = url
        self._body = None if body is None else body[: _SHOWN_BYTES + 1]
        self._count = 0
        self._first: list[tuple[int, bytes]] = []  # These two have only the pieces that are yet to be told.
        self._latest: deque[tuple[int, bytes]] = deque(maxlen=_LATEST_PIECES)
        self._reported_state: object = None

    def add(self, piece: bytes) -> None:
        """Record one more event, or the whole body."""
        self._count += 1
        pieces = self._first if self._count <= _FIRST_PIECES else self._latest
        pieces.append((self._count, piece[: _SHOWN_BYTES + 1]))

    def take_changes(self, masker: Masker) -> dict[str, Any] | None:
        """What has changed since this was last called, if anything. The request is told only once."""
        state = self.status, self.error, self.is_open, self.size, self._count
        if state == self._reported_state:
            return None
        changes = {
            "id": self._id,
            "status": self.status,
            "error": masker.text(self.error),
            "isOpen": self.is_open,
            "size": self.size,
            "requestHeaders": _masked(self.request_headers, masker),
            "responseHeaders": _masked(self.response_headers, masker),
            "pieces": [(number, _shown(piece, masker)) for number, piece in (*self._first, *self._latest)],
        }
        if self._reported_state is None:
            changes |= self._request(masker)
        self._reported_state = state
        self._first.clear()
        self._latest.clear()
        return changes

    def _request(self, masker: Masker) -> dict[str, Any]:
        address, mark, query = self._url.partition("?")
        parameters = (parameter.partition("=") for parameter in query.split("&") if parameter)
        query = "&".join(name + equals + masker.value(name, value) for name, equals, value in parameters)
        return {
            "operation": self.operation,
            "isRoutine": self.is_routine,
            "time": self._began * 1000,
            "method": self._method,
            "url": masker.text(address) + mark + query,
            "body": _shown(self._body or b"", masker),
            "isWhole": self._body is not None and len(self._body) <= _SHOWN_BYTES,
        }


class Recorder(httpx2.AsyncBaseTransport):
    """A transport that sends through another client and gives `on_request` an Exchange for each request."""

    def __init__(self, http: httpx2.AsyncClient, on_request: Callable[[Exchange], None]) -> None:
        self._http = http
        self._on_request = on_request

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = [(name, value) for name, value in request.headers.multi_items() if name not in _AUTOMATIC_HEADERS]
        body = request.content if isinstance(request.stream, httpx2.ByteStream) else None
        exchange = Exchange(request.method, str(request.url), headers, body)
        self._on_request(exchange)
        try:
            with _noting_failure(exchange):
                response = await self._http.send(request, stream=True)
        except BaseException:
            exchange.is_open = False
            raise
        exchange.status = str(response.status_code)
        exchange.response_headers = response.headers.multi_items()
        if response.is_error:
            exchange.error = response.reason_phrase
        return httpx2.Response(
            response.status_code, headers=response.headers, stream=_RecordingStream(response, exchange)
        )

    async def aclose(self) -> None:
        await self._http.aclose()


class _RecordingStream(httpx2.AsyncByteStream):
    """A response's body, which is copied to its Exchange as it is read."""

    def __init__(self, response: httpx2.Response, exchange: Exchange) -> None:
        self._response = response
        self._exchange = exchange
        self._is_stream = "event-stream" in response.headers.get("content-type", "")
        self._unfinished = b""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert isinstance(self._response.stream, httpx2.AsyncByteStream)
        with _noting_failure(self._exchange):
            async for chunk in self._response.stream:
                self._exchange.size += len(chunk)
                lines = chunk.split(b"\n") if self._is_stream else [chunk]
                lines[0] = self._unfinished + lines[0]
                self._unfinished = lines.pop()[: _SHOWN_BYTES + 1]
                self._add(lines)
                yield chunk

    async def aclose(self) -> None:
        self._add([self._unfinished])
        self._exchange.is_open = False
        await self._response.aclose()

    def _add(self, lines: Iterable[bytes]) -> None:
        for line in filter(None, map(bytes.strip, lines)):
            self._exchange.add(line)
            if b'"error"' in line:
                self._exchange.error = _error_in(line.removeprefix(b"data:")) or self._exchange.error


@contextlib.contextmanager
def _noting_failure(exchange: Exchange) -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPError as error:
        exchange.error = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise


def _error_in(document: bytes) -> str:
    """The code and message of an error in a body or an event, or else "".

    JSON-RPC sends its errors with HTTP 200, and so does any binding in the middle of a stream.
    """
    with contextlib.suppress(A2AError, ValueError):
        match protojson.parse(protojson.screen_json(document)):
            case {"error": {"code": code, "message": message}}:
                return f"{code} {message}"
    return ""


def _masked(headers: Headers, masker: Masker) -> Headers:
    return [(name, masker.value(name, value)) for name, value in headers]


def _shown(content: bytes, masker: Masker) -> str:
    text = masker.text(content[:_SHOWN_BYTES].decode(errors="replace"))
    return text if len(content) <= _SHOWN_BYTES else f"{text}…"
