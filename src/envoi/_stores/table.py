"""Rows in memory with their indexes, so that no request or chore has to look at every task."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter, OrderedDict
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from .._protocol.ids_and_times import now_micros
from .._protocol.tasks import TERMINAL
from .records import QUEUED, Head, Key, Owner
from .rows import Row

_FIRST = itemgetter(0)


class Table:
    """The rows of one namespace, and their indexes.

    Only `put` and `drop` change the rows. A dict whose values are None serves as an ordered set of task ids.
    """

    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.keys: dict[str, Key] = {}
        self.aliases: dict[tuple[Owner, str], Head] = {}
        self.contexts: dict[str, list[tuple[int, str]]] = {}  # `created` and id, sorted.
        self.held: dict[str, None] = {}
        self.with_log: dict[str, None] = {}
        self.awaiting_delivery: dict[str, None] = {}
        # These three are in the order in which tasks came to rest.
        self.waiting: OrderedDict[str, None] = OrderedDict()
        self.finished: OrderedDict[str, None] = OrderedDict()
        self.kept_for_keys: OrderedDict[str, None] = OrderedDict()  # A sweep moves finished tasks here.
        self.queue_lengths: Counter[str] = Counter()
        self.queued_at: dict[str, int] = {}  # When each task entered the queue.
        # The rest are sorted lists.
        self.queue: list[tuple[str, int, str]] = []  # Caller, `updated` and id.
        self.sleeping: list[tuple[int, str]] = []  # `wake_at` and id.
        self.due_webhooks: list[tuple[int, str, str]] = []  # `due`, task id and id, of those that nobody holds.
        self.lines: dict[str, list[tuple[int, str]]] = {}  # `queue_place` and id, by queue key.

    def put(self, row: Row) -> None:
        """Add a row, or replace the one with its id."""
        head = row.head
        old = self.rows.get(head.id)
        self.rows[head.id] = row
        if old is None:
            insort(self.contexts.setdefault(head.context_id, []), (head.created, head.id))
            if row.alias and self.aliases.get((head.owner, row.alias), head).created <= head.created:
                self.aliases[head.owner, row.alias] = head
        if old is None or _place(old.head) != _place(head):
            if old is not None:
                self._unfile(old)
            self._file(row, head.updated if old is None else None)
        if row.log:
            self.with_log[head.id] = None
        for key in row.keys if old is None else row.keys[-1:]:  # A write adds one key at most.
            if self.keys.get(key.digest, key).expires <= key.expires:  # Otherwise a later task has taken it over.
                self.keys[key.digest] = key
        if row.webhooks or (old is not None and old.webhooks):
            self._refile_webhooks(head.id, old, row)

    def drop(self, task_id: str) -> None:
        """Forget a row."""
        row = self.rows.pop(task_id)
        head = row.head
        self._unfile(row)
        self._refile_webhooks(task_id, row, None)
        self.with_log.pop(task_id, None)
        _remove_from(self.contexts, head.context_id, (head.created, task_id))
        if self.aliases.get((head.owner, row.alias), head).id == task_id:
            self.aliases.pop((head.owner, row.alias), None)
        for key in row.keys:
            if self.keys.get(key.digest) == key:
                del self.keys[key.digest]

    def queued_callers(self, after: str) -> Iterator[str]:
        """Each caller with a task in the queue, starting behind `after`."""
        for _ in range(len(self.queue_lengths)):
            after = self.queue[bisect_right(self.queue, after, key=_FIRST) % len(self.queue)][0]
            yield after

    def queued(self, caller: str) -> Iterator[str]:
        """The caller's queued tasks that no other with the same queue key is ahead of."""
        start = bisect_left(self.queue, caller, key=_FIRST)
        for at in range(start, start + self.queue_lengths[caller]):
            head = self.rows[self.queue[at][2]].head
            if head.queue_key is None or self.lines[head.queue_key][0][1] == head.id:
                yield head.id

    def _file(self, row: Row, since: int | None) -> None:
        """Add the row to the indexes that its head belongs in. `since` is when it came there, unless that is now."""
        head = row.head
        if head.wake_at is not None:
            insort(self.sleeping, (head.wake_at, head.id))
        if head.holder is None:
            (self.finished if head.state in TERMINAL else self.waiting)[head.id] = None
            return
        if head.queue_key is not None:
            insort(self.lines.setdefault(head.queue_key, []), (row.queue_place, head.id))
        if head.holder != QUEUED:
            self.held[head.id] = None
        elif head.wake_at is None:
            insort(self.queue, (head.caller, head.updated, head.id))
            self.queue_lengths[head.caller] += 1
            self.queued_at[head.id] = since or now_micros()

    def _unfile(self, row: Row) -> None:
        head = row.head
        if head.wake_at is not None:
            _remove(self.sleeping, (head.wake_at, head.id))
        if head.holder is None:
            for resting in self.finished, self.waiting, self.kept_for_keys:
                resting.pop(head.id, None)
            return
        if head.queue_key is not None:
            _remove_from(self.lines, head.queue_key, (row.queue_place, head.id))
        if head.holder != QUEUED:
            del self.held[head.id]
        elif head.wake_at is None:
            _remove(self.queue, (head.caller, head.updated, head.id))
            del self.queued_at[head.id]
            self.queue_lengths[head.caller] -= 1
            if not self.queue_lengths[head.caller]:
                del self.queue_lengths[head.caller]

    def _refile_webhooks(self, task_id: str, old: Row | None, new: Row | None) -> None:
        for item in _due(old):
            _remove(self.due_webhooks, item)
        for item in _due(new):
            insort(self.due_webhooks, item)
        if new is not None and new.awaits_delivery:
            self.awaiting_delivery[task_id] = None
        else:
            self.awaiting_delivery.pop(task_id, None)


def _place(head: Head) -> tuple[object, ...]:
    """All that decides where a head is filed."""
    return head.holder, head.updated, head.state, head.wake_at, head.queue_key


def _due(row: Row | None) -> list[tuple[int, str, str]]:
    webhooks = row.webhooks if row else ()
    return [(each.due, each.task_id, each.id) for each in webhooks if each.due is not None and each.holder is None]


def _remove(items: list[Any], item: object) -> None:
    del items[bisect_left(items, item)]  # type: ignore[call-overload]


def _remove_from(lists: dict[str, list[Any]], name: str, item: object) -> None:
    _remove(lists[name], item)
    if not lists[name]:
        del lists[name]
