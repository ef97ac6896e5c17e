"""Showing on standard error that something is under way: a spinner for a turn, and a bar for a file.

Both draw on the terminal's last line, where the answer is streamed too. The answer and a bar take precedence, so the
spinner skips its frames while either has that line. That is why rich only draws each frame here: its `Status` expects
to have the line to itself.
"""

import asyncio
import sys
import time
from types import TracebackType
from typing import TYPE_CHECKING, Self

from .._protocol.files import size_in_words
from .._terminal import note, one_line
from .output import write

if TYPE_CHECKING:
    from rich.progress import Progress

_FRAME_SECONDS = 0.1
_COLUMNS_BESIDE_LABEL = 12  # The spinner and the time need them.
_MIN_LABEL_CHARACTERS = 10
_MAX_NAME_CHARACTERS = 60
_LINES_PER_FILE = 4  # A log has no bar, and gets a line for each quarter instead.


class Spinner:
    """Shows a label and the time so far while its `with` block runs, if standard error is a terminal.

    Attributes:
        label: What to show, such as the task's state.
        at_line_start: False while a line of the answer is unfinished.
    """

    FIRST_LABEL = "sending"

    def __init__(self) -> None:
        self.label = self.FIRST_LABEL
        self.at_line_start = True
        self._is_drawn = False

    def __enter__(self) -> Self:
        self._animation = asyncio.ensure_future(self._animate())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._animation.cancel()
        self.erase()
        if isinstance(error, Exception) and not self.at_line_start:
            write("\n")  # The error's message needs a line of its own.

    def erase(self) -> None:
        """Make room for other output. The next frame draws the spinner again."""
        if self._is_drawn:
            _erase_line()
            self._is_drawn = False

    async def _animate(self) -> None:
        if not sys.stderr.isatty():
            return
        began = time.monotonic()
        await asyncio.sleep(_FRAME_SECONDS)  # A quick call ends before this, and never pays for loading rich.
        from rich import spinner
        from rich.console import Console
        from rich.text import Text

        console = Console(stderr=True)
        dots = spinner.Spinner("dots")
        while True:
            if self.at_line_start and not ProgressBar.is_any_shown:
                seconds = time.monotonic() - began
                dots.update(text=Text(f"{self._label_within(console.width)} {seconds:.0f}s"))
                _erase_line()
                console.print(dots.render(seconds), style="dim", end="", soft_wrap=True)
                self._is_drawn = True
            await asyncio.sleep(_FRAME_SECONDS)

    def _label_within(self, columns: int) -> str:
        """The label, cut so that the line does not wrap even if each character takes two columns."""
        length = max(_MIN_LABEL_CHARACTERS, (columns - _COLUMNS_BESIDE_LABEL) // 2)
        return one_line(self.label)[:length]


class ProgressBar:
    """The `progress` callback of an upload or a download. It draws a bar in a terminal, and else prints lines."""

    is_any_shown = False

    def __init__(self, verb: str, filename: str) -> None:
        name = one_line(filename)[:_MAX_NAME_CHARACTERS] or "a file"
        self._label = f"{verb} {name}"
        self._bar: Progress | None = None
        self._lines_due = 0

    def __call__(self, done: int, total: int | None) -> None:
        if sys.stderr.isatty():
            self._draw(done, total)
        elif total:
            self._log(done, total)
        if done == total:
            self.close()

    def close(self) -> None:
        """End the bar, and give the terminal its cursor back."""
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
            ProgressBar.is_any_shown = False

    def _draw(self, done: int, total: int | None) -> None:
        if self._bar is None:
            self._bar = self._start_bar()
        (task_id,) = self._bar.task_ids
        self._bar.update(task_id, completed=done, total=total)

    def _log(self, done: int, total: int) -> None:
        lines_due = _LINES_PER_FILE * done // total
        if lines_due > self._lines_due:
            self._lines_due = lines_due
            note(f"{self._label}: {100 * done // total}% of {size_in_words(total)}")

    def _start_bar(self) -> "Progress":
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.DownloadColumn(),
            progress.TransferSpeedColumn(),
            console=Console(stderr=True),
            redirect_stdout=False,
        )
        ProgressBar.is_any_shown = True
        _erase_line()  # A spinner may be there.
        bar.add_task(self._label)
        bar.start()
        return bar


def _erase_line() -> None:
    print("\r\x1b[K", end="", file=sys.stderr, flush=True)
