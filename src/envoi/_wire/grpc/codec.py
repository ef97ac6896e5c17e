"""ProtoJSON to protobuf and back, and errors as a google.rpc.Status."""

import contextlib
import functools
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from ..._protocol import protojson
from ..._protocol.errors import (
    BY_REASON,
    A2AError,
    InvalidAgentResponseError,
    InvalidParamsError,
    InvalidRequestError,
    error_for,
    invalid_field,
)
from ..._protocol.protojson import Model
from ..._protocol.requests import ListTasksResponse
from ..._protocol.tasks import Task
from ..._protocol.values import nests_deeper
from .. import details
from .schema import POOL, Status, message_class

STATUS_KEY = "grpc-status-details-bin"

M = TypeVar("M", bound=Model)

_EXACT_UP_TO = 2**53
# A level of JSON is up to three levels of messages.
_MESSAGE_DEPTH = 3 * protojson.DOCUMENT_DEPTH
_SURELY_READABLE_DEPTH = 30  # readers stop at 100 levels of messages
# An error travels in headers, twice, and peers refuse more than 8 KiB of those.
_MESSAGE_BYTES, _STATUS_BYTES = 900, 3000

_class_of = functools.cache(message_class)


def write(document: bytes, kind: type[Model]) -> bytes:
    try:
        data = _packed(protojson.with_url_safe_files(protojson.parse(document)), kind)
        if nests_deeper(document, _SURELY_READABLE_DEPTH):
            _class_of(kind).FromString(data)
    except (json_format.ParseError, OverflowError, DecodeError):
        raise invalid_field("", "gRPC cannot carry a number so large or a value so deep. Use JSON-RPC.") from None
    return data


def write_result(document: bytes, kind: type[Model]) -> bytes:
    try:
        return write(document, kind)
    except InvalidParamsError as error:
        if kind is not ListTasksResponse:
            raise InvalidAgentResponseError(error.message) from None
    page = protojson.decode(document, ListTasksResponse)
    page.tasks = list(map(_carriable, page.tasks))  # one such task must not hide the others
    return write(protojson.encode(page), kind)


def _carriable(task: Task) -> Task:
    try:
        write(protojson.encode(ListTasksResponse(tasks=[task])), ListTasksResponse)
    except InvalidParamsError:
        return Task(id=task.id, context_id=task.context_id, status=replace(task.status, message=None))
    return task


def read(data: bytes, kind: type[M]) -> M:
    try:
        message = _class_of(kind).FromString(data)
    except DecodeError:
        raise InvalidRequestError(f"Not a {kind.__name__}, or nested more deeply than protobuf allows") from None
    try:
        return protojson.convert(_with_integers(json_format.MessageToDict(message)), kind)
    except (json_format.Error, ValueError) as error:
        raise invalid_field("", str(error)[:300]) from None


def write_error(error: A2AError, code: int) -> tuple[str, bytes]:
    """The status's message and its details."""
    message = error.message.encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
    info, *rest = details.pack(error)
    # Details of a type that we have no definition of go as a plain value.
    for extra in rest, [details.as_value(error.details)]:
        with contextlib.suppress(json_format.ParseError, OverflowError):
            status = _packed({"code": code, "message": message, "details": [info, *extra]}, Status)
            if len(status) <= _STATUS_BYTES:
                return message, status
    return message, _packed({"code": code, "message": message, "details": [info]}, Status)


def read_error(message: str, status: bytes) -> A2AError | None:
    """The protocol error that a status names, if it does."""
    known = []
    with contextlib.suppress(DecodeError):
        for detail in _class_of(Status).FromString(status).details:
            with contextlib.suppress(TypeError, ValueError, DecodeError):  # a type that we have no definition of
                known.append(_with_integers(json_format.MessageToDict(detail, descriptor_pool=POOL)))
    reason, code, unpacked = details.unpack(known)
    if code is not None:
        return error_for(code, message, unpacked)
    return BY_REASON[reason](message, unpacked) if reason in BY_REASON else None


def _packed(value: Any, kind: type[Model]) -> bytes:
    message = json_format.ParseDict(value, _class_of(kind)(), descriptor_pool=POOL, max_recursion_depth=_MESSAGE_DEPTH)
    data: bytes = message.SerializeToString()
    return data


def _with_integers(value: Any) -> Any:
    """Protobuf has only doubles. A whole one is far likelier to have been 5 than 5.0."""
    if isinstance(value, dict):
        return {key: _with_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_integers(item) for item in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int(value) if abs(value) <= _EXACT_UP_TO and value == int(value) else float(value)
    return value
