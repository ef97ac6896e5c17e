"""Serving a page and the routes behind it, so that no other site can use them.

A call from the page is a POST. Its body is one line of JSON, which the bytes of files may follow. Its answer is a line
of JSON for each thing that there is to tell, for as long as the route runs. The route is cancelled if the page leaves.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from importlib.resources import files
from typing import TypeVar

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from .._protocol import protojson
from .._protocol.errors import A2AError
from .._protocol.files import too_large_message
from .._server.addresses import Addresses
from .._server.asgi import Receive, Scope, Send, until_disconnect

T = TypeVar("T")

_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
}
_MAX_JSON_BYTES = 16_000_000
_KEEP_ALIVE_SECONDS = 10  # Proxies cut an answer that stays silent.


class Body:
    """A request's body, as an iterator that each reader takes up where the last one has stopped."""

    def __init__(self, request: Request) -> None:
        self.is_read = asyncio.Event()
        self._chunks = request.stream()
        self._left_over = b""

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        chunk = self._left_over or await anext(self._chunks, b"")
        self._left_over = b""
        if not chunk:
            self.is_read.set()
            raise StopAsyncIteration
        return chunk

    async def first_line(self, kind: type[T]) -> T:
        """Read the first line as the JSON of a `kind`. It raises ValueError if it is not."""
        line = bytearray()
        async for chunk in self:
            own, line_break, self._left_over = chunk.partition(b"\n")
            line += own
            if len(line) > _MAX_JSON_BYTES:
                raise ValueError(too_large_message("The text", None, _MAX_JSON_BYTES))
            if line_break:
                break
        return msgspec.json.decode(protojson.screen_json(bytes(line)), type=kind)


class PageCall:
    """One call from the page."""

    def __init__(self, request: Request, send: Send) -> None:
        self.scope = request.scope
        self.body = Body(request)
        self._receive = request.receive
        self._send = send
        self._has_begun = False
        self._unsent: list[bytes] = []

    async def emit(self, line: object) -> None:
        """Send the page one line of JSON.

        Lines are held back until the body has been read, since a browser or a proxy may else stop sending it.
        """
        self._unsent.append(protojson.encode(line) + b"\n")
        if self.body.is_read.is_set():
            await self._flush(more=True)

    async def answer(self, route: "Route") -> None:
        """Run the route to its end, unless the page leaves first."""
        with contextlib.suppress(ClientDisconnect):
            working = asyncio.ensure_future(self._run(route))
            watching = asyncio.ensure_future(self._until_the_page_leaves())
            try:
                await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
            finally:
                working.cancel()
                watching.cancel()
                await asyncio.wait([working, watching])
            if not working.cancelled():
                working.result()
                await self._flush(more=False)

    async def _run(self, route: "Route") -> None:
        try:
            await route(self)
        except (A2AError, ValueError) as error:
            await self.emit({"error": {"kind": "refused", "message": str(error)}})
        async for _ in self.body:  # The route may have left some of the body unread.
            pass

    async def _until_the_page_leaves(self) -> None:
        """Wait for a disconnect, and meanwhile keep the answer alive with empty lines."""
        await self.body.is_read.wait()
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                    return await until_disconnect(self._receive)
            await self.emit({})

    async def _flush(self, *, more: bool) -> None:
        if not self._has_begun:
            self._has_begun = True
            headers = {**_HEADERS, "content-type": "application/x-ndjson"}
            listed = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._send({"type": "http.response.start", "status": 200, "headers": listed})
        body = b"".join(self._unsent)
        self._unsent = []
        await self._send({"type": "http.response.body", "body": body, "more_body": more})


Route = Callable[[PageCall], Awaitable[None]]


class PageApp:
    """An ASGI app for the paths below `prefix`, which ends in a slash. `page` is its folder in `static/`."""

    def __init__(self, prefix: str, page: str, routes: Mapping[str, Route], addresses: Addresses) -> None:
        self.prefix = prefix
        self._routes = routes
        self._addresses = addresses
        static = files(__package__) / "static"
        self._files = {"": ((static / page / "index.html").read_bytes(), "text/html")}
        for folder in "common", page:
            for file in (static / folder).iterdir():
                if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
                    self._files[f"{folder}/{file.name}"] = file.read_bytes(), media_type

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        name = scope["path"].removeprefix(self.prefix)
        response = self._plain_answer(request, name)
        if response is None:
            await PageCall(request, send).answer(self._routes[name])
        else:
            response.headers.update(_HEADERS)
            await response(scope, receive, send)

    def _plain_answer(self, request: Request, name: str) -> Response | None:
        """A file, a redirect or a refusal. None lets the request through to its route."""
        if self._addresses.checks_host and not self._addresses.accepts_host(request.headers.get("host", "")):
            return PlainTextResponse("This console does not go by that name", 421)
        lacks_last_slash = bool(name) and name == self.prefix.rstrip("/")
        if lacks_last_slash:
            return Response(status_code=307, headers={"location": f"{name.rpartition('/')[2]}/"})
        if request.method == "GET" and name in self._files:
            content, media_type = self._files[name]
            return Response(content, media_type=media_type)
        if request.method != "POST" or name not in self._routes:
            return PlainTextResponse("Not found", 404)
        # A browser lets only this very page set such a header, since no other origin is ever granted it.
        if "envoi-console" not in request.headers:
            return PlainTextResponse("Only the console's own page may call this", 403)
        return None
