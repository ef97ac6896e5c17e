"""The operations that start a turn: send, stream and resume."""

import contextlib
from typing import NamedTuple

from .._agents.port import TurnRequest
from .._protocol.content import Content, Message, Role, as_message
from .._protocol.errors import (
    PushNotificationNotSupportedError,
    UnavailableError,
    UnsupportedOperationError,
    invalid_field,
)
from .._protocol.machine import LiveTask
from .._protocol.protojson import decode, encode, validated
from .._protocol.requests import SendMessageConfiguration, SendMessageRequest
from .._protocol.stamps import micros, new_id, now
from .._protocol.tasks import ENDS_TURN, INTERRUPTED, TERMINAL, Task, TaskState, TaskStatus, in_words
from .._stores.base import Head, Owner, Record
from . import failures
from .call import Call
from .checks import Checks, owner_of
from .feeds import Cursor
from .journal import TaskLog
from .reading import Reading
from .records import Work, task_json, task_of, trimmed, work_of
from .runner import Runner
from .turn import Shared, Turn

_DEFAULTS = SendMessageConfiguration()


class _Started(NamedTuple):
    turn: Turn
    seq: int
    task: bytes  # as of that event, before the handler has done anything


class Sending:
    def __init__(self, shared: Shared, runner: Runner, reading: Reading, checks: Checks) -> None:
        self._shared = shared
        self._journal = shared.journal
        self._runner = runner
        self._reading = reading
        self._checks = checks

    async def send(self, request: SendMessageRequest, call: Call) -> bytes:
        wishes = request.configuration or _DEFAULTS
        turn, _, task = await self._start(request, call, bare_ok=not wishes.return_immediately)
        if wishes.return_immediately:
            await self._accepted(turn)
        else:
            await turn.answered.wait()
            if turn.direct_reply is not None:
                return b'{"message":' + encode(turn.direct_reply) + b"}"
            task = await self._result(turn)
        return b'{"task":' + trimmed(task, wishes.history_length) + b"}"

    async def stream(self, request: SendMessageRequest, call: Call) -> Cursor:
        self._checks.streaming()
        turn, seq, task = await self._start(request, call, bare_ok=True)
        # The handler has not run yet: nothing has been awaited since the turn was submitted.
        cursor = self._journal.feeds.follow(turn.task.id, ENDS_TURN)
        try:
            await self._accepted(turn)
        except BaseException:
            cursor.close()
            raise
        if turn.direct_reply is not None:
            cursor.start(b'{"message":' + encode(turn.direct_reply) + b"}", 0, last=True)
        else:
            cursor.start(b'{"task":' + trimmed(task, (request.configuration or _DEFAULTS).history_length) + b"}", seq)
        return cursor

    async def resume(self, task_id: str, content: Content | Message | None) -> Task:
        message = None
        if content is not None:
            message = validated(as_message(content), "message", self._shared.settings.max_json_depth)
            message.message_id, message.role = message.message_id or new_id(), Role.USER
            self._checks.message(message)
        record = await self._waiting_task(task_id, None)
        turn, _, task = self._next_turn(record, message, work_of(record).request)
        await self._accepted(turn)
        return decode(task, Task)

    async def _start(self, request: SendMessageRequest, call: Call, *, bare_ok: bool) -> _Started:
        message = request.message
        self._checks.message(message)
        self._checks.extensions(call)
        if request.configuration and request.configuration.task_push_notification_config:
            raise PushNotificationNotSupportedError
        owner = owner_of(call, request.tenant)
        details = call.for_turn(request, self._checks.secret_headers)
        if message.task_id:
            started = self._next_turn(await self._waiting_task(message.task_id, owner), message, details)
        else:
            started = self._first_turn(owner, message, details, bare_ok and self._shared.agent.direct_replies)
        call.activated = started.turn.activated
        return started

    def _first_turn(self, owner: Owner, message: Message, details: TurnRequest, undecided: bool) -> _Started:
        self._runner.check_room()
        message.task_id, message.context_id = new_id(), message.context_id or new_id()
        moment = now()
        status = TaskStatus(state=TaskState.SUBMITTED, timestamp=moment)
        task = Task(id=message.task_id, context_id=message.context_id, status=status, history=[message])
        created = micros(moment)
        head = Head(
            id=task.id,
            caller=owner.caller,
            tenant=owner.tenant,
            context_id=task.context_id,
            created=created,
            updated=created,
            state=status.state,
            seq=0,
            epoch=1,
            holder=self._journal.store.holder,
        )
        log = TaskLog(self._journal, head, LiveTask(task), stored=False)
        snapshot = log.save_snapshot()
        turn = Turn(self._shared, log, Work(request=details), len(snapshot))
        turn.undecided = undecided
        self._runner.submit(turn, commit_first=False)
        return _Started(turn, 0, snapshot)

    async def _waiting_task(self, task_id: str, owner: Owner | None) -> Record:
        record = await self._reading.record(task_id, owner)
        if record.head.state not in INTERRUPTED:
            raise _refusal(record.head)
        self._runner.changed(task_id, record.head.seq)
        if (turn := self._runner.turns.get(task_id)) and turn.log.head.epoch <= record.head.epoch:
            # The turn that asked the question. The store has its end, and is about to tell us so.
            await turn.settled.wait()
        if task_id in self._runner.turns:
            raise _outrun(task_id)
        return record

    def _next_turn(self, record: Record, message: Message | None, details: TurnRequest) -> _Started:
        head, task, before = record.head, task_of(record), work_of(record)
        if message is not None:
            if message.context_id not in ("", head.context_id):
                raise invalid_field("message.contextId", f"is not the context of task {head.id}")
            message.task_id, message.context_id = head.id, head.context_id
            task.history.append(message)
        self._runner.check_room()
        log = TaskLog(self._journal, head, LiveTask(task), stored=True)
        head.holder, head.epoch = self._journal.store.holder, head.epoch + 1
        log.set_status(TaskStatus(state=TaskState.WORKING))
        snapshot = log.save_snapshot()
        work = Work(request=details, turn=before.turn + 1, state=before.state, checkpoint=head.seq)
        work.message = None if message is None else len(task.history) - 1
        turn = Turn(self._shared, log, work, len(snapshot))
        # The commit decides between racing messages, so the handler must wait for it.
        self._runner.submit(turn, commit_first=True)
        return _Started(turn, head.seq, snapshot)

    async def _accepted(self, turn: Turn) -> None:
        turn.watched = True
        if not await turn.log.flush() and turn.direct_reply is None and not turn.log.held:
            raise turn.error or await self._why_refused(turn)

    async def _result(self, turn: Turn) -> bytes:
        """The task at the end of the turn, or the error that its handler meant for the caller."""
        task, status = turn.result, turn.task.status
        if task is None:
            if turn.error is not None or not turn.log.held:
                raise turn.error or await self._why_refused(turn)
            record = await self._ended(turn.task.id, turn.log.head.owner)
            task, status = task_json(record), task_of(record).status
        if error := failures.error_in(status):
            raise error
        return task

    async def _ended(self, task_id: str, owner: Owner) -> Record:
        """Wait for the end of a turn that is not, or no longer, run for this request."""
        _, cursor = await self._reading.follow(task_id, owner, ENDS_TURN)
        with contextlib.closing(cursor):
            try:
                while not cursor.done:
                    await cursor.next()
            except UnavailableError as error:
                raise UnavailableError(f"{error.message} (task {task_id})", {"taskId": task_id}) from None
            return await self._reading.record(task_id, owner)

    async def _why_refused(self, turn: Turn) -> UnsupportedOperationError:
        head = (await self._reading.record(turn.task.id, None)).head
        return _refusal(head) if head.state in TERMINAL else _outrun(head.id)


def _refusal(head: Head) -> UnsupportedOperationError:
    if head.state in TERMINAL:
        return UnsupportedOperationError(
            f"Task {head.id} is {in_words(head.state)} and takes no more messages. "
            "To go on with the conversation, send its contextId without a taskId."
        )
    return UnsupportedOperationError(
        f"Task {head.id} is still running. It takes a message only while it waits for input or authorization."
    )


def _outrun(task_id: str) -> UnsupportedOperationError:
    return UnsupportedOperationError(f"Task {task_id} is already running another message, which got there first")
