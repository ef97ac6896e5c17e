"""A2A 1.0 over HTTP+JSON."""

import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote, unquote

import msgspec

from .._protocol import protojson
from .._protocol.errors import BY_REASON, A2AError, InvalidRequestError, error_for, invalid_field
from .._protocol.protojson import Model, encode
from . import details
from .binding import ErrorAnswer, Outgoing
from .operations import OPERATIONS, Operation

NAME = "HTTP+JSON"
MEDIA_TYPE = b"application/a2a+json"

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_FLAGS = ("includeArtifacts", "include_artifacts")
_PATTERNS = [
    (operation, re.compile(_PLACEHOLDER.sub(r"(?P<\1>[^/]+)", operation.path).replace(":", "(?::|%3[Aa])") + "$"))
    for operation in OPERATIONS.values()
]


class Route(NamedTuple):
    operation: Operation
    prefix: str  # what stands before the operation's own path
    fields: dict[str, str]


def find_routes(path: str) -> list[Route]:
    """The operations whose path ends this one, which is still percent-encoded. They differ by verb."""
    routes: list[Route] = []
    for operation, pattern in _PATTERNS:
        if (not routes or routes[0].operation.path == operation.path) and (match := pattern.search(path)):
            fields = {name: unquote(value) for name, value in match.groupdict().items()}
            routes.append(Route(operation, path[: match.start()], fields))
    return routes


class Server:
    __slots__ = ("_fields", "_operation", "_query", "media_type")

    before = after = b""
    error_event = b"event: error\n"

    def __init__(self, operation: Operation, fields: dict[str, str], query: str, media_type: bytes) -> None:
        self._operation = operation
        self._fields = fields
        self._query = query
        self.media_type = media_type

    def read_request(self, body: bytes) -> tuple[Operation, Any]:
        operation = self._operation
        if body.startswith(b"{") and not self._fields:
            return operation, protojson.decode(body, operation.request)
        given = protojson.parse(body) if body.strip() else self._read_query()
        if not isinstance(given, dict):
            raise InvalidRequestError("The request body must be a JSON object")
        for name, value in self._fields.items():
            if given.get(name) not in (None, "", value):
                raise invalid_field(name, "differs from the one in the path")
        return operation, protojson.convert(given | self._fields, operation.request)

    def _read_query(self) -> dict[str, Any]:
        given: dict[str, Any] = dict(parse_qsl(self._query))
        for name in _FLAGS:
            if name in given:
                given[name] = {"true": True, "false": False}.get(given[name].lower(), given[name])
        return given

    def write_error(self, error: A2AError) -> tuple[int, bytes]:
        return error._http_status, write_status(error, error._http_status)


def write_status(error: A2AError, status: int) -> bytes:
    body = {"code": status, "status": error._grpc_status, "message": error.message}
    return encode({"error": {**body, "details": details.pack(error)}})


class Client:
    def write_request(self, operation: Operation, request: Model) -> Outgoing:
        fields = msgspec.to_builtins(request)
        path = _PLACEHOLDER.sub(lambda match: _segment(fields.pop(match[1], ""), match[1]), operation.path)
        if tenant := fields.pop("tenant", ""):
            path = f"/{_segment(tenant, 'tenant')}{path}"
        verb = operation.verbs[0]
        if verb == "POST":
            return Outgoing(verb, path, {}, encode(fields))
        query = {name: value if isinstance(value, str) else encode(value).decode() for name, value in fields.items()}
        return Outgoing(verb, path, query, None)

    def read_result(self, operation: Operation, document: bytes) -> Any:
        if b'"error"' in document[:32] and (error := self.read_error(protojson.parse(document))):
            raise ErrorAnswer(error)
        return protojson.decode(document or b"{}", operation.response)

    def read_error(self, body: Any) -> A2AError | None:
        match body:
            case {"error": {"message": str(message)} as error}:
                reason, code, unpacked = details.unpack(error.get("details"))
                if code is not None:
                    return error_for(code, message, unpacked)
                if reason in BY_REASON:
                    return BY_REASON[reason](message, unpacked)
        return None


def _segment(value: str, name: str) -> str:
    if not value:
        raise invalid_field(name, "is required")
    # Dots too, or an id of ".." would be resolved as a path.
    return quote(value, safe="").replace(".", "%2E")
