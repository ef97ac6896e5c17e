"""Opening a SQLite file safely, and migrating it to today's format.

A file is marked as Envoi's by its `application_id`, and its `user_version` is the number of migrations that it has had.
It is first inspected through a read-only connection. So one that is damaged, newer or another program's is refused
before anything is written to it.
"""

import time
from importlib.resources import files
from pathlib import Path

import apsw

from ..base import NoStoreError, StoreError

_APPLICATION_ID = 0x456E766F  # This is "Envo" in ASCII.
LOCK_SECONDS = 5  # How long to wait for a lock that another connection has.
# Checking a file reads all of it, which a large one cannot afford at every start.
_CHECK_UP_TO_BYTES = 256 * 1024 * 1024

# Commits wait while the log is folded into the file, which has two fsyncs. SQLite's default is to do that at 1,000
# pages, which a busy server writes in twenty commits.
_SETTINGS = "PRAGMA synchronous = FULL; PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864"

# Entry n takes a file from version n to n + 1.
_MIGRATIONS = ["001.sql", "002.sql"]


def prepare(path: Path) -> apsw.Connection:
    """Open the file for writing, and migrate it in one transaction. One that cannot be used is left untouched."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    _inspect(path, is_thorough=path.stat().st_size <= _CHECK_UP_TO_BYTES)
    db = connect(path)
    try:
        _use_wal(db)
        db.execute(_SETTINGS).fetchall()
        db.transaction_mode = "IMMEDIATE"
        with db:
            # Read under the write lock, since several processes may be starting at once.
            for version in range(_checked_version(db, path), len(_MIGRATIONS)):
                db.execute((files(__package__) / _MIGRATIONS[version]).read_text())
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {version + 1}")
    except BaseException:
        db.close()
        raise
    return db


def open_without_migrating(path: Path) -> apsw.Connection:
    """Open the file for writing. It raises NoStoreError unless the file exists and has today's format."""
    version = _inspect(path, is_thorough=False) if path.is_file() else 0
    if version < len(_MIGRATIONS):
        raise NoStoreError.outdated(path) if version else NoStoreError.missing(path)
    db = connect(path)
    _use_wal(db)  # A backup may have been made without it.
    db.execute(_SETTINGS).fetchall()
    return db


def connect(path: Path, *, readonly: bool = False) -> apsw.Connection:
    """A connection that waits for locks."""
    flags = apsw.SQLITE_OPEN_READONLY if readonly else apsw.SQLITE_OPEN_READWRITE
    db = apsw.Connection(str(path), flags=flags)
    db.set_busy_handler(_wait_for_lock)
    return db


def _wait_for_lock(tries: int) -> bool:
    """The busy handler: sleep for a millisecond, and return whether to try again.

    SQLite's own handler backs off to 100 ms, which starves one worker while another is busy.
    """
    time.sleep(0.001)
    return tries < LOCK_SECONDS * 1000


def _use_wal(db: apsw.Connection) -> None:
    """Put the file into write-ahead log mode, unless it is in that already."""
    tries = 0
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except apsw.BusyError:  # This pragma does not always ask the busy handler.
            tries += 1
            if not _wait_for_lock(tries):
                raise


def _inspect(path: Path, *, is_thorough: bool) -> int:
    """Return the file's version without writing to it, or raise StoreError if it cannot be used.

    `is_thorough` also checks its structure, which reads all of it.
    """
    db = connect(path, readonly=True)
    try:
        with db:
            version = _checked_version(db, path)
            if is_thorough:
                verdict = db.execute("PRAGMA quick_check(1)").get
                if verdict != "ok":
                    raise apsw.CorruptError(" ".join(verdict.split()))
        return version
    except (apsw.CorruptError, apsw.NotADBError) as error:
        raise StoreError(
            f"{path} is damaged or is not a database ({error}). It was left untouched: restore a backup or move it."
        ) from None
    finally:
        db.close()


def _checked_version(db: apsw.Connection, path: Path) -> int:
    """The file's version, which is 0 for a new one. It raises StoreError for a newer Envoi's or another program's."""
    version: int = db.execute("PRAGMA user_version").get
    has_content = version or db.execute("SELECT count(*) FROM sqlite_schema").get
    if has_content and db.execute("PRAGMA application_id").get != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Give Envoi a file of its own.")
    if version > len(_MIGRATIONS):
        raise StoreError(
            f"{path} was written by a newer Envoi (format {version}; this one reads up to {len(_MIGRATIONS)}). "
            "It was left untouched: upgrade Envoi."
        )
    return version
