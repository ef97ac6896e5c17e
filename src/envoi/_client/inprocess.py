"""An httpx2 transport that calls an ASGI app directly. httpx2's own buffers the whole answer, so cannot stream."""

import asyncio
from collections.abc import AsyncIterator, MutableMapping
from typing import Any

import httpx2

from .._server.server import Server


class InProcessTransport(httpx2.AsyncBaseTransport):
    def __init__(self, server: Server) -> None:
        self._server = server

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.extensions.get("to_issuer"):
            async with httpx2.AsyncClient() as http:
                answer = await http.send(request)
            return httpx2.Response(answer.status_code, content=answer.content)
        url = request.url
        scope = {
            "type": "http",
            "method": request.method,
            "scheme": url.scheme,
            "path": url.path,
            "raw_path": url.raw_path.partition(b"?")[0],
            "query_string": url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
        }
        exchange = _Exchange(self._server, scope, await request.aread())
        try:
            start = await exchange.next_message()
        except BaseException:
            await exchange.aclose()
            raise
        return httpx2.Response(start["status"], headers=start["headers"], stream=exchange)


class _Exchange(httpx2.AsyncByteStream):
    def __init__(self, server: Server, scope: dict[str, Any], body: bytes) -> None:
        self._incoming = [{"type": "http.request", "body": body}]
        # Bounded, so that a reader who stops holds the app back as a socket would.
        self._outgoing: asyncio.Queue[MutableMapping[str, Any]] = asyncio.Queue(2)
        self._app = asyncio.ensure_future(server(scope, self._receive, self._outgoing.put))

    async def next_message(self) -> MutableMapping[str, Any]:
        return await self._outgoing.get()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self.next_message()
            more = message.get("more_body", False)
            yield message.get("body", b"")

    async def aclose(self) -> None:
        self._app.cancel()
        await asyncio.wait([self._app])

    async def _receive(self) -> MutableMapping[str, Any]:
        if self._incoming:
            return self._incoming.pop()
        never: asyncio.Future[MutableMapping[str, Any]] = asyncio.get_running_loop().create_future()
        return await never  # a disconnect comes as a cancellation
