"""Sending a task's events as a stream of server-sent events."""

import asyncio

from .._engine.feeds import Cursor
from .._wire.binding import ServerCodec
from .._wire.operations import EXACT_HEADER, KEEP_ALIVE_HEADER
from .asgi import Exchange, Headers, Receive, until_disconnect
from .errors import public_error

MEDIA_TYPE = b"text/event-stream"

_HEADERS = [
    (b"content-type", MEDIA_TYPE),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),  # Without this, nginx holds events back.
    (EXACT_HEADER.encode(), b"1"),
]
# No blank line follows the comment, because some clients take that for an empty event and fail.
_KEEP_ALIVE = b": keep-alive\n"


async def serve(exchange: Exchange, cursor: Cursor, codec: ServerCodec, keep_alive: float, headers: Headers) -> None:
    """Send the cursor's events until it is done or the caller leaves, and close it."""
    send = exchange.send
    watcher = asyncio.ensure_future(_close_on_disconnect(cursor, exchange.receive))
    try:
        all_headers = [*_HEADERS, (KEEP_ALIVE_HEADER.encode(), b"%g" % keep_alive), *headers]
        await send({"type": "http.response.start", "status": 200, "headers": all_headers})
        has_more = True
        while has_more:
            try:
                events = await cursor.next(keep_alive)
            except Exception as error:
                # A stream that is cut short ends in an error, so that it cannot be mistaken for one that finished.
                body = codec.write_error_event(public_error(error))
                has_more = False
            else:
                has_more = not cursor.done
                body = codec.write_events(events, last=not has_more, fresh=cursor.fresh) if events else b""
                del events  # While a slow reader holds up `send`, only one copy stays in memory.
            # The body is empty after a silence, and if a framework's profile has dropped all of these events.
            await send({"type": "http.response.body", "body": body or _KEEP_ALIVE, "more_body": has_more})
    finally:
        watcher.cancel()
        cursor.close()


async def _close_on_disconnect(cursor: Cursor, receive: Receive) -> None:
    await until_disconnect(receive)
    cursor.close()
