"""One call of the handler: the rules for what it may do to its task."""

import asyncio
import os
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import msgspec
from msgspec.structs import replace

from .._agents.errors import MisuseError
from .._agents.port import Caller
from .._protocol.content import Artifact, Message, Part, Role
from .._protocol.files import FileSource
from .._protocol.ids_and_times import new_id
from .._protocol.protojson import validated_with_size
from .._protocol.tasks import ENDS_TURN, TERMINAL, Task, TaskState, TaskStatus, state_label
from .._stores import work as stored
from .._stores.records import Kind
from .._stores.work import NO_STATE, Work
from . import audit, chat_history, failures, other_tasks, pauses
from .branches import Branch, NoDurableCalls, scope
from .call import caller_of
from .durable.port import DurableCalls
from .durable.records import label_of
from .durable.replaying import ReplayedOutput
from .durable.run import Run
from .files import access
from .inputs import Inputs, patiently
from .log import TaskLog
from .output import Output
from .phases import Event, Phase
from .records import message_in, stored_state

if TYPE_CHECKING:
    from .turn import Turn

_UPDATES_AT_ONCE = 4096
# Python 3.11 is slow to look up a member of an enum.
_SUBMITTED, _WORKING = TaskState.SUBMITTED, TaskState.WORKING
_COMPLETED, _FAILED = TaskState.COMPLETED, TaskState.FAILED
_RUNNING, _FINISH = Phase.RUNNING, Event.FINISH


