"""What each framework's client needs changed in the answer to a send. One profile serves one request."""

from msgspec.structs import replace

from ..._protocol.answers import artifact_text, join_texts
from ..._protocol.content import Artifact, Message, Part, Role
from ..._protocol.errors import A2AError
from ..._protocol.machine import LiveTask, copy_task
from ..._protocol.tasks import (
    ENDS_TURN,
    INTERRUPTED,
    Event,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
    state_label,
)

_Update = TaskStatusUpdateEvent | TaskArtifactUpdateEvent
_GOOD_ENDINGS = INTERRUPTED | {TaskState.COMPLETED}
_BAD_ENDINGS = ENDS_TURN - _GOOD_ENDINGS


class Profile:
    """The base class, which changes nothing. If a method raises an A2AError, the caller gets that as its answer."""

    reads_http_status = False  # The client looks at the HTTP status, and not for a JSON-RPC error.

    def result(self, task: Task) -> Task:
        """Return the answer to a send that does not stream."""
        return task

    def events(self, event: Task | _Update) -> list[Event]:
        """Return what to stream in place of this event."""
        return [event]


class _TrackingProfile(Profile):
    """A profile that keeps the task as the stream has shown it so far, and has a hook for each kind of event."""

    def events(self, event: Task | _Update) -> list[Event]:
        if isinstance(event, Task):
            self._live = LiveTask(copy_task(event))
            self._changed_artifact_ids: dict[str, None] = {}  # The dict serves as an ordered set.
            return self._on_task(event)
        self._live.apply(event)
        if isinstance(event, TaskStatusUpdateEvent):
            return self._on_status_update(event)
        self._changed_artifact_ids[event.artifact.artifact_id] = None
        return self._on_artifact_update(event)

    def _on_task(self, task: Task) -> list[Event]:
        return [task]

    def _on_artifact_update(self, update: TaskArtifactUpdateEvent) -> list[Event]:
        return [update]

    def _on_status_update(self, update: TaskStatusUpdateEvent) -> list[Event]:
        return [update]

    def _artifact(self, artifact_id: str) -> Artifact:
        artifact = self._live.artifact(artifact_id)
        assert artifact is not None
        return artifact


class Adk(_TrackingProfile):
    """ADK does not join chunks. Its final response is whatever the last chunk holds, so that must be all of it."""

    def __init__(self) -> None:
        self._unclosed: dict[str, TaskArtifactUpdateEvent] = {}

    def _on_artifact_update(self, update: TaskArtifactUpdateEvent) -> list[Event]:
        artifact_id = update.artifact.artifact_id
        if not update.last_chunk:
            self._unclosed[artifact_id] = update
            return [update]
        self._unclosed.pop(artifact_id, None)
        return self._replacement_for(update)

    def _on_status_update(self, update: TaskStatusUpdateEvent) -> list[Event]:
        if update.status.state not in _GOOD_ENDINGS:
            return [update]
        # An executor need not mark its last chunk.
        events: list[Event] = []
        for chunk in self._unclosed.values():
            events += self._replacement_for(chunk)
        return [*events, update]

    def _replacement_for(self, chunk: TaskArtifactUpdateEvent) -> list[Event]:
        """Return a last chunk that replaces this chunk's artifact with all of its content."""
        artifact = self._artifact(chunk.artifact.artifact_id)
        # An artifact that was rolled back would be an empty final response.
        if all(part.text == "" for part in artifact.parts):
            return []
        parts = [part.__copy__() for part in artifact.parts]
        return [replace(chunk, artifact=replace(artifact, parts=parts), append=False, last_chunk=True, metadata=None)]


class AgentFramework(Profile):
    """Microsoft's client reads the last message of the history. When a task fails, that would be its own message."""

    def result(self, task: Task) -> Task:
        reason = task.status.message
        if task.status.state in _BAD_ENDINGS and reason is not None and task.history[-1:] != [reason]:
            return replace(task, history=[*task.history, reason])
        return task


