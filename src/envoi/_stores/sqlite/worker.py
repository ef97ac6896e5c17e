"""A thread that runs calls in order, for a connection that must stay off the event loop."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ..base import UnreachableError

T = TypeVar("T")
_Job = tuple[Callable[..., Any], tuple[Any, ...], asyncio.Future[Any]]


class Worker:
    """A thread that runs calls in order. Unlike an executor's, it does not keep a process from ending."""

    def __init__(self, name: str) -> None:
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._closed = False
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def call(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        """Have the thread call a function, from any event loop.

        A call that is cancelled before its turn is not made.
        """
        if self._closed:
            raise UnreachableError("The store is closed")
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put((function, args, future))
        return future

    def close(self) -> None:
        """Let the thread end after the calls that it has been given."""
        self._closed = True
        self._jobs.put(None)

    def _run(self) -> None:
        while job := self._jobs.get():
            _perform(*job)
            del job  # Its arguments may be large, and the next job may be far off.


def _perform(function: Callable[..., Any], args: tuple[Any, ...], future: asyncio.Future[Any]) -> None:
    if future.cancelled():
        return
    try:
        outcome = future.set_result, function(*args)
    except Exception as error:
        outcome = future.set_exception, error
    with contextlib.suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
        future.get_loop().call_soon_threadsafe(_settle, future, *outcome)


def _settle(future: asyncio.Future[Any], setter: Callable[[Any], None], value: object) -> None:
    if not future.cancelled():
        setter(value)
