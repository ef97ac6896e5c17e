"""Renewing this process's lease.

It is done from a thread, so that a handler which blocks the event loop for a while does not cost the lease. But a
thread proves only that the process is alive. So each beat also asks the event loop for a sign of life, and once that
has been missing for too long, the lease is left to run out until the loop is back.
"""

import asyncio
import contextlib
import threading
import time

from ..._logs import logger
from ..base import StoreError, StoreOptions
from ..deadline import Deadline
from .dialect import Dialect, Session

_BEATS_A_LEASE = 5
_LEAVING_SECONDS = 2


class Heartbeat:
    """Renews one lease from a thread. Its methods are for the server's event loop, except those that say otherwise."""

    def __init__(self, dialect: Dialect, holder: str, options: StoreOptions) -> None:
        self._dialect = dialect
        self._lease = options.lease
        self._beats_allowed = options.freeze_limit / options.lease * _BEATS_A_LEASE
        self._values = {"me": holder, "lease": int(options.lease * 1e6)}
        self._server_loop = asyncio.get_running_loop()
        self._beats_unanswered = 0
        self._expires = 0  # By the database's clock.
        self._steady_from = 0.0
        self._leaving = asyncio.Event()

    def is_steady(self, database_time: int) -> bool:
        """Whether our lease is fresh, and has been for long enough that healthy others have renewed theirs too."""
        is_fresh = self._expires - database_time > self._lease / 2 * 1e6
        return is_fresh and time.monotonic() >= self._steady_from

    def start(self, expires: int) -> None:
        """Keep up a lease that has just been taken."""
        self._expires = expires
        self._loop = self._start_thread()

    async def stop(self) -> None:
        """Give up the lease, or else leave it to run out."""
        with contextlib.suppress(RuntimeError):  # The thread has ended already.
            self._loop.call_soon_threadsafe(self._leaving.set)
        await asyncio.wait([self._stopped], timeout=2 * _LEAVING_SECONDS)

    def _start_thread(self) -> asyncio.AbstractEventLoop:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        loop = runner.get_loop()
        self._stopped = self._server_loop.create_future()

        def run() -> None:
            with runner:
                runner.run(self._keep_beating())
            with contextlib.suppress(RuntimeError):  # The server's loop is closed, so nobody waits.
                self._server_loop.call_soon_threadsafe(self._stopped.set_result, None)

        threading.Thread(target=run, name="envoi-heartbeat", daemon=True).start()
        return loop

    def _answer(self) -> None:
        self._beats_unanswered = 0

    # The rest runs on the thread.

    async def _keep_beating(self) -> None:
        session = self._dialect.session()
        beating = asyncio.ensure_future(self._beat_until_closed(session))
        await self._leaving.wait()
        beating.cancel()
        await asyncio.wait([beating])
        with contextlib.suppress(StoreError, TimeoutError):
            async with asyncio.timeout(_LEAVING_SECONDS):
                await session.run("give_up_lease", self._values)
        await session.close()

    async def _beat_until_closed(self, session: Session) -> None:
        while True:
            self._beats_unanswered += 1
            try:
                self._server_loop.call_soon_threadsafe(self._answer)
            except RuntimeError:  # A host has closed its loop without stopping the server.
                self._leaving.set()
                return
            if self._beats_unanswered <= self._beats_allowed:
                await self._renew(session)
            elif self._beats_unanswered <= self._beats_allowed + 1:
                logger.error("The event loop is blocked, so other processes may take this one's tasks")
                await session.close()
            await asyncio.sleep(self._lease / _BEATS_A_LEASE)

    async def _renew(self, session: Session) -> None:
        try:
            # Giving up ends the session, and with it our presence. So time without the GIL must not count.
            with Deadline(self._dialect.name, seconds=max(int(self._lease / 2), 2)):
                ((expires,),) = await session.run("renew_lease", self._values)
        except Exception as error:
            logger.debug("Could not renew this process's lease: %r", error)
            return
        if abs(expires - self._expires) >= self._lease / 2 * 1e6:
            self._steady_from = time.monotonic() + self._lease / 2
        self._expires = expires
