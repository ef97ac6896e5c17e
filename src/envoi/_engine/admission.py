"""Turning a message into a turn, of a new task or of one that waits."""

import asyncio
import contextlib

from msgspec import Struct
from msgspec.structs import replace

from .._agents.port import TurnRequest
from .._protocol.content import Message, urls_and_data_in
from .._protocol.errors import A2AError, UnavailableError, UnsupportedOperationError, invalid_field
from .._protocol.ids_and_times import new_id, now
from .._protocol.machine import LiveTask
from .._protocol.requests import SendMessageConfiguration, TaskPushNotificationConfig
from .._protocol.tasks import INTERRUPTED, TERMINAL, Task, TaskState, TaskStatus, state_label
from .._stores.records import Alias, Head, Key, Owner, Record, Webhook
from .._stores.work import NO_MESSAGE, Work
from .._wire.versions import V01
from . import audit, busy, pauses
from .aliases import head_named
from .call import RequestInfo
from .canceling import Canceling
from .inputs import note_new_messages
from .log import TaskLog
from .origin import Origin
from .reading import Reading
from .records import first_head, live_task_of, work_of
from .scheduler import Scheduler
from .screening import Screening
from .services import Services
from .supervisor import backoff
from .turn import Turn
from .webhooks.configs import Configs

_CATCHING_UP_SECONDS = 10
_SUBMITTED = TaskState.SUBMITTED  # Python 3.11 is slow to look up a member of an enum.


class Submission(Struct):
    """A send that has passed its checks."""

    owner: Owner
    version: str
    message: Message | None
    request: TurnRequest
    configuration: SendMessageConfiguration
    key: Key | None
    webhook: TaskPushNotificationConfig | None
    call: RequestInfo | None  # `Server.resume` has none.


class Started(Struct):
    """A turn that has been submitted, and may still be refused by the store."""

    origin: Origin
    log: TaskLog
    seq: int
    task: bytes  # As of that event, before the handler has done anything.
    webhook: Webhook | None
    had_to_be_first: bool


