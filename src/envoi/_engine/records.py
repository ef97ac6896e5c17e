"""Reading what stores keep. Whatever cannot be read raises UnreadableError, so that it is one task's trouble only."""

import contextlib
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from .._logs import logger, task_extra
from .._protocol.content import Message
from .._protocol.errors import A2AError
from .._protocol.events import is_artifact, replay_events
from .._protocol.ids_and_times import to_micros
from .._protocol.machine import LiveTask
from .._protocol.protojson import decode, encode
from .._protocol.tasks import Task
from .._protocol.values import check_json, to_json_text
from .._stores.base import Store, UnreadableError
from .._stores.records import Head, Listed, Owner, Record
from .._stores.work import NO_STATE, Work

T = TypeVar("T")


def work_of(record: Record) -> Work:
    """The engine's state for a task that is not over."""
    with decoding():
        return msgspec.json.decode(record.work or b"", type=Work)


def first_head(task: Task, owner: Owner, moment: datetime, *, holder: str | None, hidden: bool) -> Head:
    """The head of a task that is made at this moment."""
    created = to_micros(moment)
    return Head(
        id=task.id,
        caller=owner.caller,
        tenant=owner.tenant,
        context_id=task.context_id,
        created=created,
        updated=created,
        state=task.status.state,
        seq=0,
        turn=1,
        epoch=1,
        holder=holder,
        hidden=hidden,
    )


def stored_state(state: object, max_depth: int) -> Raw:
    """A handler's `ctx.state`, as `Work` has it."""
    if state == {}:
        return NO_STATE
    if not isinstance(state, dict):
        raise TypeError(f"ctx.state must be a dict, not {type(state).__name__}")
    check_json(state, "ctx.state", max_depth)
    return Raw(to_json_text(state, "ctx.state"))


def live_task_of(record: Record) -> LiveTask:
    """The task, ready for more events. The older messages of its history are left as text: see `message_in`."""
    with decoding():
        return replay_events(_with_raw_history(record.snapshot), record.tail)


def message_in(task: Task, at: int) -> Message:
    """One message of such a task's history. Decoding all of them would make each turn slower than the one before."""
    message: Message | Raw = task.history[at]
    return decode(message, Message) if isinstance(message, Raw) else message


def task_of(record: Record) -> Task:
    """The task as of the record's end."""
    with decoding():
        return replay_events(decode(record.snapshot, Task), record.tail).task


def task_json(record: Record, history_length: int | None = None, *, artifacts: bool = True) -> bytes:
    """The task as of the record's end, as ProtoJSON, with no more than is asked for."""
    with decoding():
        tail = record.tail if artifacts else [entry for entry in record.tail if not is_artifact(entry)]
        if tail:
            task = replay_events(_with_raw_history(record.snapshot), tail).task
            return trimmed(encode(task), history_length, artifacts=artifacts)
        if history_length is None and artifacts:
            _outline(record.snapshot)  # Damaged bytes must not go out as they are.
        return trimmed(record.snapshot, history_length, artifacts=artifacts)


async def completed(store: Store, listed: Listed, view: Callable[[Record], T]) -> T | None:
    """A view of a task in a list, which is loaded if it did not come whole. None if it is gone or damaged."""
    head = listed.head
    try:
        record = await store.load(head.id) if listed.snapshot is None else Record(head, listed.snapshot, None)
        return None if record is None else view(record)
    except UnreadableError as error:
        logger.error("Task %s was left out of a list: %s", head.id, error, extra=task_extra(head.id, head.context_id))
        return None


class _Outline(msgspec.Struct, rename="camel", omit_defaults=True):
    """A Task with its large fields left as text."""

    id: str
    context_id: str
    status: Raw
    artifacts: list[Raw] = []
    history: list[Raw] = []
    metadata: Raw = Raw()


class _RawHistoryTask(Task):
    history: list[Raw] = []  # type: ignore[assignment]


_outline = msgspec.json.Decoder(_Outline).decode


def _with_raw_history(snapshot: bytes) -> Task:
    return Task(**asdict(decode(snapshot, _RawHistoryTask)))


def trimmed(task: bytes, history_length: int | None, *, artifacts: bool = True) -> bytes:
    """A task's ProtoJSON with only the end of its history, or without its artifacts."""
    if history_length is None and artifacts:
        return task
    outline = _outline(task)
    if history_length is not None:
        outline.history = outline.history[-history_length:] if history_length else []
    if not artifacts:
        outline.artifacts = []
    return encode(outline)


@contextlib.contextmanager
def decoding() -> Iterator[None]:
    """Turn a decoding error in the block into UnreadableError."""
    try:
        yield
    except (A2AError, ValueError, msgspec.DecodeError) as error:
        raise UnreadableError(f"the task's record is damaged ({error})") from None
