"""Tasks in this process's memory. The methods are those of `Store`, which describes them."""

import asyncio
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from heapq import nlargest
from itertools import islice, takewhile

from .._protocol.ids_and_times import new_id, now_micros
from .._protocol.tasks import TERMINAL, TaskState
from . import rows
from .base import Listener, Outcome, StoreOptions
from .memory_maintenance import MemoryMaintenance
from .records import Batch, Entry, Head, Key, Kind, Listed, Owner, Position, Query, Record, Webhook, Write
from .rows import Change, Row
from .table import Table


class MemoryStore:
    """A store for one process. A subclass that keeps rows elsewhere too overrides the methods under that heading."""

    durable = False
    shared = False
    rewrites_tasks = False
    has_old_replicas = False
    poll_interval = 0.5

    def __init__(self) -> None:
        self.holder = ""
        self._table = Table()
        self._is_served = False
        self._other_namespaces: dict[str, bool] = {}  # Whether each had work when the store was opened.

    @property
    def maintenance(self) -> MemoryMaintenance:
        return MemoryMaintenance(self)

    def now(self) -> int:
        return now_micros()

    def sibling(self) -> "MemoryStore":
        return MemoryStore()

    async def open(self, options: StoreOptions, listener: Listener) -> None:
        self.holder = new_id()
        self._options = options
        self._listener = listener
        await self._restore()
        self._is_served = not options.is_visit

    async def close(self) -> None:
        """Stop serving. The tasks stay, for a server that is started again."""
        self._is_served = False

    async def check(self) -> None:
        """Do nothing, since memory cannot fail."""

    # Writing.

    async def commit(self, writes: Sequence[Write]) -> Sequence[Outcome | asyncio.Future[Outcome]]:
        outcomes = [self._apply(write) for write in writes]
        self._make_room(spare=writes)
        return outcomes

    async def end(
        self, task_id: str, state: TaskState, event: bytes, updated: int, *, adopter: str, epoch: int | None = None
    ) -> Head | None:
        row = await self._end(task_id, lambda old: rows.ended(old, state, event, updated, adopter, epoch))
        return copy(row.head) if row else None

    async def append(self, task_id: str, kind: Kind, body: bytes, *, limit: int, key: Key | None = None) -> bool:
        def add(row: Row) -> Row | None:
            if key is not None and self._live_key(key.digest):
                return None
            return rows.with_input(row, kind, body, self.now(), limit, key)

        return await self._change(task_id, add) is not None

    # Reading.

    async def head(self, task_id: str) -> Head | None:
        row = self._table.rows.get(task_id)
        return copy(row.head) if row else None

    async def load(self, task_id: str, until: int | None = None) -> Record | None:
        row = await self._whole(task_id)
        return row.record(until) if row else None

    async def read(self, task_id: str, after: int) -> list[Batch]:
        row = self._table.rows.get(task_id)
        return row.read(after) if row else []

    async def entries(self, task_id: str) -> list[Entry]:
        row = await self._whole(task_id)
        return row.entries if row else []

    async def inputs(self, task_id: str, after: int) -> list[Entry]:
        row = await self._whole(task_id)
        return [each for each in row.entries if each.input > after] if row and row.head.inputs > after else []

    async def positions(self, task_ids: Collection[str]) -> list[Position]:
        heads = [row.head for row in map(self._table.rows.get, task_ids) if row]
        return [
            Position(head.id, head.epoch, head.seq, head.hidden, head.state in TERMINAL, head.inputs) for head in heads
        ]

    async def find(self, query: Query, before: tuple[int, str] | None, limit: int) -> list[Listed]:
        places = [(head.updated, head.id) for head in self._matches(query)]
        if before is not None:
            places = [place for place in places if place < before]
        return [self._listed(task_id) for _, task_id in nlargest(limit, places)]

    async def count(self, query: Query) -> int:
        return sum(1 for _ in self._matches(query))

    async def earlier(self, head: Head, limit: int) -> list[Listed]:
        context = self._table.contexts.get(head.context_id, [])
        places = reversed(range(bisect_left(context, (head.created, head.id))))
        others = (self._table.rows[context[at][1]].head for at in places)
        shown = (other for other in others if other.owner == head.owner and not other.hidden)
        return [self._listed(other.id) for other in islice(shown, limit)]

    async def find_key(self, digest: str) -> Key | None:
        return self._live_key(digest)

    async def find_alias(self, owner: Owner, name: str) -> Head | None:
        first_seen = self._table.aliases.get((owner, name))
        return await self.head(first_seen.id) if first_seen else None

    # The queue.

    async def queued_callers(self, after: str, limit: int) -> list[str]:
        return list(islice(self._table.queued_callers(after), limit))

    async def queued(self, caller: str, limit: int) -> list[str]:
        return list(islice(self._table.queued(caller), limit))

    async def line(self, queue_key: str) -> list[Head]:
        return [copy(self._table.rows[task_id].head) for _, task_id in self._table.lines.get(queue_key, ())]

    async def queue_lengths(self) -> Counter[str]:
        return self._table.queue_lengths.copy()

    async def queued_since(self) -> int | None:
        return min(self._table.queued_at.values(), default=None)

    async def namespaces_with_work(self, namespaces: Sequence[str]) -> list[str]:
        return [name for name in namespaces if self._other_namespaces.get(name)]

    async def claim(self, task_ids: Sequence[str]) -> list[Head]:
        # Nothing is saved here, since whoever opens the store next puts every held task back into the queue.
        claimed = [self._change_unsaved(task_id, partial(rows.claimed, me=self.holder)) for task_id in task_ids]
        return [copy(row.head) for row in claimed if row]

    async def held(self) -> list[str]:
        return list(self._table.held)

    async def requeue(self, *, runs_turns: bool) -> None:
        now = self.now()
        for _, task_id in list(takewhile(lambda timer: timer[0] <= now, self._table.sleeping)):
            self._change_unsaved(task_id, rows.woken)

    # Webhooks.

    async def webhooks(self, task_id: str) -> list[Webhook]:
        row = self._table.rows.get(task_id)
        return sorted(row.webhooks, key=lambda webhook: webhook.id) if row else []

    async def put_webhook(self, webhook: Webhook) -> bool:
        def put(row: Row) -> Row | None:
            has_room = rows.has_room_for(row, webhook, self._options.max_webhooks_per_task)
            return rows.with_webhook(row, webhook) if has_room else None

        return await self._change(webhook.task_id, put) is not None

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        await self._change(task_id, partial(rows.without_webhook, webhook_id=webhook_id))

    async def webhook_backlog(self) -> int:
        return sum(1 for _ in self._webhooks_with_events())

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        now = now_micros()
        due = [(task_id, name) for when, task_id, name in self._table.due_webhooks[:limit] if when <= now]
        await self._note_progress(
            [(task_id, partial(rows.with_webhook_held, webhook_id=name, me=self.holder)) for task_id, name in due]
        )
        found = [each for task_id, name in due for each in await self.webhooks(task_id) if each.id == name]
        return [each for each in found if each.holder == self.holder]

    async def held_webhooks(self) -> list[Webhook]:
        return [each for each in self._webhooks_with_events() if each.holder == self.holder]

    async def release_webhooks(self, done: Sequence[Webhook]) -> None:
        await self._note_progress([(each.task_id, partial(rows.with_webhook_released, done=each)) for each in done])

    # Retention.

    async def sweep(self) -> None:
        table = self._table
        for task_id in list(table.with_log):
            row = table.rows[task_id]
            if row.head.holder is None and not self._in_use(row):
                row.log = row.batches(min(row.snapshot_seq, row.lost_after)) or None
                del table.with_log[task_id]
        for task_id in self._expired():
            await self._delete(task_id)

    # What a subclass overrides.

    async def _restore(self) -> None:
        """Free all that is held. One process serves this store, so whoever held a task or a webhook before is gone."""
        for row in list(self._table.rows.values()):
            self._table.put(rows.let_go(row))

    async def _whole(self, task_id: str) -> Row | None:
        """The task's row with all its content."""
        return self._table.rows.get(task_id)

    async def _change(self, task_id: str, change: Change) -> Row | None:
        """Apply a change to the task's row, and return the new one. None if there is no such task, or it is refused."""
        return self._change_unsaved(task_id, change)

    async def _end(self, task_id: str, ending: Change) -> Row | None:
        return await self._change(task_id, ending)

    async def _note_progress(self, changes: Sequence[tuple[str, Change]]) -> None:
        """Apply changes to the progress of webhooks, which a store may forget at the cost of a repeated post."""
        for task_id, change in changes:
            self._change_unsaved(task_id, change)

    async def _delete(self, task_id: str) -> None:
        self._table.drop(task_id)

    async def _erase(self, task_id: str) -> None:
        """Delete a task, whatever it is doing."""
        if task_id in self._table.rows:
            self._table.drop(task_id)

    async def _insert(self, row: Row) -> None:
        """Add a task from another store, in place of any with its id."""
        self._put(row)

    # The rest.

    def _change_unsaved(self, task_id: str, change: Change) -> Row | None:
        old = self._table.rows.get(task_id)
        row = None if old is None else change(old)
        if row is not None:
            self._put(row)
        return row

    def _apply(self, write: Write, *, notify: bool = True) -> bool:
        old = self._table.rows.get(write.head.id)
        verdict = self._verdict(old, write)
        if verdict is not None:
            return verdict
        row = rows.written(old, write, notify=notify)
        if row is not None:
            self._put(row)
        return row is not None

    def _verdict(self, old: Row | None, write: Write) -> bool | None:
        """True for a repeat, False if the write's key, alias, webhook or line refuses it, and otherwise None."""
        if old is not None and old.last_write >= write.number:
            return True
        if write.key is not None and self._live_key(write.key.digest):
            return False
        if write.webhook and old and not rows.has_room_for(old, write.webhook, self._options.max_webhooks_per_task):
            return False
        if write.must_be_first and write.head.queue_key in self._table.lines:
            return False
        if write.alias is not None:
            current = self._table.aliases.get((write.head.owner, write.alias.name))
            if current is not None and current.id != write.alias.replaces:
                return False
        return None

    def _put(self, row: Row) -> None:
        self._table.put(row)
        if row.webhooks and row.awaits_delivery:
            self._listener.webhooks_due()

    def _live_key(self, digest: str) -> Key | None:
        key = self._table.keys.get(digest)
        return key if key and key.expires > now_micros() else None

    def _listed(self, task_id: str) -> Listed:
        row = self._table.rows[task_id]
        is_whole = row.snapshot and row.snapshot_seq == row.head.seq and not row.head.inputs
        return Listed(copy(row.head), row.snapshot if is_whole else None)

    def _matches(self, query: Query) -> Iterator[Head]:
        table = self._table
        candidates: Iterable[Row] = reversed(table.rows.values())
        if query.context_id:
            candidates = [table.rows[task_id] for _, task_id in table.contexts.get(query.context_id, ())]
        (caller, tenant), state, since = query.owner, query.state, query.since
        return (
            head
            for row in candidates
            if (head := row.head).caller == caller
            and head.tenant == tenant
            and not head.hidden
            and (state is None or head.state is state)
            and (since is None or head.updated >= since)
        )

    def _webhooks_with_events(self) -> Iterator[Webhook]:
        for task_id in self._table.awaiting_delivery:
            yield from (each for each in self._table.rows[task_id].webhooks if each.due is not None)

    def _expired(self) -> list[str]:
        table, options = self._table, self._options
        # A task that only its key keeps is moved aside, or every sweep until the key expires would look at it again.
        for row in self._older_than(options.keep_finished, table.finished):
            if _is_kept_by_key(row):
                table.kept_for_keys[row.head.id] = table.finished.pop(row.head.id)
        candidates = [
            *takewhile(lambda row: not _is_kept_by_key(row), map(table.rows.__getitem__, table.kept_for_keys)),
            *self._older_than(options.keep_finished, table.finished),
            *self._older_than(options.keep_waiting, table.waiting),
        ]
        return [row.head.id for row in candidates if self._may_expire(row)]

    def _older_than(self, seconds: float | None, resting: Iterable[str]) -> list[Row]:
        if seconds is None:
            return []
        cutoff = now_micros() - seconds * 1e6
        return list(takewhile(lambda row: row.head.updated < cutoff, map(self._table.rows.__getitem__, resting)))

    def _may_expire(self, row: Row) -> bool:
        return row.head.holder is None and not (_is_kept_by_key(row) or self._in_use(row))

    def _in_use(self, row: Row) -> bool:
        return row.head.id in self._listener.followed() or row.awaits_delivery

    def _make_room(self, spare: Sequence[Write]) -> None:
        """Drop resting tasks beyond `max_tasks_in_memory`, but none that `spare` has just written.

        Finished tasks go first: one that waits for input still has a caller who means to come back.
        """
        table = self._table
        excess = len(table.kept_for_keys) + len(table.finished) + len(table.waiting) - self._options.max_tasks_in_memory
        if excess <= 0:
            return
        fresh, followed = {write.head.id for write in spare}, self._listener.followed()
        resting = (task_id for index in (table.kept_for_keys, table.finished, table.waiting) for task_id in index)
        unused = (task_id for task_id in resting if task_id not in fresh and task_id not in followed)
        for task_id in list(islice(unused, excess)):
            table.drop(task_id)


def _is_kept_by_key(row: Row) -> bool:
    return any(key.keeps_task and key.expires > now_micros() for key in reversed(row.keys))
