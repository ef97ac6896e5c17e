"""The store. Any statement's answer can be lost, so each write is either safe to repeat or put right later."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..._protocol.stamps import clock, new_id
from ..._protocol.tasks import TERMINAL
from ..base import (
    ANYONE,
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
from . import columns
from . import statements as sql
from .database import Database, Unreachable
from .lease import Lease
from .news import News

_ENDED = [state.value for state in TERMINAL]
_STEP_ROWS = 500
_COMMIT_BYTES = 64 * 1024 * 1024  # a statement may have 1 GB
# How long a commit whose answer was lost is repeated, to learn what became of it, before its callers get an error.
_DOUBT_SECONDS = 8.0


class PostgresStore:
    durable = True
    shared = True
    rewrites_tasks = False

    def __init__(self, url: str) -> None:
        self.holder = ""
        self._db = Database(url)

    @property
    def reachable(self) -> bool:
        return self._db.reachable

    async def open(self, terms: Terms, listener: Listener) -> None:
        self.holder = new_id()
        self._terms, self._space, self._listener = terms, terms.namespace, listener
        self._serving: set[tuple[str, str]] = set()  # webhooks
        self._may_have_strays = False
        self._lease = Lease(self._db, self.holder, terms.lease)
        self._news = News(self._db, terms.namespace, self.holder, listener)
        await self._db.open()
        try:
            await self._lease.take()
        except BaseException:
            await self._db.close()
            raise
        await self._news.start()

    async def close(self) -> None:
        await self._news.stop()
        await asyncio.gather(self._lease.give_up(), self._db.close())

    async def commit(self, writes: Sequence[Write]) -> Sequence[Outcome]:
        if len(writes) > 1 and sum(map(_size, writes)) > _COMMIT_BYTES:
            return [*await self.commit(writes[: len(writes) // 2]), *await self.commit(writes[len(writes) // 2 :])]
        order = sorted(range(len(writes)), key=lambda at: writes[at].head.id)
        try:
            passed, webhooks_due = await self._commit([columns.row_for(self._space, writes[at]) for at in order])
        except StoreError as error:
            if len(writes) == 1 or isinstance(error, Unreachable):
                return [error] * len(writes)
            # One write may be to blame, and must not take the others down with it.
            return [(await self.commit([write]))[0] for write in writes]
        results: list[bool] = [result for _, result in sorted(zip(order, passed, strict=True))]
        for write, result in zip(writes, results, strict=True):
            if result and write.guard and write.events:  # nobody elsewhere can be following a new task
                self._news.changed(write.head.id, write.head.seq)
            if result and write.head.holder == ANYONE:
                self._news.work_due()
        if webhooks_due:
            self._listener.webhooks_due()
        return results

    async def head(self, task_id: str) -> Head | None:
        rows = await self._db.read(sql.GET_HEAD, self._space, task_id) if task_id.isprintable() else []
        return columns.head_of(rows[0]) if rows else None

    async def load(self, task_id: str) -> Record | None:
        records = await self._load([task_id]) if task_id.isprintable() else []
        return records[0] if records else None

    async def read(self, task_id: str, after: int) -> list[Batch]:
        return [Batch(*row) for row in await self._db.read(sql.READ, task_id, after)]

    async def find(self, query: Query, view: Callable[[Record], T]) -> tuple[list[T], int]:
        values: list[Any] = [self._space, query.owner.caller.encode(), query.owner.tenant.encode()]
        matches = "FROM envoi.tasks t WHERE namespace = $1 AND caller = $2 AND tenant = $3 AND NOT hidden"
        filters = {"context_id =": query.context_id.encode() or None, "state =": query.state, "updated >=": query.since}
        for condition, value in filters.items():
            if value is not None:
                values.append(value)
                matches += f" AND {condition} ${len(values)}"
        ((total,),) = await self._db.read(f"SELECT count(*) {matches}", *values)
        if query.before is not None:
            values += query.before[0], query.before[1].replace("\0", "")
            matches += f" AND (updated, id) < (${len(values) - 1}, ${len(values)})"
        page = f"SELECT {sql.SMALL_RECORD} {matches} ORDER BY updated DESC, id DESC LIMIT {query.limit or 'ALL'}"
        found = []
        for listed in map(columns.record_of, await self._db.read(page, *values)):
            if record := listed if listed.snapshot else await self.load(listed.head.id):
                record.head.updated = listed.head.updated  # its place in the list, from which the next page starts
                found.append(view(record))
        return found, total

    async def find_key(self, digest: str) -> Key | None:
        rows = await self._db.read(sql.FIND_KEY, self._space, digest)
        return Key(*rows[0]) if rows else None

    async def find_alias(self, owner: Owner, name: str) -> Head | None:
        rows = await self._db.read(sql.FIND_ALIAS, columns.alias_digest(self._space, owner, name))
        return columns.head_of(rows[0]) if rows else None

    async def cancel(self, task_id: str, event: bytes, updated: int) -> Canceled | None:
        try:
            ((adopted,),) = await self._db.run(sql.CANCEL, self._space, self.holder, task_id, event, updated, _ENDED)
            record = None if adopted is None else await self.load(task_id)
        except StoreError:
            self._may_have_strays = True
            raise
        if record is None:
            return None
        self._news.changed(task_id, record.head.seq)
        self._listener.webhooks_due()
        return Canceled(record, adopted)

    async def claim(self, limit: int) -> list[Record]:
        try:
            if self._may_have_strays:
                await self._let_strays_go()
            taken = await self._db.run(sql.CLAIM, *self._claimant(), limit)
            return await self._load([task_id for (task_id,) in taken]) if taken else []
        except StoreError:
            self._may_have_strays = True
            raise

    async def backlog(self) -> int:
        count: int = (await self._db.read(sql.BACKLOG, self._space))[0][0]
        return count

    async def webhooks(self, task_id: str) -> list[Webhook]:
        rows = await self._db.read(sql.WEBHOOKS, task_id) if task_id.isprintable() else []
        return list(map(columns.webhook_of, rows))

    async def put_webhook(self, webhook: Webhook) -> None:
        values = webhook.task_id, webhook.id.encode(), webhook.config, webhook.version
        await self._db.read(sql.PUT_WEBHOOK, self._space, *values)

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        await self._db.read(sql.DELETE_WEBHOOK, task_id, webhook_id.encode())

    async def webhook_backlog(self) -> int:
        count: int = (await self._db.read(sql.WEBHOOK_BACKLOG, self._space))[0][0]
        return count

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        serving = [task_id for task_id, _ in self._serving], [name.encode() for _, name in self._serving]
        claimed = list(
            map(columns.webhook_of, await self._db.run(sql.CLAIM_WEBHOOKS, *self._claimant(), limit, *serving))
        )
        self._serving.update((each.task_id, each.id) for each in claimed)
        return claimed

    async def release_webhooks(self, done: Sequence[Webhook]) -> None:
        now = clock()  # a pause, not a time, since our clock is not the database's
        rows = [
            (each.task_id, each.id.encode(), each.cursor, each.failing_since, (each.due or now) - now) for each in done
        ]
        await self._db.read(sql.RELEASE_WEBHOOKS, self.holder, *map(list, zip(*rows, strict=True)))
        self._serving.difference_update((each.task_id, each.id) for each in done)

    async def sweep(self) -> None:
        self._may_have_strays = True  # a commit that we gave up on may have landed long after
        if followed := [each for each in self._listener.followed() if each.isprintable()]:
            await self._db.run(sql.KEEP_LOGS, self._space, followed, self._terms.log_grace)
        ages = [
            None if keep is None else int(keep * 1e6) for keep in (self._terms.keep_finished, self._terms.keep_waiting)
        ]
        steps: dict[str, list[Any]] = {sql.TRIM_LOGS: [], sql.EXPIRE_KEYS: [], sql.EXPIRE_TASKS: [*ages, _ENDED]}
        for statement, values in steps.items():
            while len(await self._db.run(statement, self._space, _STEP_ROWS, *values)) == _STEP_ROWS:
                pass

    async def _commit(self, rows: list[tuple[Any, ...]]) -> Any:
        give_up = None
        while True:
            try:
                return (await self._db.run(sql.COMMIT, self._space, self.holder, self._terms.log_grace, rows))[0]
            except Unreachable as error:
                if give_up is None and not error._in_doubt:
                    raise
                give_up = give_up or time.monotonic() + _DOUBT_SECONDS
                if time.monotonic() > give_up:
                    self._may_have_strays = error._in_doubt = True
                    raise
            await asyncio.sleep(0.05)

    async def _let_strays_go(self) -> None:
        """Tasks that are held in our name, although we never heard that the write which made it so went through."""
        self._may_have_strays = False
        before = set(self._listener.held())
        stored = await self._db.read(sql.HELD, self._space, self.holder)
        known = before.union(self._listener.held())
        if strays := [row for row in stored if row[0] not in known]:
            await self._db.run(sql.LET_GO, self.holder, *map(list, zip(*strays, strict=True)))

    async def _load(self, task_ids: list[str]) -> list[Record]:
        return list(map(columns.record_of, await self._db.read(sql.LOAD, self._space, task_ids)))

    def _claimant(self) -> tuple[str, str, bool, float]:
        return self._space, self.holder, self._lease.trusts_leases, self._terms.lease


def _size(write: Write) -> int:
    return sum(map(len, write.events)) + len(write.snapshot.task if write.snapshot else b"") + len(write.work or b"")
