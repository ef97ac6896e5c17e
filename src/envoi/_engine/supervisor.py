"""Background loops that cannot die. A step that fails is logged and tried again, and shows in readiness meanwhile."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, TypeVar

from .._logs import logger
from .._stores.base import StoreError

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


def backoff() -> Iterator[float]:
    """The pauses between one try and the next."""
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)


class Loop:
    """Runs `step` at once, and then whenever it is woken or `interval` has passed since the last run."""

    def __init__(self, name: str, step: Callable[[], Awaitable[None]], interval: Callable[[], float] | None) -> None:
        self.name = name
        self.failures = 0  # In a row.
        self._step = step
        self._interval = interval
        self._woken = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._stopping = False

    def wake(self) -> None:
        """Have the step run again, after the run that may be under way."""
        self._woken.set()

    def start(self) -> None:
        """Start the loop, in a context of its own and not in that of the request which happened to come first."""
        self._task = asyncio.get_running_loop().create_task(self._run(), name=self.name, context=contextvars.Context())

    async def stop(self) -> None:
        """Cancel the step that is under way, and wait for it."""
        self._stopping = True
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _run(self) -> None:
        event_loop, pauses = asyncio.get_running_loop(), backoff()
        while not self._stopping:
            self._woken.clear()
            if not await self._try():
                await asyncio.sleep(next(pauses))
                continue
            if self.failures:
                self.failures, pauses = 0, backoff()
            timer = None if self._interval is None else event_loop.call_later(self._interval(), self.wake)
            try:
                await self._woken.wait()
            finally:
                if timer is not None:
                    timer.cancel()

    async def _try(self) -> bool:
        try:
            await self._step()
        except (Exception, asyncio.CancelledError) as error:
            assert self._task is not None
            if self._task.cancelling():  # Otherwise a CancelledError has only leaked from something that we awaited.
                raise
            self.failures += 1
            if self.failures == 1:
                is_ours = not isinstance(error, StoreError)
                logger.error("%s failed, and will be tried again: %r", self.name, error, exc_info=is_ours)
            return False
        return True


class Supervisor:
    """Owns all of an engine's loops, and the tasks that must outlive the request which began them."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self._loops: list[Loop] = []

    @property
    def failing(self) -> str:
        """The name of a loop that has failed again on its second try, if any has."""
        return next((loop.name for loop in self._loops if loop.failures > 1), "")

    def add(self, name: str, step: Callable[[], Awaitable[None]], interval: Callable[[], float] | None = None) -> Loop:
        """A loop that begins with `start`."""
        self._loops.append(loop := Loop(name, step, interval))
        return loop

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that is cancelled at the end of a stop, if it has not finished by then."""
        task = asyncio.Task(work, loop=asyncio.get_running_loop())  # The loop's factory might run it at once.
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def start(self) -> None:
        """Begin every loop."""
        for loop in self._loops:
            loop.start()

    async def stop(self) -> None:
        """End every loop."""
        await asyncio.gather(*(loop.stop() for loop in self._loops))
