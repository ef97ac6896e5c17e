"""The events of a task's log, as they are stored and sent: one StreamResponse of compact ProtoJSON each."""

from collections.abc import Iterable

from .machine import LiveTask
from .protojson import decode, encode
from .tasks import StreamResponse, Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent, wrapped

Change = TaskStatusUpdateEvent | TaskArtifactUpdateEvent

_STATUS, _ARTIFACT, _MESSAGE = b'{"statusUpdate":', b'{"artifactUpdate":', b'{"message":'


def write_event(change: Change) -> bytes:
    return encode(wrapped(change))


def write_more_text(task_id: str, context_id: str, artifact_id: str, text: str) -> bytes:
    """The event that appends plain text to an artifact. Most events are of this kind, so no objects are made for it."""
    artifact = {"artifactId": artifact_id, "parts": ({"text": text},)}
    return encode(
        {"artifactUpdate": {"taskId": task_id, "contextId": context_id, "artifact": artifact, "append": True}}
    )


def read_event(event: bytes) -> Change:
    response = decode(event, StreamResponse)
    change = response.artifact_update or response.status_update
    if change is None:
        raise ValueError("A log holds only status and artifact updates")
    return change


def is_status(event: bytes) -> bool:
    return event.startswith(_STATUS)


def is_artifact(event: bytes) -> bool:
    return event.startswith(_ARTIFACT)


def state_in(event: bytes) -> TaskState | None:
    change = read_event(event) if is_status(event) else None
    return change.status.state if isinstance(change, TaskStatusUpdateEvent) else None


def replayed(task: Task, tail: Iterable[bytes]) -> LiveTask:
    """The task after a record's tail, which may have callers' messages among its events."""
    live = LiveTask(task)
    for entry in tail:
        if entry.startswith(_MESSAGE) and (message := decode(entry, StreamResponse).message):
            live.task.history.append(message)
        else:
            live.apply(read_event(entry))
    return live
