"""Reading what stores keep: snapshots and the engine's own state."""

import msgspec
from msgspec import Raw

from .._protocol.events import is_status, replayed
from .._protocol.protojson import encode
from .._protocol.tasks import Task
from .._stores.base import Record
from .._stores.work import Work


def work_of(record: Record) -> Work:
    return msgspec.json.decode(record.work or b"", type=Work)


def task_of(record: Record) -> Task:
    return replayed(record.snapshot, record.tail).task


def task_json(record: Record, history_length: int | None = None, *, artifacts: bool = True) -> bytes:
    events = record.tail if artifacts else list(filter(is_status, record.tail))
    whole = encode(replayed(record.snapshot, events).task) if events else record.snapshot
    return trimmed(whole, history_length, artifacts=artifacts)


class _Outline(msgspec.Struct, rename="camel", omit_defaults=True):
    """A Task with its large fields left as text."""

    id: str
    context_id: str
    status: Raw
    artifacts: list[Raw] = []
    history: list[Raw] = []
    metadata: Raw = Raw()


_outline = msgspec.json.Decoder(_Outline).decode


def trimmed(task: bytes, history_length: int | None, *, artifacts: bool = True) -> bytes:
    if history_length is None and artifacts:
        return task
    outline = _outline(task)
    if history_length is not None:
        outline.history = outline.history[-history_length:] if history_length else []
    if not artifacts:
        outline.artifacts = []
    return encode(outline)
