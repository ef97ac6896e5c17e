"""`Server`: it checks the settings, puts the parts of this package together, and starts and stops them."""

import asyncio
import contextlib
import dataclasses
import functools
import os
from collections.abc import AsyncIterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from .. import _extras
from .._admin.admin import Admin
from .._agents.agent import Agent
from .._auth.keys import Key
from .._auth.vault import Vault
from .._engine.permissions import Permissions
from .._engine.settings import FileSettings, Settings, check_positive
from .._engine.targets import AddressPolicy
from .._files.blobs import ObjectStore
from .._logs import logger
from .._protocol.cards import AgentCard
from .._protocol.content import Message
from .._protocol.conversion import Content
from .._protocol.errors import TaskNotFoundError
from .._protocol.tasks import Task
from .._protocol.values import MAX_JSON_DEPTH
from .._stores.custom.protocol import TaskStore
from .._stores.urls import store_for
from .._wire.versions import V10, parse_versions
from .addresses import Addresses, is_loopback
from .admin import ServerAdmin
from .app import App, with_cors
from .asgi import Receive, Scope, Send, serve_lifespan
from .cards import Cards, is_grpc_address
from .children import ChildAddresses, ChildGuard, Children
from .dispatch import Dispatcher
from .guard import Auth, Guard
from .lifecycle import Lifecycle
from .options import RequestLimits
from .ports import Ports, bind, reachable_at
from .process import run_until_signalled
from .signals import on_stop_signal
from .tls import TLS

if TYPE_CHECKING:  # Starlette and uvicorn are loaded when first needed, to keep `import envoi` quick.
    from starlette.requests import Request
    from starlette.responses import Response

    from .grpc import GrpcListener
    from .listener import Listener


