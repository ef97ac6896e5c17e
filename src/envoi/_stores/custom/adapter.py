"""A user's TaskStore as a store for the engine.

The indexes and the running tasks stay in memory, and every other row is kept without its content. A change is saved
before it is shown, except a chunk. Three guards make up for what a TaskStore does not promise:

- Each task has a lock, which a save keeps until it is over, even if whoever asked for it has left or run out of time.
  So a later save never overtakes it.
- A save that raised may have taken effect. Unless the task's turn is going to repeat it, it is undone, or a message
  that was refused could run after a restart.
- A store may refuse a record for its size. Such a task can still be ended, with the output that was last saved.
"""

import asyncio
import contextlib
import math
import re
from collections import OrderedDict
from collections.abc import Coroutine, Hashable, Sequence
from itertools import starmap
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from msgspec.structs import replace

from ..._logs import logger, task_extra
from ..._protocol.events import is_status
from .. import rows
from ..base import Outcome, StoreError, UnreachableError, UnreadableError
from ..deadline import Deadline
from ..memory import MemoryStore
from ..records import QUEUED, Head, Write
from ..rows import Change, Row
from ..table import Table
from .files import FileStore
from .protocol import TaskStore, every_record, probe_record
from .record import record_of, row_of, with_checkpoint_snapshot, with_current_snapshot

T = TypeVar("T")

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CLOSING_SECONDS = 2
_SLOW_SECONDS = 1
_UNDOS_AT_ONCE = 16
_FIRST_LISTING_SECONDS = 30