class Attempt:
    """One try at a turn, as its handler reaches it. It implements `TurnPort`, which describes those methods."""

    root: Branch  # The handler's own task, once it has been called.
    # These are new for each call of the handler. Only an inbox leads to a second one.
    state: dict[str, Any]
    run: Run | None
    own_output: Output
    _output: Output | ReplayedOutput
    _beginning: tuple[msgspec.Raw, int, str]

    def __init__(self, turn: "Turn", log: TaskLog, work: Work) -> None:
        self.log = log
        self.work = work
        self.services = turn.services
        self.loop = turn.services.journal.loop
        self.task = log.live.task
        self.request = work.request
        self.links = work.links
        self.activated = turn.origin.activated
        self.cancelled = False
        self.has_run = False  # The handler has been called.
        self.is_completing = False  # The handler has completed the task, but its inbox has yet to be looked at.
        self._turn = turn
        self._settings = turn.services.settings
        self._inputs: Inputs | None = None
        self._last_words: Message | None = None
        self._updates = 0
        self._prepare()

    @property
    def ended(self) -> bool:
        return self._turn.phase is not _RUNNING or self.is_completing

    @property
    def tenant(self) -> str:
        return self.log.head.tenant

    @property
    def skill(self) -> str:
        return self.work.skill

    @property
    def resources(self) -> Any:
        return self.services.resources.value

    @property
    def attempt(self) -> int:
        return self.work.attempt

    @property
    def number(self) -> int:
        return self.log.head.turn

    @property
    def durable(self) -> DurableCalls:
        return DurableCalls(self)

    def caller(self) -> Caller:
        return caller_of(self.request, self._settings.vault)

    def first_message(self) -> Message:
        return message_in(self.task, 0)

    def artifact(self, artifact_id: str) -> Artifact | None:
        return self.log.live.artifact(artifact_id)

    def inline(self, path: os.PathLike[str]) -> Part:
        self.own_output.check_file(Path(path))
        return Part.from_path(path)

    def add_text(self, text: str, *, last: bool) -> None:
        if self._accepts() and text:
            # msgspec refuses subclasses of str, and encoding refuses a lone surrogate.
            self._output.text(str.__str__(text), len(text.encode()), last)
            if self.log.head.hidden:
                self.reveal()

    def add_plain(self, text: str, artifact_id: str, *, append: bool, last_chunk: bool) -> str:
        if not self._accepts():
            return artifact_id
        size = len(text.encode()) + len(artifact_id.encode())
        # An earlier artifact has revealed the task already, and without a run there is no replay to hold this back.
        if append and not last_chunk and self.run is None and self.own_output.last_artifact:
            return self.own_output.more_text(text, size, artifact_id)
        return self._place(Artifact(artifact_id=artifact_id, parts=[Part(text=text)]), size, append, last_chunk, False)

    def add_artifact(self, artifact: Artifact, *, append: bool, last_chunk: bool, draft: bool = False) -> str:
        if not self._accepts():
            return artifact.artifact_id
        artifact, size = validated_with_size(artifact, "artifact", self._settings.max_json_depth)
        if not artifact.parts:
            raise ValueError("An artifact needs at least one part")
        return self._place(artifact, size, append, last_chunk, draft)

    def set_status(self, state: TaskState, message: Message | None) -> None:
        if not self._accepts():
            return None
        if type(state) is not TaskState:
            state = TaskState(state)
        if state is not _WORKING and state not in ENDS_TURN:
            raise ValueError(f"A handler cannot set the state {state_label(state)}. Use working, or a final state.")
        size = 0
        if message is not None:
            message, size = self._checked(message)
        if state is _WORKING:
            self._output.note(message, size)
            return self.reveal()
        if message is not None:
            self.own_output.count(size)
        if state is _FAILED:
            self._note_restart(None)
            message = None if message is None else failures.with_error_as_cause(message)
        else:
            self._keep_state()
        if self.run is not None:
            self.run.output.catch_up()
        if state is not _FAILED:
            self.own_output.close_text()
        if state is _COMPLETED and self.services.agent.inbox and not self.log.head.hidden:
            self._last_words = message
            self.is_completing = self._has_finished = True
            return None
        self.reveal()
        self._end(state, message)

    def reply(self, message: Message) -> None:
        if not self.log.head.hidden:
            self.set_status(_COMPLETED, message)
        elif self._accepts():
            message, size = self._checked(message)
            self.own_output.count(size)
            self._write_ending(_COMPLETED, message)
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
        # A run that has made a durable call is replayed from its own beginning, and takes its own checkpoints.
        if self._accepts() and not (self.run and self.run.output.is_muted):
            if self.run is None:
                self.work.state_before = self.work.state_before or self.work.state
            self._keep_state()
        if not self.ended and self.run is None:
            self._checkpointed_updates = self.own_output.updates
            self.move_checkpoint()
        await self.save_links()

    async def save_links(self) -> None:
        if self._accepts():
            self.log.save_work(self.work)
        await self.commit()

    async def related_tasks(self) -> list[Task]:
        return await other_tasks.named(self.services.store, self.log.head, self.message.reference_task_ids)

    async def conversation(self, limit: int | None) -> list[Task]:
        return await other_tasks.earlier(self.services.journal, self.log.head, limit)

    async def messages(self, limit: int) -> list[Message]:
        own = chat_history.of_running(self.task, self.work)
        earlier = await self.conversation(max(0, limit - len(own)))
        return chat_history.most_recent(chat_history.without_retried(earlier, self.task), own, limit)

    async def step_results(self, task_id: str, name: str) -> list[msgspec.Raw]:
        return await other_tasks.step_results(self.services.store, task_id, name)

    def read_file(self, part: Part, max_bytes: int | None, timeout: float | None) -> AsyncGenerator[bytes, None]:
        return access.read(self.services, self.log.head.caller, part, max_bytes, timeout)

    async def save_file(self, source: FileSource, name: str, media_type: str) -> Part:
        self._accepts()  # This raises if the handler itself has ended its turn.
        return await access.save(self, access.described(source, name, media_type))

    # For durable calls.

    @property
    def inputs(self) -> Inputs:
        """The signals and messages that have come."""
        self._inputs = self._inputs or Inputs(self.services.store, self.log, self.work)
        return self._inputs

    def run_for(self, method: str, name: str = "") -> Run:
        """The run, which begins to be recorded with its first durable call."""
        if isinstance(sealed := scope.get(), NoDurableCalls):
            raise MisuseError(
                f"{label_of(method, name)} was called in {sealed.where}, where nothing can be recorded. "
                "Make durable calls in the handler itself.",
                name,
            )
        if self._has_finished and not self.cancelled:
            raise RuntimeError(f"{label_of(method, name)} was called after the handler had ended its turn")
        if self.root.task is None:  # The handler has returned, and this is a task that it has left behind.
            raise asyncio.CancelledError
        if self.run is None:
            state, artifacts, last_artifact = self._beginning
            self.work.run = stored.Run(
                id=self.log.head.seq,
                turn=self.number,
                state=state,
                artifacts=artifacts,
                last_artifact=last_artifact,
                shown=stored.Shown(updates=self._checkpointed_updates),
            )
            self.run = Run(self, None)
            self._output = self.run.output
            if not self.ended:
                self.reveal()
        return self.run

    async def commit(self) -> None:
        """Wait until all so far is safe. Returning would tell the handler to go on, so otherwise it is cancelled."""
        if not self.ended:
            self.reveal()
            if await self.log.drain():
                return
        await self.give_way()

    async def give_way(self) -> NoReturn:
        """Cancel the calling code, since the turn is over. It first waits until `cancelled` says why."""
        if not self.is_completing:
            await self._turn.vacated()
        raise asyncio.CancelledError

    def move_checkpoint(self) -> None:
        """Move the checkpoint to the newest event, so that a rerun keeps the output so far."""
        work, output = self.work, self.own_output
        work.checkpoint = self.log.head.seq
        work.artifacts, work.last_artifact = max(work.artifacts, output.artifacts), output.last_artifact
        self.log.save_work(work)
        if self.services.store.rewrites_tasks:
            self.log.save_snapshot()  # Such a store keeps no log from which to rebuild the checkpoint.

    def pause(self, question: Message | None) -> None:
        """Give the task up, with its run unfinished."""
        self._keep_state()  # For the cancel hooks.
        self.work.begun, self.work.crashes = False, 0
        if question is None:
            self.work.checkpoint = self.log.head.seq
            self.log.mark_boundary()
        else:
            self.own_output.close_text()
            self._write_ending(TaskState.INPUT_REQUIRED, self._checked(replace(question, message_id=""))[0])
        pauses.rest(self.log, self.work)
        self._turn.handle(Event.PAUSE if question is None else Event.ASK)

    # For the turn.

    def begin(self) -> None:
        """Record that the handler may have run."""
        log = self.log
        self.work.begun, log.head.is_closing = True, False
        if log.head.state is _SUBMITTED:
            log.set_status(TaskStatus(state=_WORKING))
        log.save_work(self.work)
        # Otherwise it may need no task at all.
        if not log.head.hidden or log.key is not None or log.must_be_first or log.is_accepted:
            log.open()

    async def prepare_replay(self) -> None:
        """Read the records of a run that has begun before."""
        assert self.work.run is not None
        entries = await patiently(lambda: self.services.store.entries(self.task.id))
        self.state = msgspec.json.decode(self.work.run.state)
        self.run = Run(self, entries)
        self._output = self.run.output

    async def complete_unless_unread(self) -> bool:
        """Complete the task, or return False if the inbox has a message, for which the handler is then called again."""
        log, work = self.log, self.work
        await self.inputs.close_if_all_read()
        if self._turn.phase is not _RUNNING:
            return True
        log.head.is_closing = self.is_completing = False
        if not work.unread:
            self._end(_COMPLETED, self._last_words)
            return True
        work.message, work.run = work.unread.pop(0), None
        work.reruns += 1
        work.before_rerun = stored.Extent(len(self.task.history), len(self.task.artifacts))
        work.artifacts_before, work.state_before = len(self.task.artifacts), stored.ABSENT
        log.set_status(TaskStatus(state=_WORKING, message=self._last_words))
        self.move_checkpoint()
        self._prepare()
        return False

    def reveal(self) -> None:
        """Let callers see the task, now that the answer will not be a bare message."""
        if self.log.head.hidden:
            self.log.head.hidden = False
            self.log.touch()
            self.log.open()
            self._turn.origin.decide()

    def fail(self, why: Message, error: BaseException | None = None) -> None:
        """End the task as failed, whatever the handler is doing."""
        self.reveal()
        self._note_restart(error)
        self._write_ending(_FAILED, self._as_the_agents(why))

    def fail_with(self, error: BaseException) -> None:
        """End the task as failed, for an exception that the handler has raised."""
        self.fail(failures.explain(error, self.log, self._settings.max_json_depth), error)
        self._finish(_FINISH)

    # The rest.

    def _prepare(self) -> None:
        """Set up what is new for each call of the handler."""
        work = self.work
        self.state = {} if work.state is NO_STATE else msgspec.json.decode(work.state)
        self.message = Message(role=Role.USER) if work.message is None else message_in(self.task, work.message)
        self.run = None
        self.own_output = Output(self.log, work, self._settings.max_output_bytes)
        self._output = self.own_output
        self._beginning = work.state, work.artifacts, work.last_artifact
        self._checkpointed_updates = 0
        self._has_finished = False  # The handler itself has ended the turn.

    def _accepts(self) -> bool:
        """Whether the handler may still update its task. It raises if the handler itself has ended the turn.

        A handler that was interrupted has done nothing wrong, so its updates are just dropped.
        """
        if self._turn.phase is _RUNNING and not self.is_completing:
            return True
        if self._has_finished and not self.cancelled:
            state = _COMPLETED if self.is_completing else self.log.head.state
            ending = "a direct reply" if self.log.head.hidden else f"the state {state_label(state)}"
            raise RuntimeError(f"This turn ended with {ending}, so the task can no longer be updated")
        return False

    def _end(self, state: TaskState, message: Message | None) -> None:
        self.work.run, self.work.is_waiting = None, state not in TERMINAL
        self._write_ending(state, message)
        self._finish(_FINISH)

    def _note_restart(self, error: BaseException | None) -> None:
        restart = audit.restart_of(self.services.agent, self.log.head, self.work, error)
        self.log.add_entry(Kind.RESTART, "", restart)

    def _finish(self, event: Event) -> None:
        self._has_finished = True
        self._turn.handle(event)

    def _write_ending(self, state: TaskState, message: Message | None) -> None:
        """Append the status that ends the turn, and have the same write give the task up if nothing more is owed."""
        log = self.log
        log.set_status(TaskStatus(state=state, message=message))
        if state in TERMINAL and self.links:
            self.work.finished = True
        # The task stays ours until its remote tasks are canceled, except beside a process of format 1. That would take
        # an ended task that is still held for a canceled one, and run its hook.
        if not self.work.finished or self.services.store.has_old_replicas:
            log.head.holder = None
        self._turn.final_task = log.mark_boundary()
        if state not in TERMINAL or self.links:
            log.save_work(self.work)
        if not log.head.hidden:
            log.open()

    def _place(self, artifact: Artifact, size: int, append: bool, last_chunk: bool, draft: bool) -> str:
        artifact_id = self._output.artifact(artifact, size, append, last_chunk, draft)
        if self.log.head.hidden:
            self.reveal()
        return artifact_id

    def _checked(self, message: Message) -> tuple[Message, int]:
        """A checked copy of the message that is the agent's own, and its size."""
        if not isinstance(message, Message):
            raise TypeError(f"A status's message must be a Message, not {type(message).__name__}")
        message, size = validated_with_size(message, "message", self._settings.max_json_depth)
        if not message.parts:
            raise ValueError("A message needs at least one part")
        return self._as_the_agents(message), size

    def _as_the_agents(self, message: Message) -> Message:
        if message.role is Role.USER:  # The caller's own message, if it is sent back, must not repeat its id.
            message.message_id = ""
        message.message_id = message.message_id or new_id()
        message.role = Role.AGENT
        message.task_id, message.context_id = self.task.id, self.task.context_id
        return message

    def _keep_state(self) -> None:
        self.work.state = stored_state(self.state, self._settings.max_json_depth)
