"""The contract between the engine and every store."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from .._protocol.tasks import TaskState

T = TypeVar("T")

# As a holder: the task has work to do, and any process may take it.
ANYONE = ""
# What one read of a log returns, about. It is all the memory that a reader who is behind costs.
READ_BYTES = 64 * 1024


class StoreError(Exception):
    """A store could not be opened, read or written."""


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
    epoch: int  # rises whenever a process takes the task
    holder: str | None  # the process with work to do on it; None while it waits for input or has ended

    @property
    def owner(self) -> Owner:
        return Owner(self.caller, self.tenant)


class Record(msgspec.Struct, gc=False):
    head: Head
    snapshot: bytes  # the Task, as ProtoJSON
    work: bytes | None  # the engine's own state; gone once the task has ended
    tail: Sequence[bytes] = ()  # the events that are newer than the snapshot


class Snapshot(NamedTuple):
    seq: int
    task: bytes


class Write(msgspec.Struct, gc=False):
    """One task's share of a commit. It is applied whole, or not at all."""

    head: Head
    guard: tuple[int, int] | None  # the epoch and seq that the stored task must have; None for a new task
    events: list[bytes]  # StreamResponses as ProtoJSON, which has no line breaks; the last is number head.seq
    snapshot: Snapshot | None
    work: bytes | None  # None leaves it as it is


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


class Listener(Protocol):
    def changed(self, task_id: str, seq: int) -> None:
        """A log has reached `seq`, perhaps through another process."""

    def followed(self) -> Collection[str]:
        """Tasks with a reader in this process. They and their logs must stay."""


class Store(Protocol):
    holder: str  # this process, as named in heads; new with every `open`
    durable: bool

    async def open(self, terms: Terms, listener: Listener) -> None: ...

    async def close(self) -> None: ...

    async def commit(self, writes: Sequence[Write]) -> Sequence[bool | Exception]:
        """For each write: True once it is safe, False if its guard failed, or what kept it from the store."""

    async def head(self, task_id: str) -> Head | None: ...

    async def load(self, task_id: str) -> Record | None: ...

    async def read(self, task_id: str, after: int) -> list[Batch]:
        """The first batches that end beyond event `after`."""

    async def find(self, query: Query, view: Callable[[Record], T]) -> tuple[list[T], int]:
        """Matches by newest status, and their number on all pages. `view` shrinks each as it is read."""

    async def cancel(self, task_id: str, event: bytes, updated: int) -> Canceled | None:
        """Append the canceled status, whoever holds the task. None if it has ended or is gone.

        There is no guard, so a cancel cannot starve behind a busy writer. It breaks the holder's guard instead,
        and the holder keeps the task until it has run the cancel hook.
        """

    async def claim(self, limit: int) -> list[Record]:
        """Take tasks that were handed over, or whose holder's lease ran out."""

    async def sweep(self) -> None:
        """Drop logs that every reader has passed, and tasks that have expired."""