class TaskStoreAdapter(MemoryStore):
    """A MemoryStore that saves its rows through a user's TaskStore. See the module's overview."""

    durable = True
    rewrites_tasks = True

    def __init__(self, store: TaskStore, *, is_sibling: bool = False) -> None:
        super().__init__()
        self._store = store
        self._is_sibling = is_sibling
        self._listings = 0
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()
        self._resources = contextlib.ExitStack()
        self._calls: set[asyncio.Task[Any]] = set()
        self._doubtful: set[str] = set()  # The tasks with a save to undo.
        self._oldest_answered_at = -math.inf  # When the call that had waited longest last got its answer.
        self._has_failed = False  # Since the last save that worked.
        # When each call that is under way began, the oldest first.
        self._began: OrderedDict[object, float] = OrderedDict()

    def reopened(self) -> "TaskStoreAdapter":
        """Another adapter for the same store, to be opened while this one is closed."""
        return TaskStoreAdapter(self._store)

    def sibling(self) -> "TaskStoreAdapter":
        return TaskStoreAdapter(self._store, is_sibling=True)

    async def close(self) -> None:
        await super().close()
        with self._resources:
            self._spawn(self._undo_doubtful())
            _, late = await asyncio.wait(self._calls, timeout=_CLOSING_SECONDS)
            for call in late:
                call.cancel()
            if late:
                await asyncio.wait(late, timeout=_CLOSING_SECONDS)

    async def check(self) -> None:
        """Raise StoreError if the user's store is down.

        A record of our own is saved only after a failure or a delay, to tell an outage from one bad task.
        """
        slow_since = asyncio.get_running_loop().time() - _SLOW_SECONDS
        is_slow = next(iter(self._began.values()), slow_since) < slow_since and not self._is_working_through_calls()
        if self._has_failed or is_slow:
            await self._in_time(self._probe())

    async def commit(self, writes: Sequence[Write]) -> Sequence[Outcome | asyncio.Future[Outcome]]:
        return [self._commit(write) for write in writes]

    async def head(self, task_id: str) -> Head | None:
        if task_id not in self._table.rows:
            await self._whole(task_id)
        return await super().head(task_id)

    async def claim(self, task_ids: Sequence[str]) -> list[Head]:
        # A save that is under way would put the row back as it was before the claim.
        return await super().claim([task_id for task_id in task_ids if not self._lock(task_id).locked()])

    async def requeue(self, *, runs_turns: bool) -> None:
        await super().requeue(runs_turns=runs_turns)
        if self._doubtful and not self._lock("undo").locked():
            self._spawn(self._undo_doubtful())

    # What MemoryStore lets a subclass override.

    async def _restore(self) -> None:
        self._table = Table()
        found = []
        # A sibling is opened for a task, which must not hang with it. Each try gets more time, for a large store.
        seconds = _FIRST_LISTING_SECONDS * 2 ** min(self._listings, 8) if self._is_sibling else None
        self._listings += 1
        try:
            if isinstance(self._store, FileStore) and not self._is_sibling:  # The first one has the folder's lock.
                self._resources.enter_context(self._store._locked_folder(self._options))
            async with asyncio.timeout(seconds):
                async for record in every_record(self._store):
                    if record.namespace == self._options.namespace:
                        row = row_of(record)
                        found.append(_slim(row if row.awaits_delivery else replace(row, log=None)))
                    elif not self._other_namespaces.get(record.namespace):
                        self._other_namespaces[record.namespace] = not record.task.status.state.is_terminal
        except Exception as error:
            self._resources.close()
            raise _store_error("list", error) from error
        except asyncio.CancelledError:
            self._resources.close()
            raise
        for row in sorted(found, key=lambda row: row.head.updated):
            self._put(row)

    async def _whole(self, task_id: str) -> Row | None:
        known = self._table.rows.get(task_id)
        if known is not None and known.snapshot:
            return known

        async def fetch() -> Row | None:
            async with self._lock(task_id):
                return await self._fetch(task_id)

        return await self._in_time(fetch())

    async def _change(self, task_id: str, change: Change) -> Row | None:
        async def save() -> Row | None:
            async with self._lock(task_id):
                old = await self._fetch(task_id)
                return await self._save(change(old), old) if old else None

        return await self._in_time(save(), self._size_of(task_id))

    async def _end(self, task_id: str, ending: Change) -> Row | None:
        try:
            return await self._change(task_id, ending)
        except UnreachableError:
            raise
        except StoreError:
            if task_id not in self._table.held:
                raise
        return await self._in_time(self._end_with_what_was_saved(task_id, ending), self._size_of(task_id))

    async def _note_progress(self, changes: Sequence[tuple[str, Change]]) -> None:
        async def note(task_id: str, change: Change) -> None:
            try:
                await self._change(task_id, change)
            except StoreError as error:
                logger.warning("The progress of a webhook of task %s could not be saved: %s", task_id, error)
                self._change_unsaved(task_id, change)

        await asyncio.gather(*starmap(note, changes))

    async def _delete(self, task_id: str) -> None:
        async def delete() -> None:
            async with self._lock(task_id):
                row = await self._fetch(task_id)
                if row is not None and self._may_expire(row):  # An answer may have come in the meantime.
                    await self._call("delete", task_id)
                    self._table.drop(task_id)

        try:
            await self._in_time(delete())
        except UnreadableError:
            pass  # Such a record is left for someone to look at.
        except StoreError as error:
            logger.warning(
                "Task %s has expired, but could not be deleted: %s", task_id, error, extra=task_extra(task_id)
            )

    async def _erase(self, task_id: str) -> None:
        async def erase() -> None:
            async with self._lock(task_id):
                await self._call("delete", task_id)
                await MemoryStore._erase(self, task_id)

        await self._in_time(erase())

    async def _insert(self, row: Row) -> None:
        await self._in_time(self._save(with_checkpoint_snapshot(row), None), len(row.snapshot))

    # Saving.

    def _commit(self, write: Write) -> Outcome | asyncio.Future[Outcome]:
        if _is_only_chunks(write) and not self._lock(write.head.id).locked():
            return self._apply(write, notify=False)

        async def outcome() -> Outcome:
            try:
                return await self._in_time(self._write(write), write.size + self._size_of(write.head.id))
            except Exception as error:
                return error

        return self._spawn(outcome())

    async def _write(self, write: Write) -> bool:
        head = write.head
        # Two writes with one key or alias must not both find it free, and those that join a line must land in order.
        known = self._table.rows.get(head.id)
        line = None if known and known.head.queue_key else head.queue_key
        names = line, write.key and write.key.digest, write.alias and (head.owner, write.alias.name), head.id
        async with contextlib.AsyncExitStack() as locks:
            for name in filter(None, names):
                await locks.enter_async_context(self._lock(name))
            if _is_only_chunks(write):
                return self._apply(write, notify=False)
            verdict = self._verdict(self._table.rows.get(head.id), write)
            if verdict is not None:
                return verdict
            old = None if write.guard is None else await self._fetch(head.id)
            return await self._save(rows.written(old, write), old) is not None

    async def _end_with_what_was_saved(self, task_id: str, ending: Change) -> Row | None:
        """End a task whose ending was refused, without its newest output if that is to blame.

        If the store takes the last record again but not the new one, the newest output is what it refuses.
        """
        async with self._lock(task_id):
            old = self._table.rows[task_id]
            record = await self._call("get", task_id)
            if record is not None:
                await self._call("save", record)  # A store that is merely down fails here.
            try:
                return await self._save(ending(old), old)
            except StoreError:
                if record is None:
                    raise
            row = await self._save(ending(_cut_back(old, row_of(record))), old)
        logger.error("Task %s was ended without its newest output, which the store refuses", task_id)
        return row

    async def _save(self, row: Row | None, old: Row | None) -> Row | None:
        """Save the row through the user's store, and only then put it into the table. The task's lock must be held."""
        if row is None:
            return None
        task_id = row.head.id
        row = with_current_snapshot(row)
        try:
            await self._call("save", record_of(row, self._options.namespace))
        except BaseException:
            if task_id not in self._table.held:
                self._doubtful.add(task_id)
                if old is not None:
                    self._table.put(old)  # It is kept whole, since the store's copy cannot be trusted.
            raise
        self._has_failed = False
        self._doubtful.discard(task_id)
        self._put(_slim(row))
        return row

    async def _undo_doubtful(self) -> None:
        async def undo(task_id: str) -> None:
            async with self._lock(task_id):
                if task_id not in self._doubtful:
                    return
                if row := self._table.rows.get(task_id):
                    await self._save(row, row)
                else:
                    await self._call("delete", task_id)
                    self._doubtful.discard(task_id)

        async with self._lock("undo"):
            doubtful = list(self._doubtful)
            for start in range(0, len(doubtful), _UNDOS_AT_ONCE):
                undos = [self._in_time(undo(task_id)) for task_id in doubtful[start : start + _UNDOS_AT_ONCE]]
                if all(await asyncio.gather(*undos, return_exceptions=True)):
                    return  # The store is still down.

    async def _probe(self) -> None:
        record = probe_record(self._options.namespace)
        async with self._lock(record.id):
            self._doubtful.add(record.id)  # So it is deleted later, if that fails now.
            await self._call("save", record)
            self._has_failed = False
            with contextlib.suppress(StoreError):
                await self._call("delete", record.id)
                self._doubtful.discard(record.id)

    # Reading.

    async def _fetch(self, task_id: str) -> Row | None:
        """The whole row, from the user's store if the table has only a slim one. The task's lock must be held."""
        known = self._table.rows.get(task_id)
        if known is not None and known.snapshot:
            return known
        # An unknown id may be a record that could not be listed, which deserves its error. Other text from a
        # caller never reaches the user's store.
        if known is None and (task_id in self._doubtful or not _UUID.fullmatch(task_id)):
            return None
        try:
            record = await self._call("get", task_id)
        except UnreadableError:
            if known is not None and known.head.holder is not None:  # It can neither run nor be ended.
                self._table.drop(task_id)
            raise
        known = self._table.rows.get(task_id)
        if record is None or record.namespace != self._options.namespace:
            if known is not None:
                self._table.drop(task_id)
            return None
        row = row_of(record)
        if known is not None:
            row = _filled(known, row)
        self._put(_slim(row))
        return row

    # Calling the user's store.

    async def _call(self, method: str, argument: object) -> Any:
        """One call to the user's store, which raises only StoreError unless we cancel it."""
        task = asyncio.current_task()
        assert task is not None
        self._began[task] = task.get_loop().time()
        try:
            result = await getattr(self._store, method)(argument)
            if next(iter(self._began)) is task:
                self._oldest_answered_at = task.get_loop().time()
            return result
        except (UnreadableError, GeneratorExit):
            raise
        except BaseException as error:  # Some drivers leak a CancelledError of their own.
            self._has_failed = self._has_failed or method != "delete"
            if task.cancelling():
                raise
            raise _store_error(method, error) from error
        finally:
            del self._began[task]

    def _is_working_through_calls(self) -> bool:
        """Whether the store is only busy, and does not hang.

        A busy store answers its oldest calls. One that hangs soon is the oldest, whatever becomes of later ones.
        """
        return asyncio.get_running_loop().time() - self._oldest_answered_at < _SLOW_SECONDS

    async def _in_time(self, work: Coroutine[Any, Any, T], size: int = 0) -> T:
        """Run `work` to its end even if our caller leaves, but cancel it at the deadline."""
        call = self._spawn(work)

        async def watch() -> T:
            try:
                with Deadline("The store", size, self._is_working_through_calls):
                    await asyncio.wait([call])
            finally:
                call.cancel()
            if call.cancelled():
                raise UnreachableError("The store was closed")
            return call.result()

        watcher = self._spawn(watch())
        await asyncio.wait([watcher])
        if watcher.cancelled():
            raise UnreachableError("The store was closed")
        return watcher.result()

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        call = asyncio.ensure_future(work)
        self._calls.add(call)
        call.add_done_callback(self._call_over)
        return call

    def _call_over(self, call: asyncio.Task[Any]) -> None:
        self._calls.discard(call)
        if not call.cancelled():
            call.exception()  # Whoever asked may have left, and asyncio would log an error that nobody has seen.

    def _lock(self, name: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def _size_of(self, task_id: str) -> int:
        row = self._table.rows.get(task_id)
        if row is None:
            return 0
        return len(row.snapshot) + (len(row.interim.task) if row.interim else 0)


def _is_only_chunks(write: Write) -> bool:
    """Whether the write has nothing but chunks.

    Such a write is not saved. Webhooks wait for the next save, so that they hear of nothing that a crash undoes.
    """
    has_more = write.snapshot is not None or write.work is not None or write.entries or not write.events
    return not (has_more or any(map(is_status, write.events)))


def _slim(row: Row) -> Row:
    """The row as the table keeps it: without its content, if no process holds the task."""
    if row.head.holder in (None, QUEUED):
        return replace(row, snapshot=b"", work=None, interim=None, entry_list=None, entry_count=0)
    return row


def _filled(slim: Row, saved: Row) -> Row:
    """A slim row with the content of the one that was saved."""
    names = "snapshot", "snapshot_seq", "work", "interim", "entry_list", "entry_count"
    content = {name: getattr(saved, name) for name in names}
    return replace(slim, log=slim.log or saved.log, **content)


def _cut_back(row: Row, saved: Row) -> Row:
    """The row without the output that has come since `saved`. Its readers keep their place in the log."""
    seq = row.head.seq
    return replace(
        row,
        snapshot=saved.record().snapshot,
        snapshot_seq=seq,
        interim=None,
        webhooks=tuple(replace(each, cursor=seq) for each in row.webhooks),
    )


def _store_error(method: str, error: BaseException) -> StoreError:
    return StoreError(str(error) if isinstance(error, StoreError) else f"The store's {method} failed: {error!r}")
