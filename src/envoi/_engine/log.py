"""The writing end of one task's record.

A log gathers what its turn adds, and hands it to the journal as one write at a time. Its `head` and `live` task are
ahead of the store, and `flush` waits until the store has caught up.

A large task gets a new snapshot only when the entries since the last one have come to a fixed share of its size. So all
its snapshots together are a fixed multiple of its entries, and a reader has no more than that share to replay.
"""

import asyncio
import time
from copy import copy
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from .._protocol.content import Message
from .._protocol.errors import UnavailableError
from .._protocol.ids_and_times import now, now_micros, to_micros
from .._protocol.machine import LiveTask, may_follow
from .._protocol.protojson import decode, encode
from .._protocol.tasks import (
    ENDS_TURN,
    TERMINAL,
    StreamResponse,
    TaskArtifactUpdateEvent,
    TaskStatus,
    TaskStatusUpdateEvent,
    as_stream_response,
)
from .._stores.records import Alias, Entry, Head, Key, Kind, Record, Snapshot, Webhook, Write
from .._stores.work import Work

if TYPE_CHECKING:
    from .journal import Journal

# A handler waits for the store once its unsent output is this old or this large, or once it has kept the event loop to
# itself for this long. The last is what makes one that never awaits anything else give way to other tasks.
_BACKLOG_SECONDS = 0.5
_HOGGING_SECONDS = 0.002
_BACKLOG_BYTES = 128 * 1024
# A task below this size has a snapshot at each start and end of a turn, since that is as cheap as any other write.
_SMALL_TASK_BYTES = 16 * 1024
_TAIL_SHARE = 1 / 8
_SHORTEST_INTERIM_TAIL = 1024 * 1024

# It is made an encoded event when it is taken, unless it is one already.
_Change = TaskStatus | TaskArtifactUpdateEvent | bytes
_Waiter = asyncio.Future[bool | UnavailableError]


class LogListener(Protocol):
    """The turn, as its log sees it."""

    def on_commit(self, write: Write) -> None:
        """A write is safe."""

    def on_refusal(self) -> None:
        """A write's guard failed."""

    def on_failure(self, error: UnavailableError) -> None:
        """The store did not take a write. `error` is for the turn's callers."""

    def on_unwritable(self) -> None:
        """The store takes other tasks' writes, and has gone on refusing this one for too long."""


