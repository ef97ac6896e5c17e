"""One run of the handler: the rules for what it may do to its task."""

import asyncio
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from .._agents.port import Caller
from .._protocol.content import Artifact, Message, Part, Role
from .._protocol.drafts import DRAFT
from .._protocol.errors import A2AError
from .._protocol.protojson import copied, validated_with_size
from .._protocol.stamps import new_id
from .._protocol.tasks import ENDS_TURN, TERMINAL, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus, in_words
from .._protocol.values import check_json, to_json_text
from .._stores.work import NO_STATE, Work
from . import failures, neighbours
from .log import TaskLog
from .phases import Event, Phase
from .records import message_in

if TYPE_CHECKING:
    from .turn import Turn

# What an artifact costs beyond its content, so that the output limit also ends a flood of tiny ones.
_EVENT_BYTES = 64
_UPDATES_AT_ONCE = 4096
# Python 3.11 is slow to look up a member of an enum.
_SUBMITTED, _WORKING, _FAILED = TaskState.SUBMITTED, TaskState.WORKING, TaskState.FAILED
_RUNNING, _FINISH = Phase.RUNNING, Event.FINISH


class Attempt:
    """Implements `TurnPort`, which describes the methods that a handler reaches."""

    def __init__(self, turn: "Turn", log: TaskLog, work: Work) -> None:
        self.log = log
        self.work = work
        self.loop = turn.services.journal.loop
        self.task = log.live.task
        self.request = work.request
        self.state: dict[str, Any] = {} if work.state is NO_STATE else msgspec.json.decode(work.state)
        self.links = work.links
        self.activated = turn.origin.activated
        self.cancelled = False
        self.has_run = False  # The handler has been called.
        self.message = Message(role=Role.USER) if work.message is None else message_in(self.task, work.message)
        self._turn = turn
        self._settings = turn.services.settings
        self._has_finished = False  # The handler itself has ended the turn.
        self._size = log.task_bytes
        self._artifacts = work.artifacts
        self._last_artifact = work.last_artifact
        self._text_id = f"text-{log.head.turn}"
        self._text_is_open = log.live.artifact(self._text_id) is not None
        self._updates = 0

    @property
    def ended(self) -> bool:
        return self._turn.phase is not _RUNNING

    @property
    def tenant(self) -> str:
        return self.log.head.tenant

    @property
    def attempt(self) -> int:
        return self.work.attempt

    @property
    def number(self) -> int:
        return self.log.head.turn

    def caller(self) -> Caller:
        caller = copied(self.request.caller)
        return replace(caller, token=self._settings.vault.open(caller.token.encode()).decode())

    def artifact(self, artifact_id: str) -> Artifact | None:
        return self.log.live.artifact(artifact_id)

    def add_text(self, text: str, *, last: bool) -> None:
        if self._accepts() and text:
            self._count(len(text.encode()))  # Encoding refuses a lone surrogate.
            self._add_chunk(str.__str__(text), last)  # msgspec refuses subclasses of str.

    def add_plain(self, text: str, artifact_id: str, *, append: bool, last_chunk: bool) -> str:
        if not self._accepts():
            return artifact_id
        self._count(len(text.encode()) + len(artifact_id.encode()))
        return self._place(Artifact(artifact_id=artifact_id, parts=[Part(text=text)]), append, last_chunk)

    def add_artifact(self, artifact: Artifact, *, append: bool, last_chunk: bool, draft: bool = False) -> str:
        if not self._accepts():
            return artifact.artifact_id
        artifact, size = validated_with_size(artifact, "artifact", self._settings.max_json_depth)
        if not artifact.parts:
            raise ValueError("An artifact needs at least one part")
        self._count(size)
        return self._place(artifact, append, last_chunk, draft)

    def set_status(self, state: TaskState, message: Message | None) -> None:
        if not self._accepts():
            return
        if type(state) is not TaskState:
            state = TaskState(state)
        if state is not _WORKING and state not in ENDS_TURN:
            raise ValueError(f"A handler cannot set the state {in_words(state)}. Use working, or a final state.")
        if message is not None:
            message = self._as_the_agents(self._checked(message))
        if state is _WORKING:
            self.reveal()
            if message is not None or self.task.status.message is not None:  # Otherwise it would say nothing new.
                self.log.set_status(TaskStatus(state=state, message=message))
            return
        if state is not _FAILED:
            self._keep_state()
            if self._text_is_open:
                self._add_chunk("", last=True)  # Some clients show an artifact only at its last chunk.
        elif message is not None:
            message = failures.passed_on(message)
        self.reveal()
        self._write_ending(state, message)
        self._finish(_FINISH)

    def reply(self, message: Message) -> None:
        if not self.log.head.hidden:
            self.set_status(TaskState.COMPLETED, message)
        elif self._accepts():
            self._write_ending(TaskState.COMPLETED, self._as_the_agents(self._checked(message)))
            if self.log.is_open:  # Something needs the record, such as an idempotency key.
                self._finish(_FINISH)
            else:
                self._turn.origin.result = self._turn.final_task
                self._finish(Event.REPLY)

    async def pace(self) -> None:
        log, turn = self.log, self._turn
        if turn.origin.is_waiting_to_show and not log.head.hidden:
            # This happens once, so that a handler which goes on to block the loop has let its caller see the task.
            turn.origin.is_waiting_to_show = False
            await log.drain()
        elif turn.phase is _RUNNING and log.is_backlogged:
            await log.drain()
        self._updates += 1
        if turn.phase is not _RUNNING and not self._has_finished:
            await turn.vacated()  # By then `cancelled` says why.
            await asyncio.sleep(0)  # A handler that ignores its cancellation must not hold the loop.
        elif not self._updates % _UPDATES_AT_ONCE:
            await asyncio.sleep(0)  # Nor must one whose updates say nothing.

    async def checkpoint(self) -> None:
        if self._accepts():
            self._keep_state()
            work = self.work
            work.checkpoint = self.log.head.seq
            work.artifacts, work.last_artifact = self._artifacts, self._last_artifact
            if self._turn.services.store.rewrites_tasks:
                self.log.save_snapshot()  # Such a store keeps no log from which to rebuild the checkpoint.
        await self.save_links()

    async def save_links(self) -> None:
        if self._accepts():
            self.log.save_work(self.work)
            self.reveal()
            if await self.log.drain():
                return
        # Returning would tell the handler that it is safe to go on.
        await self._turn.vacated()
        raise asyncio.CancelledError

    async def related_tasks(self) -> list[Task]:
        return await neighbours.named(self._turn.services.store, self.log.head, self.message.reference_task_ids)

    async def conversation(self, limit: int | None) -> list[Task]:
        return await neighbours.earlier(self._turn.services.journal, self.log.head, limit)

    # For the turn.

    def begin(self) -> None:
        """Record that the handler may have run."""
        log = self.log
        self.work.begun = True
        if log.head.state is _SUBMITTED:
            log.set_status(TaskStatus(state=_WORKING))
        log.save_work(self.work)
        if not log.head.hidden or log.key is not None or log.is_accepted:  # Otherwise it may need no task at all.
            log.open()

    def reveal(self) -> None:
        """The answer will not be a bare message, so callers may see the task."""
        if self.log.head.hidden:
            self.log.head.hidden = False
            self.log.touch()
            self.log.open()
            self._turn.origin.decide()

    def fail(self, why: Message) -> None:
        """End the task as failed, whatever the handler is doing."""
        self.reveal()
        self._write_ending(_FAILED, self._as_the_agents(why))

    def fail_with(self, error: BaseException) -> None:
        """The handler has raised."""
        self.fail(failures.explain(error, self.log, self._settings.max_json_depth))
        self._finish(_FINISH)

    # The rest.

    def _accepts(self) -> bool:
        """A handler that was interrupted has done nothing wrong, so its updates are just dropped."""
        if self._turn.phase is _RUNNING:
            return True
        if self._has_finished and not self.cancelled:
            ending = "a direct reply" if self.log.head.hidden else f"the state {in_words(self.log.head.state)}"
            raise RuntimeError(f"This turn ended with {ending}, so the task can no longer be updated")
        return False

    def _finish(self, event: Event) -> None:
        self._has_finished = True
        self._turn.handle(event)

    def _write_ending(self, state: TaskState, message: Message | None) -> None:
        log = self.log
        log.set_status(TaskStatus(state=state, message=message))
        if state in TERMINAL and self.links:
            self.work.finished = True
        # The task stays ours until its remote tasks are canceled, except beside a process of format 1. That would take
        # an ended task that is still held for a canceled one, and run its hook.
        if not self.work.finished or self._turn.services.store.has_old_replicas:
            log.head.holder = None
        self._turn.final_task = log.mark_boundary()
        if state not in TERMINAL or self.links:
            log.save_work(self.work)
        if not log.head.hidden:
            log.open()

    def _add_chunk(self, text: str, last: bool) -> None:
        self._add(Artifact(artifact_id=self._text_id, parts=[Part(text=text)]), True, last)
        self._text_is_open = not last

    def _add(self, artifact: Artifact, append: bool, last_chunk: bool, draft: bool = False) -> None:
        log = self.log
        # Some clients drop a chunk that has nothing to be appended to.
        append = append and log.live.artifact(artifact.artifact_id) is not None
        update = TaskArtifactUpdateEvent(
            task_id=log.head.id,
            context_id=log.head.context_id,
            artifact=artifact,
            append=append,
            last_chunk=last_chunk,
            metadata=DRAFT if draft else None,
        )
        log.live.apply(update)
        log.append(update)
        if log.head.hidden:
            self.reveal()

    def _place(self, artifact: Artifact, append: bool, last_chunk: bool, draft: bool = False) -> str:
        name = artifact.artifact_id or (self._last_artifact if append else "")
        if not name:  # It is counted, not random, so that a rerun replaces what the attempt before it made.
            self._artifacts += 1
            name = f"artifact-{self.log.head.turn}-{self._artifacts}"
        self._last_artifact = artifact.artifact_id = name
        self._add(artifact, append, last_chunk, draft)
        return name

    def _count(self, size: int) -> None:
        self._size += size + _EVENT_BYTES
        self.log.unsent_bytes += size + _EVENT_BYTES
        if self._size > (limit := self._settings.max_output_bytes):
            raise A2AError(f"The task and this turn's updates came to more than {limit} bytes (max_output_bytes)")

    def _checked(self, message: Message) -> Message:
        if not isinstance(message, Message):
            raise TypeError(f"A status's message must be a Message, not {type(message).__name__}")
        message, size = validated_with_size(message, "message", self._settings.max_json_depth)
        if not message.parts:
            raise ValueError("A message needs at least one part")
        self._count(size)
        return message

    def _as_the_agents(self, message: Message) -> Message:
        if message.role is Role.USER:  # The caller's own message, if it is sent back, must not repeat its id.
            message.message_id = ""
        message.message_id = message.message_id or new_id()
        message.role = Role.AGENT
        message.task_id, message.context_id = self.task.id, self.task.context_id
        return message

    def _keep_state(self) -> None:
        if self.state == {}:
            self.work.state = NO_STATE
            return
        if not isinstance(self.state, dict):
            raise TypeError(f"ctx.state must be a dict, not {type(self.state).__name__}")
        check_json(self.state, "ctx.state", self._settings.max_json_depth)
        self.work.state = msgspec.Raw(to_json_text(self.state, "ctx.state"))
