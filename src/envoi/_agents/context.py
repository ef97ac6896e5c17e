"""`Context`: what a handler knows about its turn, and the calls that it can make.

Each method checks its arguments and leaves the work to the engine, through `port.TurnPort`. The durable calls are plain
methods that return a coroutine, since a call gets its identity when it is made and not when it is awaited.
"""

import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from .._protocol.content import Message, Part, data_in, files_in
from .._protocol.conversion import Content
from .._protocol.files import FileSource
from .._protocol.protojson import deep_copy
from .._protocol.requests import SendMessageConfiguration
from .._protocol.tasks import Task
from .port import Caller, ClientHooks, TurnPort
from .sync import SyncContext

if TYPE_CHECKING:
    from .._client.messages import Sendable
    from .._client.options import ChildOptions
    from .._client.reply import Reply
    from .agent import Agent

T = TypeVar("T")


class Context:
    """One turn's message, task and memory. Envoi makes it, and a handler receives it.

    Everything read from it is the handler's own copy, so changing it changes nothing stored. The exceptions are
    `state`, which is there to be changed, and `resources`.

    `step`, `stream`, `ask`, `wait_for`, `sleep`, `call` and `inbox` are the durable calls. After a pause or a crash the
    handler is replayed from its top, and each of them gives the outcome that it had the first time. So whatever has an
    effect, or can come out differently, belongs in a step.

    A plain handler, which cannot await, makes the calls through `sync`.
    """

    def __init__(self, turn: TurnPort) -> None:
        self._turn = turn

    @cached_property
    def message(self) -> Message:
        """The message that began this run. It has no parts after `Server.resume` without a message."""
        return deep_copy(self._turn.message)

    @property
    def text(self) -> str:
        """The message's text parts, one to a line."""
        return self._turn.message.text

    @property
    def data(self) -> Any:
        """The value of the message's last data part, or None."""
        return data_in(self.message.parts)

    @property
    def files(self) -> list[Part]:
        """The message's file parts, whether they hold bytes or a URL. `read_file` reads either."""
        return files_in(self.message.parts)

    @property
    def skill(self) -> str:
        """The id of the task's skill. It is empty if the task has none."""
        return self._turn.skill

    @property
    def resources(self) -> Any:
        """What the agent's lifespan has yielded, or None. All tasks of a server share it."""
        return self._turn.resources

    @property
    def task_id(self) -> str:
        """The id of the task."""
        return self._turn.task.id

    @property
    def context_id(self) -> str:
        """The id of the task's context, which all tasks of one conversation share."""
        return self._turn.task.context_id

    @property
    def task(self) -> Task:
        """The task as it stands, with its history."""
        return deep_copy(self._turn.task)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The request's metadata. The message has its own, in `message.metadata`."""
        return deep_copy(self._turn.request.metadata)

    @cached_property
    def configuration(self) -> SendMessageConfiguration:
        """The request's configuration, without its webhook. It has the defaults if the request had none."""
        return deep_copy(self._turn.request.configuration) or SendMessageConfiguration()

    @property
    def headers(self) -> Mapping[str, str]:
        """The request's headers, in any letter case, less those that look like credentials."""
        return _Headers(self._turn.request.headers)

    @cached_property
    def caller(self) -> Caller:
        """Who sent the message, as the server's `auth` has identified them. An anonymous caller's `id` is empty."""
        return self._turn.caller()

    @property
    def tenant(self) -> str:
        """The tenant that the request named, or the empty string."""
        return self._turn.tenant

    @property
    def extensions(self) -> "Extensions":
        """The set of extension URIs that the caller asked for, with `activate(uri)` to confirm one."""
        return Extensions(self._turn)

    @property
    def state(self) -> dict[str, Any]:
        """A dict of JSON that is kept with the task, from one turn to the next. Change it, or assign another.

        It is saved at a checkpoint and with the status that ends a turn. If it is not JSON then, the task fails.
        """
        return self._turn.state

    @state.setter
    def state(self, value: dict[str, Any]) -> None:
        self._turn.state = value

    @property
    def attempt(self) -> int:
        """Which attempt at this turn it is: 1, or more when the turn is run again after a crash or a restart."""
        return self._turn.attempt

    @property
    def is_cancelled(self) -> bool:
        """Whether a caller canceled the task. A shutdown does not count."""
        return self._turn.cancelled

    async def checkpoint(self) -> None:
        """Commit `state` and the output so far. A rerun of this turn starts from here.

        After a durable call a replay starts from the top all the same, and the `state` is only for cancel hooks.
        """
        await self._turn.checkpoint()

    async def related_tasks(self) -> list[Task]:
        """Read the tasks that the message names in its `reference_task_ids`.

        Returns:
            Those of them that exist and are this caller's, in the order in which they are named.
        """
        return await self._turn.related_tasks()

    async def conversation(self, *, limit: int | None = None) -> list[Task]:
        """Read the earlier tasks of this context.

        Args:
            limit: Read only so many of the most recent. Without it, each turn of a long chat reads all before it.

        Returns:
            The tasks, the oldest first.
        """
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise ValueError(f"limit must be 0 or more, or None, not {limit!r}")
        return await self._turn.conversation(limit)

    async def messages(self, *, limit: int = 20) -> list[Message]:
        """Read the context's most recent messages and answers, ready for a model.

        What the agent put out in one turn is one message. The output of a task that failed or was canceled is left out.

        Args:
            limit: The most messages to return.

        Returns:
            The messages, the oldest first. The first is a caller's, and the last is `message`.
        """
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"limit must be 1 or more, not {limit!r}")
        return await self._turn.messages(limit)

    def read_file(
        self, part: Part, *, max_bytes: int | None = None, timeout: float | None = 3600.0
    ) -> AsyncGenerator[bytes, None]:
        """Read a file a chunk at a time. Use it with `async for`.

        Args:
            part: An inline file, one that this server keeps for the caller, or the URL of one elsewhere. A private
                address is fetched only if the server's `allow_files_from` has it.
            max_bytes: Refuse a larger file. For another server's, it is by default the server's `max_file_bytes`.
            timeout: How many seconds another server may be waited for in all.

        Returns:
            An async iterator of the file's bytes.

        Raises:
            FileError: The file is missing or too large, or cannot be fetched in time.
            TypeError: The part is no file.
        """
        if not isinstance(part, Part) or part.kind not in ("raw", "url"):
            raise TypeError("ctx.read_file() takes a Part with `raw` or `url`, such as one of ctx.files")
        _check_timeout("read_file", timeout)
        return self._turn.read_file(part, max_bytes, timeout)

    async def save_file(self, source: FileSource, *, name: str = "", media_type: str = "") -> Part:
        """Store a file where the server's `files` says, so that a task can name it without holding its bytes.

        The file is kept for as long as the task, if that names it: in its output, its state or a step's result.

        Args:
            source: A path (as any `str` is), bytes, an open file, or an async or plain iterator of bytes.
            name: The file's name. By default it is the path's.
            media_type: The file's type. By default it is guessed from the name.

        Returns:
            A Part with the file's URL, to yield or to put into a message.

        Raises:
            FileError: The file is too large or cannot be stored, or its name or type cannot be served.
            StepError: The server has no place for files.
        """
        return await self._turn.save_file(source, name, media_type)

    @overload
    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
        type: type[T],
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(
        self,
        name: str,
        function: Callable[..., Awaitable[T]],
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(
        self, name: str, function: Callable[..., T], *args: Any, retries: int = 0, timeout: float | None = None
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
        type: Any,
    ) -> Coroutine[Any, Any, Any]: ...

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        *args: Any,
        retries: int = 0,
        timeout: float | None = None,
        type: Any = ...,
    ) -> Coroutine[Any, Any, Any]:
        """Call a function once, and commit its result before returning it. A replay gets that result without a call.

        A step that a crash cuts off runs again. So one that must not take effect twice gives its service an idempotency
        key. Make that in an earlier step, so that it is the same in a retry by an operator, which has a new `task_id`.

        Args:
            name: With the number of its occurrence, it tells this step from the others.
            function: An async or plain function, which may not make durable calls itself. A plain one runs in another
                thread. Its result must be JSON or turn into it, as dataclasses and Pydantic objects do.
            *args: The function's arguments. For keyword arguments, use `functools.partial` or a lambda.
            retries: How often to try again. The pause doubles from 0.1 seconds to 30.
            timeout: How many seconds each try may take.
            type: What the result is read back as. By default it is the function's return annotation, or else JSON.

        Returns:
            The function's result, which is read back from its record the first time too.

        Raises:
            StepError: The last try has raised, or the result is not JSON or does not fit `type`. An `A2AError` or a
                `FileError` of the function's is raised as such instead.
            TimeoutError: The last try took longer than `timeout`.

        Example:
            ```python
            import asyncio

            import envoi


            def charge(order: str) -> str:
                print("Charging", order)  # prints: Charging A-17
                return "receipt 7"


            @envoi.agent(retries=3)
            async def checkout(ctx: envoi.Context):
                receipt = await ctx.step("charge", charge, ctx.text, retries=5, timeout=30)
                await ctx.sleep(0.2)  # The handler is replayed after this, and does not charge again.
                return receipt


            async def main():
                async with envoi.Client(checkout) as client:
                    print((await client.send("A-17")).text)  # prints: receipt 7


            asyncio.run(main())
            ```
        """
        _check_function("step", name, function)
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"retries of ctx.step({name!r}) must be 0 or more, not {retries!r}")
        _check_timeout("step", timeout)
        return self._turn.durable.step(name, function, args, retries, timeout, type)

    def stream(self, name: str, function: Callable[..., Any], *args: Any) -> AsyncGenerator[Any, None]:
        """Run a step whose function gives an iterator, such as a model's tokens. Use it with `async for`.

        Items flow at once, and are recorded together at the end. Leaving the loop closes the iterator, and records what
        has come so far. A stream that a crash cuts off starts again.

        Args:
            name: With the number of its occurrence, it tells this stream from the others.
            function: It returns an async or plain iterator, and may not make durable calls itself. The items are read
                back as its return annotation says, such as `AsyncIterator[Token]`, or else as JSON.
            *args: The function's arguments.

        Returns:
            An async iterator of the items.

        Raises:
            StepError: The function or its iterator has raised, or an item is not JSON. An `A2AError` or a `FileError`
                is raised as such instead.
        """
        _check_function("stream", name, function)
        return self._turn.durable.stream(name, function, args)

    @overload
    def ask(self, question: Content | Message, *, timeout: float | None = None) -> Coroutine[Any, Any, str]: ...

    @overload
    def ask(
        self, question: Content | Message, type: type[T], *, timeout: float | None = None
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def ask(
        self, question: Content | Message, type: Any, *, timeout: float | None = None
    ) -> Coroutine[Any, Any, Any]: ...

    def ask(
        self, question: Content | Message, type: Any = str, *, timeout: float | None = None
    ) -> Coroutine[Any, Any, Any]:
        """Make the task wait for input, and return the caller's answer.

        The task holds no process while it waits. An answer that does not fit leaves it waiting, and the question is put
        again with the reason.

        Args:
            question: Text, parts or a Message.
            type: What the answer is read as: `str`, `bool`, a number, an enum or `Literal`, a dataclass, msgspec or
                Pydantic class, or `Message` for the answer as it is. Callers get its JSON Schema.
            timeout: How many seconds to wait for an answer that fits.

        Returns:
            The answer, as `type`.

        Raises:
            TimeoutError: No answer that fits came within `timeout`.
            StepError: `type` has no JSON Schema.

        Example:
            ```python
            import asyncio

            import envoi


            @envoi.agent
            async def booking(ctx: envoi.Context):
                guests = await ctx.ask("For how many?", int, timeout=3600)
                return f"A table for {guests}"


            async def main():
                async with envoi.Client(booking) as client:
                    chat = client.conversation()
                    print((await chat.send("A table, please")).text)  # prints: For how many?
                    print((await chat.send("4")).text)  # prints: A table for 4


            asyncio.run(main())
            ```
        """
        _check_timeout("ask", timeout)
        return self._turn.durable.ask(question, type, timeout)

    @overload
    def wait_for(self, name: str, type: type[T], *, timeout: float | None = None) -> Coroutine[Any, Any, T]: ...

    @overload
    def wait_for(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Coroutine[Any, Any, Any]: ...

    def wait_for(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Coroutine[Any, Any, Any]:
        """Wait for a signal from your own code, which `Server.signal` sends. The task stays working.

        Retention never removes a working task, so give each wait a `timeout`.

        Args:
            name: The signal's name. Those of one name are read in order, however early they came.
            type: What the value is read as.
            timeout: How many seconds to wait. A signal that is too late is kept for the next wait.

        Returns:
            The signal's value, as `type`.

        Raises:
            TimeoutError: No signal came within `timeout`.
            StepError: The value does not fit `type`. The signal is used up all the same.

        Example:
            ```python
            import asyncio

            import envoi


            @envoi.agent
            async def refund(ctx: envoi.Context):
                receipt = await ctx.wait_for("settled", int, timeout=86400)
                return f"Settled with receipt {receipt}"


            async def main():
                server = envoi.Server(refund)
                async with server.lifespan(), envoi.Client(server) as client:
                    reply = await client.send("A-17", wait=False)
                    await server.signal(reply.task.id, "settled", 7)  # In the route that the bank calls.
                    print((await client.wait(reply)).text)  # prints: Settled with receipt 7


            asyncio.run(main())
            ```
        """
        _check_name("wait_for", name)
        _check_timeout("wait_for", timeout)
        return self._turn.durable.wait_for(name, type, timeout)

    def sleep(self, seconds: float, *, name: str = "") -> Coroutine[Any, Any, None]:
        """Wait, by the store's clock and across restarts. The task stays working.

        Args:
            seconds: How long to wait. It counts from the first time that the call is made.
            name: Tells this sleep from the others, which matters for one that a deploy adds before another.
        """
        _check_name("sleep", name)
        _check_seconds("The seconds of ctx.sleep()", seconds)
        return self._turn.durable.sleep(seconds, name)

    def call(
        self, remote: "Agent", *content: "Sendable", name: str | None = None, **options: Unpack["ChildOptions"]
    ) -> Coroutine[Any, Any, "Reply"]:
        """Send a message to another agent once, and wait for its reply. A replay rejoins the same child task.

        If this task ends or is canceled while the child's is unfinished, that is canceled.

        Args:
            remote: A RemoteAgent, or an Agent, which is then served beside this one on the same store.
            *content: What to send, as for `Client.send`.
            name: Tells this call from the others, as a step's does. By default it is the agent's.
            **options: As for `Client.send`. `task_id` answers a child's question. Each call has a new context, unless
                you give a `context_id`.

        Returns:
            The child's Reply. Check its state, since it may be a failure or a question.

        Raises:
            TimeoutError: The option `timeout` has run out. The child's task is canceled.
            A2AError: The agent has refused the message or cannot be reached. The error keeps its class in every replay.

        Example:
            ```python
            import asyncio

            import envoi


            @envoi.agent
            async def fraud(ctx: envoi.Context):
                return "clean"


            @envoi.agent
            async def refund(ctx: envoi.Context):
                reply = await ctx.call(fraud, ctx.text, timeout=60)
                return f"Order {ctx.text} is {reply.raise_for_state().text}"


            async def main():
                async with envoi.Client(refund) as client:
                    print((await client.send("A-17")).text)  # prints: Order A-17 is clean


            asyncio.run(main())
            ```
        """
        if name is not None:
            _check_name("call", name)
        _check_timeout("call", options.get("timeout"))
        return ClientHooks.call(self, remote, content, name, options)

    def inbox(self) -> Coroutine[Any, Any, list[Message]]:
        """Take the messages that have come for this task while it runs. It does not wait for any.

        If a message is unread when the handler is done, the handler runs again with that as `ctx.message`.

        Returns:
            The messages that have come since the last call, the oldest first.

        Raises:
            StepError: The agent was not made with `inbox=True`.
        """
        return self._turn.durable.inbox()

    @property
    def sync(self) -> SyncContext:
        """The awaited methods without `await`, for plain handlers: `ctx.sync.step(...)`."""
        return SyncContext(self)


def _check_name(method: str, name: object) -> None:
    """Raise unless the name of a durable call can be recorded."""
    if not isinstance(name, str):
        raise TypeError(f"ctx.{method}() takes a name first, which is a str, not {type(name).__name__}")
    name.encode()  # This refuses a lone surrogate, which could not be recorded.


def _check_function(method: str, name: object, function: object) -> None:
    """Raise unless a step was given a name and a function. A common mistake is to pass the function's result."""
    _check_name(method, name)
    if not callable(function):
        raise TypeError(
            f"ctx.{method}({name!r}) takes a function and then its arguments, not a {type(function).__name__}. "
            f"Write ctx.{method}({name!r}, function, argument), without calling the function."
        )


def _check_timeout(method: str, timeout: object) -> None:
    if timeout is not None:
        _check_seconds(f"The timeout of ctx.{method}()", timeout)


def _check_seconds(what: str, seconds: object) -> None:
    """Raise unless it is a number. It may be below 0, as the time until some moment is once that has passed."""
    if not isinstance(seconds, int | float) or math.isnan(seconds):
        raise TypeError(f"{what} must be a number of seconds, not {seconds!r}")


class _Headers(Mapping[str, str]):
    """A read-only view of headers, whose names may be given in any letter case."""

    def __init__(self, lowercase: dict[str, str]) -> None:
        self._values = lowercase

    def __getitem__(self, name: str) -> str:
        return self._values[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)


class Extensions(Set[str]):
    """`ctx.extensions`: a read-only set of the extension URIs that the caller asked for."""

    def __init__(self, turn: TurnPort) -> None:
        self._turn = turn

    @property
    def requested(self) -> list[str]:
        """The URIs as a list, in the caller's order."""
        return list(self._turn.request.extensions)

    def activate(self, uri: str) -> bool:
        """Tell the caller that an extension is in use, in the response's `A2A-Extensions` header.

        For a stream, call it before the handler's first `await` or `yield`.

        Args:
            uri: The extension's URI.

        Returns:
            Whether the caller asked for it. If not, the call has no effect.
        """
        if uri not in self:
            return False
        if uri not in self._turn.activated:
            self._turn.activated.append(uri)
        return True

    def __contains__(self, uri: object) -> bool:
        return uri in self._turn.request.extensions

    def __iter__(self) -> Iterator[str]:
        return iter(self._turn.request.extensions)

    def __len__(self) -> int:
        return len(self._turn.request.extensions)

    @classmethod
    def _from_iterable(cls, items: Iterable[T]) -> set[T]:
        return set(items)  # `&` and `|` build their result with this, and it must be a plain set.
