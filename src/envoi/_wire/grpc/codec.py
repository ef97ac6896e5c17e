"""Converting ProtoJSON to protobuf and back, and errors to a google.rpc.Status and back.

The engine and the stores work in ProtoJSON, so gRPC is a conversion at the edge. Protobuf cannot carry all JSON: its
numbers are doubles, and its readers limit nesting.
"""

import contextlib
import functools
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from ..._protocol import protojson
from ..._protocol.errors import (
    A2AError,
    InvalidAgentResponseError,
    InvalidParamsError,
    InvalidRequestError,
    invalid_field,
)
from ..._protocol.protojson import Model
from ..._protocol.requests import ListTasksResponse
from ..._protocol.tasks import Task
from ..._protocol.values import nests_deeper
from .. import error_details
from .schema import POOL, Status, message_class

STATUS_KEY = "grpc-status-details-bin"
MAX_MESSAGE_BYTES = 2**31 - 1  # The limits that grpcio takes are signed 32-bit integers.

M = TypeVar("M", bound=Model)

_LARGEST_EXACT_INTEGER = 2**53
# One level of JSON takes up to three levels of messages, and readers stop at 100 levels of messages.
_MAX_MESSAGE_DEPTH = 3 * protojson.DOCUMENT_DEPTH
_SURELY_READABLE_DEPTH = 30
# An error travels in headers, with its message in two of them, and peers refuse more than 8 KiB of headers.
_MAX_ERROR_MESSAGE_BYTES = 900
_MAX_STATUS_BYTES = 3000

_class_of = functools.cache(message_class)


def write(document: bytes, kind: type[Model]) -> bytes:
    """Convert ProtoJSON to protobuf. Raises InvalidParamsError for a value that protobuf cannot carry."""
    try:
        data = _serialize(protojson.with_url_safe_files(protojson.parse(document)), kind)
        if nests_deeper(document, _SURELY_READABLE_DEPTH):
            _class_of(kind).FromString(data)  # This fails here if it would fail at the peer.
    except (json_format.ParseError, OverflowError, DecodeError):
        raise invalid_field("", "gRPC cannot carry a number so large or a value so deep. Use JSON-RPC.") from None
    return data


def write_result(document: bytes, kind: type[Model]) -> bytes:
    """The same for a server's result, where such a value is not the caller's fault."""
    try:
        return write(document, kind)
    except InvalidParamsError as error:
        if kind is not ListTasksResponse:
            raise InvalidAgentResponseError(error.message) from None
    # One task that cannot be carried must not hide the others of its page.
    page = protojson.decode(document, ListTasksResponse)
    page.tasks = [_whole_or_state_only(task) for task in page.tasks]
    return write(protojson.encode(page), kind)


def _whole_or_state_only(task: Task) -> Task:
    try:
        write(protojson.encode(ListTasksResponse(tasks=[task])), ListTasksResponse)
    except InvalidParamsError:
        return Task(id=task.id, context_id=task.context_id, status=replace(task.status, message=None))
    return task


def read(data: bytes, kind: type[M]) -> M:
    """Convert protobuf to one of Envoi's types."""
    try:
        message = _class_of(kind).FromString(data)
    except DecodeError:
        raise InvalidRequestError(f"Not a {kind.__name__}, or nested more deeply than protobuf allows") from None
    try:
        return protojson.convert(_with_integers(json_format.MessageToDict(message)), kind)
    except (json_format.Error, ValueError) as error:
        raise invalid_field("", str(error)[:300]) from None


def write_error(error: A2AError, code: int) -> tuple[str, bytes]:
    """Return the message and the serialized Status with which a call is aborted. `code` is gRPC's status code."""
    message = error.message.encode(errors="replace")[:_MAX_ERROR_MESSAGE_BYTES].decode(errors="ignore")
    info, *details = error_details.pack(error)
    # Details of a type that we have no definition of go as a plain value. If they are too large, they are left out.
    for candidate in details, [error_details.as_value(error.details)]:
        with contextlib.suppress(json_format.ParseError, OverflowError):
            status = _serialize({"code": code, "message": message, "details": [info, *candidate]}, Status)
            if len(status) <= _MAX_STATUS_BYTES:
                return message, status
    return message, _serialize({"code": code, "message": message, "details": [info]}, Status)


def read_error(message: str, status: bytes) -> A2AError | None:
    """Return the protocol error that a serialized Status names, or None if it names none."""
    details = []
    with contextlib.suppress(DecodeError):
        for detail in _class_of(Status).FromString(status).details:
            # A detail of a type that we have no definition of is passed over.
            with contextlib.suppress(TypeError, ValueError, DecodeError):
                details.append(_with_integers(json_format.MessageToDict(detail, descriptor_pool=POOL)))
    return error_details.unpack(details).as_error(message)


def _serialize(value: Any, kind: type[Model]) -> bytes:
    message = _class_of(kind)()
    json_format.ParseDict(value, message, descriptor_pool=POOL, max_recursion_depth=_MAX_MESSAGE_DEPTH)
    data: bytes = message.SerializeToString()
    return data


def _with_integers(value: Any) -> Any:
    """Turn whole numbers into integers. Protobuf has only doubles, and a whole one was far likelier 5 than 5.0."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        is_whole = abs(value) <= _LARGEST_EXACT_INTEGER and value == int(value)
        return int(value) if is_whole else float(value)
    return value
