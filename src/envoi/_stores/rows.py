"""All that is kept about one task in memory, and the changes to it.

Each change returns a new row, or None if a guard refuses it. The old row stays as it was, so that a store which has
to save the new one first can go on showing the old one meanwhile.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from copy import copy
from itertools import dropwhile
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from .._protocol.ids_and_times import now_micros
from .._protocol.tasks import ENDS_TURN, TERMINAL, TaskState
from .base import READ_BYTES
from .records import QUEUED, Batch, Entry, Head, Key, Kind, Record, Snapshot, Webhook, Write, tail_of

_SEQ = attrgetter("seq")


class Row(msgspec.Struct, gc=False):
    """All that is kept about one task.

    At rest it is only bytes and numbers, which the garbage collector never walks.
    """

    head: Head
    snapshot: bytes = b""
    snapshot_seq: int = 0
    work: bytes | None = None
    interim: Snapshot | None = None
    # A row shares these two lists with its successor, so that appending stays cheap. So the log may run beyond
    # `head.seq`, and the entries beyond `entry_count`.
    log: list[Batch] | None = None
    entry_list: list[Entry] | None = None
    entry_count: int = 0
    queue_place: int = 0
    alias: str = ""
    keys: tuple[Key, ...] = ()
    webhooks: tuple[Webhook, ...] = ()
    notified: int = 0  # The newest event that webhooks have been told of.
    last_write: int = 0  # The number of this process's newest write to it.

    @property
    def awaits_delivery(self) -> bool:
        return any(webhook.due is not None for webhook in self.webhooks)

    @property
    def lost_after(self) -> int:
        """The event after which the log must be kept, for a webhook that has lost what follows."""
        return min([self.head.seq, *(each.lost_after for each in self.webhooks if each.lost_after is not None)])

    @property
    def entries(self) -> list[Entry]:
        return (self.entry_list or [])[: self.entry_count]

    def set_entries(self, entries: list[Entry]) -> None:
        """Replace them all, and leave those of any other row as they are."""
        self.entry_list, self.entry_count = entries or None, len(entries)

    def record(self, until: int | None = None) -> Record:
        """The task up to event `until`, or else its newest."""
        last = self.head.seq if until is None else until
        start, snapshot, inputs = self.snapshot_seq, self.snapshot, 0
        if self.interim is not None and self.interim.seq <= last:
            start, snapshot, inputs = self.interim.seq, self.interim.task, self.interim.inputs
        if start >= last and not self.head.inputs:
            return Record(copy(self.head), snapshot, self.work)
        batches = self.batches(start)
        lines = b"\n".join([batch.events for batch in batches]).split(b"\n")
        events = lines[start - self.head.seq :][: max(0, last - start)]
        messages = [
            (each.seq, each.body)
            for each in self.entries
            if each.kind is Kind.MESSAGE and (each.input > inputs if each.input else each.seq >= start)
        ]
        return Record(copy(self.head), snapshot, self.work, tail_of(start, events, messages))

    def batches(self, after: int) -> list[Batch]:
        """All the batches that end beyond event `after`."""
        log = self.log or []
        return log[bisect_right(log, after, key=_SEQ) : bisect_right(log, self.head.seq, key=_SEQ)]

    def read(self, after: int) -> list[Batch]:
        """The first of the batches that end beyond event `after`, up to about `READ_BYTES`."""
        log = self.log or []
        batches, size = [], 0
        for at in range(bisect_right(log, after, key=_SEQ), bisect_right(log, self.head.seq, key=_SEQ)):
            batches.append(log[at])
            size += len(log[at].events)
            if size >= READ_BYTES:
                break
        return batches


Change = Callable[[Row], Row | None]


class _Places:
    """Gives out places in a line.

    They are times, so that they outlast a restart, and rise even if the clock is set back.
    """

    def __init__(self) -> None:
        self._last = 0

    def next(self) -> int:
        self._last = max(now_micros(), self._last + 1)
        return self._last


_PLACES = _Places()


def written(old: Row | None, write: Write, *, notify: bool = True) -> Row | None:
    """The row after a write. `notify` tells the task's webhooks of the new events."""
    if write.guard != (old and (old.head.epoch, old.head.seq)):
        return None
    head = write.head
    if old is not None and old.head.inputs != head.inputs:
        is_due = head.wake_at is not None and head.holder is None
        head = replace(head, inputs=old.head.inputs, wake_at=0 if is_due else None)
    if write.webhook is not None:
        old = with_webhook(old or Row(replace(head, seq=0, queue_key=None)), write.webhook)
    row = Row(head, last_write=write.number) if old is None else replace(old, head=head, last_write=write.number)
    if head.queue_key is not None and (old is None or old.head.queue_key is None):
        row.queue_place = _PLACES.next()
    if write.events:
        _log(row, b"\n".join(write.events), len(write.events))
    if row.webhooks and notify and not head.hidden:
        _notify(row)
    if write.alias is not None:
        row.alias = write.alias.name
    if write.snapshot is not None:
        row.snapshot_seq, row.snapshot = write.snapshot.seq, write.snapshot.task
        row.interim = None
        if row.entry_count:
            row.set_entries(without_messages(row.entries, write.snapshot.inputs))
    if write.interim is not None:
        row.interim = write.interim
    if write.entries:
        _add_entries(row, write.entries)
    if write.key is not None:
        _add_key(row, write.key)
    if head.is_over:
        row.work = None
    elif write.work is not None:
        row.work = write.work
    return row


