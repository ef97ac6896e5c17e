"""The contract between the engine and every store."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from .._protocol.tasks import TERMINAL, TaskState

T = TypeVar("T")

# As a holder: the task has work to do, and any process may take it.
ANYONE = ""
# What one read of a log returns, about. It is all the memory that a reader who is behind costs.
READ_BYTES = 64 * 1024


class StoreError(Exception):
    """A store could not be opened, read or written."""

    _in_doubt = False  # the write was sent, so it may have taken effect


class UnreadableError(StoreError):
    """One task's record is damaged, or from a newer version. `reason` names no path, so a caller may see it."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason or message


class Owner(NamedTuple):
    caller: str
    tenant: str


class Head(msgspec.Struct, kw_only=True, gc=False):
    """What a store knows about a task without reading it. Times are microseconds since 1970."""

    id: str
    caller: str
    tenant: str
    context_id: str
    created: int
    updated: int  # the time of the status
    state: TaskState
    seq: int  # the number of the newest event
    turn: int  # counted from 1
    epoch: int  # rises whenever a process takes the task
    holder: str | None  # the process with work to do on it; None while it waits for input or has ended
    hidden: bool  # the answer may be, or was, a bare message: the task is kept only for its idempotency key

    @property
    def owner(self) -> Owner:
        return Owner(self.caller, self.tenant)

    @property
    def is_over(self) -> bool:
        """It has ended, and any cancel hook has run."""
        return self.holder is None and self.state in TERMINAL


class Record(msgspec.Struct, gc=False):
    head: Head
    snapshot: bytes  # the Task, as ProtoJSON
    work: bytes | None  # the engine's own state; gone once the task has ended
    tail: Sequence[bytes] = ()  # the events that are newer than the snapshot


class Snapshot(NamedTuple):
    seq: int
    task: bytes


class Key(msgspec.Struct, frozen=True, gc=False):
    """An idempotency key."""

    digest: str  # of the key and its owner
    content: str  # a digest of what was sent
    task_id: str
    turn: int  # the one that the send began
    expires: int
    keeps_task: bool  # until it expires; otherwise it goes when its task does


class Alias(NamedTuple):
    """An id that a caller chose. It stands for the newest of that caller's tasks that was begun under it."""

    name: str
    replaces: str  # the task that it stood for, if any


class Webhook(msgspec.Struct, frozen=True, gc=False):
    task_id: str
    id: str
    config: bytes
    version: str  # of the protocol, in which its notifications are written
    cursor: int = 0  # the last event that has been delivered
    until: int = 0  # where the current round ends; kept, so that a round is repeated exactly
    due: int | None = None  # when to try next; None while there is nothing to send
    failing_since: int | None = None
    holder: str | None = None


class Write(msgspec.Struct, gc=False):
    """One task's share of a commit. It is applied whole, or not at all."""

    head: Head
    guard: tuple[int, int] | None  # the epoch and seq that the stored task must have; None for a new task
    events: list[bytes]  # StreamResponses as ProtoJSON, which has no line breaks; the last is number head.seq
    snapshot: Snapshot | None
    work: bytes | None  # None leaves it as it is
    key: Key | None = None  # a second guard: it must not be in use
    webhook: Webhook | None = None  # to be told of these events and all later ones
    alias: Alias | None = None  # a third guard: it must not have moved on to another task


# Of a write: True once it is safe, False if its guard failed, or what kept it from the store.
Outcome = bool | Exception


class Batch(NamedTuple):
    """The events of one write. Only the last of them can end a turn."""

    seq: int  # of the last event
    events: bytes  # one to a line


class Query(NamedTuple):
    owner: Owner
    context_id: str = ""
    state: TaskState | None = None
    since: int | None = None
    before: tuple[int, str] | None = None  # `updated` and `id` of the last task on the page before
    limit: int | None = None


class Canceled(NamedTuple):
    record: Record
    adopted: bool  # nobody held the task, so now the canceling process does


class Terms(NamedTuple):
    """Settings that a store carries out. Durations are in seconds."""

    namespace: str
    lease: float
    keep_finished: float | None
    keep_waiting: float | None
    max_tasks_in_memory: int

    @property
    def sweep_interval(self) -> float:
        return min([10.0, *(keep / 2 for keep in (self.keep_finished, self.keep_waiting) if keep is not None)])

    @property
    def log_grace(self) -> int:
        """How many microseconds a resting task's log outlives the last sign of a reader, who gives one each sweep."""
        return int(max(2, 6 * self.sweep_interval) * 1e6)


class Listener(Protocol):
    def changed(self, task_id: str, seq: int) -> None:
        """A log has reached `seq`, perhaps through another process."""

    def followed(self) -> Collection[str]:
        """Tasks with a reader in this process. They and their logs must stay."""

    def held(self) -> Collection[str]:
        """Tasks that this process is working on."""

    def work_due(self) -> None:
        """A task may be free to claim."""

    def webhooks_due(self) -> None:
        """A webhook may have something new to send."""


class Store(Protocol):
    holder: str  # this process, as named in heads; new with every `open`
    durable: bool
    shared: bool  # several processes can use it at once
    rewrites_tasks: bool  # each save writes the whole task

    @property
    def reachable(self) -> bool:
        """As far as is known without asking."""

    async def open(self, terms: Terms, listener: Listener) -> None: ...

    async def close(self) -> None: ...

    async def commit(self, writes: Sequence[Write]) -> Sequence[Outcome | asyncio.Future[Outcome]]:
        """A store that saves tasks one by one returns futures, so that a slow save holds up no other task."""

    async def head(self, task_id: str) -> Head | None: ...

    async def load(self, task_id: str) -> Record | None: ...

    async def read(self, task_id: str, after: int) -> list[Batch]:
        """The first batches that end beyond event `after`."""

    async def find(self, query: Query, view: Callable[[Record], T]) -> tuple[list[T], int]:
        """Matches by newest status, and their number on all pages. `view` shrinks each as it is read."""

    async def find_key(self, digest: str) -> Key | None: ...

    async def find_alias(self, owner: Owner, name: str) -> Head | None: ...

    async def cancel(self, task_id: str, event: bytes, updated: int) -> Canceled | None:
        """Append the canceled status, whoever holds the task. None if it has ended or is gone.

        There is no guard, so a cancel cannot starve behind a busy writer. It breaks the holder's guard instead,
        and the holder keeps the task until it has run the cancel hook.
        """

    async def claim(self, limit: int) -> list[Record]:
        """Take tasks that were handed over, or whose holder's lease ran out, the oldest first."""

    async def backlog(self) -> int:
        """How many tasks wait for any process to take them."""

    async def webhooks(self, task_id: str) -> list[Webhook]:
        """In the order of their ids."""

    async def put_webhook(self, webhook: Webhook) -> None:
        """A new one starts after the task's newest event. One that is replaced keeps its place."""

    async def delete_webhook(self, task_id: str, webhook_id: str) -> None: ...

    async def webhook_backlog(self) -> int:
        """How many have events to deliver."""

    async def claim_webhooks(self, limit: int) -> list[Webhook]:
        """Take webhooks that are due and that no live process holds."""

    async def release_webhooks(self, done: Sequence[Webhook]) -> None:
        """Save `cursor`, `failing_since` and, if there are more events, `due`."""

    async def sweep(self) -> None:
        """Drop logs that every reader has passed, and tasks that have expired."""
