"""The task state machine: which state may follow which, and what an event does to a task.

`TRANSITIONS` has the states. `LiveTask` folds events into a task: a status update replaces the status and may add to
the history, and an artifact update adds, replaces or extends an artifact. This runs for every chunk of every stream,
so it changes the task in place and copies only what an event still shares.
"""

from msgspec.structs import replace

from .content import Artifact, Part
from .drafts import is_draft, set_draft_mark
from .questions import is_repeated
from .tasks import ENDS_TURN, INTERRUPTED, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent

_AFTER_ACTIVE = ENDS_TURN | {TaskState.WORKING}
_AFTER_INTERRUPTED = frozenset({TaskState.WORKING, TaskState.CANCELED})

# The states that may follow each state. One that is not a key has no way out.
TRANSITIONS = {
    TaskState.SUBMITTED: _AFTER_ACTIVE,
    TaskState.WORKING: _AFTER_ACTIVE,
    TaskState.INPUT_REQUIRED: _AFTER_INTERRUPTED,
    TaskState.AUTH_REQUIRED: _AFTER_INTERRUPTED,
}

# The states whose message goes into the history. Questions and replies are dialogue, whereas progress notes and
# failure notices are not.
_KEPT_IN_HISTORY = INTERRUPTED | {TaskState.COMPLETED, TaskState.REJECTED}


def may_follow(current: TaskState, following: TaskState) -> bool:
    """Whether a task may go from the state `current` to `following`."""
    return following in TRANSITIONS.get(current, ())


class LiveTask:
    """A task that events are applied to, each at a cost that does not depend on what came before."""

    __slots__ = ("_positions", "task")

    def __init__(self, task: Task) -> None:
        self.task = task
        self._positions: dict[str, int] = {}  # The index of each artifact in `task.artifacts`, by its id.
        for position, artifact in enumerate(task.artifacts):
            self._positions[artifact.artifact_id] = position

    def artifact(self, artifact_id: str) -> Artifact | None:
        """Return the task's artifact with this id, or None."""
        position = self._positions.get(artifact_id)
        return None if position is None else self.task.artifacts[position]

    def set_status(self, status: TaskStatus) -> None:
        """Replace the status, and add its message to the history if that is a new question or a reply."""
        self.task.status = status
        if status.message is not None and status.state in _KEPT_IN_HISTORY and not is_repeated(status.message):
            self.task.history.append(status.message)

    def apply(self, event: TaskStatusUpdateEvent | TaskArtifactUpdateEvent) -> None:
        """Change the task as the event says. The event stays as it is, since someone else may hold it."""
        if isinstance(event, TaskStatusUpdateEvent):
            self.set_status(event.status)
            return
        artifacts = self.task.artifacts
        incoming = event.artifact
        position = self._positions.get(incoming.artifact_id)
        if position is None:
            position = len(artifacts)
            self._positions[incoming.artifact_id] = position
            artifacts.append(_copy_artifact(incoming))
        elif event.append:
            extend_artifact(artifacts[position], incoming)
        else:
            artifacts[position] = _copy_artifact(incoming)
        if event.metadata and is_draft(event):  # Most events have no metadata, and are spared the call.
            set_draft_mark(artifacts[position], draft=not event.last_chunk)

    def add_text(self, artifact_id: str, text: str) -> bool:
        """Append plain text to an artifact, as `apply` would, but without an event object.

        Returns:
            False, with nothing changed, unless the artifact exists and ends in plain text.
        """
        artifact = self.artifact(artifact_id)
        if artifact is None or not artifact.parts:
            return False
        return _append_text(artifact.parts[-1], text)


def copy_task(task: Task) -> Task:
    """Return a copy of the task that events can be applied to without changing the original."""
    return replace(task, artifacts=list(map(_copy_artifact, task.artifacts)), history=list(task.history))


def extend_artifact(artifact: Artifact, chunk: Artifact) -> None:
    """Add a chunk's parts, metadata and extensions to the artifact, and take over its name and description if set."""
    artifact.name = chunk.name or artifact.name
    artifact.description = chunk.description or artifact.description
    if chunk.metadata:
        artifact.metadata = {**(artifact.metadata or {}), **chunk.metadata}
    if chunk.extensions:
        artifact.extensions = list(dict.fromkeys(artifact.extensions + chunk.extensions))
    for part in chunk.parts:
        if artifact.parts and _merge_text(artifact.parts[-1], part):
            continue
        artifact.parts.append(part.__copy__())


def _copy_artifact(artifact: Artifact) -> Artifact:
    """Copy an artifact and its parts, which later chunks change in place."""
    copy = artifact.__copy__()
    copy.parts = [*map(Part.__copy__, artifact.parts)]
    return copy


def _merge_text(last: Part, part: Part) -> bool:
    """Append the text of `part` to `last` if both are plain text of one kind, and return whether it did.

    Chunks are merged because many clients read only an artifact's first part.
    """
    if part.text is None or part.metadata:
        return False
    if part.media_type not in ("", last.media_type) or part.filename not in ("", last.filename):
        return False
    return _append_text(last, part.text)


def _append_text(part: Part, more: str) -> bool:
    """Append to a part if it is text without metadata, and return whether it did."""
    text = part.text
    if text is None or part.metadata:
        return False
    # CPython grows a string in place when a local holds the only reference, so the part lets go of its own first.
    # That keeps the cost of a stream linear.
    part.text = ""
    text += more
    part.text = text
    return True
