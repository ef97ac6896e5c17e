"""A server for tests."""

import asyncio
import dataclasses
import time
from collections.abc import Iterator
from typing import Any, Self, Unpack, cast

from .._agents.agent import Agent
from .._client.client import Client
from .._client.client_options import ClientOptions
from .._client.content import Sendable
from .._client.options import SendOptions
from .._client.reply import Reply
from .._engine.engine import Engine
from .._engine.phases import Event
from .._engine.turn import Turn
from .._server.options import ServerOptions
from .._server.server import Server
from .._stores.records import NEVER
from ._store import Clock, ClockedStore

_TICKS_BEFORE_SLEEPING = 200
_BUSY_SECONDS = 0.25  # How long a run that waits is given for a branch that keeps it from pausing.


class TestServer:
    """Serves an agent in this process, with a clock that moves only when it is told to. Use it with `async with`.

    Each method returns once no task can go on by itself. It returns the Reply to the last `send` as it then stands,
    which is in the state working if the task sleeps or waits for a signal.

    Args:
        agent: What to serve.
        client_options: For its Client, such as `{"token": ...}`.
        **settings: As for a Server, which is given a store in memory.

    Attributes:
        client: An ordinary Client for it. Its `send` waits for the turn's end, however long the task sleeps.
    """

    __test__ = False  # Or pytest would look for tests in it.

    def __init__(
        self, agent: Agent, *, client_options: ClientOptions | None = None, **settings: Unpack[ServerOptions]
    ) -> None:
        self._clock = Clock()
        self._store = ClockedStore(self._clock)
        settings.setdefault("grace_period", 0)
        self._server = Server(agent, None, **settings)
        lifecycle = self._server._lifecycle
        lifecycle.use_store(self._store)
        lifecycle.settings = dataclasses.replace(lifecycle.settings, step_backoff=0, short_wait=0, polls_children=False)
        self.client = Client(self._server, **client_options or {})
        self._sent = Reply()  # What the last `send` got at once.

    async def __aenter__(self) -> Self:
        await self._server._lifecycle.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.client.close()
        await self._server.stop()

    async def send(
        self,
        *content: Sendable,
        task_id: str | None = None,
        context_id: str | None = None,
        **options: Unpack[SendOptions],
    ) -> Reply:
        """Answer the last task if it waits for input, and else start a new one in its context.

        Args:
            content: As for `Client.send`.
            task_id: Another task to send it to, such as a running one with an inbox. "" starts a new one.
            context_id: Another context for a new task. "" starts a new one.
            **options: As for `Client.send`.
        """
        last = (await self._settled()).task
        if task_id is None:
            task_id = last.id if last and last.status.state.is_interrupted and context_id is None else ""
        if context_id is None:
            context_id = last.context_id if last and not task_id else ""
        self._sent = await self.client.send(*content, task_id=task_id, context_id=context_id, wait=False, **options)
        return await self._settled()

    async def signal(self, name: str, value: Any = None, *, task_id: str = "") -> Reply:
        """As `Server.signal`, by default for the task of the last `send`."""
        await self._server.signal(task_id or (self._sent.task.id if self._sent.task else ""), name, value)
        return await self._settled()

    async def advance(self, seconds: float) -> Reply:
        """Move the clock forward. Each timer on the way fires at its own time.

        It is the clock of `sleep` and of the timeouts of `ask`, `wait_for` and `call`. A step's timeout is real time.
        """
        if not 0 <= seconds < 1e12:
            raise ValueError(f"seconds must be 0 or more, and finite, not {seconds!r}")
        end = self._clock.now + round(seconds * 1e6)
        await self._settle()
        while self._clock.now < end:
            self._clock.now = min(end, max(self._clock.now + 1, self._next_timer()))
            await self._settle()
        return await self._settled()

    async def crash(self) -> Reply:
        """Cut off every running handler and lose what it has not committed. The tasks are then recovered."""
        for engine, _ in self._engines():
            crash(engine)
        return await self._settled()

    def _engines(self) -> Iterator[tuple[Engine, ClockedStore]]:
        for server in self._server, *self._server._lifecycle.children.servers.values():
            if engine := server._lifecycle.running():
                yield engine, cast(ClockedStore, server._lifecycle.store)

    def _turns(self) -> list[Turn]:
        return [turn for engine, _ in self._engines() for turn in engine.scheduler.turns.values()]

    def _next_timer(self) -> int:
        runs = [turn.run for turn in self._turns() if turn.run]
        timers = [store.next_timer() for _, store in self._engines()]
        return int(min(NEVER, *timers, *(run.dispatcher.soonest() for run in runs)))

    async def _settled(self) -> Reply:
        await self._settle()
        sent = self._sent
        if sent.task is None:
            return sent
        reply = Reply(sent._before, sent._stale)
        reply._take(await self.client.get_task(sent.task.id))
        return reply

    async def _settle(self) -> None:
        """A parent is not told of its child, so all are woken for as long as any child changes."""
        seen = -1
        while True:
            await self._until_idle()
            events = sum(store.events for _, store in self._engines() if store is not self._store)
            if events in (seen, 0):
                return
            seen = events
            for _, store in self._engines():
                store.wake_all()

    async def _until_idle(self) -> None:
        for turn in self._turns():
            if turn.run is not None:
                turn.run.dispatcher.notify()  # The clock may have moved.
        ticks, active_at = 0, time.monotonic()
        while True:
            has_work = False
            for engine, store in list(self._engines()):
                await store.requeue(runs_turns=True)
                if store.has_work() or store.held_ids() - engine.scheduler.turns.keys():
                    engine.scheduler.claiming.wake()
                    has_work = True
            turns = self._turns()
            if has_work or not all(map(_is_waiting, turns)):
                active_at = time.monotonic()
            elif not turns or time.monotonic() - active_at > _BUSY_SECONDS:
                return
            ticks += 1
            await asyncio.sleep(0 if ticks < _TICKS_BEFORE_SLEEPING else 0.001)


def crash(engine: Engine) -> None:
    """A turn that is dropped leaves its task in the store as a dead process does, and is recovered in the same way."""
    for turn in list(engine.scheduler.turns.values()):
        turn.handle(Event.DROP)
    engine.scheduler.look_for_strays()


def _is_waiting(turn: Turn) -> bool:
    run = turn.run
    if run is None or run.is_over or run.dispatcher.working:
        return False
    return bool(run.dispatcher.waits) and not any(wait.question for wait in run.dispatcher.waits.values())
