"""The order in which a handler's durable calls go on, and when its run pauses.

Outcomes are handed over one at a time, in the order of their records, and after each the branches run until they wait
again. A replay does the same, so every race in the handler comes out as it did the first time. Whatever has no outcome
yet is held back until the records are used up, since a recorded outcome may well cancel it.

A deploy can leave a record that no call will come for. So when nothing else can move, the order gives way.

A handler with one branch needs none of this until it waits, and `Run` then never starts the loop.
"""

import asyncio
import contextlib
import heapq
import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from ..._protocol.content import Message
from .records import CallRecord

if TYPE_CHECKING:
    from .run import Run

# How long a busy branch may hold up a replay, and a question. In seconds.
_REPLAY_PATIENCE, _QUESTION_PATIENCE = 10.0, 0.5
_QUICKEST_LOOK, _SLOWEST_LOOK = 0.002, 0.25


@dataclass(eq=False, slots=True)
class Call:
    """One durable call of this replay."""

    record: CallRecord
    is_new: bool  # No earlier replay has made it.
    position: int = -1  # The position of its outcome, among those of the run.
    resumed: asyncio.Future[None] = field(init=False)

    @property
    def is_ranked(self) -> bool:
        """Whether its outcome has a recorded place in the order."""
        return not (self.is_new or self.record.is_added)


# Where something is in the order. An outcome has its position and 0. An item of a stream has the position of the
# outcome before it, and a number that rises.
Rank = tuple[int, int]


class _Ready(NamedTuple):
    """Something that waits for its turn. What has no recorded rank goes first, in the order of its arrival."""

    is_ranked: bool
    rank: Rank
    arrival: int
    resumed: asyncio.Future[Any]
    call: Call | None  # For an outcome.


@dataclass(slots=True, kw_only=True)
class Wait:
    """What a call waits for. Times are by the store's clock."""

    deadline: int | None = None
    signal: str | None = None
    question: Message | None = None
    is_answered: bool = False
    poll_at: int | None = None  # Unlike a deadline, this does not disturb a question.


