"""Creating and migrating the schema.

A migration needs the tables to itself, and PostgreSQL makes every later statement queue behind one that waits for
a lock. So a migration that waited for a backup or a frozen replica would stop all the replicas that are running.
It waits briefly, lets them through, and tries again.
"""

import asyncio
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import asyncpg

from ..base import StoreError
from .translation import Function

# Entry n takes the schema from version n to n + 1.
_MIGRATIONS = ["001.sql", "002.sql"]
_MIGRATION_LOCK = 0x456E766F  # "Envo"
_TRIES = 10
_PAUSE_SECONDS = 1

# PostgreSQL cancels an autovacuum for a statement that has waited one second, so the first limit is longer than that.
# The second frees the tables if this process freezes, or its machine vanishes, while it has them.
_MIGRATION_LIMITS = "SET LOCAL lock_timeout = '2s'; SET LOCAL idle_in_transaction_session_timeout = '10s'"


async def prepare(connection: "asyncpg.Connection[Any]", database: str, functions: Iterable[Function]) -> None:
    """Bring the schema up to date in one transaction. One that cannot be used is left untouched."""
    for _ in range(_TRIES):
        try:
            async with connection.transaction(isolation="read_committed"):
                # Several replicas may be starting at once.
                await connection.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
                await _migrate(connection, database)
                await _create_missing(connection, functions)
            return
        # A deadlock comes from an older replica that has taken its locks in another order.
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            await asyncio.sleep(_PAUSE_SECONDS)
    raise StoreError(
        f"Cannot migrate {database}: another session, such as a backup or a frozen replica, keeps a lock on its "
        "tables. It was left untouched: start again once that session has ended."
    )


async def _migrate(connection: "asyncpg.Connection[Any]", database: str) -> None:
    has_schema, has_format, has_tables = await connection.fetchrow(  # type: ignore[misc]
        "SELECT count(n.oid) > 0, bool_or(c.relname = 'format'), count(c.oid) > 0 FROM pg_namespace n"
        " LEFT JOIN pg_class c ON c.relnamespace = n.oid WHERE n.nspname = 'envoi'"
    )
    if has_tables and not has_format:
        raise StoreError(f"{database} has a schema called envoi that is another program's")
    version = await connection.fetchval("SELECT version FROM envoi.format") if has_format else 0
    if version > len(_MIGRATIONS):
        raise StoreError(
            f"{database} was written by a newer Envoi (format {version}; this one reads up to "
            f"{len(_MIGRATIONS)}). It was left untouched: upgrade Envoi."
        )
    if version == len(_MIGRATIONS):
        return
    await connection.execute(_MIGRATION_LIMITS)
    if not has_schema:  # IF NOT EXISTS would need the right to create one even if it is there.
        await connection.execute("CREATE SCHEMA envoi")
    for number, name in enumerate(_MIGRATIONS[version:], version + 1):
        await connection.execute((files(__package__) / name).read_text())
        await connection.execute(f"UPDATE envoi.format SET version = {number}")


async def _create_missing(connection: "asyncpg.Connection[Any]", functions: Iterable[Function]) -> None:
    rows = await connection.fetch("SELECT proname FROM pg_proc WHERE pronamespace = 'envoi'::regnamespace")
    existing = {name for (name,) in rows}
    for function in functions:
        if function.name not in existing:
            await connection.execute(function.definition)
