"""Serve an agent and call any agent over the A2A protocol. These names are the whole public API."""

# To read the source, take the packages in this order. Each has an overview in its `__init__.py`.
#
#   _protocol   The types of A2A.
#   _agents     What an author writes against: `agent` and `Context`.
#   _engine     The life of a task. It says where a send is committed, and what happens when a lease runs out.
#   _stores     Where tasks are kept. It says where a new store goes.
#   _wire       The bindings and the older versions. It says where a new binding goes.
#   _server     HTTP and gRPC in front of the engine.
#   _client     Calling agents.
#
# The others can wait: _auth, _files, _admin, _inspect, _console, _cli, integrations and testing.

from . import admin, auth
from ._admin.admin import Admin
from ._admin.filters import TaskFilter
from ._agents.agent import Agent, AgentOptions, agent
from ._agents.context import Context
from ._agents.errors import FileError, StepError
from ._agents.executor import AgentExecutor, TaskUpdater
from ._agents.port import Caller
from ._client.client import Client
from ._client.client_options import ClientOptions, RemoteOptions
from ._client.conversation import Conversation
from ._client.interceptors import Call
from ._client.options import CallOptions, ChildOptions, FollowOptions, SendOptions
from ._client.remote import children as _children  # noqa: F401 (it gives `Context.call` its implementation)
from ._client.remote.agent import RemoteAgent
from ._client.reply import Reply, Update
from ._client.sync import SyncClient, SyncConversation
from ._protocol.cards import (
    AgentCapabilities,
    AgentCard,
    AgentCardSignature,
    AgentExtension,
    AgentInterface,
    AgentProvider,
    AgentSkill,
)
from ._protocol.content import Artifact, Message, Part, Role
from ._protocol.conversion import Content
from ._protocol.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    ExtendedAgentCardNotConfiguredError,
    ExtensionSupportRequiredError,
    HTTPError,
    InternalError,
    InvalidAgentResponseError,
    InvalidParamsError,
    InvalidRequestError,
    InvalidResponseError,
    JSONParseError,
    MethodNotFoundError,
    PushNotificationNotSupportedError,
    RequestTimeoutError,
    TaskFailedError,
    TaskNotCancelableError,
    TaskNotFoundError,
    TransportError,
    UnsupportedOperationError,
    VersionNotSupportedError,
)
from ._protocol.requests import (
    AuthenticationInfo,
    CancelTaskRequest,
    DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest,
    GetTaskPushNotificationConfigRequest,
    GetTaskRequest,
    ListTaskPushNotificationConfigsRequest,
    ListTaskPushNotificationConfigsResponse,
    ListTasksRequest,
    ListTasksResponse,
    SendMessageConfiguration,
    SendMessageRequest,
    SendMessageResponse,
    SubscribeToTaskRequest,
    TaskPushNotificationConfig,
)
from ._protocol.security import (
    APIKeySecurityScheme,
    AuthorizationCodeOAuthFlow,
    ClientCredentialsOAuthFlow,
    DeviceCodeOAuthFlow,
    HTTPAuthSecurityScheme,
    ImplicitOAuthFlow,
    MutualTlsSecurityScheme,
    OAuth2SecurityScheme,
    OAuthFlows,
    OpenIdConnectSecurityScheme,
    PasswordOAuthFlow,
    SecurityRequirement,
    SecurityScheme,
    StringList,
)
from ._protocol.tasks import StreamResponse, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent
from ._server.options import ServerOptions
from ._server.server import Server
from ._server.tls import TLS
from ._stores.base import StoreError
from ._stores.custom.files import FileStore
from ._stores.custom.protocol import TaskStore, check_task_store
from ._stores.custom.record import TaskRecord
from ._wire.webhook import read_webhook

__all__ = [
    "TLS",
    "A2AError",
    "APIKeySecurityScheme",
    "Admin",
    "Agent",
    "AgentCapabilities",
    "AgentCard",
    "AgentCardSignature",
    "AgentExecutor",
    "AgentExtension",
    "AgentInterface",
    "AgentOptions",
    "AgentProvider",
    "AgentSkill",
    "Artifact",
    "AuthenticationInfo",
    "AuthorizationCodeOAuthFlow",
    "Call",
    "CallOptions",
    "Caller",
    "CancelTaskRequest",
    "ChildOptions",
    "Client",
    "ClientCredentialsOAuthFlow",
    "ClientOptions",
    "Content",
    "ContentTypeNotSupportedError",
    "Context",
    "Conversation",
    "DeleteTaskPushNotificationConfigRequest",
    "DeviceCodeOAuthFlow",
    "ExtendedAgentCardNotConfiguredError",
    "ExtensionSupportRequiredError",
    "FileError",
    "FileStore",
    "FollowOptions",
    "GetExtendedAgentCardRequest",
    "GetTaskPushNotificationConfigRequest",
    "GetTaskRequest",
    "HTTPAuthSecurityScheme",
    "HTTPError",
    "ImplicitOAuthFlow",
    "InternalError",
    "InvalidAgentResponseError",
    "InvalidParamsError",
    "InvalidRequestError",
    "InvalidResponseError",
    "JSONParseError",
    "ListTaskPushNotificationConfigsRequest",
    "ListTaskPushNotificationConfigsResponse",
    "ListTasksRequest",
    "ListTasksResponse",
    "Message",
    "MethodNotFoundError",
    "MutualTlsSecurityScheme",
    "OAuth2SecurityScheme",
    "OAuthFlows",
    "OpenIdConnectSecurityScheme",
    "Part",
    "PasswordOAuthFlow",
    "PushNotificationNotSupportedError",
    "RemoteAgent",
    "RemoteOptions",
    "Reply",
    "RequestTimeoutError",
    "Role",
    "SecurityRequirement",
    "SecurityScheme",
    "SendMessageConfiguration",
    "SendMessageRequest",
    "SendMessageResponse",
    "SendOptions",
    "Server",
    "ServerOptions",
    "StepError",
    "StoreError",
    "StreamResponse",
    "StringList",
    "SubscribeToTaskRequest",
    "SyncClient",
    "SyncConversation",
    "Task",
    "TaskArtifactUpdateEvent",
    "TaskFailedError",
    "TaskFilter",
    "TaskNotCancelableError",
    "TaskNotFoundError",
    "TaskPushNotificationConfig",
    "TaskRecord",
    "TaskState",
    "TaskStatus",
    "TaskStatusUpdateEvent",
    "TaskStore",
    "TaskUpdater",
    "TransportError",
    "UnsupportedOperationError",
    "Update",
    "VersionNotSupportedError",
    "admin",
    "agent",
    "auth",
    "check_task_store",
    "read_webhook",
]

# So that tracebacks and reprs show the name that users import.
for _name in __all__:
    if _name.endswith("Error"):
        globals()[_name].__module__ = __name__
