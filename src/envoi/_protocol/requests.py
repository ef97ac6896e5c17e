"""The request and the response of each operation."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, field

from .content import Message
from .protojson import Model, always_list, at_most_one
from .stamps import in_utc
from .tasks import Task, TaskState

_Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class AuthenticationInfo(Model, kw_only=True):
    """What a webhook wants in its `Authorization` header."""

    scheme: str = ""
    credentials: str = ""


class TaskPushNotificationConfig(Model, kw_only=True):
    """A webhook that is told of a task's events."""

    tenant: str = ""
    id: str = ""
    task_id: str = ""
    url: str = ""
    token: str = ""
    authentication: AuthenticationInfo | None = None


class SendMessageConfiguration(Model, kw_only=True):
    """How the caller wants a message handled."""

    accepted_output_modes: list[str] = []
    task_push_notification_config: TaskPushNotificationConfig | None = None
    history_length: _Count | None = None
    return_immediately: bool = False


class SendMessageRequest(Model, kw_only=True):
    """Parameters of SendMessage and SendStreamingMessage."""

    tenant: str = ""
    message: Message
    configuration: SendMessageConfiguration | None = None
    metadata: dict[str, Any] | None = None


class SendMessageResponse(Model, kw_only=True):
    """Result of SendMessage: a task or a bare message."""

    task: Task | None = None
    message: Message | None = None

    def __post_init__(self) -> None:
        at_most_one(self)


class GetTaskRequest(Model, kw_only=True):
    """Parameters of GetTask."""

    tenant: str = ""
    id: str
    history_length: _Count | None = None


class ListTasksRequest(Model, kw_only=True):
    """Parameters of ListTasks."""

    tenant: str = ""
    context_id: str = ""
    status: TaskState = TaskState.UNSPECIFIED
    page_size: _Count | None = None
    page_token: str = ""
    history_length: _Count | None = None
    status_timestamp_after: datetime | None = None
    include_artifacts: bool | None = None

    def __post_init__(self) -> None:
        if self.status_timestamp_after is not None:
            self.status_timestamp_after = in_utc(self.status_timestamp_after)


class ListTasksResponse(Model, kw_only=True):
    """Result of ListTasks. Every field is required, so default factories keep them in the output."""

    tasks: list[Task] = field(default_factory=always_list)
    next_page_token: str = field(default_factory=str)
    page_size: _Count = field(default_factory=int)
    total_size: _Count = field(default_factory=int)


class CancelTaskRequest(Model, kw_only=True):
    """Parameters of CancelTask."""

    tenant: str = ""
    id: str
    metadata: dict[str, Any] | None = None


class SubscribeToTaskRequest(Model, kw_only=True):
    """Parameters of SubscribeToTask."""

    tenant: str = ""
    id: str


class GetTaskPushNotificationConfigRequest(Model, kw_only=True):
    """Parameters of GetTaskPushNotificationConfig."""

    tenant: str = ""
    task_id: str = ""
    id: str = ""


class DeleteTaskPushNotificationConfigRequest(Model, kw_only=True):
    """Parameters of DeleteTaskPushNotificationConfig."""

    tenant: str = ""
    task_id: str = ""
    id: str = ""


class ListTaskPushNotificationConfigsRequest(Model, kw_only=True):
    """Parameters of ListTaskPushNotificationConfigs."""

    tenant: str = ""
    task_id: str = ""
    page_size: _Count = 0
    page_token: str = ""


class ListTaskPushNotificationConfigsResponse(Model, kw_only=True):
    """Result of ListTaskPushNotificationConfigs."""

    configs: list[TaskPushNotificationConfig] = []
    next_page_token: str = ""


class GetExtendedAgentCardRequest(Model, kw_only=True):
    """Parameters of GetExtendedAgentCard."""

    tenant: str = ""


class Empty(Model):
    """Result of an operation that returns nothing."""
