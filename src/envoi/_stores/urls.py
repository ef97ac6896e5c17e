"""From the `store` setting to a store."""

from pathlib import Path

from .base import Store
from .memory import MemoryStore


def store_for(setting: str | None) -> Store:
    if setting is None or setting in ("memory:", "memory://", "sqlite:///:memory:"):
        return MemoryStore()
    if isinstance(setting, str) and (path := setting.removeprefix("sqlite:///")) not in (setting, ""):
        from .sqlite.store import SQLiteStore  # APSW is loaded only where it is used

        return SQLiteStore(Path(path).expanduser().absolute())
    # Only the scheme, since the rest of a database URL may hold a password.
    given = setting.partition("://")[0] if isinstance(setting, str) else type(setting).__name__
    raise ValueError(
        f"Unknown store {given!r}. Use memory:, sqlite:///relative/tasks.db or sqlite:////absolute/tasks.db."
    )
