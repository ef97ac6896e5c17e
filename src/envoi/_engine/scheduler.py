"""Which turns run in this process, and when.

A new turn runs at once if there is a slot that no queued turn could use. Otherwise it goes into the store's queue, as
do the turns of a process that has stopped or died. Whichever process has a slot claims from there, one caller after
the other.

Two loops make up for what is not heard. One asks the store where this process's tasks stand, in case a hint was lost.
The other looks for strays: tasks that the store has under this process's name and that no turn stands for, because the
answer to a claim or a write was lost, or because a turn was dropped.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator
from functools import partial

from .._protocol.errors import UnavailableError
from .._protocol.tasks import TERMINAL
from .._stores.base import StoreError
from .._stores.records import Head
from . import fairness
from .handlers import UNWIND_SECONDS
from .origin import Origin
from .phases import Event, Phase
from .probation import Probation
from .queue import Queue
from .services import Services
from .turn import Turn

_CLAIMS_AT_ONCE = 64
_LOADS_AT_ONCE = 4
_SPARE_SLOTS = 500  # More than new turns take during one commit.
_LONGEST_PAUSE = 0.5
_NEAR_TIMER_SECONDS = 5.0
_LAST_WRITES_SECONDS = 5.0
_STOPPING = "The server is stopping"


class Scheduler:
    """Owns this process's turns and their slots, and claims tasks from the queue. See the module's overview."""

    def __init__(self, services: Services) -> None:
        self.turns: dict[str, Turn] = {}  # By task, in every phase but DONE.
        self.lingering: dict[str, asyncio.Task[None]] = {}  # The handlers that go on after their turn, by task.
        self.queue = Queue(services.store)
        self.probation: Probation[Turn] = Probation()
        self.is_stopping = False
        self.changed_at = time.time()  # When it last went from having turns to having none, or back.
        self._services = services
        self._settings = settings = services.settings
        self._store = services.store
        self._loop = services.journal.loop
        self._slots = 0 if settings.role == "requests" else settings.max_running_turns
        self._running: set[Turn] = set()  # Those that have a slot.
        self._resuming: deque[Turn] = deque()  # Deferred turns that are due, and go ahead of the queue.
        self._reserved = 0  # The slots for a claim that is under way.
        self._origins: dict[str, Origin] = {}  # For the queued tasks that only this process can claim.
        self._load_places = asyncio.Semaphore(_LOADS_AT_ONCE)
        self._loads = 0
        self._may_have_strays = False
        self._has_lines = services.agent.when_busy != "parallel"
        self._changed = asyncio.Event()
        pause = min(_LONGEST_PAUSE, settings.lease / 10)
        supervisor = services.supervisor
        self.claiming = supervisor.add("Claiming tasks", self._claim)
        self._requeueing = supervisor.add("Recovering tasks", self._requeue, lambda: pause)
        self._widening = supervisor.add("Widening recovery", self._widen, lambda: settings.lease)

    @property
    def running(self) -> int:
        """How many slots are in use."""
        return len(self._running)

    @property
    def has_slots_to_spare(self) -> bool:
        """Whether a turn that may turn out to be needless can have a slot for a moment, without keeping another out."""
        return self._free - self.queue.length >= _SPARE_SLOTS

    @property
    def _free(self) -> int:
        return self._slots - len(self._running) - self._reserved

    # New turns.

    def has_room(self, caller: str) -> bool:
        """Whether the caller may begin a turn, by the count of the queue as it stands."""
        limit = self._settings.max_waiting_turns
        return self.queue.length < limit or fairness.has_room(self.queue.lengths, caller, limit + max(0, self._free))

    def check_room(self, caller: str) -> None:
        """Raise UnavailableError unless the caller may begin a turn."""
        if self.is_stopping:
            raise UnavailableError(_STOPPING)
        if not self.has_room(caller):
            raise UnavailableError(
                f"The agent is busy: {self.running} turns are running (max_running_turns) "
                f"and {self.queue.length} are waiting (max_waiting_turns)"
            )

    def submit(self, turn: Turn, *, may_start: bool) -> None:
        """Run or queue a turn that a request has begun."""
        self._add(turn)
        if may_start and self._free > self.queue.length and not self._resuming:
            self._running.add(turn)
            turn.handle(Event.START)
            return
        self.queue.add(turn.head.id, turn.head.caller)
        if not self._store.shared:
            self._origins[turn.head.id] = turn.origin.for_later()
        turn.handle(Event.ENQUEUE)

    # News from the store.

    def changed(self, task_id: str, seq: int, epoch: int = 0, *, has_ended: bool = False) -> None:
        """Compare what the store has shown of a task with what its turn has written. If it is more, the turn checks."""
        turn = self.turns.get(task_id)
        if turn is None:
            return
        log, head = turn.log, turn.head
        if log is not None and not log.is_accepted:
            return
        known_seq = head.seq if log is None else log.sent_seq
        # After a failover that lost events, a cancel has a seq that the turn has used already.
        if seq > known_seq or epoch > head.epoch or (has_ended and head.state not in TERMINAL):
            turn.handle(Event.CHANGED)

    async def ended(self, head: Head) -> None:
        """Tell a task's turn that this process has ended the task from outside it, or make a turn to clean up."""
        turn = self.turns.get(head.id)
        if turn is not None and turn.log is not None and not turn.log.is_accepted:
            with contextlib.suppress(UnavailableError):
                await turn.log.flush()  # Its caller must learn whether the message got in first.
        if turn := self.turns.get(head.id):
            turn.reconcile(head)
        self._origins.pop(head.id, None)
        if head.holder == self._store.holder and head.id not in self.turns:
            self._take_up(head, is_claimed=False)

    def look_at_timers(self) -> None:
        """Have the tasks whose time has come woken soon."""
        self._requeueing.wake()

    def look_for_strays(self) -> None:
        """Have the store searched soon for tasks that are under our name and have no turn."""
        self._may_have_strays = True
        self.claiming.wake()

    # For turns.

    def start(self, turn: Turn) -> None:
        """Start a claimed turn that has been loaded."""
        turn.handle(Event.START)
        if self.is_stopping:
            turn.stop()

    def vacate(self, turn: Turn, handler: asyncio.Task[None] | None) -> None:
        """Take back a turn's slot. A handler that is still there gets `cleanup_timeout`, and holds up only its task."""
        self._running.discard(turn)
        if self.queue.length or self._resuming:
            self.claiming.wake()
        if handler is not None and not handler.done():
            task_id = turn.head.id
            self.lingering[task_id] = handler
            limit = self._loop.call_later(self._settings.cleanup_timeout, handler.cancel)
            handler.add_done_callback(partial(self._unwound, task_id, limit))

    def resume(self, turn: Turn) -> None:
        """Have a deferred turn loaded again, once there is a slot for it."""
        self._resuming.append(turn)
        self.claiming.wake()

    def suspect_stray(self, task_id: str) -> None:
        """Note that a turn is dropped, which may leave a stray.

        The search waits for the next claim, so that a task that keeps failing cannot spin.
        """
        self._origins.pop(task_id, None)
        self._may_have_strays = True

    def retire(self, turn: Turn) -> None:
        """Forget a turn that is done, and wake whatever has waited for that."""
        task_id = turn.head.id
        del self.turns[task_id]
        if not self.turns:
            self.changed_at = time.time()
        # A task that leaves a line lets the next one run, and a signal may have kept a paused one awake.
        if self.queue.settle(task_id) or self._has_lines or turn.head.wake_at is not None:
            self.claiming.wake()
        if turn.head.wake_at is not None:
            self._watch_timer(turn.head.wake_at)
        if turn.is_claimed:
            self.probation.leave(turn)
            self._loop.call_soon(self._resume_deferred)
        if self.is_stopping:
            self._changed.set()

    @contextlib.asynccontextmanager
    async def loading(self) -> AsyncIterator[None]:
        """Wait for a place to read a record in. Only a few are read at a time, since nobody knows their size before."""
        self._loads += 1
        try:
            async with self._load_places:
                yield
        finally:
            self._loads -= 1
            self._loop.call_soon(self._resume_deferred)

    # Stopping.

    async def stop(self, grace: float) -> None:
        """Give the turns `grace` seconds, and then a few more to write how they were cut short."""
        self.is_stopping = True
        await asyncio.gather(self.claiming.stop(), self._requeueing.stop(), self._widening.stop())
        if not self._store.durable:  # Nobody will come for the queue, so its turns are claimed to be failed.
            for turn in [each for each in self.turns.values() if each.phase is Phase.RELEASING]:
                await turn.vacated()
            while task_ids := await self.queue.next_in_turn(_CLAIMS_AT_ONCE, self.turns):
                for head in await self._store.claim(task_ids):
                    self._take_up(head, is_claimed=True)
        for turn in [each for each in self.turns.values() if each.phase is Phase.DEFERRED]:
            turn.stop()
        await self._until_idle(grace / 2, others=True)
        if self._store.durable:
            for turn in self.turns.values():
                turn.wind_down()
        await self._until_idle(grace / 2, others=True)
        for turn in list(self.turns.values()):
            turn.stop()
        await self._until_idle(_LAST_WRITES_SECONDS, others=False)
        # Whatever the store would not take is recovered later, as after a crash.
        for turn in list(self.turns.values()):
            turn.abandon(_STOPPING)
        if leftovers := [*self.lingering.values(), *self._services.supervisor.tasks]:
            for task in leftovers:
                if not task.cancelling():
                    task.cancel()
            await asyncio.wait(leftovers, timeout=UNWIND_SECONDS)

    async def _until_idle(self, timeout: float, *, others: bool) -> None:
        """Wait until no turn is left. `others` also waits for lingering handlers and for the supervisor's tasks."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    if self.turns:
                        self._changed.clear()
                        await self._changed.wait()
                    elif others and (tasks := [*self.lingering.values(), *self._services.supervisor.tasks]):
                        await asyncio.wait(tasks)
                    else:
                        return

    # The loops.

    async def _requeue(self) -> None:
        """Have the store queue the tasks of dead processes and those whose timer is due, and then look for work."""
        await self._store.requeue(runs_turns=self._slots > 0)
        if self.queue.length or self._free <= 0:
            await self.queue.count()
        self.claiming.wake()

    async def _widen(self) -> None:
        self.probation.tick()
        self._resume_deferred(even_while_loading=True)

    async def _claim(self) -> None:
        """Fill the free slots: with deferred turns first, then with strays, and then from the queue."""
        while self._resuming and self._free > 0:
            if (turn := self._resuming.popleft()).phase is Phase.DEFERRED:
                self._running.add(turn)
                turn.handle(Event.LOAD)
        try:
            if self._may_have_strays:
                await self._take_up_strays()
            while self._free > 0 and not self._resuming and await self._claim_some():
                pass
        except StoreError:
            self._may_have_strays = True
            raise

    async def _claim_some(self) -> bool:
        """Claim one batch of tasks from the queue. False if there is nothing more to be had for now."""
        task_ids = await self.queue.next_in_turn(min(_CLAIMS_AT_ONCE, self._free), self.turns)
        task_ids = task_ids[: max(0, self._free)]  # New turns may have taken slots meanwhile.
        if not task_ids:
            return False
        self._reserved = len(task_ids)
        try:
            claimed = await self._store.claim(task_ids)
        finally:
            self._reserved = 0
        for head in claimed:
            self.queue.remove(head.caller)
            self._take_up(head, is_claimed=True)
        if not claimed:  # Another process was quicker, and may not have committed its claim yet.
            self._loop.call_later(0.01, self.claiming.wake)
        elif self._free <= 0 and not self.queue.length:
            await self.queue.count()  # Otherwise a freed slot would not look at what others have queued.
        return bool(claimed)

    async def _take_up_strays(self) -> None:
        self._may_have_strays = False
        known_before = set(self.turns)
        for task_id in await self._store.held():
            if task_id in known_before or task_id in self.turns:
                continue
            head = await self._store.head(task_id)
            if head is None or head.holder != self._store.holder or task_id in self.turns:
                continue
            if self._free > 0 or head.state in TERMINAL:
                self._take_up(head, is_claimed=True)
            else:
                self._may_have_strays = True

    # The rest.

    def _take_up(self, head: Head, *, is_claimed: bool) -> None:
        """Make a turn for a task that the store has under our name, and have it loaded."""
        origin = self._origins.pop(head.id, None) or Origin(self._loop, hidden=False)
        turn = Turn(self._services, self, head, origin)
        turn.is_claimed = is_claimed
        self._add(turn)
        if is_claimed:
            self._running.add(turn)
        turn.handle(Event.LOAD)

    def _watch_timer(self, wake_at: int) -> None:
        """Wake the requeueing loop when a near timer is due.

        The loop finds every timer within its pause. That would be much for a short one, so this is more exact.
        """
        seconds = (wake_at - self._store.now()) / 1e6
        if seconds < _NEAR_TIMER_SECONDS:
            self._loop.call_later(seconds + 0.002, self._requeueing.wake)

    def _add(self, turn: Turn) -> None:
        if outdated := self.turns.get(turn.head.id):
            outdated.handle(Event.DROP)
        if not self.turns:
            self.changed_at = time.time()
        self.turns[turn.head.id] = turn

    def _resume_deferred(self, *, even_while_loading: bool = False) -> None:
        """Resume the deferred turns that probation now admits.

        Those that were claimed together are first all looked at, so that they go in their proper order.
        """
        if even_while_loading or not self._loads:
            for turn in self.probation.due():
                self.resume(turn)

    def _unwound(self, task_id: str, limit: asyncio.TimerHandle, handler: asyncio.Task[None]) -> None:
        limit.cancel()
        if self.lingering.get(task_id) is handler:
            del self.lingering[task_id]
