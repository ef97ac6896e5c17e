"""Committing the writes of all tasks together.

Whatever all tasks produce while one commit runs goes into the next, so there is no fixed delay.

Chunks that nobody waits for are the exception. A write and its trip to the reader cost several times what a chunk
does, and hardly more if they carry three. So such writes are rationed: after each round of them there is a pause in
proportion to their number. With few streams it is over before the next chunk comes. With many, each stream's chunks
gather meanwhile, and the process keeps time for its handlers and its other callers. The pause has a limit, beyond which
it would cost readers more than it saves.

A write that fails stays with its log and is tried again as it is, which the store knows for a repeat. What happens
meanwhile depends on the failure:

- If the answer was lost, the write is repeated quietly for a few seconds, to learn what became of it.
- If the task was never acknowledged, its message is refused.
- Otherwise its callers are told to come back, and the write is tried until the store takes it. If the store takes
  other writes and goes on refusing this one, the task is failed.
"""

import asyncio
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

from .._logs import logger
from .._stores.base import InDoubtError, Outcome, Store, UnreachableError
from .feeds import Feeds
from .health import StoreHealth
from .log import TaskLog
from .supervisor import Supervisor

# The ration for writes of chunks. Making this many and sending them on takes about a third of a core.
_DURABLE_WRITES_A_SECOND, _MEMORY_WRITES_A_SECOND = 5_000, 10_000
_WRITES_FOR_A_COMMIT = 10  # A commit by itself costs as much as this many writes in it.
_LONGEST_CHUNK_PAUSE = 0.1
_DOUBT_SECONDS, _DOUBT_PAUSE = 8.0, 0.05
_RETRY_PAUSE = 0.25
_COMPLAINT_SECONDS = 5.0
# A write is given up after this many leases. The store is watched for the second half of them.
_PATIENCE_IN_LEASES = 6


class Journal:
    """Commits the writes of all of an engine's logs, many at a time. See the module's overview."""

    def __init__(self, store: Store, feeds: Feeds, health: StoreHealth, supervisor: Supervisor, lease: float) -> None:
        self.store = store
        self.feeds = feeds
        self.loop = asyncio.get_running_loop()
        self.numbers = itertools.count(1)  # For `Write.number`.
        self._health = health
        self._supervisor = supervisor
        self._patience = _PATIENCE_IN_LEASES * lease
        self._ready: dict[TaskLog, None] = {}
        self._ration = _DURABLE_WRITES_A_SECOND if store.durable else _MEMORY_WRITES_A_SECOND
        self._rationed: dict[TaskLog, None] = {}
        self._next_round = self.loop.time()  # When those may go.
        self._is_round_planned = False
        self._unconcluded: set[TaskLog] = set()
        self._committing = supervisor.add("Committing", self._commit)
        self._next_complaint = -math.inf
        self._pass: object = None

    def enqueue(self, log: TaskLog) -> None:
        """Have the log's next write go into the next commit."""
        if not self._ready:
            self._committing.wake()
        self._ready[log] = None
        if self._rationed:
            self._rationed.pop(log, None)

    def enqueue_chunks(self, log: TaskLog) -> None:
        """Have the log's chunks go with the next round of such writes, unless `enqueue` is called for it before."""
        self._rationed[log] = None
        if not self._is_round_planned:
            self._is_round_planned = True
            self.loop.call_at(self._next_round, self._begin_round)

    def current_pass(self) -> object:
        """A token that stays the same until the event loop has moved on."""
        if self._pass is None:
            self._pass = self.loop.call_soon(self._end_pass)
        return self._pass

    def _end_pass(self) -> None:
        self._pass = None

    def pending(self) -> Iterator[TaskLog]:
        """The logs that have more than rationed chunks on their way to the store."""
        return itertools.chain(self._ready, self._unconcluded)

    def _begin_round(self) -> None:
        """Let the rationed chunks go into the next commit, and set when the next round may follow."""
        logs, self._rationed, self._is_round_planned = self._rationed, {}, False
        if not logs:  # They have all gone ahead of their round.
            return
        pause = min((len(logs) + _WRITES_FOR_A_COMMIT) / self._ration, _LONGEST_CHUNK_PAUSE)
        self._next_round = self.loop.time() + pause
        for log in logs:
            self.enqueue(log)

    async def _commit(self) -> None:
        """Take one write from each log that is ready, commit them together, and tell each log its outcome."""
        ready, self._ready, writes = self._ready, {}, {}
        for log in ready:
            if not log.is_closed:
                self._unconcluded.add(log)
                try:
                    writes[log] = log.take()
                except Exception as error:  # What cannot be encoded must not take other tasks down with it.
                    self._conclude(log, error)
        if not writes:
            return
        outcomes: Sequence[Outcome | asyncio.Future[Outcome]]
        try:
            outcomes = await self.store.commit([*writes.values()])
        except Exception as error:
            outcomes = [error] * len(writes)
        for log, outcome in zip(writes, outcomes, strict=True):
            if outcome is not True and isinstance(outcome, asyncio.Future):
                outcome.add_done_callback(partial(self._conclude_later, log))
            else:
                self._conclude(log, outcome)

    def _conclude_later(self, log: TaskLog, outcome: asyncio.Future[Outcome]) -> None:
        self._conclude(log, UnreachableError("The store was closed") if outcome.cancelled() else outcome.result())

    def _conclude(self, log: TaskLog, outcome: Outcome) -> None:
        self._unconcluded.discard(log)
        if log.is_closed:
            return
        try:
            if outcome is True:
                log.committed()
            elif outcome is False:
                log.refused()
            else:
                self._failed(log, outcome)
        except Exception:  # The logs behind this one still have to hear of their writes.
            logger.exception("The outcome of a write to task %s could not be handled", log.head.id)

    def _failed(self, log: TaskLog, error: Exception) -> None:
        """Plan the next try of a write that has failed, and tell its log unless its fate may yet be learned."""
        now = self.loop.time()
        self._health.doubt()
        log.is_in_doubt = log.is_in_doubt or isinstance(error, InDoubtError)
        if log.is_in_doubt and now - log.sent_at < _DOUBT_SECONDS:
            self._unconcluded.add(log)
            self.loop.call_later(_DOUBT_PAUSE, self._retry, log)
            return
        if now >= self._next_complaint:
            self._next_complaint = now + _COMPLAINT_SECONDS
            logger.error("The store refused a write: %s", error, exc_info=error)
        log.failed()
        if log.is_closed:
            return
        if now - log.sent_at > self._patience / 2:
            self._supervisor.spawn(self._retry_or_give_up(log))
        else:
            self.loop.call_later(_RETRY_PAUSE, self._retry, log)

    async def _retry_or_give_up(self, log: TaskLog) -> None:
        """Try a write that has long been failing again, or report it as unwritable.

        The write is to blame only if the store has worked after each of its failures, for long enough.
        """
        is_down = await self._health.trouble()
        now = self.loop.time()
        if is_down:
            log.store_works_since = None
        elif log.store_works_since is None:
            log.store_works_since = now
        elif now - log.store_works_since > self._patience / 2 and not log.is_closed:
            return log.listener.on_unwritable()
        self.loop.call_later(_RETRY_PAUSE, self._retry, log)

    def _retry(self, log: TaskLog) -> None:
        self._unconcluded.discard(log)
        self.enqueue(log)
