"""The client."""

import asyncio
import contextlib
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

import httpx2

from .._agents.agent import Agent
from .._agents.card import is_http_url
from .._protocol import requests as r
from .._protocol.cards import AgentCard
from .._protocol.content import Message
from .._protocol.errors import InvalidResponseError, TransportError
from .._protocol.protojson import Model, validated
from .._protocol.tasks import ENDS_TURN, TERMINAL, Task, TaskState
from .._protocol.values import to_json_value
from .._server.server import Server
from .._server.tls import TLS
from .._wire import operations as op
from .._wire.webhook import derived_id
from .attempt import Attempt
from .choosing import Preferences
from .content import Sendable, message_of
from .discovery import fetch_card
from .http import Connection
from .inprocess import InProcessTransport
from .reply import Reply, Update
from .routing import Router

if TYPE_CHECKING:
    from .conversation import Conversation

_FIRST_POLL_SECONDS, _SLOWEST_POLL_SECONDS = 0.02, 2.0


class CallOptions(TypedDict, total=False):
    """What every call takes."""

    headers: Mapping[str, str]
    extensions: Sequence[str]
    timeout: float | None


class SendOptions(CallOptions, total=False):
    """What `send` and `stream` take besides."""

    metadata: dict[str, Any]
    accepted_output_modes: Sequence[str]
    history_length: int
    webhook: str | r.TaskPushNotificationConfig
    idempotency_key: str


