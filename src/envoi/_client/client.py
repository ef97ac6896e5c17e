"""The client."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import httpx2

from .._agents.agent import Agent
from .._auth import keys
from .._auth.keys import Key
from .._auth.signing import verify_with
from .._engine import idempotency
from .._files.sources import source_of
from .._protocol import requests as r
from .._protocol.cards import AgentCard
from .._protocol.content import Part
from .._protocol.errors import TaskNotCancelableError
from .._protocol.files import FileSource, Progress
from .._protocol.protojson import Model, validated
from .._protocol.stamps import new_id
from .._protocol.tasks import ENDS_TURN, TERMINAL, Task, TaskState
from .._server.server import Server
from .._server.tls import TLS
from .._wire import operations as op
from .._wire.webhook import derived_id
from .attempt import Attempt
from .choosing import Preferences
from .connection import Connection, new_http_client
from .content import Draft, Sendable, draft_of
from .credentials import CardAuth, Token
from .discovery import Discovery, locate
from .files import Files
from .following import Following, Listener
from .gate import Gate, Interceptor
from .inprocess import InProcessTransport
from .options import CallOptions, FollowOptions, SendOptions, listed, merged
from .origins import Trust
from .reply import Reply, Update
from .retrying import retrying
from .routing import Means, Router

if TYPE_CHECKING:
    from .conversation import Conversation

Target = str | os.PathLike[str] | AgentCard | dict[str, Any] | Agent | Server


class Client:
    """Calls one agent. Use it with `async with`, or call `close`. Durations are in seconds.

    Args:
        agent: A host, a base URL or a card's URL; a card or its file; or an Agent or Server in this process.
        card_path: Where the card is, below the base URL. By default the usual places are tried.
        endpoint: Call this address instead of the card's.
        stream_suffix: Added to the JSON-RPC path for streaming calls, as some gateways want.
        version: "1.0", "0.3" or "0.1", or several in order of preference. By default, the newest on offer.
        binding: "JSONRPC", "HTTP+JSON" or "GRPC", or several in order of preference. By default, the card's order.
        tls: Whom to trust, and a client certificate.
        api_key: It is put where the card asks for it.
        token: A bearer token, a function that gives one, or `envoi.auth.ClientCredentials`.
        auth: In place of those two, something that adds credentials to each request, on every binding.
        card_keys: Public keys, as PEM or JWKs. The card must be signed by one of them.
        allow_credentials_to: Origins that get `headers` and `auth` besides the one that you named, or "*".
        http_client: Your own httpx2 client, for proxies and the like. It is left open.
        interceptors: Functions, plain or async, that are given each request as a Call and may change it.
        listeners: Functions, plain or async, that are given an Update for each event that arrives.
        max_reply_bytes: The largest answer, or event of a stream, that is read.

    The rest can also be given to a call:
        headers, metadata, extensions: Sent with each request. A call's add to the client's.
        accepted_output_modes: The media types that you can take.
        timeout: How long a whole call may take, a stream or polling included, or None for no limit.
        connect_timeout: How long connecting may take.
        retries: How often a request that is safe to repeat is sent again. With 0, nothing is resumed either.
        resume_timeout: How long an agent may be unreachable while its task is followed.
        poll_interval: The pause between polls. By default it grows from 0.05 to 2 while nothing changes.
    """

    def __init__(
        self,
        agent: Target,
        *,
        card_path: str | None = None,
        endpoint: str | None = None,
        stream_suffix: str = "",
        version: str | Sequence[str] | None = None,
        binding: str | Sequence[str] | None = None,
        tls: TLS | None = None,
        api_key: str | None = None,
        token: Token | None = None,
        auth: httpx2.Auth | None = None,
        card_keys: Key | Sequence[Key] | None = None,
        allow_credentials_to: str | Sequence[str] = (),
        http_client: httpx2.AsyncClient | None = None,
        interceptors: Sequence[Interceptor] = (),
        listeners: Sequence[Listener] = (),
        max_reply_bytes: int = 512 * 1024 * 1024,
        headers: Mapping[str, str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        extensions: str | Sequence[str] = (),
        accepted_output_modes: str | Sequence[str] = (),
        timeout: float | None = 3600.0,
        connect_timeout: float = 5.0,
        retries: int = 2,
        resume_timeout: float = 30.0,
        poll_interval: float | None = None,
    ) -> None:
        defaults = SendOptions(
            headers=headers,
            metadata=metadata,
            extensions=extensions,
            accepted_output_modes=accepted_output_modes,
            timeout=timeout,
            connect_timeout=connect_timeout,
            retries=retries,
            resume_timeout=resume_timeout,
            poll_interval=poll_interval,
        )
        self._defaults = merged({}, defaults, SendOptions)
        self._preferences = Preferences.of(version, binding)
        self._card_path, self._endpoint, self._listeners = card_path, endpoint, list(listeners)
        self._own_server = Server(agent, public_extended_card=True) if isinstance(agent, Agent) else None
        self._server = server = agent if isinstance(agent, Server) else self._own_server
        found = f"http://localhost{server._app.base_path}" if server else locate(agent)
        url = found if isinstance(found, str) else ""
        self._card = found if isinstance(found, AgentCard) else None
        self._fetching: asyncio.Event | None = None
        self._router: Router | None = None

        trust = Trust(listed(allow_credentials_to))
        for named in [url, endpoint or "", *(each.url for each in (self._card or AgentCard()).supported_interfaces)]:
            trust.add(named)
        if api_key is not None or token is not None:
            if auth is not None:
                raise ValueError("Give either auth, or api_key and token")
            auth = CardAuth(api_key, token, trust)
        self._card_keys = None if card_keys is None else keys.all_imported(card_keys)
        if self._card is not None and self._card_keys is not None:
            verify_with(self._card, self._card_keys)
        if url and (given := httpx2.URL(url)).userinfo:
            auth, url = auth or httpx2.BasicAuth(given.username, given.password), str(given.copy_with(userinfo=b""))
        if not isinstance(tls, TLS | None):
            raise TypeError(f"tls must be an envoi.TLS, not {tls!r}")
        if tls is not None and http_client is not None and binding not in (op.GRPC, [op.GRPC]):
            raise ValueError("tls does not apply to your own http_client. Give that a `verify` instead.")
        self._owns_http = http_client is None or server is not None
        if server is not None:
            http_client = httpx2.AsyncClient(transport=InProcessTransport(server), trust_env=False)
        connection = Connection(http_client or new_http_client(tls), auth, max_reply_bytes)
        suffix = stream_suffix.strip("/") and "/" + stream_suffix.strip("/")
        self._means = Means(
            connection, Gate(interceptors, has_auth=connection.auth is not None), trust, tls, suffix, url
        )
        self._files = Files(self._means, server, self._routes)

    async def __aenter__(self) -> Self:
        # A lifespan's error is then raised here, and not hidden behind the first request's.
        if self._own_server is not None and self._own_server.agent._lifespan is not None:
            await self._own_server._lifecycle.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._router is not None:
            await self._router.close()
        if self._owns_http:
            await self._means.connection.http.aclose()
        if self._own_server is not None:
            await self._own_server.stop()

    async def card(self, **options: Unpack[CallOptions]) -> AgentCard:
        """The agent's card, which is fetched once."""
        return await self._known_card(self._attempt(options))

    async def extended_card(self, **options: Unpack[CallOptions]) -> AgentCard:
        attempt = self._attempt(options)
        card: AgentCard = await self._call(op.EXTENDED_CARD, r.GetExtendedAgentCardRequest(), attempt)
        if self._card_keys is not None:
            with attempt.translating(self._means.named_url):
                verify_with(card, self._card_keys)
        return card

    async def send(
        self,
        *content: Sendable,
        task_id: str = "",
        context_id: str = "",
        wait: bool = True,
        **options: Unpack[SendOptions],
    ) -> Reply:
        """Send text, data, Paths (files) and Parts, or one Message, and return the turn's outcome.

        `skill` picks one of the agent's, whose arguments are then the data. `task_id` answers a task that waits for
        input. Without `wait`, the task is returned as soon as it exists. A file that does not fit is uploaded.
        """
        following, request = await self._prepare(draft_of(content, task_id, context_id, options.get("skill")), options)
        assert request.configuration is not None
        request.configuration.return_immediately = not wait or not following.until <= ENDS_TURN
        return await following.outcome(following.sent(request, wait=wait))

    async def stream(
        self, *content: Sendable, task_id: str = "", context_id: str = "", **options: Unpack[SendOptions]
    ) -> AsyncGenerator[Update, None]:
        """As `send`, but yield each event until the turn ends. A stream that is cut goes on where it was."""
        following, request = await self._prepare(draft_of(content, task_id, context_id, options.get("skill")), options)
        async with contextlib.aclosing(following.updates(following.streamed(request))) as updates:
            async for update in updates:
                yield update

    async def subscribe(self, task_id: str, **options: Unpack[FollowOptions]) -> AsyncGenerator[Update, None]:
        """Yield the task as it stands and then every event, through all its turns, until it has ended."""
        attempt = self._attempt(options, FollowOptions)
        following = await self._following(attempt, Reply(), _until(attempt, TERMINAL))
        async with contextlib.aclosing(following.updates(following.subscribed(task_id))) as updates:
            async for update in updates:
                yield update

    async def wait(self, task: str | Task | Reply, **options: Unpack[FollowOptions]) -> Reply:
        """Poll until a task has ended or needs input. Pass the Reply of a `send` to get only that turn's output."""
        attempt = self._attempt(options, FollowOptions)
        until = _until(attempt, ENDS_TURN)
        reply = Reply(closes_at=until)
        if isinstance(task, Reply):
            if task.task is None:
                return task
            reply, task = Reply(task._before, task._stale, until), task.task
        following = await self._following(attempt, reply, until)
        return await following.outcome(following.awaited(task if isinstance(task, str) else task.id))

    def conversation(self, context_id: str = "", task_id: str = "") -> "Conversation":
        """The same `send` and `stream`, with the ids carried from turn to turn. It takes what `save` gave."""
        from .conversation import Conversation

        return Conversation(self, context_id, task_id)

    async def upload(
        self,
        source: FileSource,
        *,
        name: str = "",
        media_type: str = "",
        progress: Progress | None = None,
        **options: Unpack[CallOptions],
    ) -> Part:
        """Upload a file, and return the Part to send. If the agent takes no uploads, the Part holds the bytes.

        Args:
            source: A path, bytes, an open file, or an async or plain iterator of bytes.
            name, media_type: By default the path's name, and a guess from the name.
            progress: A function of the bytes sent so far, and of their total or None.
        """
        described = source_of(source, name, media_type)
        return await (await self._files.uploads(self._attempt(options))).part_for(described, progress=progress)

    async def download(
        self,
        part: Part,
        path: str | os.PathLike[str] = ".",
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
        **options: Unpack[CallOptions],
    ) -> Path:
        """Write a file part to `path` as `Part.save` does, fetching it if it is a URL, and return where it went.

        Credentials go only to the agent's own origin. `progress` is as for `upload`.
        """
        return await self._files.download(part, path, overwrite, progress, self._attempt(options))

    async def get_task(
        self, task_id: str, *, history_length: int | None = None, **options: Unpack[CallOptions]
    ) -> Task:
        request = r.GetTaskRequest(id=task_id, history_length=history_length)
        task: Task = await self._call(op.GET, request, self._attempt(options))
        return task

    async def cancel_task(self, task_id: str, **options: Unpack[CallOptions]) -> Task:
        attempt = self._attempt(options)
        try:
            task: Task = await self._call(
                op.CANCEL, r.CancelTaskRequest(id=task_id, metadata=attempt.metadata), attempt
            )
        except TaskNotCancelableError:
            if not attempt.retried:  # else an earlier try may have got through
                raise
            task = await self._call(op.GET, r.GetTaskRequest(id=task_id), attempt)
            if task.status.state is not TaskState.CANCELED:
                raise
        return task

    async def list_tasks(
        self,
        *,
        context_id: str = "",
        state: TaskState | None = None,
        updated_after: datetime | None = None,
        include_artifacts: bool = False,
        history_length: int | None = None,
        page_size: int | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncGenerator[Task, None]:
        """Yield every matching task, the most recently updated first, fetching pages as needed."""
        request = r.ListTasksRequest(
            context_id=context_id,
            status=state or TaskState.UNSPECIFIED,
            status_timestamp_after=updated_after,
            include_artifacts=include_artifacts or None,
            history_length=history_length,
            page_size=page_size,
        )
        async for page in self._pages(op.LIST, request, options):
            for task in page.tasks:
                yield task

    async def create_webhook(
        self, task_id: str, webhook: str | r.TaskPushNotificationConfig, **options: Unpack[CallOptions]
    ) -> r.TaskPushNotificationConfig:
        """Have the task's later events posted to a URL. A config also gives a token, credentials or an id."""
        config = _config(webhook)
        config.task_id = task_id
        created: r.TaskPushNotificationConfig = await self._call(op.CREATE_WEBHOOK, config, self._attempt(options))
        return created

    async def get_webhook(
        self, task_id: str, webhook_id: str, **options: Unpack[CallOptions]
    ) -> r.TaskPushNotificationConfig:
        request = r.GetTaskPushNotificationConfigRequest(task_id=task_id, id=webhook_id)
        config: r.TaskPushNotificationConfig = await self._call(op.GET_WEBHOOK, request, self._attempt(options))
        return config

    async def list_webhooks(self, task_id: str, **options: Unpack[CallOptions]) -> list[r.TaskPushNotificationConfig]:
        pages = self._pages(op.LIST_WEBHOOKS, r.ListTaskPushNotificationConfigsRequest(task_id=task_id), options)
        return [config async for page in pages for config in page.configs]

    async def delete_webhook(self, task_id: str, webhook_id: str, **options: Unpack[CallOptions]) -> None:
        request = r.DeleteTaskPushNotificationConfigRequest(task_id=task_id, id=webhook_id)
        await self._call(op.DELETE_WEBHOOK, request, self._attempt(options))

    def _attempt(self, options: Mapping[str, Any], allowed: type = CallOptions) -> Attempt:
        return Attempt(merged(self._defaults, options, allowed) if options else self._defaults)

    async def _known_card(self, attempt: Attempt) -> AgentCard:
        means = self._means
        if self._fetching is not None:  # if that fails, each caller tries for itself
            with attempt.translating(means.named_url):
                async with asyncio.timeout_at(attempt.deadline):
                    await self._fetching.wait()
        if self._card is None:
            discovery = Discovery(
                means.connection, means.gate, means.trust, self._preferences.versions[0], self._card_keys
            )
            self._fetching = over = asyncio.Event()
            try:
                self._card = await retrying(
                    lambda: discovery.fetch(means.named_url, self._card_path, attempt), attempt, is_send=False
                )
            finally:
                self._fetching = None
                over.set()
        return self._card

    async def _routes(self, attempt: Attempt) -> Router:
        if self._router is None:
            card, url = await self._known_card(attempt), self._means.named_url
            with attempt.translating(url):
                if self._server:  # the card's addresses may be those of a proxy in production
                    chosen = self._preferences.choose(self._server._cards.http_interfaces(url))
                elif self._endpoint:
                    chosen = self._preferences.redirected(card.supported_interfaces, self._endpoint)
                else:
                    chosen = self._preferences.choose(card.supported_interfaces)
            if isinstance(auth := self._means.connection.auth, CardAuth):
                auth.card = card
            self._router = self._router or Router(card, chosen, self._means)
        return self._router

    async def _following(self, attempt: Attempt, reply: Reply, until: Collection[TaskState]) -> Following:
        return Following(self._router or await self._routes(attempt), attempt, reply, until, self._listeners)

    async def _call(self, operation: op.Operation, request: Model, attempt: Attempt) -> Any:
        return await (await self._routes(attempt)).call(operation, request, attempt)

    async def _pages(self, operation: op.Operation, request: Any, options: CallOptions) -> AsyncGenerator[Any, None]:
        seen = {""}
        while True:
            page = await self._call(operation, request, self._attempt(options))
            yield page
            if page.next_page_token in seen:  # also ends the pages of a server that goes in circles
                return
            seen.add(page.next_page_token)
            request.page_token = page.next_page_token

    async def _prepare(
        self, draft: Draft, given: SendOptions, *, first_try: bool = False
    ) -> tuple[Following, r.SendMessageRequest]:
        attempt, message = self._attempt(given, SendOptions), draft.message
        options, until = attempt.options, _until(attempt, ENDS_TURN)
        configuration = r.SendMessageConfiguration(
            accepted_output_modes=listed(options.get("accepted_output_modes")),
            history_length=options.get("history_length"),
            task_push_notification_config=_config(webhook) if (webhook := options.get("webhook")) else None,
        )
        request = r.SendMessageRequest(message=message, configuration=configuration, metadata=attempt.metadata)
        users_key = options.get("idempotency_key")
        users_key = attempt.headers.pop("idempotency-key", None) if users_key is None else users_key
        if users_key is not None and not users_key.strip():
            raise ValueError("idempotency_key must not be empty")
        router = self._router or await self._routes(attempt)
        attempt.repeatable = idempotency.is_declared_on(router.card)
        attempt.key = users_key or (
            idempotency.RETRY_PREFIX + new_id() if attempt.repeatable and options["retries"] else ""
        )
        if draft.unread or any(part.raw for part in message.parts):
            await (await self._files.uploads(attempt)).complete(draft, users_key)
        reply = Reply(closes_at=until)
        if message.task_id:
            # The protocol does not say which turn made an artifact, so note what is there already.
            attempt.task_id = message.task_id
            before: Task = await router.call(op.GET, r.GetTaskRequest(id=message.task_id), attempt)
            message.context_id = message.context_id or before.context_id
            # Otherwise only a repeat can succeed, whose output is there already. And a repeat may end where it began.
            if before.status.state.is_interrupted:
                reply = Reply(before, None if users_key and not first_try else before.status, until)
            else:
                attempt.task_id = ""
        return await self._following(attempt, reply, until), request


def _until(attempt: Attempt, default: frozenset[TaskState]) -> frozenset[TaskState]:
    given = attempt.options.get("until")
    return default if given is None else TERMINAL.union(map(TaskState, listed(given)))


def _config(webhook: str | r.TaskPushNotificationConfig) -> r.TaskPushNotificationConfig:
    config = r.TaskPushNotificationConfig(url=webhook) if isinstance(webhook, str) else validated(webhook, "webhook")
    config.id = config.id or derived_id(config)  # before 1.0, each config without one would replace the last
    return config
