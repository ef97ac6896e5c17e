"""What is stored of a durable call, as the body of an entry. The JSON is part of the stored format."""

import traceback
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import msgspec
from msgspec import Raw

from ..._agents.errors import FileError, MisuseError, StepError
from ..._protocol.content import Message
from ..._protocol.errors import A2AError, error_for
from ..._protocol.tasks import Task, TaskStatus
from ..._protocol.values import to_json_value
from ..._stores.records import Entry, Kind
from ..._stores.work import ABSENT
from ..records import decoding

_CALL_NUMBER = "_envoi_call"  # The attribute by which an exception says which call has raised it.
_MESSAGE_CHARACTERS, _TRACEBACK_CHARACTERS = 2000, 8000


class Failure(msgspec.Struct, omit_defaults=True):
    """An outcome that is raised. The first time too it is raised from this, so that every replay sees the same."""

    kind: Literal["step", "misuse", "timeout", "protocol", "file"]
    message: str
    traceback: str = ""
    # These two are for an A2AError.
    error_class: str = ""
    attributes: dict[str, Any] = {}

    @classmethod
    def of(cls, error: BaseException, label: str) -> "Failure":
        """The failure for an exception that the call with this label has raised."""
        story = _storable("".join(traceback.format_exception(error))[-_TRACEBACK_CHARACTERS:])
        if isinstance(error, A2AError):
            return cls("protocol", _storable(error.message), story, _full_name(type(error)), _attributes_of(error))
        if isinstance(error, MisuseError):
            return cls("misuse", _storable(str(error)), story)
        if isinstance(error, FileError):
            return cls("file", _storable(str(error)), story)
        cause = "".join(traceback.format_exception_only(error)).strip()[:_MESSAGE_CHARACTERS]
        return cls("step", _storable(f"{label} failed: {cause}"), story)

    def as_error(self, name: str) -> Exception:
        """What the handler gets from the call of this name."""
        error: Exception
        if self.kind == "protocol":
            error = self._protocol_error()
        elif self.kind == "timeout":
            error = TimeoutError(self.message)
        elif self.kind == "file":
            error = FileError(self.message)
        else:
            error = (MisuseError if self.kind == "misuse" else StepError)(self.message, name)
        if self.traceback:
            error.add_note(self.traceback)
        return error

    def _protocol_error(self) -> A2AError:
        """Rebuild the recorded A2AError.

        A subclass may take any arguments, so its constructor is not called. If the class is gone, the error's code
        decides.
        """
        found = next((each for each in _subclasses(A2AError) if _full_name(each) == self.error_class), None)
        error = error_for(self.attributes["code"], "") if found is None else found.__new__(found)
        A2AError.__init__(error, self.message)
        vars(error).update(self.attributes)
        return error


class Deadline(msgspec.Struct):
    """The progress of a call that waits."""

    deadline: int | None


class ChildProgress(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The progress of a `ctx.call`."""

    agent: str  # As in `Link`.
    message_id: str
    context_id: str
    began: int
    deadline: int | None = None
    task_id: str = ""
    # These two are for an answer to a child's question: its task as it was, and that question.
    before: Task | None = None
    stale: TaskStatus | None = None


class ChildOutcome(msgspec.Struct, omit_defaults=True):
    """The value of a `ctx.call`, from which its Reply is made."""

    before: Task | None
    task: Task | None
    message: Message | None
    text: str


class CallRecord(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A call as it stood at one moment. A call that waits has a record before the one with its outcome."""

    run: int
    number: int  # Calls are counted within their run.
    # These tell it from the others.
    method: str
    name: str
    branch: str = ""
    occurrence: int = 0  # Among those with its method and name in its branch.
    arguments: str = ""  # This and the next are digests.
    surroundings: str = ""
    stream: int = 0  # The number of the stream in whose loop it was made, if that was not recorded yet.
    overlaps: bool = False  # Another call of its name was under way when it began.
    updates: int = 0  # How many the handler had made by then.
    is_added: bool = False  # A deploy has put it before the place that the run had reached.
    began: int = 0  # When its work first began. It ended at the time of the entry that has its outcome.
    tries: int = 1  # How often a step's function was called.
    progress: Raw = ABSENT  # What an unfinished call needs in order to go on, such as its deadline.
    value: Raw = ABSENT
    failure: Failure | None = None
    left_after: float | None = None  # For a stream that its reader left before its end, after how many seconds.

    @property
    def has_outcome(self) -> bool:
        """Whether the call is over."""
        return bool(self.value) or self.failure is not None

    @property
    def label(self) -> str:
        """The call as an error names it."""
        return label_of(self.method, self.name)

    def as_error(self) -> Exception:
        """What the handler gets from a call that has failed."""
        assert self.failure is not None
        error = self.failure.as_error(self.name)
        self.take_blame_for(error)
        return error

    def take_blame_for(self, error: Exception) -> None:
        """Mark the error as this call's. If it ends the task, a retry then makes this call again."""
        setattr(error, _CALL_NUMBER, self.number)


_decode = msgspec.json.Decoder(CallRecord).decode


def records_in(entries: Iterable[Entry]) -> list[CallRecord]:
    """Each call's last record, in the order of those."""
    return [record for record, _ in records_with_entries(entries)]


def records_with_entries(entries: Iterable[Entry]) -> list[tuple[CallRecord, Entry]]:
    """Each call's last record, with its entry. Nothing counts after an outcome, since that may be stored twice."""
    latest: dict[tuple[int, int], tuple[CallRecord, Entry]] = {}
    with decoding():
        for entry in entries:
            if entry.kind is Kind.STEP:
                record = _decode(entry.body)
                call = record.run, record.number
                if call not in latest or not latest[call][0].has_outcome:
                    latest.pop(call, None)
                    latest[call] = record, entry
    return list(latest.values())


def children_in(entries: Iterable[Entry]) -> dict[tuple[int, int], ChildProgress]:
    """The last progress of each `ctx.call`, by its run and number, whether or not it has ended since."""
    with decoding():
        records = [_decode(entry.body) for entry in entries if (entry.kind, entry.name) == (Kind.STEP, "call")]
        return {
            (each.run, each.number): msgspec.json.decode(each.progress, type=ChildProgress)
            for each in records
            if each.progress
        }


def calls_behind(error: BaseException | None) -> list[int]:
    """The numbers of the calls that raised this exception, or one that it was raised from.

    Its context does not count, since that may be a failure which the handler had dealt with.
    """
    found: dict[int, BaseException] = {}
    waiting = [error]
    while waiting:
        each = waiting.pop()
        if each is not None and id(each) not in found:
            found[id(each)] = each
            waiting.append(each.__cause__)
            waiting += each.exceptions if isinstance(each, BaseExceptionGroup) else ()
    return sorted({vars(each)[_CALL_NUMBER] for each in found.values() if _CALL_NUMBER in vars(each)})


def label_of(method: str, name: str) -> str:
    """A call as errors name it. A question's name is only a digest, and `sleep` and `inbox` may have none."""
    return f"ctx.{method}({name!r})" if name and method != "ask" else f"ctx.{method}()"


def _attributes_of(error: A2AError) -> dict[str, Any]:
    attributes: dict[str, Any] = {"code": int(error.code)}
    for name, value in vars(error).items():
        try:
            if name != "message":
                attributes[name] = to_json_value(value, name, 64)
        except (TypeError, ValueError):
            attributes[name] = None
    return attributes


def _subclasses(kind: type[A2AError]) -> Iterator[type[A2AError]]:
    yield kind
    for each in reversed(kind.__subclasses__()):
        yield from _subclasses(each)


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
