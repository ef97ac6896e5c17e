"""Creating and migrating the schema.

A migration needs the tables to itself, and PostgreSQL makes every later statement queue behind one that waits for
a lock. So a migration that waited for a backup or a frozen replica would stop all the replicas that are running.
Instead it waits briefly, lets them through, and tries again. A start that has nothing to change waits for nobody.
"""

import asyncio
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import asyncpg

from ..._logs import logger
from ..base import NoStoreError, StoreError
from .translation import Function

# Entry n takes the schema from version n to n + 1.
_MIGRATIONS = ["001.sql", "002.sql"]
_MIGRATION_LOCK = 0x456E766F  # "Envo"
_TRIES = 10
_PAUSE_SECONDS = 1
_BLOCKED = "another session, such as a backup or a frozen replica, has a lock on its tables"

_TAKE_TURN = f"""
-- This frees the locks if the process freezes or its machine vanishes, before other replicas' calls time out.
SET LOCAL idle_in_transaction_session_timeout = '5s';
-- Several replicas may be starting at once.
SELECT pg_advisory_xact_lock({_MIGRATION_LOCK});
-- PostgreSQL cancels an autovacuum for a statement that has waited one second, so this must be longer than that.
SET LOCAL lock_timeout = '2s'
"""


async def prepare(
    connection: "asyncpg.Connection[Any]", database: str, functions: Iterable[Function], *, may_migrate: bool
) -> None:
    """Bring the schema up to date in one transaction. One that cannot be used is left untouched."""
    definitions = dict(functions)
    if not await _changes(connection, database, definitions):
        return
    if not may_migrate:
        exists = await connection.fetchval("SELECT to_regclass('envoi.format') IS NOT NULL")
        raise NoStoreError.outdated(database) if exists else NoStoreError.missing(database)
    try:
        async with connection.transaction(isolation="read_committed"):
            await connection.execute(_TAKE_TURN)
            # Another replica may have made them while this one waited for its turn.
            if changes := await _changes(connection, database, definitions):
                await _apply(connection, database, "\n;\n".join(changes))
    except asyncpg.InterfaceError as error:
        raise StoreError(f"Cannot migrate {database}: the connection was lost. Start again.") from error


async def _changes(connection: "asyncpg.Connection[Any]", database: str, definitions: dict[str, str]) -> list[str]:
    """The statements that would bring the schema and its functions up to date."""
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
    changes = []
    if not has_schema:  # IF NOT EXISTS would need the right to create one even if it is there.
        changes.append("CREATE SCHEMA envoi")
    for number, name in enumerate(_MIGRATIONS[version:], version + 1):
        changes += [(files(__package__) / name).read_text(), f"UPDATE envoi.format SET version = {number}"]
    rows = await connection.fetch(
        "SELECT proname FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = 'envoi'"
    )
    existing = {name for (name,) in rows}
    return changes + [definition for name, definition in definitions.items() if name not in existing]


async def _apply(connection: "asyncpg.Connection[Any]", database: str, script: str) -> None:
    """Run the migration's script, and try again for a while if another session's lock is in its way.

    Each try is a savepoint. So a pause frees the tables, but no other starting replica can fill it with its try.
    """
    for number in range(_TRIES):
        try:
            async with connection.transaction():
                await connection.execute(script)
            return
        # A deadlock comes from an older replica that has taken its locks in another order.
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            if number == 0:
                logger.warning("Waiting to migrate %s: %s", database, _BLOCKED)
            await asyncio.sleep(_PAUSE_SECONDS)
    raise StoreError(f"Cannot migrate {database}: {_BLOCKED}. It was left untouched: start again once that has ended.")
