"""The statements on tasks and their logs. Every function here blocks, and expects to be in a transaction."""

import functools
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import apsw
import msgspec

from ..._protocol.tasks import TERMINAL, TaskState
from ..base import ANYONE, READ_BYTES, Batch, Canceled, Head, Query, Record, T, Terms, Write

# How long a resting task's log outlives the last sign of a reader, in any process.
LOG_GRACE = 60_000_000
SWEEP_ROWS = 500

_HEAD = ", ".join(Head.__struct_fields__)
_ENDED = "(" + ", ".join(f"'{state}'" for state in sorted(TERMINAL)) + ")"
_LISTED = "(SELECT value FROM json_each(?))"
_ROWS_PER_INSERT = 64


def clock() -> int:
    return time.time_ns() // 1000


def write(db: apsw.Connection, namespace: str, writes: Sequence[Write]) -> list[bool]:
    log_until = clock() + LOG_GRACE
    tasks: list[Any] = []
    snapshots: list[Any] = []
    work: list[Any] = []
    events: list[Any] = []
    ended = []
    results = []
    for each in writes:
        head = each.head
        rests = head.holder is None
        if each.guard is None:
            tasks.append((*msgspec.structs.astuple(head), namespace, log_until if rests and each.events else None))
        elif not _advance(db, head, each.guard, log_until if rests else None):
            results.append(False)
            continue
        results.append(True)
        if each.events:
            events.append((head.id, head.seq, b"\n".join(each.events)))
        if each.snapshot is not None:
            snapshots.append((head.id, *each.snapshot))
        if not (rests and head.state in TERMINAL):
            if each.work is not None:
                work.append((head.id, each.work))
        elif each.guard is not None:
            ended.append(head.id)
    insert(db, f"INSERT INTO tasks ({_HEAD}, namespace, log_until)", tasks)
    insert(db, "REPLACE INTO snapshots (task_id, seq, body)", snapshots)
    insert(db, "REPLACE INTO work (task_id, body)", work)
    insert(db, "INSERT INTO events (task_id, seq, body)", events)
    if ended:
        db.execute(f"DELETE FROM work WHERE task_id IN {_LISTED}", (_json(ended),))
    return results


def _advance(db: apsw.Connection, head: Head, guard: tuple[int, int], log_until: int | None) -> bool:
    # The epoch shuts out a process that lost the task; the seq, one that missed a cancel or a rival's message.
    db.execute(
        "UPDATE tasks SET updated = ?, state = ?, seq = ?, epoch = ?, holder = ?, log_until = ?"
        " WHERE id = ? AND epoch = ? AND seq = ?",
        (head.updated, head.state, head.seq, head.epoch, head.holder, log_until, head.id, *guard),
    )
    return db.changes() == 1


def insert(db: apsw.Connection, statement: str, rows: list[tuple[Any, ...]]) -> None:
    """Many rows to a statement: after each statement this thread must win back the GIL from a busy loop."""
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        some = rows[start : start + _ROWS_PER_INSERT]
        db.execute(_with_values(statement, len(some), len(some[0])), tuple(chain.from_iterable(some)))


@functools.cache
def _with_values(statement: str, rows: int, columns: int) -> str:
    return f"{statement} VALUES " + ",".join(["(" + ",".join("?" * columns) + ")"] * rows)


def head(db: apsw.Connection, namespace: str, task_id: str) -> Head | None:
    rows = db.execute(f"SELECT {_HEAD} FROM tasks WHERE id = ? AND namespace = ?", (task_id, namespace)).fetchall()
    return _head(rows[0]) if rows else None


def _head(row: Sequence[Any]) -> Head:
    return msgspec.convert(dict(zip(Head.__struct_fields__, row, strict=True)), Head, strict=False)


def load(db: apsw.Connection, namespace: str, task_id: str) -> Record | None:
    found = head(db, namespace, task_id)
    return _record(db, found) if found else None


def _record(db: apsw.Connection, found: Head) -> Record:
    seq, snapshot, work = db.execute(
        "SELECT seq, snapshots.body, work.body FROM snapshots LEFT JOIN work USING (task_id) WHERE task_id = ?",
        (found.id,),
    ).get
    if seq == found.seq:
        return Record(found, snapshot, work)
    rows: Any = db.execute("SELECT body FROM events WHERE task_id = ? AND seq > ? ORDER BY seq", (found.id, seq))
    return Record(found, snapshot, work, b"\n".join([body for (body,) in rows]).split(b"\n")[seq - found.seq :])


def read(db: apsw.Connection, task_id: str, after: int) -> list[Batch]:
    rows: Any = db.execute("SELECT seq, body FROM events WHERE task_id = ? AND seq > ? ORDER BY seq", (task_id, after))
    batches, size = [], 0
    for seq, body in rows:
        batches.append(Batch(seq, body))
        size += len(body)
        if size >= READ_BYTES:
            break
    rows.close()
    return batches


