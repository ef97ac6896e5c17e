"""SQLite as a `Dialect`: one thread that writes and one that reads, so that a read never waits for an fsync."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import apsw
import msgspec

from ..._protocol.ids_and_times import now_micros
from ..base import InDoubtError, Listener, StoreError, StoreOptions, UnreachableError
from ..sql import statements
from ..sql.dialect import Row
from . import schema, translation
from .locks import FileLocks
from .worker import Worker

_WATCH_SECONDS = 0.02
_CLOSING_SECONDS = 2
_READERS_SECONDS = 30


class SQLite:
    """The dialect for one file. The methods are those of `Dialect`, which describes them."""

    poll_interval = 0.5

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path

    def sibling(self) -> "SQLite":
        return SQLite(self._path)

    def text(self, value: str) -> str:
        return value

    async def open(self, holder: str, options: StoreOptions, listener: Listener) -> None:
        self._holder = holder
        self._listener = listener
        self._may_migrate = options.may_migrate
        self._statements, self._triggers = _translations()
        self._verdicts: Any = {}  # By the number of the row, for the call that is under way.
        self._missing_file: Path | None = None
        self._writer, self._reader = Worker("envoi-sqlite-writer"), Worker("envoi-sqlite-reader")
        try:
            await self._writer.call(self._connect)
        except BaseException as error:
            self._writer.close()
            self._reader.close()
            if isinstance(error, apsw.Error | OSError):
                raise StoreError(f"Cannot open {self._path}: {error}") from None
            raise
        if not options.is_visit:
            listener.supervise("Watching the store", self._watch, _WATCH_SECONDS)

    async def close(self) -> None:
        # The writer is last, because the last connection to close folds the log into the file, if it may write.
        for worker, disconnect in (self._reader, self._read_db.close), (self._writer, self._disconnect):
            closing = worker.call(disconnect)
            worker.close()
            await asyncio.wait([closing], timeout=_CLOSING_SECONDS)

    async def run(self, statement: str, values: Mapping[str, Any]) -> Sequence[Row]:
        text = self._statements[statement]
        bound = {**values, "now": now_micros()}
        if "ids" in bound:
            bound["ids"] = msgspec.json.encode(bound["ids"]).decode()
        if statements.is_read_only(text):
            return await self._reader.call(self._read, self._read_db, text, bound)
        return await self._writer.call(self._write, text, bound)

    async def call(self, procedure: str, rows: Sequence[Row], locks: Sequence[str] = ()) -> Sequence[str | None]:
        now, columns = now_micros(), 2 + len(rows[0])
        values: list[Any] = []
        for number, row in enumerate(rows):
            values += number, now
            values += row
        # It is padded to a power of two, so that only a few statements have to be compiled and kept.
        padded = 1 << (len(rows) - 1).bit_length()
        values += [None] * (columns * (padded - len(rows)))
        verdicts = await self._writer.call(self._call, translation.call_of(procedure, padded, columns), values)
        return list(map(verdicts.get, range(len(rows))))

    def announce(self, task_id: str, seq: int) -> None:
        """Do nothing, since the other processes watch the file."""

    def announce_work(self) -> None:
        """Do nothing, since the other processes watch the file."""

    def session(self) -> "_Session":
        return _Session(self)

    async def present(self, holders: Sequence[str]) -> set[str]:
        return set(filter(self._locks.is_present, holders))

    async def scrub(self) -> None:
        await self._writer.call(self._scrub)

    async def _watch(self) -> None:
        grown = await self._writer.call(self._others_writes)
        if grown is not None:
            for task_id, seq in grown.items():
                self._listener.changed(task_id, seq)
            self._listener.work_due()

    # The rest runs on the workers' threads.

    def _connect(self) -> None:
        open_file = schema.prepare if self._may_migrate else schema.open_without_migrating
        with contextlib.ExitStack() as undo:
            db = self._write_db = undo.enter_context(contextlib.closing(open_file(self._path)))
            self._read_db = undo.enter_context(contextlib.closing(schema.connect(self._path, readonly=True)))
            db.create_scalar_function("verdict", self._verdicts.__setitem__, 2)
            db.execute("PRAGMA temp_store = MEMORY;" + self._triggers)
            (self._version,) = db.execute(self._statements["file_version"]).fetchall()
            self._locks = FileLocks(Path(db.filename))
            db.set_busy_handler(None)  # `_write` waits by itself, without keeping our own lock from the others.
            undo.pop_all()
        self._locks.show_presence(self._holder, present=True)

    def _disconnect(self) -> None:
        with contextlib.closing(self._locks):
            self._locks.release()
            self._write_db.close()

    def _scrub(self) -> None:
        """Rewrite the whole file, and empty its log.

        Only that drops every old copy of a row, since `secure_delete` misses earlier ones.
        """
        with contextlib.closing(schema.connect(self._path)) as db:  # The writer's own would build the copy in memory.
            db.set_busy_handler(None)
            self._execute(db, "VACUUM", ())
            give_up = time.monotonic() + _READERS_SECONDS
            while self._execute(db, "PRAGMA wal_checkpoint(TRUNCATE)", ())[0][0]:  # It says whether it was blocked.
                if time.monotonic() > give_up:
                    raise StoreError(f"Another program is reading {self._path}, so its log cannot be emptied")
                time.sleep(0.01)

    def _others_writes(self) -> dict[str, int] | None:
        """The logs that have grown since the last look, or None if no other process has written anything."""
        data_version, position = self._version
        with contextlib.suppress(UnreachableError):  # The file is locked for a moment, so the next look will do.
            (version,) = self._read(self._write_db, self._statements["file_version"], {})
            grown = None
            if version[0] != data_version:
                ((document,),) = self._read(self._write_db, self._statements["logs_grown"], {"position": position})
                grown = msgspec.json.decode(document, type=dict[str, int])
            self._version = version
            return grown
        return None

    def _read(self, db: apsw.Connection, statement: str, values: Mapping[str, Any]) -> list[Any]:
        try:
            return db.execute(statement, values).fetchall()
        except apsw.Error as error:
            raise self._store_error(error) from error

    def _call(self, statement: str, values: list[Any]) -> dict[int, str]:
        self._verdicts.clear()
        self._execute(self._write_db, statement, values)
        return dict(self._verdicts)

    def _write(self, statement: str, values: Mapping[str, Any]) -> list[Any]:
        self._missing_file = self._locks.missing_file()  # The heartbeat comes this way, and commits do not.
        return self._execute(self._write_db, statement, values)

    def _execute(self, db: apsw.Connection, statement: str, values: Any) -> list[Any]:
        if self._missing_file is not None:
            raise UnreachableError(f"{self._missing_file} was deleted or replaced while in use. Restart the server.")
        give_up = time.monotonic() + schema.LOCK_SECONDS
        while time.monotonic() < give_up:
            if self._locks.begin_writing():
                try:
                    return db.execute(statement, values).fetchall()
                except apsw.BusyError:
                    pass
                except apsw.Error as error:
                    raise self._store_error(error) from error
                finally:
                    self._locks.end_writing()
            time.sleep(0.001)
        raise UnreachableError(f"{self._path}: the database is locked")

    def _store_error(self, error: apsw.Error) -> StoreError:
        if isinstance(error, apsw.BusyError | apsw.ReadOnlyError | apsw.ConnectionClosedError):
            return UnreachableError(f"{self._path}: {error}")
        # A commit that is in the log but could not be synced may be found there after a crash.
        if getattr(error, "extendedresult", None) == apsw.SQLITE_IOERR_FSYNC:
            return InDoubtError(f"{self._path}: {error}")
        return StoreError(f"{self._path}: {error}")


class _Session:
    """The heartbeat's session.

    It shares the writer's connection, since a second would only wait for that one's lock.
    """

    def __init__(self, dialect: SQLite) -> None:
        self._dialect = dialect

    async def run(self, statement: str, values: Mapping[str, Any]) -> Sequence[Row]:
        self._show_presence(True)
        return await self._dialect.run(statement, values)

    async def close(self) -> None:
        self._show_presence(False)

    def _show_presence(self, present: bool) -> None:
        self._dialect._locks.show_presence(self._dialect._holder, present=present)


@functools.cache
def _translations() -> tuple[dict[str, str], str]:
    """The plain statements by name, and what sets up the procedures."""
    plain, procedures = statements.load(__package__)
    triggers = "".join(translation.as_triggers(name, procedure) for name, procedure in procedures.items())
    return {name: translation.translated(text) for name, text in plain.items()}, triggers