class Client:
    """Calls one agent. Use it with `async with`, or call `close`.

    Args:
        agent: A base URL, a card's URL or an AgentCard; or an Agent or Server, to call it in this process.
        binding: "JSONRPC", "HTTP+JSON" or "GRPC", or several in order of preference. By default, the card's order.
        version: "1.0", "0.3" or "0.1", or several in order of preference. By default, the newest on offer.
        tls: Whom to trust, and a client certificate.
        headers: Sent with every request.
        extensions: URIs of the extensions to ask for.
        timeout: Seconds that a whole call may take, a stream included, or None for no limit.
        max_reply_bytes: The largest answer, or event of a stream, that is read.
        http_client: Your own httpx2 client, for proxies, TLS or auth. It is left open.

    Every call also takes `headers`, `extensions` and `timeout`.
    """

    def __init__(
        self,
        agent: str | AgentCard | Agent | Server,
        *,
        binding: str | Sequence[str] | None = None,
        version: str | Sequence[str] | None = None,
        tls: TLS | None = None,
        headers: Mapping[str, str] | None = None,
        extensions: Sequence[str] = (),
        timeout: float | None = 3600.0,
        max_reply_bytes: int = 512 * 1024 * 1024,
        http_client: httpx2.AsyncClient | None = None,
    ) -> None:
        self._preferences = Preferences.of(version, binding)
        self._tls = tls
        self._defaults: CallOptions = {"headers": dict(headers or {}), "extensions": extensions, "timeout": timeout}
        self._card: AgentCard | None = None
        self._router: Router | None = None
        self._own_server = Server(agent) if isinstance(agent, Agent) else None
        self._own_http = http_client is None
        self._server = server = agent if isinstance(agent, Server) else self._own_server
        if server:
            self._url = "http://in-process" + server._app.base_path
            self._own_http = True
            http_client = httpx2.AsyncClient(transport=InProcessTransport(server), trust_env=False)
        elif isinstance(agent, AgentCard):
            self._url, self._card = "", agent
        elif isinstance(agent, str) and is_http_url(agent):
            self._url = agent
        else:
            raise ValueError(
                f"Client takes a URL such as http://127.0.0.1:8000, a card, an Agent or a Server, not {agent!r}"
            )
        if http_client is None:
            # No cap on connections: a call that queued behind long streams would look like a dead agent.
            http_client = httpx2.AsyncClient(limits=httpx2.Limits(max_keepalive_connections=100), verify=_trust(tls))
        self._connection = Connection(http_client, max_reply_bytes)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._router is not None:
            await self._router.close()
        if self._own_http:
            await self._connection.http.aclose()
        if self._own_server is not None:
            await self._own_server.stop()

    async def card(self, **options: Unpack[CallOptions]) -> AgentCard:
        """The agent's card, which is fetched once."""
        attempt = self._attempt(options)
        with attempt.translating(self._url):
            return await self._known_card(attempt)

    async def extended_card(self, **options: Unpack[CallOptions]) -> AgentCard:
        card: AgentCard = await self._call(op.EXTENDED_CARD, r.GetExtendedAgentCardRequest(), self._attempt(options))
        return card

    async def send(
        self,
        *content: Sendable,
        task_id: str = "",
        context_id: str = "",
        wait: bool = True,
        **options: Unpack[SendOptions],
    ) -> Reply:
        """Send text, Parts, Paths (files) and dicts (data), or one Message, and return the turn's outcome.

        `task_id` answers a task that waits for input. Without `wait`, the task is returned as soon as it exists.
        """
        attempt = self._attempt(options, SendOptions)
        request, reply = await self._prepare(content, task_id, context_id, options, attempt)
        assert request.configuration is not None
        request.configuration.return_immediately = not wait
        response: r.SendMessageResponse = await self._call(op.SEND, request, attempt)
        with attempt.translating(self._url):
            if (answer := response.task or response.message) is None:
                raise InvalidResponseError("The answer to SendMessage has neither a task nor a message")
        reply._take(answer)
        return await self._poll(reply, attempt) if wait else reply

    async def stream(
        self, *content: Sendable, task_id: str = "", context_id: str = "", **options: Unpack[SendOptions]
    ) -> AsyncGenerator[Update, None]:
        """As `send`, but yield each event until the turn ends."""
        attempt = self._attempt(options, SendOptions)
        request, reply = await self._prepare(content, task_id, context_id, options, attempt)
        async with contextlib.aclosing(self._follow(op.STREAM, request, reply, ENDS_TURN, attempt)) as updates:
            async for update in updates:
                yield update

    def subscribe(self, task_id: str, **options: Unpack[CallOptions]) -> AsyncGenerator[Update, None]:
        """Yield the task as it stands and then every event, through all its turns, until it has ended."""
        attempt = self._attempt(options)
        return self._follow(op.SUBSCRIBE, r.SubscribeToTaskRequest(id=task_id), Reply(None), TERMINAL, attempt)

    async def wait(self, task: str | Task | Reply, **options: Unpack[CallOptions]) -> Reply:
        """Poll until a task has ended or needs input. Pass the Reply of a `send` to get only that turn's output."""
        if isinstance(task, Reply) and task.task is None:
            return task
        attempt = self._attempt(options)
        reply = Reply(task._before, may_repeat=task._stale is None) if isinstance(task, Reply) else Reply(None)
        known = task.task if isinstance(task, Reply) else task
        task_id = known.id if isinstance(known, Task) else known
        reply._take(await self._call(op.GET, r.GetTaskRequest(id=task_id or ""), attempt))
        return await self._poll(reply, attempt)

    def conversation(self, context_id: str = "") -> "Conversation":
        """The same `send` and `stream`, with the ids carried from each turn to the next."""
        from .conversation import Conversation

        return Conversation(self, context_id)

    async def get_task(
        self, task_id: str, *, history_length: int | None = None, **options: Unpack[CallOptions]
    ) -> Task:
        request = r.GetTaskRequest(id=task_id, history_length=history_length)
        task: Task = await self._call(op.GET, request, self._attempt(options))
        return task

    async def cancel_task(self, task_id: str, **options: Unpack[CallOptions]) -> Task:
        task: Task = await self._call(op.CANCEL, r.CancelTaskRequest(id=task_id), self._attempt(options))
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
    ) -> AsyncIterator[Task]:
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

    def _attempt(self, options: CallOptions, allowed: type = CallOptions) -> Attempt:
        if unknown := options.keys() - allowed.__annotations__.keys():
            raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}")
        defaults = self._defaults
        given = {**defaults["headers"], **(options.get("headers") or {})}
        headers = {name.lower(): value for name, value in given.items()}
        if extensions := dict.fromkeys(_listed(defaults["extensions"]) + _listed(options.get("extensions"))):
            headers["a2a-extensions"] = ",".join(extensions)
        return Attempt(headers, options.get("timeout", defaults["timeout"]))

    async def _known_card(self, attempt: Attempt) -> AgentCard:
        if self._card is None:
            self._card = await fetch_card(self._connection, self._url, self._preferences.versions[0], attempt)
        return self._card

    async def _routes(self, attempt: Attempt) -> Router:
        if self._router is None:
            with attempt.translating(self._url):
                card = await self._known_card(attempt)
                # In process, the card's addresses may be those of a proxy in production.
                offered = self._server._cards.http_interfaces(self._url) if self._server else card.supported_interfaces
                chosen = self._preferences.choose(offered)
            self._router = self._router or Router(card, chosen, self._connection, self._tls, self._url)
        return self._router

    async def _call(self, operation: op.Operation, request: Model, attempt: Attempt) -> Any:
        return await (await self._routes(attempt)).call(operation, request, attempt)

    async def _pages(self, operation: op.Operation, request: Any, options: CallOptions) -> AsyncIterator[Any]:
        seen = {""}
        while True:
            page = await self._call(operation, request, self._attempt(options))
            yield page
            if page.next_page_token in seen:  # also ends the pages of a server that goes in circles
                return
            seen.add(page.next_page_token)
            request.page_token = page.next_page_token

    async def _prepare(
        self, content: Sequence[Sendable], task_id: str, context_id: str, options: SendOptions, attempt: Attempt
    ) -> tuple[r.SendMessageRequest, Reply]:
        message = message_of(content, task_id, context_id)
        configuration = r.SendMessageConfiguration(
            accepted_output_modes=_listed(options.get("accepted_output_modes")),
            history_length=options.get("history_length"),
            task_push_notification_config=_config(webhook) if (webhook := options.get("webhook")) else None,
        )
        metadata = to_json_value(options.get("metadata"), "metadata")
        request = r.SendMessageRequest(message=message, configuration=configuration, metadata=metadata)
        if (key := options.get("idempotency_key")) is not None:
            if not key.strip():
                raise ValueError("idempotency_key must not be empty")
            attempt.headers["idempotency-key"] = key
        before = None
        if message.task_id:
            # The protocol does not say which turn made an artifact, so note what is there already.
            attempt.task_id = message.task_id
            before = await self._call(op.GET, r.GetTaskRequest(id=message.task_id), attempt)
            message.context_id = message.context_id or before.context_id
            if not before.status.state.is_interrupted:
                before = None  # only a repeat can succeed now, and what is there includes its output
        return request, Reply(before, may_repeat="idempotency-key" in attempt.headers)

    async def _poll(self, reply: Reply, attempt: Attempt) -> Reply:
        pause = _FIRST_POLL_SECONDS
        while reply.task is not None and not reply._ended:
            attempt.task_id = reply.task.id
            with attempt.translating(self._url):
                async with asyncio.timeout_at(attempt.deadline):
                    await asyncio.sleep(pause)
            pause = min(pause * 1.5, _SLOWEST_POLL_SECONDS)
            reply._take(await self._call(op.GET, r.GetTaskRequest(id=reply.task.id), attempt))
        return reply

    async def _follow(
        self, operation: op.Operation, request: Model, reply: Reply, ends_at: Collection[TaskState], attempt: Attempt
    ) -> AsyncGenerator[Update, None]:
        event, events = await (await self._routes(attempt)).open(operation, request, attempt)
        async with contextlib.aclosing(events):
            while event is not None:
                update = reply._take(event)
                attempt.task_id = reply.task.id if reply.task else ""
                if reply._ended and (reply.state in ends_at or isinstance(event, Message)):
                    with contextlib.suppress(StopAsyncIteration):
                        await events.asend(True)
                    yield update
                    return
                yield update
                event = await anext(events, None)
        with attempt.translating(self._url):
            about = f"task {attempt.task_id}" if attempt.task_id else "the task"
            raise TransportError(f"The stream ended before {about} did", {"taskId": attempt.task_id})


def _listed(given: str | Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(given or ())


def _config(webhook: str | r.TaskPushNotificationConfig) -> r.TaskPushNotificationConfig:
    config = r.TaskPushNotificationConfig(url=webhook) if isinstance(webhook, str) else validated(webhook, "webhook")
    config.id = config.id or derived_id(config)  # before 1.0, each config without one would replace the last
    return config


def _trust(tls: TLS | None) -> ssl.SSLContext | bool:
    if tls is None:
        return True
    return tls._loaded_into(httpx2.create_ssl_context() if tls.ca is None else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
