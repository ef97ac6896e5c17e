"""A record of what an HTTP client sends and receives."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import httpx2

_KEPT_BYTES = 4 * 1024 * 1024  # the largest card


@dataclass
class Exchange:
    request: httpx2.Request
    status: int = 0
    headers: httpx2.Headers = field(default_factory=httpx2.Headers)
    body: bytearray = field(default_factory=bytearray)  # its beginning
    size: int = 0


class Tap:
    def __init__(self, http: httpx2.AsyncClient) -> None:
        self.http = http
        self.exchanges: list[Exchange] = []
        http.event_hooks["response"].append(self._record)
        http.headers["accept-encoding"] = "identity"  # or the record would be compressed

    async def _record(self, response: httpx2.Response) -> None:
        self.exchanges.append(exchange := Exchange(response.request, response.status_code, response.headers))
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Copying(response.stream, exchange)


class _Copying(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, exchange: Exchange) -> None:
        self._stream = stream
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._exchange.body += chunk[: _KEPT_BYTES - len(self._exchange.body)]
            self._exchange.size += len(chunk)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
