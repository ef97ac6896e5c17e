"""A user's TaskStore as a store for the engine."""

import asyncio
import contextlib
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from weakref import WeakValueDictionary

from msgspec.structs import replace

from ..._protocol.events import is_status
from .. import rows
from ..base import Head, Record, StoreError, T, UnreadableError, Write
from ..memory import MemoryStore
from ..rows import Row
from .files import FileStore
from .protocol import TaskStore, every_record
from .record import namespace_of, record_of, row_of

logger = logging.getLogger("envoi")

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class TaskStoreAdapter(MemoryStore):
    """The indexes and the running tasks stay in memory. A change is saved before it is shown, except a chunk."""

    durable = True

    def __init__(self, store: TaskStore) -> None:
        super().__init__()
        self._store = store
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._resources = contextlib.ExitStack()

    async def close(self) -> None:
        self._resources.close()

    async def commit(self, writes: Sequence[Write]) -> Sequence[bool | Exception]:
        keyed = asyncio.Lock()  # two writes with one key must not both find it free

        async def commit(write: Write) -> bool | Exception:
            try:
                async with keyed if write.key else contextlib.nullcontext(), self._lock(write.head.id):
                    return await self._commit(write)
            except Exception as error:
                return error

        return await asyncio.gather(*map(commit, writes))

    async def head(self, task_id: str) -> Head | None:
        if task_id not in self._rows:
            await self._whole(task_id)
        return await super().head(task_id)

    async def _commit(self, write: Write) -> bool:
        if write.snapshot is None and write.work is None and not any(map(is_status, write.events)):
            # Webhooks wait for the next save, so that they are never told of an event that a crash can undo.
            return self._apply(write, notify=False)
        if write.key is not None and self._live_key(write.key.digest):
            return False
        row = None if write.guard is None else await self._fetch(write.head.id)
        return await self._save(rows.written(row, write)) is not None

    async def _restore(self) -> None:
        for task_id in list(self._rows):
            self._forget(task_id)
        try:
            if isinstance(self._store, FileStore):
                self._resources.enter_context(self._store._exclusive())
            namespace = self._terms.namespace
            found = [_slim(row_of(each)) async for each in every_record(self._store) if namespace_of(each) == namespace]
        except Exception as error:
            self._resources.close()
            raise _store_error("list", error) from error
        for row in sorted(found, key=lambda row: row.head.updated):
            self._install(row)

    async def _whole(self, task_id: str) -> Row | None:
        async with self._lock(task_id):
            return await self._fetch(task_id)

    async def _listed(self, task_id: str) -> Record | None:
        try:
            return await self.load(task_id)
        except UnreadableError as error:
            logger.error("Task %s was left out of a list: %s", task_id, error)
            return None

    async def _change(self, task_id: str, change: Callable[[Row], Row | None]) -> Row | None:
        async with self._lock(task_id):
            row = await self._fetch(task_id)
            return await self._save(change(row)) if row else None

    async def _try_change(self, task_id: str, change: Callable[[Row], Row | None]) -> Row | None:
        try:
            return await self._change(task_id, change)
        except StoreError as error:
            logger.error("Task %s could not be saved: %s", task_id, error)
            return None

    async def _delete(self, task_id: str) -> None:
        async with self._lock(task_id):
            with contextlib.suppress(UnreadableError):  # such a record is left for someone to look at
                row = await self._fetch(task_id)
                if row is not None and self._may_expire(row):  # an answer may have come in the meantime
                    await _calling("delete", self._store.delete(task_id))
                    self._forget(task_id)

    async def _fetch(self, task_id: str) -> Row | None:
        """The whole row, as a copy that may be changed. Needs the task's lock."""
        known = self._rows.get(task_id)
        if known is not None and known.snapshot:
            return replace(known, log=known.log and list(known.log))
        # An unknown id may be a record that could not be listed, which deserves its error. Other text from a
        # caller never reaches the user's store.
        if known is None and not _UUID.fullmatch(task_id):
            return None
        record = await _calling("get", self._store.get(task_id))
        if record is None or namespace_of(record) != self._terms.namespace:
            if known is not None:
                self._forget(task_id)
            return None
        row = row_of(record)
        if known is not None:
            return replace(known, snapshot=row.snapshot, work=row.work, log=known.log and list(known.log))
        self._install(_slim(row))
        self._orphans.append(task_id)
        return row

    async def _save(self, row: Row | None) -> Row | None:
        if row is not None:
            await _calling("save", self._store.save(record_of(row, self._terms.namespace)))
            self._install(_slim(row))
        return row

    def _lock(self, task_id: str) -> asyncio.Lock:
        return self._locks.setdefault(task_id, asyncio.Lock())


def _slim(row: Row) -> Row:
    return replace(row, snapshot=b"", work=None) if row.head.holder is None else row


async def _calling(method: str, call: Awaitable[T]) -> T:
    try:
        return await call
    except StoreError:
        raise
    except Exception as error:
        raise _store_error(method, error) from error


def _store_error(method: str, error: Exception) -> StoreError:
    return StoreError(str(error) if isinstance(error, StoreError) else f"The store's {method} failed: {error!r}")
