"""A cursor as a stream of server-sent events."""

import asyncio

from .._engine.feeds import Cursor
from .._wire.binding import ServerCodec
from .._wire.operations import EXACT_HEADER, KEEP_ALIVE_HEADER
from .asgi import Headers, Receive, Send, until_disconnect
from .errors import presentable

MEDIA_TYPE = b"text/event-stream"

_HEADERS = [
    (b"content-type", MEDIA_TYPE),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # or nginx holds events back
    (EXACT_HEADER.encode(), b"1"),
]
# No blank line after it: some clients take that for an empty event and fail.
_KEEP_ALIVE = b": keep-alive\n"


async def stream(
    cursor: Cursor, codec: ServerCodec, keep_alive: float, headers: Headers, receive: Receive, send: Send
) -> None:
    watcher = asyncio.ensure_future(_close_on_disconnect(cursor, receive))
    try:
        promise = KEEP_ALIVE_HEADER.encode(), b"%g" % keep_alive
        await send({"type": "http.response.start", "status": 200, "headers": [*_HEADERS, promise, *headers]})
        more = True
        while more:
            try:
                events = await cursor.next(keep_alive)
            except Exception as error:
                # An error, so that a stream cut short cannot be mistaken for one that finished.
                body, more = codec.write_error_event(presentable(error)), False
            else:
                more = not cursor.done
                body = codec.write_events(events, last=not more, fresh=cursor.fresh) if events else b""
                body = body or _KEEP_ALIVE  # also if this caller is spared all of these events
                del events  # while a slow reader holds up `send`, keep one copy
            await send({"type": "http.response.body", "body": body, "more_body": more})
    finally:
        watcher.cancel()
        cursor.close()


async def _close_on_disconnect(cursor: Cursor, receive: Receive) -> None:
    await until_disconnect(receive)
    cursor.close()
