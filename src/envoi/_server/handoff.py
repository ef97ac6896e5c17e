"""A request that a host's own route passes on."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from .asgi import Receive, Scope, Send


class Handoff(Response):
    """Does the work when the host sends it, so that streams and disconnects behave as they do in a mount."""

    def __init__(self, request: Request, serve: Callable[[Scope, Receive, Send], Awaitable[None]]) -> None:
        super().__init__()
        self.raw_headers.clear()  # what the host adds from here on goes out with the answer
        self._request = request
        self._serve = serve

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        chunks = self._request.stream()  # replays the body if the host has read it
        complete = False

        async def replay() -> MutableMapping[str, Any]:
            nonlocal complete
            if complete:
                return await receive()
            try:
                chunk = await anext(chunks, None)
            except ClientDisconnect:
                return {"type": "http.disconnect"}
            complete = chunk is None
            return {"type": "http.request", "body": chunk or b"", "more_body": not complete}

        async def forward(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message["headers"] += self.raw_headers
            await send(message)

        await self._serve(scope, replay, forward)
        if self.background is not None:
            await self.background()