class Admission:
    """Makes a turn of a message, and submits it to the scheduler.

    Nothing is awaited between the last check and the submission, so that what was checked still holds.

    A first message is screened, and any message's files are attached, before those checks, since both may wait.
    """

    def __init__(
        self,
        services: Services,
        scheduler: Scheduler,
        reading: Reading,
        webhooks: Configs,
        canceling: Canceling,
        screening: Screening,
    ) -> None:
        self._screening = screening
        self._canceling = canceling
        self._services = services
        self._store = services.store
        self._library = services.library
        self._scheduler = scheduler
        self._reading = reading
        self._webhooks = webhooks

    async def admit(self, submission: Submission, *, may_be_bare: bool) -> Started:
        """Begin the turn that the message asks for."""
        message, owner = submission.message, submission.owner
        assert message is not None
        hidden = may_be_bare and self._services.agent.direct_replies
        if self._scheduler.queue.length and not self._scheduler.has_room(owner.caller):
            await self._scheduler.queue.count()
        if not message.task_id:
            return await self._first_turn(message, submission, hidden=hidden)
        head = await head_named(self._store, message.task_id, owner, submission.version)
        if submission.version == V01:
            # Some 0.1 clients make up a new session with every request, so a known id overrules it.
            message.context_id = head.context_id if head else message.context_id
            if head is None or head.state in TERMINAL:
                alias = Alias(message.task_id, head.id if head else "")
                return await self._first_turn(message, submission, hidden=False, alias=alias)
        if head is not None:
            join(message, head)
            if head.state in TERMINAL and self._services.settings.continue_finished:
                return await self._first_turn(message, submission, hidden=hidden)
            if self._library is not None and head.state in INTERRUPTED:
                await self._library.attach(message, owner.caller, head.id)
        return self.next_turn(await self.waiting_task(message.task_id, owner), submission)

    def is_harmless_to_try(self, submission: Submission) -> bool:
        """Whether it runs no hook, holds no file and is in no other task's way if its first write is refused."""
        message = submission.message
        assert message is not None
        if message.task_id or self._screening.is_needed or self._services.agent.when_busy == "interrupt":
            return False
        has_files = self._library is not None and urls_and_data_in(message.parts)
        return not has_files and self._scheduler.has_slots_to_spare

    async def waiting_task(self, task_id: str, owner: Owner | None) -> Record:
        """The record of a task that can take a message. Pass it to `next_turn` without awaiting anything."""
        record = await self._reading.record(task_id, owner)
        if pauses.is_waking(self._store, record.head):
            record = await self._after_waking(record.head, owner)
        head, turns = record.head, self._scheduler.turns
        if head.state not in INTERRUPTED:
            raise _refusal(head)
        if not self._scheduler.has_room(head.caller):
            await self._scheduler.queue.count()
        self._scheduler.changed(task_id, head.seq, head.epoch)
        if (turn := turns.get(task_id)) and turn.head.epoch <= head.epoch:
            # This is the turn that asked the question. The store has its end, and is about to tell us so.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(turn.vacated(), _CATCHING_UP_SECONDS)
            if turns.get(task_id) is turn:
                raise UnavailableError("The task store is not available, so the message was not accepted")
        if rival := turns.get(task_id):
            if rival.log is not None:
                with contextlib.suppress(UnavailableError):
                    await rival.log.flush()  # A refusal tells of the rival, so that must be committed first.
            raise await self.why_refused(task_id, head.seq)
        return record

    def next_turn(self, record: Record, submission: Submission) -> Started:
        """Begin another turn of a task that waits."""
        head, before, message = record.head, work_of(record), submission.message
        log = TaskLog(self._services.journal, head, live_task_of(record), record)
        self._scheduler.check_room(head.caller)
        note_new_messages(before, log.live.task, head)
        place = None
        if message is not None:
            join(message, head)
            place = len(log.live.task.history)
            log.add_message(message)
        work = _next_work(before, submission.request, place)
        work.history_seen = len(log.live.task.history)
        head.holder, head.wake_at = self._store.holder, None
        head.queue_key = busy.queue_key(self._services.agent, head.owner, head.context_id)
        head.epoch += 1
        head.turn += 1
        if work.run is None:
            work.artifacts_before = len(log.live.task.artifacts)
        audit.note_turn(log, work, "wake" if message is None else "message")
        log.set_status(TaskStatus(state=TaskState.WORKING))
        work.checkpoint = head.seq
        # The commit decides between racing messages, so the handler must wait for it.
        return self._submit(log, work, submission, commit_first=True, may_start=head.queue_key is None)

    async def why_refused(self, task_id: str, seq: int | None = None, webhook: Webhook | None = None) -> A2AError:
        """The error for a message that lost to another write. `seq` is where the task stood, if that is in question."""
        head = await self._store.head(task_id)
        if head is not None and head.state in TERMINAL:
            return _refusal(head)
        if head is not None and head.seq == seq:  # The rival did not get in either.
            return UnavailableError("The task store cannot be written, so the message was not accepted")
        if webhook is not None:
            await self._webhooks.check_room(webhook)
        return UnsupportedOperationError(
            f"Task {task_id} has taken another message, which got there first, or has been woken by something else"
        )

    async def _after_waking(self, head: Head, owner: Owner | None) -> Record:
        """Wait until a task that is being woken has settled, and return its record if it still waits for its answer.

        A timeout or a signal has come before the answer. If that was for nothing, the question still stands.
        """
        give_up, waits = asyncio.get_running_loop().time() + _CATCHING_UP_SECONDS, backoff()
        self._scheduler.look_at_timers()
        while asyncio.get_running_loop().time() < give_up:
            await asyncio.sleep(next(waits))
            record = await self._reading.record(head.id, owner)
            if record.head.turn > head.turn:
                raise UnsupportedOperationError(f"Task {head.id} has gone on without an answer to its question")
            if not pauses.is_waking(self._store, record.head):
                return record
        raise UnavailableError(f"Task {head.id} is being woken, so the message was not accepted")

    async def _first_turn(
        self, message: Message, submission: Submission, *, hidden: bool, alias: Alias | None = None
    ) -> Started:
        """Make a new task of the message, and submit its first turn."""
        self._scheduler.check_room(submission.owner.caller)
        agent, is_new_context = self._services.agent, not message.context_id
        message.task_id = new_id()
        message.context_id = message.context_id or new_id()
        work, activated = Work(request=submission.request), None
        if self._screening.is_needed or message.metadata:
            assert submission.call is not None
            activated = await self._screening.first_message(message, submission.owner, submission.call, work)
            self._scheduler.check_room(submission.owner.caller)
        if self._library is not None and await self._library.attach(message, submission.owner.caller, message.task_id):
            self._scheduler.check_room(submission.owner.caller)
        if agent.when_busy == "interrupt" and not is_new_context:
            await self._canceling.cancel_line(
                busy.queue_key(agent, submission.owner, message.context_id), submission.key
            )
            self._scheduler.check_room(submission.owner.caller)
        moment = now()
        status = TaskStatus(state=_SUBMITTED, timestamp=moment)
        task = Task(id=message.task_id, context_id=message.context_id, status=status, history=[message])
        head = first_head(task, submission.owner, moment, holder=self._store.holder, hidden=hidden)
        head.skill = work.skill
        log = TaskLog(self._services.journal, head, LiveTask(task), None)
        log.alias = alias
        head.queue_key = busy.queue_key(agent, head.owner, head.context_id)
        may_have_rivals = head.queue_key is not None and not is_new_context
        log.must_be_first = may_have_rivals and agent.when_busy == "reject"
        if may_have_rivals and agent.when_busy == "interrupt":
            self._services.supervisor.spawn(self._canceling.cancel_those_ahead(log))
        # The commit decides who gets a key, an alias or a context. It must outlast a crash before the handler has any
        # effect.
        commit_first = bool(submission.key or alias or log.must_be_first)
        may_start = log.must_be_first or not may_have_rivals
        started = self._submit(log, work, submission, commit_first=commit_first, may_start=may_start)
        if activated:
            started.origin.activated += activated
        return started

    def _submit(
        self, log: TaskLog, work: Work, submission: Submission, *, commit_first: bool, may_start: bool
    ) -> Started:
        """Hand the turn to the scheduler. With `commit_first`, its handler waits for the first write."""
        head = log.head
        if submission.key is not None:
            log.key = replace(submission.key, task_id=head.id, turn=head.turn)
        if submission.webhook is not None:
            log.webhook = self._webhooks.stored_form(submission.webhook, head.id, submission.version)
        origin = Origin(self._services.journal.loop, hidden=head.hidden)
        started = Started(origin, log, head.seq, log.mark_boundary(), log.webhook, log.must_be_first)
        turn = Turn(self._services, self._scheduler, head, origin)
        turn.commit_first = commit_first
        turn.attach(log, work)
        self._scheduler.submit(turn, may_start=may_start)
        return started


def _next_work(before: Work, request: TurnRequest, place: int | None) -> Work:
    """The engine's state for a task's next turn.

    `place` is where the turn's message is in the history. If a run has asked for it, that run goes on.
    """
    if before.run is not None:
        before.run.answer, before.run.is_paused = NO_MESSAGE if place is None else place, False
        return replace(before, attempt=1, reruns=0)
    return Work(
        request=request,
        message=place,
        state=before.state,
        links=before.links,
        skill=before.skill,
        signals_read=before.signals_read,
        unread=before.unread,
    )


def join(message: Message, head: Head) -> None:
    """Give the message the ids of its task."""
    if message.context_id not in ("", head.context_id):
        raise invalid_field("message.contextId", f"is not the context of task {head.id}")
    message.task_id, message.context_id = head.id, head.context_id


def _refusal(head: Head) -> UnsupportedOperationError:
    if head.state in TERMINAL:
        return UnsupportedOperationError(
            f"Task {head.id} is {state_label(head.state)} and takes no more messages. "
            "To go on with the conversation, send its contextId without a taskId."
        )
    return UnsupportedOperationError(
        f"Task {head.id} is still running. It takes a message only while it waits for input or authorization."
    )
