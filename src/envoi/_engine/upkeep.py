"""The engine's standing chores: taking up tasks that nobody runs, and dropping what has expired."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from .._logs import about, logger
from .._stores.base import StoreError, Terms
from .recovery import recover
from .runner import Runner
from .turn import Shared

_CLAIMS_AT_ONCE = 64
_SLOWEST_CLAIM, _QUICKEST_CLAIM = 0.5, 0.05


class Upkeep:
    def __init__(self, shared: Shared, runner: Runner, terms: Terms) -> None:
        self._shared = shared
        self._store = shared.journal.store
        self._runner = runner
        self._terms = terms
        self._failing = False
        self.webhook_backlog = 0

    async def run(self) -> None:
        await asyncio.gather(self._keep_claiming(), self._keep_sweeping(), self._keep_counting())

    async def _keep_claiming(self) -> None:
        wake, loop = self._runner.may_claim, asyncio.get_running_loop()
        pause = min(_SLOWEST_CLAIM, self._terms.lease / 10, self._terms.sweep_interval)
        while True:
            wake.clear()
            await self._try(self._claim)
            # All the work of a process that takes no requests comes this way.
            timer = loop.call_later(
                max(_QUICKEST_CLAIM, 0 if self._shared.settings.role == "turns" else pause), wake.set
            )
            await wake.wait()
            timer.cancel()

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(max(_QUICKEST_CLAIM, self._terms.sweep_interval))
            await self._try(self._store.sweep)

    async def _keep_counting(self) -> None:
        while self._shared.telemetry:
            with contextlib.suppress(StoreError):
                self.webhook_backlog = await self._store.webhook_backlog()
            await asyncio.sleep(1)

    async def _try(self, chore: Callable[[], Awaitable[None]]) -> None:
        try:
            await chore()
            self._failing = False
        except Exception as error:
            if not self._failing:
                told = not isinstance(error, StoreError)
                logger.error("The store's upkeep failed, and will be tried again: %s", error, exc_info=told)
            self._failing = True

    async def _claim(self) -> None:
        runner = self._runner
        while (limit := min(_CLAIMS_AT_ONCE, runner.room)) > 0:
            records = await self._store.claim(limit)
            for record in records:
                runner.forget(record)
                self._shared.journal.feeds.publish(record.head.id, record.head.seq, [])
                try:
                    recover(self._shared, runner, record)
                except Exception:
                    logger.exception(
                        "Task %s cannot be recovered: its stored form is damaged",
                        record.head.id,
                        extra=about(record.head.id, record.head.context_id),
                    )
            if len(records) < limit:
                runner.backlog = 0
                return
        if self._store.shared:
            runner.backlog = await self._store.backlog()
