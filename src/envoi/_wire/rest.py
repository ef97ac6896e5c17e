"""The HTTP+JSON binding, in 1.0 and 0.3.

An operation's path may have one segment before it. That is the tenant in 1.0, and `/v1` in 0.3. A request's fields come
from its path, and from its body or, if it has none, its query.
"""

import contextlib
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote

import msgspec

from .._protocol import errors, protojson
from .._protocol.errors import BY_CODE, A2AError, InvalidRequestError, error_for, invalid_field
from .._protocol.protojson import Model, encode
from . import error_details, lenient
from .binding import ErrorResponse, HttpRequest, ServerCodec, encode_sse
from .jsonrpc import JsonRpcServerCodec
from .legacy import jsonrpc_03, rest_03
from .legacy.rest_03 import Rest03
from .operations import EXTENDED_CARD, LIST, OPERATIONS, SUBSCRIBE, Operation, unsupported_in
from .versions import V03, V10, Negotiation

MEDIA_TYPE = b"application/a2a+json"

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_BOOLEAN_PARAMETERS = ("includeArtifacts", "include_artifacts")
_BOOLEANS = {"true": True, "false": False}
# 0.3 gives errors no shape. a2a-sdk sends only a message, with one of these statuses.
_LEGACY_ERRORS = {
    400: errors.InvalidRequestError,
    404: errors.TaskNotFoundError,
    409: errors.TaskNotCancelableError,
    415: errors.ContentTypeNotSupportedError,
    422: errors.InvalidParamsError,
    500: errors.InternalError,
    501: errors.UnsupportedOperationError,
}


class Route(NamedTuple):
    """An operation that a path leads to.

    Attributes:
        operation: The operation.
        prefix: What stands before the operation's own path.
        fields: The request's fields that were in the path.
    """

    operation: Operation
    prefix: str
    fields: dict[str, str]


def _path_pattern(operation: Operation) -> re.Pattern[str]:
    """Compile an operation's path to match the end of a request's. Some clients percent-encode its colon."""
    pattern = _PLACEHOLDER.sub(r"(?P<\1>[^/]+)", operation.path)
    return re.compile(pattern.replace(":", "(?::|%3[Aa])") + "$")


_PATH_PATTERNS = {operation: _path_pattern(operation) for operation in OPERATIONS.values()}


def find_routes(path: str) -> list[Route]:
    """Return the routes for a path that is still percent-encoded. If there are several, they differ by HTTP method."""
    if path.endswith(rest_03.CARD_PATH):
        return [Route(EXTENDED_CARD, path.removesuffix("/card"), {})]
    routes: list[Route] = []
    for operation, pattern in _PATH_PATTERNS.items():
        if routes and routes[0].operation.path != operation.path:
            continue
        if match := pattern.search(path):
            fields = {name: unquote(value) for name, value in match.groupdict().items()}
            routes.append(Route(operation, path[: match.start()], fields))
    return routes


def write_status(error: A2AError, status: int) -> bytes:
    """Encode an error as the google.rpc.Status that 1.0 prescribes."""
    details = error_details.pack(error)
    return encode(
        {"error": {"code": status, "status": error._grpc_status, "message": error.message, "details": details}}
    )


class _JsonRpcEnvelope(msgspec.Struct):
    jsonrpc: str
    method: str


