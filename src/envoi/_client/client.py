"""`Client`: the public calls. `_client/__init__.py` describes the way that each of them goes."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import httpx2

from .._agents.agent import Agent
from .._auth import keys
from .._auth.keys import Key
from .._auth.signing import verify_with_keys
from .._engine import idempotency
from .._files.sources import source_of
from .._protocol.cards import AgentCard, AgentInterface
from .._protocol.content import Part
from .._protocol.errors import TaskNotCancelableError
from .._protocol.files import FileSource, Progress
from .._protocol.ids_and_times import new_id
from .._protocol.protojson import Model
from .._protocol.requests import (
    CancelTaskRequest,
    DeleteTaskPushNotificationConfigRequest,
    GetExtendedAgentCardRequest,
    GetTaskPushNotificationConfigRequest,
    GetTaskRequest,
    ListTaskPushNotificationConfigsRequest,
    ListTasksRequest,
    SendMessageRequest,
    TaskPushNotificationConfig,
)
from .._protocol.tasks import ENDS_TURN, TERMINAL, Task, TaskState
from .._server.server import Server
from .._server.tls import TLS
from .._settings import as_list
from .._wire import operations as op
from .connection import Connection, new_http_client
from .credentials import CardAuth, Token, split_auth
from .discovery import Discovery, locate
from .files.manager import FileManager
from .follower import Follower, Listener
from .inprocess import InProcessTransport
from .interceptors import Interceptor, Interceptors
from .interfaces import Preferences
from .invocation import Invocation
from .messages import OutgoingMessage, Sendable, build_message, send_request, take_idempotency_key, webhook_config
from .options import CallOptions, FollowOptions, SendOptions, merge_options
from .origins import Trust
from .reply import Reply, Update
from .retries import with_retries
from .router import Router
from .session import Session

if TYPE_CHECKING:
    from .conversation import Conversation

Target = str | os.PathLike[str] | AgentCard | dict[str, Any] | Agent | Server


class Client:
    """Calls one agent, in any version of A2A and on any binding. Use it with `async with`, or call `close`.

    It finds the agent's card by itself, and follows each task to its outcome: it polls, retries, and resumes a stream
    that is cut. Durations are in seconds.

    Example:
        ```python
        import asyncio

        import envoi


        async def main():
            shout = envoi.agent(lambda ctx: ctx.text.upper())
            async with envoi.Client(shout) as client:  # Or the URL of any agent.
                reply = await client.send("hello")
                print(reply.text)  # prints: HELLO


        asyncio.run(main())
        ```

    Args: Finding the agent
        agent: A host, a base URL or a card's URL; a card or its file; or an Agent or a Server in this process.
        card_path: Where the card is, below the base URL. By default the usual places are tried.
        endpoint: An address to call instead of the card's. A bare `host:port` is one for gRPC.
        stream_suffix: What streaming calls add to the JSON-RPC path, as some gateways want.
        version: "1.0", "0.3" or "0.1", or several in order of preference. By default it is the newest on offer.
        binding: "JSONRPC", "HTTP+JSON" or "GRPC", or several in order of preference. By default the card's order
            counts.

    Args: Credentials
        api_key: An API key. It is put where the card asks for it.
        token: A bearer token, a plain or async function that gives one, or `envoi.auth.ClientCredentials`.
        auth: In place of those two, an httpx2 auth. It is applied on every binding.
        tls: The authorities to trust, and a client certificate.
        card_keys: Public keys, as PEM or JWKs. The card must be signed by one of them.
        allow_credentials_to: The origins that get credentials and `headers` besides the one that you named, or "*".

    Args: Hooks and limits
        http_client: Your own httpx2 client, for proxies and the like. It is left open.
        interceptors: Plain or async functions that are given each request as a `Call`, and may change it.
        listeners: Plain or async functions that are given an `Update` for each event that arrives.
        max_reply_bytes: The largest answer, or event of a stream, that is read.

    Args: Defaults for each call
        headers: Headers for each request. A call's own add to them.
        metadata: Metadata for each request that has a field for it. A call's own adds to it.
        extensions: The URIs of the extensions to ask for. A call's own add to them.
        accepted_output_modes: The media types that you can take.
        timeout: How long a whole call may take, with its stream, polls and retries, or None for no limit.
        connect_timeout: How long connecting may take.
        retries: How often a request that is safe to repeat is sent again. With 0, nothing is resumed either.
        resume_timeout: How long the agent may be unreachable while its task is followed.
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
        self._defaults = merge_options({}, defaults, SendOptions)
        self._preferences = Preferences.of(version, binding)
        self._card_path = card_path
        self._endpoint = endpoint
        self._listeners = list(listeners)
        self._router: Router | None = None
        self._card_fetched: asyncio.Event | None = None  # It is there while a call fetches the card.

        self._own_server = Server(agent, public_extended_card=True) if isinstance(agent, Agent) else None
        self._server = agent if isinstance(agent, Server) else self._own_server
        found = f"http://localhost{self._server._app.base_path}" if self._server else locate(agent)
        url = found if isinstance(found, str) else ""
        self._card = found if isinstance(found, AgentCard) else None
        self._card_keys = None if card_keys is None else keys.import_key_set(card_keys)
        if self._card is not None and self._card_keys is not None:
            verify_with_keys(self._card, self._card_keys)

        trust = Trust(as_list(allow_credentials_to))
        trust.add(url)
        trust.add(endpoint or "")
        # A card that the user has given counts as naming its addresses. One that is fetched does not.
        for interface in self._card.supported_interfaces if self._card else ():
            trust.add(interface.url)
        url, auth = split_auth(url, api_key, token, auth, trust)

        if not isinstance(tls, TLS | None):
            raise TypeError(f"tls must be an envoi.TLS, not {tls!r}")
        if tls is not None and http_client is not None and binding not in (op.GRPC, [op.GRPC]):
            raise ValueError("tls does not apply to your own http_client. Give that a `verify` instead.")
        self._owns_http = http_client is None or self._server is not None
        if self._server is not None:
            http_client = httpx2.AsyncClient(transport=InProcessTransport(self._server), trust_env=False)
        connection = Connection(http_client or new_http_client(tls), auth, max_reply_bytes)
        self._session = Session(
            connection=connection,
            interceptors=Interceptors(interceptors, has_auth=connection.auth is not None),
            trust=trust,
            tls=tls,
            stream_suffix=f"/{stream_suffix.strip('/')}".rstrip("/"),
            agent_url=url,
        )
        self._files = FileManager(self._session, self._server, self._get_router)

    async def __aenter__(self) -> Self:
        # A lifespan's error is then raised here, and not hidden behind the first request's.
        if self._own_server is not None and self._own_server.agent._lifespan is not None:
            await self._own_server._lifecycle.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections. If the client was given an Agent, stop the server that it made for that."""
        if self._router is not None:
            await self._router.close()
        if self._owns_http:
            await self._session.connection.http.aclose()
        if self._own_server is not None:
            await self._own_server.stop()

    async def card(self, **options: Unpack[CallOptions]) -> AgentCard:
        """Return the agent's card, which is fetched once.

        Args:
            **options: See `CallOptions`.
        """
        return await self._get_card(self._invocation(options))

    async def extended_card(self, **options: Unpack[CallOptions]) -> AgentCard:
        """Fetch the card that the agent shows to authenticated callers.

        Args:
            **options: See `CallOptions`.
        """
        invocation = self._invocation(options)
        card: AgentCard = await self._call(op.EXTENDED_CARD, GetExtendedAgentCardRequest(), invocation)
        if self._card_keys is not None:
            with invocation.translating_errors(self._session.agent_url):
                verify_with_keys(card, self._card_keys)
        return card

    async def send(
        self,
        *content: Sendable,
        task_id: str = "",
        context_id: str = "",
        wait: bool = True,
        **options: Unpack[SendOptions],
    ) -> Reply:
        """Send a message, and return the outcome of its turn: an answer, a question or a failure.

        Args:
            *content: Text, data such as a dict or a dataclass, paths of files and Parts, or one Message. A file that
                does not fit into a request is uploaded.
            task_id: The task whose question this message answers. It is read first, to tell this turn's output apart.
            context_id: The conversation in which to start a new task.
            wait: With False, return as soon as the task exists. Pass that reply to `wait` for the outcome.
            **options: See `SendOptions`. With `skill`, the content is that skill's arguments.

        Returns:
            The reply, also for a task that has failed. Look at its `state`, or call `raise_for_state`.

        Raises:
            A2AError: The call has failed. Its details have the `taskId`, if there is a task.
        """
        outgoing = build_message(content, task_id, context_id, options.get("skill"))
        follower, request = await self._prepare_send(outgoing, options)
        assert request.configuration is not None
        # A blocking send returns only when the turn ends, which is too late for any other state in `until`.
        request.configuration.return_immediately = not wait or not follower.until <= ENDS_TURN
        return await follower.outcome(follower.send(request, wait=wait))

    async def stream(
        self, *content: Sendable, task_id: str = "", context_id: str = "", **options: Unpack[SendOptions]
    ) -> AsyncGenerator[Update, None]:
        """Send a message, and yield each event until its turn ends. A stream that is cut goes on where it was.

        Args:
            *content: Text, data such as a dict or a dataclass, paths of files and Parts, or one Message. A file that
                does not fit into a request is uploaded.
            task_id: The task whose question this message answers. It is read first, to tell this turn's output apart.
            context_id: The conversation in which to start a new task.
            **options: See `SendOptions`.
        """
        outgoing = build_message(content, task_id, context_id, options.get("skill"))
        follower, request = await self._prepare_send(outgoing, options)
        async with contextlib.aclosing(follower.updates(follower.stream(request))) as updates:
            async for update in updates:
                yield update

    async def subscribe(self, task_id: str, **options: Unpack[FollowOptions]) -> AsyncGenerator[Update, None]:
        """Yield a task as it stands and then every event, through all its turns, until it has ended.

        Args:
            task_id: The task.
            **options: See `FollowOptions`.

        Raises:
            UnsupportedOperationError: The task has ended already. Use `wait` if that may be so.
        """
        invocation = self._invocation(options, FollowOptions)
        follower = await self._follower(invocation, Reply(), _until(invocation, TERMINAL))
        async with contextlib.aclosing(follower.updates(follower.subscribe(task_id))) as updates:
            async for update in updates:
                yield update

    async def wait(self, task: str | Task | Reply, **options: Unpack[FollowOptions]) -> Reply:
        """Poll until a task has ended or needs input, and return its reply.

        Args:
            task: Its id, the task, or the reply of a `send`. With a reply, the result has only that turn's output.
            **options: See `FollowOptions`.
        """
        invocation = self._invocation(options, FollowOptions)
        until = _until(invocation, ENDS_TURN)
        reply = Reply(closes_at=until)
        if isinstance(task, Reply):
            if task.task is None:
                return task
            reply = Reply(task._before, task._old_question, until)
            task = task.task
        follower = await self._follower(invocation, reply, until)
        task_id = task if isinstance(task, str) else task.id
        return await follower.outcome(follower.wait(task_id))

    def conversation(self, context_id: str = "", task_id: str = "") -> "Conversation":
        """Begin a conversation, whose `send` and `stream` carry the ids from turn to turn.

        To go on with one in any process, pass what its `save` has returned as keyword arguments.

        Args:
            context_id: The context to go on in. By default the agent makes a new one.
            task_id: The task that may be waiting for an answer.
        """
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
            name: The file's name. By default it is the path's.
            media_type: The file's type. By default it is guessed from the name.
            progress: A function of the bytes sent so far, and of their total or None.
            **options: See `CallOptions`.
        """
        described = source_of(source, name, media_type)
        uploads = await self._files.uploads(self._invocation(options))
        return await uploads.part_for(described, progress=progress)

    async def download(
        self,
        part: Part,
        path: str | os.PathLike[str] = ".",
        *,
        overwrite: bool = False,
        progress: Progress | None = None,
        **options: Unpack[CallOptions],
    ) -> Path:
        """Write a file part to disk, fetching it if it is a URL, and return where it went.

        The file appears under its name only when it is whole. Credentials go only to the agent's own origin.

        Args:
            part: A file part, such as one of `reply.files`.
            path: A file's path or a folder, as for `Part.save`.
            overwrite: Replace a file that is at `path`, instead of raising FileExistsError.
            progress: A function of the bytes received so far, and of their total or None.
            **options: See `CallOptions`.
        """
        return await self._files.download(part, path, overwrite, progress, self._invocation(options))

    async def get_task(
        self, task_id: str, *, history_length: int | None = None, **options: Unpack[CallOptions]
    ) -> Task:
        """Fetch a task as it stands.

        Args:
            task_id: The task.
            history_length: How many of its most recent messages to get. By default it is all of them.
            **options: See `CallOptions`.

        Raises:
            TaskNotFoundError: The task does not exist, has expired, or is another caller's.
        """
        request = GetTaskRequest(id=task_id, history_length=history_length)
        task: Task = await self._call(op.GET, request, self._invocation(options))
        return task

    async def cancel_task(self, task_id: str, **options: Unpack[CallOptions]) -> Task:
        """Cancel a task, and return it.

        Args:
            task_id: The task.
            **options: See `CallOptions`.

        Raises:
            TaskNotCancelableError: The task has ended already.
        """
        invocation = self._invocation(options)
        request = CancelTaskRequest(id=task_id, metadata=invocation.metadata)
        try:
            task: Task = await self._call(op.CANCEL, request, invocation)
        except TaskNotCancelableError:
            if not invocation.was_retried:
                raise
            # An earlier try may have got through, and only its answer have been lost.
            task = await self._call(op.GET, GetTaskRequest(id=task_id), invocation)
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
        """Yield your matching tasks, the most recently updated first, fetching pages as needed. It needs A2A 1.0.

        Args:
            context_id: Only the tasks of this conversation.
            state: Only the tasks in this state.
            updated_after: Only the tasks whose status is from this time on.
            include_artifacts: Get each task's output too.
            history_length: How many of each task's most recent messages to get.
            page_size: How many tasks to fetch at a time, up to 100.
            **options: See `CallOptions`.
        """
        request = ListTasksRequest(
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
        self, task_id: str, webhook: str | TaskPushNotificationConfig, **options: Unpack[CallOptions]
    ) -> TaskPushNotificationConfig:
        """Have a task's later events posted to a URL, and return the config as the agent has stored it.

        Args:
            task_id: The task.
            webhook: The URL, or a config that also has a token, credentials or an id.
            **options: See `CallOptions`.
        """
        config = webhook_config(webhook)
        config.task_id = task_id
        created: TaskPushNotificationConfig = await self._call(op.CREATE_WEBHOOK, config, self._invocation(options))
        return created

    async def get_webhook(
        self, task_id: str, webhook_id: str, **options: Unpack[CallOptions]
    ) -> TaskPushNotificationConfig:
        """Fetch one of a task's webhook configs.

        Args:
            task_id: The task.
            webhook_id: The `id` of the config.
            **options: See `CallOptions`.
        """
        request = GetTaskPushNotificationConfigRequest(task_id=task_id, id=webhook_id)
        config: TaskPushNotificationConfig = await self._call(op.GET_WEBHOOK, request, self._invocation(options))
        return config

    async def list_webhooks(self, task_id: str, **options: Unpack[CallOptions]) -> list[TaskPushNotificationConfig]:
        """Fetch all of a task's webhook configs.

        Args:
            task_id: The task.
            **options: See `CallOptions`.
        """
        pages = self._pages(op.LIST_WEBHOOKS, ListTaskPushNotificationConfigsRequest(task_id=task_id), options)
        return [config async for page in pages for config in page.configs]

    async def delete_webhook(self, task_id: str, webhook_id: str, **options: Unpack[CallOptions]) -> None:
        """Stop posting a task's events to a webhook.

        Args:
            task_id: The task.
            webhook_id: The `id` of the config.
            **options: See `CallOptions`.
        """
        request = DeleteTaskPushNotificationConfigRequest(task_id=task_id, id=webhook_id)
        await self._call(op.DELETE_WEBHOOK, request, self._invocation(options))

    def _invocation(self, options: Mapping[str, Any], allowed: type = CallOptions) -> Invocation:
        return Invocation(merge_options(self._defaults, options, allowed) if options else self._defaults)

    async def _get_card(self, invocation: Invocation) -> AgentCard:
        """Return the card. Calls that need it together wait for one fetch, and if that fails, each tries for itself."""
        url = self._session.agent_url
        if self._card_fetched is not None:
            with invocation.translating_errors(url):
                async with asyncio.timeout_at(invocation.deadline):
                    await self._card_fetched.wait()
        if self._card is None:
            discovery = Discovery(self._session, self._preferences.versions[0], self._card_keys)
            fetch = functools.partial(discovery.fetch, url, self._card_path, invocation)
            self._card_fetched = fetched = asyncio.Event()
            try:
                self._card = await with_retries(fetch, invocation, is_send=False)
            finally:
                self._card_fetched = None
                fetched.set()
        return self._card

    async def _get_router(self, invocation: Invocation) -> Router:
        if self._router is None:
            card = await self._get_card(invocation)
            with invocation.translating_errors(self._session.agent_url):
                interfaces = self._choose_interfaces(card)
            if isinstance(auth := self._session.connection.auth, CardAuth):
                auth.card = card
            # Another call may have made one while this one waited for the card.
            self._router = self._router or Router(card, interfaces, self._session)
        return self._router

    def _choose_interfaces(self, card: AgentCard) -> list[AgentInterface]:
        if self._server:
            # The addresses on the card may be those of a proxy in production.
            return self._preferences.choose(self._server._cards.http_interfaces(self._session.agent_url))
        if self._endpoint:
            return self._preferences.choose_at(self._endpoint, card.supported_interfaces)
        return self._preferences.choose(card.supported_interfaces)

    async def _follower(self, invocation: Invocation, reply: Reply, until: Collection[TaskState]) -> Follower:
        router = await self._get_router(invocation)
        return Follower(router, invocation, reply, until, self._listeners)

    async def _call(self, operation: op.Operation, request: Model, invocation: Invocation) -> Any:
        router = await self._get_router(invocation)
        return await router.call(operation, request, invocation)

    async def _pages(self, operation: op.Operation, request: Any, options: CallOptions) -> AsyncGenerator[Any, None]:
        # The last page has an empty token. One that comes again would lead in circles.
        seen = {""}
        while True:
            page = await self._call(operation, request, self._invocation(options))
            yield page
            if page.next_page_token in seen:
                return
            seen.add(page.next_page_token)
            request.page_token = page.next_page_token

    async def _prepare_send(
        self, outgoing: OutgoingMessage, options: SendOptions, *, first_try: bool = False
    ) -> tuple[Follower, SendMessageRequest]:
        """Do all that comes before a send.

        `first_try` says that it is no repeat, although it has an idempotency key.
        """
        invocation = self._invocation(options, SendOptions)
        message = outgoing.message
        until = _until(invocation, ENDS_TURN)
        request = send_request(message, invocation)
        users_key = take_idempotency_key(invocation)
        router = await self._get_router(invocation)
        invocation.is_idempotent = idempotency.is_declared_on(router.card)
        if users_key:
            invocation.idempotency_key = users_key
        elif invocation.is_idempotent and invocation.options["retries"]:
            invocation.idempotency_key = idempotency.RETRY_PREFIX + new_id()
        if outgoing.unread or any(part.raw for part in message.parts):
            uploads = await self._files.uploads(invocation)
            await uploads.complete(outgoing, users_key)
        reply = Reply(closes_at=until)
        if message.task_id:
            # The protocol does not say which turn made an artifact, so we note what is there already.
            invocation.task_id = message.task_id
            before: Task = await router.call(op.GET, GetTaskRequest(id=message.task_id), invocation)
            message.context_id = message.context_id or before.context_id
            if before.status.state.is_interrupted:
                # If this is a repeat, the question that the task shows may be its outcome.
                may_be_repeat = users_key and not first_try
                reply = Reply(before, None if may_be_repeat else before.status, until)
            else:
                # Only a repeat, or a message for an inbox, can succeed. Then all of the task's output counts.
                invocation.task_id = ""
        return Follower(router, invocation, reply, until, self._listeners), request


def _until(invocation: Invocation, default: frozenset[TaskState]) -> frozenset[TaskState]:
    """Return the states that end the call's wait."""
    states = invocation.options.get("until")
    if states is None:
        return default
    return TERMINAL.union(TaskState(state) for state in as_list(states))
