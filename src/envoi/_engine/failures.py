"""How a failure is put to the caller, in the message of a failed status."""

import contextlib
import os
import traceback
from typing import TYPE_CHECKING, Any

import msgspec

from .._agents.errors import FileError, MisuseError
from .._logs import about, logger
from .._protocol.content import Message, Part
from .._protocol.errors import A2AError, VersionNotSupportedError, error_for
from .._protocol.protojson import encode
from .._protocol.tasks import TaskState, TaskStatus
from .._protocol.values import to_json_value
from .._stores.records import Kind

if TYPE_CHECKING:
    from .log import TaskLog

_SUMMARY_CHARACTERS, _TRACEBACK_CHARACTERS = 500, 8000


class StoredError(msgspec.Struct):
    """The body of an entry of the kind ERROR. It is a stored format."""

    summary: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "StoredError":
        """Of a long traceback it keeps the end, which has the cause."""
        summary = traceback.format_exception_only(error)[0].strip()[:_SUMMARY_CHARACTERS]
        story = "".join(traceback.format_exception(error))[-_TRACEBACK_CHARACTERS:]
        return cls(summary.encode(errors="replace").decode(), story.encode(errors="replace").decode())


def notice(text: str, metadata: dict[str, Any] | None = None) -> Message:
    """A failed status's message with this text."""
    return Message(parts=[Part(text=text.encode(errors="replace").decode())], metadata=metadata)


def explain(error: BaseException, log: "TaskLog", max_depth: int) -> Message:
    """An A2AError that the handler raised is for the caller. Anything else is logged and recorded for operators."""
    task = log.live.task
    if isinstance(error, A2AError) and not error._from_client:
        try:
            told = {"error": error._reason, "code": int(error.code), "details": error.details}
            if isinstance(error, VersionNotSupportedError):  # Clients take it to mean that nothing has run.
                told["details"] = {"taskId": task.id, "details": error.details}
            metadata = to_json_value(told, "the error", max_depth - 2)
            return notice(error.message, metadata)
        except Exception as flaw:
            flaw.__cause__ = error
            error = flaw
    reference = os.urandom(6).hex()
    with contextlib.suppress(Exception):  # Neither an odd exception nor a faulty log filter may leave the task working.
        log.add_entry(Kind.ERROR, reference, encode(StoredError.of(error)))
    with contextlib.suppress(Exception):
        logger.error(
            "Task %s failed (reference %s): %r",
            task.id,
            reference,
            error,
            exc_info=error,
            extra=about(task.id, task.context_id),
        )
    return notice(f"{_cause_in(error) or 'The agent failed.'} Reference: {reference}", {"reference": reference})


def _cause_in(error: BaseException) -> str:
    """What is wrong with a file is said outright. So is an author's mistake, which is found while trying things out."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_cause_in, error.exceptions)), "")
    if isinstance(error, FileError):
        return f"{str(error).removesuffix('.')}."
    return str(error) if isinstance(error, MisuseError) else ""


def passed_on(message: Message) -> Message:
    """A handler's own failure notice, which may be another agent's. An error in it was not raised for our caller."""
    if error_in(TaskStatus(state=TaskState.FAILED, message=message)):
        message.metadata = {"cause": message.metadata}
    return message


def error_in(status: TaskStatus) -> A2AError | None:
    """The error that `explain` put into a status. It is read back, so that any process can give it."""
    if status.message is not None and status.state is TaskState.FAILED:
        match status.message.metadata:
            case {"error": str(), "code": int(code), "details": details}:
                return error_for(code, status.message.text, details)
    return None
