"""Files on the command line: attaching them, and saving those that come back."""

import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from .._client.client import Client
from .._client.messages import build_message
from .._files.sources import Source, size_of
from .._protocol.content import Part
from .._protocol.files import Progress
from .progress import ProgressBar

Attachment = Part | Path


def parse_attachment(path_or_url: str) -> Attachment:
    """A Part for a URL, or else a Path. A file is not read yet, but one that is missing raises now."""
    if path_or_url.startswith(("http://", "https://")):
        return Part(url=path_or_url)
    path = Path(os.path.expanduser(path_or_url))  # noqa: PTH111 (Path.expanduser raises for an unknown user.)
    size_of(path)
    return path


@contextlib.asynccontextmanager
async def with_upload_progress(client: Client) -> AsyncIterator[Client]:
    """Open the client, and show a progress bar for each upload that it makes."""
    with contextlib.ExitStack() as cleanup:

        def new_bar(source: Source) -> Progress:
            bar = ProgressBar("Uploading", source.name)
            cleanup.callback(bar.close)
            return bar

        client._files.watcher = new_bar
        async with client:
            yield client


async def upload_file_arguments(client: Client, arguments: dict[str, Any]) -> dict[str, Any]:
    """A skill's arguments, with a Part for each Path. The files go inline if they would fit into a message together."""
    paths = []
    for value in arguments.values():
        items = value if isinstance(value, list) else [value]
        paths += [item for item in items if isinstance(item, Path)]
    if not paths:
        return arguments

    # The client makes the parts as it would for a message that has only these files.
    draft = build_message(paths, "", "")
    uploads = await client._files.uploads(client._invocation({}))
    await uploads.complete(draft, None)
    parts = iter(draft.message.parts)

    def with_parts(value: Any) -> Any:
        if isinstance(value, list):
            return [with_parts(item) for item in value]
        return next(parts) if isinstance(value, Path) else value

    return {name: with_parts(value) for name, value in arguments.items()}


async def save_file(client: Client, part: Part, folder: Path) -> Path | None:
    """Save a file in the folder and return its path. A URL that is not the agent's own file is not fetched: None."""
    if part.url is not None and not await client._files.is_agents_file(part.url, client._invocation({})):
        return None
    with contextlib.closing(ProgressBar("Downloading", part.filename)) as bar:
        return await client.download(part, f"{folder}/", progress=bar)
