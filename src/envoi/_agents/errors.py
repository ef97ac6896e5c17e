"""The errors that a handler gets from its Context."""


class StepError(Exception):
    """A durable call has failed, as when a step's function raises on its last try.

    Every replay raises it again, with the same text. For a step, that names the step and the cause, and the exception's
    note has the cause's traceback. It is also raised for a call that cannot work, such as a step whose result is not
    JSON or a signal whose value does not fit its type.

    Args:
        message: What has gone wrong.
        step: The name of the call.

    Attributes:
        step: The name of the step or other durable call. It may be empty.
    """

    def __init__(self, message: str, step: str = "") -> None:
        super().__init__(message)
        self.step = step


class MisuseError(StepError):
    """A durable call or a skill was used in a way that cannot work. Callers may see its text."""


class FileError(Exception):
    """`Context.read_file` or `Context.save_file` has failed.

    If the handler lets it escape, the task fails and the caller is shown its text.
    """