class RestServerCodec:
    """Implements `ServerCodec`."""

    __slots__ = ("_dialect", "_negotiation", "_query", "_route", "media_type", "version")

    def __init__(self, route: Route, negotiation: Negotiation, query: str, media_type: bytes) -> None:
        self.version = V10
        self.media_type = media_type
        self._route = route
        self._negotiation = negotiation
        self._query = query
        self._dialect: Rest03 | None = None

    def for_body(self, body: bytes) -> ServerCodec:
        """Return the codec that can read this body. That is another one for Agno, which posts JSON-RPC to 0.3's paths.

        The JSON-RPC method must be the path's own, because a proxy in front may allow and refuse requests by path.
        """
        if self._route.prefix == rest_03.PREFIX:
            with contextlib.suppress(msgspec.DecodeError):
                method = msgspec.json.decode(body, type=_JsonRpcEnvelope).method
                if jsonrpc_03.METHODS.get(method) is self._route.operation:
                    return JsonRpcServerCodec(self._negotiation)
        return self

    def read_request(self, body: bytes) -> tuple[Operation, Any]:
        operation, prefix, path_fields = self._route
        self.version = self._choose_version()
        if self.version == V03:
            self._dialect = Rest03(operation)
            if operation is LIST:
                raise unsupported_in(V03, operation)
            params = self._read_query() | self._read_params(body, path_fields)
            return operation, self._dialect.read_request(params)
        if prefix:
            path_fields["tenant"] = unquote(prefix.removeprefix("/"))
        if not path_fields and (canonical := protojson.decode_canonical(body, operation.request)):
            return operation, canonical
        return operation, lenient.read_request(operation, self._read_params(body, path_fields))

    def note_alias(self, alias: str) -> None:
        """There is nothing to do, since 0.1 does not have this binding."""

    def write_result(self, result: bytes) -> bytes:
        return self._dialect.write_result(result) if self._dialect else result

    def write_events(self, events: list[bytes], *, last: bool, fresh: bool) -> bytes:
        if self._dialect:
            events = self._dialect.write_events(events, last=last, fresh=fresh)
        return encode_sse(events)

    def write_error(self, error: A2AError) -> tuple[int, bytes]:
        if self._dialect is None:
            return error._http_status, write_status(error, error._http_status)
        # Clients of 0.3 go by the code, by the name or by the status, so all three are sent.
        body = {"code": error.code, "error": BY_CODE.get(error.code, A2AError).__name__, "message": error.message}
        if error.details is not None:
            body["data"] = error.details
        status = 409 if isinstance(error, errors.TaskNotCancelableError) else error._http_status
        return status, encode(body)

    def write_error_event(self, error: A2AError) -> bytes:
        _, body = self.write_error(error)
        return b"event: error\n" + encode_sse([body])

    def _choose_version(self) -> str:
        declared = self._negotiation.declared
        # To a caller that says 1.0, /v1 is a tenant like any other.
        version = V03 if self._route.prefix == rest_03.PREFIX and declared != V10 else V10
        if self._negotiation.choose([version]) is None:
            raise errors.MethodNotFoundError(f"This is a path of A2A {version}, but A2A-Version says {declared}")
        return version

    def _read_params(self, body: bytes, path_fields: dict[str, str]) -> dict[str, Any]:
        """Return the fields of the body, or else of the query, together with those of the path."""
        params = protojson.parse(body) if body.strip() else self._read_query()
        if not isinstance(params, dict):
            raise InvalidRequestError("The request body must be a JSON object")
        for name, value in path_fields.items():
            if params.get(name) not in (None, "", value):
                raise invalid_field(name, "differs from the one in the path")
        return params | path_fields

    def _read_query(self) -> dict[str, Any]:
        params: dict[str, Any] = dict(parse_qsl(self._query))
        for name in _BOOLEAN_PARAMETERS:
            if name in params:
                params[name] = _BOOLEANS.get(params[name].lower(), params[name])
        return params


class RestClientCodec:
    """Implements `ClientCodec`."""

    __slots__ = ("_dialect", "_operation")

    def __init__(self, version: str, operation: Operation) -> None:
        if version != V10 and operation is LIST:
            raise unsupported_in(version, operation)
        self._operation = operation
        self._dialect = None if version == V10 else Rest03(operation)

    def write_request(self, request: Model, metadata: dict[str, Any] | None) -> HttpRequest:
        operation = self._operation
        fields = msgspec.to_builtins(request)
        path = _fill_path(operation.path, fields)
        method = operation.http_methods[0]
        query = {}
        if self._dialect:
            fields = self._dialect.downgrade_request(fields)
            path = rest_03.CARD_PATH if operation is EXTENDED_CARD else rest_03.PREFIX + path
            if operation is SUBSCRIBE:
                method = "GET"
            if operation.streams:
                query["alt"] = "sse"  # Without this, Vertex sends one long JSON array.
        elif tenant := fields.pop("tenant", ""):
            path = f"/{_path_segment(tenant, 'tenant')}{path}"
        for name in _PLACEHOLDER.findall(operation.path):
            fields.pop(name, None)
        if method == "POST":
            return HttpRequest(method, path, query, encode(fields))
        for name, value in fields.items():
            query[name] = value if isinstance(value, str) else encode(value).decode()
        return HttpRequest(method, path, query, None)

    def read_result(self, document: bytes) -> Any:
        document = document or b"{}"
        if not self._dialect and (canonical := protojson.decode_canonical(document, self._operation.response)):
            return canonical
        result = protojson.parse(document)
        if error := self.read_error(result, 200):
            raise ErrorResponse(error)
        if self._dialect:
            return self._dialect.read_result(result)
        return lenient.read_result(self._operation, result)

    def read_error(self, body: Any, status: int) -> A2AError | None:
        match body:
            case {"error": {"code": int(rpc_code), "message": str(message)} as error} if rpc_code < 0:
                # Some servers send JSON-RPC's errors on this binding too.
                return error_for(rpc_code, message, error_details.unpack(error.get("data")).details)
            case {"error": {"message": str(message)} as error}:
                # This is the google.rpc.Status of 1.0.
                unpacked = error_details.unpack(error.get("details"))
                if named := unpacked.as_error(message):
                    return named
                if status in (401, 403, 429):
                    return A2AError(message, unpacked.details)
            case {"code": int(code), "message": str(message)} if code < 0 or "error" in body:
                # This is what `RestServerCodec.write_error` sends in 0.3.
                return error_for(code, message, body.get("data"))
            case {"message": str(message)} if self._dialect and status in _LEGACY_ERRORS:
                return _LEGACY_ERRORS[status](message)
        return None


def _fill_path(template: str, fields: dict[str, Any]) -> str:
    return _PLACEHOLDER.sub(lambda match: _path_segment(fields.get(match[1], ""), match[1]), template)


def _path_segment(value: str, name: str) -> str:
    if not value:
        raise invalid_field(name, "is required")
    # Dots are escaped too, or an id of ".." would be resolved as a path.
    return quote(value, safe="").replace(".", "%2E")
