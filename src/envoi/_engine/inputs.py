"""What others have added to a task, as its handler sees it: signals, and messages for its inbox."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

import msgspec

from .._protocol.content import Role
from .._protocol.tasks import Task
from .._stores.base import Store, StoreError, UnreadableError
from .._stores.records import Entry, Head, Kind
from .._stores.work import Work
from .log import TaskLog
from .records import decoding, message_in
from .supervisor import backoff

T = TypeVar("T")


class Signal(msgspec.Struct):
    """The body of a signal's entry. It is a stored format."""

    name: str
    value: msgspec.Raw


class Received(NamedTuple):
    """A signal's value, and when it came."""

    value: msgspec.Raw
    time: int


class Inputs:
    """The signals and inbox messages that one task has been sent, as far as this process has loaded them.

    What has been read is noted in `Work`, so it is committed together with the record of the call that read it.
    """

    def __init__(self, store: Store, log: TaskLog, work: Work) -> None:
        self.is_behind = log.head.inputs > 0  # The store is known to have more.
        self._store = store
        self._log = log
        self._work = work
        self._loaded = 0
        self._signals: dict[str, list[Received]] = defaultdict(list)

    def hear_of(self, count: int | None) -> bool:
        """Note that the store has so many inputs or, without a count, one more. False if that is nothing new."""
        is_new = count is None or count > self._log.head.inputs
        self.is_behind = self.is_behind or is_new
        return is_new

    async def refresh(self) -> None:
        """Read what is new. A message enters the live task's history."""
        head, self.is_behind = self._log.head, False
        try:
            entries = await patiently(lambda: self._store.inputs(head.id, self._loaded))
        except asyncio.CancelledError:
            self.is_behind = True
            raise
        for entry in entries:
            if entry.input > self._loaded:  # Otherwise another branch has read it meanwhile.
                self.add(entry)
        note_new_messages(self._work, self._log.live.task, head)

    async def close_if_all_read(self) -> None:
        """Close the task to messages if its inbox is empty, and then look once more.

        It is closed before that last look, so that no message can come between the look and the task's end.
        """
        await self.refresh()
        if not self._work.unread:
            self._log.head.is_closing = True
            self._log.touch()
            if await self._log.drain():
                await self.refresh()

    def add(self, entry: Entry) -> None:
        """Take in the next input."""
        self._loaded = entry.input
        with decoding():
            if entry.kind is Kind.SIGNAL:
                signal = msgspec.json.decode(entry.body, type=Signal)
                self._signals[signal.name].append(Received(signal.value, entry.time))
            self._log.adopt(entry)

    def next_signal(self, name: str, deadline: int | None = None) -> Received | None:
        """The oldest unread signal of this name, unless it came after the deadline."""
        signals, read = self._signals.get(name, []), self._work.signals_read.get(name, 0)
        if read < len(signals) and (deadline is None or signals[read].time <= deadline):
            return signals[read]
        return None

    def mark_read(self, name: str) -> None:
        """Use up the signal that `next_signal` has given."""
        self._work.signals_read[name] = self._work.signals_read.get(name, 0) + 1


def note_new_messages(work: Work, task: Task, head: Head) -> None:
    """Add to `work.unread` whatever a caller has added to the history since the last look: it came for the inbox."""
    if head.inputs:
        added = range(max(work.history_seen, (work.message or 0) + 1), len(task.history))
        work.unread += [at for at in added if message_in(task, at).role is not Role.AGENT]
        work.history_seen = len(task.history)


async def patiently(read: Callable[[], Awaitable[T]]) -> T:
    """Repeat a call until the store lets it through, as a handler's writes do. Only a damaged record raises."""
    pauses = backoff()
    while True:
        try:
            return await read()
        except UnreadableError:
            raise
        except StoreError:
            await asyncio.sleep(next(pauses))
