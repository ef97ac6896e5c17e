"""When the engine starts and stops."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from .._agents.agent import Agent
from .._engine.engine import Engine
from .._engine.settings import Settings
from .._protocol.errors import UnavailableError
from .._stores.base import Store
from .children import Children

_OPENING_SECONDS = 5  # How long a stop waits for a store that is still being opened.


class Lifecycle:
    """A mounted app gets no lifespan events, so the engine also starts on first use."""

    def __init__(self, agent: Agent, store: Store, settings: Settings, children: Children) -> None:
        self.children = children
        self.store = store
        self.agent = agent
        self.settings = settings
        self._engine: Engine | None = None
        self._opening: asyncio.Task[Engine] | None = None
        self.is_stopped = False

    def use_store(self, store: Store) -> None:
        """In place of the one that the server was made with, before it starts."""
        self.store = self.children.store = store

    def running(self) -> Engine | None:
        engine = self._engine
        return engine if engine is not None and engine.loop is asyncio.get_running_loop() else None

    async def engine(self) -> Engine:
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
        await asyncio.wait([opening])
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


@contextlib.contextmanager
def on_stop_signal(
    callback: Callable[[], Any], *, share: bool, at_once: Callable[[], None] | None = None
) -> Iterator[None]:
    """Call back, on the loop, at the first SIGINT or SIGTERM. The second has its usual effect.

    With `share`, the signals are a host server's: it hears them too, and if it does not listen, nor do we.
    `at_once` is called in the signal handler itself, so it runs even if the loop is blocked.
    """
    loop = asyncio.get_running_loop()
    previous: dict[int, Any] = {}
    active = True

    def restore() -> None:
        for number, handler in previous.items():
            if signal.getsignal(number) is heard:
                signal.signal(number, handler)

    def heard(number: int, frame: FrameType | None) -> None:
        restore()
        if at_once is not None:
            at_once()
        if active:
            loop.call_soon_threadsafe(callback)
        if share:
            previous[number](number, frame)

    if threading.current_thread() is threading.main_thread():
        for number in signal.SIGINT, signal.SIGTERM:
            if not share or (callable(signal.getsignal(number)) and callable(signal.getsignal(signal.SIGTERM))):
                previous[number] = signal.signal(number, heard)
    try:
        yield
    finally:
        active = False
        restore()
