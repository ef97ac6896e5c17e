"""Connections, and opening the schema safely."""

import asyncio
import contextlib
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import asyncpg

from ..base import StoreError

# Entry n takes the schema from version n to n + 1.
_MIGRATIONS = ["001.sql"]
_MIGRATION_LOCK = 0x456E766F  # "Envo"
_CONNECTIONS = 6
_CONNECT_SECONDS, _STATEMENT_SECONDS, _CLOSING_SECONDS = 5, 30, 2

# A pooler in transaction mode cannot keep prepared statements.
_OPTIONS: dict[str, Any] = {
    "statement_cache_size": 0,
    "timeout": _CONNECT_SECONDS,
    "command_timeout": _STATEMENT_SECONDS,
}
_BROKEN = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
)
FAILURES = (*_BROKEN, asyncpg.PostgresError)


class Unreachable(StoreError):
    def __init__(self, message: str, *, in_doubt: bool, timed_out: bool) -> None:
        super().__init__(message)
        self._in_doubt, self.timed_out = in_doubt, timed_out


class Database:
    def __init__(self, url: str) -> None:
        self.reachable = True
        self.is_direct = False  # known not to be through a pooler
        self._url = url
        parts = urlsplit(url)
        if "@" in parts.path + parts.fragment or ("@" in parts.query and not parts.path):
            raise ValueError("In a PostgreSQL URL, percent-encode any /, ?, # or @ in the user, password or database")
        self.name = f"PostgreSQL at {parts.netloc.rpartition('@')[2]}{parts.path}"  # with no password

    async def connect(self, *_: object, **__: object) -> "asyncpg.Connection[Any]":
        # Compiling a statement takes seconds, and gains nothing here. A pooler would refuse the setting.
        settings = {"jit": "off"} if self.is_direct else None
        connecting: asyncio.Task[asyncpg.Connection[Any]] = asyncio.ensure_future(
            asyncpg.connect(self._url, server_settings=settings, **_OPTIONS)
        )
        try:
            return await asyncio.shield(connecting)
        except asyncio.CancelledError:
            # Cancelled in its handshake, asyncpg logs an error of its own.
            with contextlib.suppress(*FAILURES):
                (await asyncio.wait_for(connecting, 0.5)).terminate()
            raise

    async def open(self) -> None:
        self.is_direct = False
        try:
            connection = await self.connect()
            try:
                self.is_direct = connection.get_server_pid() == await connection.fetchval("SELECT pg_backend_pid()")
                await self._migrate(connection)
            finally:
                await close(connection)
        except (*FAILURES, ValueError) as error:
            raise StoreError(f"Cannot open {self.name}: {error or type(error).__name__}") from None
        self._pool = await asyncpg.create_pool(min_size=0, max_size=_CONNECTIONS, connect=self.connect, reset=_as_is)

    async def close(self) -> None:
        with contextlib.suppress(*FAILURES):  # it terminates its connections if it cannot close them
            await asyncio.wait_for(self._pool.close(), _CLOSING_SECONDS)

    async def run(self, statement: str, *args: Any) -> list[Any]:
        """Each statement is a transaction of its own."""
        sent = False
        try:
            async with self._pool.acquire(timeout=_STATEMENT_SECONDS) as connection:
                sent = True
                try:
                    rows = await connection.fetch(statement, *args)
                except TimeoutError:
                    connection.terminate()  # a release would wait as long again
                    raise
        except FAILURES as error:
            if sent and not isinstance(error, _BROKEN):
                raise StoreError(f"{self.name}: {error}") from error
            self.reachable = False
            why = f"{self.name} cannot be reached: {error!r}"
            raise Unreachable(why, in_doubt=sent, timed_out=isinstance(error, TimeoutError)) from None
        self.reachable = True
        return rows

    async def read(self, statement: str, *args: Any) -> list[Any]:
        """For what is safe to repeat: a pooled connection may have died since its last use."""
        try:
            return await self.run(statement, *args)
        except Unreachable as error:
            if error.timed_out or not error._in_doubt:
                raise
        return await self.run(statement, *args)

    async def _migrate(self, connection: "asyncpg.Connection[Any]") -> None:
        async with connection.transaction(isolation="read_committed"):
            # Several replicas may be starting at once.
            await connection.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            has_schema, has_format, has_tables = await connection.fetchrow(  # type: ignore[misc]
                "SELECT count(n.oid) > 0, bool_or(c.relname = 'format'), count(c.oid) > 0 FROM pg_namespace n"
                " LEFT JOIN pg_class c ON c.relnamespace = n.oid WHERE n.nspname = 'envoi'"
            )
            if has_tables and not has_format:
                raise StoreError(f"{self.name} has a schema called envoi that is another program's")
            version = await connection.fetchval("SELECT version FROM envoi.format") if has_format else 0
            if version > len(_MIGRATIONS):
                raise StoreError(
                    f"{self.name} was written by a newer Envoi (format {version}; this one reads up to "
                    f"{len(_MIGRATIONS)}). It was left untouched: upgrade Envoi."
                )
            if not has_schema:  # IF NOT EXISTS would need the right to create one even if it is there
                await connection.execute("CREATE SCHEMA envoi")
            for number, name in enumerate(_MIGRATIONS[version:], version + 1):
                await connection.execute((files(__package__) / name).read_text())
                await connection.execute(f"UPDATE envoi.format SET version = {number}")


async def close(connection: "asyncpg.Connection[Any] | None") -> None:
    if connection is not None:
        with contextlib.suppress(*FAILURES):
            await connection.close(timeout=_CLOSING_SECONDS)


async def _as_is(connection: object) -> None:
    """No session state is used, so a connection needs no round trip to reset it."""
