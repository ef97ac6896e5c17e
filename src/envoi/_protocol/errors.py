"""The error tree.

Each class holds its own mapping to every binding: a JSON-RPC code, an HTTP status and a gRPC status. A server raises
the same classes that a client catches. They come in three groups: the errors that A2A and JSON-RPC define, those that
arise in a client, and the refusals that only a server raises.
"""

from typing import Any, ClassVar

_MAX_QUOTED_LENGTH = 120


class A2AError(Exception):
    """Base of every protocol and transport error.

    A handler may raise it, with a code of its own, to send its caller an error.

    Args:
        message: What went wrong. Each class has a default.
        details: Any JSON value that tells more.
        code: A JSON-RPC code in place of the class's own.

    Attributes:
        code: The JSON-RPC code, whichever binding carried the error.
        message: What went wrong, which is also `str(error)`.
        details: Any JSON value, or None.

    Example:
        ```python
        import asyncio

        import envoi


        @envoi.agent
        async def metered(ctx: envoi.Context):
            raise envoi.A2AError("Out of credit", {"balance": 0}, code=-32050)


        async def main():
            async with envoi.Client(metered) as client:
                try:
                    await client.send("hello")
                except envoi.A2AError as error:
                    print(error.code, error.message)  # prints: -32050 Out of credit
                    print(error.details)  # prints: {'balance': 0}


        asyncio.run(main())
        ```
    """

    code: int = -32603
    _reason: ClassVar[str] = "INTERNAL_ERROR"  # The `reason` of the google.rpc.ErrorInfo that is sent with it.
    _http_status: ClassVar[int] = 500
    _grpc_status: ClassVar[str] = "INTERNAL"
    _summary: ClassVar[str] = "Internal error"  # The default message.
    # A Client sets this. A handler that lets such an error escape did not mean it for its own caller.
    _from_client = False
    _retry_after: float | None = None  # The seconds of the Retry-After header.
    _challenge = ""  # The value of the WWW-Authenticate header.

    def __init__(self, message: str = "", details: Any = None, *, code: int | None = None) -> None:
        self.message = str(message) or self._summary
        self.details = details
        if code is not None:
            self.code = code
        super().__init__(self.message)


class _InvalidArgument(A2AError):
    """Base of the errors for a request that is wrong in itself."""

    _http_status = 400
    _grpc_status = "INVALID_ARGUMENT"


class _FailedPrecondition(A2AError):
    """Base of the errors for a request that this agent, or the task's state, does not allow."""

    _http_status = 400
    _grpc_status = "FAILED_PRECONDITION"


class _NotFound(A2AError):
    """Base of the errors for a request that names something which does not exist."""

    _http_status = 404
    _grpc_status = "NOT_FOUND"


class JSONParseError(_InvalidArgument):
    """The request is not JSON."""

    code = -32700
    _reason = "JSON_PARSE"
    _summary = "Invalid JSON payload"


class InvalidRequestError(_InvalidArgument):
    """The request is JSON, but not a request."""

    code = -32600
    _reason = "INVALID_REQUEST"
    _summary = "Invalid request"


class MethodNotFoundError(_NotFound):
    """The server has no such method or route."""

    code = -32601
    _reason = "METHOD_NOT_FOUND"
    _summary = "Method not found"


class InvalidParamsError(_InvalidArgument):
    """A field of the request is missing or wrong."""

    code = -32602
    _reason = "INVALID_PARAMS"
    _summary = "Invalid parameters"


class InternalError(A2AError):
    """The server failed."""


class TaskNotFoundError(_NotFound):
    """The task does not exist, has expired or is someone else's."""

    code = -32001
    _reason = "TASK_NOT_FOUND"
    _summary = "Task not found"


class TaskNotCancelableError(_FailedPrecondition):
    """The task has already ended."""

    code = -32002
    _reason = "TASK_NOT_CANCELABLE"
    _summary = "Task cannot be canceled"


class PushNotificationNotSupportedError(_FailedPrecondition):
    """The agent does not call webhooks."""

    code = -32003
    _reason = "PUSH_NOTIFICATION_NOT_SUPPORTED"
    _summary = "This agent does not send push notifications"


class UnsupportedOperationError(_FailedPrecondition):
    """The agent does not offer this operation, or the task's state does not allow it."""

    code = -32004
    _reason = "UNSUPPORTED_OPERATION"
    _summary = "This operation is not supported"


class ContentTypeNotSupportedError(_InvalidArgument):
    """The agent does not take this media type."""

    code = -32005
    _reason = "CONTENT_TYPE_NOT_SUPPORTED"
    _summary = "Content type not supported"


class InvalidAgentResponseError(A2AError):
    """The server says that its agent answered with something the protocol does not allow."""

    code = -32006
    _reason = "INVALID_AGENT_RESPONSE"
    _summary = "Invalid agent response"


class ExtendedAgentCardNotConfiguredError(_FailedPrecondition):
    """The card declares an extended card, but the server has none."""

    code = -32007
    _reason = "EXTENDED_AGENT_CARD_NOT_CONFIGURED"
    _summary = "The extended agent card is not configured"