def ended(old: Row, state: TaskState, event: bytes, updated: int, adopter: str, epoch: int | None) -> Row | None:
    """The row with a terminal status that its holder did not write."""
    if old.head.state in TERMINAL or epoch not in (None, old.head.epoch):
        return None
    head = replace(old.head, state=state, updated=updated, seq=old.head.seq + 1, hidden=False, wake_at=None)
    if head.holder in (None, QUEUED):
        head.holder = adopter
        head.epoch += 1
    row = replace(old, head=head)
    _log(row, event, 1)
    _notify(row)
    return row


def with_input(old: Row, kind: Kind, body: bytes, time: int, limit: int, key: Key | None) -> Row | None:
    """The row with an entry that its holder did not write."""
    head = old.head
    if head.state in TERMINAL or head.inputs >= limit:
        return None
    if kind is Kind.MESSAGE and (head.state in ENDS_TURN or head.is_closing):
        return None
    row = replace(old, head=replace(head, inputs=head.inputs + 1))
    _add_entries(row, [Entry(kind, "", head.seq, time, body, row.head.inputs)])
    if key is not None:
        _add_key(row, key)
    return woken(row) if kind is Kind.SIGNAL and head.wake_at is not None else row


def without_messages(entries: list[Entry], inputs: int) -> list[Entry]:
    """What is left of the entries beside a snapshot that has seen so many inputs."""
    return [each for each in entries if each.kind is not Kind.MESSAGE or each.input > inputs]


def claimed(row: Row, me: str) -> Row | None:
    """The row out of the queue."""
    if row.head.holder != QUEUED or row.head.wake_at is not None:
        return None
    return replace(row, head=replace(row.head, holder=me, epoch=row.head.epoch + 1))


def woken(row: Row) -> Row:
    """The row of a paused task, in the queue."""
    return replace(row, head=replace(row.head, wake_at=None, holder=QUEUED))


def let_go(row: Row) -> Row:
    """The row once whoever held the task or its webhooks is gone. It is then recovered as after a crash."""
    head = replace(row.head, holder=QUEUED) if row.head.holder else row.head
    return replace(row, head=head, webhooks=tuple(replace(each, holder=None) for each in row.webhooks), last_write=0)


def has_room_for(row: Row, webhook: Webhook, limit: int) -> bool:
    """Whether the task may have this webhook too."""
    return sum(each.id != webhook.id for each in row.webhooks) < limit


def with_webhook(row: Row, new: Webhook) -> Row:
    """The row with a webhook added or replaced."""
    old = next((each for each in row.webhooks if each.id == new.id), None)
    if old is None:
        new = replace(new, cursor=row.head.seq)
    else:
        new = replace(old, config=new.config, version=new.version, due=old.due and now_micros(), failing_since=None)
    return replace(row, webhooks=(*without_webhook(row, new.id).webhooks, new))


def without_webhook(row: Row, webhook_id: str) -> Row:
    """The row with a webhook deleted."""
    return replace(row, webhooks=tuple(each for each in row.webhooks if each.id != webhook_id))


def with_webhook_held(row: Row, webhook_id: str, me: str) -> Row:
    """The row with a round of delivery begun. A round that was not finished keeps its end."""

    def held(old: Webhook) -> Webhook:
        return replace(old, holder=me, until=old.until if old.until > old.cursor else row.notified)

    return replace(row, webhooks=tuple(held(each) if each.id == webhook_id else each for each in row.webhooks))


def with_webhook_released(row: Row, done: Webhook) -> Row:
    """The row with a round of delivery over."""

    def released(old: Webhook) -> Webhook:
        due = done.due if done.cursor < max(row.notified, old.until) else None
        return replace(done, config=old.config, version=old.version, until=old.until, due=due, holder=None)

    mine = done.id, done.holder
    return replace(
        row, webhooks=tuple(released(each) if (each.id, each.holder) == mine else each for each in row.webhooks)
    )


def with_webhooks_rewound(row: Row) -> Row:
    """The row with each webhook that is in trouble due now, from the first event that it has lost."""

    def rewound(old: Webhook) -> Webhook:
        cursor = old.cursor if old.lost_after is None else old.lost_after
        return replace(old, cursor=cursor, due=now_micros(), holder=None, failing_since=None, lost_after=None)

    return replace(row, webhooks=tuple(rewound(each) if each.is_in_trouble else each for each in row.webhooks))


def _log(row: Row, events: bytes, count: int) -> None:
    log = row.log = row.log or []
    while log and log[-1].seq > row.head.seq - count:  # It was appended for a save that then failed.
        log.pop()
    log.append(Batch(row.head.seq, events))


def _add_entries(row: Row, added: Sequence[Entry]) -> None:
    entries = row.entry_list = row.entry_list or []
    entries[row.entry_count :] = added  # What was there was appended for a save that then failed.
    row.entry_count = len(entries)


def _add_key(row: Row, key: Key) -> None:
    now = now_micros()
    row.keys = (*dropwhile(lambda each: each.expires <= now, row.keys), key)


def _notify(row: Row) -> None:
    seq = row.notified = row.head.seq
    row.webhooks = tuple(
        replace(each, due=each.due or now_micros()) if each.cursor < seq else each for each in row.webhooks
    )
