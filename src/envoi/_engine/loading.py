"""The step of the phase LOADING: from a task's record to a turn that can carry out `recovery`'s plan for it."""

from typing import TYPE_CHECKING, Literal

from .._logs import logger, task_extra
from .._protocol.machine import LiveTask
from .._protocol.tasks import INTERRUPTED, TERMINAL, Task, TaskState, TaskStatus
from .._stores.base import StoreError, UnreadableError
from .._stores.records import Head, Record
from .._stores.work import Work
from . import audit, busy, measuring, pauses, recovery
from .log import TaskLog
from .phases import Event
from .records import live_task_of, work_of
from .recovery import Action

if TYPE_CHECKING:
    from .scheduler import Scheduler
    from .turn import Turn


async def take_up(turn: "Turn", scheduler: "Scheduler") -> None:
    """Read a task that the store has under our name, and raise the turn's event for what is owed to it."""
    if turn.is_cleaned_up:
        return _let_go(turn, turn.head)
    try:
        async with scheduler.loading():
            await _take_up(turn, scheduler)
    except Exception as error:
        is_transient = isinstance(error, StoreError) and not isinstance(error, UnreadableError)
        if is_transient or turn.head.state not in TERMINAL:
            raise
        logger.error("Task %s has ended, but cannot be cleaned up after: %r", turn.head.id, error, extra=_ids(turn))
        _let_go(turn, turn.head)


async def _take_up(turn: "Turn", scheduler: "Scheduler") -> None:
    services = turn.services
    record = await services.store.load(turn.head.id)
    if record is None or (record.head.holder, record.head.epoch) != (services.store.holder, turn.head.epoch):
        return turn.handle(Event.DROP)
    head = turn.head = record.head
    work = work_of(record)
    plan = recovery.plan_for(head, work, services.agent.retries)
    if head.state in TERMINAL and not work.finished:
        # Someone else has ended it. Our own attempt may be ahead of `work`.
        turn.restart = audit.restart_of(services.agent, head, work)
    if plan.action is Action.LET_GO:
        logger.error("The cancel hook of task %s was given up, since no process survived it", head.id, extra=_ids(turn))
        return _let_go(turn, head)
    is_recovery = plan.action not in (Action.RUN, Action.WAKE)
    if turn.is_claimed and is_recovery:
        size = len(record.snapshot) + sum(map(len, record.tail)) + len(record.work or b"")
        if not scheduler.probation.admits(turn, plan, size, head.updated):
            return turn.handle(Event.DEFER)

    log = TaskLog(services.journal, head, live_task_of(record), record)
    if plan.action is Action.CLEAN_UP:
        return _clean_up(turn, log, work)
    if plan.action is Action.WAKE:
        return await _wake(turn, scheduler, log, work)
    cause: Literal["crash", "stop"] = "stop" if work.handed_over else "crash"
    if plan.action is Action.RERUN:
        newest = log.live
        if work.checkpoint < head.seq:
            record = await services.store.load(head.id, until=work.checkpoint)
            if record is None:
                return turn.handle(Event.DROP)
            head.inputs = record.head.inputs
        log = TaskLog(services.journal, head, live_task_of(record), record)
        recovery.roll_back(log, work, newest)
        audit.note_attempt(log, work, cause)
        logger.info("Task %s was taken up again (attempt %d)", head.id, work.attempt, extra=_ids(turn))
    if is_recovery:
        measuring.count_recovery(services, cause)
    turn.attach(log, work)
    if plan.action is Action.GIVE_UP:
        turn.handle(Event.GIVE_UP)
    else:
        scheduler.start(turn)


async def _wake(turn: "Turn", scheduler: "Scheduler", log: TaskLog, work: Work) -> None:
    """Start a paused task's handler again or, if it was woken for nothing, put it back into its pause."""
    head = log.head
    if not await pauses.is_due(turn.services.store, log, work):
        turn.attach(log, None)
        pauses.rest(log, work)
        return turn.handle(Event.PAUSE)
    assert work.run is not None
    work.run.is_paused = False
    has_asked = head.state in INTERRUPTED
    if has_asked:  # This write decides between whatever has woken the task and an answer.
        head.turn += 1
        audit.note_turn(log, work, "wake")
        head.queue_key = busy.queue_key(turn.services.agent, head.owner, head.context_id)
        log.set_status(TaskStatus(state=TaskState.WORKING))
        log.mark_boundary()
        work.checkpoint = head.seq
    turn.attach(log, work)
    if has_asked and head.queue_key is not None:
        turn.handle(Event.ENQUEUE)
    else:
        scheduler.start(turn)


def _clean_up(turn: "Turn", log: TaskLog, work: Work) -> None:
    """Prepare the turn to clean up after a task that has ended.

    A turn that was running here keeps its attempt, so that its hooks see `ctx.state` as the handler left it.
    """
    turn.attach(log, work if turn.attempt is None else None)
    assert turn.attempt is not None
    turn.attempt.task = log.live.task
    turn.attempt.cancelled = log.head.state is TaskState.CANCELED and not work.finished
    if turn.is_claimed:
        work.cleanups += 1
        log.save_work(work)
        log.open()
    turn.handle(Event.CLEAN)


def _let_go(turn: "Turn", head: Head) -> None:
    """Give up an ended task without cleaning up. Its record is left as it is, so the log needs only the head."""
    nothing = LiveTask(Task(id=head.id, status=TaskStatus(state=head.state)))
    turn.attach(TaskLog(turn.services.journal, head, nothing, Record(head, b"", None)), None)
    turn.handle(Event.CLEANED)


def _ids(turn: "Turn") -> dict[str, tuple[str, str]]:
    return task_extra(turn.head.id, turn.head.context_id)
