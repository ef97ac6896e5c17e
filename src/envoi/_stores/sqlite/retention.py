"""The statements that drop what is no longer needed. Each blocks, and expects to be in a transaction."""

from typing import Any

import apsw

from ..._protocol.stamps import clock
from ..._protocol.tasks import TERMINAL
from ..base import Terms
from .sql import LISTED, listed

# A step that returns this number has more to do.
STEP_ROWS = 500

_ENDED = "(" + ", ".join(f"'{state}'" for state in sorted(TERMINAL)) + ")"


def keep_logs(db: apsw.Connection, terms: Terms, task_ids: list[str]) -> None:
    """Tell every process that these tasks have a reader."""
    db.execute(
        f"UPDATE tasks SET log_until = ? WHERE id IN {LISTED} AND holder IS NULL AND coalesce(log_until, 0) < ?",
        (clock() + terms.log_grace, listed(task_ids), clock() + terms.log_grace // 2),
    )


def trim_logs(db: apsw.Connection, terms: Terms) -> int:
    rows: Any = db.execute(
        "SELECT id FROM tasks INDEXED BY tasks_with_log WHERE log_until < ? AND namespace = ?"
        " AND NOT EXISTS (SELECT 1 FROM webhooks WHERE task_id = tasks.id AND due IS NOT NULL) LIMIT ?",
        (clock(), terms.namespace, STEP_ROWS),
    )
    task_ids = [task_id for (task_id,) in rows]
    if task_ids:
        db.execute(f"DELETE FROM events WHERE task_id IN {LISTED}", (listed(task_ids),))
        db.execute(f"UPDATE tasks SET log_until = NULL WHERE id IN {LISTED}", (listed(task_ids),))
    return len(task_ids)


def expire_keys(db: apsw.Connection, terms: Terms) -> int:
    db.execute(
        "DELETE FROM keys WHERE rowid IN (SELECT rowid FROM keys WHERE expires < ? LIMIT ?)", (clock(), STEP_ROWS)
    )
    return db.changes()


def expire_tasks(db: apsw.Connection, terms: Terms) -> int:
    finished, waiting = (
        0 if keep is None else clock() - int(keep * 1e6) for keep in (terms.keep_finished, terms.keep_waiting)
    )
    rows: Any = db.execute(
        "SELECT id FROM tasks INDEXED BY tasks_at_rest WHERE namespace = ? AND holder IS NULL AND updated < ?"
        f" AND updated < iif(state IN {_ENDED}, ?, ?) AND log_until IS NULL"
        " AND NOT EXISTS (SELECT 1 FROM keys WHERE task_id = tasks.id AND keeps_task) LIMIT ?",
        (terms.namespace, max(finished, waiting), finished, waiting, STEP_ROWS),
    )
    task_ids = [task_id for (task_id,) in rows]
    if task_ids:
        db.execute(f"DELETE FROM tasks WHERE id IN {LISTED}", (listed(task_ids),))
        for table in "snapshots", "work", "keys", "aliases", "webhooks":
            db.execute(f"DELETE FROM {table} WHERE task_id IN {LISTED}", (listed(task_ids),))
    return len(task_ids)


STEPS = trim_logs, expire_keys, expire_tasks
