"""What a handler adds to its task while it works: text, artifacts and notes."""

from collections.abc import Callable
from pathlib import Path

from .._protocol.content import Artifact, Message, Part
from .._protocol.drafts import DRAFT
from .._protocol.errors import A2AError, quoted
from .._protocol.events import write_more_text
from .._protocol.files import too_large_message
from .._protocol.tasks import TaskArtifactUpdateEvent, TaskState, TaskStatus
from .._stores.work import Work
from .log import TaskLog

# What an artifact costs beyond its content, so that the output limit also ends a flood of tiny ones.
_EVENT_BYTES = 64


class Output:
    """Applies a handler's text, artifacts and notes to its task, and keeps them within `max_output_bytes`.

    It is given only what has been checked. Each `size` is in bytes.
    """

    def __init__(self, log: TaskLog, work: Work, max_bytes: int) -> None:
        self.updates = 0  # Since the handler was called.
        self.turn = log.head.turn  # For the ids that are made up here.
        self.artifacts = work.artifacts  # How many of those there are.
        self.last_artifact = work.last_artifact
        self.on_new_artifact: Callable[[], None] | None = None
        self._log = log
        self._max_bytes = max_bytes
        self._size = log.task_bytes
        self._text_id = f"text-{self.turn}.{work.reruns}" if work.reruns else f"text-{self.turn}"
        self._text_is_open = log.live.artifact(self._text_id) is not None

    def text(self, text: str, size: int, last: bool) -> None:
        """Extend the turn's text."""
        self.count(size)
        self.updates += 1
        self._add_text(self._text_id, text, last)
        self._text_is_open = not last

    def more_text(self, text: str, size: int, artifact_id: str) -> str:
        """A quicker `artifact` that appends plain text, and is no last chunk. There must be a `last_artifact`."""
        self.count(size)
        self.updates += 1
        self.last_artifact = artifact_id or self.last_artifact
        self._add_text(self.last_artifact, text, False)
        return self.last_artifact

    def artifact(self, artifact: Artifact, size: int, append: bool, last_chunk: bool, draft: bool) -> str:
        """Add, replace or extend an artifact, and return its id."""
        self.count(size)
        self.updates += 1
        self.give_id(artifact, append)
        self._add(artifact, append, last_chunk, draft)
        return artifact.artifact_id

    def note(self, message: Message | None, size: int) -> None:
        """Say what the agent is working on."""
        self.updates += 1
        if message is not None:
            self.count(size)
        if message is not None or self._log.live.task.status.message is not None:  # Otherwise it says nothing new.
            self._log.set_status(TaskStatus(state=TaskState.WORKING, message=message))

    def close_text(self) -> None:
        """Give the turn's text its last chunk if it has had none, since some clients show an artifact only then."""
        if self._text_is_open:
            self._text_is_open = False
            self._add_text(self._text_id, "", True)

    def give_id(self, artifact: Artifact, append: bool) -> None:
        """Give the artifact an id if it has none.

        An id is counted, not random, so that a rerun replaces what the attempt before it made.
        """
        name = artifact.artifact_id or (self.last_artifact if append else "")
        if not name:
            self.artifacts += 1
            name = f"artifact-{self.turn}-{self.artifacts}"
        self.last_artifact = artifact.artifact_id = name

    def count(self, size: int) -> None:
        """Raise if so much more would take the task beyond its limit."""
        self._size += size + _EVENT_BYTES
        self._log.unsent_bytes += size + _EVENT_BYTES
        if self._size > self._max_bytes:
            raise A2AError(
                f"The task and this turn's updates came to more than {self._max_bytes} bytes (max_output_bytes)"
            )

    def check_file(self, path: Path) -> None:
        """Raise if the file could never be in a task."""
        size, limit = path.stat().st_size, self._max_bytes * 3 / 4
        if size > limit:
            why = too_large_message(f"The inline file {quoted(path.name)}", size, limit, "max_output_bytes")
            raise A2AError(f"{why}. Save it with ctx.save_file.")

    def _add_text(self, artifact_id: str, text: str, last: bool) -> None:
        log = self._log
        if not last and log.live.add_text(artifact_id, text):
            log.append(write_more_text(log.head.id, log.head.context_id, artifact_id, text))
        else:
            self._add(Artifact(artifact_id=artifact_id, parts=[Part(text=text)]), True, last, False)

    def _add(self, artifact: Artifact, append: bool, last_chunk: bool, draft: bool) -> None:
        log = self._log
        # Some clients drop a chunk that has nothing to be appended to.
        append = append and log.live.artifact(artifact.artifact_id) is not None
        if not append and self.on_new_artifact is not None:
            self.on_new_artifact()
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
