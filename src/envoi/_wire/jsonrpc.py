"""The JSON-RPC binding, in every version.

Both codecs have a fast path and a slow one. JSON that is exactly as 1.0 specifies is decoded straight into its type.
Anything else is parsed into plain JSON first, and is then rewritten by a `Dialect` if it is of an older version, or
else by `lenient`.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw

from .._protocol import protojson
from .._protocol.errors import A2AError, InvalidRequestError, MethodNotFoundError, Refusal, error_for, quoted
from .._protocol.protojson import Model, encode
from . import error_details, lenient
from .binding import ErrorResponse, HttpRequest, encode_sse
from .legacy import jsonrpc_01, jsonrpc_03, readers
from .legacy.dialect import Dialect
from .legacy.jsonrpc_01 import JsonRpc01
from .legacy.jsonrpc_03 import JsonRpc03
from .operations import GET, OPERATIONS, SUBSCRIBE, WEBHOOK_OPERATIONS, Operation, unsupported_in
from .versions import V01, V03, V10, Negotiation

_EMPTY_OBJECT = Raw(b"{}")
_NULL = Raw(b"null")

# A request that names no version is in the first of these that has its method.
_METHODS = {V03: jsonrpc_03.METHODS, V10: OPERATIONS, V01: jsonrpc_01.METHODS}
_VERSIONS_BY_METHOD = {
    name: [version for version in _METHODS if name in _METHODS[version]] for name in itertools.chain(*_METHODS.values())
}
_METHOD_NAMES = {
    version: {operation: name for name, operation in methods.items()} for version, methods in _METHODS.items()
}
_NAMED_ALIKE_IN_01_AND_03 = {operation for name, operation in jsonrpc_01.METHODS.items() if name in jsonrpc_03.METHODS}
_DIALECTS: dict[str, type[Dialect]] = {V03: JsonRpc03, V01: JsonRpc01}


class _Request(msgspec.Struct):
    """The envelope of a request. It is loosely typed, so that the id is known even when another field is wrong."""

    jsonrpc: Any = None
    id: str | int | float | None = None
    method: Any = None
    params: Raw = _EMPTY_OBJECT


class _Response(msgspec.Struct):
    """The envelope of a response. `result` is empty if the field is missing."""

    result: Raw = Raw()
    error: Any = None


_decode_request = msgspec.json.Decoder(_Request).decode
_decode_response = msgspec.json.Decoder(_Response).decode
_request_ids = itertools.count(1)


class JsonRpcServerCodec:
    """Implements `ServerCodec`."""

    __slots__ = ("_dialect", "_id", "_negotiation", "_request", "_result_prefix", "version")

    media_type = b"application/json"

    def __init__(self, negotiation: Negotiation) -> None:
        self.version = V10
        self._negotiation = negotiation
        self._id = b"null"
        self._dialect: Dialect | None = None

    def read_request(self, body: bytes) -> tuple[Operation, Any]:
        try:
            request = _decode_request(body)
        except msgspec.DecodeError as error:
            protojson.parse(body)  # Bad JSON is the graver fault, so it is reported wherever in the body it lies.
            raise InvalidRequestError(f"Not a single JSON-RPC request: {error}") from None
        self._id = encode(request.id)
        self._result_prefix = b'{"jsonrpc":"2.0","id":' + self._id + b',"result":'
        if request.jsonrpc != "2.0":
            raise InvalidRequestError('jsonrpc: must be "2.0"')
        if not isinstance(request.method, str):
            raise InvalidRequestError("method: must be a string")
        version = self._negotiation.choose(_VERSIONS_BY_METHOD.get(request.method, ()))
        if version is None:
            raise self._method_not_found(request.method)
        self.version = version
        operation = _METHODS[version][request.method]
        params = _EMPTY_OBJECT if request.params == _NULL else request.params
        # The webhook methods take the slow path, because some callers give them the parameters of 0.3.
        may_be_canonical = version == V10 and operation not in WEBHOOK_OPERATIONS
        if may_be_canonical and (canonical := protojson.decode_canonical(params, operation.request)):
            return operation, canonical
        return self._read_parsed(operation, protojson.parse(params))

    def note_alias(self, alias: str) -> None:
        """Switch to 0.1 if the version was a guess.

        Three methods have the same name in 0.3 and 0.1, and callers of either may name no version. Only a caller of 0.1
        knows a task by an alias.
        """
        if self._dialect is None or self._negotiation.declared or V01 not in self._negotiation.offered:
            return
        operation = self._dialect.operation
        if operation in _NAMED_ALIKE_IN_01_AND_03:
            wants_history = operation is GET and bool(self._request.history_length)
            self.version = V01
            self._dialect = JsonRpc01(operation, alias, wants_history=wants_history)

    def write_result(self, result: bytes) -> bytes:
        if self._dialect:
            result = self._dialect.write_result(result)
        return self._result_prefix + result + b"}"

    def write_events(self, events: list[bytes], *, last: bool, fresh: bool) -> bytes:
        if self._dialect:
            events = self._dialect.write_events(events, last=last, fresh=fresh)
        return encode_sse(events, self._result_prefix, b"}")

    def write_error(self, error: A2AError) -> tuple[int, bytes]:
        # JSON-RPC answers its own errors with 200. A refusal at the level of HTTP keeps its status.
        status = error._http_status if isinstance(error, Refusal) else 200
        body = {"code": error.code, "message": error.message}
        data = self._dialect.error_data(error) if self._dialect and self.version != V10 else error_details.pack(error)
        if data is not None:
            body["data"] = data
        return status, encode({"jsonrpc": "2.0", "id": Raw(self._id), "error": body})

    def write_error_event(self, error: A2AError) -> bytes:
        _, body = self.write_error(error)
        return encode_sse([body])

    def _read_parsed(self, operation: Operation, params: Any) -> tuple[Operation, Any]:
        """The slow path of `read_request`."""
        if self.version != V10:
            dialect = _DIALECTS[self.version](operation)
        elif lenient.has_legacy_webhook_params(operation, params):
            dialect = JsonRpc03(operation)
        else:
            return operation, lenient.read_request(operation, params)
        self._dialect = dialect
        self._request = dialect.read_request(params)
        return dialect.operation, self._request

    def _method_not_found(self, method: str) -> MethodNotFoundError:
        version = self._negotiation.declared or self._negotiation.offered[0]
        if others := _VERSIONS_BY_METHOD.get(method):
            return MethodNotFoundError(f"{method} is a method of A2A {others[0]}, but A2A-Version says {version}")
        known = ", ".join(_METHODS[version])
        return MethodNotFoundError(f"There is no method {quoted(method)}. A2A {version} has {known}.")


class JsonRpcClientCodec:
    """Implements `ClientCodec`."""

    __slots__ = ("_decode_canonical", "_dialect", "_method", "_operation")

    def __init__(self, version: str, operation: Operation) -> None:
        if operation not in _METHOD_NAMES[version]:
            raise unsupported_in(version, operation)
        self._operation = operation
        self._method = _METHOD_NAMES[version][operation]
        self._dialect = None if version == V10 else _DIALECTS[version](operation)
        self._decode_canonical = _success_decoder(operation.response)

    def write_request(self, request: Model, metadata: dict[str, Any] | None) -> HttpRequest:
        params: Any = request
        if self._dialect:
            params = self._dialect.downgrade_request(msgspec.to_builtins(request))
            if metadata and self._operation in (GET, SUBSCRIBE):
                params["metadata"] = metadata
        request_id = str(next(_request_ids))  # Some servers take only strings as ids.
        envelope = {"jsonrpc": "2.0", "id": request_id, "method": self._method, "params": params}
        return HttpRequest("POST", "", {}, encode(envelope))

    def read_result(self, document: bytes) -> Any:
        if self._dialect:
            return self._dialect.read_result(self._parse_result(document))
        try:
            return self._decode_canonical(document).result
        except msgspec.DecodeError:
            pass
        return lenient.read_result(self._operation, self._parse_result(document))

    def read_error(self, body: Any, status: int) -> A2AError | None:
        match body:
            case {"error": {"code": int(code)} as error}:
                return error_for(code, error.get("message") or "", error_details.unpack(error.get("data")).details)
        return None

    def _parse_result(self, document: bytes) -> Any:
        """Return a response's result as plain JSON, or raise its error."""
        response = _decode_response(document)
        if response.error is not None and (error := self.read_error({"error": response.error}, 200)):
            raise ErrorResponse(error)
        if response.result == _NULL:
            return {}
        if response.result:
            return protojson.parse(response.result)
        if not self._operation.response.__struct_fields__:  # a2a-sdk 0.3 leaves out the null result of a delete.
            return {}
        if response.error is None and readers.is_event(bare := protojson.parse(document)):
            return bare
        raise ValueError("it has neither a result nor a JSON-RPC error")


@functools.cache
def _success_decoder(result: type[Model]) -> Callable[[bytes], Any]:
    """Return a function that decodes a whole response with this type of result and no error, in one pass."""
    fields: Any = [("result", result), ("error", None, None)]
    return msgspec.json.Decoder(msgspec.defstruct("Success", fields)).decode
