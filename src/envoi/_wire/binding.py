"""What the two HTTP bindings have in common."""

from typing import Any, NamedTuple, Protocol

from .._protocol.errors import A2AError
from .._protocol.protojson import Model
from .operations import Operation


class Outgoing(NamedTuple):
    verb: str
    path: str  # below the interface's URL
    query: dict[str, str]
    body: bytes | None


class ClientCodec(Protocol):
    def write_request(self, operation: Operation, request: Model) -> Outgoing: ...

    def read_result(self, operation: Operation, document: bytes) -> Any:
        """The response or one event of a stream. Raises ErrorAnswer if the server sent an error instead."""

    def read_error(self, body: Any) -> A2AError | None:
        """The error in a parsed body, if it has this binding's shape."""


class ErrorAnswer(Exception):
    """Sets the error that a server sent apart from the errors of reading what it sent."""

    def __init__(self, error: A2AError) -> None:
        self.error = error


class ServerCodec(Protocol):
    """One request's codec. A result is written as `before + json + after`, so nothing is encoded twice."""

    before: bytes
    after: bytes
    media_type: bytes
    error_event: bytes  # the SSE lines that go before an error's data

    def read_request(self, body: bytes) -> tuple[Operation, Any]: ...

    def write_error(self, error: A2AError) -> tuple[int, bytes]: ...
