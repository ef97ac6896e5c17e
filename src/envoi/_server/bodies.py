"""Reading a request's body, within the limits on its size and its time."""

import asyncio
import time
from typing import Any

from .._protocol.errors import TooLargeError, TooSlowError
from .asgi import Receive
from .limits import Limits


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
        declared, limit = headers.get("content-length", ""), self._limits.max_body_bytes
        size = int(declared[:20]) if declared.isdecimal() else 0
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
        raise TooLargeError(f"The request body is larger than {limit} bytes (max_body_bytes)")

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        self._watched = loop if self._since else None
        cutoff = time.monotonic() - self._limits.request_timeout
        for task in [task for task, since in self._since.items() if since < cutoff]:
            del self._since[task]
            self._late.add(task)
            task.cancel()
        if self._watched:
            loop.call_later(min(1, self._limits.request_timeout / 4), self._watch, loop)