class Server:
    """An ASGI app that serves one agent, in every version of A2A and on every binding.

    Run it with `run`, with `start` and `stop`, or with `envoi serve`, or mount it in FastAPI or Starlette. The settings
    are grouped by topic below. Durations are in seconds, and a refusal names the setting behind it.

    Example:
        ```python
        import envoi


        @envoi.agent
        async def echo(ctx: envoi.Context) -> str:
            return ctx.text


        server = envoi.Server(echo, store="sqlite:///tasks.db", auth=envoi.auth.Bearer({"s3cret": "ada"}))
        ```

    Args: What is served
        agent: The agent.
        versions: The versions of A2A to speak: "1.0", "0.3" and "0.1", or some of them.
        continue_finished: A message to a finished task starts a new one in its context, instead of being refused.
        debug: Log every request, with secrets masked.

    Args: Where tasks are kept
        store: `sqlite:///path`, `postgresql://user@host/database`, `file:///folder`, your own `TaskStore`, or
            `memory:`. With None it is memory, except under `envoi serve`, which uses SQLite.
        namespace: Keeps this agent's tasks apart from others' in one store. By default it is the agent's name.
        keep_finished: How long a task is kept after it has ended, or None for ever.
        keep_waiting: How long a task may wait for input before it is deleted, or None for ever.
        max_tasks_in_memory: How many finished or waiting tasks the memory store keeps.

    Args: Addresses
        base_path: A prefix for every route.
        rpc_path: Where JSON-RPC is served, below `base_path`.
        public_url: The address of `base_path` as callers see it. By default the card follows each request.
        grpc_public_url: The gRPC port as callers see it, as `host:port`.
        trusted_proxies: The addresses and networks whose Forwarded and X-Forwarded headers are believed, or "*".
        allowed_hosts: Further names that the Host header may have. It is checked if any are given, and on loopback.
        cors_origins: The web pages that may call, by origin, or "*".

    Args: Security
        auth: How callers are authenticated: a scheme from `envoi.auth`, a function of a request, or a list of those.
            Without it, all callers are one and can read each other's tasks.
        tls: The certificate for `run` and `start`, on every binding.
        signing_key: A private key, as PEM or a JWK, with which the card is signed. It needs a `public_url`.
        public_extended_card: Give out the extended card without `auth`, as when a gateway in front checks callers.
        encryption_key: Encrypts webhook configs and passed tokens in the store. Of several, the first is current.
        pass_token: Give handlers the caller's credential, as `ctx.caller.token`. It needs an `encryption_key`.

    Args: Running turns
        role: On a shared store, "requests" runs no handlers, and "turns" answers only health checks and the card.
        max_running_turns: How many handlers run at once.
        max_waiting_turns: How many more turns may queue before callers who have their share of the queue are refused.
        turn_timeout: How long one attempt at a turn may run before its task fails, or None for no limit.
        max_output_bytes: The size at which a task fails instead of growing.

    Args: Crashes, stops and repeats
        lease: How long after a process has died others take up its tasks. One that only stands still may get five.
        grace_period: How long running turns get to finish when the server stops.
        cleanup_timeout: The limit for each cancel hook, for a handler that outlasts its turn, and for a lifespan's end.
        dedupe_messages: Treat `messageId` as an idempotency key when there is no `Idempotency-Key` header.

    Args: Requests and streams
        max_body_bytes: The largest request.
        max_parts: How many parts a message may have.
        max_json_depth: The deepest nesting in a request, in output and in `ctx.state`, from 8 to 256.
        request_timeout: How long a request's head, and then its body, may take to arrive, and a reader may stall.
        max_requests_per_minute: The limit for each caller or, without `auth`, each address. With None there is none.
        max_open_streams: How many streams may be open.
        keep_alive: How long a stream may be silent before it is sent a comment.

    Args: Webhooks
        allow_webhooks_to: The private hosts and networks that webhooks may go to.
        webhook_timeout: How long a webhook may take to answer.
        webhook_retry_period: How long a webhook may fail before its waiting events are given up on.
        max_webhooks_per_task: How many push notification configs a task may have.

    Args: Large files
        files: Where they are kept: a folder, a URL such as `s3://bucket/prefix`, or an obstore store.
        max_file_bytes: The largest file that may be uploaded, saved or fetched.
        max_unused_upload_bytes: How much a caller may have uploaded that no message has used yet.
        keep_uploads: How long such an upload is kept.
        file_url_lifetime: How long a file's URL works, counted from the answer that gave it.
        allow_files_from: The private hosts and networks that `ctx.read_file` may reach. By default they are those of
            `allow_webhooks_to`.
    """

    def __init__(
        self,
        agent: Agent,
        store: str | TaskStore | None = None,
        *,
        auth: Auth | None = None,
        namespace: str | None = None,
        role: Literal["both", "requests", "turns"] = "both",
        base_path: str = "",
        rpc_path: str = "/",
        public_url: str | None = None,
        grpc_public_url: str | None = None,
        tls: TLS | None = None,
        trusted_proxies: Sequence[str] = (),
        allowed_hosts: Sequence[str] = (),
        cors_origins: Sequence[str] = (),
        signing_key: Key | None = None,
        public_extended_card: bool = False,
        encryption_key: str | Sequence[str] | None = None,
        pass_token: bool = False,
        debug: bool = False,
        versions: str | Sequence[str] = ("1.0", "0.3", "0.1"),
        continue_finished: bool = False,
        keep_alive: float = 15.0,
        max_body_bytes: int = 32 * 1024 * 1024,
        request_timeout: float = 60.0,
        max_requests_per_minute: float | None = None,
        max_parts: int = 1000,
        max_open_streams: int = 50_000,
        max_json_depth: int = 100,
        max_output_bytes: int = 256 * 1024 * 1024,
        max_running_turns: int = 10_000,
        max_waiting_turns: int = 10_000,
        max_tasks_in_memory: int = 100_000,
        keep_finished: float | None = 30 * 86_400.0,
        keep_waiting: float | None = 90 * 86_400.0,
        turn_timeout: float | None = None,
        cleanup_timeout: float = 10.0,
        grace_period: float = 5.0,
        lease: float = 10.0,
        dedupe_messages: bool = False,
        allow_webhooks_to: Sequence[str] = (),
        webhook_timeout: float = 10.0,
        webhook_retry_period: float = 86_400.0,
        max_webhooks_per_task: int = 10,
        files: str | os.PathLike[str] | ObjectStore | None = None,
        max_file_bytes: int = 5_000_000_000,
        max_unused_upload_bytes: int = 10_000_000_000,
        keep_uploads: float = 86_400.0,
        file_url_lifetime: float = 3600.0,
        allow_files_from: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(
                "Server takes an Agent. Decorate a function with @envoi.agent, "
                "or wrap an executor in envoi.Agent(executor, card=...)."
            )
        if not 8 <= max_json_depth <= MAX_JSON_DEPTH:
            raise ValueError(f"max_json_depth must be from 8 to {MAX_JSON_DEPTH}, not {max_json_depth!r}")
        if tls is not None and not getattr(tls, "cert", None):
            raise ValueError("A server's tls must be an envoi.TLS with a cert and a key")
        if grpc_public_url is not None and not is_grpc_address(grpc_public_url):
            raise ValueError(f"grpc_public_url must be host:port, not {grpc_public_url!r}")
        if pass_token and encryption_key is None:
            raise ValueError("pass_token needs an encryption_key, since the token is stored with its turn")
        if signing_key is not None and not (public_url or agent.card.supported_interfaces):
            raise ValueError("signing_key needs a public_url, or callers could have any address signed")
        check_positive(keep_alive=keep_alive, max_body_bytes=max_body_bytes)
        if max_requests_per_minute is not None:
            check_positive(max_requests_per_minute=max_requests_per_minute)

        guard = Guard(auth, max_requests_per_minute)
        namespace = agent.card.name if namespace is None else namespace
        webhook_targets = AddressPolicy(allow_webhooks_to, "allow_webhooks_to")
        file_targets = webhook_targets
        if allow_files_from is not None:
            file_targets = AddressPolicy(allow_files_from, "allow_files_from")
        file_settings = FileSettings(
            namespace=namespace,
            targets=file_targets,
            max_file_bytes=max_file_bytes,
            max_unused_upload_bytes=max_unused_upload_bytes,
            keep_uploads=keep_uploads,
            file_url_lifetime=file_url_lifetime,
        ).kept_in(files)
        settings = Settings(
            max_parts=max_parts,
            max_open_streams=max_open_streams,
            request_timeout=request_timeout,
            pass_token=pass_token,
            vault=Vault(encryption_key),
            secret_headers=_api_key_names(guard.declared_on(agent.card)),
            schemes_for=guard.schemes_for,
            namespace=namespace,
            role=role,
            max_json_depth=max_json_depth,
            max_output_bytes=max_output_bytes,
            max_running_turns=max_running_turns,
            max_waiting_turns=max_waiting_turns,
            max_tasks_in_memory=max_tasks_in_memory,
            keep_finished=keep_finished,
            keep_waiting=keep_waiting,
            turn_timeout=turn_timeout,
            cleanup_timeout=cleanup_timeout,
            grace_period=grace_period,
            lease=lease,
            dedupe_messages=dedupe_messages,
            continue_finished=continue_finished,
            webhook_targets=webhook_targets,
            webhook_timeout=webhook_timeout,
            webhook_retry_period=webhook_retry_period,
            max_webhooks_per_task=max_webhooks_per_task,
            files=file_settings,
        )

        self.agent = agent
        """The agent that is served."""
        self._store_is_default = store is None
        own_store = store_for(store)
        children = Children(own_store, namespace, self._make_child)
        self._lifecycle = Lifecycle(agent, own_store, settings, children)
        self._admin = ServerAdmin(self._lifecycle)
        self._tls = tls
        offered_versions = parse_versions(versions, "versions")
        knows_callers = bool(guard.schemes or (tls and tls.ca))
        limits = RequestLimits(
            max_body_bytes=max_body_bytes, max_json_depth=max_json_depth, request_timeout=request_timeout
        )
        self._cards = Cards(
            self._lifecycle,
            offered_versions,
            _normalize_path(rpc_path),
            grpc_public_url,
            guard,
            limits,
            signing_key,
            withholds_extended=not (knows_callers or public_extended_card),
        )
        self._app = App(
            lifecycle=self._lifecycle,
            dispatcher=Dispatcher(self._lifecycle, self._cards, debug=debug),
            cards=self._cards,
            guard=guard,
            addresses=Addresses(public_url, trusted_proxies, allowed_hosts),
            limits=limits,
            versions=offered_versions,
            base_path=_normalize_path(base_path),
            rpc_path=_normalize_path(rpc_path),
            keep_alive=keep_alive,
        )
        self._http = with_cors(self._app, cors_origins)
        self._listeners: list[Listener | GrpcListener] = []
        self._url = ""
        self._has_console = False  # `envoi serve` may add one.

    @property
    def url(self) -> str:
        """Where this server listens, once started."""
        if not self._url:
            raise RuntimeError("The server has no URL until it is started")
        return self._url

    @property
    def admin(self) -> Admin:
        """An `Admin` for this server's tasks and files, on any store. It needs no `async with`."""
        return self._admin

    def run(
        self, *, host: str = "127.0.0.1", port: int | Literal["PORT"] | None = "PORT", grpc_port: int | None = None
    ) -> None:
        """Serve until SIGINT or SIGTERM, and then stop gracefully.

        It treats the process as its own: it makes the event loop, sets up logging if nothing else has, and tunes the
        garbage collector and the interpreter's switch interval. Inside a running event loop, use `start`.

        Args:
            host: The address to listen on. "0.0.0.0" is every address of this machine.
            port: The port for HTTP, or None for no HTTP. By default it is the variable `PORT`, or else 8000.
            grpc_port: Serve gRPC too, on this port. That needs the `grpc` extra.

        Raises:
            OSError: A port is taken.
            StoreError: The store cannot be opened.
        """
        if asyncio._get_running_loop() is not None:
            raise RuntimeError("An event loop is already running here. Use `await server.start()`.")
        number = int(os.environ.get("PORT") or 8000) if port == "PORT" else port
        with contextlib.closing(bind(host, number, grpc_port)) as ports:
            run_until_signalled(self, ports)

    async def start(self, *, host: str = "127.0.0.1", port: int | None = 8000, grpc_port: int | None = None) -> str:
        """Serve in the background, on the running event loop, until `stop`.

        Args:
            host: The address to listen on.
            port: The port for HTTP. 0 picks a free one, and None serves only gRPC, as a mounted server may want.
            grpc_port: Serve gRPC too, on this port. That needs the `grpc` extra.

        Returns:
            The server's URL or, if it serves only gRPC, its `host:port`.

        Raises:
            OSError: A port is taken.
            StoreError: The store cannot be opened.
        """
        if self._listeners:
            raise RuntimeError(f"The server is already listening on {self._url}")
        await self._start_on(bind(host, port, grpc_port))
        return self._url

    async def stop(self) -> None:
        """Take no new work, give running turns `grace_period` to finish, and close the store."""
        listeners = self._listeners
        self._listeners = []
        for listener in listeners:
            listener.stop_accepting()
        try:
            await self._lifecycle.stop()
            await self._lifecycle.children.stop()
            await self._admin._close()
        finally:
            await asyncio.gather(*(listener.close() for listener in listeners))

    @contextlib.asynccontextmanager
    async def lifespan(self, app: object = None) -> AsyncIterator[None]:
        """Start with a host app and stop gracefully with it, as in `FastAPI(lifespan=server.lifespan)`.

        It listens on no port. For several servers, enter each with `async with` in a lifespan of your own.

        Args:
            app: The host app, which FastAPI and Starlette pass. It is not used.
        """
        with on_stop_signal(self._lifecycle.cancel_start, share=True):
            await self._lifecycle.start()
        stopping = []
        try:
            # A host waits for open streams before it ends its lifespan, so they must end on the signal itself.
            with on_stop_signal(lambda: stopping.append(asyncio.ensure_future(self.stop())), share=True):
                yield
        finally:
            await asyncio.gather(self.stop(), *stopping)

    async def handle(self, request: "Request", path: str | None = None) -> "Response":
        """Answer a request from a host's own FastAPI or Starlette route. Return the result from that route.

        Args:
            request: The route's request. The route may have read its body.
            path: The part of the request's path that belongs to this server. By default it is recognised by its ending,
                and a path that ends in none of the server's routes is taken for JSON-RPC.
        """
        from .delegated_response import DelegatedResponse

        whole = request.scope["path"].rstrip("/")
        own = self._app.own_path(request.scope) if path is None else _normalize_path(path)
        return DelegatedResponse(request, functools.partial(self._app.route, whole.removesuffix(own), own))

    async def resume(self, task_id: str, message: Content | Message | None = None) -> Task:
        """Start the next turn of a task that waits for input or authorization, as after an OAuth callback.

        The turn has the caller, headers and metadata of the one before it.

        Args:
            task_id: The task, which may be any caller's.
            message: What the handler gets as `ctx.message`. It may be left out.

        Returns:
            The task, once its new turn is committed.
        """
        engine = await self._lifecycle.engine()
        return await engine.sending.resume(task_id, message)

    async def signal(self, task_id: str, name: str, value: Any = None) -> None:
        """Give a value to the task's `ctx.wait_for(name)`, now or when it gets there. Returns once that is committed.

        Args:
            task_id: Any task of this agent or of an Agent that it calls, on any replica. If an operator has retried it,
                the signal goes to its retry.
            name: What the handler waits for.
            value: JSON, or a dataclass, msgspec or Pydantic object, of up to 1 MiB.

        Raises:
            TaskNotFoundError: There is no such task.
            UnsupportedOperationError: The task has ended.
        """
        try:
            await self._signal_own_task(task_id, name, value)
        except TaskNotFoundError:
            for child in await self._lifecycle.children.with_work():
                with contextlib.suppress(TaskNotFoundError):
                    return await child._signal_own_task(task_id, name, value)
            raise

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._http(scope, receive, send)
        elif scope["type"] == "lifespan":
            await serve_lifespan(self.lifespan(), receive, send)
        else:
            await send({"type": "websocket.close"})

    async def _signal_own_task(self, task_id: str, name: str, value: Any) -> None:
        engine = await self._lifecycle.engine()
        await engine.appending.signal(task_id, name, value)

    def _make_child(self, agent: Agent, namespace: str) -> "Server":
        """Make a server with this one's settings and store, for an agent that a handler calls."""
        parent = self._lifecycle
        limits = self._app.limits
        child = Server(agent, max_body_bytes=limits.max_body_bytes, max_json_depth=limits.max_json_depth)
        # A child must take its parent's requests, even in a process that takes no others.
        role = "both" if parent.settings.role == "turns" else parent.settings.role
        settings = dataclasses.replace(parent.settings, namespace=namespace, role=role, schemes_for=None)
        child._lifecycle.settings = settings
        child._lifecycle.store = parent.store.sibling()
        child._lifecycle.children = parent.children
        child._app.guard = ChildGuard()
        child._app.addresses = ChildAddresses()
        return child

    def _url_on(self, ports: Ports) -> str:
        if ports.http is not None:
            return f"{'https' if self._tls else 'http'}://{reachable_at(ports.http)}{self._app.base_path}"
        assert ports.grpc is not None
        return reachable_at(ports.grpc)

    async def _start_on(self, ports: Ports) -> None:
        """Start the engine, and then listen on sockets that are bound already."""
        url = self._url_on(ports)
        host = next(sock for sock in ports if sock is not None).getsockname()[0]
        if is_loopback(host):
            self._app.addresses.checks_host = True
        self._warn_about_auth(host)
        try:
            await self._lifecycle.start()
            if ports.grpc is not None:
                with ports.grpc:
                    await self._listen_for_grpc(*ports.grpc.getsockname()[:2], url=url)
            if ports.http is not None:
                from .listener import Listener

                listener = Listener(self._http, self._tls, self._app.limits.request_timeout)
                await listener.listen(ports.http)
                self._listeners.append(listener)
        except BaseException:
            ports.close()
            await self.stop()
            raise
        self._url = url

    def _warn_about_auth(self, host: str) -> None:
        if self._app.guard.schemes:
            return
        checks_certificates = self._tls is not None and self._tls.ca
        if self.agent.card.security_requirements:
            logger.warning("The card asks for credentials, but this server checks none. Give it an `auth`.")
        elif not is_loopback(host) and not checks_certificates:
            logger.warning("Listening on %s with no `auth`: anyone who can connect can use and read every task", host)
        if Permissions(self.agent, None).guards_any:
            logger.warning("Nobody can use the skills that ask for scopes or credentials. Give the server an `auth`.")
        if self._cards.withholds_extended and self.agent.extended_card is not None:
            logger.warning("Nobody can get the extended card. Give the server an `auth`, or set public_extended_card.")

    async def _listen_for_grpc(self, host: str, port: int, *, url: str) -> None:
        app = self._app
        if V10 not in app.versions:
            raise ValueError("gRPC is served in A2A 1.0 only, which is not among this server's versions")
        if self._lifecycle.settings.files.blobs and "://" not in (app.addresses.public_url or url):
            raise ValueError("Files are served over HTTP, so a server with `files` needs a port or a public_url")
        _extras.require("grpc")
        from .grpc import GrpcListener

        listener = GrpcListener(app.dispatcher, app.guard, self._cards, app.limits, self._tls)
        await listener.listen(host, port, app.addresses.public_url or url)
        self._listeners.append(listener)


def _api_key_names(card: AgentCard) -> frozenset[str]:
    """Return the names under which the card asks for API keys. Headers with those names are never stored or logged."""
    api_keys = [scheme.api_key_security_scheme for scheme in card.security_schemes.values()]
    return frozenset(api_key.name.lower() for api_key in api_keys if api_key)


def _normalize_path(path: str) -> str:
    """Give a path a slash in front and none behind, so that the root is the empty string."""
    return ("/" + path.strip("/")).rstrip("/")
