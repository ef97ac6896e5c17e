"""The queue of turns, as one process sees it. The turns themselves wait in the store, where they take no memory."""

import asyncio
from collections import Counter
from collections.abc import Container
from math import ceil

from .._stores.base import Store
from . import fairness


class Queue:
    """Keeps count of each caller's turns without asking the store for each message, and picks the next to run.

    The count errs on the high side for what this process has added. So before a caller is refused, it is renewed.
    """

    def __init__(self, store: Store) -> None:
        self.length = 0
        self.lengths: Counter[str] = Counter()  # By caller.
        self._store = store
        self._arriving: dict[str, str] = {}  # The callers of the tasks that are being written to the queue.
        self._arrived: Counter[str] = Counter()  # The tasks that have arrived since the newest count began.
        self._counts_begun = 0
        self._counting = asyncio.Lock()
        self._last_caller = ""

    def add(self, task_id: str, caller: str) -> None:
        """Count a task that is on its way into the queue."""
        self._arriving[task_id] = caller
        self.lengths[caller] += 1
        self.length += 1

    def settle(self, task_id: str) -> bool:
        """Note that the task's write is over, whatever became of it. False if it was not one for the queue."""
        caller = self._arriving.pop(task_id, None)
        if caller is not None:
            self._arrived[caller] += 1
        return caller is not None

    def remove(self, caller: str) -> None:
        """Count out one of the caller's tasks, which this process has claimed."""
        self._last_caller = caller
        if caller in self.lengths:
            fairness.count_out(self.lengths, caller)
            self.length -= 1

    async def count(self) -> None:
        """Renew the counts from the store. All who come while it is being asked share the next answer."""
        stale = self._counts_begun
        async with self._counting:
            if self._counts_begun > stale:
                return
            self._counts_begun += 1
            self._arrived.clear()
            stored = await self._store.queue_lengths()
            self.lengths = stored + self._arrived + Counter(self._arriving.values())
            self.length = self.lengths.total()

    async def next_in_turn(self, limit: int, but_not: Container[str]) -> list[str]:
        """The ids of up to `limit` tasks: each caller's oldest, starting behind the one who was served last."""
        after, passed = self._last_caller, set[str]()
        while callers := [each for each in await self._store.queued_callers(after, limit) if each not in passed]:
            queues = [await self._store.queued(caller, ceil(limit / len(callers))) for caller in callers]
            if any(queues) or len(callers) < limit:
                return [task_id for task_id in fairness.in_turn(queues) if task_id not in but_not][:limit]
            # All the tasks of these callers wait in a line, and must not keep the next callers from their turn.
            passed.update(callers)
            after = callers[-1]
        return []
