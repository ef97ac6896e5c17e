"""From the forms in which a file may be given to its name, type, size and chunks."""

import contextlib
import functools
import os
import re
import stat
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._protocol.errors import quoted
from .._protocol.files import FileSource, media_type_of
from .disk import CHUNK_BYTES, read_file, run_in_thread

Chunks = AsyncGenerator[bytes, None]

_LONGEST_NAME = 1000
_LONGEST_TYPE = 255
_MEDIA_TYPE = re.compile(r"[\w!#$&^.+-]+/[\w!#$&^.+-]+( *;[ -~]*[!-~])?", re.ASCII)


class DescriptionError(ValueError):
    """A file's name or media type could not be served."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """A file that has not been read yet. Making one may raise DescriptionError."""

    name: str
    media_type: str
    size: int | None  # If it is known, `read` may be called more than once.
    read: Callable[[], Chunks]

    def __post_init__(self) -> None:
        if len(self.name) > _LONGEST_NAME:
            raise DescriptionError(f"A file's name may have {_LONGEST_NAME:,} characters")
        self.name.encode()  # This refuses a lone surrogate.
        if len(self.media_type) > _LONGEST_TYPE or not _MEDIA_TYPE.fullmatch(self.media_type):
            raise DescriptionError(f"{quoted(self.media_type)} is no media type, such as video/mp4")

    @property
    def label(self) -> str:
        """The file as errors name it, for the start of a sentence."""
        return f"The file {quoted(self.name)}" if self.name else "The file"


def source_of(given: FileSource, name: str = "", media_type: str = "") -> Source:
    """A Source for a file in any of its forms.

    The name is a path's own unless one is given, and the type is guessed from the name.
    """
    size: int | None = None
    read: Callable[[], Chunks]
    if isinstance(given, str | os.PathLike):
        path = Path(given)
        name, size = name or path.name, size_of(path)
        read = functools.partial(_from_path, path, size)
    elif isinstance(given, bytes | bytearray | memoryview):
        content = bytes(given)
        size, read = len(content), functools.partial(_from_bytes, content)
    elif isinstance(given, AsyncIterable):
        read = functools.partial(_from_async, given)
    elif isinstance(given, Iterable):
        read = functools.partial(_from_blocking, given)
    else:
        raise TypeError(f"A file is given as a path, as bytes or as an iterator of bytes, not {type(given).__name__}")
    return Source(name=name, media_type=media_type or media_type_of(name), size=size, read=read)


def size_of(path: Path) -> int | None:
    """The file's size. None for a pipe, and for a file that claims to be empty, as those of /proc do."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        path.read_bytes()  # This raises the system's own error.
    return status.st_size if stat.S_ISREG(status.st_mode) and status.st_size else None


async def _from_path(path: Path, size: int | None) -> Chunks:
    total = 0
    async with contextlib.aclosing(read_file(path)) as chunks:
        async for chunk in chunks:
            total += len(chunk)
            if size is not None and total > size:
                break
            yield chunk
    if size not in (None, total):
        raise ValueError(f"The file {quoted(path.name)} changed its size while it was being read")


async def _from_bytes(content: bytes) -> Chunks:
    for start in range(0, len(content), CHUNK_BYTES):
        yield content[start : start + CHUNK_BYTES]


async def _from_async(chunks: AsyncIterable[Any]) -> Chunks:
    try:
        async for chunk in chunks:
            yield _as_bytes(chunk)
    finally:
        if isinstance(chunks, AsyncGenerator):
            await chunks.aclose()


async def _from_blocking(chunks: Iterable[Any]) -> Chunks:
    # Iterating over an open file would give its lines, of which a video may have only one.
    read = getattr(chunks, "read", None)
    items = iter(chunks) if read is None else iter(lambda: read(CHUNK_BYTES), b"")
    while batch := await run_in_thread(_next_batch, items):
        yield batch


def _next_batch(items: Iterator[Any]) -> bytes:
    """The next items, joined to about a chunk.

    A hand-over to a thread for each item would make a file of short lines take minutes.
    """
    batch = bytearray()
    for item in items:
        batch += _as_bytes(item)
        if len(batch) >= CHUNK_BYTES:
            break
    return bytes(batch)


def _as_bytes(chunk: object) -> bytes:
    if not isinstance(chunk, bytes | bytearray | memoryview):
        raise TypeError(f"A file's chunks must be bytes, not {type(chunk).__name__}")
    return bytes(chunk)
