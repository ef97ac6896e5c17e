"""Tasks in this process's memory."""

import time
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from heapq import nlargest
from itertools import islice, takewhile

import msgspec

from .._protocol.stamps import new_id
from .._protocol.tasks import TERMINAL, TaskState
from .base import ANYONE, READ_BYTES, Batch, Canceled, Head, Listener, Query, Record, T, Terms, Write


class Row(msgspec.Struct, gc=False):
    """Only bytes and numbers, which the garbage collector never has to walk."""

    head: Head
    snapshot: bytes = b""
    snapshot_seq: int = 0
    work: bytes | None = None


class MemoryStore:
    durable = False

    def __init__(self) -> None:
        self.holder = ""
        self._rows: dict[str, Row] = {}
        self._logs: dict[str, list[Batch]] = {}
        self._contexts: dict[str, dict[str, None]] = {}
        # Tasks that nobody holds, in the order in which they came to rest.
        self._finished: OrderedDict[str, None] = OrderedDict()
        self._waiting: OrderedDict[str, None] = OrderedDict()
        self._orphans: list[str] = []

    async def open(self, terms: Terms, listener: Listener) -> None:
        self.holder = new_id()
        self._terms = terms
        self._listener = listener
        # One process serves this store, so whoever held a task before is gone.
        self._orphans = [task_id for task_id, row in self._rows.items() if row.head.holder is not None]

    async def close(self) -> None:
        """The tasks stay, for a server that is started again."""

    async def commit(self, writes: Sequence[Write]) -> Sequence[bool | Exception]:
        results = []
        for write in writes:
            if allowed := self._allows(write):
                self._apply(write)
            results.append(allowed)
        self._make_room(spare=writes)
        return results

    async def head(self, task_id: str) -> Head | None:
        row = self._rows.get(task_id)
        return copy(row.head) if row else None

    async def load(self, task_id: str) -> Record | None:
        row = self._rows.get(task_id)
        return self._record(row) if row else None

    async def read(self, task_id: str, after: int) -> list[Batch]:
        log = self._logs.get(task_id, [])
        batches, size = [], 0
        for at in range(bisect_right(log, after, key=_seq), len(log)):
            batches.append(log[at])
            size += len(log[at].events)
            if size >= READ_BYTES:
                break
        return batches

    async def find(self, query: Query, view: Callable[[Record], T]) -> tuple[list[T], int]:
        rows, total = self._match(query)
        return [view(self._record(row)) for row in rows], total

    async def cancel(self, task_id: str, event: bytes, updated: int) -> Canceled | None:
        write = self._cancellation(task_id, event, updated)
        if write is None:
            return None
        adopted = write.head.epoch != self._rows[task_id].head.epoch
        return Canceled(self._record(self._apply(write)), adopted)

    async def claim(self, limit: int) -> list[Record]:
        return [self._record(row) for row in self._take_orphans(limit)]

    async def sweep(self) -> None:
        self._trim_logs()
        for task_id in self._expired():
            self._forget(task_id)

    def _allows(self, write: Write) -> bool:
        row = self._rows.get(write.head.id)
        return write.guard == (row and (row.head.epoch, row.head.seq))

    def _apply(self, write: Write) -> Row:
        head = write.head
        row = self._rows.get(head.id)
        if row is None:
            row = self._rows[head.id] = Row(head)
            self._contexts.setdefault(head.context_id, {})[head.id] = None
        else:
            row.head = head
            self._waiting.pop(head.id, None)
        if write.events:
            self._logs.setdefault(head.id, []).append(Batch(head.seq, b"\n".join(write.events)))
        if write.snapshot is not None:
            row.snapshot_seq, row.snapshot = write.snapshot
        if write.work is not None:
            row.work = write.work
        if head.holder is None and head.state in TERMINAL:
            row.work = None
            self._finished[head.id] = None
        elif head.holder is None:
            self._waiting[head.id] = None
        return row

    def _record(self, row: Row) -> Record:
        return Record(copy(row.head), row.snapshot, row.work, self._tail(row))

    def _tail(self, row: Row) -> list[bytes]:
        missing = row.head.seq - row.snapshot_seq
        if not missing:
            return []
        log = self._logs[row.head.id]
        newer = log[bisect_right(log, row.snapshot_seq, key=_seq) :]
        return b"\n".join([batch.events for batch in newer]).split(b"\n")[-missing:]

    def _match(self, query: Query) -> tuple[list[Row], int]:
        rows: Iterable[Row] = reversed(self._rows.values())
        if query.context_id:
            rows = [self._rows[task_id] for task_id in self._contexts.get(query.context_id, ())]
        (caller, tenant), state, since = query.owner, query.state, query.since
        keys = [
            (head.updated, head.id)
            for row in rows
            if (head := row.head).caller == caller
            and head.tenant == tenant
            and (state is None or head.state is state)
            and (since is None or head.updated >= since)
        ]
        total = len(keys)
        if query.before is not None:
            keys = [key for key in keys if key < query.before]
        return [self._rows[task_id] for _, task_id in nlargest(query.limit or total, keys)], total

    def _cancellation(self, task_id: str, event: bytes, updated: int) -> Write | None:
        row = self._rows.get(task_id)
        if row is None or row.head.state in TERMINAL:
            return None
        head = msgspec.structs.replace(row.head, state=TaskState.CANCELED, updated=updated, seq=row.head.seq + 1)
        if head.holder in (None, ANYONE):
            head.holder, head.epoch = self.holder, head.epoch + 1
        return Write(head, (row.head.epoch, row.head.seq), [event], None, None)

    def _take_orphans(self, limit: int) -> list[Row]:
        taken, self._orphans = self._orphans[:limit], self._orphans[limit:]
        # A cancel may have adopted one in the meantime.
        rows = [row for each in taken if (row := self._rows.get(each)) and row.head.holder not in (None, self.holder)]
        for row in rows:
            row.head = msgspec.structs.replace(row.head, holder=self.holder, epoch=row.head.epoch + 1)
        return rows

    def _trim_logs(self) -> None:
        for task_id in [each for each in self._logs if self._rows[each].head.holder is None]:
            if not self._in_use(task_id):
                del self._logs[task_id]

    def _expired(self) -> list[str]:
        expired: list[str] = []
        for resting, keep in ((self._finished, self._terms.keep_finished), (self._waiting, self._terms.keep_waiting)):
            if keep is not None:
                expired += self._older(resting, (time.time() - keep) * 1e6)
        return [task_id for task_id in expired if not self._in_use(task_id)]

    def _older(self, resting: Iterable[str], cutoff: float) -> Iterable[str]:
        return takewhile(lambda task_id: self._rows[task_id].head.updated < cutoff, resting)

    def _make_room(self, spare: Sequence[Write]) -> None:
        """Finished tasks go first: one that waits for input still has a caller who means to come back."""
        for resting in self._finished, self._waiting:
            excess = len(self._finished) + len(self._waiting) - self._terms.max_tasks_in_memory
            if excess <= 0:
                return
            fresh = {write.head.id for write in spare}
            unused = (each for each in resting if each not in fresh and not self._in_use(each))
            for task_id in list(islice(unused, excess)):
                self._forget(task_id)

    def _in_use(self, task_id: str) -> bool:
        return task_id in self._listener.followed()

    def _forget(self, task_id: str) -> None:
        context_id = self._rows.pop(task_id).head.context_id
        self._logs.pop(task_id, None)
        self._finished.pop(task_id, None)
        self._waiting.pop(task_id, None)
        del self._contexts[context_id][task_id]
        if not self._contexts[context_id]:
            del self._contexts[context_id]


def _seq(batch: Batch) -> int:
    return batch.seq
