"""All that is kept about one task in memory, and the changes to it. Each change returns a new row, or None."""

from bisect import bisect_right
from collections.abc import Callable
from copy import copy

import msgspec
from msgspec.structs import replace

from .._protocol.content import Message, Part, Role
from .._protocol.events import replayed, write_event
from .._protocol.protojson import encode
from .._protocol.stamps import clock, micros, new_id, now
from .._protocol.tasks import TERMINAL, TaskState, TaskStatus, TaskStatusUpdateEvent
from .base import ANYONE, READ_BYTES, Batch, Head, Key, Record, Snapshot, Webhook, Write


class Row(msgspec.Struct, gc=False):
    """At rest it is only bytes and numbers, which the garbage collector never has to walk."""

    head: Head
    snapshot: bytes = b""
    snapshot_seq: int = 0
    work: bytes | None = None
    log: list[Batch] | None = None  # shared between a row and its successor, so that appending stays cheap
    alias: str = ""
    keys: tuple[Key, ...] = ()
    webhooks: tuple[Webhook, ...] = ()
    notified: int = 0  # the newest event that webhooks have been told of

    @property
    def awaits_delivery(self) -> bool:
        return any(webhook.due is not None for webhook in self.webhooks)

    def record(self) -> Record:
        missing = self.head.seq - self.snapshot_seq
        lines = b"\n".join([batch.events for batch in self.batches(self.snapshot_seq)]) if missing else b""
        return Record(copy(self.head), self.snapshot, self.work, lines.split(b"\n")[-missing:] if missing else ())

    def batches(self, after: int) -> list[Batch]:
        return self.log[bisect_right(self.log, after, key=_seq) :] if self.log else []

    def read(self, after: int) -> list[Batch]:
        log = self.log or []
        batches, size = [], 0
        for at in range(bisect_right(log, after, key=_seq), len(log)):
            batches.append(log[at])
            size += len(log[at].events)
            if size >= READ_BYTES:
                break
        return batches


Change = Callable[[Row], Row | None]


def written(row: Row | None, write: Write, *, notify: bool = True) -> Row | None:
    """`notify` tells the task's webhooks of the new events."""
    if write.guard != (row and (row.head.epoch, row.head.seq)):
        return None
    head = write.head
    if write.webhook is not None:
        row = with_webhook(row or Row(replace(head, seq=0)), write.webhook)
    row = Row(head) if row is None else replace(row, head=head)
    if write.events:
        row.log = row.log or []
        row.log.append(Batch(head.seq, b"\n".join(write.events)))
    if row.webhooks and notify and not head.hidden:
        row.notified = head.seq
        row.webhooks = tuple(
            replace(each, due=each.due or clock()) if each.cursor < head.seq else each for each in row.webhooks
        )
    if write.alias is not None:
        row.alias = write.alias.name
    if write.snapshot is not None:
        row.snapshot_seq, row.snapshot = write.snapshot
    if write.key is not None:
        row.keys = (*(key for key in row.keys if key.expires > clock()), write.key)
    if head.is_over:
        row.work = None
    elif write.work is not None:
        row.work = write.work
    return row


def canceled(row: Row, me: str, event: bytes, updated: int) -> Row | None:
    if row.head.state in TERMINAL:
        return None
    head = replace(row.head, state=TaskState.CANCELED, updated=updated, seq=row.head.seq + 1)
    if head.holder in (None, ANYONE):
        head.holder, head.epoch = me, head.epoch + 1
    return written(row, Write(head, (row.head.epoch, row.head.seq), [event], None, None))


def cut_back(row: Row, saved: Row) -> Row:
    """The row without the output that has come since `saved`. Its readers keep their place in the log."""
    record, seq = saved.record(), row.head.seq
    return replace(
        row,
        snapshot=encode(replayed(record.snapshot, record.tail).task),
        snapshot_seq=seq,
        webhooks=tuple(replace(each, cursor=seq) for each in row.webhooks),
    )


def failed(row: Row, why: str) -> Row | None:
    head, moment = row.head, now()
    message = Message(
        message_id=new_id(), role=Role.AGENT, parts=[Part(text=why)], task_id=head.id, context_id=head.context_id
    )
    status = TaskStatus(state=TaskState.FAILED, message=message, timestamp=moment)
    event, record = (
        write_event(TaskStatusUpdateEvent(status=status, task_id=head.id, context_id=head.context_id)),
        row.record(),
    )
    snapshot = Snapshot(head.seq + 1, encode(replayed(record.snapshot, [*record.tail, event]).task))
    ended = replace(head, state=status.state, updated=micros(moment), seq=snapshot.seq, holder=None, hidden=False)
    return written(row, Write(ended, (head.epoch, head.seq), [event], snapshot, None))


def taken(row: Row, me: str) -> Row | None:
    if row.head.holder in (None, me):
        return None
    return replace(row, head=replace(row.head, holder=me, epoch=row.head.epoch + 1))


def with_webhook(row: Row, new: Webhook) -> Row:
    old = next((each for each in row.webhooks if each.id == new.id), None)
    if old is None:
        new = replace(new, cursor=row.head.seq)
    else:
        new = replace(old, config=new.config, version=new.version, due=old.due and clock(), failing_since=None)
    return replace(row, webhooks=(*without_webhook(row, new.id).webhooks, new))


def without_webhook(row: Row, webhook_id: str) -> Row:
    return replace(row, webhooks=tuple(each for each in row.webhooks if each.id != webhook_id))


def with_webhook_held(row: Row, webhook_id: str, me: str) -> Row:
    def held(old: Webhook) -> Webhook:
        return replace(old, holder=me, until=old.until if old.until > old.cursor else row.notified)

    return replace(row, webhooks=tuple(held(each) if each.id == webhook_id else each for each in row.webhooks))


def with_webhook_released(row: Row, done: Webhook) -> Row:
    def released(old: Webhook) -> Webhook:
        due = done.due if done.cursor < max(row.notified, old.until) else None
        return replace(old, cursor=done.cursor, failing_since=done.failing_since, due=due, holder=None)

    mine = done.id, done.holder
    return replace(
        row, webhooks=tuple(released(each) if (each.id, each.holder) == mine else each for each in row.webhooks)
    )


def _seq(batch: Batch) -> int:
    return batch.seq
