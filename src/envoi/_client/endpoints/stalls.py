"""Reading a stream until the call's deadline, and giving up on a connection that has died without a word.

Silence alone proves nothing, since an agent may think for minutes. An Envoi server says how often it sends a keep-alive
over HTTP, so a few missed ones settle it. Any other stream is left open, because closing it may cancel the work, while
the task is read over another connection. It is given up only if the task has moved on without it.
"""

import asyncio
from collections.abc import Awaitable
from typing import Self, TypeVar

from ..._protocol.errors import A2AError, RequestTimeoutError, TransportError
from ..invocation import Invocation

T = TypeVar("T")

_MISSED_KEEP_ALIVES = 3
_MIN_SILENCE_SECONDS = 10.0
_SILENCE_BEFORE_CHECK_SECONDS = 45.0
_IN_FLIGHT_SECONDS = 1.0


class StreamStalled(TransportError):
    """A stream has been given up. The call goes on by other means, as after any cut."""


class WatchedReader:
    """Makes the reads of one stream, within a `with` block, while a background task watches for silence.

    Args:
        invocation: The call that the stream belongs to.
        keep_alive: The longest silence that the server has promised, if it has.
        shares_connection: Whether other requests use this stream's connection, so that one which gets no answer shows
            that it is dead.
    """

    def __init__(
        self, invocation: Invocation, keep_alive: float | None = None, *, shares_connection: bool = False
    ) -> None:
        self._invocation = invocation
        self._keep_alive = keep_alive
        self._shares_connection = shares_connection
        self._loop = asyncio.get_running_loop()
        self._reading: asyncio.Timeout | None = None
        self._silent_since = self._loop.time()
        self._watcher: asyncio.Task[None] | None = None
        self._has_given_up = False

    def __enter__(self) -> Self:
        if self._invocation.has_missed_events is not None:
            self._watcher = asyncio.ensure_future(self._watch())
        return self

    def __exit__(self, *_: object) -> None:
        if self._watcher is not None:
            self._watcher.cancel()

    async def read(self, reading: Awaitable[T]) -> T:
        """Await one read. Raises StreamStalled if the watcher gives up, and TimeoutError at the call's deadline."""
        try:
            async with asyncio.timeout_at(self._invocation.deadline) as self._reading:
                self._silent_since = self._loop.time()
                return await reading
        except TimeoutError:
            if self._has_given_up:
                raise StreamStalled("The stream went silent", self._invocation.details()) from None
            raise
        finally:
            self._reading = None

    async def _watch(self) -> None:
        """Each time the stream has been silent for too long, check it. If it is dead, make its read time out."""
        allowed_silence = _SILENCE_BEFORE_CHECK_SECONDS
        if self._keep_alive:
            allowed_silence = max(self._keep_alive * _MISSED_KEEP_ALIVES, _MIN_SILENCE_SECONDS)
        while True:
            since = self._silent_since
            await asyncio.sleep(since + allowed_silence - self._loop.time())
            if self._is_still_reading(since) and await self._is_dead() and self._is_still_reading(since):
                break
            if self._silent_since == since:
                self._silent_since = self._loop.time()
        assert self._reading is not None
        self._has_given_up = True
        self._reading.reschedule(self._loop.time())

    def _is_still_reading(self, since: float) -> bool:
        """Whether one read has been waiting all along. Time that the user spends between two reads is no silence."""
        return self._reading is not None and not self._reading.expired() and self._silent_since == since

    async def _is_dead(self) -> bool:
        invocation = self._invocation
        if invocation.has_missed_events is None or not invocation.task_id:  # There is no task to go on with.
            return False
        try:
            is_dead = bool(self._keep_alive) or await invocation.has_missed_events()
        except RequestTimeoutError:
            is_dead = self._shares_connection
        except A2AError:
            is_dead = False
        await asyncio.sleep(_IN_FLIGHT_SECONDS)  # The event may be just behind the answer.
        return is_dead
