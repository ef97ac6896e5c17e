"""What a handler knows about its turn."""

import math
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from .._protocol.content import Message, Part, data_in, files_in
from .._protocol.conversion import Content
from .._protocol.files import FileSource
from .._protocol.protojson import copied
from .._protocol.requests import SendMessageConfiguration
from .._protocol.tasks import Task
from .blocking import Blocking
from .port import Caller, ClientLayer, TurnPort

if TYPE_CHECKING:
    from .._client.content import Sendable
    from .._client.options import ChildOptions
    from .._client.reply import Reply
    from .agent import Agent

T = TypeVar("T")


class Context:
    """One turn's message, task and memory. Envoi makes it; a handler receives it.

    Everything read from it is the handler's own copy, so changing it changes nothing stored. The exceptions are
    `state`, which is there to be changed, and `resources`.

    `step`, `stream`, `ask`, `wait_for`, `sleep`, `call` and `inbox` are the durable calls. After a pause or a crash the
    handler is replayed from its top, and each of them gives the outcome that it had the first time.
    """

    def __init__(self, turn: TurnPort) -> None:
        self._turn = turn

    @cached_property
    def message(self) -> Message:
        """The message that began this run. It has no parts after `Server.resume` without a message."""
        return copied(self._turn.message)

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
        return self._turn.task.id

    @property
    def context_id(self) -> str:
        return self._turn.task.context_id

    @property
    def task(self) -> Task:
        """The task as it stands, with its history."""
        return copied(self._turn.task)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The request's metadata. The message has its own, in `message.metadata`."""
        return copied(self._turn.request.metadata)

    @cached_property
    def configuration(self) -> SendMessageConfiguration:
        return copied(self._turn.request.configuration) or SendMessageConfiguration()

    @property
    def headers(self) -> Mapping[str, str]:
        """The request's headers, in any letter case, less those that look like credentials."""
        return _Headers(self._turn.request.headers)

    @cached_property
    def caller(self) -> Caller:
        return self._turn.caller()

    @property
    def tenant(self) -> str:
        return self._turn.tenant

    @property
    def extensions(self) -> "_Extensions":
        """The set of extension URIs that the caller asked for, with `activate(uri)` to confirm one."""
        return _Extensions(self._turn)

    @property
    def state(self) -> dict[str, Any]:
        """JSON kept with the task. It is saved at a checkpoint and with the status that ends a turn."""
        return self._turn.state

    @state.setter
    def state(self, value: dict[str, Any]) -> None:
        self._turn.state = value

    @property
    def attempt(self) -> int:
        """1, or more when this turn is being run again after a crash or a restart."""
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
        """The tasks named in the message's `reference_task_ids`, leaving out those that cannot be found."""
        return await self._turn.related_tasks()

    async def conversation(self, *, limit: int | None = None) -> list[Task]:
        """The earlier tasks of this context, oldest first.

        Args:
            limit: Read only so many of the most recent. Without it, each turn of a long chat reads all before it.
        """
        if limit is not None and (not isinstance(limit, int) or limit < 0):
            raise ValueError(f"limit must be 0 or more, or None, not {limit!r}")
        return await self._turn.conversation(limit)

    async def messages(self, *, limit: int = 20) -> list[Message]:
        """The context's most recent messages and answers, oldest first, ready for a model.

        The first is a caller's, and the last is `message`. What the agent put out in one turn is one message. The
        output of a task that failed or was canceled is left out.

        Args:
            limit: How many there may be.
        """
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"limit must be 1 or more, not {limit!r}")
        return await self._turn.messages(limit)

    def read_file(
        self, part: Part, *, max_bytes: int | None = None, timeout: float | None = 3600.0
    ) -> AsyncGenerator[bytes, None]:
        """A file's bytes, a chunk at a time. Use it with `async for`. It raises FileError.

        Args:
            part: An inline file, one that this server keeps for the caller, or the URL of one elsewhere. A private
                address is fetched only if the server's `allow_files_from` has it.
            max_bytes: Refuse a larger file. For another server's, it is by default the server's `max_file_bytes`.
            timeout: How many seconds another server may be waited for in all.
        """
        if not isinstance(part, Part) or part.kind not in ("raw", "url"):
            raise TypeError("ctx.read_file() takes a Part with `raw` or `url`, such as one of ctx.files")
        _check_timeout("read_file", timeout)
        return self._turn.read_file(part, max_bytes, timeout)

    async def save_file(self, source: FileSource, *, name: str = "", media_type: str = "") -> Part:
        """Store a file where the server's `files` says, and return a Part with its URL. It raises FileError.

        The file is kept for as long as the task, if that names it: in its output, its state or a step's result.

        Args:
            source: A path (as any `str` is), bytes, an open file, or an async or plain iterator of bytes.
            name: By default it is the path's.
            media_type: By default it is guessed from the name.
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
        """Call an async or plain function once, and commit its result before returning it.

        If its last try fails, this raises StepError, or the function's own A2AError, or TimeoutError.

        Args:
            name: With the number of its occurrence, it tells this step from the others.
            function: It is given `args`, and may not make durable calls itself.
            retries: How often to try again. The pause doubles from 0.1 seconds to 30.
            timeout: How many seconds each try may take.
            type: What the result is read back as. By default it is the function's return annotation, or else JSON.
        """
        _check_function("step", name, function)
        if not isinstance(retries, int) or retries < 0:
            raise ValueError(f"retries of ctx.step({name!r}) must be 0 or more, not {retries!r}")
        _check_timeout("step", timeout)
        return self._turn.durable.step(name, function, args, retries, timeout, type)

    def stream(self, name: str, function: Callable[..., Any], *args: Any) -> AsyncGenerator[Any, None]:
        """A step whose function gives an async or plain iterator. Use it with `async for`.

        Items flow at once, and are recorded together at the end. A stream that a crash cuts off starts again.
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
        """Make the task wait for input, and return the caller's answer. One that does not fit is told why.

        Args:
            question: Text, parts or a Message.
            type: `str`, `bool`, a number, an enum or `Literal`, a dataclass, msgspec or Pydantic class, or `Message`
                for the answer as it is. Callers get its JSON Schema.
            timeout: After so many seconds, raise TimeoutError.
        """
        _check_timeout("ask", timeout)
        return self._turn.durable.ask(question, type, timeout)

    @overload
    def wait_for(self, name: str, type: type[T], *, timeout: float | None = None) -> Coroutine[Any, Any, T]: ...

    @overload
    def wait_for(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Coroutine[Any, Any, Any]: ...

    def wait_for(self, name: str, type: Any = Any, *, timeout: float | None = None) -> Coroutine[Any, Any, Any]:
        """Wait for `Server.signal`, and return its value. The task stays working.

        Args:
            name: The signal's. Those of one name are read in order, however early they came.
            type: What the value is read as. One that does not fit raises StepError.
            timeout: After so many seconds, raise TimeoutError.
        """
        _check_name("wait_for", name)
        _check_timeout("wait_for", timeout)
        return self._turn.durable.wait_for(name, type, timeout)

    def sleep(self, seconds: float, *, name: str = "") -> Coroutine[Any, Any, None]:
        """Wait, by the store's clock and across restarts. The task stays working.

        Args:
            seconds: How long. It counts from the first time that the call is made.
            name: Tells it from the others, which matters for one that a deploy adds before another.
        """
        _check_name("sleep", name)
        _check_seconds("The seconds of ctx.sleep()", seconds)
        return self._turn.durable.sleep(seconds, name)

    def call(
        self, remote: "Agent", *content: "Sendable", name: str | None = None, **options: Unpack["ChildOptions"]
    ) -> Coroutine[Any, Any, "Reply"]:
        """Send to another agent once, and return its Reply, which may be a question.

        If this task ends or is canceled while the child's is unfinished, that is canceled.

        Args:
            remote: A RemoteAgent, or an Agent, which is then served beside this one on the same store.
            content: As for `Client.send`.
            name: Tells this call from the others, as a step's does. By default it is the agent's.
            **options: As for `Client.send`. `task_id` answers a child's question. After `timeout` seconds, the child's
                task is canceled and TimeoutError is raised.
        """
        if name is not None:
            _check_name("call", name)
        _check_timeout("call", options.get("timeout"))
        return ClientLayer.call(self, remote, content, name, options)

    def inbox(self) -> Coroutine[Any, Any, list[Message]]:
        """The messages that have come for this task since the last call, without waiting. It needs `inbox=True`."""
        return self._turn.durable.inbox()

    @property
    def sync(self) -> Blocking:
        """The awaited methods without `await`, for plain handlers: `ctx.sync.step(...)`."""
        return Blocking(self)


def _check_name(method: str, name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"ctx.{method}() takes a name first, which is a str, not {type(name).__name__}")
    name.encode()  # This refuses a lone surrogate, which could not be recorded.


def _check_function(method: str, name: object, function: object) -> None:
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
    """They may be below 0, as the time until some moment is once that has passed."""
    if not isinstance(seconds, int | float) or math.isnan(seconds):
        raise TypeError(f"{what} must be a number of seconds, not {seconds!r}")


class _Headers(Mapping[str, str]):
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


class _Extensions(Set[str]):
    def __init__(self, turn: TurnPort) -> None:
        self._turn = turn

    @property
    def requested(self) -> list[str]:
        """The URIs, in the caller's order."""
        return list(self._turn.request.extensions)

    def activate(self, uri: str) -> bool:
        """Tell the caller that an extension is in use. False, and no effect, if it was not asked for."""
        if uri in self and uri not in self._turn.activated:
            self._turn.activated.append(uri)
        return uri in self

    def __contains__(self, uri: object) -> bool:
        return uri in self._turn.request.extensions

    def __iter__(self) -> Iterator[str]:
        return iter(self._turn.request.extensions)

    def __len__(self) -> int:
        return len(self._turn.request.extensions)

    @classmethod
    def _from_iterable(cls, items: Iterable[T]) -> set[T]:
        return set(items)  # what `&` and `|` return
