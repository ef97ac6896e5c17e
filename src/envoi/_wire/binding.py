"""What a codec of an HTTP binding must do, on the client's side and on the server's."""

from typing import Any, NamedTuple, Protocol

from .._protocol.errors import A2AError
from .._protocol.protojson import Model
from .operations import Operation


class HttpRequest(NamedTuple):
    """An encoded request. Its `path` is relative to the interface's URL."""

    method: str
    path: str
    query: dict[str, str]
    body: bytes | None


class ErrorResponse(Exception):
    """Carries an error that the server sent, to tell it apart from an error in reading what the server sent."""

    def __init__(self, error: A2AError) -> None:
        self.error = error


class ClientCodec(Protocol):
    """Encodes one request and decodes its response."""

    def __init__(self, version: str, operation: Operation) -> None: ...

    def write_request(self, request: Model, metadata: dict[str, Any] | None) -> HttpRequest:
        """Encode the request. `metadata` is for the older versions, in which every request has a field for it."""

    def read_result(self, document: bytes) -> Any:
        """Decode the response, or one event of a stream. Raises ErrorResponse if the server sent an error instead."""

    def read_error(self, body: Any, status: int) -> A2AError | None:
        """Return the error in a parsed body, if the body has this binding's shape for errors."""


class ServerCodec(Protocol):
    """Decodes one request and encodes its response.

    Results and events are passed in as the ProtoJSON of 1.0, which is how they are stored. So for a caller of 1.0 a
    codec only puts its envelope around them.

    Attributes:
        version: The request's version of A2A. It is known once the request has been read.
        media_type: The Content-Type of a response that is not a stream.
    """

    version: str
    media_type: bytes

    def read_request(self, body: bytes) -> tuple[Operation, Any]:
        """Return the operation that was called, and its request as a type of 1.0."""

    def note_alias(self, alias: str) -> None:
        """Learn that the request named its task by an id that a caller of 0.1 chose."""

    def write_result(self, result: bytes) -> bytes:
        """Return the body of a successful response."""

    def write_events(self, events: list[bytes], *, last: bool, fresh: bool) -> bytes:
        """Encode a batch of events as server-sent events.

        `last` says that the stream ends with this batch. `fresh` says that the task which opens the stream has no
        output of this turn yet.
        """

    def write_error(self, error: A2AError) -> tuple[int, bytes]:
        """Return the HTTP status and the body of an error response."""

    def write_error_event(self, error: A2AError) -> bytes:
        """Encode an error as the last event of a stream."""


def encode_sse(documents: list[bytes], prefix: bytes = b"", suffix: bytes = b"") -> bytes:
    """Make a server-sent event of each JSON document, with `prefix` before the document and `suffix` after it."""
    start = b"data: " + prefix
    end = suffix + b"\n\n"
    return start + (end + start).join(documents) + end
