"""Writing task logs, in grouped commits."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

from msgspec.structs import replace

from .._logs import logger
from .._protocol.errors import UnavailableError
from .._protocol.events import Change
from .._protocol.machine import LiveTask, may_follow
from .._protocol.protojson import encode
from .._protocol.stamps import micros, now
from .._protocol.tasks import ENDS_TURN, TaskStatus, TaskStatusUpdateEvent, wrapped
from .._stores.base import Alias, Head, Key, Outcome, Snapshot, Store, Webhook, Write
from .._stores.work import Work
from .feeds import Feeds

# A handler waits for the store once its unsent output is this old or this large. The age is what makes one
# that never awaits anything else give way to other tasks.
_BACKLOG_SECONDS = 0.002
_BACKLOG_BYTES = 128 * 1024
_RETRY_SECONDS = 0.25
_FAILING_SECONDS = 2.0

_Waiter = asyncio.Future[bool | UnavailableError]


class Journal:
    """Whatever all tasks produce while one commit runs goes into the next, with no fixed delay."""

    def __init__(self, store: Store, feeds: Feeds) -> None:
        self.store = store
        self.feeds = feeds
        self.loop = asyncio.get_running_loop()
        self._failed_at = -math.inf
        self._ready: dict[TaskLog, None] = {}
        self._wake = asyncio.Event()
        self._next_complaint = 0.0

    @property
    def failing(self) -> bool:
        """By time, since an idle server has no later write to learn from."""
        return time.monotonic() - self._failed_at < _FAILING_SECONDS

    def enqueue(self, log: "TaskLog") -> None:
        self._ready[log] = None
        self._wake.set()

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            await self._commit()

    async def _commit(self) -> None:
        ready, self._ready, writes = self._ready, {}, {}
        for log in ready:
            try:
                if not log.lost:
                    writes[log] = log.take()
            except Exception as error:  # what cannot be encoded must not take other tasks down with it
                self._conclude(log, error)
        if not writes:
            return
        results: Sequence[Outcome | asyncio.Future[Outcome]]
        try:
            results = await self.store.commit([*writes.values()])
        except Exception as error:
            results = [error] * len(writes)
        for log, result in zip(writes, results, strict=True):
            if result is True:
                log.committed()
            else:
                self._conclude(log, result)

    def _conclude(self, log: "TaskLog", result: Outcome | asyncio.Future[Outcome]) -> None:
        if isinstance(result, asyncio.Future):
            if not result.done():
                result.add_done_callback(partial(self._conclude, log))
            elif not result.cancelled():
                self._conclude(log, result.result())
        elif result is True:
            log.committed()
        elif result is False:
            log.lose()
        else:
            self._complain(result)
            log.failed(in_doubt=getattr(result, "_in_doubt", False))

    def _complain(self, error: Exception) -> None:
        self._failed_at = time.monotonic()
        if time.monotonic() >= self._next_complaint:
            self._next_complaint = time.monotonic() + 5
            logger.error("The store refused a write: %s", error, exc_info=error)


class TaskLog:
    """The writing end of one task's log. `live` and `head` are ahead of the store; `flush` waits for it.

    Nothing is written until `release`, so that a turn which ends at once costs a single write. Its events and its
    work are then not needed, so they are encoded only when they are taken.
    """

    def __init__(self, journal: Journal, head: Head, live: LiveTask, *, stored: bool) -> None:
        self.head = head
        self.live = live
        self.held = stored and head.holder == journal.store.holder  # the store names this process as holder
        self.released = self.lost = False
        self.sent_seq = head.seq
        self.unsent_bytes = 0
        self.key: Key | None = None  # these three go with the first write
        self.alias: Alias | None = None
        self.webhook: Webhook | None = None
        self.on_commit: Callable[[Write], None] = _ignore
        self.on_failure: Callable[[UnavailableError], None] = _ignore
        self.on_loss: Callable[[], None] = _ignore
        self._journal = journal
        self._guard = (head.epoch, head.seq) if stored else None
        self._dirty = False
        self._events: list[dict[str, Change]] = []
        self._snapshot: Snapshot | None = None
        self._work: Work | None = None
        self._since = 0.0
        self._write: Write | None = None  # being committed, or waiting for another try
        self._sent: list[_Waiter] = []  # wait for that write
        self._next: list[_Waiter] = []  # wait for the one after it

    def set_status(self, status: TaskStatus) -> None:
        head = self.head
        if not may_follow(head.state, status.state):
            raise ValueError(f"A task cannot go from {head.state} to {status.state}")
        status.timestamp = now()
        self.append(TaskStatusUpdateEvent(task_id=head.id, context_id=head.context_id, status=status))
        head.state = status.state

    def append(self, change: Change, *, apply: bool = True) -> None:
        """`change` must be known to encode, and must stay as it is."""
        if apply:
            self.live.apply(change)
        if not self._events:
            self._since = time.monotonic()
        self._events.append(wrapped(change))
        self.head.seq += 1
        self._touch()

    def save_snapshot(self) -> bytes:
        self._snapshot = Snapshot(self.head.seq, encode(self.live.task))
        self._touch()
        return self._snapshot.task

    def save_work(self, work: Work) -> None:
        self._work = work
        self._touch()

    def reveal(self) -> None:
        self.head.hidden = False
        self._touch()
        self.release()

    def release(self) -> None:
        if not self.released:
            self.released = True
            if self._dirty:
                self._journal.enqueue(self)

    @property
    def backlogged(self) -> bool:
        if not (self._events and self.released):
            return False
        return self.unsent_bytes > _BACKLOG_BYTES or time.monotonic() - self._since > _BACKLOG_SECONDS

    async def flush(self, *, first: bool = False) -> bool:
        """Wait until all so far is committed. False if the task is no longer ours; raises if the store fails."""
        if self.lost or not (self._dirty or self._write):
            return not self.lost
        waiter: _Waiter = self._journal.loop.create_future()
        waiters = self._next if self._dirty else self._sent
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

    def lose(self, error: UnavailableError | None = None) -> None:
        if not self.lost:
            self.lost = True
            self.on_loss()
            self._wake_all(error or False)

    def outrun(self) -> None:
        """Others may have built on our first write before we heard that it passed, so that is awaited."""
        if self.held or self._write is None:
            self.lose()
        else:
            waiter: _Waiter = self._journal.loop.create_future()
            waiter.add_done_callback(lambda _: self.lose())
            self._sent.append(waiter)

    def detach(self) -> None:
        """Drop the callbacks, whose cycle would leave every finished turn to the garbage collector."""
        self.on_commit = self.on_failure = self.on_loss = _ignore

    # Called by the journal.

    def take(self) -> Write:
        if self._write is None:
            head, events, work = self.head, self._events, self._work
            if events and (moment := self.live.task.status.timestamp):
                head.updated = micros(moment)
            unseen = self._guard is None and self.webhook is None and head.id not in self._journal.feeds.followed()
            if unseen and head.state in ENDS_TURN:
                events = []  # the snapshot says it all, and nobody can be following the log
            self._write = Write(
                replace(head),
                self._guard,
                [*map(encode, events)],
                self._snapshot,
                None if work is None or head.is_over else encode(work),
                self.key,
                self.webhook,
                self.alias,
            )
            self.key = self.webhook = self.alias = self._snapshot = self._work = None
            self._events, self.unsent_bytes, self._dirty = [], 0, False
            self._sent, self._next = self._next, []
            self.sent_seq = head.seq
        return self._write

    def committed(self) -> None:
        write, self._write = self._write, None
        assert write is not None
        self._guard = write.head.epoch, write.head.seq
        self.held = True
        self.on_commit(write)
        self._journal.feeds.publish(write.head.id, write.head.seq, write.events)
        _wake(self._sent, True)
        if self._dirty:
            self._journal.enqueue(self)

    def failed(self, *, in_doubt: bool) -> None:
        if not self.held:
            # The message was never acknowledged, so it can simply be refused.
            fate = "may or may not have been accepted" if in_doubt else "was not accepted"
            error = UnavailableError(f"The task store cannot be written, so the message {fate}")
            self.on_failure(error)
            self.lose(error)
            return
        error = UnavailableError.about(
            self.head.id, f"The task store cannot be written. Task {self.head.id} goes on once it can."
        )
        self.on_failure(error)
        self._journal.feeds.cut(self.head.id, error.message)
        self._wake_all(error)
        self._journal.loop.call_later(_RETRY_SECONDS, self._journal.enqueue, self)

    def _touch(self) -> None:
        if not self._dirty:
            self._dirty = True
            if self.released and self._write is None:
                self._journal.enqueue(self)

    def _wake_all(self, outcome: bool | UnavailableError) -> None:
        _wake(self._sent, outcome)
        _wake(self._next, outcome)


def _wake(waiters: list[_Waiter], outcome: bool | UnavailableError) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(outcome)
    waiters.clear()


def _ignore(*_: object) -> None:
    pass
