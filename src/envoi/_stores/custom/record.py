"""The record that a TaskStore keeps, and how it is made from a `Row` and back. Its JSON is a stored format.

That JSON is a `_Stored`. Unlike a row, it has the whole task as it stands, and of the log only what webhooks still
need.

Format 2 adds fields to format 1, and no longer needs the log of a running turn. So a record of format 1 is read as it
is, and one that needs nothing new is still written as format 1.
"""

from typing import Self

import msgspec
from msgspec import Raw
from msgspec.structs import asdict, replace

from ..._protocol import protojson
from ..._protocol.errors import A2AError
from ..._protocol.events import read_event, replay_events
from ..._protocol.ids_and_times import to_micros
from ..._protocol.protojson import encode
from ..._protocol.tasks import TERMINAL, Task
from ..base import UnreadableError
from ..records import QUEUED, Batch, Entry, Head, Key, Kind, Owner, Snapshot, Webhook
from ..rows import Row, without_messages
from ..work import Work

VERSION = 2
# A reader of format 1 passes over these entries, and its task is none the worse for that.
_ONLY_FOR_OPERATORS = Kind.ATTEMPT, Kind.RESTART


class _Batch(msgspec.Struct):
    """A `Batch` as it is stored."""

    seq: int
    events: list[Raw]


class _Entry(msgspec.Struct, omit_defaults=True):
    """An `Entry` as it is stored."""

    kind: Kind
    name: str
    seq: int
    time: int
    body: Raw
    input: int = 0


class _Webhook(msgspec.Struct, omit_defaults=True):
    """A `Webhook` as it is stored. Its holder is left out, since no holder outlives a restart."""

    id: str
    config: Raw
    version: str
    cursor: int
    until: int
    due: int | None = None
    failing_since: int | None = None
    # The rest is new in format 2.
    error: str = ""
    failed_at: int | None = None
    lost_after: int | None = None


class _EngineState(msgspec.Struct, kw_only=True, omit_defaults=True):
    """All that Envoi needs of a task besides the task itself. `Head` and `Row` describe most of the fields."""

    namespace: str
    created: int
    seq: int
    turn: int
    epoch: int
    alias: str = ""
    running: bool = False  # The task has a holder: a process, or the queue.
    hidden: bool = False
    work: Raw = Raw()
    # While a turn runs, this is the task as of event `base_seq`, which is the checkpoint.
    base: Task | None = None
    base_seq: int = 0
    log: list[_Batch] = []
    keys: list[Key] = []
    webhooks: list[_Webhook] = []
    # The rest is new in format 2.
    entries: list[_Entry] = []
    wake_at: int | None = None
    queue_key: str | None = None
    queue_place: int = 0
    inputs: int = 0
    skill: str = ""


class _Owner(msgspec.Struct):
    """An `Owner` as it is stored: as an object, where a named tuple would be an array."""

    caller: str
    tenant: str


class _Stored(msgspec.Struct):
    """A whole record."""

    version: int
    task: Task
    owner: _Owner
    engine: _EngineState


class _Versioned(msgspec.Struct):
    """Only a record's version. That is read first, since a newer format may not fit `_Stored`."""

    version: int


class TaskRecord:
    """What a `TaskStore` keeps of one task: the task, its owner and Envoi's own state.

    Keep `to_bytes()` under `id`, and read it back with `from_bytes`. The other properties are there to fill columns or
    indexes of your own. Two records are equal if their bytes are.
    """

    __slots__ = ("_stored",)

    def __init__(self, stored: _Stored) -> None:
        self._stored = stored

    def __repr__(self) -> str:
        return f"<envoi.TaskRecord {self.id!r}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TaskRecord) and self.to_bytes() == other.to_bytes()

    @property
    def id(self) -> str:
        """The task's id, under which the record is kept."""
        return self._stored.task.id

    @property
    def task(self) -> Task:
        """The task, with its status, history and artifacts."""
        return self._stored.task

    @property
    def owner(self) -> Owner:
        """Whose task it is: a named tuple of `caller` and `tenant`, either of which may be empty."""
        return Owner(self._stored.owner.caller, self._stored.owner.tenant)

    @property
    def namespace(self) -> str:
        """Which agent's task it is, where several share a store: its name, or its Server's `namespace`."""
        return self._stored.engine.namespace

    @property
    def version(self) -> int:
        """The version of the format that `to_bytes` writes."""
        return self._stored.version

    def to_bytes(self) -> bytes:
        """The whole record as one line of JSON, in UTF-8."""
        return msgspec.json.format(encode(self._stored), indent=-1)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read a record.

        Args:
            data: What `to_bytes` has returned.

        Returns:
            A record that is equal to the one that was saved.

        Raises:
            StoreError: The bytes are damaged, or come from a newer Envoi.
        """
        try:
            document = protojson.screen_json(bytes(data))
            version = msgspec.json.decode(document, type=_Versioned).version
            if version > VERSION:
                raise UnreadableError(
                    f"the task's record was written by a newer Envoi (format {version}; this one reads up to {VERSION})"
                )
            stored = msgspec.json.decode(document, type=_Stored)
            _check_consistency(stored)
        except (A2AError, ValueError, msgspec.DecodeError) as error:
            raise UnreadableError(f"the task's record is damaged ({error})") from None
        return cls(stored)


def _check_consistency(stored: _Stored) -> None:
    """Raise ValueError if the parts of a record contradict each other, as after an edit by hand."""
    engine = stored.engine
    status = stored.task.status
    if stored.version < 1 or status.timestamp is None:
        raise ValueError("its version or the time of its status is missing")
    if not engine.work and (engine.running or status.state not in TERMINAL):
        raise ValueError("the task is unfinished, but engine.work is missing")
    if engine.work:
        work = msgspec.json.decode(engine.work, type=Work)
        has_its_message = 0 <= (work.message or 0) < len(stored.task.history)
        if not has_its_message or not isinstance(protojson.parse(work.state), dict):
            raise ValueError("engine.work does not fit the task")
    needs_log = bool(engine.log) or (stored.version == 1 and engine.base is not None)
    log_end = engine.log[-1].seq if engine.log else 0
    if needs_log and log_end != engine.seq:
        raise ValueError("engine.log does not reach engine.seq")
    for batch in engine.log:
        for event in batch.events:
            read_event(bytes(event))


def with_current_snapshot(row: Row) -> Row:
    """The row with a snapshot of its newest event, so that the next save replays only what comes after this one."""
    record = row.record()
    if not record.tail:
        return row
    task = replay_events(protojson.decode(record.snapshot, Task), record.tail).task
    return replace(row, interim=Snapshot(row.head.seq, encode(task), row.head.inputs))


def with_checkpoint_snapshot(row: Row) -> Row:
    """Another store's row with a snapshot at its checkpoint, since a record has no log from which to rebuild that."""
    checkpoint = 0 if row.work is None else msgspec.json.decode(row.work, type=Work).checkpoint
    if checkpoint <= row.snapshot_seq:
        return row
    record = row.record(until=checkpoint)
    task = replay_events(protojson.decode(record.snapshot, Task), record.tail).task
    row = replace(row, snapshot=encode(task), snapshot_seq=checkpoint)
    if row.interim is not None and row.interim.seq <= checkpoint:
        row.interim = None
    row.set_entries(without_messages(row.entries, row.head.inputs))
    return row


