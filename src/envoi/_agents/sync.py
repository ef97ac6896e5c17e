"""`ctx.sync`: a Context's awaited methods, for a plain handler's thread."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from .._protocol.content import Message, Part
from .._protocol.conversion import Content
from .._protocol.files import FileSource
from .._protocol.tasks import Task
from .threads import on_loop

if TYPE_CHECKING:
    from .._client.messages import Sendable
    from .._client.options import ChildOptions
    from .._client.reply import Reply
    from .agent import Agent
    from .context import Context

T = TypeVar("T")

_END = object()


class SyncContext:
    """`ctx.sync`: the Context's awaited methods as blocking ones, for a plain handler.

    Each does what the `Context` method of the same name does, and raises the same errors. Called from an async handler,
    it raises RuntimeError, since it would block the event loop.
    """

    def __init__(self, ctx: "Context") -> None:
        self._ctx = ctx

    def checkpoint(self) -> None:
        """Commit `ctx.state` and the output so far. See `Context.checkpoint`."""
        self._call(self._ctx.checkpoint)

    def related_tasks(self) -> list[Task]:
        """Read the tasks that the message names in its `reference_task_ids`. See `Context.related_tasks`."""
        return self._call(self._ctx.related_tasks)

    def conversation(self, *, limit: int | None = None) -> list[Task]:
        """Read the earlier tasks of this context, the oldest first. See `Context.conversation`.

        Args:
            limit: Read only so many of the most recent.
        """
        return self._call(lambda: self._ctx.conversation(limit=limit))

    def messages(self, *, limit: int = 20) -> list[Message]:
        """Read the context's most recent messages and answers, the oldest first. See `Context.messages`.

        Args:
            limit: The most messages to return.
        """
        return self._call(lambda: self._ctx.messages(limit=limit))

    def read_file(self, part: Part, *, max_bytes: int | None = None, timeout: float | None = 3600.0) -> Iterator[bytes]:
        """Iterate over a file's bytes, a chunk at a time. See `Context.read_file`.

        Args:
            part: An inline file, or one with a URL.
            max_bytes: Refuse a larger file.
            timeout: How many seconds another server may be waited for in all.
        """
        loop = self._loop()
        chunks = self._ctx.read_file(part, max_bytes=max_bytes, timeout=timeout)

        async def next_chunk() -> bytes | None:
            if self._ctx.is_cancelled:  # A thread cannot be cancelled, and would read on to the end.
                raise asyncio.CancelledError
            return await anext(chunks, None)

        # If the handler leaves the loop early, the event loop closes `chunks`.
        while (chunk := on_loop(loop, next_chunk())) is not None:
            yield chunk

    def save_file(self, source: FileSource, *, name: str = "", media_type: str = "") -> Part:
        """Store a file, and return a Part with its URL. See `Context.save_file`.

        Args:
            source: A path, bytes, an open file, or an iterator of bytes.
            name: The file's name. By default it is the path's.
            media_type: The file's type. By default it is guessed from the name.
        """
        return self._call_as_handler(lambda: self._ctx.save_file(source, name=name, media_type=media_type))

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
        type: Any = ...,
    ) -> Any:
        """Call a function once, and commit its result before returning it. See `Context.step`.

        Args:
            name: With the number of its occurrence, it tells this step from the others.
            function: An async or plain function.
            *args: The function's arguments.
            retries: How often to try again.
            timeout: How many seconds each try may take.
            type: What the result is read back as. By default it is the function's return annotation, or else JSON.
        """
        return self._call_as_handler(
            lambda: self._ctx.step(name, function, *args, retries=retries, timeout=timeout, type=type)
        )

    def stream(self, name: str, function: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """Iterate over the items of a step whose function gives an iterator. See `Context.stream`.

        Args:
            name: With the number of its occurrence, it tells this stream from the others.
            function: It returns an async or plain iterator.
            *args: The function's arguments.
        """

        async def begin() -> AsyncGenerator[Any, None]:
            return self._ctx.stream(name, function, *args)

        items = self._call_as_handler(begin)
        try:
            while (item := self._call_as_handler(lambda: anext(items, _END))) is not _END:
                yield item
        except GeneratorExit:
            # On the event loop's own thread, or after the turn, the event loop closes `items`.
            if asyncio._get_running_loop() is None and not self._ctx._turn.ended:
                self._call_as_handler(items.aclose)
            raise

    def ask(self, question: Content | Message, type: Any = str, *, timeout: float | None = None) -> Any:
        """Make the task wait for input, and return the caller's answer. See `Context.ask`.

        Args:
            question: Text, parts or a Message.
            type: What the answer is read as.
            timeout: After so many seconds, raise TimeoutError.
        """
        return self._call_as_handler(lambda: self._ctx.ask(question, type, timeout=timeout))

    def wait_for(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Any:
        """Wait for `Server.signal`, and return its value. See `Context.wait_for`.

        Args:
            name: The signal's name.
            type: What the value is read as.
            timeout: After so many seconds, raise TimeoutError.
        """
        return self._call_as_handler(lambda: self._ctx.wait_for(name, type, timeout=timeout))

    def sleep(self, seconds: float, *, name: str = "") -> None:
        """Wait, by the store's clock and across restarts. See `Context.sleep`.

        Args:
            seconds: How long to wait.
            name: Tells this sleep from the others.
        """
        self._call_as_handler(lambda: self._ctx.sleep(seconds, name=name))

    def call(
        self, remote: "Agent", *content: "Sendable", name: str | None = None, **options: Unpack["ChildOptions"]
    ) -> "Reply":
        """Send a message to another agent once, and return its Reply. See `Context.call`.

        Args:
            remote: A RemoteAgent or an Agent.
            *content: What to send, as for `Client.send`.
            name: Tells this call from the others. By default it is the agent's.
            **options: As for `Client.send`.
        """
        return self._call_as_handler(lambda: self._ctx.call(remote, *content, name=name, **options))

    def inbox(self) -> list[Message]:
        """Take the messages that have come for this task since the last call. See `Context.inbox`."""
        return self._call_as_handler(self._ctx.inbox)

    def _call(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Run a coroutine on the event loop, and block until it is done."""
        loop = self._loop()
        return asyncio.run_coroutine_threadsafe(call(), loop).result()

    def _call_as_handler(self, call: Callable[[], Awaitable[T]]) -> T:
        """Make a call on the event loop as the handler's own task would, and block until it is done.

        A durable call does part of its work before it is awaited, so it must be made on the loop and not only awaited
        there.
        """

        async def make() -> T:
            return await call()

        loop = self._loop()
        return on_loop(loop, make())

    def _loop(self) -> asyncio.AbstractEventLoop:
        """The turn's event loop. It raises RuntimeError on that loop's own thread, which must never block."""
        loop = self._ctx._turn.loop
        if asyncio._get_running_loop() is loop:
            raise RuntimeError("ctx.sync is for plain handlers. In an async one, await the method on ctx.")
        return loop
