"""Running an agent's lifespan."""

import asyncio
import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

from .._agents.lifespans import Lifespan
from .._logs import logger


class Resources:
    """Runs an agent's lifespan, and has what that has yielded as `value`.

    The lifespan has a task of its own, since task groups and many clients must be left by the task that entered.
    """

    def __init__(self, lifespan: Lifespan | None, cleanup_timeout: float, on_failure: Callable[[], None]) -> None:
        self.value: Any = None
        self.has_failed = False  # The lifespan has ended by itself, as when a task of its task group has failed.
        self._lifespan = lifespan
        self._cleanup_timeout = cleanup_timeout
        self._on_failure = on_failure
        self._users: set[asyncio.Future[None]] = set()
        self._closing = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Have `close` wait for this block. It is for an author's code that is not part of a turn."""
        self._users.add(done := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._users.remove(done)
            done.set_result(None)

    async def open(self) -> None:
        """Run the lifespan up to its `yield`. It raises what that raises."""
        if self._lifespan is None:
            return
        loop = asyncio.get_running_loop()
        entered: asyncio.Future[None] = loop.create_future()
        self._task = loop.create_task(self._hold(self._lifespan, entered), context=contextvars.Context())
        try:
            await asyncio.shield(entered)
        except asyncio.CancelledError:
            self._task.cancel()
            await self.close()
            raise

    async def close(self) -> None:
        """Run the rest of the lifespan. What goes wrong there is logged."""
        if self._task is None:
            return
        if self._users:
            await asyncio.wait(self._users, timeout=self._cleanup_timeout)
        self._closing.set()
        if (await asyncio.wait([self._task], timeout=self._cleanup_timeout))[1]:
            logger.warning("The agent's lifespan ran out of time to end (cleanup_timeout)")
            self._task.cancel()
            await asyncio.wait([self._task], timeout=1)

    async def _hold(self, lifespan: Lifespan, entered: asyncio.Future[None]) -> None:
        try:
            async with lifespan() as self.value:
                entered.set_result(None)
                # A loop that closes cancels this, and the code after a bare `yield` must run then too.
                with contextlib.suppress(asyncio.CancelledError):
                    await self._closing.wait()
        except (Exception, SystemExit) as error:
            if entered.done():
                logger.exception("The agent's lifespan failed")
                if not self._closing.is_set():
                    self.has_failed = True
                    self._on_failure()
            else:
                logger.exception("The agent's lifespan failed, so the server does not start")
                entered.set_exception(
                    error if isinstance(error, Exception) else RuntimeError(f"The lifespan raised {error!r}")
                )
        finally:
            entered.cancel()
