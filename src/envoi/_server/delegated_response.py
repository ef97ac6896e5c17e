"""The response that `Server.handle` gives to a host app's route."""

from collections.abc import MutableMapping
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from .asgi import ASGIApp, Receive, Scope, Send


class DelegatedResponse(Response):
    """Runs an ASGI app when the host sends it, so that streams and disconnects behave as they do in a mount."""

    def __init__(self, request: Request, app: ASGIApp) -> None:
        super().__init__()
        self.raw_headers.clear()  # The headers that the host adds from here on go out with the app's own.
        self._request = request
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        chunks = self._request.stream()  # If the host's route has read the body, this gives it again.
        has_whole_body = False

        async def receive_body() -> MutableMapping[str, Any]:
            nonlocal has_whole_body
            if has_whole_body:
                return await receive()
            try:
                chunk = await anext(chunks, None)
            except ClientDisconnect:
                return {"type": "http.disconnect"}
            has_whole_body = chunk is None
            return {"type": "http.request", "body": chunk or b"", "more_body": not has_whole_body}

        async def send_with_hosts_headers(message: MutableMapping[str, Any]) -> None:
            if message["type"] == "http.response.start":
                message["headers"] += self.raw_headers
            await send(message)

        await self._app(scope, receive_body, send_with_hosts_headers)
        if self.background is not None:
            await self.background()
