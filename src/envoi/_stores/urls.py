"""From the `store` setting to a store."""

import re
from pathlib import Path
from urllib.parse import unquote

from .. import _extras
from .._logs import logger
from .base import Store
from .custom.adapter import TaskStoreAdapter
from .custom.files import FileStore
from .custom.protocol import TaskStore
from .memory import MemoryStore
from .sql.store import SQLStore


def store_for(setting: str | TaskStore | None) -> Store:
    """The store that a URL names, or a user's own. Nothing is opened yet."""
    if setting is None or setting in ("memory:", "memory://", "sqlite:///:memory:"):
        return MemoryStore()
    if isinstance(setting, TaskStore) and not isinstance(setting, type):
        return TaskStoreAdapter(setting)
    if not isinstance(setting, str):
        raise TypeError(f"store must be a URL, or an object with save, get, delete and list, not {setting!r}")
    if (path := setting.removeprefix("sqlite:///")) not in (setting, ""):
        from .sqlite.dialect import SQLite  # APSW is loaded only where it is used.

        path = _without_query(path)
        file = Path(path).expanduser().absolute()
        return MemoryStore() if path == ":memory:" else SQLStore(SQLite(file), file)
    if setting.startswith(("postgresql://", "postgres://")):
        _extras.require("postgres")
        from .postgres.dialect import PostgreSQL

        return SQLStore(PostgreSQL(setting))
    if setting.startswith("file:") and (path := setting.removeprefix("file:").removeprefix("//")):
        folder = unquote(path)
        return TaskStoreAdapter(FileStore(_without_query(folder) if "?" in path else folder))
    # Only the scheme is shown, since the rest of a database URL may hold a password.
    scheme = re.split(r"://|[:@]|\s*\w+\s*=", setting)[0]
    raise ValueError(
        f"Unknown store {scheme!r}. Use memory:, sqlite:///relative.db, sqlite:////absolute.db, "
        "postgresql://user@host/database, file:relative/folder or file:///absolute/folder."
    )


def sqlite_file_of(store: Store) -> Path | None:
    """The file of a SQLite store, or None for any other kind."""
    return store.path if isinstance(store, SQLStore) else None


def is_same_database(one: Store, other: Store) -> bool:
    """Whether two stores are one SQL database, as far as their addresses show."""
    return isinstance(one, SQLStore) and isinstance(other, SQLStore) and one.name == other.name


def _without_query(path: str) -> str:
    """The path without what follows a question mark, which other libraries take for options.

    A store that has one in its name must still be found.
    """
    name, mark, query = path.partition("?")
    if not mark or Path(path).expanduser().exists():
        return path
    logger.warning("The store's URL takes no options, so %r is ignored", mark + query)
    return name
