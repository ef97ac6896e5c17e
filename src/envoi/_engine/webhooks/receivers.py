"""Sharing a process's connections among the receivers of webhooks.

A URL has a window: how many posts it may have at a time. The window grows with each answer, and starts afresh when none
comes. So a dead URL ties up next to nothing, however many webhooks point at it. A host has a wider window, which does
the same for a dead host that has a URL for each task. Retries have windows and slots of their own, so that a first try
never waits behind them.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

# These two limit the process as a whole.
_FIRST_TRIES_AT_ONCE = 384
_RETRIES_AT_ONCE = 128
# The sizes at which windows start, and the size to which either may grow.
_URL_WINDOW = 4
_HOST_WINDOW = 32
_MAX_WINDOW = 256
# A receiver whose rounds have waited for longer than this is not keeping up.
_MAX_WAIT_SECONDS = 1.0


class ReceiverBusyError(Exception):
    """The round was not begun, because it waited for a receiver that is dead or slow, and others need the room."""

    def __init__(self, *, is_down: bool) -> None:
        super().__init__()
        self.is_down = is_down


class _Window:
    """How many rounds may post to one URL or host at a time, and those that wait to."""

    def __init__(self, initial_size: int) -> None:
        self.initial_size = initial_size
        self.size = initial_size
        self.active = 0  # The rounds that have a slot.
        self.users = 0  # Those, and the rounds that wait for one.
        self.is_down = False  # The last post got no answer.
        # For each waiting round, the time when it came and a future that is told whether it has a slot.
        self.waiting: deque[tuple[float, asyncio.Future[bool]]] = deque()

    def admit_waiters(self) -> None:
        """Give each free slot to the round that has waited longest."""
        while self.waiting and self.active < self.size:
            _, waiter = self.waiting.popleft()
            if not waiter.done():
                self.active += 1
                waiter.set_result(True)

    def reject_waiters(self) -> None:
        """Turn away every round that is waiting."""
        while self.waiting:
            _, waiter = self.waiting.popleft()
            if not waiter.done():
                waiter.set_result(False)


class Receiver:
    """The windows in which a round has a slot. The round reports to it how each post went."""

    def __init__(self, *windows: _Window) -> None:
        self._windows = windows

    def answered(self) -> None:
        """Widen the windows, since there was an answer, with whatever status."""
        for window in self._windows:
            window.size = min(window.size + 1, _MAX_WINDOW)
            window.is_down = False
            window.admit_waiters()

    def failed(self) -> None:
        """Narrow the windows to their first size, since the receiver could not be reached or did not answer in time."""
        for window in self._windows:
            window.size = window.initial_size
            window.is_down = True


class Receivers:
    """The windows of all receivers. One is remembered only while some round has a slot in it or waits for one."""

    def __init__(self) -> None:
        self._windows: dict[tuple[str, bool], _Window] = {}  # By URL or host, and whether it is for retries.
        self._first_tries = asyncio.Semaphore(_FIRST_TRIES_AT_ONCE)
        self._retries = asyncio.Semaphore(_RETRIES_AT_ONCE)

    @contextlib.asynccontextmanager
    async def slot_for(self, url: str, *, is_retry: bool) -> AsyncIterator[Receiver]:
        """Wait until a round may post to this URL. It raises ReceiverBusyError if the round is turned away."""
        async with (
            self._slot_in((url, is_retry), _URL_WINDOW) as url_window,
            self._slot_in((urlsplit(url).netloc, is_retry), _HOST_WINDOW) as host_window,
            self._retries if is_retry else self._first_tries,
        ):
            yield Receiver(url_window, host_window)

    def shed_waiters(self) -> None:
        """Turn away the rounds that wait for a receiver which is not keeping up."""
        since = asyncio.get_running_loop().time() - _MAX_WAIT_SECONDS
        for window in self._windows.values():
            if window.waiting and window.waiting[0][0] < since:
                window.reject_waiters()

    @contextlib.asynccontextmanager
    async def _slot_in(self, key: tuple[str, bool], initial_size: int) -> AsyncIterator[_Window]:
        """Wait for a slot in one window, and keep it for the length of the block."""
        window = self._windows.get(key) or self._windows.setdefault(key, _Window(initial_size))
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[bool] = loop.create_future()
        window.waiting.append((loop.time(), waiter))
        window.users += 1
        window.admit_waiters()
        try:
            if not await waiter:
                raise ReceiverBusyError(is_down=window.is_down)
            try:
                yield window
            finally:
                window.active -= 1
                window.admit_waiters()
        finally:
            window.users -= 1
            if not window.users:
                del self._windows[key]