def record_of(row: Row, namespace: str) -> TaskRecord:
    """The record to save for a row, which must have come through `with_current_snapshot`.

    Of the row's log, the record has only what webhooks still need.
    """
    head = row.head
    delivered_until = min([row.lost_after, *(webhook.cursor for webhook in row.webhooks)])
    undelivered = row.batches(delivered_until)
    has_base = row.interim is not None and head.state not in TERMINAL
    entries = row.entries if has_base else without_messages(row.entries, head.inputs)
    engine = _EngineState(
        namespace=namespace,
        created=head.created,
        seq=head.seq,
        turn=head.turn,
        epoch=head.epoch,
        alias=row.alias,
        running=head.holder is not None,
        hidden=head.hidden,
        log=[_Batch(seq, [Raw(event) for event in events.split(b"\n")]) for seq, events in undelivered],
        keys=list(row.keys),
        webhooks=[_stored_webhook(each) for each in row.webhooks],
        entries=[_Entry(each.kind, each.name, each.seq, each.time, Raw(each.body), each.input) for each in entries],
        wake_at=head.wake_at,
        queue_key=head.queue_key,
        queue_place=row.queue_place if head.queue_key else 0,
        inputs=head.inputs,
        skill=head.skill,
    )
    if row.work is not None:
        engine.work = Raw(row.work)
    if has_base:
        engine.base = protojson.decode(row.snapshot, Task)
        engine.base_seq = row.snapshot_seq
    has_entries = any(each.kind not in _ONLY_FOR_OPERATORS for each in entries)
    needs_format_2 = engine.base or has_entries or engine.wake_at or engine.queue_key
    version = VERSION if needs_format_2 else 1
    task = protojson.decode(row.record().snapshot, Task)
    return TaskRecord(_Stored(version, task, _Owner(*head.owner), engine))


def row_of(record: TaskRecord) -> Row:
    """The row that a record stands for. A task that was running is queued, since the process that ran it is gone."""
    task = record.task
    engine = record._stored.engine
    assert task.status.timestamp is not None
    head = Head(
        id=task.id,
        caller=record.owner.caller,
        tenant=record.owner.tenant,
        context_id=task.context_id,
        created=engine.created,
        updated=to_micros(task.status.timestamp),
        state=task.status.state,
        seq=engine.seq,
        turn=engine.turn,
        epoch=engine.epoch,
        holder=QUEUED if engine.running else None,
        hidden=engine.hidden,
        wake_at=engine.wake_at,
        queue_key=engine.queue_key,
        inputs=engine.inputs,
        skill=engine.skill,
    )
    row = Row(head, encode(task), engine.seq, alias=engine.alias, keys=tuple(engine.keys), notified=engine.seq)
    row.queue_place = engine.queue_place
    if engine.base is not None:
        row.interim = Snapshot(engine.seq, row.snapshot, engine.inputs)
        row.snapshot = encode(engine.base)
        row.snapshot_seq = engine.base_seq
    if engine.work:
        row.work = _compact(engine.work)
    row.log = [Batch(batch.seq, b"\n".join(map(_compact, batch.events))) for batch in engine.log] or None
    row.set_entries(
        [Entry(each.kind, each.name, each.seq, each.time, _compact(each.body), each.input) for each in engine.entries]
    )
    row.webhooks = tuple(_webhook_of(each, task.id) for each in engine.webhooks)
    return row


def _stored_webhook(webhook: Webhook) -> _Webhook:
    stored = _Webhook(**{name: getattr(webhook, name) for name in _Webhook.__struct_fields__})
    return replace(stored, config=Raw(webhook.config))


def _webhook_of(stored: _Webhook, task_id: str) -> Webhook:
    return replace(Webhook(task_id, **asdict(stored)), config=_compact(stored.config))


def _compact(document: Raw) -> bytes:
    """The JSON on one line. A store may have reformatted it, and an event must have no line break."""
    return msgspec.json.format(bytes(document), indent=-1)
