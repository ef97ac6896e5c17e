"""What a caller gets back: a Reply for a whole turn, and an Update for each event."""

from collections.abc import Collection
from typing import Any, Self, TypeVar, overload

from .._protocol.answers import as_one_message, gap_between, said_in_last_turn, text_of, words_of
from .._protocol.content import Artifact, Message, Part, Role, data_in, files_in
from .._protocol.errors import A2AError, TaskFailedError, quoted
from .._protocol.files import is_same
from .._protocol.machine import LiveTask, detached
from .._protocol.protojson import parse, screened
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
    in_words,
)
from .._protocol.typed import MismatchError, shape_of

T = TypeVar("T")
# Text that is new, with the id of the artifact that it is from.
_News = list[tuple[str, str]]


class Reply:
    """The outcome of one turn. Output of the task's earlier turns is left out, but is still in `task`."""

    def __init__(
        self, before: Task | None = None, stale: TaskStatus | None = None, closes_at: Collection[TaskState] = ENDS_TURN
    ) -> None:
        self._before = before
        self._stale = stale  # the question that this turn answers, which a server may still show for a while
        self._closes_at = closes_at
        self._earlier = {artifact.artifact_id: artifact for artifact in before.artifacts} if before else {}
        self._live: LiveTask | None = None
        self._message: Message | None = None
        self._shown: dict[str, list[str]] = {}  # this turn's text, by artifact
        self._pieces: list[str] = []  # and in the order of arrival
        self._last_shown = ("", "")  # the artifact that the latest piece is from, and that piece
        self._has_text = False
        self._ended = False
        self._notes: list[Message] = []  # what the agent has said while working, in case that is all that it says

    def __repr__(self) -> str:
        return f"<envoi.Reply {in_words(self.state)} {self.text[:60]!r}>"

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
        """This turn's last data part or, if it has none, its text, as a dataclass or any type that a skill may take.

        It raises TaskFailedError as `raise_for_state` does, and ValueError if the task has not completed yet or its
        answer does not fit.
        """
        if self.raise_for_state().state is not TaskState.COMPLETED:
            said = f": {quoted(self.text)}" if self.text else ""
            raise ValueError(f"There is nothing to parse yet, since the task is {in_words(self.state)}{said}")
        shape = shape_of(type)
        try:
            if type is not str and any(part.kind == "data" for part in self._attachments()):
                return shape.convert(self.data, lax=True)
            if type is not str and self.text.lstrip().startswith(("{", "[")):
                return shape.convert(parse(screened(self.text.encode())), lax=True)
            has_nothing = type is not str and not self.text  # A function that returns None leaves no content.
            return shape.convert(None if has_nothing else self.text or self.data or "", lax=True)
        except (MismatchError, A2AError) as error:
            raise ValueError(f"The reply does not fit {getattr(type, '__name__', type)}: {error}") from None

    def raise_for_state(self) -> Self:
        """Raise TaskFailedError if the task failed, was rejected or was canceled."""
        if self.task is not None and self.state in TERMINAL and self.state is not TaskState.COMPLETED:
            said = f": {self._message.text}" if self._message and self._message.text else ""
            details = {"taskId": self.task.id, "state": self.state.value}
            error = TaskFailedError(f"Task {self.task.id} ended as {in_words(self.state)}{said}", details)
            error._from_client = True
            raise error
        return self

    @classmethod
    def _restored(cls, before: Task | None, task: Task | None, message: Message | None, text: str) -> Self:
        """One that was recorded when its turn had ended."""
        reply = cls(before)
        reply._live = None if task is None else LiveTask(task)
        reply._message, reply._pieces, reply._ended = message, [text], True
        return reply

    def _attachments(self) -> list[Part]:
        parts = list(self._message.parts) if self._message else []
        for artifact in self._live.task.artifacts if self._live else ():
            parts += self._own(artifact)[1]
        return parts

    def _own(self, artifact: Artifact) -> tuple[str, list[Part]]:
        """The text and the other parts that this turn has put into an artifact."""
        text, others = _split(artifact)
        if (earlier := self._earlier.get(artifact.artifact_id)) is not None:
            old_text, old_others = _split(earlier)
            if text.startswith(old_text) and is_same(others[: len(old_others)], old_others):
                return text[len(old_text) :], others[len(old_others) :]
        return text, others

    def _take(self, event: Event, *, is_note: bool = False) -> "Update":
        """A Message that `is_note` came in the middle of a task. So may a status, whose message is then kept."""
        news: _News = []
        replaced = False
        if isinstance(event, TaskArtifactUpdateEvent):
            artifact_id = event.artifact.artifact_id
            if event.append and self._has_text and artifact_id == self._last_shown[0]:
                # One more chunk, as nearly all events of a long stream are.
                self._following(event).apply(event)
                if text := text_of(event.artifact.parts):
                    self._shown[artifact_id].append(text)
                    self._pieces.append(text)
                    self._last_shown = artifact_id, text
                return Update(event, text, False, self)
            news, replaced = self._take_artifact(event)
        elif isinstance(event, TaskStatusUpdateEvent):
            self._following(event).apply(event)
            if event.status.timestamp is None:  # then only a snapshot can be told to be old
                self._stale = None
            if is_note and event.status.message is not None and event.status.state not in ENDS_TURN:
                self._note(event.status.message)
        elif isinstance(event, Task):
            news, replaced = self._take_snapshot(event)
        elif is_note:
            self._note(event)
            return Update(event, "", False, self)
        text = self._joined(self._start_over() if replaced else news)
        self._has_text = self._has_text or bool(text)
        if isinstance(event, Message):
            text += self._take_message(event)
        elif not isinstance(event, TaskArtifactUpdateEvent):
            text += self._take_status(event.status)
        if text:
            self._pieces.append(text)
        return Update(event, text, replaced, self)

    def _joined(self, news: _News) -> str:
        """Where the text passes from one artifact to another, the two are kept apart."""
        pieces = []
        for artifact_id, text in news:
            if text:
                last_id, last_text = self._last_shown
                pieces.append(text if artifact_id == last_id else gap_between(last_text, text) + text)
                self._last_shown = artifact_id, text
        return "".join(pieces)

    def _note(self, message: Message) -> None:
        if not self._shown and message.role is not Role.USER:
            self._notes.append(message)

    def _following(self, event: TaskStatusUpdateEvent | TaskArtifactUpdateEvent) -> LiveTask:
        if self._live is None:  # some servers open a stream with a change instead of the task
            task = detached(self._before) if self._before else Task(id=event.task_id, status=TaskStatus())
            task.context_id, task.status = event.context_id or task.context_id, TaskStatus.working()
            self._live = LiveTask(task)
        return self._live

    def _take_artifact(self, event: TaskArtifactUpdateEvent) -> tuple[_News, bool]:
        live, artifact_id = self._following(event), event.artifact.artifact_id
        known = live.artifact(artifact_id)
        if event.append or known is None:
            live.apply(event)
            text = text_of(event.artifact.parts)
            self._shown.setdefault(artifact_id, []).append(text)
            return [(artifact_id, text)], False
        withdrawn = self._own(known)[1]
        if artifact_id not in self._shown:
            self._earlier.pop(artifact_id, None)  # made afresh, so all of it is this turn's
        live.apply(event)
        text, replaced = self._growth(event.artifact)
        return [(artifact_id, text)], replaced or not is_same(self._own(event.artifact)[1][: len(withdrawn)], withdrawn)

    def _take_snapshot(self, task: Task) -> tuple[_News, bool]:
        self._live = live = LiveTask(detached(task))
        growth = [self._growth(artifact) for artifact in task.artifacts]
        gone = any(live.artifact(each) is None and any(texts) for each, texts in self._shown.items())
        news = [(artifact.artifact_id, text) for artifact, (text, _) in zip(task.artifacts, growth, strict=True)]
        return news, gone or any(replaced for _, replaced in growth)

    def _growth(self, artifact: Artifact) -> tuple[str, bool]:
        """What an artifact, given whole, adds to what was shown, and whether it contradicts that."""
        text, others = self._own(artifact)
        shown = "".join(self._shown.get(artifact.artifact_id, ()))
        if text or others or shown:
            self._shown[artifact.artifact_id] = [text]
        return text[len(shown) :], not text.startswith(shown)

    def _start_over(self) -> _News:
        assert self._live is not None
        self._shown = {
            artifact.artifact_id: [self._own(artifact)[0]]
            for artifact in self._live.task.artifacts
            if artifact.artifact_id in self._shown
        }
        self._pieces, self._has_text, self._last_shown = [], False, ("", "")
        return [(artifact_id, text) for artifact_id, (text,) in self._shown.items()]

    def _take_status(self, status: TaskStatus) -> str:
        if is_same(status, self._stale):
            return ""
        self._stale = None
        if status.state in self._closes_at and status.state in ENDS_TURN:
            has_message = status.message is not None and bool(status.message.parts)
            return self._close(status.message if has_message else self._said_instead(status))
        if self._ended:  # a subscription has gone on into another turn
            self._ended, self._message, self._has_text = False, None, False
            self._notes = []
            self._last_shown = ("", "")
        return ""

    def _said_instead(self, status: TaskStatus) -> Message | None:
        """What stands for the closing message of a turn that has none. Some servers answer only along the way."""
        assert self._live is not None
        history = self._live.task.history
        # Agno's history holds nothing but the outcome. Elsewhere it may hold progress notes, which are no outcome if
        # the task has output, or has not completed.
        is_only_outcome = bool(history) and all(each.role is Role.AGENT for each in history)
        has_output = any(any(self._own(artifact)) for artifact in self._live.task.artifacts)
        if self._has_text or not (is_only_outcome or (status.state is TaskState.COMPLETED and not has_output)):
            return status.message
        earlier = self._before.history if self._before else []
        said = [
            each for each in said_in_last_turn(history) if not any(_is_same_message(each, other) for other in earlier)
        ]
        known = {each.message_id for each in said}
        said += [each for each in self._notes if each.message_id not in known]
        return as_one_message(said) or status.message

    def _take_message(self, message: Message) -> str:
        """Some servers stream several messages and no task. Each has the text so far, or else the next piece."""
        if self._live is not None or self._message is None:
            pieces = [each for each in self._notes if each.message_id and each.message_id == message.message_id]
            return self._close(as_one_message([*pieces, message]) if pieces else message)
        self._message = message
        return words_of(message).removeprefix(self.text)

    def _is_behind(self, task: Task) -> bool:
        """Whether a snapshot lacks text that was shown. Some servers store an event only after they have sent it."""
        if task.status.state in ENDS_TURN:
            return False
        stored = {each.artifact_id: self._own(each)[0] for each in task.artifacts}
        pairs = ((stored.get(artifact_id, ""), "".join(texts)) for artifact_id, texts in self._shown.items())
        return any(text != shown and shown.startswith(text) for text, shown in pairs)

    def _has_missed_some_of(self, task: Task) -> bool:
        if self.task is None or task.status.state is not self.state:
            return True
        return _length_of_text(task) > _length_of_text(self.task)

    def _close(self, message: Message | None) -> str:
        repeated = self._ended and is_same(message, self._message)
        self._ended, self._message = True, message
        return "" if repeated or self._has_text or message is None else words_of(message)


class Update:
    """One event of a stream.

    Attributes:
        event: The Task, Message, TaskStatusUpdateEvent or TaskArtifactUpdateEvent that arrived.
        text: The output that is new with it.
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
    return one.message_id == other.message_id and is_same(one, other)


def _length_of_text(task: Task) -> int:
    return sum(len(artifact.text) for artifact in task.artifacts)


def _split(artifact: Artifact) -> tuple[str, list[Part]]:
    return text_of(artifact.parts), [part for part in artifact.parts if part.text is None]
