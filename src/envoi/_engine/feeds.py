"""Reading task logs as they grow.

A reader is only a position in a log. One that keeps up is handed the batch that was just committed, and one that is
behind reads from the store. So the store keeps a task and its log while it has a reader, unless they have all stalled.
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
    __slots__ = ("cursors", "is_hidden", "newest", "seq")

    def __init__(self) -> None:
        self.seq = 0  # The newest event that is known to be committed.
        self.newest: Sequence[bytes] = ()  # The batch that ends there.
        self.is_hidden = False  # A reader waits for the task to be revealed, which takes no event.
        self.cursors: dict[Cursor, None] = {}


class Feeds:
    """All of one engine's readers."""

    def __init__(self, store: Store, max_streams: int) -> None:
        self.store = store
        self.loop = asyncio.get_running_loop()
        self._streams: Counter[str] = Counter()  # By caller.
        self._stream_count = 0
        self._max_streams = max_streams
        self._feeds: dict[str, _Feed] = {}
        self._followed: set[str] = set()
        self._ending: str | None = None
        self._emptied = asyncio.Event()

    def followed(self) -> Collection[str]:
        """The tasks with a reader who has not stalled."""
        return self._followed

    def has_readers(self, task_id: str) -> bool:
        """Whether it has any, stalled or not."""
        return task_id in self._feeds

    def check_room(self, caller: str) -> None:
        """Raise unless the caller may open another stream."""
        limit = self._max_streams
        if self._stream_count >= limit and not fairness.has_room(self._streams, caller, limit):
            raise UnavailableError(f"The agent is busy: {self._stream_count} streams are open (max_open_streams)")

    def follow(self, task_id: str, ends_at: Collection[TaskState], caller: str | None = None) -> "Cursor":
        """Call this before reading the task, so that nothing committed in between goes unnoticed.

        With a `caller`, the cursor counts as one of that caller's streams.
        """
        feed = self._feeds.get(task_id) or self._feeds.setdefault(task_id, _Feed())
        cursor = Cursor(self, feed, task_id, ends_at, caller)
        feed.cursors[cursor] = None
        self._followed.add(task_id)
        if caller is not None:
            self._streams[caller] += 1
            self._stream_count += 1
        if self._ending is not None:
            cursor.cut(self._ending)
        return cursor

    def publish(self, task_id: str, seq: int, events: Sequence[bytes] = (), *, hidden: bool = True) -> None:
        """The log is committed up to `seq`. Any `events` are its newest. `hidden` is False if it is known to be so."""
        feed = self._feeds.get(task_id)
        if feed is None:
            return
        if seq > feed.seq:
            feed.seq, feed.newest = seq, events
        elif hidden or not feed.is_hidden:
            return
        feed.is_hidden = False
        for cursor in feed.cursors:
            cursor.wake()

    def seq_of(self, task_id: str) -> int:
        """The newest event that its readers know of."""
        feed = self._feeds.get(task_id)
        return 0 if feed is None else max(feed.seq, *(cursor.seq for cursor in feed.cursors))

    def let_stalled_go(self, seconds: float) -> None:
        """Keep nothing for readers that have been away for so long. One that comes back gets what is still there."""
        since = self.loop.time() - seconds
        for task_id in list(self._followed):
            feed = self._feeds[task_id]
            if all(cursor.left_at < since for cursor in feed.cursors):
                self._followed.discard(task_id)
                feed.newest = ()

    def cut(self, task_id: str, why: str) -> None:
        """End the task's streams with an error."""
        if feed := self._feeds.get(task_id):
            for cursor in feed.cursors:
                cursor.cut(why)

    def cut_all(self, why: str) -> None:
        """End every stream with an error, and those that open later too."""
        self._ending = why
        for task_id in self._feeds:
            self.cut(task_id, why)

    def returned(self, task_id: str) -> None:
        """A reader has come back for more."""
        self._followed.add(task_id)

    def leave(self, task_id: str, cursor: "Cursor", caller: str | None) -> None:
        """A reader is gone."""
        cursors = self._feeds[task_id].cursors
        del cursors[cursor]
        if caller is not None:
            fairness.count_out(self._streams, caller)
            self._stream_count -= 1
        if not cursors:
            del self._feeds[task_id]
            self._followed.discard(task_id)
        if not self._feeds:
            self._emptied.set()

    async def until_empty(self, timeout: float) -> None:
        """Wait for the readers to leave."""
        if self._feeds:
            self._emptied.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._emptied.wait(), timeout)


