"""Recording what an HTTP client sends and receives."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import httpx2

_MAX_BODY_BYTES = 4 * 1024 * 1024  # The largest card that the client reads fits into this.


@dataclass
class Exchange:
    """A request and its response. `body` grows as the client reads, and has only the beginning of a long one."""

    request: httpx2.Request
    status: int
    headers: httpx2.Headers
    body: bytearray = field(default_factory=bytearray)


class Tap:
    """Records an Exchange for each response that an HTTP client gets from now on."""

    def __init__(self, http: httpx2.AsyncClient) -> None:
        self.http = http
        self.exchanges: list[Exchange] = []
        http.event_hooks["response"].append(self._record)
        http.headers["accept-encoding"] = "identity"  # Otherwise the recorded body would be compressed.

    async def _record(self, response: httpx2.Response) -> None:
        exchange = Exchange(response.request, response.status_code, response.headers)
        self.exchanges.append(exchange)
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _RecordingStream(response.stream, exchange.body)


class _RecordingStream(httpx2.AsyncByteStream):
    """A response's stream, which is copied to `body` as it is read."""

    def __init__(self, stream: httpx2.AsyncByteStream, body: bytearray) -> None:
        self._stream = stream
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            room = _MAX_BODY_BYTES - len(self._body)
            self._body.extend(chunk[:room])
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
