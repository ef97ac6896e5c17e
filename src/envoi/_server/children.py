"""The agents that a handler calls with `ctx.call` and that have no address.

Each is served in this process, in a namespace of its own on the parent's store. So its tasks are as durable as the
parent's, and any replica that replays the parent can carry them on.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._agents.agent import AGENTS_BY_NAME, Agent
from .._agents.errors import MisuseError
from .._agents.port import Caller, acting_for
from .._auth.schemes import Request
from .._stores.base import Store
from .addresses import Addresses
from .asgi import Scope
from .guard import Guard

if TYPE_CHECKING:
    from .server import Server


class Children:
    """The servers of all the agents that one server's handlers call. The children share it, for their own calls."""

    def __init__(self, store: Store, namespace: str, make_server: Callable[[Agent, str], "Server"]) -> None:
        self.store = store
        self._namespace = namespace
        self.servers: dict[str, Server] = {}
        self._make_server = make_server

    def server_for(self, agent: Agent) -> "Server":
        """Return the agent's server, which is made if need be. It starts when it is first used."""
        name = agent.card.name
        if name not in self.servers:
            self.servers[name] = self._make_server(agent, f"{self._namespace}/{name}")
        if self.servers[name].agent is not agent:
            raise MisuseError(
                f"ctx.call() was given two agents with the name {name!r}, whose tasks could not be told apart. "
                "Make each agent once, outside of the handler, with a name of its own."
            )
        return self.servers[name]

    def named(self, name: str) -> "Server | None":
        """Find a child by its name, for a process that must cancel its task without having run its parent."""
        if name not in self.servers and (agent := AGENTS_BY_NAME.get(name)):
            return self.server_for(agent)
        return self.servers.get(name)

    async def with_work(self) -> list["Server"]:
        """Return the children that were called here, and those whose tasks an earlier process or a replica has left."""
        prefix = f"{self._namespace}/"
        for namespace in await self.store.namespaces_with_work([prefix + name for name in list(AGENTS_BY_NAME)]):
            self.named(namespace.removeprefix(prefix))
        return list(self.servers.values())

    async def start_those_with_work(self, asking: Store) -> None:
        """Start the children that have tasks, which must go on even while their parent is paused.

        Every engine calls this with its store, but only the topmost one is to see to it.
        """
        if asking is self.store:
            for server in await self.with_work():
                await server._lifecycle.engine()

    async def stop(self) -> None:
        """Stop all children. That comes after the parent's stop, since it may need them until its end."""
        await asyncio.gather(*(server._lifecycle.stop() for server in self.servers.values()))

    def allow_start(self) -> None:
        """Let the children start again, because their parent does."""
        for server in self.servers.values():
            server._lifecycle.is_stopped = False


class ChildGuard(Guard):
    """Admits the parent's caller without credentials, since only a handler of this process can reach a child."""

    def __init__(self) -> None:
        super().__init__(None, None)
        self.is_open = False

    async def admit(self, request: Request, address: str) -> Caller:
        ctx = acting_for.get()
        return Caller() if ctx is None else ctx.caller


class ChildAddresses(Addresses):
    """Gives the parent's address. A child has none, so its files are served where the caller has reached the parent."""

    def __init__(self) -> None:
        super().__init__(None, (), ())

    def base_url(self, scope: Scope, headers: dict[str, str], prefix: str) -> str:
        ctx = acting_for.get()
        if ctx is not None and ctx._turn.request.base_url:
            return ctx._turn.request.base_url
        return super().base_url(scope, headers, prefix)
