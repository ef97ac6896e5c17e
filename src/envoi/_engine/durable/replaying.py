"""Dropping the output of a replay that its task has already. There is no I/O here.

A checkpoint is taken when every branch waits in a durable call, so it lies just before some outcome is handed to the
handler. Until a replay is handed that outcome, it only repeats itself, and its updates are dropped. That holds even if
a deploy has changed them.

A deploy may also have removed that very call, so the updates are counted too. Those beyond the count at the checkpoint
are held back. If the replay ends or pauses without having reached the checkpoint, they were new after all.
"""

from collections.abc import Callable
from functools import partial

from ..._protocol.content import Artifact, Message
from ..._protocol.ids_and_times import new_id
from ..._stores.work import Run, Shown, Work
from ..branches import NoDurableCalls, scope
from ..output import Output
from .records import CallRecord


class ReplayedOutput:
    """Stands in for an `Output`, which describes the first three methods."""

    def __init__(self, output: Output, work: Work, *, is_replay: bool) -> None:
        assert work.run is not None
        self.from_steps = 0  # How many updates steps have made. A replay does not make those again.
        self._output = output
        self._work = work
        self._shown: Shown | None = None  # Until the replay has passed it.
        self._held: list[Callable[[], object]] = []
        if is_replay:
            self._begin_replay(work.run)

    @property
    def is_muted(self) -> bool:
        """Whether the handler is still before the checkpoint."""
        return self._shown is not None

    @property
    def seeks_checkpoint(self) -> bool:
        """Whether the output is muted until the handler is handed a certain outcome."""
        return self._shown is not None and self._shown.before is not None

    def text(self, text: str, size: int, last: bool) -> None:
        if not self._withholds(self._output.text, text, size, last):
            self._output.text(text, size, last)

    def artifact(self, artifact: Artifact, size: int, append: bool, last_chunk: bool, draft: bool) -> str:
        if isinstance(scope.get(), NoDurableCalls) and not (artifact.artifact_id or append):
            artifact.artifact_id = new_id()  # The counted ids must come out the same without it.
        self._output.give_id(artifact, append)
        if not self._withholds(self._output.artifact, artifact, size, append, last_chunk, draft):
            self._output.artifact(artifact, size, append, last_chunk, draft)
        return artifact.artifact_id

    def note(self, message: Message | None, size: int) -> None:
        if not self._withholds(self._output.note, message, size):
            self._output.note(message, size)

    def needs_quiet(self, record: CallRecord, position: int) -> bool:
        """Whether busy branches must first come to rest, as they had when the checkpoint was taken."""
        return self._shown is not None and self._shown.was_quiet and self._is_beyond(record, position)

    def reach(self, record: CallRecord, position: int) -> None:
        """Note that the handler is handed this outcome, which may take the replay past its checkpoint."""
        if self._shown is None or self._shown.before is None or record.is_added:
            return
        self._held.clear()
        if self._is_beyond(record, position):
            self._output.updates = self._shown.updates
            self._unmute()
        else:
            self._output.updates = record.updates

    def catch_up(self) -> bool:
        """Show what is held, since the run ends or pauses. False if it is still short of the checkpoint's count."""
        if self._shown is not None and self._output.updates >= self._shown.updates:
            held, self._held = self._held, []
            self._output.updates -= len(held)
            self._unmute()
            for update in held:
                update()
        return self._shown is None

    def _begin_replay(self, run: Run) -> None:
        output = self._output
        output.turn, output.artifacts, output.last_artifact = run.turn, run.artifacts, run.last_artifact
        if run.shown.updates or run.shown.before is not None:
            self._shown = run.shown

    def _is_beyond(self, record: CallRecord, position: int) -> bool:
        before = self._shown.before if self._shown else None
        return before is not None and position >= before and not record.is_added

    def _withholds(self, update: Callable[..., object], *args: object) -> bool:
        """Count an update, and return whether it is dropped or held back."""
        output, shown = self._output, self._shown
        if isinstance(scope.get(), NoDurableCalls):
            self.from_steps += 1
            output.updates -= 1
            return False
        if shown is None:
            return False
        output.updates += 1
        if output.updates > shown.updates:
            self._held.append(partial(update, *args))
        elif output.updates == shown.updates and shown.before is None:
            self._unmute()
        return True

    def _unmute(self) -> None:
        self._shown = None
        # If a deploy has removed an artifact, a later one must not be given an id that is in use.
        self._output.artifacts = max(self._output.artifacts, self._work.artifacts)