class ExtensionSupportRequiredError(_FailedPrecondition):
    """The request does not ask for an extension that the agent requires."""

    code = -32008
    _reason = "EXTENSION_SUPPORT_REQUIRED"
    _summary = "Extension support required"


class VersionNotSupportedError(_FailedPrecondition):
    """The two sides have no protocol version in common."""

    code = -32009
    _reason = "VERSION_NOT_SUPPORTED"
    _summary = "Version not supported"


class TaskFailedError(A2AError):
    """Raised by `Reply.raise_for_state` for a task that failed, was rejected or was canceled."""

    code = -32100
    _summary = "The task did not complete"


class TransportError(A2AError):
    """The call got no answer from the protocol: the connection failed or was cut."""

    code = -32102
    _summary = "The agent could not be reached"
    _unsent = False  # True if the request cannot have arrived, so that it is safe to send again.


class HTTPError(TransportError):
    """The server, or something in front of it, answered with an HTTP error.

    Args:
        message: What went wrong.
        details: Any JSON value that tells more.
        status_code: The HTTP status.

    Attributes:
        status_code: The HTTP status, such as 401 for wrong credentials or 503 for a server that is full.
    """

    def __init__(self, message: str = "", details: Any = None, *, status_code: int = 0) -> None:
        super().__init__(message, details)
        self.status_code = status_code


class RequestTimeoutError(TransportError):
    """The answer did not come in time."""

    code = -32101
    _summary = "The call timed out"


class InvalidResponseError(TransportError):
    """The answer is not what the protocol prescribes."""

    code = -32106
    _summary = "Invalid response"


class Refusal(A2AError):
    """Base of the errors that are the server's own, and not the protocol's.

    They keep their HTTP status on JSON-RPC too, so that proxies and retry policies see it. A client raises them as
    HTTPError.
    """


class UnauthenticatedError(Refusal, InvalidRequestError):
    """The credentials are missing or not valid."""

    _reason = "UNAUTHENTICATED"
    _http_status = 401
    _grpc_status = "UNAUTHENTICATED"


class ForbiddenError(Refusal, InvalidRequestError):
    """The caller is known, but is not allowed to do this."""

    _reason = "PERMISSION_DENIED"
    _http_status = 403
    _grpc_status = "PERMISSION_DENIED"
    _summary = "Not allowed"


class TooSlowError(Refusal, InvalidRequestError):
    """The request did not arrive in time."""

    _http_status = 408
    _grpc_status = "DEADLINE_EXCEEDED"


class TooLargeError(Refusal, InvalidRequestError):
    """The request or the file is over a size limit."""

    _http_status = 413
    _grpc_status = "RESOURCE_EXHAUSTED"


class TooManyRequestsError(Refusal, InvalidRequestError):
    """The caller is over a limit on its requests."""

    _reason = "RATE_LIMITED"
    _http_status = 429
    _grpc_status = "RESOURCE_EXHAUSTED"


class StorageFullError(Refusal, InternalError):
    """There is no room to store a file."""

    _http_status = 507
    _grpc_status = "RESOURCE_EXHAUSTED"


class UnavailableError(Refusal, InternalError):
    """The server cannot answer now, but a later try may succeed."""

    _http_status = 503
    _grpc_status = "UNAVAILABLE"
    _retry_after = 1

    @classmethod
    def about(cls, task_id: str, why: str) -> "UnavailableError":
        """Return an error which tells the caller that the task goes on, and to subscribe to it again."""
        return cls(why, {"taskId": task_id, "resubscribe": True})


def task_named_by(error: A2AError) -> str:
    """Return the task's id from an error that `UnavailableError.about` made, and "" for any other error."""
    match error.details:
        case {"taskId": str(task_id), "resubscribe": True}:
            return task_id
    return ""


_STANDARD_ERRORS: tuple[type[A2AError], ...] = (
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
BY_CODE = {kind.code: kind for kind in _STANDARD_ERRORS}
BY_REASON = {kind._reason: kind for kind in _STANDARD_ERRORS}


def error_for(code: int, message: str, details: Any = None) -> A2AError:
    """Return an error of the class that has this JSON-RPC code, or a plain A2AError if none has."""
    return BY_CODE.get(code, A2AError)(message, details, code=code)


def invalid_field(field: str, problem: str) -> InvalidParamsError:
    """Return the error for one wrong field of a request."""
    return invalid_fields([(field, problem)])


def invalid_fields(problems: list[tuple[str, str]]) -> InvalidParamsError:
    """Return the error for wrong fields, each given as its path, which may be empty, and what is wrong there."""
    message = "; ".join(f"{field}: {problem}" if field else problem for field, problem in problems)
    violations = [{"field": field, "description": problem} for field, problem in problems]
    details = [{"@type": "type.googleapis.com/google.rpc.BadRequest", "fieldViolations": violations}]
    return InvalidParamsError(message, details)


def quoted(text: str) -> str:
    """Shorten, quote and escape someone else's text, so that it is safe in a message or a log line."""
    if len(text) > _MAX_QUOTED_LENGTH:
        text = text[:_MAX_QUOTED_LENGTH] + "…"
    return repr(text)
