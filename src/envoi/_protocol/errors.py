"""The error tree. Each class holds its own mapping to every binding."""

from typing import Any, ClassVar


class A2AError(Exception):
    """Base of every protocol and transport error.

    `code` is the JSON-RPC code, whichever binding carried the error. `details` is any JSON value.
    """

    code: int = -32603
    _reason: ClassVar[str] = "INTERNAL_ERROR"
    _http_status: ClassVar[int] = 500
    _grpc_status: ClassVar[str] = "INTERNAL"
    _summary: ClassVar[str] = "Internal error"
    # Set by Client. A handler that lets such an error escape did not mean it for its own caller.
    _from_client = False
    _retry_after: float | None = None  # seconds
    _challenge = ""  # for WWW-Authenticate

    def __init__(self, message: str = "", details: Any = None, *, code: int | None = None) -> None:
        self.message = str(message) or self._summary
        self.details = details
        if code is not None:
            self.code = code
        super().__init__(self.message)


class _BadArgument(A2AError):
    _http_status, _grpc_status = 400, "INVALID_ARGUMENT"


class _BadMoment(A2AError):
    _http_status, _grpc_status = 400, "FAILED_PRECONDITION"


class _NotFound(A2AError):
    _http_status, _grpc_status = 404, "NOT_FOUND"


class JSONParseError(_BadArgument):
    """The request is not JSON."""

    code, _reason, _summary = -32700, "JSON_PARSE", "Invalid JSON payload"


class InvalidRequestError(_BadArgument):
    """The request is JSON, but not a request."""

    code, _reason, _summary = -32600, "INVALID_REQUEST", "Invalid request"


class MethodNotFoundError(_NotFound):
    """The server has no such method or route."""

    code, _reason, _summary = -32601, "METHOD_NOT_FOUND", "Method not found"


class InvalidParamsError(_BadArgument):
    """A field of the request is missing or wrong."""

    code, _reason, _summary = -32602, "INVALID_PARAMS", "Invalid parameters"


class InternalError(A2AError):
    """The server failed."""


class TaskNotFoundError(_NotFound):
    """The task does not exist, has expired or is someone else's."""

    code, _reason, _summary = -32001, "TASK_NOT_FOUND", "Task not found"


class TaskNotCancelableError(_BadMoment):
    """The task has already ended."""

    code, _reason, _summary = -32002, "TASK_NOT_CANCELABLE", "Task cannot be canceled"


class PushNotificationNotSupportedError(_BadMoment):
    """The agent does not call webhooks."""

    code, _reason = -32003, "PUSH_NOTIFICATION_NOT_SUPPORTED"
    _summary = "This agent does not send push notifications"


class UnsupportedOperationError(_BadMoment):
    """The agent does not offer this operation, or the task's state does not allow it."""

    code, _reason, _summary = -32004, "UNSUPPORTED_OPERATION", "This operation is not supported"


class ContentTypeNotSupportedError(_BadArgument):
    """The agent does not take this media type."""

    code, _reason, _summary = -32005, "CONTENT_TYPE_NOT_SUPPORTED", "Content type not supported"


class InvalidAgentResponseError(A2AError):
    """The server says that its agent answered with something the protocol does not allow."""

    code, _reason, _summary = -32006, "INVALID_AGENT_RESPONSE", "Invalid agent response"


class ExtendedAgentCardNotConfiguredError(_BadMoment):
    """The card declares an extended card, but the server has none."""

    code, _reason = -32007, "EXTENDED_AGENT_CARD_NOT_CONFIGURED"
    _summary = "The extended agent card is not configured"


class ExtensionSupportRequiredError(_BadMoment):
    """The request does not ask for an extension that the agent requires."""

    code, _reason, _summary = -32008, "EXTENSION_SUPPORT_REQUIRED", "Extension support required"


class VersionNotSupportedError(_BadMoment):
    """The two sides have no protocol version in common."""

    code, _reason, _summary = -32009, "VERSION_NOT_SUPPORTED", "Version not supported"


