"""Sharing a process's connections among the hosts that webhooks go to.

A receiver starts with a few posts at a time. It gets one more for each that it answers, and falls back to one when it
answers none. So a dead receiver ties up next to nothing, however many webhooks point at it.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator

_POSTS_AT_ONCE = 512
_FIRST_WINDOW, _WIDEST_WINDOW = 4, 256
_STALLED_SECONDS = 1.0


class CrowdedOutError(Exception):
    """The round was not begun, because it waited behind a receiver that answers nothing."""


class Receiver:
    """One host and port."""

    def __init__(self) -> None:
        self.window = _FIRST_WINDOW
        self.active = 0
        self.users = 0
        self.is_down = False
        self.progress_at = asyncio.get_running_loop().time()
        self.waiting: deque[asyncio.Future[bool]] = deque()  # Each is told whether it has a place.

    def answered(self) -> None:
        """It gave an answer, with whatever status."""
        self.window = min(self.window + 1, _WIDEST_WINDOW)
        self.is_down = False
        self.progress_at = asyncio.get_running_loop().time()
        self.let_in()

    def failed(self) -> None:
        """It could not be reached, or did not answer in time."""
        self.window = 1
        self.is_down = True

    def let_in(self) -> None:
        """Give the free places to those that wait."""
        while self.waiting and self.active < self.window:
            if not (waiter := self.waiting.popleft()).done():
                self.active += 1
                waiter.set_result(True)

    def turn_away(self) -> None:
        """Send all that wait back to the store."""
        while self.waiting:
            if not (waiter := self.waiting.popleft()).done():
                waiter.set_result(False)


class Receivers:
    """A receiver is remembered while any round is for it."""

    def __init__(self) -> None:
        self._by_host: dict[str, Receiver] = {}
        self._places = asyncio.Semaphore(_POSTS_AT_ONCE)

    @contextlib.asynccontextmanager
    async def place_for(self, host: str) -> AsyncIterator[Receiver]:
        """Wait for a round's turn. Raises CrowdedOutError if it is turned away."""
        with self._using(host) as receiver:
            waiter = asyncio.get_running_loop().create_future()
            receiver.waiting.append(waiter)
            receiver.let_in()
            if not await waiter:
                raise CrowdedOutError(receiver.is_down)
            try:
                async with self._places:
                    yield receiver
            finally:
                receiver.active -= 1
                receiver.let_in()

    def make_room(self) -> None:
        """Turn away the rounds that wait for a receiver which has answered nothing lately."""
        since = asyncio.get_running_loop().time() - _STALLED_SECONDS
        for receiver in self._by_host.values():
            if receiver.progress_at < since:
                receiver.turn_away()

    @contextlib.contextmanager
    def _using(self, host: str) -> Iterator[Receiver]:
        receiver = self._by_host.get(host) or self._by_host.setdefault(host, Receiver())
        receiver.users += 1
        try:
            yield receiver
        finally:
            receiver.users -= 1
            if not receiver.users:
                del self._by_host[host]
