"""Reading task logs as they grow. A reader is only a position in a log."""

import asyncio
import contextlib
from collections.abc import Collection, Iterator

from .._protocol.errors import UnavailableError
from .._protocol.events import state_in
from .._protocol.tasks import TaskState
from .._stores.base import Store, StoreError


class _Feed:
    __slots__ = ("cursors", "newest", "seq")

    def __init__(self) -> None:
        self.seq = 0  # the newest event known to be committed
        self.newest: list[bytes] = []  # the batch that ends there, which saves readers that keep up a read
        self.cursors: dict[Cursor, None] = {}


class Feeds:
    def __init__(self, store: Store, max_readers: int) -> None:
        self.store = store
        self._readers = 0
        self._max_readers = max_readers
        self._feeds: dict[str, _Feed] = {}
        self._ending: str | None = None
        self._emptied = asyncio.Event()

    def followed(self) -> Collection[str]:
        return self._feeds

    def check_room(self) -> None:
        if self._readers >= self._max_readers:
            raise UnavailableError(f"The agent is busy: {self._readers} streams are open (max_open_streams)")

    def follow(self, task_id: str, ends_at: Collection[TaskState]) -> "Cursor":
        """Call this before reading the task, so that nothing committed in between goes unnoticed."""
        feed = self._feeds.get(task_id) or self._feeds.setdefault(task_id, _Feed())
        cursor = Cursor(self, feed, task_id, ends_at)
        feed.cursors[cursor] = None
        self._readers += 1
        if self._ending is not None:
            cursor.cut(self._ending)
        return cursor

    def publish(self, task_id: str, seq: int, events: list[bytes]) -> None:
        feed = self._feeds.get(task_id)
        if feed is not None and seq > feed.seq:
            feed.seq, feed.newest = seq, events
            for cursor in feed.cursors:
                cursor.wake()

    def cut(self, task_id: str, why: str) -> None:
        if feed := self._feeds.get(task_id):
            for cursor in feed.cursors:
                cursor.cut(why)

    def cut_all(self, why: str) -> None:
        self._ending = why
        for task_id in self._feeds:
            self.cut(task_id, why)

    def leave(self, task_id: str, cursor: "Cursor") -> None:
        cursors = self._feeds[task_id].cursors
        del cursors[cursor]
        self._readers -= 1
        if not cursors:
            del self._feeds[task_id]
        if not self._feeds:
            self._emptied.set()

    async def until_empty(self, timeout: float) -> None:
        if self._feeds:
            self._emptied.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._emptied.wait(), timeout)


class Cursor:
    """One reader's stream of StreamResponses. It must be closed."""

    __slots__ = (
        "_ends_at",
        "_error",
        "_feed",
        "_feeds",
        "_open",
        "_opening",
        "_seq",
        "_task_id",
        "_waiter",
        "done",
        "fresh",
    )

    def __init__(self, feeds: Feeds, feed: _Feed, task_id: str, ends_at: Collection[TaskState]) -> None:
        self.done = False
        self.fresh = False  # the opening holds no output of the turn that is followed
        self._feeds = feeds
        self._feed = feed
        self._task_id = task_id
        self._ends_at = ends_at
        self._open = True
        self._opening: tuple[bytes, bool] | None = None
        self._seq = 0
        self._error: str | None = None
        self._waiter: asyncio.Future[None] | None = None

    def start(self, opening: bytes, seq: int, *, last: bool = False) -> None:
        """`opening` shows the task as of event `seq`."""
        self._opening, self._seq = (opening, last), seq

    async def next(self, timeout: float | None = None) -> list[bytes]:
        """The next events, or none if `timeout` passes. Raises if the stream is cut short."""
        if self._opening is not None:
            (opening, self.done), self._opening = self._opening, None
            return [opening]
        feed = self._feed
        if feed.seq <= self._seq and self._error is None:
            await self._wait(timeout)
        if self.done:
            return []
        if feed.seq <= self._seq:
            if self._error is not None:
                raise self._cut_short(self._error)
            return []
        if feed.seq - len(feed.newest) <= self._seq:
            return self._advance(feed.seq, feed.newest)
        events: list[bytes] = []
        try:
            batches = await self._feeds.store.read(self._task_id, self._seq)
        except StoreError:
            raise self._cut_short("The task store is not available. Subscribe again to follow the task.") from None
        for seq, lines in batches:
            batch = lines.split(b"\n")
            if self.done or seq - len(batch) > self._seq:
                break
            events += self._advance(seq, batch)
        if not (events or self.done):
            raise self._cut_short(f"This stream fell behind the log of task {self._task_id}. Read the task again.")
        return events

    async def skip(self, after: int, *, to_the_end: bool) -> None:
        """Wait for an event beyond `after`, or for one that ends this stream, and throw them away."""
        self._seq, self.done = after, False
        await self.next()
        while to_the_end and not self.done:
            await self.next()

    @contextlib.contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def cut(self, why: str) -> None:
        """End with an error, after whatever is committed."""
        self._error = why
        self.wake()

    def close(self) -> None:
        if self._open:
            self._open, self.done = False, True
            self._feeds.leave(self._task_id, self)
            self.wake()

    def _cut_short(self, why: str) -> UnavailableError:
        return UnavailableError.about(self._task_id, why)

    def _advance(self, seq: int, batch: list[bytes]) -> list[bytes]:
        unseen = batch[self._seq - seq :]
        self._seq = seq
        self.done = state_in(batch[-1]) in self._ends_at
        return unseen

    async def _wait(self, timeout: float | None) -> None:
        if self.done:
            return
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, self.wake)
        try:
            await self._waiter
        finally:
            if timer is not None:
                timer.cancel()
