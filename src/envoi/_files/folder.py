"""Blobs as the files of a folder. The methods are those of `Blobs`, which describes them."""

import contextlib
import errno
import itertools
import os
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from pathlib import Path
from typing import BinaryIO

from .blobs import Blob, BlobError
from .disk import read_file, run_in_thread, write_file

_PAGE = 1000
_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class Folder:
    """Blobs in a local folder. What it has stored is safe from a power cut, and is readable by its owner only."""

    sweep_interval = 10.0

    def __init__(self, root: Path) -> None:
        self._root = root

    async def write(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        of_source: OSError | None = None

        async def watched() -> AsyncGenerator[bytes, None]:
            nonlocal of_source
            try:
                async for chunk in chunks:
                    yield chunk
            except OSError as error:
                of_source = error
                raise

        try:
            await write_file(await run_in_thread(_open_for_writing, self._root / key), watched(), sync=True)
        except OSError as error:
            if error is of_source:
                raise
            raise self._error(error) from error

    async def read(self, key: str, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        with self._translating():
            async with contextlib.aclosing(read_file(self._root / key, start, stop)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def create(self, key: str, content: bytes) -> bool:
        with self._translating():
            return await run_in_thread(_create, self._root / key, content)

    async def get(self, key: str) -> bytes | None:
        with self._translating(), contextlib.suppress(FileNotFoundError):
            return await run_in_thread((self._root / key).read_bytes)
        return None

    async def touch(self, key: str) -> None:
        with self._translating():
            await run_in_thread(_touch, self._root / key)

    async def delete(self, key: str) -> None:
        with self._translating():
            await run_in_thread(_delete, self._root / key)

    async def below(self, folder: str) -> AsyncGenerator[list[Blob], None]:
        blobs = _walk(self._root / folder, folder)
        with self._translating():
            while page := await run_in_thread(lambda: list(itertools.islice(blobs, _PAGE))):
                yield page

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._error(error) from error

    def _error(self, error: OSError) -> BlobError:
        message = f"The folder for files, {self._root}, cannot be used: {error.strerror or error}"
        return BlobError(message, is_full=error.errno in _FULL)


def _open_for_writing(path: Path) -> BinaryIO:
    while True:
        # Its folder is missing the first time, and again if `_delete` has just found that empty.
        with contextlib.suppress(FileNotFoundError):
            return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))
        _make_folder(path.parent)


def _make_folder(folder: Path) -> None:
    if not folder.parent.is_dir():
        _make_folder(folder.parent)
    folder.mkdir(0o700, exist_ok=True)
    _sync(folder.parent)


def _create(path: Path, content: bytes) -> bool:
    draft = path.with_name(f"{path.name}-{os.urandom(8).hex()}")
    try:
        with _open_for_writing(draft) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        path.hardlink_to(draft)  # Unlike a rename, this fails if the name is taken.
    except FileExistsError:
        return False
    finally:
        draft.unlink(missing_ok=True)
    _sync(path.parent)
    return True


def _touch(path: Path) -> None:
    _open_for_writing(path).close()
    with contextlib.suppress(FileNotFoundError):  # A sweep has deleted it already.
        os.utime(path)
        _sync(path.parent)


def _delete(path: Path) -> None:
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # It is not empty.
        path.parent.rmdir()


def _sync(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _walk(folder: Path, key: str) -> Iterator[Blob]:
    """Every blob in the folder and below it. Anything may be deleted while this is under way."""
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _walk(folder / entry.name, f"{key}/{entry.name}")
            else:
                with contextlib.suppress(FileNotFoundError):
                    yield Blob(f"{key}/{entry.name}", entry.stat().st_mtime)
