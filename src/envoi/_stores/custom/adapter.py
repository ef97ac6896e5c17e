"""A user's TaskStore as a store for the engine."""

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Hashable, Sequence
from functools import partial
from itertools import starmap
from typing import Any
from weakref import WeakValueDictionary

from msgspec.structs import replace

from ..._logs import logger
from ..._protocol.events import is_status
from ..._protocol.tasks import TERMINAL
from .. import rows
from ..base import Canceled, Head, Outcome, Record, StoreError, T, UnreadableError, Write
from ..memory import MemoryStore
from ..rows import Change, Row
from .files import FileStore
from .protocol import TaskStore, every_record
from .record import record_of, row_of

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CLOSING_SECONDS = 2
_UNDOS_AT_ONCE = 16
_PATIENCE_IN_LEASES = 6
_REFUSED = "The task store refuses this task's newest output, which may be too large for it"


class TaskStoreAdapter(MemoryStore):
    """The indexes and the running tasks stay in memory. A change is saved before it is shown, except a chunk."""

    durable = True
    rewrites_tasks = True

    def __init__(self, store: TaskStore) -> None:
        super().__init__()
        self._store = store
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._resources = contextlib.ExitStack()
        self._calls: set[asyncio.Future[Any]] = set()
        self._refused_since: dict[str, float] = {}
        self._doubtful: set[str] = set()  # a save raised, but may have taken effect, and nobody will repeat it

    async def close(self) -> None:
        with self._resources:
            self._apart(self._undo_doubtful())
            if late := (await asyncio.wait(self._calls, timeout=_CLOSING_SECONDS))[1]:
                for call in late:
                    call.cancel()
                await asyncio.wait(late, timeout=_CLOSING_SECONDS)

    async def commit(self, writes: Sequence[Write]) -> Sequence[asyncio.Future[Outcome]]:
        return [self._apart(self._commit(write)) for write in writes]

    async def cancel(self, task_id: str, event: bytes, updated: int) -> Canceled | None:
        try:
            return await super().cancel(task_id, event, updated)
        except StoreError:  # the output may be what the store refuses
            cancel = partial(rows.canceled, me=self.holder, event=event, updated=updated)
            async with self._lock(task_id):
                if not self._is_running(task_id):
                    raise
                row = await self._change_or_end(task_id, cancel, cancel)
            return Canceled(row.record(), adopted=False) if row else None

    async def claim(self, limit: int) -> list[Record]:
        if self._doubtful:
            await asyncio.shield(self._apart(self._undo_doubtful()))
        return await super().claim(limit)

    async def head(self, task_id: str) -> Head | None:
        if task_id not in self._rows:
            await self._whole(task_id)
        return await super().head(task_id)

    async def _commit(self, write: Write) -> Outcome:
        head = write.head
        # Two writes with one key or alias must not both find it free.
        names = write.key and write.key.digest, write.alias and (head.owner, write.alias.name), head.id
        try:
            async with contextlib.AsyncExitStack() as locks:
                for name in filter(None, names):
                    await locks.enter_async_context(self._lock(name))
                return await self._write(write)
        except Exception as error:
            return error

    async def _write(self, write: Write) -> bool:
        if write.snapshot is None and write.work is None and not any(map(is_status, write.events)):
            # Webhooks wait for the next save, so that they are never told of an event that a crash can undo.
            return self._apply(write, notify=False)
        if self._is_outrun(write):
            return False
        task_id = write.head.id
        old = None if write.guard is None else await self._fetch(task_id)
        written = partial(rows.written, write=write)
        try:
            return await self._save(written(old and _own_log(old)), old) is not None
        except StoreError:
            if not self._is_hopeless(task_id):
                raise
        row = await self._change_or_end(task_id, written, partial(rows.failed, why=_REFUSED))
        if row is not None and row.head != write.head:
            self._listener.changed(task_id, row.head.seq)
        return row is not None and row.head == write.head

    def _is_hopeless(self, task_id: str) -> bool:
        if not self._is_running(task_id):
            return False
        since = self._refused_since.setdefault(task_id, time.monotonic())
        return time.monotonic() - since > _PATIENCE_IN_LEASES * self._terms.lease

    def _is_running(self, task_id: str) -> bool:
        row = self._rows.get(task_id)
        return row is not None and row.head.holder == self.holder and row.head.state not in TERMINAL

    async def _change_or_end(self, task_id: str, change: Change, ending: Change) -> Row | None:
        """If the store takes the last record again but not the new one, end the task with the output in the last."""
        old, record = self._rows[task_id], await _calling("get", self._store.get(task_id))
        if record is not None:
            await _calling("save", self._store.save(record))  # a store that is merely down fails here
        try:
            return await self._save(change(_own_log(old)), old)
        except StoreError:
            if record is None:
                raise
        row = await self._save(ending(rows.cut_back(_own_log(old), row_of(record))), old)
        logger.error("Task %s was ended without its newest output, which the store refuses", task_id)
        return row

    async def _undo_doubtful(self) -> None:
        """Or a message that was refused could run after a restart."""

        async def undo(task_id: str) -> None:
            async with self._lock(task_id):
                if task_id in self._doubtful and not await self._save(row := self._rows.get(task_id), row):
                    await _calling("delete", self._store.delete(task_id))
                    self._doubtful.discard(task_id)

        doubtful = list(self._doubtful)
        for start in range(0, len(doubtful), _UNDOS_AT_ONCE):
            some = doubtful[start : start + _UNDOS_AT_ONCE]
            if all(await asyncio.gather(*map(undo, some), return_exceptions=True)):
                return  # the store is still down

    async def _restore(self) -> None:
        for task_id in list(self._rows):
            self._forget(task_id)
        try:
            if isinstance(self._store, FileStore):
                self._resources.enter_context(self._store._exclusive())
            namespace = self._terms.namespace
            found = [_slim(row_of(each)) async for each in every_record(self._store) if each.namespace == namespace]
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

    async def _change(self, task_id: str, change: Change) -> Row | None:
        async def locked() -> Row | None:
            async with self._lock(task_id):
                row = await self._fetch(task_id)
                return await self._save(change(_own_log(row)), row) if row else None

        return await asyncio.shield(self._apart(locked()))

    async def _change_unsaved(self, task_id: str, change: Change) -> Row | None:
        async with self._lock(task_id):
            return await super()._change_unsaved(task_id, change)

    async def _note_all(self, changes: Sequence[tuple[str, Change]]) -> None:
        async def note(task_id: str, change: Change) -> None:
            try:
                await self._change(task_id, change)
            except StoreError as error:
                logger.warning("The progress of a webhook of task %s could not be saved: %s", task_id, error)
                await self._change_unsaved(task_id, change)

        await asyncio.gather(*starmap(note, changes))

    async def _delete(self, task_id: str) -> None:
        async with self._lock(task_id):
            try:
                row = await self._fetch(task_id)
                if row is not None and self._may_expire(row):  # an answer may have come in the meantime
                    await _calling("delete", self._store.delete(task_id))
                    self._forget(task_id)
            except UnreadableError:
                pass  # such a record is left for someone to look at
            except StoreError as error:
                logger.warning("Task %s has expired, but could not be deleted: %s", task_id, error)

    async def _fetch(self, task_id: str) -> Row | None:
        """The whole row. Needs the task's lock."""
        known = self._rows.get(task_id)
        if known is not None and known.snapshot:
            return known
        # An unknown id may be a record that could not be listed, which deserves its error. Other text from a
        # caller never reaches the user's store.
        if known is None and (task_id in self._doubtful or not _UUID.fullmatch(task_id)):
            return None
        record = await _calling("get", self._store.get(task_id))
        if record is None or record.namespace != self._terms.namespace:
            if known is not None:
                self._forget(task_id)
            return None
        row = row_of(record)
        if known is not None:
            return replace(known, snapshot=row.snapshot, work=row.work)
        self._install(_slim(row))
        self._orphans.append(task_id)
        return row

    async def _save(self, row: Row | None, old: Row | None) -> Row | None:
        if row is None:
            return None
        task_id = row.head.id
        try:
            await _calling("save", self._store.save(record_of(row, self._terms.namespace)))
        except BaseException:
            if old is None or old.head.holder is None:
                self._doubtful.add(task_id)
                if old is not None:
                    self._rows[task_id] = old  # whole, since the store's copy cannot be trusted
            raise
        self._doubtful.discard(task_id)
        self._refused_since.pop(task_id, None)
        self._install(_slim(row))
        return row

    def _apart(self, work: Awaitable[T]) -> asyncio.Future[T]:
        """A save must keep its task's lock until it is over, even if whoever asked for it has left."""
        self._calls.add(call := asyncio.ensure_future(work))
        call.add_done_callback(self._calls.discard)
        return call

    def _lock(self, name: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())


def _own_log(row: Row) -> Row:
    """A change appends to the log in place, and must not show before it is saved."""
    return replace(row, log=row.log and list(row.log))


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
