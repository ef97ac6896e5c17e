"""Turning a message into a turn, of a new task or of one that waits."""

from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from .._agents.port import TurnRequest
from .._protocol.content import Message
from .._protocol.errors import UnsupportedOperationError, invalid_field
from .._protocol.machine import LiveTask
from .._protocol.requests import SendMessageConfiguration, TaskPushNotificationConfig
from .._protocol.stamps import micros, new_id, now
from .._protocol.tasks import INTERRUPTED, TERMINAL, Task, TaskState, TaskStatus, in_words
from .._stores.base import Alias, Head, Key, Owner, Record
from .._stores.work import Work
from .._wire.versions import V01
from .aliases import head_named
from .journal import TaskLog
from .reading import Reading
from .records import task_of, work_of
from .runner import Runner
from .turn import Shared, Turn
from .webhooks.configs import Configs


class Errand(Struct):
    """A send that has passed its checks."""

    owner: Owner
    version: str
    message: Message | None
    request: TurnRequest
    wishes: SendMessageConfiguration
    key: Key | None
    webhook: TaskPushNotificationConfig | None


class Started(NamedTuple):
    turn: Turn
    seq: int
    task: bytes  # as of that event, before the handler has done anything


class Admission:
    def __init__(self, shared: Shared, runner: Runner, reading: Reading, webhooks: Configs) -> None:
        self._shared = shared
        self._journal = shared.journal
        self._store = shared.journal.store
        self._runner = runner
        self._reading = reading
        self._webhooks = webhooks

    async def admit(self, errand: Errand, *, may_be_bare: bool) -> Started:
        message = errand.message
        assert message is not None
        hidden = may_be_bare and self._shared.agent.direct_replies
        if not message.task_id:
            return self._first_turn(message, errand, hidden=hidden)
        head = await head_named(self._store, message.task_id, errand.owner, errand.version)
        if errand.version == V01:
            # Some 0.1 clients make up a new session with every request, so a known id overrules it.
            message.context_id = head.context_id if head else message.context_id
            if head is None or head.state in TERMINAL:
                return self._first_turn(
                    message, errand, hidden=False, alias=Alias(message.task_id, head.id if head else "")
                )
        if head is not None:
            _join(message, head)
            if head.state in TERMINAL and self._shared.settings.continue_finished:
                return self._first_turn(message, errand, hidden=hidden)
        existing = await self._store.webhooks(message.task_id) if errand.webhook else []
        record = await self.waiting_task(message.task_id, errand.owner)
        if errand.webhook:
            self._webhooks.check_room(existing, errand.webhook.id)
        return self.next_turn(record, errand)

    async def waiting_task(self, task_id: str, owner: Owner | None) -> Record:
        """The caller must start the next turn without awaiting anything first."""
        record = await self._reading.record(task_id, owner)
        if record.head.state not in INTERRUPTED:
            raise _refusal(record.head)
        self._runner.changed(task_id, record.head.seq)
        if (turn := self._runner.turns.get(task_id)) and turn.log.head.epoch <= record.head.epoch:
            # The turn that asked the question. The store has its end, and is about to tell us so.
            await turn.settled()
        if rival := self._runner.turns.get(task_id):
            await rival.log.flush()  # a refusal tells of the rival, so that must be committed first
            raise await self.why_outrun(task_id)
        return record

    def next_turn(self, record: Record, errand: Errand) -> Started:
        head, task, before, message = record.head, task_of(record), work_of(record), errand.message
        if message is not None:
            _join(message, head)
            task.history.append(message)
        self._runner.check_room()
        log = TaskLog(self._journal, head, LiveTask(task), stored=True)
        head.holder, head.epoch, head.turn = self._store.holder, head.epoch + 1, head.turn + 1
        log.set_status(TaskStatus(state=TaskState.WORKING))
        work = Work(request=errand.request, state=before.state, links=before.links, checkpoint=head.seq)
        work.message = None if message is None else len(task.history) - 1
        # The commit decides between racing messages, so the handler must wait for it.
        return self._submit(log, work, errand, commit_first=True)

    async def why_outrun(self, task_id: str) -> UnsupportedOperationError:
        head = await self._store.head(task_id)
        if head is not None and head.state in TERMINAL:
            return _refusal(head)
        return UnsupportedOperationError(f"Task {task_id} has taken another message, which got there first")

    def _first_turn(self, message: Message, errand: Errand, *, hidden: bool, alias: Alias | None = None) -> Started:
        self._runner.check_room()
        message.task_id, message.context_id = new_id(), message.context_id or new_id()
        moment = now()
        status = TaskStatus(state=TaskState.SUBMITTED, timestamp=moment)
        task = Task(id=message.task_id, context_id=message.context_id, status=status, history=[message])
        created = micros(moment)
        head = Head(
            id=task.id,
            caller=errand.owner.caller,
            tenant=errand.owner.tenant,
            context_id=task.context_id,
            created=created,
            updated=created,
            state=status.state,
            seq=0,
            turn=1,
            epoch=1,
            holder=self._store.holder,
            hidden=hidden,
        )
        log = TaskLog(self._journal, head, LiveTask(task), stored=False)
        log.alias = alias
        # The commit decides who gets a key or an alias, and must outlast a crash, before the handler has any effect.
        return self._submit(log, Work(request=errand.request), errand, commit_first=bool(errand.key or alias))

    def _submit(self, log: TaskLog, work: Work, errand: Errand, *, commit_first: bool) -> Started:
        if errand.key is not None:
            log.key = replace(errand.key, task_id=log.head.id, turn=log.head.turn)
        if errand.webhook is not None:
            log.webhook = self._webhooks.stored_form(errand.webhook, log.head.id, errand.version)
        snapshot = log.save_snapshot()
        turn = Turn(self._shared, log, work, len(snapshot))
        self._runner.submit(turn, commit_first=commit_first)
        return Started(turn, log.head.seq, snapshot)


def _join(message: Message, head: Head) -> None:
    if message.context_id not in ("", head.context_id):
        raise invalid_field("message.contextId", f"is not the context of task {head.id}")
    message.task_id, message.context_id = head.id, head.context_id


def _refusal(head: Head) -> UnsupportedOperationError:
    if head.state in TERMINAL:
        return UnsupportedOperationError(
            f"Task {head.id} is {in_words(head.state)} and takes no more messages. "
            "To go on with the conversation, send its contextId without a taskId."
        )
    return UnsupportedOperationError(
        f"Task {head.id} is still running. It takes a message only while it waits for input or authorization."
    )
