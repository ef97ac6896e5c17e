"""This process's lease, renewed from a thread of its own so that a handler which blocks the loop does not cost it."""

import asyncio
import contextlib
import threading
import time
from typing import Any

from ..._logs import logger
from .database import FAILURES, Database, close

_RENEW = """
    WITH forgotten AS (DELETE FROM envoi.leases WHERE holder IN (
        SELECT holder FROM envoi.leases WHERE expires < envoi.clock() - 86400000000 AND holder <> $1
        FOR UPDATE SKIP LOCKED
    ))
    INSERT INTO envoi.leases VALUES ($1, envoi.clock() + $2)
    ON CONFLICT (holder) DO UPDATE SET expires = excluded.expires
"""


class Lease:
    def __init__(self, database: Database, holder: str, seconds: float) -> None:
        self._database = database
        self._arguments = holder, int(seconds * 1e6)
        self._seconds = seconds
        self._wary_until = 0.0

    @property
    def trusts_leases(self) -> bool:
        """Not soon after our own renewals stalled: what kept us from the database may have kept everyone."""
        now = time.monotonic()
        return now >= self._wary_until and now - self._renewed < self._seconds / 2

    async def take(self) -> None:
        await self._database.run(_RENEW, *self._arguments)
        self._renewed = time.monotonic()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._leaving = asyncio.Event()
        self._loop = self._runner.get_loop()
        self._thread = threading.Thread(
            target=self._run, args=(asyncio.get_running_loop(),), name="envoi-lease", daemon=True
        )
        self._thread.start()

    async def give_up(self) -> None:
        self._loop.call_soon_threadsafe(self._leaving.set)
        await asyncio.to_thread(self._thread.join, 3)

    def _run(self, owner: asyncio.AbstractEventLoop) -> None:
        with self._runner:
            self._runner.run(self._keep(owner))

    async def _keep(self, owner: asyncio.AbstractEventLoop) -> None:
        connection: Any = None
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._leaving.wait(), self._seconds / 5)
            leaving = self._leaving.is_set() or owner.is_closed()
            try:
                async with asyncio.timeout(max(self._seconds / 2, 2)):
                    if connection is None or connection.is_closed():
                        connection = await self._database.connect()
                    if leaving:
                        await connection.execute("DELETE FROM envoi.leases WHERE holder = $1", self._arguments[0])
                    else:
                        await connection.execute(_RENEW, *self._arguments)
            except FAILURES as error:
                logger.debug("Could not renew this process's lease: %r", error)
                if connection is not None:
                    connection.terminate()
            else:
                if time.monotonic() - self._renewed >= self._seconds / 2:
                    self._wary_until = time.monotonic() + self._seconds / 2
                self._renewed = time.monotonic()
            if leaving:
                return await close(connection)
