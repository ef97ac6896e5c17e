"""Reading what stores keep: snapshots and the engine's own state."""

import msgspec
from msgspec import Raw

from .._agents.port import TurnRequest
from .._protocol.events import is_status, replayed
from .._protocol.protojson import encode
from .._protocol.tasks import Task
from .._stores.base import Record

NO_STATE = Raw(b"{}")


class Work(msgspec.Struct, kw_only=True, omit_defaults=True):
    """All that another process needs to carry on with a task. This is a stored format."""

    request: TurnRequest
    turn: int = 1
    state: Raw = NO_STATE
    message: int | None = 0  # where the turn's message is in the history; `Server.resume` may give none
    begun: bool = False  # the handler may have run
    handed_over: bool = False  # ...and was stopped on purpose, which uses up no retry
    attempt: int = 1
    crashes: int = 0
    # As of the last checkpoint:
    checkpoint: int = 0  # the seq of the newest event
    artifacts: int = 0  # how many ids this turn has made up
    last_artifact: str = ""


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
