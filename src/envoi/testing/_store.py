"""The clock and the store of a TestServer."""

from collections.abc import Callable, Sequence
from typing import Any

from .._protocol.ids_and_times import now_micros
from .._stores import rows
from .._stores.memory import MemoryStore
from .._stores.records import NEVER, Write


class Clock:
    """A time in microseconds that moves only when it is set. The stores of a server and of its children share one."""

    def __init__(self) -> None:
        self.now = now_micros()


class ClockedStore(MemoryStore):
    """A store in memory that goes by a Clock, and lets a test see its writes and its queues.

    Attributes:
        visible_writes: How many writes have had events or, as a cancel has, no guard.
        on_write: Is called with each write once that is committed.
    """

    def __init__(self, time: Clock) -> None:
        super().__init__()
        self.visible_writes = 0
        self.on_write: Callable[[Write], None] | None = None
        self._time = time

    def now(self) -> int:
        return self._time.now

    def sibling(self) -> "ClockedStore":
        return ClockedStore(self._time)

    async def commit(self, writes: Sequence[Write]) -> Sequence[Any]:
        outcomes = await super().commit(writes)
        for write in writes:
            if write.events or write.guard is None:
                self.visible_writes += 1
            if self.on_write is not None:
                self.on_write(write)
        return outcomes

    def next_timer(self) -> int:
        """When the first paused task is due."""
        if not self._table.sleeping:
            return NEVER
        wake_at, _ = self._table.sleeping[0]
        return wake_at

    def has_work(self) -> bool:
        """Whether a task could be claimed."""
        return any(any(self._table.queued(caller)) for caller in self._table.queue_lengths)

    def held_ids(self) -> set[str]:
        """The ids of the tasks that are under this process's name."""
        return set(self._table.held)

    def task_ids(self) -> list[str]:
        """The ids of all its tasks, the oldest first."""
        return list(self._table.rows)

    def wake_all(self) -> None:
        """Wake every paused task. Those that have nothing to go on with pause again."""
        for _, task_id in list(self._table.sleeping):
            self._change_unsaved(task_id, rows.woken)
