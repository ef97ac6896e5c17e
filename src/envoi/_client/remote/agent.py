"""An agent that stands for a remote one."""

import asyncio
import contextlib
import contextvars
import hashlib
import time
from collections.abc import AsyncIterator
from typing import Any, Unpack, cast
from weakref import WeakKeyDictionary, WeakSet

from msgspec.structs import replace

from ..._agents.agent import Agent
from ..._agents.card import is_http_url
from ..._agents.context import Context
from ..._agents.executor import AgentExecutor, TaskUpdater
from ..._agents.port import TurnPort
from ..._engine import idempotency
from ..._engine.attempt import Attempt
from ..._logs import logger
from ..._protocol import files
from ..._protocol.cards import AgentCapabilities, AgentCard
from ..._protocol.errors import A2AError
from ..._protocol.protojson import deep_copy
from ..._protocol.skills import SCOPES, clear_skill, set_skill, typed_skills
from ..._server.server import Server
from ..client import Client, Target
from ..client_options import RemoteOptions
from ..discovery import locate
from ..messages import OutgoingMessage, Sendable, build_message
from ..urls import redact_url
from .caller_credentials import new_client, on_behalf_of
from .relay import Relay

_IDLE_SECONDS = 30.0
_CARD_SECONDS = 5.0
_NOT_PASSED_ON = "", idempotency.EXTENSION, files.EXTENSION  # These two are a server's own to offer.

# With these, a task that is canceled while it waits, perhaps in another process, finds its remote's settings.
_all_remote_agents: "WeakSet[RemoteAgent]" = WeakSet()
_remotes_by_turn: "WeakKeyDictionary[TurnPort, dict[str, RemoteAgent]]" = WeakKeyDictionary()


