"""The request and the response of each operation."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, field

from .content import Message
from .ids_and_times import in_utc
from .protojson import Model, check_oneof, required_list
from .tasks import Task, TaskState

# A protobuf int32 that is not negative.
_Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class AuthenticationInfo(Model, kw_only=True):
    """What a webhook wants in its `Authorization` header.

    Attributes:
        scheme: The first word of the header, such as "Bearer".
        credentials: The rest of the header, such as a token.
    """

    scheme: str = ""
    credentials: str = ""


class TaskPushNotificationConfig(Model, kw_only=True):
    """A webhook that is told of a task's events.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
        id: Tells the webhook from the task's others. A config with the same id replaces the old one.
        task_id: The task whose events are posted. It can be left empty in a config that is sent with a message.
        url: Where the events are posted.
        token: A secret that each post carries in `X-A2A-Notification-Token`, for the receiver to check.
        authentication: The `Authorization` header of each post.
    """

    tenant: str = ""
    id: str = ""
    task_id: str = ""
    url: str = ""
    token: str = ""
    authentication: AuthenticationInfo | None = None


class SendMessageConfiguration(Model, kw_only=True):
    """How the caller wants a message handled.

    Attributes:
        accepted_output_modes: The media types that the caller can take. An empty list sets no limit.
        task_push_notification_config: A webhook to register for the message's task.
        history_length: How many of the newest messages to return in the task's history. None is all of them, and 0 is
            none.
        return_immediately: Whether to answer as soon as the task exists, instead of when it ends or asks a question.
    """

    accepted_output_modes: list[str] = []
    task_push_notification_config: TaskPushNotificationConfig | None = None
    history_length: _Count | None = None
    return_immediately: bool = False


class SendMessageRequest(Model, kw_only=True):
    """Parameters of SendMessage and SendStreamingMessage.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
        message: What the caller says.
        configuration: How the caller wants it handled.
        metadata: Extra JSON values by name, such as those of an extension.
    """

    tenant: str = ""
    message: Message
    configuration: SendMessageConfiguration | None = None
    metadata: dict[str, Any] | None = None


class SendMessageResponse(Model, kw_only=True):
    """Result of SendMessage: a task or a bare message.

    Attributes:
        task: The task that the message started or continued.
        message: The agent's answer, if it made no task.
    """

    task: Task | None = None
    message: Message | None = None

    def __post_init__(self) -> None:
        check_oneof(self)


class GetTaskRequest(Model, kw_only=True):
    """Parameters of GetTask.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
        id: The task to get.
        history_length: How many of the newest messages to return in the task's history. None is all of them, and 0 is
            none.
    """

    tenant: str = ""
    id: str
    history_length: _Count | None = None


class ListTasksRequest(Model, kw_only=True):
    """Parameters of ListTasks.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
        context_id: If set, only the tasks of this conversation are listed.
        status: If set, only the tasks in this state are listed.
        page_size: The most tasks to return. An Envoi server takes 1 to 100, and defaults to 50.
        page_token: The `next_page_token` of the previous page. It is empty for the first page.
        history_length: How many of the newest messages to return in each task's history. None is all of them, and 0 is
            none.
        status_timestamp_after: If set, only the tasks whose status is from this time or later are listed. A time
            without a zone is read as UTC.
        include_artifacts: Whether the tasks come with their artifacts. By default they do not.
    """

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
    """Result of ListTasks.

    Attributes:
        tasks: The tasks on this page.
        next_page_token: The `page_token` that gets the next page. It is empty on the last page.
        page_size: The limit that was applied to this page, which may hold fewer tasks.
        total_size: How many tasks match, on all pages together.
    """

    # Every field is required, so default factories keep them in the output.
    tasks: list[Task] = field(default_factory=required_list)
    next_page_token: str = field(default_factory=str)
    page_size: _Count = field(default_factory=int)
    total_size: _Count = field(default_factory=int)


class CancelTaskRequest(Model, kw_only=True):
    """Parameters of CancelTask.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
        id: The task to cancel.
        metadata: Extra JSON values by name, such as those of an extension.
    """

    tenant: str = ""
    id: str
    metadata: dict[str, Any] | None = None


class SubscribeToTaskRequest(Model, kw_only=True):
    """Parameters of SubscribeToTask.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
        id: The task whose events are to be streamed.
    """

    tenant: str = ""
    id: str


class GetTaskPushNotificationConfigRequest(Model, kw_only=True):
    """Parameters of GetTaskPushNotificationConfig.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
        task_id: The task that has the webhook.
        id: The webhook to get.
    """

    tenant: str = ""
    task_id: str = ""
    id: str = ""


class DeleteTaskPushNotificationConfigRequest(Model, kw_only=True):
    """Parameters of DeleteTaskPushNotificationConfig.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
        task_id: The task that has the webhook.
        id: The webhook to delete.
    """

    tenant: str = ""
    task_id: str = ""
    id: str = ""


class ListTaskPushNotificationConfigsRequest(Model, kw_only=True):
    """Parameters of ListTaskPushNotificationConfigs.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
        task_id: The task whose webhooks are listed.
        page_size: The most webhooks to return. With 0, an Envoi server returns them all.
        page_token: The `next_page_token` of the previous page. It is empty for the first page.
    """

    tenant: str = ""
    task_id: str = ""
    page_size: _Count = 0
    page_token: str = ""


class ListTaskPushNotificationConfigsResponse(Model, kw_only=True):
    """Result of ListTaskPushNotificationConfigs.

    Attributes:
        configs: The webhooks on this page.
        next_page_token: The `page_token` that gets the next page. It is empty on the last page.
    """

    configs: list[TaskPushNotificationConfig] = []
    next_page_token: str = ""


class GetExtendedAgentCardRequest(Model, kw_only=True):
    """Parameters of GetExtendedAgentCard.

    Attributes:
        tenant: The `tenant` of the card's interface that is called, if it has one.
    """

    tenant: str = ""


class Empty(Model):
    """Result of an operation that returns nothing."""
