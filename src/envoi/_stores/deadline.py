"""The time limit on a call to a store."""

import asyncio
from collections.abc import Callable
from types import TracebackType

from .base import InDoubtError

USUAL_SECONDS = 10
_BYTES_A_SECOND = 2_000_000


class Deadline:
    """Cancels a `with` block that takes too long, and raises InDoubtError. A write of `size` bytes gets more time.

    Unlike `asyncio.timeout`, it counts the seconds one by one. A handler that blocks the event loop then uses up only
    one of them, and the store is not blamed for an answer that nobody was there to read. Nor does a second count in
    which `is_in_line` says that the store was busy with earlier calls.
    """

    __slots__ = ("_allowed", "_is_in_line", "_passed", "_store", "_task", "_timer")

    def __init__(
        self, store: str, size: int = 0, is_in_line: Callable[[], bool] | None = None, *, seconds: int = USUAL_SECONDS
    ) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._task = task
        self._store = store
        self._allowed = seconds + size // _BYTES_A_SECOND
        self._is_in_line = is_in_line
        self._passed = 0

    def __enter__(self) -> None:
        self._timer = self._task.get_loop().call_later(1, self._count)

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self._timer.cancel()
        if self._passed == self._allowed and not self._task.uncancel() and kind is asyncio.CancelledError:
            raise InDoubtError(f"{self._store} did not answer within {self._allowed} seconds") from None

    def _count(self) -> None:
        if self._is_in_line is None or not self._is_in_line():
            self._passed += 1
        if self._passed < self._allowed:
            self.__enter__()
        else:
            self._task.cancel()
