"""What a caller gets back: a Reply for a whole turn, and an Update for each event."""

from collections.abc import Collection
from typing import Any, Self

from .._protocol.content import Artifact, Message, Part, data_in, files_in
from .._protocol.errors import TaskFailedError
from .._protocol.machine import LiveTask, detached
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
        self._has_text = False
        self._ended = False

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
        """The bare message, or the one that closed the turn, such as a question. Never a progress note."""
        return self._message

    @property
    def text(self) -> str:
        """This turn's artifact text or, if there is none, the text of `message`."""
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

    def raise_for_state(self) -> Self:
        """Raise TaskFailedError if the task failed, was rejected or was canceled."""
        if self.task is not None and self.state in TERMINAL and self.state is not TaskState.COMPLETED:
            said = f": {self._message.text}" if self._message and self._message.text else ""
            details = {"taskId": self.task.id, "state": self.state.value}
            error = TaskFailedError(f"Task {self.task.id} ended as {in_words(self.state)}{said}", details)
            error._from_client = True
            raise error
        return self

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
            if text.startswith(old_text) and others[: len(old_others)] == old_others:
                return text[len(old_text) :], others[len(old_others) :]
        return text, others

    def _take(self, event: Event) -> "Update":
        text, replaced = "", False
        if isinstance(event, TaskArtifactUpdateEvent):
            if event.append and self._has_text and (shown := self._shown.get(event.artifact.artifact_id)):
                # One more chunk, as nearly all events of a long stream are.
                self._following(event).apply(event)
                shown.append(text := event.artifact.text)
                self._pieces.append(text)
                return Update(event, text, False, self)
            text, replaced = self._take_artifact(event)
        elif isinstance(event, TaskStatusUpdateEvent):
            self._following(event).apply(event)
            if event.status.timestamp is None:  # then only a snapshot can be told to be old
                self._stale = None
        elif isinstance(event, Task):
            text, replaced = self._take_snapshot(event)
        if replaced:
            text = self._start_over()
        self._has_text = self._has_text or bool(text)
        if isinstance(event, Message):
            text += self._take_message(event)
        elif not isinstance(event, TaskArtifactUpdateEvent):
            text += self._take_status(event.status)
        if text:
            self._pieces.append(text)
        return Update(event, text, replaced, self)

    def _following(self, event: TaskStatusUpdateEvent | TaskArtifactUpdateEvent) -> LiveTask:
        if self._live is None:  # some servers open a stream with a change instead of the task
            task = detached(self._before) if self._before else Task(id=event.task_id, status=TaskStatus())
            task.context_id, task.status = event.context_id or task.context_id, TaskStatus.working()
            self._live = LiveTask(task)
        return self._live

    def _take_artifact(self, event: TaskArtifactUpdateEvent) -> tuple[str, bool]:
        live, artifact_id = self._following(event), event.artifact.artifact_id
        known = live.artifact(artifact_id)
        if event.append or known is None:
            live.apply(event)
            text = event.artifact.text
            self._shown.setdefault(artifact_id, []).append(text)
            return text, False
        withdrawn = self._own(known)[1]
        if artifact_id not in self._shown:
            self._earlier.pop(artifact_id, None)  # made afresh, so all of it is this turn's
        live.apply(event)
        text, replaced = self._growth(event.artifact)
        return text, replaced or self._own(event.artifact)[1][: len(withdrawn)] != withdrawn

    def _take_snapshot(self, task: Task) -> tuple[str, bool]:
        self._live = live = LiveTask(detached(task))
        growth = [self._growth(artifact) for artifact in task.artifacts]
        gone = any(live.artifact(each) is None and any(texts) for each, texts in self._shown.items())
        return "".join([text for text, _ in growth]), gone or any(replaced for _, replaced in growth)

    def _growth(self, artifact: Artifact) -> tuple[str, bool]:
        """What an artifact, given whole, adds to what was shown, and whether it contradicts that."""
        text, others = self._own(artifact)
        shown = "".join(self._shown.get(artifact.artifact_id, ()))
        if text or others or shown:
            self._shown[artifact.artifact_id] = [text]
        return text[len(shown) :], not text.startswith(shown)

    def _start_over(self) -> str:
        assert self._live is not None
        self._shown = {
            artifact.artifact_id: [self._own(artifact)[0]]
            for artifact in self._live.task.artifacts
            if artifact.artifact_id in self._shown
        }
        self._pieces, self._has_text = [], False
        return "".join([text for (text,) in self._shown.values()])

    def _take_status(self, status: TaskStatus) -> str:
        if status == self._stale:
            return ""
        self._stale = None
        if status.state in self._closes_at and status.state in ENDS_TURN:
            return self._close(status.message)
        if self._ended:  # a subscription has gone on into another turn
            self._ended, self._message, self._has_text = False, None, False
        return ""

    def _take_message(self, message: Message) -> str:
        """Some servers stream several messages and no task. Each has the text so far, or else the next piece."""
        if self._live is not None or self._message is None:
            return self._close(message)
        self._message = message
        return message.text.removeprefix(self.text)

    def _is_behind(self, task: Task) -> bool:
        """Whether a snapshot lacks text that was shown. Some servers store an event only after they have sent it."""
        if task.status.state in ENDS_TURN:
            return False
        stored = {each.artifact_id: self._own(each)[0] for each in task.artifacts}
        pairs = ((stored.get(artifact_id, ""), "".join(texts)) for artifact_id, texts in self._shown.items())
        return any(text != shown and shown.startswith(text) for text, shown in pairs)

    def _close(self, message: Message | None) -> str:
        repeated = self._ended and message == self._message
        self._ended, self._message = True, message
        return "" if repeated or self._has_text or message is None else message.text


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


def _split(artifact: Artifact) -> tuple[str, list[Part]]:
    return artifact.text, [part for part in artifact.parts if part.text is None]
