"""The ASGI app: routing an HTTP request, and the way of an operation from its body to its response.

The routing methods are not coroutines. They return the awaitable that answers, which saves every request two frames.
"""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl

from .._auth.schemes import Request
from .._engine.call import RequestInfo
from .._engine.engine import TURNS_ONLY_MESSAGE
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
from .._protocol.protojson import encode, screen_json
from .._settings import as_list
from .._wire import rest
from .._wire.binding import ServerCodec
from .._wire.frameworks.codec import codec_for_caller
from .._wire.jsonrpc import JsonRpcServerCodec
from .._wire.legacy import rest_03
from .._wire.operations import CARD_PATHS, SENDS
from .._wire.rest import RestServerCodec
from .._wire.versions import V03, V10, Negotiation, normalize_version
from . import downloads, health, sse, uploads
from .addresses import Addresses
from .asgi import JSON, ASGIApp, Exchange, Headers, Receive, Scope, Send, headers_of, path_below
from .bodies import BodyReader, Disconnected
from .cards import Cards
from .dispatch import Dispatcher
from .errors import error_headers, public_error
from .guard import Guard
from .lifecycle import Lifecycle
from .options import RequestLimits

_READ_METHODS = ("GET", "HEAD")
_CORS_METHODS = ("GET", "HEAD", "POST", "DELETE")
_CORS_EXPOSED_HEADERS = (
    "A2A-Extensions",
    "X-A2A-Extensions",
    "ETag",
    "Retry-After",
    "WWW-Authenticate",
    "Accept-Ranges",
    "Content-Disposition",
    "Content-Range",
)