class TaskFailedError(A2AError):
    """Raised by `Reply.raise_for_state` for a task that failed, was rejected or was canceled."""

    code, _summary = -32100, "The task did not complete"


class TransportError(A2AError):
    """The call got no answer from the protocol: the connection failed or was cut."""

    code, _summary = -32102, "The agent could not be reached"
    _unsent = False  # the request cannot have arrived


class HTTPError(TransportError):
    """The server, or something in front of it, answered with an HTTP error."""

    def __init__(self, message: str = "", details: Any = None, *, status_code: int = 0) -> None:
        super().__init__(message, details)
        self.status_code = status_code


class RequestTimeoutError(TransportError):
    """The answer did not come in time."""

    code, _summary = -32101, "The call timed out"


class InvalidResponseError(TransportError):
    """The answer is not what the protocol prescribes."""

    code, _summary = -32106, "Invalid response"


# The rest are the server's own. They keep their HTTP status on JSON-RPC too, so that proxies and retry
# policies see it, and a client raises them as HTTPError.


class Refusal(A2AError):
    pass


class UnauthenticatedError(Refusal, InvalidRequestError):
    _reason, _http_status, _grpc_status = "UNAUTHENTICATED", 401, "UNAUTHENTICATED"


class ForbiddenError(Refusal, InvalidRequestError):
    _reason, _http_status, _grpc_status, _summary = "PERMISSION_DENIED", 403, "PERMISSION_DENIED", "Not allowed"


class TooSlowError(Refusal, InvalidRequestError):
    _http_status, _grpc_status = 408, "DEADLINE_EXCEEDED"


class TooLargeError(Refusal, InvalidRequestError):
    _http_status, _grpc_status = 413, "RESOURCE_EXHAUSTED"


class TooManyRequestsError(Refusal, InvalidRequestError):
    _reason, _http_status, _grpc_status = "RATE_LIMITED", 429, "RESOURCE_EXHAUSTED"


class StorageFullError(Refusal, InternalError):
    _http_status, _grpc_status = 507, "RESOURCE_EXHAUSTED"


class UnavailableError(Refusal, InternalError):
    _http_status, _grpc_status, _retry_after = 503, "UNAVAILABLE", 1

    @classmethod
    def about(cls, task_id: str, why: str) -> "UnavailableError":
        """The task goes on, and the caller should come back for it."""
        return cls(why, {"taskId": task_id, "resubscribe": True})


def task_named_by(error: A2AError) -> str:
    """The task that goes on, if the error is one of `UnavailableError.about`."""
    match error.details:
        case {"taskId": str(task_id), "resubscribe": True}:
            return task_id
    return ""


_SPECIFIED: tuple[type[A2AError], ...] = (
    JSONParseError,
    InvalidRequestError,
    MethodNotFoundError,
    InvalidParamsError,
    InternalError,
    TaskNotFoundError,
    TaskNotCancelableError,
    PushNotificationNotSupportedError,
    UnsupportedOperationError,
    ContentTypeNotSupportedError,
    InvalidAgentResponseError,
    ExtendedAgentCardNotConfiguredError,
    ExtensionSupportRequiredError,
    VersionNotSupportedError,
)
BY_CODE = {kind.code: kind for kind in _SPECIFIED}
BY_REASON = {kind._reason: kind for kind in _SPECIFIED}


def error_for(code: int, message: str, details: Any = None) -> A2AError:
    return BY_CODE.get(code, A2AError)(message, details, code=code)


def invalid_field(field: str, problem: str) -> InvalidParamsError:
    return invalid_fields([(field, problem)])


def invalid_fields(problems: list[tuple[str, str]]) -> InvalidParamsError:
    """Each is a field's path, which may be empty, and what is wrong there."""
    violations = [{"field": field, "description": problem} for field, problem in problems]
    details = [{"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": violations}]
    return InvalidParamsError(
        "; ".join(f"{field}: {problem}" if field else problem for field, problem in problems), details
    )


def quoted(text: str) -> str:
    """Someone else's text, made short and inert for a message or a log line."""
    return repr(text if len(text) <= 120 else text[:120] + "…")
