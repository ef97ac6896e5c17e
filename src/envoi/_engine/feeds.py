"""Reading task logs as they grow: what lies behind every stream, and every wait for a task that runs elsewhere.

A reader is only a position in a log: a `Cursor`. `Feeds` has those of one engine, grouped by task. Whoever learns of a
commit calls `Feeds.publish`, which wakes that task's cursors. A reader that keeps up is handed the batch that was just
committed, and one that is behind reads from the store. So a slow reader costs no memory and holds nobody up.

For that, the store keeps a task and its log while it has a reader, unless they have all stalled.
"""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence

from .._protocol.errors import UnavailableError
from .._protocol.events import state_in
from .._protocol.tasks import TaskState
from .._stores.base import Store, StoreError
from . import fairness


class _Feed:
    """What the readers of one task share. It exists for as long as the task has any."""

    __slots__ = ("cursors", "is_hidden", "newest", "seq")

    def __init__(self) -> None:
        self.seq = 0  # The newest event that is known to be committed.
        self.newest: Sequence[bytes] = ()  # The batch that ends there.
        self.is_hidden = False  # A reader waits for the task to be revealed, which takes no event.
        self.cursors: dict[Cursor, None] = {}  # The dict is a set that keeps its order.


class Feeds:
    """All of one engine's readers."""

    def __init__(self, store: Store, max_streams: int) -> None:
        self.store = store
        self.loop = asyncio.get_running_loop()
        self._streams_by_caller: Counter[str] = Counter()
        self._stream_count = 0
        self._max_streams = max_streams
        self._feeds: dict[str, _Feed] = {}  # By task.
        self._followed: set[str] = set()
        self._shutdown_reason: str | None = None
        self._emptied = asyncio.Event()

    def followed(self) -> Collection[str]:
        """The tasks with a reader who has not stalled."""
        return self._followed

    def has_readers(self, task_id: str) -> bool:
        """Whether the task has any reader, stalled or not."""
        return task_id in self._feeds

    def check_room(self, caller: str) -> None:
        """Raise unless the caller may open another stream."""
        limit = self._max_streams
        if self._stream_count >= limit and not fairness.has_room(self._streams_by_caller, caller, limit):
            raise UnavailableError(f"The agent is busy: {self._stream_count} streams are open (max_open_streams)")

    def follow(self, task_id: str, ends_at: Collection[TaskState], caller: str | None = None) -> "Cursor":
        """Open a cursor on a task, which ends at a status with one of the states in `ends_at`.

        Call this before reading the task, so that nothing committed in between goes unnoticed. With a `caller`, the
        cursor counts as one of that caller's streams.
        """
        feed = self._feeds.get(task_id) or self._feeds.setdefault(task_id, _Feed())
        cursor = Cursor(self, feed, task_id, ends_at, caller)
        feed.cursors[cursor] = None
        self._followed.add(task_id)
        if caller is not None:
            self._streams_by_caller[caller] += 1
            self._stream_count += 1
        if self._shutdown_reason is not None:
            cursor.cut(self._shutdown_reason)
        return cursor

    def publish(self, task_id: str, seq: int, events: Sequence[bytes] = (), *, hidden: bool = True) -> None:
        """Tell the task's readers that its log is committed up to `seq`.

        `events` are the newest of those, if they are at hand. `hidden` is False if the task is known to be visible.
        """
        feed = self._feeds.get(task_id)
        if feed is None:
            return
        if seq > feed.seq:
            feed.seq = seq
            feed.newest = events
        elif hidden or not feed.is_hidden:  # There is no new event, nor has a task been revealed to a waiting reader.
            return
        feed.is_hidden = False
        for cursor in feed.cursors:
            cursor.wake()

    def seq_of(self, task_id: str) -> int:
        """The number of the newest event that the task's readers know of."""
        feed = self._feeds.get(task_id)
        return 0 if feed is None else max(feed.seq, *(cursor.seq for cursor in feed.cursors))

    def release_stalled(self, seconds: float) -> None:
        """Keep nothing for readers that have been idle for so long. One that comes back gets what is still there."""
        since = self.loop.time() - seconds
        for task_id in list(self._followed):
            feed = self._feeds[task_id]
            if all(cursor.idle_since < since for cursor in feed.cursors):
                self._followed.discard(task_id)
                feed.newest = ()

    def cut(self, task_id: str, why: str) -> None:
        """End the task's streams with an error."""
        if feed := self._feeds.get(task_id):
            for cursor in feed.cursors:
                cursor.cut(why)

    def cut_all(self, why: str) -> None:
        """End every stream with an error, and those that open later too."""
        self._shutdown_reason = why
        for task_id in self._feeds:
            self.cut(task_id, why)

    def mark_active(self, task_id: str) -> None:
        """Count the task as followed again, since one of its readers has come back for more."""
        self._followed.add(task_id)

    def leave(self, task_id: str, cursor: "Cursor", caller: str | None) -> None:
        """Forget a cursor that is closed, and its task's feed if that was the last."""
        cursors = self._feeds[task_id].cursors
        del cursors[cursor]
        if caller is not None:
            fairness.count_out(self._streams_by_caller, caller)
            self._stream_count -= 1
        if not cursors:
            del self._feeds[task_id]
            self._followed.discard(task_id)
        if not self._feeds:
            self._emptied.set()

    async def until_empty(self, timeout: float) -> None:
        """Wait until every reader has left, or `timeout` has passed."""
        if self._feeds:
            self._emptied.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._emptied.wait(), timeout)