class Dispatcher:
    """Decides when each call of a run goes on. Each coroutine here parks a call until the loop lets it."""

    def __init__(self, run: "Run", order: Iterable[Rank]) -> None:
        self.working: set[Call] = set()  # They have begun, and are not waiting.
        self.waits: dict[Call, Wait] = {}
        self.undelivered = 0  # Outcomes that are recorded, and that their call has not returned yet.
        self.is_quiet = False  # Every branch is known to wait in a durable call.
        self.is_stopping = False
        self._run = run
        self._order = deque(sorted(order))  # What is recorded, and is still to be handed over.
        self._ready: list[_Ready] = []
        self._arrivals = itertools.count(1 + max((number for _, number in self._order), default=0))
        self._held: dict[Call, None] = {}
        self._changed = asyncio.Event()
        self._loop_task: asyncio.Task[None] | None = None
        self._busy_since = math.inf
        self._replay_patience = _REPLAY_PATIENCE

    @property
    def is_replaying(self) -> bool:
        """Whether recorded outcomes are still to come."""
        return bool(self._order)

    async def permission(self, call: Call) -> None:
        """Wait until a call without an outcome may be made, or has been given a record after all."""
        self._held[call] = None
        try:
            await self._park(call)
        finally:
            self._held.pop(call, None)

    async def delivery(self, call: Call) -> None:
        """Wait for the turn of the call's outcome."""
        await self._queue((call.position, 0) if call.is_ranked else None, call)

    async def item_delivery(self, rank: Rank | None) -> Rank:
        """Wait for the turn of a stream's item, and return the rank that it has had."""
        had: Rank = await self._queue(rank, None)
        return had

    @contextlib.contextmanager
    def delivering(self) -> Iterator[None]:
        """Count something as undelivered, from when it is there for the handler until that has it."""
        self.undelivered += 1
        try:
            yield
        finally:
            self.undelivered -= 1

    async def wait(self, call: Call, wait: Wait) -> None:
        """Wait until any part of `wait` has come. The run may pause meanwhile."""
        self.working.discard(call)
        self.waits[call] = wait
        try:
            await self._park(call)
        finally:
            self.waits.pop(call, None)

    def hand_over_item(self, rank: Rank | None) -> Rank:
        """A stream's item goes to its reader now. Returns the rank that it has had."""
        if rank is None:
            return self._run.reached, next(self._arrivals)
        self._pass(rank)
        return rank

    def hand_over(self, call: Call) -> None:
        """The call gets its outcome now. Any record that was before it is no longer waited for."""
        if call.is_ranked:
            self._pass((call.position, 0))
        self._run.reach(call)

    def soonest(self) -> float:
        """When the first wait is due."""
        return min(map(self._due_at, self.waits.values()), default=math.inf)

    def notify(self) -> None:
        """Have the loop look again, since something has happened."""
        self.is_quiet = False
        self._changed.set()

    def start(self) -> None:
        """Have the loop run from now on."""
        if self._loop_task is None and not self._run.is_over:
            self._loop_task = asyncio.Task(self._dispatch(), loop=asyncio.get_running_loop())
        self.notify()

    def stop(self) -> None:
        """End the loop, since the run is over in this process."""
        if self._loop_task is not None:
            self._loop_task.cancel()
            self._loop_task = None

    def _queue(self, rank: Rank | None, call: Call | None) -> asyncio.Future[Any]:
        resumed = asyncio.get_running_loop().create_future()
        heapq.heappush(self._ready, _Ready(rank is not None, rank or (0, 0), next(self._arrivals), resumed, call))
        self.start()
        return resumed

    def _pass(self, rank: Rank) -> None:
        while self._order and self._order[0] <= rank:
            self._order.popleft()

    def _park(self, call: Call) -> asyncio.Future[None]:
        call.resumed = asyncio.get_running_loop().create_future()
        self.start()
        return call.resumed

    async def _dispatch(self) -> None:
        run = self._run
        try:
            while True:
                await run.branches.settle()
                if run.is_over:
                    return
                self._changed.clear()
                if run.inputs.is_behind and any(wait.signal is not None for wait in self.waits.values()):
                    await run.inputs.refresh()
                elif not self._move_on():
                    await self._rest()
        except Exception as error:
            run.fail(error)

    def _move_on(self) -> bool:
        """Do the first thing that can be done. False if there is none."""
        while self._ready and self._ready[0].resumed.done():  # The handler has cancelled it.
            heapq.heappop(self._ready)
        if self._ready and self._is_in_order(self._ready[0]):
            return self._deliver()
        if (self._order or self._ready) and self._outwaits_busy_branches():
            return False
        if self._order and self._resume(self._run.settle_next_in_order(self._still_held(), self._order[0][0])):
            return True
        if self._ready:
            return self._deliver()
        return self._release_held() or self._end_waits() or self._pause()

    def _is_in_order(self, ready: _Ready) -> bool:
        call = ready.call
        if call and self._run.output.needs_quiet(call.record, call.position) and self._run.branches.is_busy:
            return False
        return not (ready.is_ranked and self._order) or ready.rank <= self._order[0]

    def _outwaits_busy_branches(self) -> bool:
        """Whether a replay should wait for its busy branches before it lets the order give way.

        A busy branch may be on its way to the next record. One that never comes to rest is waited for only once.
        """
        if self._replay_patience and not self._has_been_busy_for(self._replay_patience):
            return self._run.branches.is_busy
        self._replay_patience = 0
        return False

    def _has_been_busy_for(self, seconds: float) -> bool:
        now = asyncio.get_running_loop().time()
        self._busy_since = min(self._busy_since, now) if self._run.branches.is_busy else math.inf
        return now - self._busy_since >= seconds

    def _deliver(self) -> bool:
        ready = heapq.heappop(self._ready)
        if ready.call is not None:
            self.hand_over(ready.call)
            ready.resumed.set_result(None)
        else:
            ready.resumed.set_result(self.hand_over_item(ready.rank if ready.is_ranked else None))
        self.is_quiet, self._busy_since = False, math.inf
        return True

    def _still_held(self) -> list[Call]:
        return [call for call in self._held if not call.resumed.done()]

    def _release_held(self) -> bool:
        """Let the calls without an outcome go on, and return whether there were any.

        Calls in doubt go last, since any other may lead to the call that their namesake's record belongs to.
        """
        held = self._still_held()
        released = [call for call in held if not self._run.is_in_doubt(call)]
        if held and not (released or self.working or self.undelivered):
            released = self._run.settle_doubt(held, is_final=True)
        return self._resume(released)

    def _end_waits(self) -> bool:
        """End the waits that are due, in the order in which they came due. Returns whether there were any."""
        if self.is_stopping:
            return False
        now = self._run.now()
        due = [(moment, call) for call, wait in self.waits.items() if (moment := self._due_at(wait)) <= now]
        ended: list[Call] = []
        for _, call in sorted(due, key=lambda each: each[0]):
            wait = self.waits[call]
            if wait.signal is not None or wait.is_answered:
                # Reading uses it up, so the handler first sees every earlier outcome, which may cancel this call.
                return self._resume(ended or ([] if self.undelivered else [call]))
            ended.append(call)
        return self._resume(ended)

    def _due_at(self, wait: Wait) -> float:
        if wait.is_answered:
            return -math.inf  # Its sender has been told that it was taken.
        if wait.signal is not None and (signal := self._run.inputs.next_signal(wait.signal, wait.deadline)):
            return min(signal.time, self._run.now())
        return min(wait.deadline or math.inf, wait.poll_at or math.inf)

    def _pause(self) -> bool:
        """Pause the run if it has nothing to do but wait, and return whether it has."""
        if not self.waits or self.undelivered or self._held or any(each.is_due for each in self._run.streams.values()):
            return False
        asking = next((call for call, wait in self.waits.items() if wait.question is not None), None)
        if self._run.branches.is_busy and (asking is None or not self._has_been_busy_for(_QUESTION_PATIENCE)):
            return False
        if not self.is_stopping and self._run.stays_for(self.soonest() - self._run.now(), asking):
            return False
        if self.working:
            self._run.finish_streams()
            return False
        self._run.pause(asking)
        return True

    def _resume(self, calls: list[Call]) -> bool:
        for call in calls:
            if not call.resumed.done():
                call.resumed.set_result(None)
        if calls:
            self.is_quiet, self._busy_since = False, math.inf
        return bool(calls)

    async def _rest(self) -> None:
        """Sleep until something changes or a wait is due.

        A busy branch gives no sign when it stops, so it is polled.
        """
        loop, run = asyncio.get_running_loop(), self._run
        seconds = (self.soonest() - run.now()) / 1e6
        if seconds <= 0:  # Something else holds it up, and that will end with a change.
            seconds = _SLOWEST_LOOK
        self.is_quiet = not run.branches.is_busy
        if not self.is_quiet and (self.waits or self._held or self._ready):
            self._busy_since = min(self._busy_since, loop.time())
            seconds = min(seconds, _SLOWEST_LOOK, max(_QUICKEST_LOOK, (loop.time() - self._busy_since) / 4))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if math.isinf(seconds) else seconds):
                await self._changed.wait()
