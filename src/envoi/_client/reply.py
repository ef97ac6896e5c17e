"""What a caller gets back: a Reply for a whole turn, and an Update for each event.

`Reply._apply` folds events into the task, and works out which text is new with each. Three things make that hard:

- Output comes as chunks, as whole artifacts and as snapshots of the task, in any mixture. So the reply keeps the text
  that it has shown of each artifact, and compares whole ones with that. If they disagree, the agent has rolled its
  output back, and the Update says `replaced`.
- The protocol does not say which turn made an artifact. So the reply to an answer keeps the task as it was `_before`,
  and leaves out what that had.
- Agents put their answer in different places. Artifacts count first, then the message that closes the turn, and then
  whatever the agent has said along the way.
"""

from collections.abc import Collection
from typing import Any, NamedTuple, Self, TypeVar, overload

from .._protocol.answers import artifact_text, as_one_message, gap_between, last_turn_messages, message_text
from .._protocol.content import Artifact, Message, Part, Role, data_in, files_in
from .._protocol.errors import A2AError, TaskFailedError, quoted
from .._protocol.files import equal_but_for_addresses
from .._protocol.machine import LiveTask, copy_task
from .._protocol.protojson import parse, screen_json
from .._protocol.questions import schema_in
from .._protocol.tasks import (
    ENDS_TURN,
    TERMINAL,
    Event,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
    state_label,
)
from .._protocol.typed import MismatchError, shape_of
from .invocation import mark_from_client

T = TypeVar("T")
# Each item is the id of an artifact, and text that is new in it.
_NewText = list[tuple[str, str]]


