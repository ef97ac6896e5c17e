"""Tasks in this process's memory."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from heapq import nlargest
from itertools import islice, takewhile

from .._protocol.stamps import clock, new_id
from .._protocol.tasks import TERMINAL
from . import rows
from .base import Batch, Canceled, Head, Key, Listener, Outcome, Owner, Query, Record, T, Terms, Webhook, Write
from .rows import Change, Row


class MemoryStore:
    """Rows and the indexes over them. `_whole` and `_change` are where a subclass can keep rows elsewhere."""

    durable = False
    shared = False
    rewrites_tasks = False
    reachable = True

    def __init__(self) -> None:
        self.holder = ""
        self._rows: dict[str, Row] = {}
        self._keys: dict[str, Key] = {}
        self._aliases: dict[tuple[Owner, str], Head] = {}
        self._orphans: list[str] = []
        # Dicts as ordered sets of task ids. The last two are in the order in which tasks came to rest.
        self._contexts: dict[str, dict[str, None]] = {}
        self._with_log: dict[str, None] = {}
        self._awaiting_delivery: dict[str, None] = {}
        self._finished: OrderedDict[str, None] = OrderedDict()
        self._waiting: OrderedDict[str, None] = OrderedDict()

    async def open(self, terms: Terms, listener: Listener) -> None:
        self.holder = new_id()
        self._terms = terms
        self._listener = listener
        await self._restore()
        # One process serves this store, so whoever held a task before is gone.
        self._orphans = [task_id for task_id, row in self._rows.items() if row.head.holder is not None]

    async def close(self) -> None:
        """The tasks stay, for a server that is started again."""

    async def commit(self, writes: Sequence[Write]) -> Sequence[Outcome | asyncio.Future[Outcome]]:
        results = [self._apply(write) for write in writes]
        self._make_room(spare=writes)
        return results

    async def head(self, task_id: str) -> Head | None:
        row = self._rows.get(task_id)
        return copy(row.head) if row else None

    async def load(self, task_id: str) -> Record | None:
        row = await self._whole(task_id)
        return row.record() if row else None

    async def read(self, task_id: str, after: int) -> list[Batch]:
        row = self._rows.get(task_id)
        return row.read(after) if row else []

    async def find(self, query: Query, view: Callable[[Record], T]) -> tuple[list[T], int]:
        places = [(head.updated, head.id) for head in self._matches(query)]
        total = len(places)
        if query.before is not None:
            places = [place for place in places if place < query.before]
        page = nlargest(query.limit or total, places)
        return [view(record) for _, task_id in page if (record := await self._listed(task_id))], total

    async def find_key(self, digest: str) -> Key | None:
        return self._live_key(digest)

    async def find_alias(self, owner: Owner, name: str) -> Head | None:
        first_seen = self._aliases.get((owner, name))
        return await self.head(first_seen.id) if first_seen else None

    async def cancel(self, task_id: str, event: bytes, updated: int) -> Canceled | None:
        epochs = []

        def cancel(row: Row) -> Row | None:
            epochs.append(row.head.epoch)
            return rows.canceled(row, self.holder, event, updated)

        row = await self._change(task_id, cancel)
        return Canceled(row.record(), adopted=row.head.epoch not in epochs) if row else None

    async def claim(self, limit: int) -> list[Record]:
        claimed: list[Record] = []
        while self._orphans and len(claimed) < limit:
            # Nothing is saved here: whoever opens the store next takes up every held task anyway.
            if row := await self._change_unsaved(self._orphans.pop(), partial(rows.taken, me=self.holder)):
                claimed.append(row.record())
        return claimed

    async def backlog(self) -> int:
        return len(self._orphans)

    async def webhooks(self, task_id: str) -> list[Webhook]:
        row = self._rows.get(task_id)
        return sorted(row.webhooks, key=lambda webhook: webhook.id) if row else []

    async def put_webhook(self, webhook: Webhook) -> None:
        await self._change(webhook.task_id, partial(rows.with_webhook, new=webhook))

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        await self._change(task_id, partial(rows.without_webhook, webhook_id=webhook_id))

    async def release_webhooks(self, done: Sequence[Webhook]) -> None:
        await self._note_all([(each.task_id, partial(rows.with_webhook_released, done=each)) for each in done])

    async def webhook_backlog(self) -> int:
        return sum(each.due is not None for task_id in self._awaiting_delivery for each in self._rows[task_id].webhooks)

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        now = clock()
        waiting = (webhook for task_id in self._awaiting_delivery for webhook in self._rows[task_id].webhooks)
        ready = (each for each in waiting if each.due is not None and each.due <= now and each.holder != self.holder)
        due = list(islice(ready, limit))
        await self._note_all(
            [(each.task_id, partial(rows.with_webhook_held, webhook_id=each.id, me=self.holder)) for each in due]
        )
        return [each for wanted in due for each in await self.webhooks(wanted.task_id) if each.id == wanted.id]

    async def sweep(self) -> None:
        for task_id in list(self._with_log):
            row = self._rows[task_id]
            if row.head.holder is None and not self._in_use(row):
                row.log = None
                del self._with_log[task_id]
        for task_id in self._expired():
            await self._delete(task_id)

    async def _restore(self) -> None:
        pass

    async def _whole(self, task_id: str) -> Row | None:
        return self._rows.get(task_id)

    async def _listed(self, task_id: str) -> Record | None:
        return await self.load(task_id)

    async def _change(self, task_id: str, change: Change) -> Row | None:
        return await self._change_unsaved(task_id, change)

    async def _change_unsaved(self, task_id: str, change: Change) -> Row | None:
        row = self._rows.get(task_id)
        if row and (row := change(row)):
            self._install(row)
        return row

    async def _note_all(self, changes: Sequence[tuple[str, Change]]) -> None:
        """For the progress of webhooks, which a store may forget at the cost of a repeated post."""
        for task_id, change in changes:
            await self._change(task_id, change)

    async def _delete(self, task_id: str) -> None:
        self._forget(task_id)

    def _live_key(self, digest: str) -> Key | None:
        key = self._keys.get(digest)
        return key if key and key.expires > clock() else None

    def _is_outrun(self, write: Write) -> bool:
        """Whether another write has taken this one's key or alias."""
        if write.key is not None and self._live_key(write.key.digest):
            return True
        if write.alias is None:
            return False
        current = self._aliases.get((write.head.owner, write.alias.name))
        return current is not None and current.id != write.alias.replaces

    def _apply(self, write: Write, *, notify: bool = True) -> bool:
        if self._is_outrun(write):
            return False
        row = rows.written(self._rows.get(write.head.id), write, notify=notify)
        if row is not None:
            self._install(row)
        return row is not None

    def _install(self, row: Row) -> None:
        head = row.head
        old, self._rows[head.id] = self._rows.get(head.id), row
        if old is None:
            self._contexts.setdefault(head.context_id, {})[head.id] = None
            if row.alias and self._aliases.get((head.owner, row.alias), head).created <= head.created:
                self._aliases[head.owner, row.alias] = head
        elif head.holder is not None:
            self._waiting.pop(head.id, None)
        if head.holder is None:
            (self._finished if head.state in TERMINAL else self._waiting)[head.id] = None
        if row.log:
            self._with_log[head.id] = None
        for key in row.keys:
            self._keys[key.digest] = key
        if row.webhooks and row.awaits_delivery:
            self._awaiting_delivery[head.id] = None
            self._listener.webhooks_due()
        else:
            self._awaiting_delivery.pop(head.id, None)

    def _matches(self, query: Query) -> Iterator[Head]:
        candidates: Iterable[Row] = reversed(self._rows.values())
        if query.context_id:
            candidates = [self._rows[task_id] for task_id in self._contexts.get(query.context_id, ())]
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

    def _expired(self) -> list[str]:
        expired: list[Row] = []
        for resting, keep in (self._finished, self._terms.keep_finished), (self._waiting, self._terms.keep_waiting):
            if keep is not None:
                expired += takewhile(partial(_is_older, clock() - keep * 1e6), map(self._rows.__getitem__, resting))
        return [row.head.id for row in expired if self._may_expire(row)]

    def _may_expire(self, row: Row) -> bool:
        kept = any(key.keeps_task and key.expires > clock() for key in row.keys)
        return row.head.holder is None and not (kept or self._in_use(row))

    def _make_room(self, spare: Sequence[Write]) -> None:
        """Finished tasks go first: one that waits for input still has a caller who means to come back."""
        for resting in self._finished, self._waiting:
            excess = len(self._finished) + len(self._waiting) - self._terms.max_tasks_in_memory
            if excess <= 0:
                return
            fresh, followed = {write.head.id for write in spare}, self._listener.followed()
            unused = (each for each in resting if each not in fresh and each not in followed)
            for task_id in list(islice(unused, excess)):
                self._forget(task_id)

    def _in_use(self, row: Row) -> bool:
        return row.head.id in self._listener.followed() or row.awaits_delivery

    def _forget(self, task_id: str) -> None:
        row = self._rows.pop(task_id)
        context = self._contexts[row.head.context_id]
        for index in self._finished, self._waiting, self._with_log, self._awaiting_delivery, context:
            index.pop(task_id, None)
        if not context:
            del self._contexts[row.head.context_id]
        if self._aliases.get((row.head.owner, row.alias), row.head).id == task_id:
            self._aliases.pop((row.head.owner, row.alias), None)
        for key in row.keys:
            if self._keys.get(key.digest) == key:
                del self._keys[key.digest]


def _is_older(cutoff: float, row: Row) -> bool:
    return row.head.updated < cutoff
