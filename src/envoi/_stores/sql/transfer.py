"""Whole tasks out of and into a SQL store, as the rows that a store in memory keeps. This is how tasks are copied."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from msgspec.structs import astuple

from ..._logs import logger, task_extra
from ..base import StoreOptions, UnreadableError
from ..records import Batch, Entry, Key, Snapshot
from ..rows import Row
from . import columns
from .database import Database

T = TypeVar("T")

# The most that is read or written in one go, unless a single task has more.
_ROWS_AT_ONCE, _BYTES_AT_ONCE = 256, 16 * 1024 * 1024
_NO_CONTENT, _NO_WEBHOOK = (None,) * 8, (None,) * 10

_Arguments = tuple[Any, ...]


class Transfer:
    """Exports and inserts whole tasks. `text` is `Dialect.text`."""

    def __init__(self, database: Database, text: Callable[[str], Any], options: StoreOptions) -> None:
        self._db = database
        self._text = text
        self._options = options

    async def export(self, task_ids: Sequence[str]) -> AsyncGenerator[list[Row], None]:
        """See `Maintenance.export`."""
        sizes = await self._db.run("export_sizes", ids=task_ids)
        for some in _in_batches(((task_id, 1, size) for task_id, size in sizes)):
            yield await self._read(some)

    async def insert(self, rows: Sequence[Row]) -> None:
        """See `Maintenance.insert`."""
        namespace = self._options.namespace
        await self._call("import_start", ([(row.head.id,)] for row in rows))
        await self._call("import_events", ([(row.head.id, *batch)] for row in rows for batch in row.log or ()))
        await self._call("import_entries", ([(row.head.id, *astuple(each))] for row in rows for each in row.entries))
        keys = [key for row in rows for key in row.keys]
        await self._call(
            "import_keys", ([(namespace, key.task_id, key.turn, *columns.key_columns(key))] for key in keys)
        )
        await self._call("import_tasks", map(self._arguments_for, rows))

    async def _read(self, task_ids: list[str]) -> list[Row]:
        rows: dict[str, Row] = {}
        for *head, snapshot, snapshot_seq, work, queue_place in await self._db.run("export_tasks", ids=task_ids):
            if snapshot is None:
                raise UnreadableError("the task's record is damaged (its snapshot is missing)")
            row = rows[head[0]] = Row(columns.head_of(head), snapshot, snapshot_seq, work)
            row.queue_place, row.notified = queue_place or 0, row.head.seq
        task_ids = list(rows)
        for task_id, seq, body in await self._db.run("export_interim_snapshots", ids=task_ids):
            if seq > rows[task_id].snapshot_seq:
                rows[task_id].interim = Snapshot(seq, body)
        logs: dict[str, list[Batch]] = defaultdict(list)
        for task_id, seq, body in await self._db.run("export_events", ids=task_ids):
            logs[task_id].append(Batch(seq, body))
        entries: dict[str, list[Entry]] = defaultdict(list)
        for task_id, *entry in await self._db.run("export_entries", ids=task_ids):
            entries[task_id].append(columns.entry_of(entry))
        for task_id, row in rows.items():
            row.log = logs.get(task_id)
            row.set_entries(entries[task_id])
        for digest, content, task_id, turn, expires, keeps_task in await self._db.run("export_keys", ids=task_ids):
            rows[task_id].keys += (Key(digest, content, task_id, turn, expires, bool(keeps_task)),)
        for webhook in map(columns.webhook_of, await self._db.run("export_webhooks", ids=task_ids)):
            rows[webhook.task_id].webhooks += (webhook,)
        for task_id, name in await self._db.run("export_aliases", ids=task_ids):
            if name is None:
                why = "Task %s is copied without the id that its A2A 0.1 caller chose, of which format 1 kept a digest"
                logger.warning(why, task_id, extra=task_extra(task_id))
            else:
                rows[task_id].alias = columns.as_text(name)
        return list(rows.values())

    def _arguments_for(self, row: Row) -> list[_Arguments]:
        """The arguments of the procedure `import_tasks` for one task: a row, and one more for each further webhook."""
        head, text, namespace = row.head, self._text, self._options.namespace
        task_id, caller, tenant, context_id, *rest = astuple(head)
        log_grace = self._options.log_grace if row.log and head.holder is None else None
        start = namespace, log_grace, task_id, text(caller), text(tenant), text(context_id), *rest
        content: _Arguments = (row.queue_place if head.queue_key else None, row.snapshot_seq, row.snapshot, row.work)
        content += (row.interim.seq, row.interim.task) if row.interim else (None, None)
        content += (
            (text(row.alias), columns.alias_digest(namespace, head.owner, row.alias)) if row.alias else (None, None)
        )
        first, *others = [
            (
                text(each.id),
                each.config,
                each.version,
                each.cursor,
                each.until,
                each.due,
                *columns.trouble_columns(each, text),
            )
            for each in row.webhooks
        ] or [_NO_WEBHOOK]
        return [start + content + first, *(start + _NO_CONTENT + webhook for webhook in others)]

    async def _call(self, procedure: str, groups: Iterable[list[_Arguments]]) -> None:
        """Run a procedure for all the rows, in batches. The rows of a group go into one transaction."""
        for batch in _in_batches((group, len(group), _size_of(group)) for group in groups):
            await self._db.call(procedure, [arguments for group in batch for arguments in group])


def _size_of(group: list[_Arguments]) -> int:
    return sum(len(value) for arguments in group for value in arguments if type(value) is bytes)


def _in_batches(items: Iterable[tuple[T, int, int]]) -> Iterator[list[T]]:
    """Gather items into batches of a limited size. Each comes with its number of rows and of bytes."""
    batch: list[T] = []
    rows = size = 0
    for item, its_rows, its_size in items:
        if batch and (rows + its_rows > _ROWS_AT_ONCE or size + its_size > _BYTES_AT_ONCE):
            yield batch
            batch, rows, size = [], 0, 0
        batch.append(item)
        rows += its_rows
        size += its_size
    if batch:
        yield batch
