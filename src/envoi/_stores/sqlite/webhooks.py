"""The statements on webhooks. Every function here blocks, and expects to be in a transaction."""

from collections.abc import Sequence
from typing import Any

import apsw

from ..._protocol.stamps import clock
from ..base import Webhook
from .sql import LISTED, listed

_COLUMNS = ", ".join(Webhook.__struct_fields__)


def of_task(db: apsw.Connection, task_id: str) -> list[Webhook]:
    rows: Any = db.execute(f"SELECT {_COLUMNS} FROM webhooks WHERE task_id = ? ORDER BY id", (task_id,))
    return [Webhook(*row) for row in rows]


def put(db: apsw.Connection, webhook: Webhook, cursor: int | None = None) -> None:
    """A new webhook starts at `cursor`, or else where its task is now. One that is replaced keeps its place."""
    db.execute(
        "INSERT INTO webhooks (task_id, namespace, id, config, version, cursor, until)"
        " SELECT id, namespace, ?, ?, ?, coalesce(?, seq), 0 FROM tasks WHERE id = ?"
        " ON CONFLICT DO UPDATE"
        " SET config = excluded.config, version = excluded.version, due = min(due, ?), failing_since = NULL",
        (webhook.id, webhook.config, webhook.version, cursor, webhook.task_id, clock()),
    )


def delete(db: apsw.Connection, task_id: str, webhook_id: str) -> None:
    db.execute("DELETE FROM webhooks WHERE task_id = ? AND id = ?", (task_id, webhook_id))


def notify(db: apsw.Connection, task_ids: list[str]) -> bool:
    """Mark these tasks' webhooks as having events to send. True if that is news for any."""
    db.execute(f"UPDATE webhooks SET due = ? WHERE task_id IN {LISTED} AND due IS NULL", (clock(), listed(task_ids)))
    return db.changes() > 0


def backlog(db: apsw.Connection, namespace: str) -> int:
    count: int = db.execute("SELECT count(*) FROM webhooks WHERE namespace = ? AND due IS NOT NULL", (namespace,)).get
    return count


def ready(db: apsw.Connection, namespace: str, me: str, limit: int, *, trust_leases: bool) -> list[int]:
    rows: Any = db.execute(
        "SELECT rowid FROM webhooks INDEXED BY webhooks_due WHERE namespace = ? AND due <= ? AND (holder IS NULL"
        " OR holder != ? AND holder NOT IN (SELECT holder FROM leases WHERE expires > ?)) ORDER BY due LIMIT ?",
        (namespace, clock(), me, clock() if trust_leases else 0, limit),
    )
    return [rowid for (rowid,) in rows]


def take(db: apsw.Connection, me: str, rowids: list[int]) -> list[Webhook]:
    rows: Any = db.execute(
        "UPDATE webhooks SET holder = ?,"
        " until = iif(until > cursor, until, (SELECT seq FROM tasks WHERE tasks.id = task_id))"
        f" WHERE rowid IN {LISTED} RETURNING {_COLUMNS}",
        (me, listed(rowids)),
    )
    return [Webhook(*row) for row in rows]


def release(db: apsw.Connection, done: Sequence[Webhook]) -> None:
    # Compared with the task in the same transaction, so that an event written during the round is not forgotten.
    db.executemany(
        "UPDATE webhooks SET cursor = ?1, failing_since = ?2, holder = NULL,"
        " due = iif(?1 < (SELECT seq FROM tasks WHERE tasks.id = task_id), ?3, NULL)"
        " WHERE task_id = ?4 AND id = ?5 AND holder = ?6",
        [(each.cursor, each.failing_since, each.due, each.task_id, each.id, each.holder) for each in done],
    )
