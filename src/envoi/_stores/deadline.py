"""The time limit on a call to a store."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from .base import InDoubtError

_SECONDS = 10
_BYTES_A_SECOND = 2_000_000


@contextlib.asynccontextmanager
async def deadline(store: str, size: int = 0) -> AsyncIterator[None]:
    """Raise InDoubtError if the block takes too long. A write of `size` bytes gets more time.

    The seconds are counted one by one. A handler that blocks the event loop then uses up only one of them, and the
    store is not blamed for an answer that nobody was there to read.
    """
    loop = asyncio.get_running_loop()
    allowed = _SECONDS + size // _BYTES_A_SECOND

    timer: asyncio.TimerHandle

    def count(seconds: int) -> None:
        nonlocal timer
        if seconds < allowed:
            timer = loop.call_later(1, count, seconds + 1)
        else:
            timeout.reschedule(loop.time())

    timer = loop.call_later(1, count, 1)
    try:
        async with asyncio.timeout(None) as timeout:
            yield
    except TimeoutError:
        raise InDoubtError(f"{store} did not answer within {allowed} seconds") from None
    finally:
        timer.cancel()