class Reply:
    """The outcome of one turn: an answer, a question or a failure.

    The output of the task's earlier turns is left out, but is still in `task`.
    """

    def __init__(
        self,
        before: Task | None = None,
        old_question: TaskStatus | None = None,
        closes_at: Collection[TaskState] = ENDS_TURN,
    ) -> None:
        self._before = before
        # This turn answers that question, but a server may still show it for a while.
        self._old_question = old_question
        self._closes_at = closes_at  # Only these states give the reply a closing message.
        self._earlier_artifacts = {artifact.artifact_id: artifact for artifact in before.artifacts} if before else {}
        self._live: LiveTask | None = None
        self._message: Message | None = None
        self._shown: dict[str, list[str]] = {}  # This turn's text, by artifact.
        self._pieces: list[str] = []  # The same text, in the order of its arrival.
        self._last_shown = ("", "")  # The artifact that the latest piece is from, and that piece.
        self._has_text = False  # An artifact has had text in this turn.
        self._has_ended = False
        self._notes: list[Message] = []  # What the agent has said while working, in case that is all that it says.

    def __repr__(self) -> str:
        return f"<envoi.Reply {state_label(self.state)} {self.text[:60]!r}>"

    @property
    def task(self) -> Task | None:
        """The task, or None if the agent answered with a bare message."""
        return self._live.task if self._live else None

    @property
    def state(self) -> TaskState:
        """The task's state. A bare message counts as completed."""
        return self._live.task.status.state if self._live else TaskState.COMPLETED

    @property
    def message(self) -> Message | None:
        """The bare message, or the one that closed the turn, such as a question.

        If a task completes with no artifact and no such message, it is what the agent said during the turn.
        """
        return self._message

    @property
    def text(self) -> str:
        """This turn's artifact text or, if there is none, the text of `message`. A model's thoughts are left out."""
        if len(self._pieces) != 1:
            self._pieces = ["".join(self._pieces)]
        return self._pieces[0]

    @property
    def data(self) -> Any:
        """The value of this turn's last data part, or None."""
        return data_in(self._attachments())

    @property
    def files(self) -> list[Part]:
        """This turn's file parts, whether they hold bytes or a URL."""
        return files_in(self._attachments())

    @property
    def schema(self) -> dict[str, Any] | None:
        """The JSON Schema of the answer, if the task waits for input and its question has one."""
        return schema_in(self._message) if self.state.is_interrupted else None

    @overload
    def parse(self, type: type[T]) -> T: ...

    @overload
    def parse(self, type: Any) -> Any: ...

    def parse(self, type: Any) -> Any:
        """Read this turn's last data part or, if it has none, its text, as a value of a type.

        Args:
            type: A dataclass, a msgspec or Pydantic class, or any other type that a skill may take.

        Raises:
            TaskFailedError: The task failed, was rejected or was canceled.
            ValueError: The task has not completed yet, or its answer does not fit.
        """
        if self.raise_for_state().state is not TaskState.COMPLETED:
            said = f": {quoted(self.text)}" if self.text else ""
            raise ValueError(f"There is nothing to parse yet, since the task is {state_label(self.state)}{said}")
        shape = shape_of(type)
        try:
            return shape.convert(self._value_to_parse(as_text=type is str), lax=True)
        except (MismatchError, A2AError) as error:
            raise ValueError(f"The reply does not fit {getattr(type, '__name__', type)}: {error}") from None

    def raise_for_state(self) -> Self:
        """Raise TaskFailedError if the task failed, was rejected or was canceled. Otherwise return this reply."""
        if self.task is not None and self.state in TERMINAL and self.state is not TaskState.COMPLETED:
            said = f": {self._message.text}" if self._message and self._message.text else ""
            details = {"taskId": self.task.id, "state": self.state.value}
            raise mark_from_client(
                TaskFailedError(f"Task {self.task.id} ended as {state_label(self.state)}{said}", details)
            )
        return self

    @classmethod
    def _from_record(cls, before: Task | None, task: Task | None, message: Message | None, text: str) -> Self:
        """Rebuild a reply that `ctx.call` has recorded when its turn had ended."""
        reply = cls(before)
        reply._live = None if task is None else LiveTask(task)
        reply._message = message
        reply._pieces = [text]
        reply._has_ended = True
        return reply

    def _value_to_parse(self, *, as_text: bool) -> Any:
        if as_text:
            return self.text or self.data or ""
        if any(part.kind == "data" for part in self._attachments()):
            return self.data
        if self.text.lstrip().startswith(("{", "[")):
            return parse(screen_json(self.text.encode()))
        return self.text or None  # A function that returns None leaves no content.

    def _attachments(self) -> list[Part]:
        """Return the parts that may be this turn's files and data."""
        parts = list(self._message.parts) if self._message else []
        for artifact in self._live.task.artifacts if self._live else ():
            parts += self._output_of(artifact).others
        return parts

    def _output_of(self, artifact: Artifact) -> "_Output":
        """Return what this turn has put into an artifact."""
        now = _Output.of(artifact)
        earlier = self._earlier_artifacts.get(artifact.artifact_id)
        if earlier is None:
            return now
        old = _Output.of(earlier)
        if now.text.startswith(old.text) and _starts_with(now.others, old.others):
            return _Output(now.text[len(old.text) :], now.others[len(old.others) :])
        return now

    def _apply(self, event: Event, *, is_note: bool = False) -> "Update":
        """Fold an event into the reply.

        `is_note` says that a message, or a working status's message, is not the answer unless nothing better comes.
        """
        new_text: _NewText = []
        replaced = False
        if isinstance(event, TaskArtifactUpdateEvent):
            artifact_id = event.artifact.artifact_id
            if event.append and self._has_text and artifact_id == self._last_shown[0]:
                # This is the fast path, for one more chunk of the same artifact. Nearly all events of a stream are
                # that.
                self._task_for(event).apply(event)
                if text := artifact_text(event.artifact.parts):
                    self._shown[artifact_id].append(text)
                    self._pieces.append(text)
                    self._last_shown = artifact_id, text
                return Update(event, text, False, self)
            new_text, replaced = self._apply_artifact(event)
        elif isinstance(event, TaskStatusUpdateEvent):
            self._task_for(event).apply(event)
            # An update is always new, even if it looks the same as the old question for lack of a timestamp.
            if event.status.timestamp is None:
                self._old_question = None
            if is_note and event.status.message is not None and event.status.state not in ENDS_TURN:
                self._keep_note(event.status.message)
        elif isinstance(event, Task):
            new_text, replaced = self._apply_snapshot(event)
        elif is_note:
            self._keep_note(event)
            return Update(event, "", False, self)
        if replaced:
            new_text = self._start_over()
        text = self._join(new_text)
        self._has_text = self._has_text or bool(text)
        if isinstance(event, Message):
            text += self._apply_message(event)
        elif not isinstance(event, TaskArtifactUpdateEvent):
            text += self._apply_status(event.status)
        if text:
            self._pieces.append(text)
        return Update(event, text, replaced, self)

    def _join(self, new_text: _NewText) -> str:
        """Join new text. Where it passes from one artifact to another, the two are kept apart."""
        pieces = []
        for artifact_id, text in new_text:
            if text:
                last_id, last_text = self._last_shown
                pieces.append(text if artifact_id == last_id else gap_between(last_text, text) + text)
                self._last_shown = artifact_id, text
        return "".join(pieces)

    def _keep_note(self, message: Message) -> None:
        if not self._shown and message.role is not Role.USER:
            self._notes.append(message)

    def _task_for(self, event: TaskStatusUpdateEvent | TaskArtifactUpdateEvent) -> LiveTask:
        """Return the task to apply an update to. Some servers open a stream with an update, so it may be made here."""
        if self._live is None:
            task = copy_task(self._before) if self._before else Task(id=event.task_id, status=TaskStatus())
            task.context_id = event.context_id or task.context_id
            task.status = TaskStatus.working()
            self._live = LiveTask(task)
        return self._live

    def _apply_artifact(self, event: TaskArtifactUpdateEvent) -> tuple[_NewText, bool]:
        """Return the text that is new, and whether earlier output was replaced."""
        live = self._task_for(event)
        artifact_id = event.artifact.artifact_id
        known = live.artifact(artifact_id)
        if event.append or known is None:
            live.apply(event)
            text = artifact_text(event.artifact.parts)
            self._shown.setdefault(artifact_id, []).append(text)
            return [(artifact_id, text)], False
        old_attachments = self._output_of(known).others
        if artifact_id not in self._shown:
            self._earlier_artifacts.pop(artifact_id, None)  # It is made afresh, so all of it is this turn's.
        live.apply(event)
        text, is_text_replaced = self._compare_with_shown(event.artifact)
        keeps_attachments = _starts_with(self._output_of(event.artifact).others, old_attachments)
        return [(artifact_id, text)], is_text_replaced or not keeps_attachments

    def _apply_snapshot(self, task: Task) -> tuple[_NewText, bool]:
        """The same for a whole task."""
        self._live = live = LiveTask(copy_task(task))
        new_text = []
        replaced = False
        for artifact in task.artifacts:
            text, is_replaced = self._compare_with_shown(artifact)
            new_text.append((artifact.artifact_id, text))
            replaced = replaced or is_replaced
        has_lost_any = any(live.artifact(shown_id) is None and any(texts) for shown_id, texts in self._shown.items())
        return new_text, replaced or has_lost_any

    def _compare_with_shown(self, artifact: Artifact) -> tuple[str, bool]:
        """Return what a whole artifact adds to the text that was shown, and whether it contradicts that text."""
        text, others = self._output_of(artifact)
        shown = "".join(self._shown.get(artifact.artifact_id, ()))
        if text or others or shown:
            self._shown[artifact.artifact_id] = [text]
        return text[len(shown) :], not text.startswith(shown)

    def _start_over(self) -> _NewText:
        """Forget the text that was shown, and return all that now stands in its place."""
        assert self._live is not None
        self._shown = {
            artifact.artifact_id: [self._output_of(artifact).text]
            for artifact in self._live.task.artifacts
            if artifact.artifact_id in self._shown
        }
        self._pieces = []
        self._has_text = False
        self._last_shown = ("", "")
        return [(artifact_id, text) for artifact_id, (text,) in self._shown.items()]

    def _apply_status(self, status: TaskStatus) -> str:
        """Return the text that a status adds, which only one that closes the turn can."""
        if equal_but_for_addresses(status, self._old_question):
            return ""
        self._old_question = None
        if status.state in self._closes_at and status.state in ENDS_TURN:
            has_message = status.message is not None and bool(status.message.parts)
            return self._close(status.message if has_message else self._fallback_message(status))
        if self._has_ended:  # A subscription has gone on into another turn.
            self._has_ended = False
            self._message = None
            self._has_text = False
            self._notes = []
            self._last_shown = ("", "")
        return ""

    def _fallback_message(self, status: TaskStatus) -> Message | None:
        """Return what stands for a missing closing message. Some servers answer only along the way."""
        assert self._live is not None
        history = self._live.task.history
        # Agno's history holds nothing but the outcome. Elsewhere it may hold progress notes, which are no outcome if
        # the task has output, or has not completed.
        is_only_outcome = bool(history) and all(each.role is Role.AGENT for each in history)
        has_output = any(not self._output_of(artifact).is_empty for artifact in self._live.task.artifacts)
        completed_without_output = status.state is TaskState.COMPLETED and not has_output
        if self._has_text or not (is_only_outcome or completed_without_output):
            return status.message
        earlier = self._before.history if self._before else []
        said = [
            each for each in last_turn_messages(history) if not any(_is_same_message(each, other) for other in earlier)
        ]
        known = {each.message_id for each in said}
        said += [each for each in self._notes if each.message_id not in known]
        return as_one_message(said) or status.message

    def _apply_message(self, message: Message) -> str:
        """Return the text that a message adds.

        Some servers stream several messages and no task. Each has the text so far, or else the next piece.
        """
        if self._live is not None or self._message is None:
            pieces = [each for each in self._notes if each.message_id and each.message_id == message.message_id]
            return self._close(as_one_message([*pieces, message]) if pieces else message)
        self._message = message
        return message_text(message).removeprefix(self.text)

    def _is_newer_than(self, task: Task) -> bool:
        """Whether a snapshot lacks text that was shown. Some servers store an event only after they have sent it."""
        if task.status.state in ENDS_TURN:
            return False
        stored = {artifact.artifact_id: self._output_of(artifact).text for artifact in task.artifacts}
        pairs = ((stored.get(artifact_id, ""), "".join(texts)) for artifact_id, texts in self._shown.items())
        return any(text != shown and shown.startswith(text) for text, shown in pairs)

    def _is_older_than(self, task: Task) -> bool:
        """Whether a snapshot has a state or text that this reply has not been sent."""
        if self.task is None or task.status.state is not self.state:
            return True
        return _length_of_text(task) > _length_of_text(self.task)

    def _close(self, message: Message | None) -> str:
        """End the turn with this message, and return its text if that is the answer."""
        is_repeat = self._has_ended and equal_but_for_addresses(message, self._message)
        self._has_ended = True
        self._message = message
        if is_repeat or self._has_text or message is None:
            return ""
        return message_text(message)


