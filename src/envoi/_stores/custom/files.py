"""`FileStore`: a TaskStore that keeps each task as a file in a folder."""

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

# Such an id is a safe name on every file system, even one that ignores case. A name for any other starts with "_".
_PLAIN_ID = re.compile(r"[a-z0-9][a-z0-9-]{7,99}")
_TEMPORARY_SUFFIX = ".envoi-tmp"


class FileStore:
    """A `TaskStore` that keeps each task as one readable JSON file.

    Each file is replaced atomically. One process may serve a folder at a time, and except on Windows a second is
    refused. `Server(store="file:tasks")` is short for `Server(store=FileStore("tasks"))`.

    Args:
        folder: Where the files are. It is made if it is missing.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).expanduser().absolute()
        # The store has its own threads, since handlers may be using all of the event loop's.
        self._threads = ThreadPoolExecutor(thread_name_prefix="envoi-files")

    async def save(self, record: TaskRecord) -> None:
        """Write a task's file, all or nothing, and return once it is safe from a power cut.

        Args:
            record: It replaces any record with the same id.
        """
        writing = self._in_thread(self._write, record)
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            await asyncio.wait([writing])  # A thread cannot be stopped, and its write must not land after a later one.
            raise

    async def get(self, task_id: str) -> TaskRecord | None:
        """Read a task's file.

        Args:
            task_id: The id of the task.

        Returns:
            The record, or None if there is no such file.

        Raises:
            StoreError: The file is damaged, or is from a newer Envoi. It is left untouched.
        """
        return await self._in_thread(self._read, self._path(task_id))

    async def delete(self, task_id: str) -> None:
        """Remove a task's file. It is no error if there is none.

        Args:
            task_id: The id of the task.
        """
        await self._in_thread(lambda: self._path(task_id).unlink(missing_ok=True))

    async def list(self) -> AsyncIterator[TaskRecord]:
        """Yield every record. A file that cannot be read is logged and passed over."""
        paths = await self._in_thread(lambda: sorted(self._folder.glob("*.json")))
        for path in paths:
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
        digest = hashlib.sha256(task_id.encode(errors="surrogatepass")).hexdigest()
        return self._folder / f"_{digest}.json"

    def _read(self, path: Path) -> TaskRecord | None:
        try:
            record = TaskRecord.from_bytes(path.read_bytes())
            if self._path(record.id) != path:  # A backup copy must not stand in for the task.
                raise UnreadableError(f"the task in it belongs in {self._path(record.id).name}")
        except FileNotFoundError:
            return None
        except UnreadableError as error:
            raise UnreadableError(f"{path} cannot be read and was left untouched: {error}", str(error)) from None
        return record

    def _write(self, record: TaskRecord) -> None:
        """Write the record to a temporary file, sync that, and rename it into place."""
        self._folder.mkdir(parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(_TEMPORARY_SUFFIX, dir=self._folder)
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
            with self._folder_descriptor() as folder:
                os.fsync(folder)  # Otherwise a power cut could undo the rename.

    @contextlib.contextmanager
    def _folder_descriptor(self) -> Iterator[int]:
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def _locked_folder(self, options: StoreOptions) -> Iterator[None]:
        """Lock the folder for the length of the block, and delete the temporary files that a crash has left.

        Without the lock, a second server would take the first one's running tasks for orphans, and an operator's
        changes would be lost.
        """
        if not (options.may_migrate or self._folder.is_dir()):
            raise NoStoreError.missing(self._folder)
        self._folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            if sys.platform != "win32":
                import fcntl

                try:
                    fcntl.flock(stack.enter_context(self._folder_descriptor()), fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise self._in_use_error(options) from None
            for leftover in self._folder.glob(f"*{_TEMPORARY_SUFFIX}"):
                leftover.unlink()
            yield

    def _in_use_error(self, options: StoreOptions) -> StoreError:
        if options.is_visit:
            return StoreError(f"{self._folder} is being served. Stop its server, or use server.admin.")
        return StoreError(f"Another server is using {self._folder}. Give each its own folder, or use SQLite.")
