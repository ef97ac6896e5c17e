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
    """One call's codec."""

    def __init__(self, version: str, operation: Operation) -> None: ...

    def write_request(self, request: Model, metadata: dict[str, Any] | None) -> Outgoing:
        """`metadata` is for the older versions, where every request has a field for it."""

    def read_result(self, document: bytes) -> Any:
        """The response or one event of a stream. Raises ErrorAnswer if the server sent an error instead."""

    def read_error(self, body: Any, status: int) -> A2AError | None:
        """The error in a parsed body, if it has this binding's shape."""


class ErrorAnswer(Exception):
    """Sets the error that a server sent apart from the errors of reading what it sent."""

    def __init__(self, error: A2AError) -> None:
        self.error = error


class ServerCodec(Protocol):
    """One request's codec. Results come as 1.0 ProtoJSON, which 1.0 itself sends on without encoding it again."""

    version: str  # known once the request is read
    media_type: bytes

    def read_request(self, body: bytes) -> tuple[Operation, Any]: ...

    def note_alias(self, alias: str) -> None:
        """The request named its task by an id that a 0.1 caller chose."""

    def write_result(self, result: bytes) -> bytes: ...

    def write_events(self, events: list[bytes], *, last: bool, fresh: bool) -> bytes:
        """Server-sent events. `fresh` says that the task which opens the stream has no output of this turn yet."""

    def write_error(self, error: A2AError) -> tuple[int, bytes]: ...

    def write_error_event(self, error: A2AError) -> bytes: ...


def server_sent(documents: list[bytes], before: bytes = b"", after: bytes = b"") -> bytes:
    before, after = b"data: " + before, after + b"\n\n"
    return before + (after + before).join(documents) + after