def find(db: apsw.Connection, namespace: str, query: Query, view: Callable[[Record], T]) -> tuple[list[T], int]:
    index = "tasks_by_context" if query.context_id else "tasks_by_owner"
    matches = f"FROM tasks INDEXED BY {index} WHERE namespace = ? AND caller = ? AND tenant = ?"
    values: list[Any] = [namespace, *query.owner]
    filters = (("context_id = ?", query.context_id or None), ("state = ?", query.state), ("updated >= ?", query.since))
    for condition, value in filters:
        if value is not None:
            matches += f" AND {condition}"
            values.append(value)
    total = db.execute(f"SELECT count(*) {matches}", values).get
    if query.before is not None:
        matches += " AND (updated, id) < (?, ?)"
        values += query.before
    page = f"SELECT {_HEAD} {matches} ORDER BY updated DESC, id DESC LIMIT ?"
    return [view(_record(db, _head(row))) for row in db.execute(page, [*values, query.limit or -1]).fetchall()], total


def cancel(db: apsw.Connection, namespace: str, me: str, task_id: str, event: bytes, updated: int) -> Canceled | None:
    found = head(db, namespace, task_id)
    if found is None or found.state in TERMINAL:
        return None
    guard = found.epoch, found.seq
    found.state, found.updated, found.seq = TaskState.CANCELED, updated, found.seq + 1
    if adopted := found.holder in (None, ANYONE):
        found.holder, found.epoch = me, found.epoch + 1
    write(db, namespace, [Write(found, guard, [event], None, None)])
    return Canceled(_record(db, found), adopted)


def orphans(db: apsw.Connection, namespace: str, me: str, limit: int, *, trust_leases: bool) -> list[str]:
    rows: Any = db.execute(
        "SELECT id FROM tasks INDEXED BY tasks_held WHERE namespace = ? AND holder IS NOT NULL AND holder != ?"
        " AND holder NOT IN (SELECT holder FROM leases WHERE expires > ?) LIMIT ?",
        (namespace, me, clock() if trust_leases else 0, limit),
    )
    return [task_id for (task_id,) in rows]


def take(db: apsw.Connection, me: str, task_ids: list[str]) -> list[Record]:
    taken = db.execute(
        f"UPDATE tasks SET holder = ?, epoch = epoch + 1 WHERE id IN {_LISTED} RETURNING {_HEAD}", (me, _json(task_ids))
    )
    return [_record(db, _head(row)) for row in taken.fetchall()]


def keep_logs(db: apsw.Connection, task_ids: list[str]) -> None:
    """Tell every process that these tasks have a reader."""
    db.execute(
        f"UPDATE tasks SET log_until = ? WHERE id IN {_LISTED} AND holder IS NULL AND coalesce(log_until, 0) < ?",
        (clock() + LOG_GRACE, _json(task_ids), clock() + LOG_GRACE // 2),
    )


def trim_logs(db: apsw.Connection, namespace: str) -> int:
    rows: Any = db.execute(
        "SELECT id FROM tasks INDEXED BY tasks_with_log WHERE log_until < ? AND namespace = ? LIMIT ?",
        (clock(), namespace, SWEEP_ROWS),
    )
    task_ids = [task_id for (task_id,) in rows]
    if task_ids:
        db.execute(f"DELETE FROM events WHERE task_id IN {_LISTED}", (_json(task_ids),))
        db.execute(f"UPDATE tasks SET log_until = NULL WHERE id IN {_LISTED}", (_json(task_ids),))
    return len(task_ids)


def expire(db: apsw.Connection, terms: Terms) -> int:
    finished, waiting = (
        0 if keep is None else clock() - int(keep * 1e6) for keep in (terms.keep_finished, terms.keep_waiting)
    )
    rows: Any = db.execute(
        "SELECT id FROM tasks INDEXED BY tasks_at_rest WHERE namespace = ? AND holder IS NULL AND updated < ?"
        f" AND updated < iif(state IN {_ENDED}, ?, ?) AND log_until IS NULL LIMIT ?",
        (terms.namespace, max(finished, waiting), finished, waiting, SWEEP_ROWS),
    )
    task_ids = [task_id for (task_id,) in rows]
    if task_ids:
        for table, column in ("tasks", "id"), ("snapshots", "task_id"), ("work", "task_id"):
            db.execute(f"DELETE FROM {table} WHERE {column} IN {_LISTED}", (_json(task_ids),))
    return len(task_ids)


def _json(values: list[str]) -> str:
    return msgspec.json.encode(values).decode()
