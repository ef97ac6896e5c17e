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

from .._agents.agent import Agent
from .._agents.card import is_http_url
from .._agents.context import Context
from .._agents.executor import AgentExecutor, TaskUpdater
from .._agents.port import TurnPort
from .._engine import idempotency
from .._engine.attempt import Attempt
from .._logs import logger
from .._protocol import files
from .._protocol.cards import AgentCapabilities, AgentCard
from .._protocol.errors import A2AError
from .._protocol.protojson import copied
from .._protocol.skills import SCOPES, clear_skill, set_skill, typed_skills
from .._server.server import Server
from .acting import acting, client_with
from .attempt import shown
from .client import Client, Target
from .client_options import RemoteOptions
from .content import Draft, Sendable, draft_of
from .discovery import locate
from .relay import Relay

_IDLE_SECONDS = 30.0
_CARD_SECONDS = 5.0
_NOT_PASSED_ON = "", idempotency.EXTENSION, files.EXTENSION  # These two are a server's own to offer.

# So that a task which is canceled while it waits, perhaps in another process, finds its remote's settings.
_all: "WeakSet[RemoteAgent]" = WeakSet()
_used_by: "WeakKeyDictionary[TurnPort, dict[str, RemoteAgent]]" = WeakKeyDictionary()


class RemoteAgent(Agent):
    """Pass it to `ctx.call`, `delegate` to it from a handler, or serve it as a gateway.

    Args:
        agent: The remote agent's URL or card, as for a Client.
        name: Its name on our card, and what its tasks are filed under. By default the card has the remote's name,
            and they are filed under its address.
        retries: As for an Agent. A rerun rejoins the remote task, so it repeats nothing.
        **options: For the Client. There is no `timeout` unless you give one. `token`, `api_key` and `headers` may
            each be a function of the handler's Context, plain or async, so that a request acts for that caller.
    """

    _knows_its_skills = False

    def __init__(
        self, agent: Target, *, name: str | None = None, retries: int = 5, **options: Unpack[RemoteOptions]
    ) -> None:
        if isinstance(agent, Agent | Server):
            raise TypeError("RemoteAgent takes a URL or a card. Serve the agent, and pass its URL.")
        found = locate(agent)
        client_with(found, dict(options))  # so that a wrong option is refused now
        url = options.get("endpoint") or (found if isinstance(found, str) else _first_address(found))
        self._address = shown(url)
        # It is stored. The query may tell agents apart, and may be a secret.
        query = url.partition("?")[2]
        self._key = name or self._address + (query and f"#{hashlib.sha256(query.encode()).hexdigest()[:8]}")
        self._target, self._name = found, name
        self._options: dict[str, Any] = {"timeout": None, **options}
        self._shared: dict[asyncio.AbstractEventLoop, _SharedClient] = {}
        super().__init__(_Forwarding(self), AgentCard(name=self._key), retries=retries, direct_replies=True)
        self._last_card = AgentCard(name=name or "Remote agent")
        _all.add(self)

    async def delegate(self, ctx: Context, *content: Sendable, skill: str | None = None) -> None:
        """Hand the rest of this turn to the remote agent, with the turn's message or with `content`.

        Its output becomes this task's, and the turn ends as the remote one does: with its answer or its question.
        `skill` picks one of the remote agent's.
        """
        draft = draft_of(content, "", "", skill) if content else Draft(copied(ctx.message), {})
        if not content and skill is not None:
            set_skill(draft.message, skill)
        elif not content and ctx.skill in cast(Attempt, ctx._turn).services.agent._skills:
            clear_skill(draft.message)  # That skill is ours.
        await self._relay(ctx, draft, served=False)

    async def _relay(self, ctx: Context, draft: Draft, *, served: bool) -> None:
        async with self._client(ctx) as client:
            await Relay(client, self._key, ctx, served=served).run(draft)

    async def _public_card(self) -> AgentCard:
        """What the remote says of its work. How to reach it and how to log in there is not for our callers."""
        try:
            async with self._client(None) as client:
                self._last_card = await client.card(timeout=_CARD_SECONDS, retries=0)
        except A2AError as error:
            logger.warning("The card of %s could not be fetched: %s", self._address, error)
        theirs = copied(self._last_card)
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
        """For the requests of one task, if there is one behind them."""
        loop = asyncio.get_running_loop()
        if ctx is not None:
            _used_by.setdefault(ctx._turn, {})[self._key] = self
        if (shared := self._shared.get(loop)) is None:
            shared = self._shared[loop] = _SharedClient(client_with(self._target, self._options))
            shared.keeper = loop.create_task(self._close_when_idle(shared), context=contextvars.Context())
        shared.users += 1
        try:
            with acting(ctx):
                yield shared.client
        finally:
            shared.users, shared.last_used = shared.users - 1, time.monotonic()

    async def _close_when_idle(self, shared: "_SharedClient") -> None:
        """Nobody tells an agent when it is done with. A loop that ends cancels this, which closes the client too."""
        try:
            while shared.users or time.monotonic() - shared.last_used < _IDLE_SECONDS:  # noqa: ASYNC110
                await asyncio.sleep(_IDLE_SECONDS)
        finally:
            del self._shared[asyncio.get_running_loop()]
            await shared.client.close()


def _first_address(card: AgentCard) -> str:
    if not card.supported_interfaces:
        raise ValueError("The card has no address. Pass one as endpoint.")
    return card.supported_interfaces[0].url


class _SharedClient:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.users = 0
        self.last_used = time.monotonic()
        self.keeper: asyncio.Task[None] | None = None


class _Forwarding(AgentExecutor):
    def __init__(self, remote: RemoteAgent) -> None:
        self._remote = remote

    async def execute(self, ctx: Context, updater: TaskUpdater) -> None:
        await self._remote._relay(ctx, Draft(ctx.message, {}), served=True)


def remotes_named(key: str, ctx: Context) -> list[RemoteAgent]:
    """Those through which a task that is filed under this name or address may be reached."""
    used = _used_by.get(ctx._turn, {}).get(key)
    candidates = [used] if used else [each for each in _all if each._key == key]
    return candidates or ([RemoteAgent(key)] if is_http_url(key) and "#" not in key else [])
