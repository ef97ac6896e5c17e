"""Tasks, their statuses and the events that change them."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Self

from .content import Artifact, Message
from .conversion import Content, as_message
from .ids_and_times import in_utc
from .protojson import Model, check_oneof


class TaskState(StrEnum):
    """Where a task stands.

    Attributes:
        UNSPECIFIED: Not set, or not known.
        SUBMITTED: The server has accepted the task, and work on it has not begun.
        WORKING: The agent is at work.
        COMPLETED: The work is done. This state is terminal.
        FAILED: The work ended in an error. This state is terminal.
        CANCELED: The task was stopped before it was done. This state is terminal.
        INPUT_REQUIRED: The agent has asked a question, and waits for the caller's answer.
        REJECTED: The agent declined the work. This state is terminal.
        AUTH_REQUIRED: The agent waits for credentials or for a permission.
    """

    # Members stand in the order of their protobuf numbers, on which the codecs rely.
    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    REJECTED = "TASK_STATE_REJECTED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"

    @property
    def is_terminal(self) -> bool:
        """Whether the task will never change again: it is completed, failed, canceled or rejected."""
        return self in TERMINAL

    @property
    def is_interrupted(self) -> bool:
        """Whether the task waits for input or for authorization."""
        return self in INTERRUPTED


TERMINAL = frozenset({TaskState.COMPLETED, TaskState.FAILED, TaskState.CANCELED, TaskState.REJECTED})
INTERRUPTED = frozenset({TaskState.INPUT_REQUIRED, TaskState.AUTH_REQUIRED})
ENDS_TURN = TERMINAL | INTERRUPTED


def state_label(state: TaskState) -> str:
    """Return the state as people read it, such as "input-required"."""
    return state.name.lower().replace("_", "-")


class TaskStatus(Model, kw_only=True):
    """A state, with what the agent said about it. The class methods make one to yield from a handler.

    Attributes:
        state: Where the task stands.
        message: What the agent said with it: a progress note, a question, a reply or a reason.
        timestamp: When the status was set. It is converted to UTC, and a time without a zone is read as UTC.

    Example:
        ```python
        import asyncio

        import envoi


        @envoi.agent
        async def forecast(ctx: envoi.Context):
            yield envoi.TaskStatus.working("Looking for a city in the message")
            yield envoi.TaskStatus.input_required("Which city?")


        async def main():
            async with envoi.Client(forecast) as client:
                reply = await client.send("Will it rain?")
            status = reply.task.status
            print(status.state.name, status.message.text)  # prints: INPUT_REQUIRED Which city?


        asyncio.run(main())
        ```
    """

    state: TaskState = TaskState.UNSPECIFIED
    message: Message | None = None
    timestamp: datetime | None = None

    def __post_init__(self) -> None:
        if self.timestamp is not None and self.timestamp.tzinfo is not UTC:
            self.timestamp = in_utc(self.timestamp)

    @classmethod
    def working(cls, message: Content | Message | None = None) -> Self:
        """Return a status that says that work goes on.

        Args:
            message: A progress note.
        """
        return cls._with_message(TaskState.WORKING, message)

    @classmethod
    def input_required(cls, message: Content | Message | None = None) -> Self:
        """Return a status that ends the turn and waits for the caller's answer.

        Args:
            message: The question.
        """
        return cls._with_message(TaskState.INPUT_REQUIRED, message)

    @classmethod
    def auth_required(cls, message: Content | Message | None = None) -> Self:
        """Return a status that ends the turn and waits for authorization.

        Args:
            message: What the caller has to provide or allow.
        """
        return cls._with_message(TaskState.AUTH_REQUIRED, message)

    @classmethod
    def completed(cls, message: Content | Message | None = None) -> Self:
        """Return a status that ends the task as done.

        Args:
            message: A closing reply.
        """
        return cls._with_message(TaskState.COMPLETED, message)

    @classmethod
    def failed(cls, message: Content | Message | None = None) -> Self:
        """Return a status that ends the task as failed.

        Args:
            message: What went wrong.
        """
        return cls._with_message(TaskState.FAILED, message)

    @classmethod
    def rejected(cls, message: Content | Message | None = None) -> Self:
        """Return a status that declines the task.

        Args:
            message: Why the agent will not do it.
        """
        return cls._with_message(TaskState.REJECTED, message)

    @classmethod
    def canceled(cls, message: Content | Message | None = None) -> Self:
        """Return a status that ends the task as canceled.

        Args:
            message: Why it was stopped.
        """
        return cls._with_message(TaskState.CANCELED, message)

    @classmethod
    def _with_message(cls, state: TaskState, message: Content | Message | None) -> Self:
        return cls(state=state, message=None if message is None else as_message(message))


class Task(Model, kw_only=True):
    """A unit of work, with its output and the messages exchanged about it.

    Attributes:
        id: The id that the server gave it.
        context_id: The conversation that it belongs to.
        status: Its latest status.
        artifacts: Its output so far.
        history: The messages about it, oldest first. A request's `history_length` may have cut off the older ones.
        metadata: Extra JSON values by name, such as those of an extension.
    """

    id: str
    context_id: str = ""
    status: TaskStatus
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: dict[str, Any] | None = None


class TaskStatusUpdateEvent(Model, kw_only=True):
    """A task has a new status.

    Attributes:
        task_id: The task that has changed.
        context_id: That task's conversation.
        status: The status that replaces the previous one.
        metadata: Extra JSON values by name, such as those of an extension.
    """

    task_id: str = ""
    context_id: str = ""
    status: TaskStatus
    metadata: dict[str, Any] | None = None


class TaskArtifactUpdateEvent(Model, kw_only=True):
    """An artifact is new or replaced or, with `append`, has another chunk.

    Attributes:
        task_id: The task that has changed.
        context_id: That task's conversation.
        artifact: The whole artifact or, with `append`, its next chunk.
        append: Whether the parts are added to the artifact that has the same id, instead of replacing it.
        last_chunk: Whether this chunk completes the artifact.
        metadata: Extra JSON values by name, such as those of an extension.
    """

    task_id: str = ""
    context_id: str = ""
    artifact: Artifact
    append: bool = False
    last_chunk: bool = False
    metadata: dict[str, Any] | None = None


Event = Task | Message | TaskStatusUpdateEvent | TaskArtifactUpdateEvent

_STREAM_RESPONSE_FIELDS = {
    Task: "task",
    Message: "message",
    TaskStatusUpdateEvent: "statusUpdate",
    TaskArtifactUpdateEvent: "artifactUpdate",
}


def as_stream_response(event: Event) -> dict[str, Any]:
    """Return a dict that is encoded exactly like a StreamResponse that holds the event."""
    return {_STREAM_RESPONSE_FIELDS[type(event)]: event}


class StreamResponse(Model, kw_only=True):
    """One item of a stream. With no field set, it is of a kind that this version does not know.

    Attributes:
        task: The whole task as it stands, with which a stream begins.
        message: An answer that needs no task.
        status_update: A new status.
        artifact_update: New output.
    """

    task: Task | None = None
    message: Message | None = None
    status_update: TaskStatusUpdateEvent | None = None
    artifact_update: TaskArtifactUpdateEvent | None = None

    def __post_init__(self) -> None:
        check_oneof(self)

    @property
    def event(self) -> Event | None:
        """The value of whichever field is set, or None if none is."""
        return self.artifact_update or self.status_update or self.task or self.message
