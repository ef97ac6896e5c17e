"""Tasks, their statuses and the events that change them."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Self

from .content import Artifact, Message
from .conversion import Content, as_message
from .protojson import Model, at_most_one
from .stamps import in_utc


class TaskState(StrEnum):
    """Where a task stands. Members stand in the order of their protobuf numbers."""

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
        """Completed, failed, canceled or rejected: the task will never change again."""
        return self in TERMINAL

    @property
    def is_interrupted(self) -> bool:
        """The task waits for input or for authorization."""
        return self in INTERRUPTED


TERMINAL = frozenset({TaskState.COMPLETED, TaskState.FAILED, TaskState.CANCELED, TaskState.REJECTED})
INTERRUPTED = frozenset({TaskState.INPUT_REQUIRED, TaskState.AUTH_REQUIRED})
ENDS_TURN = TERMINAL | INTERRUPTED


def in_words(state: TaskState) -> str:
    return state.name.lower().replace("_", "-")


class TaskStatus(Model, kw_only=True):
    """A state, with what the agent said about it. The class methods make one to yield from a handler."""

    state: TaskState = TaskState.UNSPECIFIED
    message: Message | None = None
    timestamp: datetime | None = None

    def __post_init__(self) -> None:
        if self.timestamp is not None and self.timestamp.tzinfo is not UTC:
            self.timestamp = in_utc(self.timestamp)

    @classmethod
    def working(cls, message: Content | Message | None = None) -> Self:
        return cls._saying(TaskState.WORKING, message)

    @classmethod
    def input_required(cls, message: Content | Message | None = None) -> Self:
        return cls._saying(TaskState.INPUT_REQUIRED, message)

    @classmethod
    def auth_required(cls, message: Content | Message | None = None) -> Self:
        return cls._saying(TaskState.AUTH_REQUIRED, message)

    @classmethod
    def completed(cls, message: Content | Message | None = None) -> Self:
        return cls._saying(TaskState.COMPLETED, message)

    @classmethod
    def failed(cls, message: Content | Message | None = None) -> Self:
        return cls._saying(TaskState.FAILED, message)

    @classmethod
    def rejected(cls, message: Content | Message | None = None) -> Self:
        return cls._saying(TaskState.REJECTED, message)

    @classmethod
    def canceled(cls, message: Content | Message | None = None) -> Self:
        return cls._saying(TaskState.CANCELED, message)

    @classmethod
    def _saying(cls, state: TaskState, message: Content | Message | None) -> Self:
        return cls(state=state, message=None if message is None else as_message(message))


class Task(Model, kw_only=True):
    """A unit of work, with its output and the messages exchanged about it."""

    id: str
    context_id: str = ""
    status: TaskStatus
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: dict[str, Any] | None = None


class TaskStatusUpdateEvent(Model, kw_only=True):
    """A task has a new status."""

    task_id: str = ""
    context_id: str = ""
    status: TaskStatus
    metadata: dict[str, Any] | None = None


class TaskArtifactUpdateEvent(Model, kw_only=True):
    """An artifact is new or replaced or, with `append`, has another chunk."""

    task_id: str = ""
    context_id: str = ""
    artifact: Artifact
    append: bool = False
    last_chunk: bool = False
    metadata: dict[str, Any] | None = None


Event = Task | Message | TaskStatusUpdateEvent | TaskArtifactUpdateEvent


_FIELDS = {
    Task: "task",
    Message: "message",
    TaskStatusUpdateEvent: "statusUpdate",
    TaskArtifactUpdateEvent: "artifactUpdate",
}


def wrapped(event: Event) -> dict[str, Any]:
    """As a StreamResponse is written."""
    return {_FIELDS[type(event)]: event}


class StreamResponse(Model, kw_only=True):
    """One item of a stream. With no field set, it is of a kind that this version does not know."""

    task: Task | None = None
    message: Message | None = None
    status_update: TaskStatusUpdateEvent | None = None
    artifact_update: TaskArtifactUpdateEvent | None = None

    def __post_init__(self) -> None:
        at_most_one(self)

    @property
    def event(self) -> Event | None:
        """Whichever field is set."""
        return self.artifact_update or self.status_update or self.task or self.message
