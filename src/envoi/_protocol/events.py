"""The events of a task's log, as they are stored and sent: one StreamResponse of compact ProtoJSON each."""

from collections.abc import Iterable

from .machine import LiveTask
from .protojson import decode, encode
from .tasks import StreamResponse, Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent, as_stream_response

Change = TaskStatusUpdateEvent | TaskArtifactUpdateEvent

# Envoi writes every event itself, so the first bytes tell its kind without decoding it.
_STATUS_PREFIX = b'{"statusUpdate":'
_ARTIFACT_PREFIX = b'{"artifactUpdate":'
_MESSAGE_PREFIX = b'{"message":'


def write_event(change: Change) -> bytes:
    """Encode a status or artifact update."""
    return encode(as_stream_response(change))


def write_more_text(task_id: str, context_id: str, artifact_id: str, text: str) -> bytes:
    """Encode the event that appends plain text to an artifact.

    Most events are of this kind, so no protocol objects are made for it. The bytes are those of `write_event`.
    """
    artifact = {"artifactId": artifact_id, "parts": ({"text": text},)}
    return encode(
        {"artifactUpdate": {"taskId": task_id, "contextId": context_id, "artifact": artifact, "append": True}}
    )


def read_event(event: bytes) -> Change:
    """Decode a status or artifact update."""
    response = decode(event, StreamResponse)
    change = response.artifact_update or response.status_update
    if change is None:
        raise ValueError("A log holds only status and artifact updates")
    return change


def is_status(event: bytes) -> bool:
    """Whether the encoded event is a status update."""
    return event.startswith(_STATUS_PREFIX)


def is_artifact(event: bytes) -> bool:
    """Whether the encoded event is an artifact update."""
    return event.startswith(_ARTIFACT_PREFIX)


def state_in(event: bytes) -> TaskState | None:
    """Return the state that an encoded status update sets, or None for any other event."""
    if not is_status(event):
        return None
    change = read_event(event)
    return change.status.state if isinstance(change, TaskStatusUpdateEvent) else None


def replay_events(task: Task, tail: Iterable[bytes]) -> LiveTask:
    """Bring a snapshot up to date, in place, with the entries after it: events, and the messages of callers."""
    live = LiveTask(task)
    for entry in tail:
        if entry.startswith(_MESSAGE_PREFIX) and (message := decode(entry, StreamResponse).message):
            live.task.history.append(message)
        else:
            live.apply(read_event(entry))
    return live
