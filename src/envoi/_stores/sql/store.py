"""Tasks in a SQL database that processes share. The methods are those of `Store`, which describes them.

The rules themselves are the statements in `queries`, by the names that are used here.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from ..._protocol.ids_and_times import now_micros
from ..._protocol.tasks import TaskState
from ..base import READ_BYTES, Listener, Outcome, StoreError, StoreOptions, UnreachableError
from ..records import QUEUED, Batch, Entry, Head, Key, Kind, Listed, Owner, Position, Query, Record, Webhook, Write
from . import columns
from .database import Database
from .dialect import Dialect
from .heartbeat import Heartbeat
from .leases import Leases, new_holder
from .maintenance import SQLMaintenance
from .retention import Retention

# The most that goes into one transaction. SQLite takes 32,766 parameters, and PostgreSQL 1 GB.
_COMMIT_WRITES, _COMMIT_BYTES = 512, 64 * 1024 * 1024
_TASK_ID = attrgetter("head.id")
_TIMERS_AT_ONCE = 1000
_LONGER_THAN_AN_UPGRADE = 30 * 86_400 * 1_000_000  # In microseconds.
_END_OF_TIME = 2**63 - 1


class SQLStore:
    """The store for one namespace of a SQL database, which it reaches through a dialect."""

    durable = True
    shared = True
    rewrites_tasks = False
    maintenance: SQLMaintenance

    def __init__(self, dialect: Dialect, path: Path | None = None) -> None:
        self.path = path  # It is set only for a database that is a local file.
        self.name = dialect.name
        self.holder = ""
        self.has_old_replicas = False
        self._dialect = dialect
        self._clock_offset = 0  # How far the database's clock is ahead of ours.

    @property
    def poll_interval(self) -> float:
        return self._dialect.poll_interval

    def now(self) -> int:
        return now_micros() + self._clock_offset

    def sibling(self) -> "SQLStore":
        return SQLStore(self._dialect.sibling(), self.path)

    async def open(self, options: StoreOptions, listener: Listener) -> None:
        self.holder = new_holder(options.namespace, options.lease)
        self._options = options
        self._listener = listener
        self._db = Database(self._dialect, options.namespace, self.holder)
        self._retention = Retention(self._db, options)
        self._leases = Leases()
        self.maintenance = SQLMaintenance(self._dialect, options, self.holder)
        await self._dialect.open(self.holder, options, listener)
        try:
            if options.may_migrate:
                await self._db.run("add_namespace", root=options.root or options.namespace)
            await self._outlook()
            if not options.is_visit:
                self._heartbeat = Heartbeat(self._dialect, self.holder, options)
                ((expires,),) = await self._db.run("renew_lease", lease=int(options.lease * 1e6))
                self._heartbeat.start(expires)
        except BaseException:
            await self._dialect.close()
            raise

    async def close(self) -> None:
        try:
            if not self._options.is_visit:
                await self._heartbeat.stop()
        finally:
            await self._dialect.close()

    async def check(self) -> None:
        await self._db.run("touch_lease")

    # Writing.

    async def commit(self, writes: Sequence[Write]) -> Sequence[Outcome | asyncio.Future[Outcome]]:
        # Rows are locked in the order of their ids, so that two commits cannot wait for each other. For new tasks that
        # is also the order in which they join a line.
        ordered = sorted(writes, key=_TASK_ID)
        outcomes = dict(zip(map(id, ordered), await self._commit(ordered), strict=True))
        return [outcomes[id(write)] for write in writes]

    async def end(
        self, task_id: str, state: TaskState, event: bytes, updated: int, *, adopter: str, epoch: int | None = None
    ) -> Head | None:
        row = self._options.namespace, task_id, epoch, state, event, updated, adopter
        if not await self._passes("cancel_or_fail", row):
            return None
        self._listener.webhooks_due()
        head = await self.head(task_id)
        if head is not None:
            self._announce(head)
        return head

    async def append(self, task_id: str, kind: Kind, body: bytes, *, limit: int, key: Key | None = None) -> bool:
        row = self._options.namespace, task_id, kind, body, limit, key and key.turn, *columns.key_columns(key)
        if not (_may_exist(task_id) and await self._passes("append_input", row, [key.digest] if key else [])):
            return False
        self._dialect.announce_work()
        return True

    # Reading.

    async def head(self, task_id: str) -> Head | None:
        rows = await self._db.run("head", id=task_id) if _may_exist(task_id) else []
        return columns.head_of(rows[0]) if rows else None

    async def load(self, task_id: str, until: int | None = None) -> Record | None:
        rows = await self._db.run("load", id=task_id, until=until) if _may_exist(task_id) else []
        return columns.record_of(rows[0], until) if rows else None

    async def read(self, task_id: str, after: int) -> list[Batch]:
        return [Batch(*row) for row in await self._db.run("read", id=task_id, after=after, bytes=READ_BYTES)]

    async def entries(self, task_id: str) -> list[Entry]:
        return list(map(columns.entry_of, await self._db.run("entries", id=task_id)))

    async def inputs(self, task_id: str, after: int) -> list[Entry]:
        return list(map(columns.entry_of, await self._db.run("inputs", id=task_id, after=after)))

    async def positions(self, task_ids: Collection[str]) -> list[Position]:
        return [Position(*row) for row in await self._db.run("positions", ids=_possible(task_ids))]

    async def find(self, query: Query, before: tuple[int, str] | None, limit: int) -> list[Listed]:
        updated, task_id = before or (_END_OF_TIME, "")
        page = {"before_updated": updated, "before_id": task_id.replace("\0", ""), "limit": limit}
        statement = "find_by_context" if query.context_id else "find_by_owner"
        return list(map(columns.listed_of, await self._db.run(statement, **self._filters(query), **page)))

    async def count(self, query: Query) -> int:
        statement = "count_by_context" if query.context_id else "count_by_owner"
        ((total,),) = await self._db.run(statement, **self._filters(query))
        return int(total)

    async def earlier(self, head: Head, limit: int) -> list[Listed]:
        filters = self._filters(Query(head.owner, head.context_id))
        rows = await self._db.run("earlier", **filters, created=head.created, id=head.id, limit=limit)
        return list(map(columns.listed_of, rows))

    async def find_key(self, digest: str) -> Key | None:
        rows = await self._db.run("find_key", digest=digest)
        return Key(*rows[0]) if rows else None

    async def find_alias(self, owner: Owner, name: str) -> Head | None:
        digest = columns.alias_digest(self._options.namespace, owner, name)
        filters = self._filters(Query(owner))
        rows = await self._db.run("find_alias", **filters, alias_name=self._dialect.text(name), alias_digest=digest)
        return columns.head_of(rows[0]) if rows else None

    # The queue.

    async def queued_callers(self, after: str, limit: int) -> list[str]:
        rows = await self._db.run("queued_callers", after=self._dialect.text(after), limit=limit)
        return [columns.as_text(caller) for (caller,) in rows]

    async def queued(self, caller: str, limit: int) -> list[str]:
        return [task_id for (task_id,) in await self._db.run("queued", caller=self._dialect.text(caller), limit=limit)]

    async def line(self, queue_key: str) -> list[Head]:
        return list(map(columns.head_of, await self._db.run("line", queue_key=queue_key)))

    async def queue_lengths(self) -> Counter[str]:
        return Counter({columns.as_text(caller): count for caller, count in await self._db.run("queue_lengths")})

    async def queued_since(self) -> int | None:
        ((since,),) = await self._db.run("queued_since")
        return None if since is None else int(since)

    async def namespaces_with_work(self, namespaces: Sequence[str]) -> list[str]:
        return [name for (name,) in await self._db.run("namespaces_with_work", ids=_possible(namespaces))]

    async def claim(self, task_ids: Sequence[str]) -> list[Head]:
        claimed = {row[0]: columns.head_of(row) for row in await self._db.run("claim", ids=task_ids)}
        return [claimed[task_id] for task_id in task_ids if task_id in claimed]

    async def held(self) -> list[str]:
        return [task_id for (task_id,) in await self._db.run("held")]

    async def requeue(self, *, runs_turns: bool) -> None:
        database_time, timers_are_due = await self._outlook()
        while timers_are_due:
            timers_are_due = len(await self._db.run("wake", limit=_TIMERS_AT_ONCE)) == _TIMERS_AT_ONCE
        for holder in await self._dead_holders(database_time):
            await self._db.run("free_webhooks", holder=holder)
            if runs_turns:
                await self._db.run("requeue_tasks", holder=holder)
                self._dialect.announce_work()

    # Webhooks.

    async def webhooks(self, task_id: str) -> list[Webhook]:
        rows = await self._db.run("webhooks", id=task_id) if _may_exist(task_id) else []
        return list(map(columns.webhook_of, rows))

    async def put_webhook(self, webhook: Webhook) -> bool:
        limits = self._options.namespace, self._options.max_webhooks_per_task
        row = *limits, webhook.task_id, self._dialect.text(webhook.id), webhook.config, webhook.version
        return await self._passes("put_webhook", row)

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        await self._db.run("delete_webhook", id=task_id, webhook_id=self._dialect.text(webhook_id))

    async def webhook_backlog(self) -> int:
        ((count,),) = await self._db.run("webhook_backlog")
        return int(count)

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        if not await self._db.run("any_webhook_due"):  # This is the usual case, and it needs no write lock.
            return []
        return list(map(columns.webhook_of, await self._db.run("claim_webhooks", limit=limit)))

    async def held_webhooks(self) -> list[Webhook]:
        return list(map(columns.webhook_of, await self._db.run("held_webhooks")))

    async def release_webhooks(self, done: Sequence[Webhook]) -> None:
        # When each is due goes to the database as a delay, because our clock is not the database's.
        now = now_micros()
        text = self._dialect.text
        rows = [
            (
                self.holder,
                each.task_id,
                text(each.id),
                each.cursor,
                (each.due or now) - now,
                *columns.trouble_columns(each, text),
            )
            for each in sorted(done, key=lambda each: each.task_id)
        ]
        for start in range(0, len(rows), _COMMIT_WRITES):
            await self._db.call("release_webhook", rows[start : start + _COMMIT_WRITES])

    # Retention.

    async def sweep(self) -> None:
        await self._retention.sweep(_possible(self._listener.followed()))

    # The rest.

    async def _outlook(self) -> tuple[int, bool]:
        """The database's time, and whether any timer is due."""
        before = now_micros()
        ((database_time, timers_are_due, self.has_old_replicas),) = await self._db.run("outlook")
        # The clock was read at some moment during the call, so the offset is moved only as far as it has to be.
        self._clock_offset = min(max(self._clock_offset, database_time - now_micros()), database_time - before)
        return database_time, timers_are_due

    async def _commit(self, writes: Sequence[Write]) -> list[Outcome]:
        """Commit the writes in one transaction or, if they are too many or that fails, in halves."""
        size = sum([write.size for write in writes])
        if len(writes) == 1 or (len(writes) <= _COMMIT_WRITES and size <= _COMMIT_BYTES):
            try:
                return await self._commit_together(writes, size)
            except StoreError as error:
                if len(writes) == 1 or isinstance(error, UnreachableError):
                    return [error] * len(writes)
        # There are too many, or one of them may be to blame and must not take the others down with it.
        half = len(writes) // 2
        first = await self._commit(writes[:half])
        if isinstance(first[-1], UnreachableError):  # The rest would only wait as long again.
            return [*first, *[UnreachableError(str(first[-1]))] * (len(writes) - half)]
        return [*first, *await self._commit(writes[half:])]

    async def _commit_together(self, writes: Sequence[Write], size: int) -> list[Outcome]:
        """Commit the writes in one transaction, with the shortest procedure that can, and tell other processes."""
        if all(write.is_only_steps and len(write.entries) == 1 for write in writes):
            verdicts = await self._db.call("commit_steps", [*map(columns.entry_row, writes)], (), size)
            return [verdict != "refused" for verdict in verdicts]
        if all(write.is_only_chunks for write in writes):
            rows = [columns.chunks_row(write, self.holder) for write in writes]
            verdicts = await self._db.call("commit_chunks", rows, (), size)
        else:
            verdicts = await self._commit_in_full(writes, size)
        for write, verdict in zip(writes, verdicts, strict=True):
            # Nobody elsewhere can be following a new task, and nobody is shown entries.
            if verdict != "refused" and (write.guard or write.head.holder == QUEUED) and not write.is_only_steps:
                self._announce(write.head)
        if "webhooks_due" in verdicts:
            self._listener.webhooks_due()
        return [verdict != "refused" for verdict in verdicts]

    async def _commit_in_full(self, writes: Sequence[Write], size: int) -> Sequence[str | None]:
        options, text = self._options, self._dialect.text
        common = options.namespace, self.holder, options.max_webhooks_per_task
        usual = without_snapshot = *common, options.log_grace
        if self.has_old_replicas:  # Their sweep drops a whole log, even the events that no snapshot has.
            without_snapshot = *common, _LONGER_THAN_AN_UPGRADE
        rows = [
            (usual if write.snapshot else without_snapshot) + columns.row_for(write, options.namespace, text)
            for write in writes
        ]
        # Of two processes that take one key or alias, or join one line, the second must see the first one's commit.
        locks = {write.key.digest for write in writes if write.key}
        locks.update(write.head.queue_key for write in writes if write.head.queue_key)
        locks.update(
            columns.alias_digest(options.namespace, write.head.owner, write.alias.name)
            for write in writes
            if write.alias
        )
        if not any(write.guard or write.key for write in writes):
            # Where a task takes one commit, answering the last commit's callers first makes the commits fewer and
            # larger. That gives a fifth more sends a second on PostgreSQL. Where it takes two, waiting costs as much.
            await asyncio.sleep(0)
        return await self._db.call("commit_writes", rows, sorted(locks), size)

    async def _passes(self, procedure: str, row: tuple[Any, ...], locks: Sequence[str] = ()) -> bool:
        (verdict,) = await self._db.call(procedure, [row], locks)
        return verdict != "refused"

    def _announce(self, head: Head) -> None:
        self._dialect.announce(head.id, head.seq)
        if head.holder == QUEUED and head.wake_at is None:
            self._dialect.announce_work()

    def _filters(self, query: Query) -> dict[str, Any]:
        text = self._dialect.text
        return {
            "caller": text(query.owner.caller),
            "tenant": text(query.owner.tenant),
            "context_id": text(query.context_id),
            "state": query.state,
            "since": query.since or 0,
        }

    async def _dead_holders(self, database_time: int) -> list[str]:
        """The other processes that hold something and have died. None is judged unless our own lease is steady."""
        leases = {holder: expires for holder, expires in await self._db.run("leases")}  # noqa: C416 (rows are no pairs)
        if not self._heartbeat.is_steady(database_time):
            self._leases.forget()
            return []
        now = time.monotonic()
        lapsed = self._leases.lapsed(leases, database_time, now)
        present = await self._db.present(lapsed) if lapsed else set()
        return [holder for holder in lapsed if self._leases.is_dead(holder, now, present=holder in present)]


def _may_exist(task_id: str) -> bool:
    """Whether a task could have this id.

    A caller can name any text, but PostgreSQL refuses some, and only ids that Envoi made can be found.
    """
    return task_id.isprintable()


def _possible(task_ids: Iterable[str]) -> list[str]:
    return list(filter(_may_exist, task_ids))
