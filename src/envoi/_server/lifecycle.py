"""When the engine starts and stops."""

import asyncio

from .._agents.agent import Agent
from .._engine.engine import Engine
from .._engine.settings import Settings
from .._protocol.errors import UnavailableError
from .._stores.base import Store
from .children import Children

_OPENING_SECONDS = 5  # How long a stop waits for a store that is still being opened.


class Lifecycle:
    """Holds a server's engine, and starts and stops it.

    A mounted app gets no lifespan events, so the engine also starts on first use. Requests that arrive together all
    wait for one start. An engine belongs to one event loop, and a new one is made if that loop has closed, as between
    tests.
    """

    def __init__(self, agent: Agent, store: Store, settings: Settings, children: Children) -> None:
        self.children = children
        self.store = store
        self.agent = agent
        self.settings = settings
        self._engine: Engine | None = None
        self._opening: asyncio.Task[Engine] | None = None
        self.is_stopped = False

    def use_store(self, store: Store) -> None:
        """Replace the store that the server was made with, before it starts."""
        self.store = self.children.store = store

    def running(self) -> Engine | None:
        """Return the engine if it is running on this event loop."""
        engine = self._engine
        return engine if engine is not None and engine.loop is asyncio.get_running_loop() else None

    async def engine(self) -> Engine:
        """Return the engine, and start it first if need be. After a stop, only `start` does that."""
        if engine := self.running():
            return engine
        engine = self._engine
        if self.is_stopped:
            raise UnavailableError("The server has stopped")
        if engine is not None and not engine.loop.is_closed():
            raise RuntimeError("This Server is running on another event loop. Call it by its URL.")
        if self._opening is None or self._opening.cancelled():
            self._opening = asyncio.ensure_future(self._open())
        opening = self._opening
        await asyncio.wait([opening])  # Unlike `await opening`, this does not cancel the start with one request.
        if opening.cancelled():
            raise UnavailableError("The server has stopped, and has given up its start")
        return opening.result()

    async def start(self) -> None:
        self.is_stopped = False
        self.children.allow_start()
        try:
            await self.engine()
        except asyncio.CancelledError:
            self.cancel_start()
            raise

    def cancel_start(self) -> None:
        """Make a start that is under way fail, so that a store which waits to be migrated stays as it is."""
        if self._opening is not None:
            self._opening.cancel()

    async def stop(self) -> None:
        self.is_stopped = True
        if (opening := self._opening) is not None:
            await asyncio.wait([opening], timeout=_OPENING_SECONDS)
            opening.cancel()
        engine = self._engine
        if engine is not None and not engine.loop.is_closed():
            await engine.stop()
        if self._engine is engine:
            self._engine = None

    async def _open(self) -> Engine:
        try:
            if self.settings.role != "both" and not self.store.shared:
                raise ValueError(
                    f"role={self.settings.role!r} needs a store that processes share: SQLite or PostgreSQL"
                )
            if self.agent._executor is None and not self.agent._skills:
                raise ValueError(
                    f"The agent {self.agent.card.name!r} has no handler and no skill. Add one with @agent.skill."
                )
            engine = Engine(self.agent, self.store, self.settings, self.children)
            await engine.open()
            self._engine = engine
            return engine
        finally:
            self._opening = None