class Agno(_TrackingProfile):
    """Agno reads a task's text from its history.

    In a stream it ignores status messages, and stops at the first task.
    """

    reads_http_status = True

    def result(self, task: Task) -> Task:
        user_messages = [message for message in task.history if message.role is Role.USER]
        return replace(task, history=[*user_messages, _closing_message(task, _outcome_text(task, task.artifacts))])

    def _on_task(self, task: Task) -> list[Event]:
        if task.status.state in ENDS_TURN:
            return [_closing_message(task, _outcome_text(task, task.artifacts)), self.result(task)]
        return [TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=task.status)]

    def _on_status_update(self, update: TaskStatusUpdateEvent) -> list[Event]:
        if update.status.state not in ENDS_TURN:
            return [update]
        task = self._live.task
        closing = update.status.message
        if closing is None:
            return [update, self.result(task)]
        gap = "\n\n" if any(artifact.text for artifact in task.artifacts) else ""
        return [_closing_message(task, gap + closing.text), update, self.result(task)]


class CrewAi(_TrackingProfile):
    """CrewAI shows its model only messages, and joins chunks and notes with spaces. So the text is one message."""

    def result(self, task: Task) -> Task:
        if task.status.state not in ENDS_TURN:
            return task
        status = self._status_with_text(task, task.artifacts)
        history = [message for message in task.history if message != task.status.message]
        if status.message:
            history.append(status.message)
        return replace(task, status=status, history=history, artifacts=_without_text(task.artifacts))

    def _on_artifact_update(self, update: TaskArtifactUpdateEvent) -> list[Event]:
        return [replace(update, artifact=artifact) for artifact in _without_text([update.artifact])]

    def _on_status_update(self, update: TaskStatusUpdateEvent) -> list[Event]:
        if update.status.state not in ENDS_TURN:
            return [_without_note(update)]
        artifacts = [self._artifact(artifact_id) for artifact_id in self._changed_artifact_ids]
        return [replace(update, status=self._status_with_text(self._live.task, artifacts))]

    def _status_with_text(self, task: Task, artifacts: list[Artifact]) -> TaskStatus:
        text = _outcome_text(task, artifacts)
        if not text:
            return task.status
        return replace(task.status, message=_closing_message(task, text))


class LiteLlm(Profile):
    """LiteLLM's `completion` takes any text for the answer. Of a whole task it reads only one status or artifact."""

    def result(self, task: Task) -> Task:
        self._raise_if_bad(task.status)
        message = _closing_message(task, _outcome_text(task, task.artifacts))
        return replace(task, status=replace(task.status, message=message))

    def events(self, event: Task | _Update) -> list[Event]:
        if isinstance(event, TaskArtifactUpdateEvent):
            return [event]
        self._raise_if_bad(event.status)
        if isinstance(event, TaskStatusUpdateEvent) and event.status.state not in ENDS_TURN:
            return [_without_note(event)]
        return [event]

    def _raise_if_bad(self, status: TaskStatus) -> None:
        if status.state in _BAD_ENDINGS:
            raise A2AError(status.message.text if status.message else f"The task is {state_label(status.state)}")


def _outcome_text(task: Task, artifacts: list[Artifact]) -> str:
    """Return all that a turn has to say, as one text. For a task that ended badly, that is only the reason."""
    closing = task.status.message.text if task.status.message and task.status.state in ENDS_TURN else ""
    if task.status.state in _BAD_ENDINGS:
        return closing or f"The task is {state_label(task.status.state)}"
    output = join_texts(artifact_text(artifact.parts) for artifact in artifacts)
    if output and closing and output != closing:
        return f"{output}\n\n{closing}"
    return output or closing


def _closing_message(task: Task, text: str) -> Message:
    """Return the task's closing message, with this text in place of its own."""
    message = task.status.message or Message(message_id=f"{task.id}-{len(task.history)}")
    parts = [Part(text=text), *(part for part in message.parts if part.text is None)]
    return replace(message, role=Role.AGENT, task_id=task.id, context_id=task.context_id, parts=parts)


def _without_text(artifacts: list[Artifact]) -> list[Artifact]:
    """Return the artifacts that have files or data, with only those parts."""
    stripped = [replace(each, parts=[part for part in each.parts if part.text is None]) for each in artifacts]
    return [artifact for artifact in stripped if artifact.parts]


def _without_note(update: TaskStatusUpdateEvent) -> TaskStatusUpdateEvent:
    return replace(update, status=replace(update.status, message=None))
