"""From an HTTP request to an operation, and back."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl

from .._auth.schemes import Request
from .._engine.call import Call
from .._engine.engine import ONLY_TURNS
from .._engine.files.library import Library
from .._protocol.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    InvalidRequestError,
    MethodNotFoundError,
    TooSlowError,
    UnavailableError,
    quoted,
)
from .._protocol.files import DOWNLOAD_PATH, UPLOAD_PATH
from .._protocol.protojson import encode, screened
from .._wire import jsonrpc, rest
from .._wire.binding import ServerCodec
from .._wire.frameworks.codec import for_caller
from .._wire.older import rest03
from .._wire.operations import CARD_PATHS, SENDS
from .._wire.versions import V03, V10, Negotiation, family
from . import downloads, probes, sse, uploads
from .addresses import Addresses
from .asgi import Headers, Receive, Scope, Send, as_sent, below, headers_of, respond
from .bodies import Bodies, Disconnected
from .cards import Cards
from .dispatch import Dispatcher
from .errors import advice, presentable
from .guard import Guard
from .lifecycle import Lifecycle
from .limits import Limits

_JSON = b"application/json"


@dataclass(kw_only=True, eq=False)
class App:
    lifecycle: Lifecycle
    dispatcher: Dispatcher
    cards: Cards
    guard: Guard
    addresses: Addresses
    limits: Limits
    versions: tuple[str, ...]
    base_path: str
    rpc_path: str
    keep_alive: float

    def __post_init__(self) -> None:
        self._bodies = Bodies(self.limits)
        self._usual = {version: Negotiation(version, self.versions) for version in self.versions}

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        root = scope.get("root_path", "").rstrip("/")
        # Servers differ on whether `path` includes the root path.
        path = below(scope["path"], root) if root else None
        path = scope["path"] if path is None else path
        if self.base_path and (path := below(path, self.base_path)) is None:
            return self._no_route(scope, root + self.base_path, send)
        return self.route(root + self.base_path, path, scope, receive, send)

    def own_part(self, scope: Scope) -> str:
        """The end of a host's path that is one of our routes. Any other path stands for JSON-RPC."""
        path: str = scope["path"].rstrip("/")
        for fixed in (*CARD_PATHS, *probes.PATHS, self.rpc_path + UPLOAD_PATH, UPLOAD_PATH):
            if path.endswith(fixed):
                return fixed
        if download := DOWNLOAD_PATH.search(path):
            return download[0]
        routes = rest.find_routes(path)
        if not routes:
            return self.rpc_path
        prefix = routes[0].prefix
        if self._negotiation(headers_of(scope), scope).declared != V10:
            prefix = prefix.removesuffix(rest03.PREFIX)
        return path[len(prefix) :]

    def route(self, prefix: str, path: str, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        path, verb, headers = path.rstrip("/"), scope["method"], headers_of(scope)
        negotiation = self._negotiation(headers, scope)
        if self.addresses.checks_host and not self.addresses.accepts(headers.get("host", "")):
            message = f"This server does not go by {quoted(headers['host'])}. Set its public_url or allowed_hosts."
            return _refuse(421, InvalidRequestError(message), send)
        if path == self.rpc_path and verb == "POST":
            return self._operate(jsonrpc.Server(negotiation), prefix, headers, scope, receive, send)
        if path == self.rpc_path:
            return _wrong_verb(["POST"], f"The card is at {prefix}{CARD_PATHS[0]}.", send)
        if path in (*CARD_PATHS, *probes.PATHS) and verb not in ("GET", "HEAD"):
            return _wrong_verb(["GET", "HEAD"], "", send)
        if path in CARD_PATHS or (path == rest03.CARD_PATH and verb == "GET" and not self.cards.has_extended):
            return self.cards.publish(
                self.addresses.base_url(scope, headers, prefix), negotiation.declared, headers, send
            )
        if path in probes.PATHS:
            return probes.answer(path, self.lifecycle, send)
        if path in (UPLOAD_PATH, self.rpc_path + UPLOAD_PATH):
            if verb != "POST":
                return _wrong_verb(["POST"], "", send)
            return _with_plain_errors(self._upload(prefix, headers, scope, receive, send), send)
        if download := DOWNLOAD_PATH.match(path):
            if verb not in ("GET", "HEAD"):
                return _wrong_verb(["GET", "HEAD"], "", send)
            return _with_plain_errors(self._download(download["id"], headers, scope, receive, send), send)
        return self._route_rest(prefix, path, negotiation, headers, scope, receive, send)

    def _negotiation(self, headers: dict[str, str], scope: Scope) -> Negotiation:
        version = headers.get("a2a-version")
        if version in self._usual:
            return self._usual[version]
        if not version and (query := scope.get("query_string")):
            version = {name.lower(): value for name, value in parse_qsl(query.decode("latin-1"))}.get("a2a-version")
        return Negotiation(family(version or ""), self.versions)

    async def _route_rest(
        self,
        prefix: str,
        path: str,
        negotiation: Negotiation,
        headers: dict[str, str],
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        # At most one segment, the tenant or 0.3's prefix, may stand before an operation's path.
        routes = [route for route in rest.find_routes(as_sent(path, scope)) if route.prefix.count("/") <= 1]
        for route in routes:
            if scope["method"] in route.operation.verbs:
                named = "a2a+json" in headers.get("content-type", "") + headers.get("accept", "")
                query = scope.get("query_string", b"").decode("latin-1")
                codec = rest.Server(route, negotiation, query, rest.MEDIA_TYPE if named else _JSON)
                await self._operate(codec, prefix, headers, scope, receive, send)
                return
        if routes:
            await _wrong_verb([verb for route in routes for verb in route.operation.verbs], "", send)
        else:
            await self._no_route(scope, prefix, send)

    async def _operate(
        self, codec: ServerCodec, prefix: str, headers: dict[str, str], scope: Scope, receive: Receive, send: Send
    ) -> None:
        call, request = Call(headers), None
        try:
            if not self.guard.is_open:
                address = "" if self.guard.schemes else self.addresses.client(scope, headers)
                call.credentials = Request(headers, scope)
                call.caller = await self.guard.admit(call.credentials, address)
            body = await self._bodies.read(receive, headers)
            if not _is_json(headers, scope):
                await _not_json(codec, headers.get("content-type", ""), send)
                return
            body = screened(body, self.limits.max_json_depth)
            if isinstance(codec, rest.Server):
                codec = codec.for_body(body)
            operation, request = codec.read_request(body)
            if operation in SENDS:
                codec = for_caller(codec, operation, request, headers, body)
            del body
            call.version = codec.version
            result = await self.dispatcher.perform(
                operation, request, call, lambda: self.addresses.base_url(scope, headers, prefix)
            )
            if call.alias:
                codec.note_alias(call.alias)
            if isinstance(result, bytes):
                result = codec.write_result(result)
        except Disconnected:
            return
        except Exception as error:
            if request is None:
                self.dispatcher.refused(error)
            await _fail(presentable(error), codec, headers, send)
            return
        activated = _extension_headers(call) if call.activated else ()
        if isinstance(result, bytes):
            await respond(send, 200, codec.media_type, result, activated)
        else:
            await sse.stream(result, codec, self.keep_alive, activated, receive, send)

    async def _upload(self, prefix: str, headers: dict[str, str], scope: Scope, receive: Receive, send: Send) -> None:
        caller = await self.guard.admit(Request(headers, scope), self.addresses.client(scope, headers))
        library = await self._library()
        info = await uploads.take(library, caller.id, headers, scope, receive, self.limits.request_timeout)
        await respond(send, 201, _JSON, encode(library.part_for(info, self.addresses.base_url(scope, headers, prefix))))

    async def _download(
        self, file_id: str, headers: dict[str, str], scope: Scope, receive: Receive, send: Send
    ) -> None:
        """The address is the credential, since any client must be able to fetch it."""
        library = await self._library()
        info = await downloads.find(library, file_id, scope)
        await downloads.serve(library, info, headers, scope, receive, send, self.limits.request_timeout)

    async def _library(self) -> Library:
        library = (await self.lifecycle.engine()).library
        if library is None:
            raise MethodNotFoundError("This server keeps no files. Send them inline, or by a URL of your own.")
        if self.lifecycle.settings.role == "turns":
            raise UnavailableError(ONLY_TURNS)
        return library

    async def _no_route(self, scope: Scope, prefix: str, send: Send) -> None:
        message = f"There is no route {quoted(scope['path'])}. The card is at {prefix}{CARD_PATHS[0]}."
        await _refuse(404, MethodNotFoundError(message), send)


def with_cors(app: App, origins: Sequence[str]) -> Callable[[Scope, Receive, Send], Awaitable[None]]:
    if not origins:
        return app
    from starlette.middleware.cors import CORSMiddleware

    listed = [origin.rstrip("/") for origin in ([origins] if isinstance(origins, str) else origins)]
    exposed = ["A2A-Extensions", "X-A2A-Extensions", "ETag", "Retry-After", "WWW-Authenticate"]
    exposed += ["Accept-Ranges", "Content-Disposition", "Content-Range"]
    return CORSMiddleware(app, listed, ["GET", "HEAD", "POST", "DELETE"], ["*"], expose_headers=exposed)


def _is_json(headers: dict[str, str], scope: Scope) -> bool:
    """Any web page can make a browser post a form, plain text or an untyped body here, so those are refused."""
    if (content_type := headers.get("content-type", "")) == "application/json":
        return True
    essence = content_type.partition(";")[0].strip().lower()
    if not essence:
        return scope["method"] != "POST" or "origin" not in headers
    return essence == "application/json" or (essence.startswith("application/") and essence.endswith("+json"))


def _extension_headers(call: Call) -> Headers:
    return [
        (b"x-a2a-extensions" if call.version == V03 else b"a2a-extensions", ", ".join(call.activated).encode("latin-1"))
    ]


async def _fail(error: A2AError, codec: ServerCodec, headers: dict[str, str], send: Send) -> None:
    status, body = codec.write_error(error)
    if status == 200 and codec.version != V10 and headers.get("accept") == sse.MEDIA_TYPE.decode():
        # The older Python clients take any other answer to a streaming call for a broken stream.
        await respond(send, status, sse.MEDIA_TYPE, codec.write_error_event(error))
    else:
        await respond(send, status, codec.media_type, body, _headers_for(error))


async def _with_plain_errors(answering: Awaitable[None], send: Send) -> None:
    """For a route that belongs to no binding."""
    try:
        await answering
    except Disconnected:
        return
    except Exception as error:
        told = presentable(error)
        await _refuse(told._http_status, told, send, _headers_for(told))


def _headers_for(error: A2AError) -> Headers:
    closing = [("connection", "close")] if isinstance(error, TooSlowError) else []
    return [(name.encode(), value.encode()) for name, value in (*advice(error), *closing)]


async def _not_json(codec: ServerCodec, content_type: str, send: Send) -> None:
    error = ContentTypeNotSupportedError(f"Send the header Content-Type: application/json, not {quoted(content_type)}")
    if isinstance(codec, rest.Server):
        await _refuse(415, error, send)
    else:
        await respond(send, 200, codec.media_type, codec.write_error(error)[1])


async def _wrong_verb(allowed: list[str], hint: str, send: Send) -> None:
    error = InvalidRequestError(f"This route takes {' or '.join(allowed)}. {hint}".strip())
    await _refuse(405, error, send, [(b"allow", ", ".join(allowed).encode())])


async def _refuse(status: int, error: A2AError, send: Send, headers: Headers = ()) -> None:
    await respond(send, status, _JSON, rest.write_status(error, status), headers)
