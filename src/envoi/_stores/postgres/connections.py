"""Connections to PostgreSQL."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from ..base import InDoubtError, StoreError, UnreachableError

_CONNECT_SECONDS = 5.0
_CLOSING_SECONDS = 1
_CONNECTIONS = 6
_IDLE_SECONDS = 60  # A firewall may have forgotten a connection that was idle for longer.
_SILENT_SECONDS = 5

_BROKEN = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
)
FAILURES = (*_BROKEN, asyncpg.PostgresError)

# Parameters that libpq takes for itself and asyncpg would send to the database, which refuses them. These only tune.
_IGNORED = {
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("client_encoding", "fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni"),
}
# These ask for a protection or a route that asyncpg cannot give, unless they have one of the values listed.
_UNSUPPORTED = {
    "channel_binding": {"disable", "prefer"},
    "gssencmode": {"disable", "prefer"},
    "sslcertmode": {"allow"},
    **{name: {""} for name in ("hostaddr", "require_auth", "requirepeer", "sslcrldir")},
}


class _Connection(asyncpg.Connection):
    """A connection that keeps only those prepared statements that it is asked to."""

    @functools.cached_property
    def kept(self) -> dict[str, Any]:
        return {}

    async def prepared(self, statement: str) -> Any:
        if statement not in self.kept:
            self.kept[statement] = await self.prepare(statement, name=statement)  # It must be short enough for that.
        return self.kept[statement]


class Connector:
    """Opens connections to the database of a URL, on any event loop."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if "@" in parts.path + parts.fragment or ("@" in parts.query and not parts.path):
            raise ValueError("In a PostgreSQL URL, percent-encode any /, ?, # or @ in the user, password or database")
        self.name = f"PostgreSQL at {parts.netloc.rpartition('@')[2]}{parts.path}"
        self.settings: dict[str, str] = {}  # For every session. A pooler would refuse them.
        query = dict(parse_qsl(parts.query))
        for name, harmless in _UNSUPPORTED.items():
            if name in query and query.pop(name) not in harmless:
                raise ValueError(f"The PostgreSQL driver cannot do what {name} asks for. Take it out of the URL.")
        timeout = query.pop("connect_timeout", "0")
        if not timeout.isdecimal():
            raise ValueError(f"connect_timeout must be a whole number of seconds, not {timeout!r}")
        self._timeout = int(timeout) or _CONNECT_SECONDS
        kept = urlencode({name: value for name, value in query.items() if name not in _IGNORED})
        self._url = url.partition("?")[0] + (kept and f"?{kept}")

    async def connect(self, settings: dict[str, str] | None = None) -> "asyncpg.Connection[Any]":
        """A new connection. It keeps no prepared statements by itself, since a pooler in transaction mode cannot."""
        connecting: asyncio.Task[asyncpg.Connection[Any]] = asyncio.ensure_future(
            asyncpg.connect(
                self._url,
                server_settings=self.settings | (settings or {}),
                statement_cache_size=0,
                connection_class=_Connection,
                timeout=self._timeout,
            )
        )
        try:
            return await asyncio.shield(connecting)
        except asyncio.CancelledError:
            # If it is cancelled in its handshake, asyncpg logs an error of its own.
            with contextlib.suppress(*FAILURES):
                (await asyncio.wait_for(connecting, 0.5)).terminate()
            raise


class Pool:
    """Connections for one event loop.

    asyncpg's own pool says goodbye to each connection that it drops, and waits for that without a limit. After a
    failover the old primary may answer nothing, or only reads, so this one just cuts them all.
    """

    def __init__(self, connector: Connector, on_reset: Callable[[], None]) -> None:
        self._connector = connector
        self._on_reset = on_reset
        self._places = asyncio.Semaphore(_CONNECTIONS)
        self._idle: list[tuple[float, Any]] = []  # Each with the time of its last use.
        self._reset_at = 0.0
        self._closed = False

    async def fetch(self, statement: str, *args: Any, keep_prepared: bool = False) -> list[Any]:
        """Run a statement. Raises only StoreError.

        `keep_prepared` saves a round trip the next time. It does not work through a pooler.
        """
        name = self._connector.name
        async with self._places:
            began = time.monotonic()
            connection = await self._take()
            try:
                if keep_prepared:
                    rows: list[Any] = await (await connection.prepared(statement)).fetch(*args)
                else:
                    rows = await connection.fetch(statement, *args)
            except asyncpg.ReadOnlySQLTransactionError:
                self.reset()
                raise UnreachableError(f"{name} is read-only") from None
            except _BROKEN as error:
                connection.terminate()
                raise InDoubtError(f"{name} cannot be reached: {error!r}") from None
            except asyncpg.PostgresError as error:
                if keep_prepared:  # What the statement names may have been made anew.
                    connection.terminate()
                raise StoreError(f"{name}: {error}") from error
            except BaseException:
                connection.terminate()
                if time.monotonic() - began > _SILENT_SECONDS:
                    self.reset()
                raise
            finally:
                if began > self._reset_at and not self._closed:
                    self._idle.append((time.monotonic(), connection))
                else:
                    connection.terminate()
        return rows

    def reset(self) -> None:
        """Use no connection again that is open now."""
        self._reset_at = time.monotonic()
        while self._idle:
            self._idle.pop()[1].terminate()
        self._on_reset()

    async def close(self) -> None:
        """Close the idle connections. One that is in use is cut once its statement is over."""
        self._closed = True
        idle, self._idle = self._idle, []
        await asyncio.gather(*(close(connection) for _, connection in idle))

    async def _take(self) -> Any:
        if self._closed:
            raise UnreachableError("The store is closed")
        while self._idle:
            used_at, connection = self._idle.pop()
            if not connection.is_closed() and time.monotonic() - used_at < _IDLE_SECONDS:
                return connection
            connection.terminate()
        try:
            return await self._connector.connect()
        except FAILURES as error:
            raise UnreachableError(f"{self._connector.name} cannot be reached: {error!r}") from None


async def close(connection: "asyncpg.Connection[Any] | None") -> None:
    """Close a connection: politely if the database answers soon, and in any case."""
    if connection is not None:
        with contextlib.suppress(*FAILURES):
            await asyncio.wait_for(connection.close(), _CLOSING_SECONDS)
        connection.terminate()
