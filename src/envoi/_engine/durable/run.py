"""One durable call's way from its beginning to its outcome.

`open` gives a call its identity and, in a replay, its record. It does not wait, so calls that are passed to `gather`
are told apart by the order in which they were written. `perform` does the rest: if there is no outcome yet, it does the
call's work and commits the outcome. It then waits until it is that outcome's turn, and returns or raises it.

A record goes into the same write as the engine's `Work`, so whatever else a call changes there is committed with it.
"""

import asyncio
import contextlib
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Raw
from msgspec.structs import replace

from ..._agents.errors import MisuseError
from ..._protocol import questions
from ..._protocol.ids_and_times import now_micros
from ..._protocol.protojson import encode
from ..._stores import work as stored
from ..._stores.records import NEVER, Entry, Kind
from .. import measuring
from ..branches import Branch, scope
from .dispatch import Call, Dispatcher, Wait
from .item_order import ItemOrders
from .matching import Occurrences, Unclaimed
from .records import CallRecord, Deadline, Failure, label_of, records_in
from .replaying import ReplayedOutput

if TYPE_CHECKING:
    from ..attempt import Attempt
    from .streams import Stream

MAX_CALLS = 50_000
_CALLS_AT_ONCE = 512  # A replay gives way to other tasks after so many.
_STEPS = "step", "stream"  # The calls that run an author's function.

Outcome = bytes | Raw | Failure  # A value is JSON.


