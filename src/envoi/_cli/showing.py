"""Printing turns and tables: live in a terminal, and as plain text in a pipe."""

import asyncio
import contextlib
import itertools
import shlex
import shutil
import sys
import time
from collections.abc import AsyncGenerator, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from .._client.client import Client
from .._client.reply import Reply, Update
from .._protocol.tasks import TaskState, TaskStatusUpdateEvent, in_words, wrapped
from .._terminal import inert, note, one_line
from .calling import Remote, print_json
from .files import Meter, saved
from .questions import expectation


class Spinner:
    """The state and the time so far, on a terminal's standard error, while no line of the answer is unfinished."""

    def __init__(self) -> None:
        self.label = "sending"
        self.at_line_start = True
        self._drawn = False

    @contextlib.contextmanager
    def turning(self) -> Iterator["Spinner"]:
        drawing = asyncio.ensure_future(self._draw())
        try:
            yield self
        except Exception:
            write("" if self.at_line_start else "\n")
            raise
        finally:
            drawing.cancel()
            self.erase()

    def erase(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = False

    async def _draw(self) -> None:
        began = time.monotonic()
        for frame in itertools.cycle("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏") if sys.stderr.isatty() else ():
            await asyncio.sleep(0.1)
            if self.at_line_start and not Meter.is_showing:
                label = one_line(self.label)[: max(10, shutil.get_terminal_size().columns // 2 - 6)]
                print(
                    f"\r\x1b[K\x1b[2m{frame} {label} {time.monotonic() - began:.0f}s\x1b[0m",
                    end="",
                    file=sys.stderr,
                    flush=True,
                )
                self._drawn = True


async def show_stream(updates: AsyncGenerator[Update, None], *, as_json: bool) -> Reply:
    with Spinner().turning() as spinner:
        async with contextlib.aclosing(updates):
            async for update in updates:
                status = update.event.status if isinstance(update.event, TaskStatusUpdateEvent) else None
                progress = (
                    status.message.text if status and status.message and status.state is TaskState.WORKING else ""
                )
                if status or spinner.label == "sending":
                    spinner.label = in_words(update.reply.state) + (progress and f": {progress}")
                spinner.erase()
                if as_json:
                    print_json(wrapped(update.event))
                    continue
                if progress and not sys.stderr.isatty():
                    note(f"[{progress}]")
                if update.replaced:
                    note("\n[the agent took its output back and starts again]")
                if update.text:
                    write(update.text)
                    spinner.at_line_start = update.text.endswith("\n") or not sys.stdout.isatty()
    return update.reply


async def show_rest(
    reply: Reply, remote: Remote, client: Client, save: Path | None = None, *, hint: bool = True
) -> None:
    """All but the text, which has been written. With `save`, the files go into that folder."""
    if not remote.as_json:
        write("\n" if reply.text and not reply.text.endswith("\n") else "")
        for part in reply._attachments():
            if part.kind == "data":
                print_json(part.data)
        if reply.message and reply.message.text not in ("", reply.text):
            note(reply.message.text)
        for line in expectation(reply.schema or {}):
            note(line)
    for part in reply.files:
        if save is not None and (path := await saved(client, part, save)):
            note(f"Saved {path}")
        elif part.url is not None:
            note(f"File {part.filename!r} is at {part.url!r}")
        elif not remote.as_json:
            note(f"File {part.filename!r} ({len(part.raw or b'')} bytes) was not saved. Use --save FOLDER.")
    if reply.task is None or reply.state is TaskState.COMPLETED or (reply.state.is_interrupted and not hint):
        return
    task_id = one_line(reply.task.id)
    note(f"Task {task_id} is {in_words(reply.state)}.")
    if reply.state.is_interrupted:
        command = ["envoi", "send", remote.url, *remote.flags(), "--task-id", task_id, "your answer"]
        note(f"Answer with: {shlex.join(command)}")


def shown_time(moment: datetime | None) -> str:
    """To the second, in a form that `--since` takes."""
    return "" if moment is None else moment.strftime("%Y-%m-%dT%H:%M:%SZ")


def show_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    cells = [list(map(one_line, row)) for row in rows]
    if not sys.stdout.isatty():
        write("".join("\t".join(row) + "\n" for row in cells))
        return
    from rich import box  # loaded only here, to keep the command quick to start
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        *(Column(name, overflow="fold", no_wrap=name == "Id") for name in columns), box=box.SIMPLE_HEAD, pad_edge=False
    )
    for row in cells:
        table.add_row(*map(Text, row))
    Console().print(table)


def write(text: str) -> None:
    # A pipe gets the text exactly as it is.
    sys.stdout.write(inert(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()
