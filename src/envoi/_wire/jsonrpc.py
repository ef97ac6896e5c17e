"""A2A 1.0 over JSON-RPC."""

import itertools
from typing import Any

import msgspec
from msgspec import Raw

from .._protocol import protojson
from .._protocol.errors import (
    A2AError,
    InvalidRequestError,
    MethodNotFoundError,
    TooLargeError,
    UnavailableError,
    error_for,
    quoted,
)
from .._protocol.protojson import Model, encode
from . import details
from .binding import ErrorAnswer, Outgoing
from .operations import OPERATIONS, Operation

NAME = "JSONRPC"
_NO_PARAMS = Raw(b"{}")


class _Request(msgspec.Struct):
    # Loosely typed, so that the id is known even when another field is wrong.
    jsonrpc: Any = None
    id: str | int | float | None = None
    method: Any = None
    params: Raw = _NO_PARAMS


class _Response(msgspec.Struct):
    result: Raw = Raw()
    error: Any = None


_read_request = msgspec.json.Decoder(_Request).decode


class Server:
    __slots__ = ("_id", "before")

    after = b"}"
    media_type = b"application/json"
    error_event = b""

    def __init__(self) -> None:
        self._id = b"null"
        self.before = b""

    def read_request(self, body: bytes) -> tuple[Operation, Any]:
        try:
            request = _read_request(body)
        except msgspec.DecodeError as error:
            protojson.parse(body)  # bad JSON is the graver fault, wherever in the body it lies
            raise InvalidRequestError(f"Not a single JSON-RPC request: {error}") from None
        self._id = encode(request.id)
        self.before = b'{"jsonrpc":"2.0","id":' + self._id + b',"result":'
        if request.jsonrpc != "2.0":
            raise InvalidRequestError('jsonrpc: must be "2.0"')
        if not isinstance(request.method, str):
            raise InvalidRequestError("method: must be a string")
        operation = OPERATIONS.get(request.method)
        if operation is None:
            raise MethodNotFoundError(
                f"There is no method {quoted(request.method)}. A2A 1.0 has {', '.join(OPERATIONS)}."
            )
        params = _NO_PARAMS if request.params == _NULL else request.params
        return operation, protojson.decode(params, operation.request)

    def write_error(self, error: A2AError) -> tuple[int, bytes]:
        status = error._http_status if isinstance(error, TooLargeError | UnavailableError) else 200
        body = {"code": error.code, "message": error.message, "data": details.pack(error)}
        return status, encode({"jsonrpc": "2.0", "id": Raw(self._id), "error": body})


_NULL = Raw(b"null")


class Client:
    def __init__(self) -> None:
        self._ids = itertools.count(1)

    def write_request(self, operation: Operation, request: Model) -> Outgoing:
        # Some servers take only strings as ids.
        envelope = {"jsonrpc": "2.0", "id": str(next(self._ids)), "method": operation.name, "params": request}
        return Outgoing("POST", "", {}, encode(envelope))

    def read_result(self, operation: Operation, document: bytes) -> Any:
        response = msgspec.json.decode(document, type=_Response)
        if response.error is not None and (error := self.read_error({"error": response.error})):
            raise ErrorAnswer(error)
        if not response.result:
            raise ValueError("it has neither a result nor a JSON-RPC error")
        result = _NO_PARAMS if response.result == _NULL else response.result
        return protojson.decode(result, operation.response)

    def read_error(self, body: Any) -> A2AError | None:
        match body:
            case {"error": {"code": int(code)} as error}:
                return error_for(code, error.get("message") or "", details.unpack(error.get("data"))[2])
        return None
