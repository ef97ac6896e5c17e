"""An httpx2 transport that calls an ASGI app directly. httpx2's own buffers the whole answer, so cannot stream."""

import asyncio
from collections.abc import AsyncIterator, MutableMapping
from typing import Any, cast

import httpx2
from httpcore2 import WriteError

from .._server.asgi import ASGIApp


class InProcessTransport(httpx2.AsyncBaseTransport):
    """Runs the app in an asyncio task for each request. Requests to an issuer of tokens still go over the network."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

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
        exchange = _Exchange(self._app, scope, request)
        try:
            start = await exchange.next_message()
        except BaseException:
            await exchange.aclose()
            raise
        return httpx2.Response(start["status"], headers=start["headers"], stream=exchange)


class _Exchange(httpx2.AsyncByteStream):
    """One request that the app is working on, and the body of its response."""

    def __init__(self, app: ASGIApp, scope: dict[str, Any], request: httpx2.Request) -> None:
        # An upload is read only as the app asks for it. Any other body is in memory already.
        is_whole = isinstance(request.stream, httpx2.ByteStream)
        self._whole = [request.content] if is_whole else []
        self._chunks = None if is_whole else aiter(cast(httpx2.AsyncByteStream, request.stream))
        self._failure: Exception | None = None  # What reading those chunks has raised.
        # It is bounded, so that a reader who stops holds the app back as a socket would. None marks the app's end.
        self._outgoing: asyncio.Queue[MutableMapping[str, Any] | None] = asyncio.Queue(2)
        self._app = asyncio.ensure_future(self._run(app, scope))

    async def next_message(self) -> MutableMapping[str, Any]:
        message = await self._outgoing.get()
        if message is None:
            raise self._failure or httpx2.RemoteProtocolError("The answer was cut short")
        return message

    async def __aiter__(self) -> AsyncIterator[bytes]:
        more = True
        while more:
            message = await self.next_message()
            more = message.get("more_body", False)
            yield message.get("body", b"")

    async def aclose(self) -> None:
        self._app.cancel()
        await asyncio.wait([self._app])

    async def _run(self, app: ASGIApp, scope: dict[str, Any]) -> None:
        await app(scope, self._receive, self._outgoing.put)
        await self._outgoing.put(None)

    async def _receive(self) -> MutableMapping[str, Any]:
        if self._whole:
            return {"type": "http.request", "body": self._whole.pop()}
        if self._chunks is not None:
            try:
                chunk = await anext(self._chunks, None)
            except Exception as error:
                self._failure = httpx2.WriteError("The body was not sent") if isinstance(error, WriteError) else error
                return {"type": "http.disconnect"}
            if chunk is None:
                self._chunks = None
            return {"type": "http.request", "body": chunk or b"", "more_body": chunk is not None}
        never: asyncio.Future[MutableMapping[str, Any]] = asyncio.get_running_loop().create_future()
        return await never  # A disconnect comes as a cancellation.