class Run:
    """One call of a handler that makes durable calls. `entries` are its task's, if it is a replay."""

    def __init__(self, attempt: "Attempt", entries: Sequence[Entry] | None) -> None:
        assert attempt.work.run is not None
        self.attempt = attempt
        self.stored = attempt.work.run
        self.inputs = attempt.inputs
        self._root = attempt.root
        self.branches = attempt.root.tree
        self.output = ReplayedOutput(attempt.own_output, attempt.work, is_replay=entries is not None)
        self.streams: dict[Call, Stream] = {}  # Those that are being read.
        self._is_closed = False
        self._is_saved = entries is not None  # The stored `Work` has this run.
        self._services = attempt.services
        self._positions: dict[int, int] = {}  # Each loaded outcome's position, by its call's number.
        self._bytes = 0
        records = self._read(entries or ())
        self._outcomes = len(self._positions)
        self._next_number = 1 + max((max(each.number, each.stream) for each in records.values()), default=0)
        self.item_orders = ItemOrders(self.stored.id, records.values())
        self._unclaimed = Unclaimed(records.values(), self._positions)
        self._occurrences = Occurrences()
        self._calls = 0
        self._open = 0
        self._tasks: dict[Call, asyncio.Task[Any]] = {}  # Those that wait in a call.
        self._updates_from_steps = 0  # As of the last checkpoint.
        outcomes = [(records[number], position) for number, position in self._positions.items()]
        order = [(position, 0) for record, position in outcomes if not record.is_added and record.method != "stream"]
        order += self.item_orders.ranks()
        self.dispatcher = Dispatcher(weakref.proxy(self), order)  # A cycle would be left to the garbage collector.
        self.branches.on_change = self.dispatcher.notify

    @property
    def is_over(self) -> bool:
        """Whether the handler no longer speaks for the task."""
        return self._is_closed or self.attempt.ended

    @property
    def is_alone(self) -> bool:
        """Whether the one call that is under way is all that the handler is doing."""
        return self._open == 1 and not self.branches.has_children

    @property
    def is_in_a_step(self) -> bool:
        """Whether an author's function is running, which a replay would call again."""
        return any(call.record.method in _STEPS for call in self.dispatcher.working)

    @property
    def can_be_handed_over(self) -> bool:
        """Whether a replay would repeat nothing that a pause would not."""
        return bool(self._tasks) and not self.is_in_a_step and not self.branches.is_busy

    def now(self) -> int:
        """The time by the store's clock."""
        return self._services.store.now()

    def deadline_in(self, seconds: float | None) -> int | None:
        """When a timeout that begins now runs out."""
        return None if seconds is None else int(min(self.now() + max(0, seconds) * 1e6, NEVER))

    # For the calls.

    def open(self, method: str, name: str = "", arguments: str = "", surroundings: str = "") -> Call:
        """Begin a call, with its record if that is sure at once. `arguments` and `surroundings` are digests."""
        self._calls += 1
        if self._calls > MAX_CALLS:
            raise MisuseError(
                f"{label_of(method, name)} is one too many: a run may make {MAX_CALLS:,} durable calls. "
                "Do more in each step, or hand part of the work to other tasks with ctx.call.",
                name,
            )
        branch = self._current_branch().path
        record = CallRecord(run=self.stored.id, number=0, method=method, name=name, branch=branch, arguments=arguments)
        record.surroundings = surroundings
        for stream in self.streams:
            if not stream.record.has_outcome and f"{branch}/".startswith(f"{stream.record.branch}/"):
                record.stream = stream.record.number
        self._occurrences.open(record)
        self._open += 1
        call = Call(record, is_new=True)
        self._adopt(call, self._unclaimed.take_at_once(record))
        return call

    async def perform(self, call: Call, work: Callable[[Call], Awaitable[Outcome]]) -> Raw:
        """The call's value as JSON. `work` is done only if there is no outcome yet."""
        branch = self._enter(call)
        try:
            await self.begin(call)
            if call.record.has_outcome:
                return await self.deliver(call)
            outcome = await measuring.observed(self._services, call, work)
            if isinstance(outcome, Failure):
                self.conclude(call, b"", outcome)
            else:
                self.conclude(call, outcome, None)
            self.checkpoint_before(call)
            return await self.deliver(call, is_fresh=True)
        finally:
            self._leave(call, branch)
            self.close_call(call)

    @contextlib.contextmanager
    def waiting_in(self, call: Call) -> Iterator[None]:
        """Mark the time in which the current branch does nothing but wait for the call."""
        branch = self._enter(call)
        try:
            yield
        finally:
            self._leave(call, branch)
            self.dispatcher.notify()

    async def begin(self, call: Call) -> None:
        """Wait until the call has an outcome from a record, or else may do its work."""
        dispatcher = self.dispatcher
        if self.is_over:
            await self._give_way()
        if not self.attempt.log.is_accepted:  # A step may give the task's id to someone who then sends a signal.
            await self.attempt.commit()
        if call.record.has_outcome:
            return
        if dispatcher.is_replaying or self.output.is_muted or self.is_in_doubt(call):
            await dispatcher.permission(call)
            if call.record.has_outcome:
                return
            if self.is_over:
                await self._give_way()
        if dispatcher.is_stopping:
            self._append(call)
            await dispatcher.wait(call, Wait(deadline=self.now()))
        dispatcher.working.add(call)
        call.record.began = call.record.began or now_micros()
        if not self.is_alone:
            dispatcher.start()

    def note(self, call: Call, progress: object) -> None:
        """Record what a call needs in order to go on in a replay."""
        call.record.progress = Raw(encode(progress))
        self._append(call)

    async def wait(self, call: Call, wait: Wait) -> None:
        """See `Dispatcher.wait`."""
        await self.dispatcher.wait(call, wait)
        self.dispatcher.working.add(call)

    def conclude(self, call: Call, value: bytes | Raw, failure: Failure | None) -> None:
        """Record the call's outcome. A stream may have both a value and a failure."""
        record = call.record
        record.value, record.failure, record.progress = Raw(value) or stored.ABSENT, failure, stored.ABSENT
        record.is_added = call.is_new and self.output.seeks_checkpoint
        call.is_new, call.position = True, self._outcomes
        self._outcomes += 1
        self.dispatcher.working.discard(call)
        self._append(call)

    def check_room(self, call: Call, size: int) -> None:
        """Raise unless a value of this size may be recorded."""
        if self._bytes + size > (limit := self._services.settings.max_output_bytes):
            raise MisuseError(
                f"With the result of {call.record.label}, this run's records come to more than {limit} bytes "
                "(max_output_bytes). Keep large values elsewhere, and return where they are."
            )

    def checkpoint_before(self, call: Call) -> None:
        """Keep the output so far through a crash, if a replay can tell exactly where that ends."""
        dispatcher, output = self.dispatcher, self.output
        if self.attempt.log.head.seq == self.attempt.work.checkpoint:  # There is no output to keep.
            return
        if self.is_over or output.is_muted or self.streams or call.position != self._outcomes - 1:
            return
        is_quiet = not dispatcher.undelivered and (self.is_alone or dispatcher.is_quiet)
        # A step's own updates are not made again, so they must not be rolled back once it is recorded.
        if is_quiet or output.from_steps > self._updates_from_steps:
            self._updates_from_steps = output.from_steps
            self._checkpoint(call.position if is_quiet else None, was_quiet=is_quiet)

    async def deliver(self, call: Call, *, is_fresh: bool = False) -> Raw:
        """Return or raise the call's outcome, once it is committed and its turn has come."""
        dispatcher = self.dispatcher
        dispatcher.undelivered += 1
        try:
            if is_fresh:
                await self.attempt.commit()
            elif not self._calls % _CALLS_AT_ONCE:
                await asyncio.sleep(0)
            if self.is_alone:
                dispatcher.hand_over(call)
            else:
                await dispatcher.delivery(call)
        finally:
            dispatcher.undelivered -= 1
        if call.record.failure is not None:
            raise call.record.as_error()
        return call.record.value

    def save_item_order(self, call: Call) -> None:
        """Record the turns that a stream's items have had, if that is news."""
        if record := self.item_orders.unsaved(call.record):
            self._append(Call(record, is_new=True))

    def give_new_number(self, call: Call) -> None:
        """Give the call the next number.

        A stream that starts again gets another, since it is another stream to the calls that were made in its loop.
        """
        call.record.number = self._next_number
        self._next_number += 1

    def withdraw_question(self, call: Call) -> None:
        """Forget the call's question, which has been answered, has timed out or was cancelled by the handler."""
        if self.stored.question == call.record.number and not self.is_over:
            self.stored.question = self.stored.answer = None
            self.attempt.log.save_work(self.attempt.work)

    def close_call(self, call: Call) -> None:
        """Stop tracking a call that has returned, or that the handler has cancelled."""
        if call in self.dispatcher.working and not call.record.number:
            self._append(call)  # Without a record, its replay might be given that of a later call.
        self.dispatcher.working.discard(call)
        self._occurrences.close(call.record)
        self._open -= 1
        self.dispatcher.notify()

    # For the dispatcher.

    @property
    def reached(self) -> int:
        """The position of the newest outcome that the handler has been handed."""
        return self._unclaimed.reached

    def reach(self, call: Call) -> None:
        """Note that the handler is handed this call's outcome."""
        if not call.record.is_added:
            self._unclaimed.reached = max(self.reached, call.position)
        self.output.reach(call.record, call.position)

    def is_in_doubt(self, call: Call) -> bool:
        """Whether the call has no record yet, and may have one all the same. See `matching`."""
        return call.is_new and self._unclaimed.is_in_doubt(call.record)

    def settle_next_in_order(self, held: list[Call], position: int) -> list[Call]:
        """If a call in doubt holds up the outcome at this position, decide what can be decided about its name now."""
        doubtful = [call for call in held if self.is_in_doubt(call)]
        first = [call for call in doubtful if self._unclaimed.has_next_in_order(call.record, position)][:1]
        return first and self.settle_doubt(
            [*first, *(call for call in doubtful if call is not first[0])], is_final=False
        )

    def settle_doubt(self, calls: list[Call], *, is_final: bool) -> list[Call]:
        """Decide about those that have the name of the first, and return those that are decided."""
        first = calls[0].record
        namesakes = [call for call in calls if (call.record.method, call.record.name) == (first.method, first.name)]
        records = [call.record for call in namesakes]
        on_their_way = self.branches.paths() - {each.branch for each in records} if self.branches.is_busy else set()
        found = self._unclaimed.settle(records, on_their_way, is_final=is_final)
        for at, record in found.items():
            self._adopt(namesakes[at], record)
        return [namesakes[at] for at in sorted(found)]

    def stays_for(self, micros: float, asking: Call | None) -> bool:
        """Whether to sit out a wait of this length here."""
        is_short = micros <= self._services.settings.short_wait * 1e6
        if asking is not None:  # A new question is shown, however soon it may be over.
            return is_short and self.stored.question == asking.record.number
        # A process of format 1 would claim a paused task at once, and run an older handler on it.
        return is_short or self._services.store.has_old_replicas

    def finish_streams(self) -> None:
        """Have every open stream read to its end, since a pause waits for them to be recorded."""
        for stream in self.streams.values():
            stream.run_to_end()

    def pause(self, asking: Call | None) -> None:
        """Give the task up until one of its waits is due. `asking` is the call whose question is to be shown."""
        run, waits = self.stored, self.dispatcher.waits
        for call in self.streams:
            self.save_item_order(call)
        for call, wait in waits.items():
            if wait.question is not None and call.record.progress != Raw(encode(Deadline(wait.deadline))):
                self.note(call, Deadline(wait.deadline))
        if self.output.catch_up():
            self._checkpoint(self._outcomes, was_quiet=not self.branches.is_busy)
        else:
            run.shown = stored.Shown(updates=run.shown.updates)
        deadlines = [wait.deadline for wait in waits.values() if wait.deadline]
        polls = [wait.poll_at for wait in waits.values() if wait.poll_at and asking is None]
        run.is_paused, run.polls = True, bool(polls)
        run.wake_at = min(deadlines + polls, default=None)
        run.signals = sorted({wait.signal for wait in waits.values() if wait.signal is not None})
        # An answer or a signal is left unread only because the server stops. It will not come again to wake the task.
        if any(wait.is_answered for wait in waits.values()):
            run.wake_at, asking = self.now(), None
        elif any(map(self.inputs.next_signal, run.signals)):
            run.wake_at = self.now()
        question = None
        if asking is not None:
            question = waits[asking].question
            assert question is not None
            if run.question == asking.record.number and run.answer is None:
                question = replace(question, metadata={**(question.metadata or {}), questions.REPEATED: True})
            run.question, run.answer = asking.record.number, None
        elif run.answer is None:
            run.question = None
        self.attempt.pause(question)
        self.close()

    def fail(self, error: Exception) -> None:
        """End the task, whatever the handler would catch."""
        if not self.attempt.ended:
            self.attempt.fail_with(error)
        self.close()

    # For the attempt.

    def wind_down(self) -> None:
        """Pause before the next call, since the server stops, so that another process goes on from there."""
        self.dispatcher.is_stopping = True
        self.dispatcher.notify()

    def close(self) -> None:
        """Cancel the calls that are under way. The handler's other tasks are its own business."""
        self._is_closed = True
        self.branches.on_change = None
        self.dispatcher.stop()
        for stream in self.streams.values():
            stream.cancel()
        for task in self._tasks.values():
            if not task.cancelling():
                task.cancel()

    # The rest.

    async def _give_way(self) -> NoReturn:
        if self.attempt.ended:
            await self.attempt.give_way()
        raise asyncio.CancelledError

    def _enter(self, call: Call) -> Branch:
        branch, task = self._current_branch(), asyncio.current_task(self.attempt.loop)
        assert task is not None
        self._tasks[call] = task
        self.branches.enter(branch)
        return branch

    def _leave(self, call: Call, branch: Branch) -> None:
        del self._tasks[call]
        self.branches.leave(branch)

    def _current_branch(self) -> Branch:
        branch = scope.get()
        return branch if isinstance(branch, Branch) and branch.tree is self.branches else self._root

    def _read(self, entries: Sequence[Entry]) -> dict[int, CallRecord]:
        records = {}
        for record in records_in(entries):
            if record.run == self.stored.id:
                records[record.number] = record
                self._bytes += len(record.value)
                if record.has_outcome:
                    self._positions[record.number] = len(self._positions)
        for entry in entries:
            if entry.input:
                self.inputs.add(entry)
        return records

    def _adopt(self, call: Call, record: CallRecord | None) -> None:
        if record is not None:
            call.record, call.is_new, call.position = record, False, self._positions.get(record.number, -1)

    def _append(self, call: Call) -> None:
        attempt, record = self.attempt, call.record
        if self.is_over:
            return
        if not record.number:
            self.give_new_number(call)
        record.updates = attempt.own_output.updates
        self._bytes += len(record.value)
        attempt.log.add_entry(Kind.STEP, record.method, encode(record))
        # A step changes nothing in the engine's state, and most records are those of steps.
        if record.method not in _STEPS or attempt.work.crashes or not self._is_saved:
            attempt.work.crashes, self._is_saved = 0, True
            attempt.log.save_work(attempt.work)

    def _checkpoint(self, before: int | None, *, was_quiet: bool) -> None:
        self.stored.shown = stored.Shown(updates=self.attempt.own_output.updates, before=before, was_quiet=was_quiet)
        self.attempt.move_checkpoint()
