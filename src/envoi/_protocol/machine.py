"""The task state machine: which state may follow which, and what an event does to a task."""

from msgspec.structs import replace

from .content import Artifact, Part
from .drafts import is_draft, mark
from .questions import is_repeated
from .tasks import ENDS_TURN, INTERRUPTED, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent

_ONWARD = ENDS_TURN | {TaskState.WORKING}
_FROM_A_PAUSE = frozenset({TaskState.WORKING, TaskState.CANCELED})

# A state that is not a key has no way out.
TRANSITIONS = {
    TaskState.SUBMITTED: _ONWARD,
    TaskState.WORKING: _ONWARD,
    TaskState.INPUT_REQUIRED: _FROM_A_PAUSE,
    TaskState.AUTH_REQUIRED: _FROM_A_PAUSE,
}

# Questions and replies are dialogue. Progress notes and failure notices are not.
_KEPT_IN_HISTORY = INTERRUPTED | {TaskState.COMPLETED, TaskState.REJECTED}


def may_follow(current: TaskState, following: TaskState) -> bool:
    return following in TRANSITIONS.get(current, ())


class LiveTask:
    """A task that events are applied to, each at a cost that does not depend on what came before."""

    __slots__ = ("_positions", "task")

    def __init__(self, task: Task) -> None:
        self.task = task
        self._positions: dict[str, int] = {}
        for at, artifact in enumerate(task.artifacts):
            self._positions[artifact.artifact_id] = at

    def artifact(self, artifact_id: str) -> Artifact | None:
        at = self._positions.get(artifact_id)
        return None if at is None else self.task.artifacts[at]

    def set_status(self, status: TaskStatus) -> None:
        """What a status update does."""
        self.task.status = status
        if status.message is not None and status.state in _KEPT_IN_HISTORY and not is_repeated(status.message):
            self.task.history.append(status.message)

    def apply(self, event: TaskStatusUpdateEvent | TaskArtifactUpdateEvent) -> None:
        """Change the task. The event stays as it is, since someone else may hold it."""
        if isinstance(event, TaskStatusUpdateEvent):
            return self.set_status(event.status)
        task, incoming = self.task, event.artifact
        at = self._positions.get(incoming.artifact_id)
        if at is not None and event.append:
            extend_artifact(task.artifacts[at], incoming)
        elif at is not None:
            task.artifacts[at] = _own(incoming)
        else:
            at = self._positions[incoming.artifact_id] = len(task.artifacts)
            task.artifacts.append(_own(incoming))
        if event.metadata and is_draft(event):
            mark(task.artifacts[at], draft=not event.last_chunk)

    def add_text(self, artifact_id: str, text: str) -> bool:
        """What a chunk of plain text does to an artifact that ends in plain text. False if there is no such one."""
        at = self._positions.get(artifact_id)
        parts = [] if at is None else self.task.artifacts[at].parts
        return bool(parts) and _grown(parts[-1], text)


def detached(task: Task) -> Task:
    """A copy that events can be applied to."""
    return replace(task, artifacts=list(map(_own, task.artifacts)), history=list(task.history))


def _own(artifact: Artifact) -> Artifact:
    own = artifact.__copy__()
    own.parts = [*map(Part.__copy__, artifact.parts)]
    return own


def extend_artifact(artifact: Artifact, chunk: Artifact) -> None:
    artifact.name = chunk.name or artifact.name
    artifact.description = chunk.description or artifact.description
    if chunk.metadata:
        artifact.metadata = {**(artifact.metadata or {}), **chunk.metadata}
    if chunk.extensions:
        artifact.extensions = list(dict.fromkeys(artifact.extensions + chunk.extensions))
    for part in chunk.parts:
        if not (artifact.parts and _merged(artifact.parts[-1], part)):
            artifact.parts.append(part.__copy__())


def _merged(last: Part, part: Part) -> bool:
    """Add a plain text chunk to the text before it: many clients read only an artifact's first part."""
    if part.text is None or part.metadata:
        return False
    if part.media_type not in ("", last.media_type) or part.filename not in ("", last.filename):
        return False
    return _grown(last, part.text)


def _grown(part: Part, more: str) -> bool:
    text = part.text
    if text is None or part.metadata:
        return False
    # CPython grows a string in place when a local holds the only reference. That keeps a stream linear.
    part.text = ""
    text += more
    part.text = text
    return True
