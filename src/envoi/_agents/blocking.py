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
    from .._client.content import Sendable
    from .._client.options import ChildOptions
    from .._client.reply import Reply
    from .agent import Agent
    from .context import Context

T = TypeVar("T")

_END = object()


class Blocking:
    """Each method is the Context's of the same name, and blocks until that is done."""

    def __init__(self, ctx: "Context") -> None:
        self._ctx = ctx

    def checkpoint(self) -> None:
        """See `Context.checkpoint`."""
        self._wait(self._ctx.checkpoint)

    def related_tasks(self) -> list[Task]:
        """See `Context.related_tasks`."""
        return self._wait(self._ctx.related_tasks)

    def conversation(self, *, limit: int | None = None) -> list[Task]:
        """See `Context.conversation`."""
        return self._wait(lambda: self._ctx.conversation(limit=limit))

    def messages(self, *, limit: int = 20) -> list[Message]:
        """See `Context.messages`."""
        return self._wait(lambda: self._ctx.messages(limit=limit))

    def read_file(self, part: Part, *, max_bytes: int | None = None, timeout: float | None = 3600.0) -> Iterator[bytes]:
        """See `Context.read_file`."""
        loop, chunks = self._loop(), self._ctx.read_file(part, max_bytes=max_bytes, timeout=timeout)

        async def next_chunk() -> bytes | None:
            if self._ctx.is_cancelled:  # A thread cannot be cancelled, and would read on to the end.
                raise asyncio.CancelledError
            return await anext(chunks, None)

        # If the handler leaves the loop early, the event loop closes `chunks`.
        while (chunk := on_loop(loop, next_chunk())) is not None:
            yield chunk

    def save_file(self, source: FileSource, *, name: str = "", media_type: str = "") -> Part:
        """See `Context.save_file`."""
        return self._durably(lambda: self._ctx.save_file(source, name=name, media_type=media_type))

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
        type: Any = ...,
    ) -> Any:
        """See `Context.step`."""
        return self._durably(lambda: self._ctx.step(name, function, *args, retries=retries, timeout=timeout, type=type))

    def stream(self, name: str, function: Callable[..., Any], *args: Any) -> Iterator[Any]:
        """See `Context.stream`."""

        async def begin() -> AsyncGenerator[Any, None]:
            return self._ctx.stream(name, function, *args)

        items = self._durably(begin)
        try:
            while (item := self._durably(lambda: anext(items, _END))) is not _END:
                yield item
        except GeneratorExit:
            if asyncio._get_running_loop() is None and not self._ctx._turn.ended:  # Otherwise the loop closes it.
                self._durably(items.aclose)
            raise

    def ask(self, question: Content | Message, type: Any = str, *, timeout: float | None = None) -> Any:
        """See `Context.ask`."""
        return self._durably(lambda: self._ctx.ask(question, type, timeout=timeout))

    def wait_for(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Any:
        """See `Context.wait_for`."""
        return self._durably(lambda: self._ctx.wait_for(name, type, timeout=timeout))

    def sleep(self, seconds: float, *, name: str = "") -> None:
        """See `Context.sleep`."""
        self._durably(lambda: self._ctx.sleep(seconds, name=name))

    def call(
        self, remote: "Agent", *content: "Sendable", name: str | None = None, **options: Unpack["ChildOptions"]
    ) -> "Reply":
        """See `Context.call`."""
        return self._durably(lambda: self._ctx.call(remote, *content, name=name, **options))

    def inbox(self) -> list[Message]:
        """See `Context.inbox`."""
        return self._durably(self._ctx.inbox)

    def _wait(self, call: Callable[[], Coroutine[Any, Any, T]]) -> T:
        loop = self._loop()
        return asyncio.run_coroutine_threadsafe(call(), loop).result()

    def _durably(self, call: Callable[[], Awaitable[T]]) -> T:
        """A durable call is made on the loop, and not only awaited there."""

        async def make() -> T:
            return await call()

        loop = self._loop()
        return on_loop(loop, make())

    def _loop(self) -> asyncio.AbstractEventLoop:
        loop = self._ctx._turn.loop
        if asyncio._get_running_loop() is loop:
            raise RuntimeError("ctx.sync is for plain handlers. In an async one, await the method on ctx.")
        return loop
