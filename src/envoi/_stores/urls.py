"""From the `store` setting to a store."""

from pathlib import Path
from urllib.parse import unquote

from .. import _extras
from .base import Store
from .custom.adapter import TaskStoreAdapter
from .custom.files import FileStore
from .custom.protocol import TaskStore
from .memory import MemoryStore


def store_for(setting: str | TaskStore | None) -> Store:
    if setting is None or setting in ("memory:", "memory://", "sqlite:///:memory:"):
        return MemoryStore()
    if isinstance(setting, TaskStore) and not isinstance(setting, type):
        return TaskStoreAdapter(setting)
    if not isinstance(setting, str):
        raise TypeError(f"store must be a URL, or an object with save, get, delete and list, not {setting!r}")
    if (path := setting.removeprefix("sqlite:///")) not in (setting, ""):
        from .sqlite.store import SQLiteStore  # APSW is loaded only where it is used

        return SQLiteStore(Path(path).expanduser().absolute())
    if setting.startswith(("postgresql://", "postgres://")):
        _extras.require("postgres")
        from .postgres.store import PostgresStore

        return PostgresStore(setting)
    if setting.startswith("file:") and (path := setting.removeprefix("file:").removeprefix("//")):
        return TaskStoreAdapter(FileStore(unquote(path)))
    # Only the scheme, since the rest of a database URL may hold a password.
    raise ValueError(
        f"Unknown store {setting.partition('://')[0]!r}. Use memory:, sqlite:///relative.db, sqlite:////absolute.db, "
        "postgresql://user@host/database, file:relative/folder or file:///absolute/folder."
    )
