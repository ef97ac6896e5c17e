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


class _ExitCarrier(Exception):
    """Carries SystemExit or KeyboardInterrupt to the waiting thread.

    They would end the loop, and nobody would answer.
    """


class _LoopThread:
    """An event loop in a thread.

    The caller's thread will not do, since in a notebook its loop is busy with the cell.
    """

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
        """Run a coroutine on the loop, and block until it has ended."""
        if self.is_closed:
            raise RuntimeError("This client is closed")
        if threading.current_thread() is self._thread:
            raise RuntimeError("A SyncClient cannot be called from its own listeners, interceptors or agent")
        if os.getpid() != self._pid:
            raise RuntimeError("A SyncClient does not survive a fork. Make a new one in this process.")

        async def run() -> T:
            try:
                return await work()
            except (SystemExit, KeyboardInterrupt) as error:
                raise _ExitCarrier from error

        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        except _ExitCarrier as carrier:
            raise carrier.__cause__ or carrier from None
        finally:
            future.cancel()  # After Ctrl-C, the work is still running.

    def iterate(self, items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        try:
            while (item := self.wait(lambda: anext(items, None))) is not None:
                yield item
        finally:
            # This raises if the client is closed, which has closed the generator too. It also raises if the generator
            # is still running, as after Ctrl-C, which has cancelled it.
            with contextlib.suppress(RuntimeError):
                self.wait(items.aclose)

    def close(self) -> None:
        self._stop()
        self._thread.join()


def _run(runner: asyncio.Runner) -> None:
    with runner:
        runner.get_loop().run_forever()


def _blocking(method: Callable[Concatenate[Any, P], Awaitable[T]]) -> Callable[Concatenate[Any, P], T]:
    """Turn an async method of the wrapped object into a plain one, with the same signature and docstring."""

    @functools.wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop_thread.wait(lambda: method(self._inner, *args, **kwargs))

    return call


def _iterating(
    method: Callable[Concatenate[Any, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate[Any, P], Generator[T, None, None]]:
    """The same for an async generator."""

    @functools.wraps(method)
    def call(self: "SyncClient", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        return self._loop_thread.iterate(method(self._inner, *args, **kwargs))

    return call


class SyncClient:
    """A `Client` without `await`, for scripts and notebooks. Use it with `with`, or call `close`.

    It has the same methods, and threads may share one. Its listeners and interceptors run on a thread of its own.

    Example:
        ```python
        import envoi

        shout = envoi.agent(lambda ctx: ctx.text.upper())
        with envoi.SyncClient(shout) as client:  # Or the URL of any agent.
            print(client.send("hello").text)  # prints: HELLO
        ```

    Args:
        agent: A host, a base URL or a card's URL; a card or its file; or an Agent or a Server in this process.
        **options: What `Client` takes.
    """

    def __init__(self, agent: Target, **options: Unpack[ClientOptions]) -> None:
        self._inner = Client(agent, **options)
        self._loop_thread = _LoopThread()

    card = _blocking(Client.card)
    """`Client.card`, without `await`."""
    extended_card = _blocking(Client.extended_card)
    """`Client.extended_card`, without `await`."""
    send = _blocking(Client.send)
    """`Client.send`, without `await`."""
    stream = _iterating(Client.stream)
    """`Client.stream`, without `await`."""
    subscribe = _iterating(Client.subscribe)
    """`Client.subscribe`, without `await`."""
    wait = _blocking(Client.wait)
    """`Client.wait`, without `await`."""
    upload = _blocking(Client.upload)
    """`Client.upload`, without `await`."""
    download = _blocking(Client.download)
    """`Client.download`, without `await`."""
    get_task = _blocking(Client.get_task)
    """`Client.get_task`, without `await`."""
    cancel_task = _blocking(Client.cancel_task)
    """`Client.cancel_task`, without `await`."""
    list_tasks = _iterating(Client.list_tasks)
    """`Client.list_tasks`, without `await`."""
    create_webhook = _blocking(Client.create_webhook)
    """`Client.create_webhook`, without `await`."""
    get_webhook = _blocking(Client.get_webhook)
    """`Client.get_webhook`, without `await`."""
    list_webhooks = _blocking(Client.list_webhooks)
    """`Client.list_webhooks`, without `await`."""
    delete_webhook = _blocking(Client.delete_webhook)
    """`Client.delete_webhook`, without `await`."""

    def __enter__(self) -> Self:
        try:
            self._loop_thread.wait(self._inner.__aenter__)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connections, and end the client's thread."""
        if not self._loop_thread.is_closed:
            self._loop_thread.wait(self._inner.close)
            self._loop_thread.close()

    def conversation(self, context_id: str = "", task_id: str = "") -> "SyncConversation":
        """Begin a conversation, as `Client.conversation` does.

        Args:
            context_id: The context to go on in. By default the agent makes a new one.
            task_id: The task that may be waiting for an answer.
        """
        return SyncConversation(self._inner.conversation(context_id, task_id), self._loop_thread)


class SyncConversation:
    """A `Conversation` without `await`. `SyncClient.conversation` makes one."""

    def __init__(self, inner: Conversation, loop_thread: _LoopThread) -> None:
        self._inner = inner
        self._loop_thread = loop_thread

    send = _blocking(Conversation.send)
    """`Conversation.send`, without `await`."""
    stream = _iterating(Conversation.stream)
    """`Conversation.stream`, without `await`."""

    @property
    def context_id(self) -> str:
        """The context's id. It is empty until the agent has given one."""
        return self._inner.context_id

    @property
    def task_id(self) -> str:
        """The id of the task that waits for an answer, or the empty string."""
        return self._inner.task_id

    def save(self) -> dict[str, str]:
        """Return a small dict of JSON, from which any process can go on: `client.conversation(**saved)`."""
        return self._inner.save()
