"""Which turns run, which wait, and what happens to a handler when its turn is over."""

import asyncio
import contextvars
import time
from collections import OrderedDict
from collections.abc import Coroutine
from functools import partial
from typing import Any

from .._logs import logger
from .._protocol.errors import UnavailableError
from .._protocol.machine import LiveTask
from .._protocol.tasks import TaskState
from .._stores.base import ANYONE, Canceled, Record, Write
from . import failures
from .journal import TaskLog
from .records import task_of, work_of
from .turn import Shared, Turn

# How long an interrupted handler, or one that outlived its turn, may hold up what comes after it.
_UNWIND_SECONDS = 1.0
_STOPPING = "The server is stopping"


class Runner:
    def __init__(self, shared: Shared) -> None:
        self.turns: dict[str, Turn] = {}  # until the turn's end is committed, or the task is lost
        self.stopping = False
        self.changed_at = time.time()  # between having turns and having none
        self.backlog = 0  # turns that wait in a shared store for any process, as last counted
        self.may_claim = asyncio.Event()
        self._shared = shared
        self._settings = shared.settings
        self._store = shared.journal.store
        self._loop = shared.journal.loop
        self._running: dict[Turn, asyncio.Task[None]] = {}
        self._waiting: OrderedDict[Turn, contextvars.Context] = OrderedDict()
        self._lingering: dict[str, asyncio.Task[None]] = {}  # handlers whose turn is over
        self._winding_up: set[str] = set()
        self._slots = 0 if shared.settings.role == "requests" else shared.settings.max_running_turns
        self._timers: dict[Turn, asyncio.TimerHandle] = {}
        self._chores: set[asyncio.Task[Any]] = set()
        self._idle = asyncio.Event()

    @property
    def room(self) -> int:
        """How many tasks may be claimed. What cannot run here at once is left to the other processes."""
        return self._slots + (0 if self._store.shared else self._settings.max_waiting_turns) - len(self.turns)

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def waiting(self) -> int:
        return self.backlog + len(self.turns) - len(self._running)

    def held(self) -> set[str]:
        return self._winding_up.union(self.turns)

    def check_room(self) -> None:
        if self.stopping:
            raise UnavailableError(_STOPPING)
        if len(self._running) < self._slots and not self.backlog:
            return
        if self.waiting - (self._slots - len(self._running)) >= self._settings.max_waiting_turns:
            raise UnavailableError(
                f"The agent is busy: {len(self._running)} turns are running (max_running_turns) "
                f"and {self.waiting} are waiting (max_waiting_turns)"
            )

    def submit(self, turn: Turn, *, commit_first: bool) -> None:
        """Without `commit_first` the handler starts while the task is still on its way to the store."""
        log = turn.log
        if not self.turns:
            self.changed_at = time.time()
        self.turns[log.head.id] = turn
        log.on_commit = partial(self._committed, turn)
        log.on_failure = partial(self._failed, turn)
        log.on_loss = partial(self._lost, turn)
        if turn.ended:
            return
        has_slot = len(self._running) < self._slots
        if self._store.shared and not log.held and (self.backlog or not has_slot):
            turn.leave_to_anyone()
        elif has_slot:
            self._running[turn] = self._loop.create_task(self._run(turn, commit_first))
        else:
            self._waiting[turn] = contextvars.copy_context()
            log.save_work(turn.work)
            turn.release()

    def changed(self, task_id: str, seq: int) -> None:
        turn = self.turns.get(task_id)
        if turn is not None and seq > turn.log.sent_seq:  # an event that we did not write
            turn.log.outrun()

    def forget(self, record: Record) -> None:
        """Stop a turn that is still here although its task has since been through other hands."""
        if turn := self.turns.get(record.head.id):
            self._evict(turn, record, ours=False)

    def canceled(self, canceled: Canceled) -> None:
        record = canceled.record
        if turn := self.turns.get(record.head.id):
            self._evict(turn, record, ours=not canceled.adopted)
        if canceled.adopted:
            self.wind_up(record)

    def wind_up(self, record: Record, turn: Turn | None = None) -> None:
        """Run the cancel hook of a canceled task that this process holds, then let the task go."""
        log = TaskLog(self._shared.journal, record.head, LiveTask(task_of(record)), stored=True)
        self._winding_up.add(record.head.id)
        turn = turn or Turn(self._shared, log, work_of(record), 0)
        turn.task, turn.cancelled = log.live.task, True
        turn.evict()
        turn.settle()
        self.spawn(self._wind_up(turn, log))

    def spawn(self, chore: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = self._loop.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chore_done)
        return task

    async def stop(self, grace: float) -> None:
        self.stopping = True
        for turn in list(self._waiting):
            self._stop_turn(turn)
        await self._until_idle(grace)
        for turn in list(self._running):
            self._stop_turn(turn)
        await self._until_idle(_UNWIND_SECONDS * 5, chores=False)
        # Whatever the store would not take is recovered later, as after a crash.
        for turn in list(self.turns.values()):
            turn.error = UnavailableError(_STOPPING)
            self._evict(turn, None, ours=False)
        if leftovers := [*self._lingering.values(), *self._chores]:
            for task in leftovers:
                if not task.cancelling():
                    task.cancel()
            await asyncio.wait(leftovers, timeout=_UNWIND_SECONDS)

    async def _run(self, turn: Turn, commit_first: bool) -> None:
        log = turn.log
        if previous := self._lingering.get(log.head.id):
            log.save_work(turn.work)
            log.release()
            await _outlast(previous)
        if turn.ended or log.lost:
            return
        turn.begin()
        turn.release()
        # Woken ahead of the caller, so that no turn is acknowledged as begun before its handler has.
        if commit_first and log.released and (not await log.drain(first=True) or turn.ended):
            return
        if self._settings.turn_timeout is not None:
            self._timers[turn] = self._loop.call_later(self._settings.turn_timeout, self._time_out, turn)
        await (turn.execute() if self._shared.telemetry is None else turn.execute_traced(self._shared.telemetry))

    def _time_out(self, turn: Turn) -> None:
        if not (turn.ended or turn.log.lost):
            why = f"The agent took longer than {self._settings.turn_timeout:g} seconds (turn_timeout)"
            logger.warning("Task %s failed: %s", turn.task.id, why, extra=turn.ids)
            turn.fail(failures.notice(why))
            self._interrupt(turn)

    def _stop_turn(self, turn: Turn) -> None:
        self._waiting.pop(turn, None)
        if turn.ended or turn.log.lost:
            return
        if self._store.durable and (self._shared.agent.retries or not turn.work.begun):
            turn.hand_over()
        else:
            turn.fail(failures.notice("The server stopped before this task had finished"))
        self._interrupt(turn)

    def _interrupt(self, turn: Turn) -> None:
        turn.evict()
        handler = self._running.get(turn)
        if handler is not None and not handler.cancelling():
            handler.cancel()

    def _committed(self, turn: Turn, write: Write) -> None:
        if write.head.holder is None:
            assert write.snapshot is not None
            turn.result = write.snapshot.task
            if turn.links and write.head.state.is_terminal:
                self.spawn(turn.cancel_links())
        elif write.head.holder == ANYONE:
            self.backlog += 1
        if write.head.holder != self._store.holder:
            self._retire(turn)

    def _failed(self, turn: Turn, error: UnavailableError) -> None:
        turn.error = error
        turn.answer()

    def _lost(self, turn: Turn) -> None:
        if turn.result is not None:  # a bare message
            self._retire(turn)
        elif turn.log.held:
            self.spawn(self._find_out_why(turn))
        else:
            self._evict(turn, None, ours=False)

    async def _find_out_why(self, turn: Turn) -> None:
        while self.turns.get(turn.task.id) is turn:
            try:
                record = await self._store.load(turn.task.id)
            except Exception as error:
                logger.warning("Could not read task %s: %s", turn.task.id, error, extra=turn.ids)
                await asyncio.sleep(1)
            else:
                self._evict(turn, record, ours=True)

    def _evict(self, turn: Turn, record: Record | None, *, ours: bool) -> None:
        """`ours` is false where the task, if this process holds it at all, is not held through this turn."""
        if self.turns.get(turn.task.id) is not turn:
            return
        turn.cancelled = record is not None and record.head.state is TaskState.CANCELED
        self._interrupt(turn)
        self._retire(turn)
        turn.log.lose()
        if ours and record is not None:
            head = record.head
            if turn.cancelled and (head.holder, head.epoch) == (self._store.holder, turn.log.head.epoch):
                self.wind_up(record, turn)
            elif head.epoch != turn.log.head.epoch and not turn.cancelled:
                logger.warning(
                    "Task %s was taken over by another process, so its handler was stopped", head.id, extra=turn.ids
                )

    def _retire(self, turn: Turn) -> None:
        task_id = turn.task.id
        del self.turns[task_id]
        if not self.turns:
            self.changed_at = time.time()
        turn.log.detach()
        turn.settle()
        turn.answer()
        self._waiting.pop(turn, None)
        if timer := self._timers.pop(turn, None):
            timer.cancel()
        handler = self._running.pop(turn, None)
        if handler is not None and not handler.done():
            self._lingering[task_id] = handler
            limit = self._loop.call_later(self._settings.cleanup_timeout, handler.cancel)
            handler.add_done_callback(partial(self._unwound, task_id, limit))
        if self.backlog:
            self.may_claim.set()
        while self._waiting and len(self._running) < self._slots:
            following, context = self._waiting.popitem(last=False)
            self._running[following] = self._loop.create_task(self._run(following, True), context=context)
        self._idle.set()

    def _unwound(self, task_id: str, limit: asyncio.TimerHandle, handler: asyncio.Task[None]) -> None:
        limit.cancel()
        if self._lingering.get(task_id) is handler:
            del self._lingering[task_id]
        self._idle.set()

    async def _wind_up(self, turn: Turn, log: TaskLog) -> None:
        try:
            if self._slots:
                await self._run_cancel_hook(turn)
            log.head.holder = None if self._slots else ANYONE
            log.save_snapshot()
            log.release()
            await log.drain()
        finally:
            self._winding_up.discard(log.head.id)

    async def _run_cancel_hook(self, turn: Turn) -> None:
        if handler := self._lingering.get(turn.task.id):
            await _outlast(handler)
        # Side by side, so that a hook which hangs or fails leaves no remote task running.
        hooks = [self.spawn(turn.run_cancel_hook()), self.spawn(turn.cancel_links())]
        for hook in (await asyncio.wait(hooks, timeout=self._settings.cleanup_timeout))[1]:
            logger.warning("The cancel hook of task %s ran out of time (cleanup_timeout)", turn.task.id, extra=turn.ids)
            hook.cancel()

    def _chore_done(self, chore: asyncio.Task[Any]) -> None:
        self._chores.discard(chore)
        self._idle.set()

    async def _until_idle(self, timeout: float, *, chores: bool = True) -> None:
        try:
            async with asyncio.timeout(timeout):
                while self.turns or (chores and (self._chores or self._lingering)):
                    self._idle.clear()
                    await self._idle.wait()
        except TimeoutError:
            pass


async def _outlast(handler: asyncio.Task[None]) -> None:
    if (await asyncio.wait([handler], timeout=_UNWIND_SECONDS))[1]:
        handler.cancel()
        await asyncio.wait([handler], timeout=_UNWIND_SECONDS)