class Update:
    """One event of a stream.

    Attributes:
        event: The Task, Message, TaskStatusUpdateEvent or TaskArtifactUpdateEvent that arrived.
        text: The output that is new with it. A stream's texts add up to its reply's `text`.
        replaced: Output already shown was rolled back. Discard it: `text` is all that stands.
        reply: The turn so far. Like `task`, it goes on changing as the stream does.
    """

    __slots__ = ("event", "replaced", "reply", "text")

    def __init__(self, event: Event, text: str, replaced: bool, reply: Reply) -> None:
        self.event = event
        self.text = text
        self.replaced = replaced
        self.reply = reply

    def __repr__(self) -> str:
        return f"<envoi.Update {type(self.event).__name__} {self.text[:60]!r}>"

    @property
    def task(self) -> Task | None:
        """The task so far. It is live, not a copy."""
        return self.reply.task


def _is_same_message(one: Message, other: Message) -> bool:
    return one.message_id == other.message_id and equal_but_for_addresses(one, other)


def _length_of_text(task: Task) -> int:
    return sum(len(artifact.text) for artifact in task.artifacts)


def _starts_with(parts: list[Part], start: list[Part]) -> bool:
    return equal_but_for_addresses(parts[: len(start)], start)


class _Output(NamedTuple):
    """An artifact's content, as its text and its other parts."""

    text: str
    others: list[Part]

    @classmethod
    def of(cls, artifact: Artifact) -> "_Output":
        return cls(artifact_text(artifact.parts), [part for part in artifact.parts if part.text is None])

    @property
    def is_empty(self) -> bool:
        return not self.text and not self.others
