"""How a failure is put to the caller, in the message of a failed status.

An A2AError that the handler raises is meant for the caller. It goes into that message's metadata, from which `error_in`
reads it back. Any other exception may hold secrets. So the caller gets only a random reference, under which operators
find the traceback in the log and in the task's record.
"""

import contextlib
import os
import traceback
from typing import TYPE_CHECKING, Any

import msgspec

from .._agents.errors import FileError, MisuseError
from .._logs import logger, task_extra
from .._protocol.content import Message, Part
from .._protocol.errors import A2AError, VersionNotSupportedError, error_for
from .._protocol.protojson import encode
from .._protocol.tasks import TaskState, TaskStatus
from .._protocol.values import to_json_value
from .._stores.records import Kind

if TYPE_CHECKING:
    from .log import TaskLog

_SUMMARY_CHARACTERS = 500
_TRACEBACK_CHARACTERS = 8000


class StoredError(msgspec.Struct):
    """The body of an entry of the kind ERROR. It is a stored format."""

    summary: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "StoredError":
        """The entry for an exception. Of a long traceback it keeps the end, which has the cause."""
        summary = traceback.format_exception_only(error)[0].strip()[:_SUMMARY_CHARACTERS]
        full = "".join(traceback.format_exception(error))[-_TRACEBACK_CHARACTERS:]
        return cls(_valid_unicode(summary), _valid_unicode(full))


def notice(text: str, metadata: dict[str, Any] | None = None) -> Message:
    """A failed status's message with this text."""
    return Message(parts=[Part(text=_valid_unicode(text))], metadata=metadata)


def explain(error: BaseException, log: "TaskLog", max_depth: int) -> Message:
    """The failed status's message for an exception that a handler has raised.

    Unless that is the handler's own A2AError, this also logs it and adds it to the task's record.
    """
    task = log.live.task
    if isinstance(error, A2AError) and not error._from_client:
        try:
            fields = {"error": error._reason, "code": int(error.code), "details": error.details}
            if isinstance(error, VersionNotSupportedError):  # Clients take it to mean that nothing has run.
                fields["details"] = {"taskId": task.id, "details": error.details}
            metadata = to_json_value(fields, "the error", max_depth - 2)
            return notice(error.message, metadata)
        except Exception as encoding_error:  # Its details may not be JSON. It is then treated as any other error.
            encoding_error.__cause__ = error
            error = encoding_error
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
            extra=task_extra(task.id, task.context_id),
        )
    text = _text_for_caller(error) or "The agent failed."
    return notice(f"{text} Reference: {reference}", {"reference": reference})


def _text_for_caller(error: BaseException) -> str:
    """What the caller may be told of an exception, which for most is nothing.

    What is wrong with a file is said outright. So is an author's mistake, which is found while trying things out.
    """
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_text_for_caller, error.exceptions)), "")
    if isinstance(error, FileError):
        return f"{str(error).removesuffix('.')}."
    return str(error) if isinstance(error, MisuseError) else ""


def with_error_as_cause(message: Message) -> Message:
    """Return the message of a failed status that the handler has set, with any error in it moved under "cause".

    The message may be another agent's, and an error in it was not raised for our caller.
    """
    if error_in(TaskStatus(state=TaskState.FAILED, message=message)):
        message.metadata = {"cause": message.metadata}
    return message


def error_in(status: TaskStatus) -> A2AError | None:
    """The A2AError that `explain` has put into a status, if any. It is read back so that any process can raise it."""
    if status.message is not None and status.state is TaskState.FAILED:
        match status.message.metadata:
            case {"error": str(), "code": int(code), "details": details}:
                return error_for(code, status.message.text, details)
    return None


def _valid_unicode(text: str) -> str:
    """The text with a question mark for each lone surrogate, which could not be encoded."""
    return text.encode(errors="replace").decode()
