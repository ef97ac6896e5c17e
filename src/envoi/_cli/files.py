"""Files on the command line: attaching them, saving those that come back, and showing how far each has come."""

import contextlib
import os
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._client.client import Client
from .._client.content import draft_of
from .._files.sources import Source, size_of
from .._protocol.content import Part
from .._protocol.files import Progress, size_in_words
from .._terminal import note, one_line

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_STEPS_IN_A_LOG = 4


class Meter:
    """A bar on a terminal's standard error. Elsewhere it is a line for each quarter."""

    is_showing = False  # Any bar, which a spinner must not draw over.

    def __init__(self, verb: str, name: str) -> None:
        self._label = f"{verb} {one_line(name)[:60] or 'a file'}"
        self._bar: Bar | None = None
        self._steps = 0

    def __call__(self, done: int, total: int | None) -> None:
        if sys.stderr.isatty():
            self._bar = self._bar or self._new_bar()
            self._bar.update(self._bar.task_ids[0], completed=done, total=total)
        elif total and (steps := _STEPS_IN_A_LOG * done // total) > self._steps:
            self._steps = steps
            note(f"{self._label}: {100 * done // total}% of {size_in_words(total)}")
        if done == total:
            self.close()

    def close(self) -> None:
        """Give the terminal its cursor back."""
        if self._bar is not None:
            self._bar.stop()
            self._bar, Meter.is_showing = None, False

    def _new_bar(self) -> "Bar":
        from rich import progress  # It is loaded only here, to keep the command quick to start.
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
        Meter.is_showing = True
        print("\r\x1b[K", end="", file=sys.stderr)  # A spinner may be there.
        bar.add_task(self._label)
        bar.start()
        return bar


@contextlib.asynccontextmanager
async def showing_uploads(client: Client) -> AsyncIterator[Client]:
    """Use the client, with a meter for each upload that it makes."""
    with contextlib.ExitStack() as meters:

        def watch(source: Source) -> Progress:
            return meters.enter_context(contextlib.closing(Meter("Uploading", source.name)))

        client._files.watcher = watch
        async with client:
            yield client


def attachment(given: str) -> Part | Path:
    """From a path or a URL. A file is not read yet, but one that is missing raises now."""
    if given.startswith(("http://", "https://")):
        return Part(url=given)
    path = Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for an unknown user)
    size_of(path)
    return path


async def with_file_parts(client: Client, arguments: dict[str, Any]) -> dict[str, Any]:
    """A skill's arguments, with a Part for each Path. They go inline if they would fit into a message together."""
    values = [each for value in arguments.values() for each in (value if isinstance(value, list) else [value])]
    paths = [each for each in values if isinstance(each, Path)]
    if not paths:
        return arguments
    draft = draft_of(paths, "", "")
    await (await client._files.uploads(client._attempt({}))).complete(draft, None)
    parts = iter(draft.message.parts)

    def replaced(value: Any) -> Any:
        return next(parts) if isinstance(value, Path) else value

    return {
        name: [*map(replaced, value)] if isinstance(value, list) else replaced(value)
        for name, value in arguments.items()
    }


async def saved(client: Client, part: Part, folder: Path) -> Path | None:
    """Where the file now is. None for an address that is not one of the agent's own files, which is not fetched."""
    if part.url is not None and not await client._files.is_the_agents(part.url, client._attempt({})):
        return None
    with contextlib.closing(Meter("Downloading", part.filename)) as meter:
        return await client.download(part, f"{folder}/", progress=meter)
