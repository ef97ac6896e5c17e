"""The file's format, and opening a file safely."""

import time
from importlib.resources import files
from pathlib import Path

import apsw

from ..base import NoStoreError, StoreError

_APPLICATION_ID = 0x456E766F  # "Envo"
LOCK_SECONDS = 5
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
            for version in range(_version(db, path), len(_MIGRATIONS)):
                db.execute((files(__package__) / _MIGRATIONS[version]).read_text())
                db.execute(f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {version + 1}")
    except BaseException:
        db.close()
        raise
    return db


def open_as_it_is(path: Path) -> apsw.Connection:
    """Open the file for writing, if it has today's format."""
    version = _inspect(path, is_thorough=False) if path.is_file() else 0
    if version < len(_MIGRATIONS):
        raise NoStoreError.outdated(path) if version else NoStoreError.missing(path)
    db = connect(path)
    _use_wal(db)  # A backup may have been made without it.
    db.execute(_SETTINGS).fetchall()
    return db


def connect(path: Path, *, readonly: bool = False) -> apsw.Connection:
    """A connection that waits for locks."""
    db = apsw.Connection(str(path), flags=apsw.SQLITE_OPEN_READONLY if readonly else apsw.SQLITE_OPEN_READWRITE)
    db.set_busy_handler(_wait_for_lock)
    return db


def _wait_for_lock(tries: int) -> bool:
    # SQLite's own handler backs off to 100 ms, which starves one worker while another is busy.
    time.sleep(0.001)
    return tries < LOCK_SECONDS * 1000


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


def _inspect(path: Path, *, is_thorough: bool) -> int:
    """The file's version."""
    db = connect(path, readonly=True)
    try:
        with db:
            version = _version(db, path)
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


def _version(db: apsw.Connection, path: Path) -> int:
    version: int = db.execute("PRAGMA user_version").get
    in_use = version or db.execute("SELECT count(*) FROM sqlite_schema").get
    if in_use and db.execute("PRAGMA application_id").get != _APPLICATION_ID:
        raise StoreError(f"{path} is another program's database. Give Envoi a file of its own.")
    if version > len(_MIGRATIONS):
        raise StoreError(
            f"{path} was written by a newer Envoi (format {version}; this one reads up to {len(_MIGRATIONS)}). "
            "It was left untouched: upgrade Envoi."
        )
    return version
