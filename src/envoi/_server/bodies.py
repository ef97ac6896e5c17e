"""Reading a request's body, within the limits on its size and its time."""

import asyncio
import time
from typing import Any

from .._protocol.errors import InvalidRequestError, TooLargeError, TooSlowError
from .._protocol.files import inline_limit_in_words
from .asgi import Receive
from .limits import Limits

DROPPED = (
    "The HTTP server dropped the request's body because of its Upgrade header. "
    "Have your client use HTTP/1.1, or start uvicorn with --http h11."
)


class Disconnected(Exception):
    """The caller left before its request was complete."""


class Bodies:
    """One timer watches all reads: a timer for each would cost every request a few percent."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._since: dict[Any, float] = {}  # by task, oldest first
        self._late: set[Any] = set()
        self._watched: asyncio.AbstractEventLoop | None = None

    async def read(self, receive: Receive, headers: dict[str, str]) -> bytes:
        size, limit = declared_size(headers) or 0, self._limits.max_body_bytes
        task = asyncio.current_task()
        assert task is not None
        self._since[task] = time.monotonic()
        if self._watched is not task.get_loop():
            self._watch(task.get_loop())
        body = bytearray()  # not a list, whose items would cost far more than chunks of one byte
        try:
            while max(size, len(body)) <= limit:
                message = await receive()
                if message["type"] != "http.request":
                    raise Disconnected
                chunk, more = message.get("body", b""), message.get("more_body")
                if not more and len(body) + len(chunk) <= limit:
                    if not (body or chunk) and was_dropped(headers):
                        raise InvalidRequestError(DROPPED)
                    return b"".join((body, chunk))
                body += chunk
        except asyncio.CancelledError:
            if task not in self._late or task.uncancel():
                raise
            seconds = self._limits.request_timeout
            raise TooSlowError(f"The request's body took more than {seconds:g} seconds (request_timeout)") from None
        finally:
            self._since.pop(task, None)
            self._late.discard(task)
        raise TooLargeError(
            f"The request body is larger than {limit} bytes (max_body_bytes), "
            f"which leaves room for inline files of {inline_limit_in_words(limit)} in all"
        )

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        self._watched = loop if self._since else None
        cutoff = time.monotonic() - self._limits.request_timeout
        for task in [task for task, since in self._since.items() if since < cutoff]:
            del self._since[task]
            self._late.add(task)
            task.cancel()
        if self._watched:
            loop.call_later(min(1, self._limits.request_timeout / 4), self._watch, loop)


def declared_size(headers: dict[str, str]) -> int | None:
    """A body's length, if its request says."""
    declared = headers.get("content-length", "")
    return int(declared[:20]) if declared.isdecimal() else None


def was_dropped(headers: dict[str, str]) -> bool:
    """Whether an empty body had content. Envoi's own listener never drops one, but a host's uvicorn does."""
    return "upgrade" in headers and (bool(declared_size(headers)) or "transfer-encoding" in headers)