class Cursor:
    """One reader's stream of StreamResponses, as ProtoJSON.

    Its maker calls `start`. The reader then calls `next` until `done` is set, and must `close` it in any case.
    """

    __slots__ = (
        "_caller",
        "_deadline",
        "_ends_at",
        "_error",
        "_feed",
        "_feeds",
        "_open",
        "_opening",
        "_task_id",
        "_timer",
        "_waiter",
        "done",
        "fresh",
        "idle_since",
        "rewrite",
        "seq",
    )

    def __init__(
        self, feeds: Feeds, feed: _Feed, task_id: str, ends_at: Collection[TaskState], caller: str | None
    ) -> None:
        self.done = False  # The stream has ended, or was closed.
        self.seq = 0  # The number of the last event that the reader has had.
        self.fresh = False  # The opening holds no output of the turn that is followed.
        self.idle_since = math.inf  # When the reader was last given events, unless it is waiting for more.
        self.rewrite: Callable[[list[bytes]], Awaitable[list[bytes]]] | None = None  # It may change what `next` gives.
        self._caller = caller
        self._feeds = feeds
        self._feed = feed
        self._task_id = task_id
        self._ends_at = ends_at
        self._open = True
        self._opening: tuple[bytes, bool] | None = None  # The first event until it is read, and whether it is the last.
        self._error: str | None = None  # Why the stream is to be cut short.
        self._waiter: asyncio.Future[None] | None = None
        self._deadline = math.inf  # When the newest wait times out.
        self._timer: asyncio.TimerHandle | None = None

    def start(self, opening: bytes, seq: int, *, last: bool = False) -> None:
        """Set the stream's first event, which shows the task as of event `seq`. With `last` it is the only one."""
        self._opening = opening, last
        self.seq = seq

    async def next(self, timeout: float | None = None) -> list[bytes]:
        """The next events, or none if `timeout` passes. It raises UnavailableError if the stream is cut short.

        A reader must give the same `timeout` each time.
        """
        if self._open:
            self._feeds.mark_active(self._task_id)
        self.idle_since = math.inf
        try:
            events = await self._next(timeout)
            return events if self.rewrite is None else await self.rewrite(events)
        finally:
            self.idle_since = self._feeds.loop.time()

    async def _next(self, timeout: float | None) -> list[bytes]:
        if self._opening is not None:
            opening, self.done = self._opening
            self._opening = None
            return [opening]
        feed = self._feed
        if feed.seq <= self.seq and self._error is None:
            await self._wait(timeout)
        if self.done:
            return []
        if feed.seq <= self.seq:  # There is still nothing new, so the stream was cut or the wait has timed out.
            if self._error is not None:
                raise self._stream_error(self._error)
            return []
        if feed.seq - len(feed.newest) <= self.seq:  # The reader has kept up, so the newest batch has all it needs.
            return self._advance(feed.seq, feed.newest)
        # The reader is behind, and catches up from the store.
        events: list[bytes] = []
        try:
            batches = await self._feeds.store.read(self._task_id, self.seq)
        except StoreError:
            raise self._stream_error("The task store is not available. Subscribe again to follow the task.") from None
        for seq, lines in batches:
            batch = lines.split(b"\n")
            if self.done or seq - len(batch) > self.seq:  # The second is a gap, whose events the store has dropped.
                break
            events += self._advance(seq, batch)
        if not (events or self.done):
            raise self._stream_error(f"This stream fell behind the log of task {self._task_id}. Read the task again.")
        return events

    async def skip(self, after: int, *, hidden: bool) -> None:
        """Throw away the events beyond `after` until the stream ends or, for a hidden task, until anything changes."""
        self.seq = after
        self.done = False
        self._feed.is_hidden = self._feed.is_hidden or hidden
        await self.next()
        while not (hidden or self.done):
            await self.next()

    @contextlib.contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """Close the cursor if the block that prepares its stream raises."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def wake(self) -> None:
        """End the reader's wait, since there may be something new."""
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def cut(self, why: str) -> None:
        """End the stream with an error, once the reader has had whatever is committed."""
        self._error = why
        self.wake()

    def close(self) -> None:
        """End the stream, and stop counting as a reader. It may be called more than once."""
        if self._open:
            self._open = False
            self.done = True
            self._feeds.leave(self._task_id, self, self._caller)
            if self._timer is not None:
                self._timer.cancel()
            self.wake()

    def _stream_error(self, why: str) -> UnavailableError:
        return UnavailableError.about(self._task_id, why)

    def _advance(self, seq: int, batch: Sequence[bytes]) -> list[bytes]:
        """Move to the end of a batch, whose last event is number `seq`, and return its unseen events."""
        unseen = list(batch[self.seq - seq :])
        self.seq = seq
        self.done = state_in(batch[-1]) in self._ends_at  # Only the last event of a batch can end a turn.
        return unseen

    async def _wait(self, timeout: float | None) -> None:
        """Wait until the cursor is woken, or `timeout` has passed."""
        if self.done:
            return
        loop = self._feeds.loop
        self._waiter = loop.create_future()
        self._deadline = math.inf if timeout is None else loop.time() + timeout
        if self._timer is None:
            self._check_deadline()
        await self._waiter

    def _check_deadline(self) -> None:
        """End the wait if its time is up, and otherwise set the timer to look again then.

        One timer serves many waits, since nearly all of them end long before their timeout.
        """
        loop = self._feeds.loop
        self._timer = None
        if loop.time() >= self._deadline:
            self.wake()
        elif self._deadline < math.inf:
            self._timer = loop.call_at(self._deadline, self._check_deadline)
