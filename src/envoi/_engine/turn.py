"""A turn in this process. It follows the table in `phases`, and carries out that table's effects.

Effects never wait. What takes time is a step: a task of the turn's own that ends by raising the next event. A turn has
one step at a time, which is cancelled when the phase changes. The handler is no step, since it may outlive its turn.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

from .._logs import logger, task_extra
from .._protocol.errors import UnavailableError
from .._protocol.tasks import TERMINAL, TaskState
from .._stores.base import StoreError, UnreadableError
from .._stores.records import QUEUED, Head, Kind, Write
from .._stores.work import Work
from . import endings, failures, handlers, loading, measuring
from .attempt import Attempt
from .durable.run import Run
from .files.keeping import Keeper
from .log import TaskLog
from .origin import Origin
from .phases import TRANSITIONS, Effect, Event, Phase
from .services import Services
from .supervisor import backoff

if TYPE_CHECKING:
    from .scheduler import Scheduler

# Python 3.11 is slow to look up a member of an enum, and every send comes past these.
_NEW, _STARTING, _ENDING, _READY, _RELEASED = Phase.NEW, Phase.STARTING, Phase.ENDING, Event.READY, Event.RELEASED
_DAMAGED = "The stored record of this task is damaged, so it cannot go on"
_UNWRITABLE = "The task store refuses this task's newest output, which may be too large for it"


class Turn:
    """This process's work on one task, from taking it to giving it up.

    A turn that a request began is given its log at once. One that was claimed has only a head until it is loaded.
    """

    def __init__(self, services: Services, scheduler: "Scheduler", head: Head, origin: Origin) -> None:
        self.services = services
        self.phase = _NEW
        self.head = head
        self.origin = origin
        self.log: TaskLog | None = None
        self.final_task = b""  # The task at the turn's end. It becomes the result once that is committed.
        self.commit_first = True  # The handler must not start before the first write is committed.
        self.attempt: Attempt | None = None
        self.is_claimed = False  # It came from the queue, or was found as a stray.
        self.is_cleaned_up = False
        self.restart = b""  # For a task that was ended from outside, the entry to write as it is let go.
        self._scheduler = scheduler
        self._keeper = None if services.library is None else Keeper(services.library, services.supervisor)
        self._handler: asyncio.Task[None] | None = None
        self._step: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._has_vacated = False
        self._pauses: Iterator[float] | None = None  # Between the tries of a step, once one has failed.
        self._vacating: asyncio.Event | None = None  # It is made only for the few turns that are waited for.

    @property
    def run(self) -> Run | None:
        """The handler's run, once that has made a durable call."""
        return None if self.attempt is None else self.attempt.run

    def attach(self, log: TaskLog, work: Work | None) -> None:
        """Give the turn a log to write to and, with `work`, a new attempt."""
        self.log, self.head = log, log.head
        log.listener = self
        if work is not None:
            self.attempt = Attempt(self, log, work)

    def handle(self, event: Event) -> None:
        """Make the transition that the table has for this event."""
        phase, effects = TRANSITIONS[self.phase][event]
        if phase is self.phase and not effects:
            return
        self.phase = phase
        if self._step is not None:
            self._step.cancel()
            self._step = None
        try:
            for effect in effects:
                _EFFECTS[effect](self)
        except Exception:
            self.handle(Event.DROP)  # A turn that is half way into a phase might never leave it.
            logger.exception("Task %s will be taken up again, as after a crash", self.head.id, extra=self._ids)

    def reconcile(self, stored: Head | None) -> None:
        """Act on the task's head as the store shows it after somebody else's write: clean up, or drop the turn."""
        if stored is not None and stored.state is TaskState.CANCELED and self.attempt is not None:
            self.attempt.cancelled = True
        if stored is None or (stored.holder, stored.epoch) != (self.services.store.holder, self.head.epoch):
            if stored is not None and stored.state not in TERMINAL and self._handler is not None:
                why = "Task %s was taken over by another process, so its handler was stopped"
                logger.warning(why, stored.id, extra=self._ids)
            self.handle(Event.DROP)
        elif stored.state in TERMINAL:
            self.head = stored
            self.handle(Event.TERMINATED)
        else:
            self.handle(Event.DROP)  # The store has other events than we wrote, as after a failover that lost some.

    def stop(self) -> None:
        """Hand the turn over or fail it, since the server stops.

        One that has begun is handed over only if it may rerun.
        """
        if self.head.state in TERMINAL:
            return
        may_run_again = self.phase is not Phase.RUNNING or self.services.agent.retries > 0
        may_run_again = may_run_again or (self.run is not None and self.run.can_be_handed_over)
        self.handle(Event.HAND_OVER if self.services.store.durable and may_run_again else Event.STOP)

    def wind_down(self) -> None:
        """Have a run pause if it can, since the server will stop soon. It then loses nothing."""
        if self.run is not None:
            self.run.wind_down()

    def notice_inputs(self, count: int | None) -> None:
        """Tell the run that the store has so many inputs for the task or, without a count, one more."""
        attempt = self.attempt
        if attempt is not None and attempt.inputs.hear_of(count) and attempt.run is not None:
            attempt.run.dispatcher.notify()

    def abandon(self, why: str) -> None:
        """Drop the turn and give its caller an error, since the server cannot wait for the store any longer."""
        if self.log is not None and not self.log.is_accepted:
            self.origin.error = UnavailableError(f"{why}, so the message may or may not have been accepted")
        else:
            self.origin.error = UnavailableError.about(self.head.id, why)
        self.handle(Event.DROP)

    async def vacated(self) -> None:
        """Wait until the turn has given up its slot, and its caller has been answered."""
        if not self._has_vacated:
            self._vacating = self._vacating or asyncio.Event()
            await self._vacating.wait()

    # What the log reports. See `LogListener`.

    def on_commit(self, write: Write) -> None:
        head = write.head
        if self._keeper is not None:
            self._keeper.look_at(write)
        if self.phase is _ENDING and (head.holder is None or head.state in TERMINAL):
            self.origin.result = self.final_task
            if self._own.work.finished:
                return self.handle(Event.CLEAN)
        if self.services.telemetry is not None and head.is_over:
            measuring.count_ended(self.services, head)
        if head.holder in (None, QUEUED):
            self.handle(_RELEASED)

    def on_refusal(self) -> None:
        assert self.log is not None
        self.handle(Event.CONFLICT if self.log.is_accepted else Event.NOT_ACCEPTED)

    def on_failure(self, error: UnavailableError) -> None:
        assert self.log is not None
        self.origin.error = error
        self.origin.answer()
        if not self.log.is_accepted:
            self.handle(Event.NOT_ACCEPTED)

    def on_unwritable(self) -> None:
        self.handle(Event.UNWRITABLE)

    # The effects.

    def _launch(self) -> None:
        """Start the task that the handler will run in."""
        # It is not made by the loop's factory, which might run it at once, before the request is ready for its output.
        attempt = self._own
        self._handler = asyncio.Task(self._run(attempt), loop=attempt.loop, context=self.origin.context)

    def _start_timer(self) -> None:
        """Count towards `turn_timeout`."""
        if (seconds := self.services.settings.turn_timeout) is not None:
            self._timer = self.services.journal.loop.call_later(seconds, self.handle, Event.TIME_OUT)

    def _enqueue(self) -> None:
        """Write the task to the queue, from which any process with a slot claims it."""
        attempt = self._own
        attempt.log.head.holder = QUEUED
        attempt.log.save_work(attempt.work)
        attempt.log.open()

    def _hand_over(self) -> None:
        """Queue a turn that was under way. Its caller is told to come back for the task, so that must be visible."""
        attempt = self._own
        attempt.work.begun = attempt.work.handed_over = attempt.has_run
        self._enqueue()
        attempt.reveal()

    def _load(self) -> None:
        """Read the record, and decide what is owed."""
        self._take_step(lambda: loading.take_up(self, self._scheduler))

    def _check(self) -> None:
        """Ask the store who holds the task."""
        self._take_step(self._read_head)

    def _clean_up(self) -> None:
        """Run the cancel hooks and cancel the remote tasks."""
        self._take_step(self._run_cleanup)

    def _let_go(self) -> None:
        """Write that nobody holds the task any more."""
        assert self.log is not None
        self.is_cleaned_up = True
        self.log.head.holder = None
        if self.log.task_bytes:  # Otherwise its record was not read.
            self.log.save_snapshot()
        if self.restart:
            self.log.add_entry(Kind.RESTART, "", self.restart)
        self.log.touch()
        self.log.open()

    def _fail_for_crashes(self) -> None:
        """Fail the task, which keeps the output that it has."""
        retries = self.services.agent.retries
        limit = (
            f"it has used up its retries (retries={retries})"
            if retries
            else "the agent does not rerun turns (retries=0)"
        )
        self._fail(f"The process running this task died, and {limit}")

    def _fail_for_time(self) -> None:
        """Fail the task for having run beyond `turn_timeout`."""
        self._fail(f"The agent took longer than {self.services.settings.turn_timeout:g} seconds (turn_timeout)")

    def _fail_for_stop(self) -> None:
        """Fail the task because the server stops and no other can go on with it."""
        self._fail("The server stopped before this task had finished")

    def _fail_as_damaged(self) -> None:
        """Fail the task without a log, since there is no record to build one on."""
        self._take_step(lambda: self._fail_in_the_store(_DAMAGED))

    def _fail_as_unwritable(self) -> None:
        """Fail the task with a write that leaves out what the store refuses."""
        self._take_step(lambda: self._fail_in_the_store(_UNWRITABLE))

    def _cancel_remote_tasks(self) -> None:
        """Cancel what the handler has delegated before its own task was refused.

        If that refusal is in doubt, they are left, since a rerun may rejoin them.
        """
        attempt = self._own
        if attempt.has_run and not attempt.log.is_in_doubt:
            self.services.supervisor.spawn(handlers.cancel_remote_tasks(self.services, attempt))

    def _close_log(self) -> None:
        """Drop whatever is not written yet."""
        if self.log is not None:
            self.log.close()

    def _interrupt(self) -> None:
        """Cancel the handler."""
        if self._handler is not None and not self._handler.cancelling():
            self._handler.cancel()

    def _yield_slot(self) -> None:
        """Let another turn have the slot for now."""
        self._scheduler.vacate(self, None)

    def _vacate(self) -> None:
        """Give up the slot and answer the caller. A handler that is still there is left to the scheduler."""
        self._has_vacated = True
        if self._vacating is not None:
            self._vacating.set()
        if self._timer is not None:
            self._timer.cancel()
        self.origin.answer()
        handler, self._handler = self._handler, None
        self._scheduler.vacate(self, handler)

    def _look_for_strays(self) -> None:
        """Have the scheduler look for the task later, since the store has not said that it is no longer ours."""
        self._scheduler.suspect_stray(self.head.id)

    def _retire(self) -> None:
        """Leave the scheduler."""
        self.attempt = None  # The cycle would leave every finished turn to the garbage collector.
        self._scheduler.retire(self)

    def _fail(self, why: str) -> None:
        self._own.fail(failures.notice(why))
        logger.warning("Task %s failed: %s", self.head.id, why, extra=self._ids)

    @property
    def _own(self) -> Attempt:
        """The attempt, in the phases that have one."""
        assert self.attempt is not None
        return self.attempt

    @property
    def _ids(self) -> dict[str, tuple[str, str]]:
        return task_extra(self.head.id, self.head.context_id)

    # The handler's task, and the steps.

    async def _run(self, attempt: Attempt) -> None:
        """The handler's task: wait for whatever must come first, and then call the handler."""
        log, services = attempt.log, self.services
        try:
            if previous := self._scheduler.lingering.get(log.head.id):
                log.save_work(attempt.work)
                log.open()
                await handlers.outlast(previous)
            if self.phase is _STARTING:
                attempt.begin()
                # It is woken ahead of the caller, so that no turn is acknowledged as begun before its handler has.
                if self.commit_first and log.is_open:
                    await log.drain(first=True)
                self.handle(_READY)
            if not attempt.ended:
                await handlers.execute(services, attempt)
        except (Exception, asyncio.CancelledError):
            if self.phase in (Phase.STARTING, Phase.RUNNING):  # Nobody is left to end the turn.
                self.handle(Event.DROP)
            raise

    def _take_step(self, step: Callable[[], Awaitable[None]]) -> None:
        self._step = self.services.supervisor.spawn(self._persist(step))

    async def _persist(self, step: Callable[[], Awaitable[None]]) -> None:
        """Try a step until the store lets it through. Any other error means that this task's data is at fault."""
        while True:
            try:
                return await step()
            except Exception as error:
                if not isinstance(error, StoreError) or isinstance(error, UnreadableError):
                    logger.exception("Task %s cannot go on: %s", self.head.id, error, extra=self._ids)
                    return self.handle(Event.DAMAGED)
                if self._pauses is None:
                    self._pauses = backoff()
                    logger.warning("Task %s waits for the store: %s", self.head.id, error, extra=self._ids)
            if self.phase is Phase.LOADING and self.is_claimed:  # One record that cannot be had must keep no slot.
                self.services.journal.loop.call_later(next(self._pauses), self._scheduler.resume, self)
                return self.handle(Event.DEFER)
            await asyncio.sleep(next(self._pauses))

    async def _read_head(self) -> None:
        self.reconcile(await self.services.store.head(self.head.id))

    async def _fail_in_the_store(self, why: str) -> None:
        stored = await endings.fail(self.services, self.head, why)
        if stored is not None:
            logger.error("Task %s failed: %s", stored.id, why, extra=self._ids)
        self.reconcile(stored or await self.services.store.head(self.head.id))

    async def _run_cleanup(self) -> None:
        attempt = self._own
        if attempt.cancelled and (handler := self._scheduler.lingering.get(self.head.id)):
            await handlers.outlast(handler)
        # The count of tries must be safe before a hook gets the chance to kill the process.
        if self.log is not None and await self.log.drain():
            await handlers.clean_up(self.services, attempt)
        self.handle(Event.CLEANED)


_EFFECTS: dict[Effect, Callable[[Turn], None]] = {effect: getattr(Turn, f"_{effect}") for effect in Effect}
