"""Carrying on with a task whose process died or stopped."""

from .._logs import logger
from .._protocol.content import Artifact, Part
from .._protocol.events import read_event, replayed
from .._protocol.protojson import copied
from .._protocol.tasks import TERMINAL, TaskArtifactUpdateEvent, TaskState, TaskStatus
from .._stores.base import Record
from .._stores.work import Work
from . import failures
from .journal import TaskLog
from .records import work_of
from .runner import Runner
from .turn import Shared, Turn


def recover(shared: Shared, runner: Runner, record: Record) -> None:
    """`record` has just been claimed."""
    if record.head.state in TERMINAL:
        runner.wind_up(record)  # canceled, and its hook may not have run
        return
    work = work_of(record)
    if work.begun and shared.telemetry:
        cause = "stop" if work.handed_over else "crash"
        shared.telemetry.recoveries.add(1, {"a2a.agent": shared.agent.card.name, "envoi.cause": cause})
    if work.begun and not work.handed_over:
        work.crashes += 1
    if work.crashes > shared.agent.retries:
        turn = _given_up(shared, record, work)
    elif not work.begun:  # it was only waiting
        log = TaskLog(shared.journal, record.head, replayed(record.snapshot, record.tail), stored=True)
        turn = Turn(shared, log, work, len(record.snapshot))
    else:
        turn = _rolled_back(shared, record, work)
        logger.info("Task %s was taken up again (attempt %d)", record.head.id, work.attempt, extra=turn.ids)
    runner.submit(turn, commit_first=True)


def _given_up(shared: Shared, record: Record, work: Work) -> Turn:
    log = TaskLog(shared.journal, record.head, replayed(record.snapshot, record.tail), stored=True)
    turn = Turn(shared, log, work, 0)
    retries = shared.agent.retries
    why = "The process running this task died, and " + (
        f"it has used up its retries (retries={retries})" if retries else "the agent does not rerun turns (retries=0)"
    )
    logger.warning("Task %s failed: %s", record.head.id, why, extra=turn.ids)
    turn.fail(failures.notice(why))
    return turn


def _rolled_back(shared: Shared, record: Record, work: Work) -> Turn:
    kept = max(0, len(record.tail) - (record.head.seq - work.checkpoint))
    log = TaskLog(shared.journal, record.head, replayed(record.snapshot, record.tail[:kept]), stored=True)
    log.set_status(TaskStatus(state=TaskState.WORKING))
    undone = (change for change in map(read_event, record.tail[kept:]) if isinstance(change, TaskArtifactUpdateEvent))
    for artifact_id in dict.fromkeys(change.artifact.artifact_id for change in undone):
        # The protocol cannot withdraw an artifact. Readers are sent an empty one, which the task does not keep.
        artifact = copied(log.live.artifact(artifact_id) or Artifact(artifact_id=artifact_id, parts=[Part(text="")]))
        head = record.head
        log.append(TaskArtifactUpdateEvent(task_id=head.id, context_id=head.context_id, artifact=artifact), apply=False)
    work.attempt += 1
    work.begun = work.handed_over = False
    work.checkpoint = log.head.seq
    size = len(log.save_snapshot())
    log.save_work(work)
    return Turn(shared, log, work, size)
