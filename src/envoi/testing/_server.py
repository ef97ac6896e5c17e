"""A server for tests, and fakes in place of an agent's resources.

A TestServer is a real Server on a store whose clock stands still. Each of its methods does one thing, and then lets the
server *settle*: it runs the event loop until no task is queued and every handler has ended, asked, paused or is
waiting. So a test never sleeps, and always sees the same state. The Agents that a handler calls have servers of their
own, which share the clock and settle along with it.
"""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Iterator
from typing import Any, Self, TypeVar, Unpack, cast

from .._agents.agent import Agent
from .._client.client import Client
from .._client.client_options import ClientOptions
from .._client.messages import Sendable
from .._client.options import SendOptions
from .._client.reply import Reply
from .._engine.engine import Engine
from .._engine.phases import Event
from .._engine.turn import Turn
from .._server.options import ServerOptions
from .._server.server import Server
from .._stores.records import NEVER
from ._store import Clock, ClockedStore

T = TypeVar("T")

_MICROSECONDS_PER_SECOND = 1e6
_MAX_ADVANCE_SECONDS = 1e12
_TICKS_BEFORE_SLEEPING = 200  # If it takes more rounds of the event loop, a handler is waiting for real time or I/O.
_TICK_SECONDS = 0.001
_BUSY_SECONDS = 0.25  # A run that waits is given this long for a branch that keeps it from pausing.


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

    Example:
        ```python
        import asyncio

        import envoi
        from envoi.testing import TestServer


        @envoi.agent
        async def reminder(ctx: envoi.Context):
            days = await ctx.ask("In how many days?", int)
            await ctx.sleep(days * 86_400)
            return f"Remember: {ctx.text}"


        async def main():
            async with TestServer(reminder) as server:
                reply = await server.send("water the plants")
                print(reply.text)  # prints: In how many days?
                reply = await server.send("3")
                print(reply.state.name)  # prints: WORKING
                reply = await server.advance(3 * 86_400)
                print(reply.text)  # prints: Remember: water the plants


        asyncio.run(main())
        ```
    """

    __test__ = False  # Otherwise pytest would look for tests in it.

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
        self.client = Client(self._server, **(client_options or {}))
        self._sent = Reply()  # This is what the last `send` got at once, before its task went on.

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
            *content: As for `Client.send`.
            task_id: Another task to send it to, such as a running one with an inbox. "" starts a new one.
            context_id: Another context for a new task. "" starts a new one.
            **options: As for `Client.send`.

        Returns:
            The reply, once no task can go on by itself.
        """
        last = (await self._settled_reply()).task
        if task_id is None:
            task_id = ""
            if last is not None and last.status.state.is_interrupted and context_id is None:
                task_id = last.id
        if context_id is None:
            context_id = ""
            if last is not None and not task_id:
                context_id = last.context_id
        self._sent = await self.client.send(*content, task_id=task_id, context_id=context_id, wait=False, **options)
        return await self._settled_reply()

    async def signal(self, name: str, value: Any = None, *, task_id: str = "") -> Reply:
        """Give a value to a task's `ctx.wait_for(name)`, as `Server.signal` does.

        Args:
            name: What the handler waits for.
            value: JSON, or a dataclass, msgspec or Pydantic object.
            task_id: The task to signal. By default it is that of the last `send`.

        Returns:
            The reply to the last `send`, once no task can go on by itself.

        Raises:
            TaskNotFoundError: There is no such task.
            UnsupportedOperationError: The task has ended.
        """
        if not task_id and self._sent.task is not None:
            task_id = self._sent.task.id
        await self._server.signal(task_id, name, value)
        return await self._settled_reply()

    async def advance(self, seconds: float) -> Reply:
        """Move the clock forward. Each timer on the way fires at its own time.

        It is the clock of `sleep` and of the timeouts of `ask`, `wait_for` and `call`. A step's timeout is real time.

        Args:
            seconds: How far to move it.

        Returns:
            The reply to the last `send`, once no task can go on by itself.

        Raises:
            ValueError: `seconds` is negative or not finite.
        """
        if not 0 <= seconds < _MAX_ADVANCE_SECONDS:
            raise ValueError(f"seconds must be 0 or more, and finite, not {seconds!r}")
        end = self._clock.now + round(seconds * _MICROSECONDS_PER_SECOND)
        await self._settle()
        while self._clock.now < end:
            next_stop = max(self._next_timer(), self._clock.now + 1)  # The clock moves even if a timer is overdue.
            self._clock.now = min(next_stop, end)
            await self._settle()
        return await self._settled_reply()

    async def crash(self) -> Reply:
        """Cut off every running handler and lose what it has not committed. The tasks are then recovered.

        Returns:
            The reply to the last `send`, once no task can go on by itself.
        """
        for engine, _ in self._engines():
            crash(engine)
        return await self._settled_reply()

    def _engines(self) -> Iterator[tuple[Engine, ClockedStore]]:
        """The engine and the store of this server, and then those of each Agent that it has called."""
        for server in self._server, *self._server._lifecycle.children.servers.values():
            if engine := server._lifecycle.running():
                yield engine, cast(ClockedStore, server._lifecycle.store)

    def _turns(self) -> list[Turn]:
        return [turn for engine, _ in self._engines() for turn in engine.scheduler.turns.values()]

    def _next_timer(self) -> int:
        """When the first timer is due, of a paused task or of a run that is still in memory."""
        runs = [turn.run for turn in self._turns() if turn.run]
        timers = [store.next_timer() for _, store in self._engines()]
        return int(min(NEVER, *timers, *(run.dispatcher.soonest() for run in runs)))

    async def _settled_reply(self) -> Reply:
        """Settle, and return the reply to the last `send` with its task as it now stands."""
        await self._settle()
        sent = self._sent
        if sent.task is None:
            return sent
        reply = Reply(sent._before, sent._old_question)
        reply._apply(await self.client.get_task(sent.task.id))
        return reply

    async def _settle(self) -> None:
        """Wait until no task can go on by itself.

        A parent is not told of its child's progress here, so all tasks are woken for as long as any child changes.
        """
        seen = 0
        while True:
            await self._until_idle()
            child_writes = sum(store.visible_writes for _, store in self._engines() if store is not self._store)
            if child_writes in (seen, 0):
                return
            seen = child_writes
            for _, store in self._engines():
                store.wake_all()

    async def _until_idle(self) -> None:
        """Run the event loop until nothing is queued, and every turn has ended or only waits."""
        for turn in self._turns():
            if turn.run is not None:
                turn.run.dispatcher.notify()  # The clock may have moved.
        ticks = 0
        active_at = time.monotonic()
        while True:
            has_work = await self._wake_schedulers()
            turns = self._turns()
            if has_work or not all(_is_waiting(turn) for turn in turns):
                active_at = time.monotonic()
            elif not turns or time.monotonic() - active_at > _BUSY_SECONDS:
                return
            ticks += 1
            await asyncio.sleep(0 if ticks < _TICKS_BEFORE_SLEEPING else _TICK_SECONDS)

    async def _wake_schedulers(self) -> bool:
        """Queue the tasks that are due, and wake each scheduler that has a task to take. Returns whether any has."""
        has_work = False
        for engine, store in list(self._engines()):
            await store.requeue(runs_turns=True)
            held_without_a_turn = store.held_ids() - engine.scheduler.turns.keys()
            if store.has_work() or held_without_a_turn:
                engine.scheduler.claiming.wake()
                has_work = True
        return has_work


@contextlib.contextmanager
def replace_resources(agent: Agent, resources: T) -> Iterator[T]:
    """Give an agent fakes in place of its resources, for a `with` block.

    A server that starts for the agent in the block skips the agent's lifespan.

    Args:
        agent: Whose resources to replace.
        resources: What its handlers get as `ctx.resources`.

    Yields:
        The same `resources`.
    """
    lifespan = agent._lifespan
    agent._lifespan = lambda: contextlib.nullcontext(resources)
    try:
        yield resources
    finally:
        agent._lifespan = lifespan


def crash(engine: Engine) -> None:
    """Drop every turn. That leaves its task in the store as a dead process does, so it is recovered in the same way."""
    for turn in list(engine.scheduler.turns.values()):
        turn.handle(Event.DROP)
    engine.scheduler.look_for_strays()


def _is_waiting(turn: Turn) -> bool:
    """Whether the turn's run only waits in durable calls. One with a question is not done yet, since it must ask."""
    run = turn.run
    if run is None or run.is_over or run.dispatcher.working:
        return False
    waits = run.dispatcher.waits.values()
    return bool(waits) and not any(wait.question for wait in waits)
