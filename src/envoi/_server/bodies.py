"""Reading a request's body, within the limits on its size and its time."""

import asyncio
import time
from typing import Any

from .._protocol.errors import InvalidRequestError, TooLargeError, TooSlowError
from .._protocol.files import inline_limit_in_words
from .asgi import Exchange, Receive
from .options import RequestLimits

_MAX_LENGTH_DIGITS = 20  # A longer Content-Length is beyond every limit anyway, and slow to convert.


class Disconnected(Exception):
    """The caller left before its request was complete."""


class BodyReader:
    """Reads the bodies of all of a server's requests.

    An `asyncio.timeout` for each would cost every request a few percent. So one timer looks at all reads in progress,
    and cancels the task of each that is overdue. `read` turns that cancellation into an error.
    """

    def __init__(self, limits: RequestLimits) -> None:
        self._limits = limits
        self._started_at: dict[asyncio.Task[Any], float] = {}
        self._timed_out: set[asyncio.Task[Any]] = set()
        self._timer_loop: asyncio.AbstractEventLoop | None = None  # The loop on which the timer runs, while it does.

    async def read(self, exchange: Exchange) -> bytes:
        """Return the whole body. Raises TooLargeError, TooSlowError or Disconnected."""
        limit = self._limits.max_body_bytes
        if (declared_size(exchange.headers) or 0) > limit:
            raise _too_large(limit)
        task = asyncio.current_task()
        assert task is not None
        self._started_at[task] = time.monotonic()
        if self._timer_loop is not task.get_loop():
            self._cancel_overdue(task.get_loop())
        try:
            body = await _receive_body(exchange.receive, limit)
        except asyncio.CancelledError:
            # `uncancel` leaves a count if someone else has cancelled the task too.
            if task not in self._timed_out or task.uncancel():
                raise
            seconds = self._limits.request_timeout
            raise TooSlowError(f"The request's body took more than {seconds:g} seconds (request_timeout)") from None
        finally:
            self._started_at.pop(task, None)
            self._timed_out.discard(task)
        if not body:
            check_not_dropped(exchange.headers)
        return body

    def _cancel_overdue(self, loop: asyncio.AbstractEventLoop) -> None:
        """This is the timer. It schedules itself again for as long as any body is being read."""
        if not self._started_at:
            self._timer_loop = None
            return
        cutoff = time.monotonic() - self._limits.request_timeout
        for task in [task for task, started_at in self._started_at.items() if started_at < cutoff]:
            del self._started_at[task]
            self._timed_out.add(task)
            task.cancel()
        self._timer_loop = loop
        loop.call_later(min(1, self._limits.request_timeout / 4), self._cancel_overdue, loop)


def declared_size(headers: dict[str, str]) -> int | None:
    """Return a body's length, if its request says."""
    declared = headers.get("content-length", "")
    return int(declared[:_MAX_LENGTH_DIGITS]) if declared.isdecimal() else None


def check_not_dropped(headers: dict[str, str]) -> None:
    """For a body that has arrived empty, raise if it was not sent so.

    A host's uvicorn drops the body of a request that offers an upgrade. Envoi's own listener does not.
    """
    if "upgrade" in headers and (declared_size(headers) or "transfer-encoding" in headers):
        raise InvalidRequestError(
            "The HTTP server dropped the request's body because of its Upgrade header. "
            "Have your client use HTTP/1.1, or start uvicorn with --http h11."
        )


async def _receive_body(receive: Receive, limit: int) -> bytes:
    body = bytearray()  # With chunks of one byte, the items of a list would take many times the limit.
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise Disconnected
        chunk = message.get("body", b"")
        if len(body) + len(chunk) > limit:
            raise _too_large(limit)
        if not message.get("more_body"):
            return b"".join((body, chunk))
        body += chunk


def _too_large(limit: int) -> TooLargeError:
    return TooLargeError(
        f"The request body is larger than {limit} bytes (max_body_bytes), "
        f"which leaves room for inline files of {inline_limit_in_words(limit)} in all"
    )
