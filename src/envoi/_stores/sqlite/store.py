"""The store: one thread that writes and one that reads, so that a read never waits for an fsync."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import apsw

from ..._protocol.stamps import new_id
from ..base import (
    Batch,
    Canceled,
    Head,
    Key,
    Listener,
    Outcome,
    Owner,
    Query,
    Record,
    StoreError,
    T,
    Terms,
    Webhook,
    Write,
)
from . import retention, schema, tables, webhooks
from .lane import Lane
from .presence import POLL_SECONDS, Presence


class SQLiteStore:
    durable = True
    shared = True
    rewrites_tasks = False
    reachable = True

    def __init__(self, path: Path) -> None:
        self.holder = ""
        self._path = path

    async def open(self, terms: Terms, listener: Listener) -> None:
        self.holder = new_id()
        self._terms = terms
        self._listener = listener
        self._writer, self._reader = Lane("envoi-sqlite-writer"), Lane("envoi-sqlite-reader")
        try:
            await self._writer.call(self._connect)
        except BaseException as error:
            self._writer.close()
            self._reader.close()
            if isinstance(error, apsw.Error | OSError):
                raise StoreError(f"Cannot open {self._path}: {error}") from None
            raise

    async def close(self) -> None:
        closing = self._reader.call(self._read_db.close)
        self._reader.close()
        await closing
        # Last, because the last connection to close folds the WAL into the file, if it may write.
        closing = self._writer.call(self._disconnect)
        self._writer.close()
        await closing

    async def commit(self, writes: Sequence[Write]) -> Sequence[Outcome]:
        return await self._writer.call(self._commit, writes)

    async def head(self, task_id: str) -> Head | None:
        return await self._reading(tables.head, self._terms.namespace, task_id)

    async def load(self, task_id: str) -> Record | None:
        return await self._reading(tables.load, self._terms.namespace, task_id)

    async def read(self, task_id: str, after: int) -> list[Batch]:
        return await self._reading(tables.read, task_id, after)

    async def find(self, query: Query, view: Callable[[Record], T]) -> tuple[list[T], int]:
        return await self._reading(tables.find, self._terms.namespace, query, view)

    async def find_key(self, digest: str) -> Key | None:
        return await self._reading(tables.find_key, self._terms.namespace, digest)

    async def find_alias(self, owner: Owner, name: str) -> Head | None:
        task_id = await self._reading(tables.find_alias, self._terms.namespace, owner, name)
        return await self.head(task_id) if task_id else None

    async def cancel(self, task_id: str, event: bytes, updated: int) -> Canceled | None:
        canceled = await self._writing(tables.cancel, self._terms, self.holder, task_id, event, updated)
        self._listener.webhooks_due()
        return canceled

    async def claim(self, limit: int) -> list[Record]:
        return await self._claim(tables.orphans, tables.take, limit)

    async def backlog(self) -> int:
        return await self._reading(tables.backlog, self._terms.namespace)

    async def webhooks(self, task_id: str) -> list[Webhook]:
        return await self._reading(webhooks.of_task, task_id)

    async def put_webhook(self, webhook: Webhook) -> None:
        await self._writing(webhooks.put, webhook)

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        await self._writing(webhooks.delete, task_id, webhook_id)

    async def webhook_backlog(self) -> int:
        return await self._reading(webhooks.backlog, self._terms.namespace)

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        return await self._claim(webhooks.ready, webhooks.take, limit)

    async def release_webhooks(self, done: Sequence[Webhook]) -> None:
        await self._writing(webhooks.release, done)

    async def sweep(self) -> None:
        if followed := list(self._listener.followed()):
            await self._writing(retention.keep_logs, self._terms, followed)
        for step in retention.STEPS:
            # In small transactions, so that tasks' commits get their turn in between.
            while await self._writing(step, self._terms) == retention.STEP_ROWS:
                pass

    async def _claim(self, find: Callable[..., list[Any]], take: Callable[..., list[T]], limit: int) -> list[T]:
        def unheld(db: apsw.Connection) -> list[Any]:
            return find(db, self._terms.namespace, self.holder, limit, trust_leases=self._presence.trusts_leases)

        if not await self._reading(unheld):  # the usual case, which needs no write lock
            return []
        return await self._writing(lambda db: take(db, self.holder, unheld(db)))

    async def _reading(self, statement: Callable[..., T], *args: Any) -> T:
        return await self._reader.call(self._transaction, self._read_db, statement, *args)

    async def _writing(self, statement: Callable[..., T], *args: Any) -> T:
        return await self._writer.call(self._transaction, self._write_db, statement, *args)

    # The rest runs on the lanes' threads.

    def _connect(self) -> None:
        self._write_db = schema.prepare(self._path)
        self._read_db = schema.connect(self._path, readonly=True)
        self._presence = Presence(self._write_db, self.holder, self._terms.lease)
        self._writer.repeat(self._tend, POLL_SECONDS)

    def _disconnect(self) -> None:
        self._writer.repeat(None)
        with contextlib.suppress(apsw.Error):  # then the lease runs out by itself
            self._presence.leave()
        self._write_db.close()

    def _tend(self) -> None:
        if news := self._presence.tend():
            self._writer.notify(self._announce, news)

    def _announce(self, news: list[tuple[str, int]]) -> None:
        for task_id, seq in news:
            self._listener.changed(task_id, seq)

    def _commit(self, writes: Sequence[Write]) -> Sequence[Outcome]:
        try:
            results, due = self._transaction(self._write_db, tables.write, self._terms, writes)
        except StoreError as error:
            if len(writes) == 1 or isinstance(error.__cause__, apsw.BusyError):
                return [error] * len(writes)
            # One write may be to blame, and must not take the others down with it.
            return [self._commit([write])[0] for write in writes]
        if due:
            self._writer.notify(self._listener.webhooks_due)
        return results

    def _transaction(self, db: apsw.Connection, statement: Callable[..., T], *args: Any) -> T:
        try:
            db.execute("BEGIN IMMEDIATE" if db is self._write_db else "BEGIN")
            try:
                result = statement(db, *args)
                db.execute("COMMIT")
            finally:
                if db.in_transaction:  # after some errors SQLite has rolled back already
                    db.execute("ROLLBACK")
        except apsw.Error as error:
            raise StoreError(f"{self._path}: {error}") from error
        return result
