"""The contract between the engine and every store. `tests/stores/test_contract.py` holds each store to it.

Any call may fail, and one that fails may still have taken effect. So every write is either safe to repeat, or leaves
something that the engine finds again through `held` and `held_webhooks`. No call waits for ever.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from .._protocol.tasks import TaskState
from .maintenance import Maintenance
from .records import Batch, Entry, Head, Key, Kind, Listed, Owner, Position, Query, Record, Webhook, Write

# About what one read of a log returns. It is all the memory that a reader who is behind costs.
READ_BYTES = 64 * 1024


class StoreError(Exception):
    """A store could not be opened, read or written.

    Starting a server raises it, and so do `Server.signal`, the methods of `Admin` and `TaskRecord.from_bytes`. A write
    that has raised it may still have taken effect.
    """


class UnreachableError(StoreError):
    """The fault is the store's as a whole, whatever was asked of it."""


class InDoubtError(UnreachableError):
    """The call was sent and its answer was lost, so it may have taken effect."""


class NoStoreError(StoreError):
    """An operator has named a place that has no store of today's format."""

    @classmethod
    def missing(cls, place: object) -> "NoStoreError":
        return cls(f"There is no Envoi store in {place}. Check the store's address.")

    @classmethod
    def outdated(cls, place: object) -> "NoStoreError":
        return cls(f"{place} was last served by another version of Envoi. Start a server of this one on it first.")


class UnreadableError(StoreError):
    """One task's record is damaged, or from a newer version. `reason` names no path, so a caller may see it."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or message


# The outcome of a write: True once it is safe, False if a guard refused it, or the error that kept it from the store.
Outcome = bool | Exception


class StoreOptions(NamedTuple):
    """The server's settings that a store carries out. Durations are in seconds."""

    namespace: str
    lease: float
    freeze_limit: float  # How long the event loop may stand still before the lease is no longer renewed.
    keep_finished: float | None
    keep_waiting: float | None
    max_tasks_in_memory: int
    max_webhooks_per_task: int
    root: str | None = None  # For the namespace of an agent that a handler calls, that of the agent that is served.
    is_visit: bool = False  # It is opened for an operator, who runs no tasks and so takes no lease.
    may_migrate: bool = True  # Otherwise a store that is missing or has an older format is refused, and left as it is.

    @property
    def sweep_interval(self) -> float:
        return min([10.0, *(keep / 2 for keep in (self.keep_finished, self.keep_waiting) if keep is not None)])

    @property
    def log_grace(self) -> int:
        """How many microseconds a resting task's log outlives the last sign of a reader, who gives one each sweep."""
        return int(max(2, 6 * self.sweep_interval) * 1e6)


class Listener(Protocol):
    """The engine, as a store sees it. What a store tells it is a hint: the engine also polls."""

    def changed(self, task_id: str, seq: int) -> None:
        """A log has reached `seq`, perhaps through another process."""

    def work_due(self) -> None:
        """The queue may have something new."""

    def webhooks_due(self) -> None:
        """A webhook may have something new to send."""

    def followed(self) -> Collection[str]:
        """The tasks that have a reader in this process. They and their logs must stay."""

    def supervise(self, name: str, step: Callable[[], Awaitable[None]], interval: float) -> None:
        """Run `step` again and again, `interval` seconds apart, until the store is closed."""


