"""A cursor as a stream of server-sent events."""

import asyncio

from .._engine.feeds import Cursor
from .._wire.binding import ServerCodec
from .asgi import Headers, Receive, Send
from .errors import presentable

_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx holds events back
]
# No blank line after it: some clients take that for an empty event and fail.
_KEEP_ALIVE = b": keep-alive\n"


async def stream(
    cursor: Cursor, codec: ServerCodec, keep_alive: float, headers: Headers, receive: Receive, send: Send
) -> None:
    before, after = b"data: " + codec.before, codec.after + b"\n\n"
    watcher = asyncio.ensure_future(_close_on_disconnect(cursor, receive))
    try:
        await send({"type": "http.response.start", "status": 200, "headers": [*_HEADERS, *headers]})
        more = True
        while more:
            try:
                events = await cursor.next(keep_alive)
            except Exception as error:
                # An error, so that a stream cut short cannot be mistaken for one that finished.
                body, more = (codec.error_event + b"data: " + codec.write_error(presentable(error))[1] + b"\n\n", False)
            else:
                body = before + (after + before).join(events) + after if events else _KEEP_ALIVE
                more = not cursor.done
                del events  # while a slow reader holds up `send`, keep one copy
            await send({"type": "http.response.body", "body": body, "more_body": more})
    finally:
        watcher.cancel()
        cursor.close()


async def _close_on_disconnect(cursor: Cursor, receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    cursor.close()
