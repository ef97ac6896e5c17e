"""The file's format, and opening a file safely."""

import time
from pathlib import Path

import apsw

from ..base import StoreError

_APPLICATION_ID = 0x456E766F  # "Envo"
_LOCK_SECONDS = 5
# Checking a file reads all of it, which a large one cannot afford at every start.
_CHECK_UP_TO_BYTES = 256 * 1024 * 1024

# Entry n takes a file from version n to n + 1. A released entry never changes.
MIGRATIONS = [
    """
    -- One small row per task: every commit of a running task rewrites it.
    CREATE TABLE tasks (
        id TEXT NOT NULL UNIQUE,
        caller TEXT NOT NULL,
        tenant TEXT NOT NULL,
        context_id TEXT NOT NULL,
        created INTEGER NOT NULL,
        updated INTEGER NOT NULL,
        state TEXT NOT NULL,
        seq INTEGER NOT NULL,
        turn INTEGER NOT NULL,
        epoch INTEGER NOT NULL,
        holder TEXT,
        hidden INTEGER NOT NULL,
        namespace TEXT NOT NULL,
        log_until INTEGER  -- set while a resting task's log is kept for readers
    ) STRICT;
    CREATE INDEX tasks_by_owner ON tasks (namespace, caller, tenant, updated, id, state, hidden);
    CREATE INDEX tasks_by_context ON tasks (context_id);
    CREATE INDEX tasks_at_rest ON tasks (namespace, updated) WHERE holder IS NULL;
    CREATE INDEX tasks_held ON tasks (namespace, holder) WHERE holder IS NOT NULL;
    CREATE INDEX tasks_with_log ON tasks (log_until) WHERE log_until IS NOT NULL;

    -- The Task after event `seq`, as ProtoJSON.
    CREATE TABLE snapshots (task_id TEXT PRIMARY KEY, seq INTEGER NOT NULL, body BLOB NOT NULL) STRICT;

    -- The engine's state for an unfinished task. Apart from the snapshot, so that a checkpoint stays cheap.
    CREATE TABLE work (task_id TEXT PRIMARY KEY, body BLOB NOT NULL) STRICT;

    -- A row is the events of one write, one to a line, and `seq` numbers the last.
    -- Other processes watch `position`, so it must never be used twice.
    CREATE TABLE events (
        position INTEGER PRIMARY KEY AUTOINCREMENT,
        task_id TEXT NOT NULL,
        seq INTEGER NOT NULL,
        body BLOB NOT NULL,
        UNIQUE (task_id, seq)
    ) STRICT;

    CREATE TABLE keys (
        namespace TEXT NOT NULL,
        digest TEXT NOT NULL,
        content TEXT NOT NULL,
        task_id TEXT NOT NULL,
        turn INTEGER NOT NULL,
        expires INTEGER NOT NULL,
        keeps_task INTEGER NOT NULL,
        UNIQUE (namespace, digest)
    ) STRICT;
    CREATE INDEX keys_by_task ON keys (task_id);
    CREATE INDEX keys_by_expiry ON keys (expires);

    -- Ids that A2A 0.1 callers chose, each with the newest task begun under it.
    CREATE TABLE aliases (
        namespace TEXT NOT NULL,
        caller TEXT NOT NULL,
        tenant TEXT NOT NULL,
        name TEXT NOT NULL,
        task_id TEXT NOT NULL UNIQUE,
        UNIQUE (namespace, caller, tenant, name)
    ) STRICT;

    CREATE TABLE webhooks (
        task_id TEXT NOT NULL,
        id TEXT NOT NULL,
        config BLOB NOT NULL,
        version TEXT NOT NULL,
        cursor INTEGER NOT NULL,
        until INTEGER NOT NULL,
        due INTEGER,
        failing_since INTEGER,
        holder TEXT,
        namespace TEXT NOT NULL,
        UNIQUE (task_id, id)
    ) STRICT;
    CREATE INDEX webhooks_due ON webhooks (namespace, due) WHERE due IS NOT NULL;

    CREATE TABLE leases (holder TEXT PRIMARY KEY, expires INTEGER NOT NULL) STRICT;
    """
]


def prepare(path: Path) -> apsw.Connection:
    """Open the file for writing, creating or migrating it. One that cannot be used is left untouched."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    _inspect(path)
    db = connect(path)
    try:
        _use_wal(db)
        db.execute("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864").fetchall()
        db.transaction_mode = "IMMEDIATE"
        with db:
            # Read under the write lock, since several processes may be starting at once.
            for version in range(_version(db, path), len(MIGRATIONS)):
                db.execute(MIGRATIONS[version])
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {version + 1}")
    except BaseException:
        db.close()
        raise
    return db


def connect(path: Path, *, readonly: bool = False) -> apsw.Connection:
    db = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY if readonly else apsw.SQLITE_OPEN_READWRITE)
    db.set_busy_handler(_wait_for_lock)
    return db


def _wait_for_lock(tries: int) -> bool:
    # SQLite's own handler backs off to 100 ms, which starves one worker while another is busy.
    time.sleep(0.001)
    return tries < _LOCK_SECONDS * 1000


def _use_wal(db: apsw.Connection) -> None:
    tries = 0
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except apsw.BusyError:  # this pragma does not always ask the busy handler
            tries += 1
            if not _wait_for_lock(tries):
                raise


def _inspect(path: Path) -> None:
    db = connect(path, readonly=True)
    try:
        with db:
            _version(db, path)
            if path.stat().st_size <= _CHECK_UP_TO_BYTES:
                verdict = db.execute("PRAGMA quick_check(1)").get
                if verdict != "ok":
                    raise apsw.CorruptError(" ".join(verdict.split()))
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise StoreError(
            f"{path} is damaged or is not a database ({error}). It was left untouched: restore a backup or move it."
        ) from None
    finally:
        db.close()


def _version(db: apsw.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").get
    in_use = version or db.execute("SELECT count(*) FROM sqlite_schema").get
    if in_use and db.execute("PRAGMA application_id").get != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Give Envoi a file of its own.")
    if version > len(MIGRATIONS):
        raise StoreError(
            f"{path} was written by a newer Envoi (format {version}; this one reads up to {len(MIGRATIONS)}). "
            "It was left untouched: upgrade Envoi."
        )
    return version
