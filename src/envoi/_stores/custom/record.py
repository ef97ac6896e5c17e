"""The record that a TaskStore keeps. Its JSON is a stored format."""

from collections.abc import Callable
from typing import Any, Self

import msgspec
from msgspec import Raw

from ..._protocol import protojson
from ..._protocol.errors import A2AError
from ..._protocol.events import read_event, replayed
from ..._protocol.protojson import encode
from ..._protocol.stamps import micros
from ..._protocol.tasks import TERMINAL, Task
from ..base import ANYONE, Batch, Head, Key, Owner, UnreadableError, Webhook
from ..rows import Row
from ..work import Work

VERSION = 1

# Entry n turns the parsed JSON of version n + 1 into that of version n + 2. A released entry never changes.
_MIGRATIONS: list[Callable[[Any], Any]] = []


class _Batch(msgspec.Struct):
    seq: int
    events: list[Raw]


class _Webhook(msgspec.Struct, omit_defaults=True):
    id: str
    config: Raw
    version: str
    cursor: int
    until: int
    due: int | None = None
    failing_since: int | None = None


class _EngineState(msgspec.Struct, kw_only=True, omit_defaults=True):
    namespace: str
    created: int
    seq: int
    turn: int
    epoch: int
    alias: str = ""
    running: bool = False
    hidden: bool = False
    work: Raw = Raw()
    # While a turn runs: the task as of event `base_seq`, from which a rerun rebuilds its checkpoint.
    base: Task | None = None
    base_seq: int = 0
    log: list[_Batch] = []
    keys: list[Key] = []
    webhooks: list[_Webhook] = []


class _Owner(msgspec.Struct):
    caller: str
    tenant: str


class _Stored(msgspec.Struct):
    version: int
    task: Task
    owner: _Owner
    engine: _EngineState


class _Versioned(msgspec.Struct):
    version: int


class TaskRecord:
    """A task with its owner and Envoi's own state. Keep `to_bytes()` under `id`; the rest is there to index by."""

    __slots__ = ("_stored",)

    def __init__(self, stored: _Stored) -> None:
        self._stored = stored

    def __repr__(self) -> str:
        return f"<envoi.TaskRecord {self.id!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskRecord) and self.to_bytes() == other.to_bytes()

    @property
    def id(self) -> str:
        return self._stored.task.id

    @property
    def task(self) -> Task:
        return self._stored.task

    @property
    def owner(self) -> Owner:
        """A named tuple of `caller` and `tenant`."""
        return Owner(self._stored.owner.caller, self._stored.owner.tenant)

    @property
    def namespace(self) -> str:
        """Whose task it is, where several agents share a store."""
        return self._stored.engine.namespace

    @property
    def version(self) -> int:
        """The version of the format that `to_bytes` writes."""
        return self._stored.version

    def to_bytes(self) -> bytes:
        """JSON in UTF-8."""
        return msgspec.json.format(encode(self._stored), indent=-1)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises StoreError if the bytes are damaged or come from a newer Envoi."""
        try:
            document = protojson.screened(bytes(data))
            version = msgspec.json.decode(document, type=_Versioned).version
            if version > VERSION:
                raise UnreadableError(
                    f"the task's record was written by a newer Envoi (format {version}; this one reads up to {VERSION})"
                )
            for migrate in _MIGRATIONS[version - 1 :]:
                document = encode(migrate(protojson.parse(document)))
            stored = msgspec.json.decode(document, type=_Stored)
            _check(stored)
        except (A2AError, ValueError, msgspec.DecodeError) as error:
            raise UnreadableError(f"the task's record is damaged ({error})") from None
        return cls(stored)


def _check(stored: _Stored) -> None:
    engine, status = stored.engine, stored.task.status
    if stored.version < 1 or status.timestamp is None:
        raise ValueError("its version or the time of its status is missing")
    if not engine.work and (engine.running or status.state not in TERMINAL):
        raise ValueError("the task is unfinished, but engine.work is missing")
    if engine.work:
        work = msgspec.json.decode(engine.work, type=Work)
        if not 0 <= (work.message or 0) < len(stored.task.history) or not isinstance(protojson.parse(work.state), dict):
            raise ValueError("engine.work does not fit the task")
    if engine.base is not None and (engine.log[-1].seq if engine.log else 0) != engine.seq:
        raise ValueError("engine.log does not reach engine.seq")
    for batch in engine.log:
        for event in batch.events:
            read_event(bytes(event))


def record_of(row: Row, namespace: str) -> TaskRecord:
    head, tail = row.head, row.record().tail
    needed_from = min([row.snapshot_seq, *(webhook.cursor for webhook in row.webhooks)])
    engine = _EngineState(
        namespace=namespace,
        created=head.created,
        seq=head.seq,
        turn=head.turn,
        epoch=head.epoch,
        alias=row.alias,
        running=head.holder is not None,
        hidden=head.hidden,
        log=[_Batch(seq, [Raw(event) for event in events.split(b"\n")]) for seq, events in row.batches(needed_from)],
        keys=list(row.keys),
        webhooks=[
            _Webhook(each.id, Raw(each.config), each.version, each.cursor, each.until, each.due, each.failing_since)
            for each in row.webhooks
        ],
    )
    if row.work is not None:
        engine.work = Raw(row.work)
    if tail:
        engine.base, engine.base_seq = protojson.decode(row.snapshot, Task), row.snapshot_seq
    return TaskRecord(_Stored(VERSION, replayed(row.snapshot, tail).task, _Owner(*head.owner), engine))


def row_of(record: TaskRecord) -> Row:
    task, engine = record.task, record._stored.engine
    assert task.status.timestamp is not None
    head = Head(
        id=task.id,
        caller=record.owner.caller,
        tenant=record.owner.tenant,
        context_id=task.context_id,
        created=engine.created,
        updated=micros(task.status.timestamp),
        state=task.status.state,
        seq=engine.seq,
        turn=engine.turn,
        epoch=engine.epoch,
        holder=ANYONE if engine.running else None,
        hidden=engine.hidden,
    )
    return Row(
        head,
        encode(engine.base or task),
        engine.base_seq if engine.base else engine.seq,
        _compact(engine.work) if engine.work else None,
        [Batch(batch.seq, b"\n".join(map(_compact, batch.events))) for batch in engine.log] or None,
        engine.alias,
        tuple(engine.keys),
        tuple(
            Webhook(
                task.id,
                each.id,
                _compact(each.config),
                each.version,
                each.cursor,
                each.until,
                each.due,
                each.failing_since,
            )
            for each in engine.webhooks
        ),
        notified=engine.seq,
    )


def _compact(document: Raw) -> bytes:
    """A store may have reformatted the JSON, and an event must be one line."""
    return msgspec.json.format(bytes(document), indent=-1)
