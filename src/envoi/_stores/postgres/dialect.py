"""PostgreSQL as a `Dialect`. Each statement is a transaction of its own, and needs no state of its session."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import asyncpg

from ..._logs import logger
from ..base import InDoubtError, Listener, StoreError, StoreOptions, UnreachableError
from ..sql.dialect import Row
from ..sql.statements import is_read_only
from . import schema, translation
from .connections import FAILURES, Connector, Pool, close
from .notifications import WORK, Notifications

_POLL_SECONDS, _POLL_BEHIND_HINTS_SECONDS = 0.05, 0.5
# Hints gather for this long after each NOTIFY, which costs about as much as a small commit.
_HINT_PAUSE = 0.01


class PostgreSQL:
    """The dialect for the database at a URL. The methods are those of `Dialect`, which describes them."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._connector = Connector(url)
        self.name = self._connector.name

    @property
    def poll_interval(self) -> float:
        return _POLL_BEHIND_HINTS_SECONDS if self._notifications.is_listening else _POLL_SECONDS

    def sibling(self) -> "PostgreSQL":
        return PostgreSQL(self._url)

    def text(self, value: str) -> bytes:
        return value.encode()  # The type `text` refuses NUL.

    async def open(self, holder: str, options: StoreOptions, listener: Listener) -> None:
        self._holder = holder
        self._lease = options.lease
        self._loop = asyncio.get_running_loop()
        self._statements, self._functions = translation.load()
        self._connector.settings = {}
        try:
            connection = await self._connector.connect()
            try:
                await self._look_around(connection)
                await schema.prepare(connection, self.name, self._functions.values(), may_migrate=options.may_migrate)
            finally:
                await close(connection)
        except (*FAILURES, ValueError) as error:
            raise StoreError(f"Cannot open {self.name}: {str(error) or type(error).__name__}") from None
        self._notifications = Notifications(self._connector, self.run, options.namespace, holder, listener)
        self._pool = Pool(self._connector, on_reset=self._notifications.hang_up)
        listener.supervise("Notifying other replicas", self._notifications.send_when_due, _HINT_PAUSE)
        # Through a pooler, LISTEN would stay behind on a connection that somebody else gets next.
        if self._is_direct and not options.is_visit:
            await self._notifications.listen()
            listener.supervise("Listening to other replicas", self._notifications.listen, _POLL_BEHIND_HINTS_SECONDS)

    async def close(self) -> None:
        await self._notifications.close()
        await self._pool.close()

    async def run(self, statement: str, values: Mapping[str, Any]) -> Sequence[Row]:
        text, parameters = self._statements[statement]
        arguments = [values[name] for name in parameters]
        try:
            return await self._pool.fetch(text, *arguments)
        except InDoubtError:
            if not is_read_only(text):
                raise
        return await self._pool.fetch(text, *arguments)  # The connection may have died since its last use.

    async def call(self, procedure: str, rows: Sequence[Row], locks: Sequence[str] = ()) -> Sequence[str | None]:
        statement = f"SELECT envoi.{self._functions[procedure].name}($1, $2)"
        ((verdicts,),) = await self._pool.fetch(statement, locks, rows, keep_prepared=self._is_direct)
        return list(verdicts)

    def announce(self, task_id: str, seq: int) -> None:
        self._notifications.add(task_id, seq)

    def announce_work(self) -> None:
        self._notifications.add(WORK, 0)

    def session(self) -> "_Session":
        return _Session(self)

    async def present(self, holders: Sequence[str]) -> set[str]:
        return {holder for (holder,) in await self.run("present", {"holders": holders, "lease": self._lease})}

    async def scrub(self) -> None:
        """Do nothing.

        Deleted rows stay in their pages until the database's own vacuum, where no statement sees them.
        """

    async def _look_around(self, connection: "asyncpg.Connection[Any]") -> None:
        """Find out whether there is a pooler in between, and set what Envoi relies on if there is none."""
        ((pid, synchronous_commit),) = await connection.fetch(
            "SELECT pg_backend_pid(), current_setting('synchronous_commit')"
        )
        self._is_direct = pid == connection.get_server_pid()
        if not self._is_direct:
            if synchronous_commit == "off":
                logger.warning("%s has synchronous_commit off, so its crash can lose acknowledged tasks", self.name)
            return
        # Compiling a statement takes seconds, and gains nothing here.
        self._connector.settings = {"jit": "off", "default_transaction_isolation": "read committed"}
        if synchronous_commit == "off":
            self._connector.settings["synchronous_commit"] = "on"


class _Session:
    """A connection of its own. It holds a lock in this process's name, which ends when the connection does."""

    def __init__(self, dialect: PostgreSQL) -> None:
        self._dialect = dialect
        self._connection: Any = None

    async def run(self, statement: str, values: Mapping[str, Any]) -> Sequence[Row]:
        dialect = self._dialect
        try:
            if self._connection is None or self._connection.is_closed():
                await self._connect()
            return await self._fetch(statement, values)
        except (asyncpg.ReadOnlySQLTransactionError, asyncio.CancelledError) as error:
            # The database is no longer the primary, or has gone silent. An idle server learns of it only here.
            if self._connection is not None:
                self._connection.terminate()
            with contextlib.suppress(RuntimeError):  # The server's loop is closed.
                dialect._loop.call_soon_threadsafe(dialect._pool.reset)
            if isinstance(error, asyncio.CancelledError):
                raise
            raise UnreachableError(str(error)) from error
        except FAILURES as error:
            raise UnreachableError(str(error)) from error

    async def close(self) -> None:
        await close(self._connection)

    async def _connect(self) -> None:
        dialect = self._dialect
        if not dialect._is_direct:  # A lock would stay behind on a connection that somebody else gets next.
            self._connection = await dialect._connector.connect()
            return
        # The database probes the connection, so that it ends within about a lease if this machine is gone.
        seconds = max(1, int(dialect._lease / 4))
        self._connection = await dialect._connector.connect(
            {
                "tcp_keepalives_idle": str(seconds),
                "tcp_keepalives_interval": str(seconds),
                "tcp_keepalives_count": "3",
                "tcp_user_timeout": str(4000 * seconds),
            }
        )
        await self._fetch("show_presence", {"me": dialect._holder})

    async def _fetch(self, statement: str, values: Mapping[str, Any]) -> Sequence[Row]:
        text, parameters = self._dialect._statements[statement]
        rows: list[Row] = await self._connection.fetch(text, *(values[name] for name in parameters))
        return rows