class Store(Protocol):
    """Where the tasks of one namespace are kept."""

    holder: str  # This process, as heads name it. It is new with every `open`.
    durable: bool
    shared: bool  # Several processes can use it at once.
    rewrites_tasks: bool  # Each save writes the whole task, so snapshots cost nothing more.
    has_old_replicas: bool  # A process of format 1 may be using it, so writes must be ones that it reads right.

    @property
    def poll_interval(self) -> float:
        """How often `positions` should be asked, given how good this store's hints are."""

    @property
    def maintenance(self) -> Maintenance:
        """What only operators ask of it, once it is open."""

    def now(self) -> int:
        """The time by the store's clock, which is the one that all of its processes share."""

    def sibling(self) -> "Store":
        """A store that keeps its tasks in the same place, to be opened with another namespace."""

    async def open(self, options: StoreOptions, listener: Listener) -> None:
        """Create or migrate what is stored, and take a lease."""

    async def close(self) -> None:
        """Give up the lease, so that whatever this process still holds is free at once."""

    async def check(self) -> None:
        """Raise StoreError if a small write would fail now."""

    # Writing.

    async def commit(self, writes: Sequence[Write]) -> Sequence[Outcome | asyncio.Future[Outcome]]:
        """Apply each write. A store that saves tasks one by one returns futures, so that none waits for another.

        A write that sets `wake_at` without having seen all `inputs` leaves the task awake, or due at once.
        """

    async def end(
        self, task_id: str, state: TaskState, event: bytes, updated: int, *, adopter: str, epoch: int | None = None
    ) -> Head | None:
        """Append a terminal status, whoever holds the task. None if it has ended, is gone or has left `epoch`.

        It needs no seq, so it cannot starve behind a busy writer, whose guard it breaks instead. The holder keeps
        the task until it has cleaned up. A task that no process holds goes to `adopter` for that.
        """

    async def append(self, task_id: str, kind: Kind, body: bytes, *, limit: int, key: Key | None = None) -> bool:
        """Add an input, without breaking the holder's guard. A signal also wakes a task that is paused.

        False if the task has ended, is gone or has `limit` inputs, or if the key is in use. A message is also refused
        while the task waits for input or is closing.
        """

    # Reading.

    async def head(self, task_id: str) -> Head | None:
        """The task's head, if there is such a task."""

    async def load(self, task_id: str, until: int | None = None) -> Record | None:
        """The task's record, up to the event `until` if that is given. It must not be before the last checkpoint."""

    async def read(self, task_id: str, after: int) -> list[Batch]:
        """The first batches that end beyond event `after`."""

    async def entries(self, task_id: str) -> list[Entry]:
        """The task's entries other than events, in order."""

    async def inputs(self, task_id: str, after: int) -> list[Entry]:
        """The task's inputs beyond number `after`, in order. A message is left out once a snapshot has it."""

    async def positions(self, task_ids: Collection[str]) -> list[Position]:
        """Where each of these tasks stands, leaving out those that do not exist."""

    async def find(self, query: Query, before: tuple[int, str] | None, limit: int) -> list[Listed]:
        """The matches whose `updated` and `id` are below `before`, from the highest down."""

    async def count(self, query: Query) -> int:
        """How many tasks match."""

    async def earlier(self, head: Head, limit: int) -> list[Listed]:
        """The owner's tasks that were created before this one in its context, the newest first."""

    async def find_key(self, digest: str) -> Key | None:
        """The idempotency key, unless it has expired."""

    async def find_alias(self, owner: Owner, name: str) -> Head | None:
        """The task that an alias stands for."""

    # The queue.

    async def queued_callers(self, after: str, limit: int) -> list[str]:
        """The callers who have tasks queued and awake, by name. It starts behind `after` and wraps round."""

    async def queued(self, caller: str, limit: int) -> list[str]:
        """The ids of the caller's tasks that may be claimed, the oldest first."""

    async def line(self, queue_key: str) -> list[Head]:
        """The tasks that have this key and a holder, in order."""

    async def queue_lengths(self) -> Counter[str]:
        """How many tasks each caller has queued and awake."""

    async def queued_since(self) -> int | None:
        """When the task that has been queued and awake for longest entered the queue."""

    async def namespaces_with_work(self, namespaces: Sequence[str]) -> list[str]:
        """Those of these other namespaces that may have a task which is running, queued or paused."""

    async def claim(self, task_ids: Sequence[str]) -> list[Head]:
        """Take those of the tasks that are still queued and awake."""

    async def held(self) -> list[str]:
        """The ids of the tasks that the store has under this process's name."""

    async def requeue(self, *, runs_turns: bool) -> None:
        """Wake the tasks whose time has come, and free the webhooks and the tasks of dead processes.

        A process that runs no turns leaves those tasks alone, since their holder may yet come back.
        """

    # Webhooks.

    async def webhooks(self, task_id: str) -> list[Webhook]:
        """The task's webhooks, in the order of their ids."""

    async def put_webhook(self, webhook: Webhook) -> bool:
        """Add or replace a webhook. False if the task is gone or has no room for it.

        A new one starts after the task's newest event, and one that is replaced keeps its place.
        """

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None:
        """Remove a webhook. It is no error if there is none."""

    async def webhook_backlog(self) -> int:
        """How many webhooks have events to deliver."""

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        """Take webhooks that are due and that nobody holds."""

    async def held_webhooks(self) -> list[Webhook]:
        """The webhooks that the store has under this process's name."""

    async def release_webhooks(self, done: Sequence[Webhook]) -> None:
        """Give up these webhooks, and save how far each has come, what has gone wrong and, if it has more, `due`."""

    # Retention.

    async def sweep(self) -> None:
        """Drop the logs that every reader has passed, and the tasks that have expired."""
