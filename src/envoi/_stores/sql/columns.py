"""Between the engine's records and the rows of the statements."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from ..._protocol.tasks import TaskState
from ..base import UnreadableError
from ..records import Entry, Head, Key, Kind, Listed, Owner, Record, Webhook, Write, tail_of
from .dialect import Row

_HEAD_COLUMNS = len(Head.__struct_fields__)
_STATES = {state.value: state for state in TaskState}
_NO_KEY, _NO_ALIAS, _NO_WEBHOOK, _NO_PAIR = (None,) * 4, (None,) * 3, (None,) * 3, (None,) * 2
_NO_EXTRAS = _NO_PAIR + _NO_PAIR + _NO_PAIR + _NO_KEY + _NO_ALIAS + _NO_WEBHOOK


def as_text(value: str | bytes) -> str:
    """The reverse of `Dialect.text`."""
    return value if isinstance(value, str) else value.decode()


def state_of(value: str) -> TaskState:
    """The state in a column. An unknown one becomes UNSPECIFIED, so that one damaged row spoils no list or claim."""
    return _STATES.get(value, TaskState.UNSPECIFIED)


def head_of(row: Row) -> Head:
    """A Head from the columns `head_columns`."""
    fields = dict(zip(Head.__struct_fields__, row, strict=False))
    for name in "caller", "tenant", "context_id":
        fields[name] = as_text(fields[name])
    fields["state"] = state_of(fields["state"])
    fields["hidden"], fields["is_closing"] = bool(fields["hidden"]), bool(fields["is_closing"])
    return Head(**fields)


def listed_of(row: Row) -> Listed:
    """A Listed from the columns `listed_columns`."""
    return Listed(head_of(row), row[_HEAD_COLUMNS])


def record_of(row: Row, until: int | None) -> Record:
    """A Record from a row of the statement `load`."""
    head = head_of(row)
    work, start, snapshot, stop, lines, message_seqs, messages = row[_HEAD_COLUMNS:]
    if snapshot is None:
        raise UnreadableError("the task's record is damaged (its snapshot is missing)")
    count = max(0, (head.seq if until is None else until) - start)
    if not (count or head.inputs):
        return Record(head, snapshot, work)
    # The first batch may begin before the snapshot, and the last may go on beyond `until`.
    events = lines.split(b"\n")[start - stop :][:count] if lines and count else []
    if len(events) < count:
        raise UnreadableError("the task's record is damaged (events are missing)")
    placed = zip(map(int, message_seqs.split()), messages.split(b"\n"), strict=True) if messages else ()
    return Record(head, snapshot, work, tail_of(start, events, placed))


def entry_of(row: Row) -> Entry:
    """An Entry from a row of the statement `entries` or `inputs`."""
    return Entry(Kind(row[0]), *row[1:])


def key_columns(key: Key | None) -> tuple[Any, ...]:
    """The arguments that a procedure takes for an idempotency key."""
    return (key.digest, key.content, key.expires, key.keeps_task) if key else _NO_KEY


def webhook_of(row: Row) -> Webhook:
    """A Webhook from the columns `webhook_columns`."""
    task_id, webhook_id, *delivery, error, failed_at, lost_after = row
    return replace(
        Webhook(task_id, as_text(webhook_id), *delivery),
        error=as_text(error or ""),
        failed_at=failed_at,
        lost_after=lost_after,
    )


def trouble_columns(webhook: Webhook, text: Callable[[str], Any]) -> tuple[Any, ...]:
    """The arguments that a procedure takes for what has gone wrong with a webhook."""
    return webhook.failing_since, text(webhook.error), webhook.failed_at, webhook.lost_after


def alias_digest(namespace: str, owner: Owner, name: str) -> str:
    """The digest by which an alias is found. PostgreSQL stores it, so how it is made is part of the format."""
    return hashlib.sha256(msgspec.json.encode((namespace, *owner, name))).hexdigest()


def row_for(write: Write, namespace: str, text: Callable[[str], Any]) -> tuple[Any, ...]:
    """The arguments of the procedure `commit_writes`, from `number` on."""
    head, key, alias, webhook = write.head, write.key, write.alias, write.webhook
    snapshot, interim = write.snapshot, write.interim
    task_id, caller, tenant, context_id, *rest = astuple(head)
    is_over = head.is_over
    row: tuple[Any, ...] = (write.number, task_id, text(caller), text(tenant), text(context_id), *rest, is_over)
    row += (None if is_over else write.work, len(write.events), b"\n".join(write.events))
    row += (write.guard or _NO_PAIR) + ((snapshot.seq, snapshot.task) if snapshot else _NO_PAIR)
    if not (write.must_be_first or head.inputs or interim or write.entries or key or alias or webhook):
        return row + _NO_EXTRAS
    row += (write.must_be_first, snapshot.inputs if snapshot else None)
    row += (interim.seq, interim.task) if interim else _NO_PAIR
    row += _packed(write.entries) if write.entries else _NO_PAIR
    row += key_columns(key)
    row += (text(alias.name), alias_digest(namespace, head.owner, alias.name), alias.replaces) if alias else _NO_ALIAS
    row += (text(webhook.id), webhook.config, webhook.version) if webhook else _NO_WEBHOOK
    return row


def chunks_row(write: Write, me: str) -> tuple[Any, ...]:
    """The arguments of the procedure `commit_chunks`."""
    head, events = write.head, write.events
    return me, write.number, head.id, head.state, head.seq, len(events), b"\n".join(events), *(write.guard or ())


def entry_row(write: Write) -> tuple[Any, ...]:
    """The arguments of the procedure `commit_steps`."""
    head, (entry,) = write.head, write.entries
    return head.id, head.epoch, head.seq, entry.kind, entry.name, entry.time, entry.body


def _packed(entries: Sequence[Entry]) -> tuple[str, bytes]:
    """The entries as JSON, and their bodies apart, since those are bytes."""
    described, start = [], 1
    for entry in entries:
        described.append((entry.kind, entry.name, entry.seq, entry.time, entry.input, start, len(entry.body)))
        start += len(entry.body)
    return msgspec.json.encode(described).decode(), b"".join(entry.body for entry in entries)
