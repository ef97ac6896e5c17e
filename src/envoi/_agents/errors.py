"""The errors that a handler gets from its Context."""


class StepError(Exception):
    """A step has failed on its last try. Every replay raises it again, with the same text.

    Attributes:
        step: The step's name.
    """

    def __init__(self, message: str, step: str = "") -> None:
        super().__init__(message)
        self.step = step


class MisuseError(StepError):
    """A durable call or a skill was used in a way that cannot work. Callers may see its text."""


class FileError(Exception):
    """`ctx.read_file` or `ctx.save_file` has failed. If the handler lets it escape, the task fails with its text."""
