"""What operators ask of a SQL store. The methods are those of `Maintenance`, which describes them."""

import asyncio
from collections.abc import AsyncGenerator, Sequence

from ..._logs import logger
from ..base import StoreOptions
from ..maintenance import Criteria, TaskCount, WebhookCounts
from ..records import Head
from ..rows import Row
from . import columns, searching
from .database import Database
from .dialect import Dialect
from .leases import may_serve
from .transfer import Transfer

_SECONDS = 600  # A count looks at every task, so it gets far more time than a server's statements do.
_ERASED_AT_ONCE = 200
_LOOK_SECONDS = 0.05


class SQLMaintenance:
    """The `Maintenance` of one namespace of a SQL store."""

    def __init__(self, dialect: Dialect, options: StoreOptions, holder: str) -> None:
        self._dialect = dialect
        self._namespace = options.namespace
        self._db = Database(dialect, options.namespace, holder)
        self._patient_db = Database(dialect, options.namespace, holder, _SECONDS)
        self._transfer = Transfer(self._patient_db, dialect.text, options)

    async def namespaces(self) -> dict[str, str]:
        return {row[0]: row[1] for row in await self._db.run("namespaces")}

    async def replicas(self) -> int:
        return sum(is_running for _, _, is_running in await self._leases())

    async def is_served(self) -> bool:
        """Whether a live process serves the namespace.

        Not every store can show that a process is present, so a lease is watched until it is renewed or runs out.
        """
        leases = await self._leases()
        at_first = {holder: expires for holder, expires, _ in leases}
        if at_first and await self._db.present(list(at_first)):
            return True
        if any(is_running for _, _, is_running in leases):
            logger.warning("A server has not given up its lease. Waiting to see whether it is still alive.")
        while any(is_running for _, _, is_running in leases):
            await asyncio.sleep(_LOOK_SECONDS)
            leases = await self._leases()
            if any(at_first.get(holder) != expires for holder, expires, _ in leases):
                return True
        return False

    def search(self, criteria: Criteria) -> AsyncGenerator[Head, None]:
        return searching.search(self._db, self._dialect.text, criteria)

    async def count_tasks(self) -> list[TaskCount]:
        rows = await self._patient_db.run("count_tasks")
        return [TaskCount(skill, columns.state_of(state), *counts) for skill, state, *counts in rows]

    async def count_webhooks(self) -> WebhookCounts:
        (counts,) = await self._patient_db.run("count_webhooks")
        return WebhookCounts(*counts)

    async def rewind_webhooks(self, task_id: str) -> None:
        await self._db.run("rewind_webhooks", id=task_id)

    async def erase(self, task_ids: Sequence[str]) -> None:
        for start in range(0, len(task_ids), _ERASED_AT_ONCE):
            await self._patient_db.run("erase_tasks", ids=task_ids[start : start + _ERASED_AT_ONCE])

    async def scrub(self) -> None:
        await self._dialect.scrub()

    def export(self, task_ids: Sequence[str]) -> AsyncGenerator[list[Row], None]:
        return self._transfer.export(task_ids)

    async def insert(self, rows: Sequence[Row]) -> None:
        await self._transfer.insert(rows)

    async def _leases(self) -> list[tuple[str, int, bool]]:
        """The leases for this namespace, each with its holder, its end, and whether that is still to come."""
        rows = await self._db.run("all_leases")
        return [
            (holder, end, bool(is_running)) for holder, end, is_running in rows if may_serve(holder, self._namespace)
        ]
