"""What stores keep, and what they are asked to write.

A task is a head, which is small and indexed, and a record: one ordered sequence of typed entries. The entries that
callers see are the events. They are numbered from 1 and kept in batches, since a stream has so many. Every other
entry is an `Entry`, which has its place after the event that was newest when it was added. An input is an entry that
someone other than the task's holder has added: a signal, or a message to a running task. Inputs are numbered from 1.

A snapshot is the task as of some event, so that a reader replays only what came after it. A rerun may have to go back
to its checkpoint, so the snapshot never passes that. A long turn has an interim snapshot for its readers instead.

Times are microseconds since 1970.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

import msgspec

from .._protocol.tasks import TERMINAL, TaskState

# The holder of a task that is in the queue, from which any process may claim it.
QUEUED = ""
# The `wake_at` of a task that only a signal wakes.
NEVER = 2**62


class Owner(NamedTuple):
    """Whose task it is."""

    caller: str
    tenant: str


class Head(msgspec.Struct, kw_only=True, gc=False):
    """What a store knows about a task without reading its record."""

    id: str
    caller: str
    tenant: str
    context_id: str
    created: int
    updated: int  # The time of the status.
    state: TaskState
    seq: int  # The number of the newest event.
    turn: int  # Turns are counted from 1.
    epoch: int  # It rises whenever the task changes hands, which fences off the previous holder.
    holder: str | None  # A process, QUEUED, or None while the task waits for input or is over.
    hidden: bool  # The answer may be, or was, a bare message, so callers cannot see the task.
    # The task is paused until this time, or until a signal comes. It then enters the queue, even if it waits for input.
    wake_at: int | None = None
    queue_key: str | None = None  # Tasks with one key form a line, in the order of their commits. Only its first runs.
    inputs: int = 0  # The number of the newest input. In a write, it is the newest that the holder has seen.
    is_closing: bool = False  # Its holder is about to complete it, so it takes no more messages.
    skill: str = ""  # Only its first write counts. It is here so that operators can search by it.

    @property
    def owner(self) -> Owner:
        return Owner(self.caller, self.tenant)

    @property
    def is_over(self) -> bool:
        """Whether it has ended, and has been cleaned up after."""
        return self.holder is None and self.state in TERMINAL


class Kind(StrEnum):
    """The type of an entry. The values are stored."""

    MESSAGE = "message"  # A caller's message as a StreamResponse. It is dropped once a snapshot has it.
    ERROR = "error"  # A handler's exception, named by the reference that the caller was given.
    STEP = "step"  # What is known of a durable call, named by the method that made it.
    SIGNAL = "signal"  # A value for the handler that did not come from a caller.
    ATTEMPT = "attempt"  # The beginning of a later turn, or of another attempt at one. See `work.Beginning`.
    RESTART = "restart"  # What a retry needs of a task that has failed or was canceled. See `work.Restart`.


class Entry(msgspec.Struct, frozen=True, gc=False):
    """An entry of a task's record that is not an event."""

    kind: Kind
    name: str  # Printable ASCII.
    seq: int  # The event that it follows.
    time: int
    body: bytes  # One line of JSON.
    input: int = 0  # Its number, if it is an input.


class Record(msgspec.Struct, gc=False):
    """A task as it is read."""

    head: Head
    snapshot: bytes  # A Task as ProtoJSON.
    work: bytes | None  # The engine's own state, which is gone once the task is over.
    tail: Sequence[bytes] = ()  # The events and messages that came after the snapshot, in order.


class Snapshot(msgspec.Struct, frozen=True, gc=False):
    """A Task as ProtoJSON, as of event `seq`. Its history has the messages among the first `inputs` inputs."""

    seq: int
    task: bytes
    inputs: int = 0


class Batch(NamedTuple):
    """The events of one write, one to a line. `seq` numbers the last, and only that one can end a turn."""

    seq: int
    events: bytes


class Key(msgspec.Struct, frozen=True, gc=False):
    """An idempotency key."""

    digest: str  # A digest of the key and its owner.
    content: str  # A digest of what was sent.
    task_id: str
    turn: int  # The turn that the send began.
    expires: int
    keeps_task: bool  # If not, the key goes when its task does.


class Alias(NamedTuple):
    """An id that a caller chose. It stands for the newest of that caller's tasks that was begun under it."""

    name: str
    replaces: str  # The task that it stood for, if any.


class Webhook(msgspec.Struct, frozen=True, gc=False):
    """A push notification config, and how far its delivery has come."""

    task_id: str
    id: str
    config: bytes
    version: str  # The version of the protocol in which its notifications are written.
    cursor: int = 0  # The last event that has been delivered.
    until: int = 0  # Where the current round ends. It is kept so that a round is repeated exactly.
    due: int | None = None  # When to try next, or None while there is nothing to send.
    failing_since: int | None = None
    holder: str | None = None
    error: str = ""  # What went wrong last, and when.
    failed_at: int | None = None
    # Events after this one were given up on. They stay in the log, so that an operator can have them sent again.
    lost_after: int | None = None

    @property
    def is_in_trouble(self) -> bool:
        """Whether it is failing or has lost events."""
        return self.failing_since is not None or self.lost_after is not None


class Write(msgspec.Struct, gc=False):
    """One task's share of a commit. It is applied whole or not at all, and once however often it is repeated."""

    head: Head
    guard: tuple[int, int] | None  # The epoch and seq that the stored task must have, or None for a new task.
    number: int  # It rises with each of a process's writes, which is how a store knows a repeat.
    events: Sequence[bytes] = ()  # StreamResponses as ProtoJSON. The last has the number `head.seq`.
    snapshot: Snapshot | None = None
    work: bytes | None = None  # None leaves it as it is.
    key: Key | None = None  # A second guard: it must not be in use.
    webhook: Webhook | None = None  # A third: the task must have room for it. It is told of these events too.
    alias: Alias | None = None  # A fourth: it must not have moved on to another task.
    entries: Sequence[Entry] = ()
    interim: Snapshot | None = None
    must_be_first: bool = False  # A fifth guard: the line of its queue key must be empty.
    # It has only entries of the kind STEP. Their reader passes over a double, so a store may apply a repeat again.
    is_only_steps: bool = False
    is_only_chunks: bool = False  # It has only events, and moves nothing in the head of a visible task but `seq`.

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        size = sum(map(len, self.events)) if self.events else 0
        if snapshot := self.snapshot or self.interim:
            size += len(snapshot.task)
        if self.work:
            size += len(self.work)
        for entry in self.entries:
            size += len(entry.body)
        return size


class Position(NamedTuple):
    """Enough of a head to tell whether the task has changed."""

    id: str
    epoch: int
    seq: int
    hidden: bool
    has_ended: bool  # Its state is a terminal one.
    inputs: int


class Query(NamedTuple):
    """Which of an owner's tasks to list."""

    owner: Owner
    context_id: str = ""
    state: TaskState | None = None
    since: int | None = None


class Listed(NamedTuple):
    """A task in a list. One that is large or has a tail comes without its snapshot, so that a list stays small."""

    head: Head
    snapshot: bytes | None


def tail_of(after: int, events: Sequence[bytes], messages: Iterable[tuple[int, bytes]]) -> Sequence[bytes]:
    """The events that follow number `after`, with each message behind the event whose number it has."""
    tail: list[bytes] = []
    taken = 0
    for seq, message in messages:
        tail += events[taken : max(taken, seq - after)]
        tail.append(message)
        taken = max(taken, seq - after)  # An input may be older than a snapshot whose writer had not seen it.
    return [*tail, *events[taken:]] if tail else events
