"""Sharing a process's connections among the receivers of webhooks.

A URL has a window: how many posts it may have at a time. The window grows with each answer, and starts afresh when
none comes. So a dead URL ties up next to nothing, however many webhooks point at it. A host has a wider window, which
does the same for a dead host that has a URL for each task. Repeats have windows and places of their own, so that a
first try never waits behind them.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

_FIRST_TRIES_AT_ONCE, _REPEATS_AT_ONCE = 384, 128
_URL_WINDOW, _HOST_WINDOW, _WIDEST_WINDOW = 4, 32, 256
_LONGEST_WAIT = 1.0


class CrowdedOutError(Exception):
    """The round was not begun, because it waited for a receiver that is dead or slow, and others need its place."""

    def __init__(self, *, is_down: bool) -> None:
        super().__init__()
        self.is_down = is_down


class _Window:
    def __init__(self, narrowest: int) -> None:
        self.narrowest = self.width = narrowest
        self.active = 0
        self.users = 0
        self.is_down = False
        # Each with the time when it came. Its future is told whether it has a place.
        self.waiting: deque[tuple[float, asyncio.Future[bool]]] = deque()

    def let_in(self) -> None:
        while self.waiting and self.active < self.width:
            if not (waiter := self.waiting.popleft()[1]).done():
                self.active += 1
                waiter.set_result(True)

    def turn_away(self) -> None:
        while self.waiting:
            if not (waiter := self.waiting.popleft()[1]).done():
                waiter.set_result(False)


class Receiver:
    """A round's places, to which it reports how each post went."""

    def __init__(self, *windows: _Window) -> None:
        self._windows = windows

    def answered(self) -> None:
        """There was an answer, with whatever status."""
        for window in self._windows:
            window.width = min(window.width + 1, _WIDEST_WINDOW)
            window.is_down = False
            window.let_in()

    def failed(self) -> None:
        """It could not be reached, or did not answer in time."""
        for window in self._windows:
            window.width = window.narrowest
            window.is_down = True


class Receivers:
    """A window is remembered while any round is for it."""

    def __init__(self) -> None:
        self._windows: dict[tuple[str, bool], _Window] = {}
        self._first_tries = asyncio.Semaphore(_FIRST_TRIES_AT_ONCE)
        self._repeats = asyncio.Semaphore(_REPEATS_AT_ONCE)

    @contextlib.asynccontextmanager
    async def place_for(self, url: str, *, is_retry: bool) -> AsyncIterator[Receiver]:
        """Wait for a round's turn. Raises CrowdedOutError if it is turned away."""
        async with (
            self._place_in((url, is_retry), _URL_WINDOW) as of_url,
            self._place_in((urlsplit(url).netloc, is_retry), _HOST_WINDOW) as of_host,
            self._repeats if is_retry else self._first_tries,
        ):
            yield Receiver(of_url, of_host)

    def make_room(self) -> None:
        """Turn away the rounds that wait for a receiver which is not keeping up."""
        since = asyncio.get_running_loop().time() - _LONGEST_WAIT
        for window in self._windows.values():
            if window.waiting and window.waiting[0][0] < since:
                window.turn_away()

    @contextlib.asynccontextmanager
    async def _place_in(self, name: tuple[str, bool], narrowest: int) -> AsyncIterator[_Window]:
        window = self._windows.get(name) or self._windows.setdefault(name, _Window(narrowest))
        loop = asyncio.get_running_loop()
        window.waiting.append((loop.time(), waiter := loop.create_future()))
        window.users += 1
        window.let_in()
        try:
            if not await waiter:
                raise CrowdedOutError(is_down=window.is_down)
            try:
                yield window
            finally:
                window.active -= 1
                window.let_in()
        finally:
            window.users -= 1
            if not window.users:
                del self._windows[name]