@dataclass(kw_only=True, eq=False)
class App:
    """Answers the HTTP requests of one Server. Paths here have no final slash, so the root is the empty string."""

    lifecycle: Lifecycle
    dispatcher: Dispatcher
    cards: Cards
    guard: Guard
    addresses: Addresses
    limits: RequestLimits
    versions: tuple[str, ...]
    base_path: str
    rpc_path: str
    keep_alive: float

    def __post_init__(self) -> None:
        self._body_reader = BodyReader(self.limits)
        self._usual_negotiations = {version: Negotiation(version, self.versions) for version in self.versions}

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        path = scope["path"]
        root = scope.get("root_path", "").rstrip("/")
        # ASGI servers differ on whether `path` includes the root path.
        if root and (below_root := path_below(path, root)) is not None:
            path = below_root
        prefix = root + self.base_path
        if self.base_path and (path := path_below(path, self.base_path)) is None:
            return _no_route(Exchange(prefix, scope, receive, send))
        return self.route(prefix, path, scope, receive, send)

    def own_path(self, scope: Scope) -> str:
        """Return the end of a host app's path that is one of our routes. Any other path stands for JSON-RPC."""
        path: str = scope["path"].rstrip("/")
        for fixed in (*CARD_PATHS, *health.PATHS, self.rpc_path + UPLOAD_PATH, UPLOAD_PATH):
            if path.endswith(fixed):
                return fixed
        if download := DOWNLOAD_PATH.search(path):
            return download[0]
        routes = rest.find_routes(path)
        if not routes:
            return self.rpc_path
        prefix = routes[0].prefix
        if self._negotiation(headers_of(scope), scope).declared != V10:
            prefix = prefix.removesuffix(rest_03.PREFIX)
        return path.removeprefix(prefix)

    def route(self, prefix: str, path: str, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        """Answer a request whose path is `prefix`, which leads to this server, and then `path`."""
        exchange = Exchange(prefix, scope, receive, send)
        path = path.rstrip("/")
        method = scope["method"]
        negotiation = self._negotiation(exchange.headers, scope)
        if self.addresses.checks_host and not self.addresses.accepts_host(exchange.headers.get("host", "")):
            return _wrong_host(exchange)

        if path == self.rpc_path:
            if method != "POST":
                return _wrong_method(exchange, ["POST"], hint=f"The card is at {prefix}{CARD_PATHS[0]}.")
            return self._perform(exchange, JsonRpcServerCodec(negotiation))

        if path in (*CARD_PATHS, *health.PATHS) and method not in _READ_METHODS:
            return _wrong_method(exchange, _READ_METHODS)
        # 0.3 has one path for the extended card and, if there is none, the public one.
        if path in CARD_PATHS or (path == rest_03.CARD_PATH and method == "GET" and not self.cards.has_extended):
            return self.cards.serve_public(exchange, self._base_url(exchange), negotiation.declared)
        if path in health.PATHS:
            return health.serve(exchange, path, self.lifecycle)

        if path in (UPLOAD_PATH, self.rpc_path + UPLOAD_PATH):
            if method != "POST":
                return _wrong_method(exchange, ["POST"])
            return _answering_errors(exchange, self._upload(exchange))
        if download := DOWNLOAD_PATH.match(path):
            if method not in _READ_METHODS:
                return _wrong_method(exchange, _READ_METHODS)
            return _answering_errors(exchange, self._download(exchange, download["id"]))

        return self._route_rest(exchange, path, negotiation)

    def _route_rest(self, exchange: Exchange, path: str, negotiation: Negotiation) -> Awaitable[None]:
        # At most one segment, the tenant or 0.3's prefix, may stand before an operation's path.
        routes = [route for route in rest.find_routes(exchange.encoded_tail(path)) if route.prefix.count("/") <= 1]
        if not routes:
            return _no_route(exchange)
        for route in routes:
            if exchange.method in route.operation.http_methods:
                codec = RestServerCodec(route, negotiation, exchange.query, _rest_media_type(exchange.headers))
                return self._perform(exchange, codec)
        return _wrong_method(exchange, [method for route in routes for method in route.operation.http_methods])

    def _negotiation(self, headers: dict[str, str], scope: Scope) -> Negotiation:
        version = headers.get("a2a-version")
        if version in self._usual_negotiations:
            return self._usual_negotiations[version]
        if not version and (query := scope.get("query_string")):
            parameters = {name.lower(): value for name, value in parse_qsl(query.decode("latin-1"))}
            version = parameters.get("a2a-version")
        return Negotiation(normalize_version(version or ""), self.versions)

    def _base_url(self, exchange: Exchange) -> str:
        return self.addresses.base_url(exchange.scope, exchange.headers, exchange.prefix)

    async def _perform(self, exchange: Exchange, codec: ServerCodec) -> None:
        """Authenticate, read and perform one operation, and send its result or its error."""
        headers = exchange.headers
        call = RequestInfo(headers)
        request = None
        try:
            if not self.guard.is_open:
                # The rate limit goes by the address only if callers have no ids.
                address = "" if self.guard.schemes else self.addresses.client_address(exchange.scope, headers)
                call.credentials = Request(headers, exchange.scope)
                call.caller = await self.guard.admit(call.credentials, address)
            body = await self._body_reader.read(exchange)
            if not _is_json(exchange):
                await _refuse_content_type(exchange, codec)
                return
            body = screen_json(body, self.limits.max_json_depth)
            if isinstance(codec, RestServerCodec):
                codec = codec.for_body(body)
            operation, request = codec.read_request(body)
            if operation in SENDS:
                codec = codec_for_caller(codec, operation, request, headers, body)
            del body  # It may be large, and the call may take long.
            call.version = codec.version
            result = await self.dispatcher.perform(operation, request, call, lambda: self._base_url(exchange))
            if call.alias:
                codec.note_alias(call.alias)
            if isinstance(result, bytes):
                result = codec.write_result(result)
        except Disconnected:
            return
        except Exception as error:
            if request is None:
                self.dispatcher.record_refusal(error)
            await _send_error(exchange, codec, public_error(error))
            return
        extension_headers = _extension_headers(call) if call.activated else ()
        if isinstance(result, bytes):
            await exchange.respond(200, codec.media_type, result, extension_headers)
        else:
            await sse.serve(exchange, result, codec, self.keep_alive, extension_headers)

    async def _upload(self, exchange: Exchange) -> None:
        address = self.addresses.client_address(exchange.scope, exchange.headers)
        caller = await self.guard.admit(Request(exchange.headers, exchange.scope), address)
        library = await self._library()
        info = await uploads.store(exchange, library, caller.id, self.limits.request_timeout)
        await exchange.respond(201, JSON, encode(library.part_for(info, self._base_url(exchange))))

    async def _download(self, exchange: Exchange, file_id: str) -> None:
        """Nobody is authenticated here. The signed address is the credential, so that any client can fetch it."""
        library = await self._library()
        info = await downloads.find(exchange, library, file_id)
        await downloads.serve(exchange, library, info, self.limits.request_timeout)

    async def _library(self) -> Library:
        engine = await self.lifecycle.engine()
        if engine.library is None:
            raise MethodNotFoundError("This server keeps no files. Send them inline, or by a URL of your own.")
        if self.lifecycle.settings.role == "turns":
            raise UnavailableError(TURNS_ONLY_MESSAGE)
        return engine.library


def with_cors(app: App, origins: Sequence[str]) -> ASGIApp:
    """Wrap the app so that web pages of these origins may call it."""
    if not origins:
        return app
    from starlette.middleware.cors import CORSMiddleware

    return CORSMiddleware(
        app,
        allow_origins=[origin.rstrip("/") for origin in as_list(origins)],
        allow_methods=_CORS_METHODS,
        allow_headers=["*"],
        expose_headers=_CORS_EXPOSED_HEADERS,
    )


def _is_json(exchange: Exchange) -> bool:
    """Whether the body is declared as JSON.

    Any web page can make a browser post a form, plain text or an untyped body to any address, so those are refused.
    """
    content_type = exchange.headers.get("content-type", "")
    if content_type == "application/json":
        return True
    media_type = content_type.partition(";")[0].strip().lower()
    if not media_type:
        is_browsers_post = exchange.method == "POST" and "origin" in exchange.headers
        return not is_browsers_post
    return media_type == "application/json" or (media_type.startswith("application/") and media_type.endswith("+json"))


def _rest_media_type(headers: dict[str, str]) -> bytes:
    """Only a caller that names the protocol's own media type is answered with it."""
    names_it = "a2a+json" in headers.get("content-type", "") or "a2a+json" in headers.get("accept", "")
    return rest.MEDIA_TYPE if names_it else JSON


def _extension_headers(call: RequestInfo) -> Headers:
    name = b"x-a2a-extensions" if call.version == V03 else b"a2a-extensions"
    return [(name, ", ".join(call.activated).encode("latin-1"))]


async def _send_error(exchange: Exchange, codec: ServerCodec, error: A2AError) -> None:
    """Answer an operation with an error, in its binding's shape."""
    status, body = codec.write_error(error)
    if status == 200 and codec.version != V10 and exchange.headers.get("accept") == sse.MEDIA_TYPE.decode():
        # The older Python clients take any other answer to a streaming call for a broken stream.
        await exchange.respond(status, sse.MEDIA_TYPE, codec.write_error_event(error))
    else:
        await exchange.respond(status, codec.media_type, body, _headers_for(error))


async def _answering_errors(exchange: Exchange, answering: Awaitable[None]) -> None:
    """Run a route that belongs to no binding, and answer with its error if it raises one."""
    try:
        await answering
    except Disconnected:
        return
    except Exception as error:
        public = public_error(error)
        await _refuse(exchange, public._http_status, public, _headers_for(public))


def _headers_for(error: A2AError) -> Headers:
    headers = error_headers(error)
    if isinstance(error, TooSlowError):
        headers.append(("connection", "close"))
    return [(name.encode(), value.encode()) for name, value in headers]


async def _refuse_content_type(exchange: Exchange, codec: ServerCodec) -> None:
    content_type = quoted(exchange.headers.get("content-type", ""))
    error = ContentTypeNotSupportedError(f"Send the header Content-Type: application/json, not {content_type}")
    if isinstance(codec, RestServerCodec):
        await _refuse(exchange, 415, error)
    else:
        _, body = codec.write_error(error)
        await exchange.respond(200, codec.media_type, body)


async def _wrong_host(exchange: Exchange) -> None:
    message = f"This server does not go by {quoted(exchange.headers['host'])}. Set its public_url or allowed_hosts."
    await _refuse(exchange, 421, InvalidRequestError(message))


async def _wrong_method(exchange: Exchange, allowed: Sequence[str], hint: str = "") -> None:
    error = InvalidRequestError(f"This route takes {' or '.join(allowed)}. {hint}".strip())
    await _refuse(exchange, 405, error, [(b"allow", ", ".join(allowed).encode())])


async def _no_route(exchange: Exchange) -> None:
    message = f"There is no route {quoted(exchange.scope['path'])}. The card is at {exchange.prefix}{CARD_PATHS[0]}."
    await _refuse(exchange, 404, MethodNotFoundError(message))


async def _refuse(exchange: Exchange, status: int, error: A2AError, headers: Headers = ()) -> None:
    await exchange.respond(status, JSON, rest.write_status(error, status), headers)
