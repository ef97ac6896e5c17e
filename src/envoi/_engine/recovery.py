"""What is owed to a task that this process has found under its name in the store.

That is one which was queued, was woken from a pause, was handed over, has lost its process, or has ended and is not
cleaned up after yet.
"""

from enum import Enum, auto
from typing import NamedTuple

from .._protocol.content import Artifact, Part
from .._protocol.machine import LiveTask
from .._protocol.protojson import deep_copy
from .._protocol.tasks import INTERRUPTED, TERMINAL, TaskArtifactUpdateEvent, TaskState, TaskStatus
from .._stores.base import UnreadableError
from .._stores.records import Head
from .._stores.work import Work
from .log import TaskLog

# How often processes try to clean up after one task, since its cancel hook may be what kills them.
CLEANUP_TRIES = 3


class Action(Enum):
    """What to do with such a task."""

    RUN = auto()
    WAKE = auto()  # It has been paused, and may have something to go on with.
    RERUN = auto()
    GIVE_UP = auto()
    CLEAN_UP = auto()
    LET_GO = auto()


class Plan(NamedTuple):
    """An action, and how much care it needs. See `Probation`."""

    action: Action
    is_suspect: bool = False  # It may be what killed its process.
    is_last_chance: bool = False


def plan_for(head: Head, work: Work, retries: int) -> Plan:
    """Decide what is owed to the task.

    There is no I/O here, and nothing is changed. So a crash is counted once, however often this is asked.
    """
    if head.state in TERMINAL:
        if work.cleanups >= CLEANUP_TRIES:
            return Plan(Action.LET_GO)
        return Plan(Action.CLEAN_UP, is_suspect=work.cleanups > 0)
    if head.state in INTERRUPTED:
        return Plan(Action.WAKE)
    if head.state not in (TaskState.SUBMITTED, TaskState.WORKING):
        raise UnreadableError("the task's record is damaged (it is held, but its state is not a running one)")
    if not work.begun:
        return Plan(Action.WAKE if work.run is not None and work.run.is_paused else Action.RUN)
    if work.handed_over:
        return Plan(Action.RERUN)
    crashes = work.crashes + 1
    if crashes > retries:
        return Plan(Action.GIVE_UP)
    return Plan(Action.RERUN, is_suspect=crashes > 1 or crashes == retries, is_last_chance=crashes == retries)


def roll_back(log: TaskLog, work: Work, newest: LiveTask) -> None:
    """Begin the next attempt. `log` has the task as of its checkpoint, and `newest` as its readers last saw it."""
    head = log.head
    if work.run is None:
        log.set_status(TaskStatus(state=TaskState.WORKING))
    elif log.live.task.status != newest.task.status:  # A replay does not repeat its notes, so the last one must stay.
        log.set_status(TaskStatus(state=TaskState.WORKING, message=log.live.task.status.message))
    for shown in newest.task.artifacts:
        kept = log.live.artifact(shown.artifact_id)
        if kept != shown:
            # The protocol cannot withdraw an artifact. Readers are sent an empty one, which the task does not keep.
            artifact = deep_copy(kept or Artifact(artifact_id=shown.artifact_id, parts=[Part(text="")]))
            log.append(TaskArtifactUpdateEvent(task_id=head.id, context_id=head.context_id, artifact=artifact))
    if not work.handed_over:
        work.crashes += 1
    work.attempt += 1
    work.begun = work.handed_over = False
    work.checkpoint = head.seq
    log.save_snapshot()
    log.save_work(work)
