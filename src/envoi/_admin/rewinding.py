"""What a retry keeps of the task before it. There is no I/O here.

A retry is a new task with the old one's history and records, whose handler is replayed from the beginning of its last
run. It has none of that run's output, so the replay makes all of it again from the records.

A call that went well keeps its outcome. One that failed is made again, unless the handler caught the failure and went
on from there: a payment that has fallen back to a second bank must not now go through at the first as well. So a
failure is kept if a later call of the same branch went well, unless the task ended with that very failure.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from .._agents.port import Caller, TurnRequest
from .._engine.chat_history import RETRY_OF
from .._engine.durable.item_order import stream_ordered_by
from .._engine.durable.records import CallRecord, ChildOutcome
from .._engine.inputs import Signal, note_new_messages
from .._protocol.content import Role
from .._protocol.ids_and_times import new_id, now
from .._protocol.protojson import deep_copy
from .._protocol.tasks import Task, TaskState, TaskStatus
from .._stores.records import Entry, Head, Kind
from .._stores.work import ABSENT, Restart, Shown, Work

# The id of the run in the new task. Its later runs have higher ones, and those that came before it lower ones.
_RUN = 0
# A handler that makes only these calls after a failure has not gone on from it.
_IDLE = "sleep", "inbox"


class Past(NamedTuple):
    """A task that has ended badly."""

    head: Head
    task: Task
    restart: Restart
    entries: Sequence[Entry]


def from_the_start(head: Head, task: Task) -> Past:
    """The past of a task of format 1, which has kept nothing but its messages and so starts from its first."""
    work = Work(request=TurnRequest(caller=Caller(id=head.caller)))
    return Past(replace(head, turn=1, inputs=0), replace(task, history=task.history[:1]), Restart(work=work), ())


def next_task(past: Past) -> Task:
    """The new task, as its caller will first see it."""
    old, work, task_id = deep_copy(past.task), past.restart.work, new_id()
    history = [replace(message, task_id=task_id) for message in old.history]
    is_unanswered = work.run is not None and work.run.question is not None and work.run.answer is None
    if is_unanswered and history[-1].role is Role.AGENT:  # The replay will ask that question again.
        history.pop()
    history[0].reference_task_ids.append(old.id)
    return Task(
        id=task_id,
        context_id=old.context_id,
        status=TaskStatus(state=TaskState.SUBMITTED, timestamp=now()),
        history=history,
        artifacts=old.artifacts[: work.artifacts_before],
        metadata={**(old.metadata or {}), RETRY_OF: old.id},
    )


def next_work(past: Past, task: Task) -> Work:
    """The engine's state for the new task."""
    old = replace(past.restart.work, unread=list(past.restart.work.unread))
    note_new_messages(old, past.task, past.head)
    run = old.run
    if run is not None:
        question = None if run.answer is None else run.question
        run = replace(run, id=_RUN, state=old.state_before or run.state, shown=Shown(), question=question)
        run = replace(run, is_paused=False, polls=False, wake_at=None, signals=[])
    return Work(
        request=old.request,
        message=old.message,
        skill=old.skill,
        state=run.state if run is not None else old.state_before or old.state,
        run=run,
        artifacts=old.artifacts if run is None else run.artifacts,
        artifacts_before=old.artifacts_before,
        unread=old.unread,
        history_seen=len(task.history),
        reruns=old.reruns,
        before_rerun=old.before_rerun,
    )


def unread_signals(past: Past) -> list[Entry]:
    """The signals that the old task had not read, numbered anew from 1."""
    to_skip, unread = dict(past.restart.work.signals_read), list[Entry]()
    for entry in past.entries:
        if entry.kind is Kind.SIGNAL:
            name = msgspec.json.decode(entry.body, type=Signal).name
            if to_skip.get(name):
                to_skip[name] -= 1
            else:
                unread.append(replace(entry, seq=0, input=len(unread) + 1))
    return unread


class Choice(NamedTuple):
    """What becomes of the calls of the last run."""

    repeated: set[int]  # The numbers of those that are made again.
    kept_failures: list[CallRecord]
    # These are repeated since they ended the task. But the handler went on from them first, perhaps to undo its work.
    doubtful: list[CallRecord]


def choose(calls: Sequence[tuple[CallRecord, Entry]], causes: Collection[int], names: Collection[str]) -> Choice:
    """Decide which calls of the last run are made again.

    `causes` have ended the task, and an operator wants the failed calls with these `names` repeated in any case.
    """
    ended = [(record, entry.time) for record, entry in calls if record.has_outcome]
    failures = [(record, time) for record, time in ended if record.number in causes or _has_gone_badly(record)]
    failed = {record.number for record, _ in failures}
    progress = _Progress(record for record, _ in ended if record.number not in failed and record.method not in _IDLE)
    handled = [
        record for record, time in failures if progress.has_gone_on(record.branch, time) and record.name not in names
    ]
    kept = [record for record in handled if record.number not in causes]
    # A sleep goes on to its own deadline.
    unfinished = [record for record, _ in calls if not record.has_outcome and record.method != "sleep"]
    repeated = failed - {record.number for record in kept}
    repeated.update(record.number for record in unfinished if stream_ordered_by(record) is None)
    return Choice(repeated, kept, [record for record in handled if record.number in causes])


def rewound(record: CallRecord) -> CallRecord:
    """The record without its outcome and progress, so that its call is made again.

    The record itself stays, so that a later call of its name does not take its place.
    """
    return replace(record, value=ABSENT, failure=None, progress=ABSENT, left_after=None, began=0, tries=1)


def renumbered(record: CallRecord, last_run: int) -> CallRecord:
    """The record as one of the new task. `last_run` is the id of the run that goes on, or is above every id."""
    return replace(record, run=record.run - last_run + _RUN)


def child_state_in(record: CallRecord) -> TaskState | None:
    """The state in which a `ctx.call` has returned its child, if it has."""
    if record.method != "call" or not record.value:
        return None
    task = msgspec.json.decode(record.value, type=ChildOutcome).task
    return None if task is None else task.status.state


def _has_gone_badly(record: CallRecord) -> bool:
    """Whether the call counts as a failure. A stream whose reader has left it may have been left for an error."""
    if record.failure is not None or record.left_after is not None:
        return True
    return child_state_in(record) in (TaskState.FAILED, TaskState.CANCELED)


class _Progress:
    """When each branch of the handler last began a call that went well."""

    def __init__(self, records: Iterable[CallRecord]) -> None:
        self._in: dict[str, int] = {}
        self._in_or_below: dict[str, int] = {}
        for record in records:
            self._in[record.branch] = max(record.began, self._in.get(record.branch, 0))
            for branch in _lineage(record.branch):
                self._in_or_below[branch] = max(record.began, self._in_or_below.get(branch, 0))

    def has_gone_on(self, branch: str, since: int) -> bool:
        """Whether this branch, or one above or below it, has since begun a call that went well.

        One beside it does not count, since it knows nothing of this branch's failures.
        """
        above = (self._in.get(each, 0) for each in _lineage(branch))
        return max(self._in_or_below.get(branch, 0), *above) >= since


def _lineage(branch: str) -> Iterator[str]:
    """The branch and those that have started it."""
    yield branch
    while branch:
        branch = branch.rpartition("/")[0]
        yield branch
