"""The agents that a handler calls with `ctx.call` and that have no address.

Each is served in this process, in a namespace of its own on the parent's store. So its tasks are as durable as the
parent's, and any replica that replays the parent can carry them on.
"""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._agents.agent import BY_NAME, Agent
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
    """A server shares it with its children, and they with theirs."""

    def __init__(self, store: Store, namespace: str, make_server: Callable[[Agent, str], "Server"]) -> None:
        self.store = store
        self._namespace = namespace
        self.servers: dict[str, Server] = {}
        self._make_server = make_server

    def server_for(self, agent: Agent) -> "Server":
        """It starts when it is first used."""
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
        """For a process that has to cancel a child without having run the handler that called it."""
        if name not in self.servers and (agent := BY_NAME.get(name)):
            return self.server_for(agent)
        return self.servers.get(name)

    async def with_work(self) -> list["Server"]:
        """Those that have been called here, and those whose tasks an earlier process or another replica has left."""
        prefix = f"{self._namespace}/"
        for namespace in await self.store.namespaces_with_work([prefix + name for name in list(BY_NAME)]):
            self.named(namespace.removeprefix(prefix))
        return list(self.servers.values())

    async def start_those_with_work(self, asking: Store) -> None:
        """A child must go on even while its parent is paused. Only the parent's own engine sees to that."""
        if asking is self.store:
            for server in await self.with_work():
                await server._lifecycle.engine()

    async def stop(self) -> None:
        """After the parent, which may need them until its end."""
        await asyncio.gather(*(server._lifecycle.stop() for server in self.servers.values()))

    def allow_start(self) -> None:
        """The parent starts again."""
        for server in self.servers.values():
            server._lifecycle.is_stopped = False


class ParentsCaller(Guard):
    """Only a handler of this process can reach a child's server, and the child works for that handler's caller."""

    def __init__(self) -> None:
        super().__init__(None, None)
        self.is_open = False

    async def admit(self, request: Request, address: str) -> Caller:
        ctx = acting_for.get()
        return Caller() if ctx is None else ctx.caller


class ParentsAddresses(Addresses):
    """A child has no address. Its files are served by its parent, where that one's caller has reached it."""

    def __init__(self) -> None:
        super().__init__(None, (), ())

    def base_url(self, scope: Scope, headers: dict[str, str], prefix: str) -> str:
        ctx = acting_for.get()
        return (ctx and ctx._turn.request.base_url) or super().base_url(scope, headers, prefix)