class Cursor:
    """One reader's stream of StreamResponses. It must be closed."""

    __slots__ = (
        "_caller",
        "_ends_at",
        "_error",
        "_feed",
        "_feeds",
        "_open",
        "_opening",
        "_task_id",
        "_timer",
        "_waiter",
        "_wake_at",
        "done",
        "fresh",
        "left_at",
        "rewrite",
        "seq",
    )

    def __init__(
        self, feeds: Feeds, feed: _Feed, task_id: str, ends_at: Collection[TaskState], caller: str | None
    ) -> None:
        self.done = False
        self.fresh = False  # The opening holds no output of the turn that is followed.
        self.left_at = math.inf  # When the reader was last given events, unless it is here for more.
        self.rewrite: Callable[[list[bytes]], Awaitable[list[bytes]]] | None = None  # For what this reader gets.
        self._caller = caller
        self._feeds = feeds
        self._feed = feed
        self._task_id = task_id
        self._ends_at = ends_at
        self._open = True
        self._opening: tuple[bytes, bool] | None = None
        self.seq = 0  # Of the last event that the reader has had.
        self._error: str | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._wake_at = math.inf  # When the newest wait times out.
        self._timer: asyncio.TimerHandle | None = None

    def start(self, opening: bytes, seq: int, *, last: bool = False) -> None:
        """`opening` shows the task as of event `seq`."""
        self._opening, self.seq = (opening, last), seq

    async def next(self, timeout: float | None = None) -> list[bytes]:
        """The next events, or none if `timeout` passes. Raises if the stream is cut short.

        A reader must give the same `timeout` each time.
        """
        if self._open:
            self._feeds.returned(self._task_id)
        self.left_at = math.inf
        try:
            events = await self._next(timeout)
            return events if self.rewrite is None else await self.rewrite(events)
        finally:
            self.left_at = self._feeds.loop.time()

    async def _next(self, timeout: float | None) -> list[bytes]:
        if self._opening is not None:
            (opening, self.done), self._opening = self._opening, None
            return [opening]
        feed = self._feed
        if feed.seq <= self.seq and self._error is None:
            await self._wait(timeout)
        if self.done:
            return []
        if feed.seq <= self.seq:
            if self._error is not None:
                raise self._cut_short(self._error)
            return []
        if feed.seq - len(feed.newest) <= self.seq:
            return self._advance(feed.seq, feed.newest)
        events: list[bytes] = []
        try:
            batches = await self._feeds.store.read(self._task_id, self.seq)
        except StoreError:
            raise self._cut_short("The task store is not available. Subscribe again to follow the task.") from None
        for seq, lines in batches:
            batch = lines.split(b"\n")
            if self.done or seq - len(batch) > self.seq:
                break
            events += self._advance(seq, batch)
        if not (events or self.done):
            raise self._cut_short(f"This stream fell behind the log of task {self._task_id}. Read the task again.")
        return events

    async def skip(self, after: int, *, hidden: bool) -> None:
        """Throw away the events beyond `after` until the stream ends or, for a hidden task, until anything changes."""
        self.seq, self.done = after, False
        self._feed.is_hidden = self._feed.is_hidden or hidden
        await self.next()
        while not (hidden or self.done):
            await self.next()

    @contextlib.contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """For the block that prepares the stream."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def wake(self) -> None:
        """There may be something new."""
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def cut(self, why: str) -> None:
        """End with an error, after whatever is committed."""
        self._error = why
        self.wake()

    def close(self) -> None:
        """It may be called more than once."""
        if self._open:
            self._open, self.done = False, True
            self._feeds.leave(self._task_id, self, self._caller)
            if self._timer is not None:
                self._timer.cancel()
            self.wake()

    def _cut_short(self, why: str) -> UnavailableError:
        return UnavailableError.about(self._task_id, why)

    def _advance(self, seq: int, batch: Sequence[bytes]) -> list[bytes]:
        unseen = list(batch[self.seq - seq :])
        self.seq = seq
        self.done = state_in(batch[-1]) in self._ends_at
        return unseen

    async def _wait(self, timeout: float | None) -> None:
        if self.done:
            return
        loop = self._feeds.loop
        self._waiter = loop.create_future()
        self._wake_at = math.inf if timeout is None else loop.time() + timeout
        if self._timer is None:
            self._watch_the_time()
        await self._waiter

    def _watch_the_time(self) -> None:
        """One timer serves many waits, since nearly all of them end long before their timeout."""
        loop, self._timer = self._feeds.loop, None
        if loop.time() >= self._wake_at:
            self.wake()
        elif self._wake_at < math.inf:
            self._timer = loop.call_at(self._wake_at, self._watch_the_time)
