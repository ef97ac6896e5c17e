"""What the SQL store needs from a database. A dialect connects and translates, and knows no rule of a task."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from ..base import Listener, StoreOptions

Row = Sequence[Any]


class Session(Protocol):
    """The heartbeat's own way to the database, on its own event loop.

    While it is open, others can see that this process exists, even if none of its threads gets to run.
    """

    async def run(self, statement: str, values: Mapping[str, Any]) -> Sequence[Row]:
        """As `Dialect.run`. It opens the session if need be."""

    async def close(self) -> None:
        """End the session. It never raises, and the session can be used again."""


class Dialect(Protocol):
    """One kind of database. Every method that reaches the database raises only StoreError."""

    name: str  # For messages, so it has no password.

    @property
    def poll_interval(self) -> float:
        """As `Store.poll_interval`."""

    def sibling(self) -> "Dialect":
        """Another dialect for the same database, with connections of its own."""

    def text(self, value: str) -> str | bytes:
        """Text that a caller chose, in the form in which this database keeps it."""

    async def open(self, holder: str, options: StoreOptions, listener: Listener) -> None:
        """Connect, bring the schema up to date, and start passing other processes' hints to the listener.

        `options` may rule out the last two.
        """

    async def close(self) -> None:
        """Disconnect. It never raises, and does not wait long for a database that is silent."""

    async def run(self, statement: str, values: Mapping[str, Any]) -> Sequence[Row]:
        """Run the plain statement of this name as a transaction. `values` may have more than it needs."""

    async def call(self, procedure: str, rows: Sequence[Row], locks: Sequence[str] = ()) -> Sequence[str | None]:
        """Run a procedure for each row, and return the verdicts. Calls that share a name in `locks` take turns."""

    def announce(self, task_id: str, seq: int) -> None:
        """Hint to other processes that a log has grown."""

    def announce_work(self) -> None:
        """Hint to other processes that the queue has grown."""

    def session(self) -> Session:
        """A session for the heartbeat. It is called on the heartbeat's thread."""

    async def present(self, holders: Sequence[str]) -> set[str]:
        """Those of the holders whose process seems to exist, because its session is open."""

    async def scrub(self) -> None:
        """As `Maintenance.scrub`."""
