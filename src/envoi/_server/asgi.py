"""The little of ASGI that the app needs.

It is used directly, because a framework would add to the cost of every send.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any
from urllib.parse import unquote

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
ASGIApp = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]

JSON = b"application/json"


class Exchange:
    """One HTTP request and the means to answer it.

    Attributes:
        prefix: The part of the request's path that leads to this server, as a mount's or `base_path`.
        headers: The request's headers, with names in lower case.
    """

    __slots__ = ("headers", "prefix", "receive", "scope", "send")

    def __init__(self, prefix: str, scope: Scope, receive: Receive, send: Send) -> None:
        self.prefix = prefix
        self.headers = headers_of(scope)
        self.scope = scope
        self.receive = receive
        self.send = send

    @property
    def method(self) -> str:
        method: str = self.scope["method"]
        return method

    @property
    def query(self) -> str:
        """The query string, still percent-encoded."""
        query: bytes = self.scope.get("query_string") or b""
        return query.decode("latin-1")

    def has_cached(self, etag: str) -> bool:
        """Whether the request's If-None-Match has this tag."""
        tags = {tag.strip().removeprefix("W/") for tag in self.headers.get("if-none-match", "").split(",")}
        return etag in tags or "*" in tags

    def encoded_tail(self, tail: str) -> str:
        """Return the end of the request's path as it was sent. Once it is decoded, a slash in an id would split it."""
        raw_path = (self.scope.get("raw_path") or b"").decode("latin-1").rstrip("/")
        if "%" not in raw_path:
            return tail
        encoded = ""
        decoded_length = 0
        for segment in reversed(raw_path.split("/")):
            if decoded_length >= len(tail):
                break
            encoded = f"/{segment}{encoded}"
            decoded_length += 1 + len(unquote(segment))
        return encoded

    async def respond(self, status: int, media_type: bytes, body: bytes, headers: Headers = ()) -> None:
        """Send a whole response."""
        all_headers = [(b"content-type", media_type), (b"content-length", b"%d" % len(body)), *headers]
        await self.send({"type": "http.response.start", "status": status, "headers": all_headers})
        await self.send({"type": "http.response.body", "body": body})


def headers_of(scope: Scope) -> dict[str, str]:
    """Return a request's headers. The values of one that is repeated are joined with commas."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name = raw_name.decode("latin-1")
        value = raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def path_below(path: str, prefix: str) -> str | None:
    """Return the rest of a path after a prefix of whole segments, or None if it does not begin with those."""
    if path == prefix or path.startswith(prefix + "/"):
        return path.removeprefix(prefix)
    return None


async def until_disconnect(receive: Receive) -> None:
    """Return when the caller has left."""
    while (await receive())["type"] != "http.disconnect":
        pass


async def serve_lifespan(lifespan: contextlib.AbstractAsyncContextManager[None], receive: Receive, send: Send) -> None:
    """Speak ASGI's lifespan protocol: enter the context at the host's startup, and leave it at its shutdown."""
    await receive()
    async with contextlib.AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(lifespan)
        except Exception as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            return
        await send({"type": "lifespan.startup.complete"})
        await receive()
    await send({"type": "lifespan.shutdown.complete"})
