"""A thread that runs calls in order, for a connection that must stay off the event loop."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ..base import StoreError

T = TypeVar("T")


class Lane:
    def __init__(self, name: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[tuple[Callable[..., Any], tuple[Any, ...], asyncio.Future[Any]] | None]
        self._jobs = queue.SimpleQueue()
        self._chore: Callable[[], None] | None = None
        self._interval: float | None = None
        self._closed = False
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def call(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        if self._closed:
            raise StoreError("The store is closed")
        future: asyncio.Future[T] = self._loop.create_future()
        self._jobs.put((function, args, future))
        return future

    def repeat(self, chore: Callable[[], None] | None, interval: float | None = None) -> None:
        """Run `chore` after every call, and every `interval` without one. It runs even if the loop is blocked."""
        self._chore, self._interval = chore, interval

    def notify(self, callback: Callable[..., None], *args: Any) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            self._loop.call_soon_threadsafe(callback, *args)

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)

    def _run(self) -> None:
        while not self._loop.is_closed() and self._run_one():
            if self._chore is not None:
                self._chore()

    def _run_one(self) -> bool:
        try:
            job = self._jobs.get(timeout=self._interval)
        except queue.Empty:
            return True
        if job is None:
            return False
        function, args, future = job
        try:
            self.notify(_settle, future, function(*args), None)
        except Exception as error:
            self.notify(_settle, future, None, error)
        return True


def _settle(future: asyncio.Future[Any], result: Any, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
