"""What operators ask of a store whose rows are in memory. The methods are those of `Maintenance`."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from copy import copy
from typing import TYPE_CHECKING

from msgspec.structs import replace

from .._protocol.ids_and_times import now_micros
from .._protocol.tasks import TaskState
from .maintenance import Criteria, TaskCount, WebhookCounts
from .records import QUEUED, Head, Kind
from .rows import Row, with_webhooks_rewound

if TYPE_CHECKING:
    from .memory import MemoryStore

_CALLS_AT_ONCE = 16


class MemoryMaintenance:
    """The `Maintenance` of a MemoryStore.

    It changes rows only through the methods that a subclass of that overrides.
    """

    def __init__(self, store: "MemoryStore") -> None:
        self._store = store
        self._table = store._table

    async def namespaces(self) -> dict[str, str]:
        """Each namespace with its root. A record does not say whether it is a child's, so that goes by the names."""
        names = [*self._store._other_namespaces, *([self._store._options.namespace] if self._table.rows else [])]
        return {name: min(each for each in names if f"{name}/".startswith(f"{each}/")) for name in names}

    async def replicas(self) -> int:
        return int(self._store._is_served)

    async def is_served(self) -> bool:
        return self._store._is_served

    async def search(self, criteria: Criteria) -> AsyncGenerator[Head, None]:
        table = self._table
        if criteria.context_id is None:
            rows = list(table.rows.values())
        else:
            rows = [table.rows[task_id] for _, task_id in table.contexts.get(criteria.context_id, ())]
        if criteria.has_failed_webhook:
            rows = [row for row in rows if any(each.is_in_trouble for each in row.webhooks)]
        heads = [row.head for row in rows if criteria.matches(row.head)]
        for head in sorted(heads, key=lambda head: (head.updated, head.id), reverse=True):
            if criteria.reference is None or await self._has_reference(head, criteria.reference):
                yield copy(head)

    async def count_tasks(self) -> list[TaskCount]:
        counts: dict[tuple[str, TaskState], Counter[str]] = {}
        for row in self._table.rows.values():
            counts.setdefault((row.head.skill, row.head.state), Counter())[_stage_of(row.head)] += 1
        return [
            TaskCount(skill, state, stages.total(), stages["running"], stages["queued"], stages["paused"])
            for (skill, state), stages in counts.items()
        ]

    async def count_webhooks(self) -> WebhookCounts:
        webhooks = [each for row in self._table.rows.values() for each in row.webhooks]
        return WebhookCounts(
            pending=sum(each.due is not None for each in webhooks),
            failing=sum(each.failing_since is not None for each in webhooks),
            given_up=sum(each.lost_after is not None for each in webhooks),
        )

    async def rewind_webhooks(self, task_id: str) -> None:
        await self._store._change(task_id, with_webhooks_rewound)

    async def erase(self, task_ids: Sequence[str]) -> None:
        for task_id in task_ids:
            await self._store._erase(task_id)

    async def scrub(self) -> None:
        """Do nothing, since what a user's store keeps of a deleted record is beyond Envoi's reach."""

    async def export(self, task_ids: Sequence[str]) -> AsyncGenerator[list[Row], None]:
        for start in range(0, len(task_ids), _CALLS_AT_ONCE):
            rows = [await self._store._whole(task_id) for task_id in task_ids[start : start + _CALLS_AT_ONCE]]
            yield [self._exported(row) for row in rows if row is not None]

    async def insert(self, rows: Sequence[Row]) -> None:
        for start in range(0, len(rows), _CALLS_AT_ONCE):
            await asyncio.gather(*map(self._store._insert, rows[start : start + _CALLS_AT_ONCE]))

    async def _has_reference(self, head: Head, reference: str) -> bool:
        entries = await self._store.entries(head.id) if head.state is TaskState.FAILED else []
        return any((each.kind, each.name) == (Kind.ERROR, reference) for each in entries)

    def _exported(self, row: Row) -> Row:
        """The row without a key that has expired or an alias that has moved on, since a later task may have either."""
        head, now = row.head, now_micros()
        has_alias = self._table.aliases.get((head.owner, row.alias), head).id == head.id
        keys = tuple(key for key in row.keys if key.expires > now)
        return replace(row, alias=row.alias if has_alias else "", keys=keys, log=row.batches(0) or None)


def _stage_of(head: Head) -> str:
    if head.holder is None:
        return "resting"
    if head.holder != QUEUED:
        return "running"
    return "queued" if head.wake_at is None else "paused"
