"""A TaskStore on a folder."""

import asyncio
import contextlib
import hashlib
import os
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import msgspec

from ..._logs import logger
from ..base import NoStoreError, StoreError, StoreOptions, UnreadableError
from .record import TaskRecord

T = TypeVar("T")

# Safe on every file system, those that ignore case included. A name made from any other id starts with "_".
_PLAIN_ID = re.compile(r"[a-z0-9][a-z0-9-]{7,99}")
_UNFINISHED = ".envoi-tmp"


class FileStore:
    """Keeps each task as one readable JSON file in `folder`, which is made if it is missing."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self._threads = ThreadPoolExecutor(thread_name_prefix="envoi-files")  # Handlers may fill the loop's own.

    async def save(self, record: TaskRecord) -> None:
        writing = self._in_thread(self._write, record)
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            await asyncio.wait([writing])  # A thread cannot be stopped, and must not land after a later save.
            raise

    async def get(self, task_id: str) -> TaskRecord | None:
        return await self._in_thread(self._read, self._path(task_id))

    async def delete(self, task_id: str) -> None:
        await self._in_thread(lambda: self._path(task_id).unlink(missing_ok=True))

    async def list(self) -> AsyncIterator[TaskRecord]:
        """A file that cannot be read is logged and passed over."""
        for path in await self._in_thread(lambda: sorted(self._folder.glob("*.json"))):
            try:
                if record := await self._in_thread(self._read, path):
                    yield record
            except (StoreError, OSError) as error:
                logger.error("%s", error)

    def _in_thread(self, function: Callable[..., T], *args: object) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._threads.submit(function, *args))

    def _path(self, task_id: str) -> Path:
        if _PLAIN_ID.fullmatch(task_id):
            return self._folder / f"{task_id}.json"
        return self._folder / f"_{hashlib.sha256(task_id.encode(errors='surrogatepass')).hexdigest()}.json"

    def _read(self, path: Path) -> TaskRecord | None:
        try:
            record = TaskRecord.from_bytes(path.read_bytes())
            if self._path(record.id) != path:  # a backup copy must not stand in for the task
                raise UnreadableError(f"the task in it belongs in {self._path(record.id).name}")
        except FileNotFoundError:
            return None
        except UnreadableError as error:
            raise UnreadableError(f"{path} cannot be read and was left untouched: {error}", str(error)) from None
        return record

    def _write(self, record: TaskRecord) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(_UNFINISHED, dir=self._folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(msgspec.json.format(record.to_bytes(), indent=2) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            Path(temporary).replace(self._path(record.id))
        except BaseException:
            Path(temporary).unlink(missing_ok=True)
            raise
        if sys.platform != "win32":
            with self._opened() as folder:
                os.fsync(folder)  # or a power cut could undo the rename

    @contextlib.contextmanager
    def _opened(self) -> Iterator[int]:
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def _exclusive(self, options: StoreOptions) -> Iterator[None]:
        """A second server would take the first one's running tasks for orphans, and an operator's changes be lost."""
        if not (options.may_migrate or self._folder.is_dir()):
            raise NoStoreError.missing(self._folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            if sys.platform != "win32":
                import fcntl

                try:
                    fcntl.flock(stack.enter_context(self._opened()), fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    if options.is_visit:
                        raise StoreError(
                            f"{self._folder} is being served. Stop its server, or use server.admin."
                        ) from None
                    raise StoreError(
                        f"Another server is using {self._folder}. Give each its own folder, or use SQLite."
                    ) from None
            for leftover in self._folder.glob(f"*{_UNFINISHED}"):
                leftover.unlink()
            yield
