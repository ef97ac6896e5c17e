"""The client without `await`. Each call runs on an event loop in a thread of its own."""

import asyncio
import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from .client import Client, Target
from .client_options import ClientOptions
from .conversation import Conversation

P = ParamSpec("P")
T = TypeVar("T")


class _Exit(Exception):
    pass


class _Background:
    """A notebook's own loop is busy running the cell, so it cannot be used."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = loop = runner.get_loop()
        self._thread = threading.Thread(target=_run, args=(runner,), name="envoi-client", daemon=True)
        self._thread.start()
        self._stop = weakref.finalize(self, loop.call_soon_threadsafe, loop.stop)
        self._stop.atexit = False

    @property
    def is_closed(self) -> bool:
        return not self._stop.alive or sys.is_finalizing()

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        if self.is_closed:
            raise RuntimeError("This client is closed")
        if threading.current_thread() is self._thread:
            raise RuntimeError("A SyncClient cannot be called from its own listeners, interceptors or agent")

        if os.getpid() != self._pid:
            raise RuntimeError("A SyncClient does not survive a fork. Make a new one in this process.")

        async def run() -> T:
            try:
                return await work()
            except (SystemExit, KeyboardInterrupt) as error:  # these would end the loop, and nobody would answer
                raise _Exit from error

        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        except _Exit as carrier:
            raise carrier.__cause__ or carrier from None
        finally:
            future.cancel()  # after Ctrl-C

    def iterate(self, items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        try:
            while (item := self.wait(lambda: anext(items, None))) is not None:
                yield item
        finally:
            # If it is closed, so is the generator. If that is still running, it has just been cancelled.
            with contextlib.suppress(RuntimeError):
                self.wait(items.aclose)

    def close(self) -> None:
        self._stop()
        self._thread.join()


def _run(runner: asyncio.Runner) -> None:
    with runner:
        runner.get_loop().run_forever()


def _blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._background.wait(lambda: method(self._inner, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    @functools.wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        return self._background.iterate(method(self._inner, *args, **kwargs))

    return call


class SyncClient:
    """A Client without `await`, for scripts and notebooks. Threads may share one. Use `with`, or call `close`."""

    def __init__(self, agent: Target, **options: Unpack[ClientOptions]) -> None:
        """It takes what a Client takes."""
        self._inner = Client(agent, **options)
        self._background = _Background()

    card = _blocking(Client.card)
    extended_card = _blocking(Client.extended_card)
    send = _blocking(Client.send)
    stream = _iterating(Client.stream)
    subscribe = _iterating(Client.subscribe)
    wait = _blocking(Client.wait)
    upload = _blocking(Client.upload)
    download = _blocking(Client.download)
    get_task = _blocking(Client.get_task)
    cancel_task = _blocking(Client.cancel_task)
    list_tasks = _iterating(Client.list_tasks)
    create_webhook = _blocking(Client.create_webhook)
    get_webhook = _blocking(Client.get_webhook)
    list_webhooks = _blocking(Client.list_webhooks)
    delete_webhook = _blocking(Client.delete_webhook)

    def __enter__(self) -> Self:
        try:
            self._background.wait(self._inner.__aenter__)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._background.is_closed:
            self._background.wait(self._inner.close)
            self._background.close()

    def conversation(self, context_id: str = "", task_id: str = "") -> "SyncConversation":
        return SyncConversation(self._inner.conversation(context_id, task_id), self._background)


class SyncConversation:
    """A Conversation without `await`."""

    def __init__(self, inner: Conversation, background: _Background) -> None:
        self._inner = inner
        self._background = background

    send = _blocking(Conversation.send)
    stream = _iterating(Conversation.stream)

    @property
    def context_id(self) -> str:
        return self._inner.context_id

    @property
    def task_id(self) -> str:
        return self._inner.task_id

    def save(self) -> dict[str, str]:
        return self._inner.save()
