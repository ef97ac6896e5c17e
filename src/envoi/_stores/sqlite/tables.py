"""The statements on tasks and their logs. Every function here blocks, and expects to be in a transaction."""

from collections.abc import Callable, Sequence
from typing import Any

import apsw
import msgspec

from ..._protocol.stamps import clock
from ..._protocol.tasks import TERMINAL, TaskState
from ..base import ANYONE, READ_BYTES, Batch, Canceled, Head, Key, Owner, Query, Record, T, Terms, Write
from . import webhooks
from .sql import LISTED, insert, listed

_KEY = ", ".join(Key.__struct_fields__)
_HEAD = ", ".join(Head.__struct_fields__)


def write(db: apsw.Connection, terms: Terms, writes: Sequence[Write]) -> tuple[list[bool], bool]:
    """Whether each write passed its guards, and whether any webhook has become due."""
    namespace, log_until = terms.namespace, clock() + terms.log_grace
    results = [_admit(db, namespace, each, log_until) for each in writes]
    passed = [each for each, result in zip(writes, results, strict=True) if result]
    new_tasks = [
        (
            *msgspec.structs.astuple(each.head),
            namespace,
            log_until if each.head.holder is None and each.events else None,
        )
        for each in passed
        if each.guard is None
    ]
    insert(db, f"INSERT INTO tasks ({_HEAD}, namespace, log_until)", new_tasks)
    snapshots = [(each.head.id, *each.snapshot) for each in passed if each.snapshot]
    insert(db, "REPLACE INTO snapshots (task_id, seq, body)", snapshots)
    work = [(each.head.id, each.work) for each in passed if each.work and not each.head.is_over]
    insert(db, "REPLACE INTO work (task_id, body)", work)
    if over := [each.head.id for each in passed if each.guard and each.head.is_over]:
        db.execute(f"DELETE FROM work WHERE task_id IN {LISTED}", (listed(over),))
    events = [(each.head.id, each.head.seq, b"\n".join(each.events)) for each in passed if each.events]
    insert(db, "INSERT INTO events (task_id, seq, body)", events)
    for each in passed:
        if each.webhook is not None:
            webhooks.put(db, each.webhook, each.head.seq - len(each.events))
    news = [each.head.id for each in passed if each.events and not each.head.hidden]
    return results, bool(news) and webhooks.notify(db, news)


def _admit(db: apsw.Connection, namespace: str, each: Write, log_until: int) -> bool:
    if each.key is not None and find_key(db, namespace, each.key.digest):
        return False
    current = each.alias and find_alias(db, namespace, each.head.owner, each.alias.name)
    if each.alias and current not in (None, each.alias.replaces):
        return False
    if each.guard and not _advance(db, each.head, each.guard, log_until if each.head.holder is None else None):
        return False
    if each.key is not None:
        db.execute("REPLACE INTO keys VALUES (?, ?, ?, ?, ?, ?, ?)", (namespace, *msgspec.structs.astuple(each.key)))
    if each.alias is not None:
        db.execute(
            "REPLACE INTO aliases VALUES (?, ?, ?, ?, ?)", (namespace, *each.head.owner, each.alias.name, each.head.id)
        )
    return True


def _advance(db: apsw.Connection, head: Head, guard: tuple[int, int], log_until: int | None) -> bool:
    # The epoch shuts out a process that lost the task; the seq, one that missed a cancel or a rival's message.
    db.execute(
        "UPDATE tasks SET updated = ?, state = ?, seq = ?, turn = ?, epoch = ?, holder = ?, hidden = ?, log_until = ?"
        " WHERE id = ? AND epoch = ? AND seq = ?",
        (
            head.updated,
            head.state,
            head.seq,
            head.turn,
            head.epoch,
            head.holder,
            head.hidden,
            log_until,
            head.id,
            *guard,
        ),
    )
    return db.changes() == 1


def find_key(db: apsw.Connection, namespace: str, digest: str) -> Key | None:
    rows: Any = db.execute(
        f"SELECT {_KEY} FROM keys WHERE namespace = ? AND digest = ? AND expires > ?",
        (namespace, digest, clock()),
    ).fetchall()
    return Key(*rows[0]) if rows else None


def find_alias(db: apsw.Connection, namespace: str, owner: Owner, name: str) -> str | None:
    task_id: str | None = db.execute(
        "SELECT task_id FROM aliases WHERE namespace = ? AND caller = ? AND tenant = ? AND name = ?",
        (namespace, *owner, name),
    ).get
    return task_id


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
    matches = f"FROM tasks INDEXED BY {index} WHERE namespace = ? AND caller = ? AND tenant = ? AND NOT hidden"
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


def cancel(db: apsw.Connection, terms: Terms, me: str, task_id: str, event: bytes, updated: int) -> Canceled | None:
    found = head(db, terms.namespace, task_id)
    if found is None or found.state in TERMINAL:
        return None
    guard = found.epoch, found.seq
    found.state, found.updated, found.seq = TaskState.CANCELED, updated, found.seq + 1
    if adopted := found.holder in (None, ANYONE):
        found.holder, found.epoch = me, found.epoch + 1
    write(db, terms, [Write(found, guard, [event], None, None)])
    return Canceled(_record(db, found), adopted)


def orphans(db: apsw.Connection, namespace: str, me: str, limit: int, *, trust_leases: bool) -> list[str]:
    rows: Any = db.execute(
        "SELECT id FROM tasks INDEXED BY tasks_held WHERE namespace = ? AND holder IS NOT NULL AND holder != ?"
        " AND holder NOT IN (SELECT holder FROM leases WHERE expires > ?) ORDER BY updated LIMIT ?",
        (namespace, me, clock() if trust_leases else 0, limit),
    )
    return [task_id for (task_id,) in rows]


def backlog(db: apsw.Connection, namespace: str) -> int:
    count: int = db.execute("SELECT count(*) FROM tasks WHERE namespace = ? AND holder = ?", (namespace, ANYONE)).get
    return count


def take(db: apsw.Connection, me: str, task_ids: list[str]) -> list[Record]:
    taken = db.execute(
        f"UPDATE tasks SET holder = ?, epoch = epoch + 1 WHERE id IN {LISTED} RETURNING {_HEAD}", (me, listed(task_ids))
    )
    return [_record(db, found) for found in sorted(map(_head, taken.fetchall()), key=lambda found: found.updated)]