class RemoteAgent(Agent):
    """An agent elsewhere, in any version and binding. Pass it to `ctx.call`, `delegate` to it, or serve it.

    Make it once, at import. It then shares its connections, and a cancel in any process finds its credentials.

    Args:
        agent: The remote agent's URL or card, as for a Client.
        name: Its name on our card, and what its tasks are filed under. By default the card has the remote's name,
            and they are filed under its address.
        retries: As for an Agent. A rerun rejoins the remote task, so it repeats nothing.
        **options: For the Client. There is no `timeout` unless you give one. `token`, `api_key` and `headers` may
            each be a function of the handler's Context, plain or async, so that a request acts for that caller.
    """

    _has_own_skills = False

    def __init__(
        self, agent: Target, *, name: str | None = None, retries: int = 5, **options: Unpack[RemoteOptions]
    ) -> None:
        if isinstance(agent, Agent | Server):
            raise TypeError("RemoteAgent takes a URL or a card. Serve the agent, and pass its URL.")
        found = locate(agent)
        new_client(found, dict(options))  # This refuses a wrong option now, and not at the first call.
        url = options.get("endpoint") or (found if isinstance(found, str) else _first_address(found))
        self._address = redact_url(url)
        self._key = name or _default_key(url)
        self._target = found
        self._name = name
        self._options: dict[str, Any] = {"timeout": None, **options}
        self._shared: dict[asyncio.AbstractEventLoop, _SharedClient] = {}
        super().__init__(_GatewayExecutor(self), AgentCard(name=self._key), retries=retries, direct_replies=True)
        self._last_card = AgentCard(name=name or "Remote agent")
        _all_remote_agents.add(self)

    async def delegate(self, ctx: Context, *content: Sendable, skill: str | None = None) -> None:
        """Hand the rest of this turn to the remote agent.

        Its output becomes this task's, and the turn ends as the remote one does: with its answer or its question. After
        a question the handler runs again, and must delegate again.

        Args:
            ctx: The handler's context.
            *content: What to send. By default it is the turn's own message.
            skill: The id of one of the remote agent's skills.
        """
        if content:
            outgoing = build_message(content, "", "", skill)
        else:
            outgoing = OutgoingMessage(deep_copy(ctx.message), {})
            if skill is not None:
                set_skill(outgoing.message, skill)
            elif ctx.skill in cast(Attempt, ctx._turn).services.agent._skills:
                clear_skill(outgoing.message)  # That skill is ours.
        await self._relay(ctx, outgoing, is_gateway=False)

    async def _relay(self, ctx: Context, outgoing: OutgoingMessage, *, is_gateway: bool) -> None:
        async with self._client(ctx) as client:
            await Relay(client, self._key, ctx, is_gateway=is_gateway).run(outgoing)

    async def _public_card(self) -> AgentCard:
        """Return a gateway's card: what the remote says of its work, without how to reach it or to log in there."""
        try:
            async with self._client(None) as client:
                self._last_card = await client.card(timeout=_CARD_SECONDS, retries=0)
        except A2AError as error:
            logger.warning("The card of %s could not be fetched: %s", self._address, error)
        theirs = deep_copy(self._last_card)
        extensions = [each for each in theirs.capabilities.extensions if each.uri not in _NOT_PASSED_ON]
        for entry in typed_skills(theirs).values():
            entry.pop(SCOPES, None)
        return replace(
            theirs,
            name=self._name or theirs.name or "Remote agent",
            description=theirs.description or theirs.name,
            version=theirs.version or self.card.version,
            capabilities=AgentCapabilities(streaming=True, push_notifications=True, extensions=extensions),
            default_input_modes=theirs.default_input_modes or self.card.default_input_modes,
            default_output_modes=theirs.default_output_modes or self.card.default_output_modes,
            skills=[replace(skill, security_requirements=[]) for skill in theirs.skills],
            supported_interfaces=[],
            security_schemes={},
            security_requirements=[],
            signatures=[],
        )

    @contextlib.asynccontextmanager
    async def _client(self, ctx: Context | None) -> AsyncIterator[Client]:
        """Lend the client that all tasks on this event loop share, for requests on behalf of `ctx`."""
        loop = asyncio.get_running_loop()
        if ctx is not None:
            _remotes_by_turn.setdefault(ctx._turn, {})[self._key] = self
        if (shared := self._shared.get(loop)) is None:
            shared = self._shared[loop] = _SharedClient(new_client(self._target, self._options))
            shared.closer = loop.create_task(self._close_when_idle(shared), context=contextvars.Context())
        shared.users += 1
        try:
            with on_behalf_of(ctx):
                yield shared.client
        finally:
            shared.users -= 1
            shared.last_used = time.monotonic()

    async def _close_when_idle(self, shared: "_SharedClient") -> None:
        """Close the client once it is idle, since nobody closes an agent.

        A loop that ends cancels this, and so closes it.
        """
        try:
            while shared.users or time.monotonic() - shared.last_used < _IDLE_SECONDS:  # noqa: ASYNC110
                await asyncio.sleep(_IDLE_SECONDS)
        finally:
            del self._shared[asyncio.get_running_loop()]
            await shared.client.close()


def _default_key(url: str) -> str:
    """Return what a remote's tasks are filed under. The query may tell agents apart, but it may be a secret too."""
    _, _, query = url.partition("?")
    if not query:
        return redact_url(url)
    return f"{redact_url(url)}#{hashlib.sha256(query.encode()).hexdigest()[:8]}"


def _first_address(card: AgentCard) -> str:
    if not card.supported_interfaces:
        raise ValueError("The card has no address. Pass one as endpoint.")
    return card.supported_interfaces[0].url


class _SharedClient:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.users = 0
        self.last_used = time.monotonic()
        self.closer: asyncio.Task[None] | None = None


class _GatewayExecutor(AgentExecutor):
    def __init__(self, remote: RemoteAgent) -> None:
        self._remote = remote

    async def execute(self, ctx: Context, updater: TaskUpdater) -> None:
        await self._remote._relay(ctx, OutgoingMessage(ctx.message, {}), is_gateway=True)


def remotes_named(key: str, ctx: Context) -> list[RemoteAgent]:
    """Return the remote agents through which a task that is filed under this name or address may be reached."""
    if used := _remotes_by_turn.get(ctx._turn, {}).get(key):
        return [used]
    if known := [remote for remote in _all_remote_agents if remote._key == key]:
        return known
    # The program no longer has that agent. Its address may do, unless it had a query.
    return [RemoteAgent(key)] if is_http_url(key) and "#" not in key else []
