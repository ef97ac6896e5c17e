"""A dialect as one process uses it for one namespace, with a time limit on every call."""

from collections.abc import Sequence
from typing import Any

from ..deadline import USUAL_SECONDS, Deadline
from .dialect import Dialect, Row


class Database:
    """Runs a dialect's statements within a deadline, and gives every plain one `:namespace` and `:me`."""

    def __init__(self, dialect: Dialect, namespace: str, me: str, seconds: int = USUAL_SECONDS) -> None:
        self._dialect = dialect
        self._seconds = seconds
        self._common = {"namespace": namespace, "me": me}

    async def run(self, statement: str, /, **values: Any) -> Sequence[Row]:
        """See `Dialect.run`."""
        with Deadline(self._dialect.name, seconds=self._seconds):
            return await self._dialect.run(statement, values | self._common)

    async def call(
        self, procedure: str, rows: Sequence[Row], locks: Sequence[str] = (), size: int = 0
    ) -> Sequence[str | None]:
        """See `Dialect.call`. `size` is about how many bytes the rows hold."""
        with Deadline(self._dialect.name, size, seconds=self._seconds):
            return await self._dialect.call(procedure, rows, locks)

    async def present(self, holders: Sequence[str]) -> set[str]:
        """See `Dialect.present`."""
        with Deadline(self._dialect.name, seconds=self._seconds):
            return await self._dialect.present(holders)
