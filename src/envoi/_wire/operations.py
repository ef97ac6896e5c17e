"""The protocol's operations, with their names and paths, and the other names that server and client must agree on."""

from dataclasses import dataclass

from .._protocol import requests
from .._protocol.cards import AgentCard
from .._protocol.errors import UnsupportedOperationError
from .._protocol.protojson import Model
from .._protocol.tasks import StreamResponse, Task

JSONRPC = "JSONRPC"
HTTP_JSON = "HTTP+JSON"
GRPC = "GRPC"

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")

# With this header a stream promises that it, and any subscription to its task, misses and doubles no event. Not every
# server achieves that.
EXACT_HEADER = "envoi-exact-stream"
# With this header a stream promises to be silent for no longer than so many seconds.
KEEP_ALIVE_HEADER = "envoi-keep-alive"


@dataclass(frozen=True, slots=True, eq=False)
class Operation:
    """One of the protocol's calls.

    Attributes:
        name: Its name in JSON-RPC 1.0 and in gRPC.
        request: The type of its parameters.
        response: The type of its result, or of each event if it streams.
        http_methods: The methods that HTTP+JSON takes for it. A client tries the first one first.
        path: Its path in HTTP+JSON, with the request's fields in braces.
    """

    name: str
    request: type[Model]
    response: type[Model]
    http_methods: tuple[str, ...]
    path: str

    @property
    def streams(self) -> bool:
        return self.response is StreamResponse


_WEBHOOKS_PATH = "/tasks/{taskId}/pushNotificationConfigs"
_WEBHOOK_PATH = _WEBHOOKS_PATH + "/{id}"

SEND = Operation("SendMessage", requests.SendMessageRequest, requests.SendMessageResponse, ("POST",), "/message:send")
STREAM = Operation("SendStreamingMessage", requests.SendMessageRequest, StreamResponse, ("POST",), "/message:stream")
CANCEL = Operation("CancelTask", requests.CancelTaskRequest, Task, ("POST",), "/tasks/{id}:cancel")
# The specification's text says POST and its proto file says GET.
SUBSCRIBE = Operation(
    "SubscribeToTask", requests.SubscribeToTaskRequest, StreamResponse, ("POST", "GET"), "/tasks/{id}:subscribe"
)
GET = Operation("GetTask", requests.GetTaskRequest, Task, ("GET",), "/tasks/{id}")
LIST = Operation("ListTasks", requests.ListTasksRequest, requests.ListTasksResponse, ("GET",), "/tasks")
CREATE_WEBHOOK = Operation(
    "CreateTaskPushNotificationConfig",
    requests.TaskPushNotificationConfig,
    requests.TaskPushNotificationConfig,
    ("POST",),
    _WEBHOOKS_PATH,
)
GET_WEBHOOK = Operation(
    "GetTaskPushNotificationConfig",
    requests.GetTaskPushNotificationConfigRequest,
    requests.TaskPushNotificationConfig,
    ("GET",),
    _WEBHOOK_PATH,
)
LIST_WEBHOOKS = Operation(
    "ListTaskPushNotificationConfigs",
    requests.ListTaskPushNotificationConfigsRequest,
    requests.ListTaskPushNotificationConfigsResponse,
    ("GET",),
    _WEBHOOKS_PATH,
)
DELETE_WEBHOOK = Operation(
    "DeleteTaskPushNotificationConfig",
    requests.DeleteTaskPushNotificationConfigRequest,
    requests.Empty,
    ("DELETE",),
    _WEBHOOK_PATH,
)
EXTENDED_CARD = Operation(
    "GetExtendedAgentCard", requests.GetExtendedAgentCardRequest, AgentCard, ("GET",), "/extendedAgentCard"
)

# Paths are matched in this order, because "/tasks/{id}" would also match "/tasks/1:subscribe".
OPERATIONS = {
    operation.name: operation
    for operation in (
        SEND,
        STREAM,
        CANCEL,
        SUBSCRIBE,
        GET,
        LIST,
        CREATE_WEBHOOK,
        GET_WEBHOOK,
        LIST_WEBHOOKS,
        DELETE_WEBHOOK,
        EXTENDED_CARD,
    )
}
SENDS = frozenset({SEND, STREAM})
WEBHOOK_OPERATIONS = frozenset({CREATE_WEBHOOK, GET_WEBHOOK, LIST_WEBHOOKS, DELETE_WEBHOOK})


def unsupported_in(version: str, operation: Operation) -> UnsupportedOperationError:
    """Return the error for an operation that this version of A2A does not have."""
    return UnsupportedOperationError(f"A2A {version} has no {operation.name}. It takes a newer version.")