class TaskLog:
    """Gathers what one turn adds to its task, and gives it to the journal one write at a time.

    Nothing is written before `open`, so that a turn which ends at once costs a single write. Its events and its work
    are then not needed, so they are encoded only when they are taken.
    """

    listener: LogListener

    def __init__(self, journal: "Journal", head: Head, live: LiveTask, record: Record | None) -> None:
        """`record` is what the store has of the task, if anything."""
        self.head = head
        self.live = live
        self.is_accepted = record is not None and head.holder == journal.store.holder  # The store has this turn.
        self.is_open = False
        self.is_closed = False
        self.sent_seq = head.seq
        self.unsent_bytes = 0
        self.snapshot_bytes = len(record.snapshot) if record else 0
        self.task_bytes = self.snapshot_bytes  # When it was last encoded.
        self.tail_bytes = sum(map(len, record.tail)) if record else 0
        # These four go with the first write.
        self.must_be_first = False
        self.key: Key | None = None
        self.alias: Alias | None = None
        self.webhook: Webhook | None = None
        # These three are about the write that is under way, and are the journal's.
        self.sent_at = 0.0
        self.is_in_doubt = False
        self.store_works_since: float | None = None  # Since when it has taken others, while refusing this write.
        self._journal = journal
        self._guard = (head.epoch, head.seq) if record else None
        self._stored_head: Head | None = None  # As of this log's last commit.
        self._is_dirty = False
        self._is_urgent = False  # It has more than chunks, or somebody waits for them.
        self._pass: object = None  # The pass of the event loop in which the handler was last seen.
        self._in_pass_since = 0.0
        self._has_interim = False
        self._is_failing = False
        self._events: list[_Change] = []
        self._entries: list[Entry] = []
        self._snapshot: Snapshot | None = None
        self._work: Work | None = None
        self._oldest_event_at = 0.0
        self._write: Write | None = None  # It is being committed, or waits for another try.
        self._waiting_for_sent: list[_Waiter] = []
        self._waiting_for_next: list[_Waiter] = []

    @property
    def is_backlogged(self) -> bool:
        """Whether the handler should wait for the store."""
        if not (self._events and self.is_open):
            return False
        moment = time.monotonic()  # uvloop's own clock stands still while a handler runs.
        if (current := self._journal.current_pass()) is not self._pass:
            self._pass, self._in_pass_since = current, moment
        return (
            self.unsent_bytes > _BACKLOG_BYTES
            or moment - self._in_pass_since > _HOGGING_SECONDS
            or moment - self._oldest_event_at > _BACKLOG_SECONDS
        )

    @property
    def is_flowing(self) -> bool:
        """Whether what it has gathered will be in the store soon."""
        return self.is_open and not (self.is_closed or self._is_failing)

    # Adding.

    def set_status(self, status: TaskStatus) -> None:
        """Append a status, which is given its time here."""
        head = self.head
        if not may_follow(head.state, status.state):
            raise ValueError(f"A task cannot go from {head.state} to {status.state}")
        status.timestamp = now()
        self.live.set_status(status)
        head.state = status.state
        self.append(status)

    def append(self, change: _Change) -> None:
        """Append an event, without applying it to the task. It must be known to encode, and must stay as it is."""
        if not self._events:
            self._oldest_event_at = time.monotonic()
        self._events.append(change)
        self.head.seq += 1
        if type(change) is TaskStatus:
            self.touch()
        elif not self._is_dirty:
            self._is_dirty = True
            self._offer()

    def add_message(self, message: Message) -> None:
        """Add a caller's message to the history. An event must follow it."""
        self.live.task.history.append(message)
        self.add_entry(Kind.MESSAGE, "", encode(as_stream_response(message)))
        self.tail_bytes += len(self._entries[-1].body)

    def adopt(self, entry: Entry) -> None:
        """Take note of the next input. The history has those messages already that came before the record was read."""
        if entry.input > self.head.inputs:
            self.head.inputs = entry.input
            if entry.kind is Kind.MESSAGE and (message := decode(entry.body, StreamResponse).message):
                self.live.task.history.append(message)
                self.tail_bytes += len(entry.body)

    def add_entry(self, kind: Kind, name: str, body: bytes) -> None:
        """Append an entry that is not an event."""
        self._entries.append(Entry(kind, name, self.head.seq, now_micros(), body))
        self.touch()

    def save_snapshot(self) -> bytes:
        """Write the task as it stands, and return it. A rerun can no longer go back beyond this point."""
        task = encode(self.live.task)
        self._snapshot = Snapshot(self.head.seq, task, self.head.inputs)
        self.task_bytes = self.snapshot_bytes = len(task)
        self.tail_bytes = 0
        self._has_interim = False
        if self._entries:
            self._entries = [entry for entry in self._entries if entry.kind is not Kind.MESSAGE]
        self.touch()
        return task

    def mark_boundary(self) -> bytes:
        """At the start or end of a turn, save a snapshot if one is due. Returns the task either way."""
        store = self._journal.store
        if self.snapshot_bytes < _SMALL_TASK_BYTES or self.tail_bytes >= self.snapshot_bytes * _TAIL_SHARE:
            return self.save_snapshot()
        if self.head.state in TERMINAL or self._has_interim or store.rewrites_tasks or store.has_old_replicas:
            return self.save_snapshot()
        task = encode(self.live.task)
        self.task_bytes = len(task)
        return task

    def save_work(self, work: Work) -> None:
        """Write the engine's state, as it is when the write is taken."""
        self._work = work
        self.touch()

    def touch(self) -> None:
        """Have the head written, if nothing else."""
        if not self._is_urgent:
            self._is_dirty = self._is_urgent = True
            self._offer()

    def open(self) -> None:
        """Let the log be written."""
        if not self.is_open:
            self.is_open = True
            if self._is_dirty:
                self._offer()

    def close(self) -> None:
        """Write nothing more. Whoever waits is told that the task is no longer ours."""
        if not self.is_closed:
            self.is_closed = True
            del self.listener  # The cycle would leave every finished turn to the garbage collector.
            self._wake_all(False)

    # Waiting.

    async def flush(self, *, first: bool = False) -> bool:
        """Wait until all so far is committed. False if the log is closed first, and raises if the store fails.

        `first` wakes this waiter ahead of the others.
        """
        if self.is_closed or not (self._is_dirty or self._write):
            return not self.is_closed
        if self._is_dirty:
            self.touch()
        waiter: _Waiter = self._journal.loop.create_future()
        waiters = self._waiting_for_next if self._is_dirty else self._waiting_for_sent
        waiters.insert(0 if first else len(waiters), waiter)
        outcome = await waiter
        if isinstance(outcome, UnavailableError):
            raise copy(outcome)
        return outcome

    async def drain(self, *, first: bool = False) -> bool:
        """As `flush`, but sit out a failing store."""
        while True:
            try:
                return await self.flush(first=first)
            except UnavailableError:
                continue

    # Called by the journal.

    def take(self) -> Write:
        """The write to commit. It stays the same until it is concluded."""
        if self._write is None:
            if not self._is_failing:  # Otherwise the last try could not even be encoded.
                self.sent_at = self._journal.loop.time()
            self._write = self._gathered()
            self.key = self.webhook = self.alias = self._snapshot = self._work = None
            self.must_be_first = False
            self._events, self._entries = [], []
            self.unsent_bytes = 0
            self.sent_seq = self.head.seq
            self._is_dirty = self._is_urgent = False
            self._waiting_for_sent += self._waiting_for_next
            self._waiting_for_next.clear()
        return self._write

    def committed(self) -> None:
        """Publish the write's events, now that it is safe, and tell whoever waits for it."""
        write, self._write = self._write, None
        assert write is not None
        self._guard = write.head.epoch, write.head.seq
        self._stored_head = write.head
        self.is_accepted = True
        self.is_in_doubt = self._is_failing = False
        self.store_works_since = None
        self._journal.feeds.publish(write.head.id, write.head.seq, write.events, hidden=write.head.hidden)
        if self._waiting_for_sent:
            _wake(self._waiting_for_sent, True)
        if self._is_dirty:
            self._offer()
        self.listener.on_commit(write)

    def refused(self) -> None:
        """Tell the turn that the write's guard has failed."""
        self.listener.on_refusal()

    def failed(self) -> None:
        """Tell the turn and its callers that the store did not take the write, or has not said."""
        self._is_failing = True
        if self.is_accepted:
            task_id = self.head.id
            error = UnavailableError.about(
                task_id, f"The task store cannot be written. Task {task_id} goes on once it can."
            )
            self._journal.feeds.cut(task_id, error.message)
        else:
            fate = "may or may not have been accepted" if self.is_in_doubt else "was not accepted"
            error = UnavailableError(f"The task store cannot be written, so the message {fate}")
        self._wake_all(error)
        self.listener.on_failure(error)

    def _offer(self) -> None:
        """Tell the journal of the next write, unless that has to wait for the log's opening or the write before."""
        if self.is_open and self._write is None:
            if self._is_urgent:
                self._journal.enqueue(self)
            else:
                self._journal.enqueue_chunks(self)

    def _gathered(self) -> Write:
        """All that has been added since the last write, as the cheapest kind of write that can hold it."""
        head, changes, work = self.head, self._events, self._work
        if changes and (moment := self.live.task.status.timestamp):
            head.updated = to_micros(moment)
        has_only_steps = self._entries and all(entry.kind is Kind.STEP for entry in self._entries)
        if has_only_steps and not (work or self._snapshot) and head == self._stored_head:
            number = next(self._journal.numbers)
            return Write(self._stored_head, self._guard, number, entries=self._entries, is_only_steps=True)
        if head.holder is None:  # A task at rest holds up no other, and its next turn joins the line at its end.
            head.queue_key = None
        is_unseen = self._guard is None and self.webhook is None and not self._journal.feeds.has_readers(head.id)
        if is_unseen and head.state in ENDS_TURN and self._snapshot and self._snapshot.seq == head.seq:
            changes = []  # The snapshot says it all, and nobody can be following the log.
        events = [each if type(each) is bytes else self._encoded_event(each) for each in changes] if changes else []
        interim = None if self._snapshot else self._interim_after(events)
        if events and self._stored_head and not (work or self._snapshot or interim or self._entries or head.hidden):
            moved = replace(self._stored_head, seq=head.seq)
            if moved == head:
                return Write(moved, self._guard, next(self._journal.numbers), events, is_only_chunks=True)
        return Write(
            replace(head),
            self._guard,
            next(self._journal.numbers),
            events,
            self._snapshot,
            None if work is None or head.is_over else encode(work),
            self.key,
            self.webhook,
            self.alias,
            self._entries,
            interim,
            self.must_be_first,
        )

    def _encoded_event(self, change: _Change) -> bytes:
        if type(change) is TaskStatus:
            update = TaskStatusUpdateEvent(task_id=self.head.id, context_id=self.head.context_id, status=change)
            return encode({"statusUpdate": update})
        return encode({"artifactUpdate": change})

    def _interim_after(self, events: list[bytes]) -> Snapshot | None:
        """A snapshot for readers, if these events make the tail long enough."""
        self.tail_bytes += sum(map(len, events))
        if self.tail_bytes < max(_SHORTEST_INTERIM_TAIL, self.snapshot_bytes) or self.head.state in ENDS_TURN:
            return None
        if self.head.inputs:  # A store could not tell which of their messages it has.
            return None
        task = encode(self.live.task)
        self.snapshot_bytes = len(task)
        self.tail_bytes = 0
        self._has_interim = True
        return Snapshot(self.head.seq, task)

    def _wake_all(self, outcome: bool | UnavailableError) -> None:
        for waiters in self._waiting_for_sent, self._waiting_for_next:
            if waiters:
                _wake(waiters, outcome)


def _wake(waiters: list[_Waiter], outcome: bool | UnavailableError) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(outcome)
    waiters.clear()
