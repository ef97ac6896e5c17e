"""The engine, as a handler's Context and TaskUpdater see it."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import msgspec

from .._protocol.content import Artifact, Message, Part
from .._protocol.conversion import Content
from .._protocol.files import FileSource
from .._protocol.requests import SendMessageConfiguration
from .._protocol.tasks import Task, TaskState

if TYPE_CHECKING:
    from .context import Context


class Caller(msgspec.Struct, kw_only=True, frozen=True, omit_defaults=True):
    """Who sent a message. An anonymous caller has an empty `id`, and `token` is empty without `pass_token`."""

    id: str = ""
    scopes: list[str] = []
    claims: dict[str, Any] = {}
    token: str = ""

    def __repr__(self) -> str:
        return f"Caller(id={self.id!r}, scopes={self.scopes!r})"  # logs must not get the token


class TurnRequest(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What came with a turn's message. It is stored, so that the turn looks the same in any process."""

    caller: Caller  # its token, if it has one, is sealed
    headers: dict[str, str] = {}
    extensions: list[str] = []
    metadata: dict[str, Any] = {}
    configuration: SendMessageConfiguration | None = None
    base_url: str = ""  # The server as the caller reached it, for the addresses of files. Only with `files`.


class Link(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A remote task that does this one's work, or a part of it. It is canceled if ours ends first."""

    task_id: str  # For a call it is empty until the agent has answered.
    turn: int  # the last of ours whose message it has
    exact: bool = False  # its agent's subscriptions miss and double nothing
    # The rest is for `ctx.call`.
    agent: str = ""  # A RemoteAgent's name or address, or the name of an Agent.
    is_local: bool = False  # It is an Agent, which is served beside ours.
    context_id: str = ""


# The task on whose behalf a request to another agent is being made.
acting_for: "ContextVar[Context | None]" = ContextVar("envoi.acting_for", default=None)


class ClientLayer:
    """Any handler may call other agents. The client's layer, which is above this one, fills in how that is done."""

    call: ClassVar[Callable[..., Coroutine[Any, Any, Any]]]
    cancel_links: ClassVar[Callable[..., Awaitable[None]]]


class DurablePort(Protocol):
    """`Context` describes these. Each has its identity as soon as it is made, before it is awaited."""

    def step(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        retries: int,
        timeout: float | None,
        annotation: Any,
    ) -> Coroutine[Any, Any, Any]: ...

    def stream(self, name: str, function: Callable[..., Any], args: Sequence[Any]) -> AsyncGenerator[Any, None]: ...

    def ask(self, question: Content | Message, annotation: Any, timeout: float | None) -> Coroutine[Any, Any, Any]: ...

    def wait_for(self, name: str, annotation: Any, timeout: float | None) -> Coroutine[Any, Any, Any]: ...

    def sleep(self, seconds: float, name: str) -> Coroutine[Any, Any, None]: ...

    def inbox(self) -> Coroutine[Any, Any, list[Message]]: ...


class TurnPort(Protocol):
    loop: asyncio.AbstractEventLoop
    task: Task
    message: Message
    request: TurnRequest
    state: dict[str, Any]
    activated: list[str]
    links: dict[str, Link]
    cancelled: bool

    @property
    def ended(self) -> bool:
        """Whether the handler no longer speaks for the task."""

    @property
    def tenant(self) -> str: ...

    @property
    def skill(self) -> str: ...

    @property
    def resources(self) -> Any: ...

    @property
    def attempt(self) -> int: ...

    @property
    def number(self) -> int:
        """Of the turn within its task, from 1."""

    @property
    def durable(self) -> DurablePort: ...

    def caller(self) -> Caller: ...

    def first_message(self) -> Message: ...

    def artifact(self, artifact_id: str) -> Artifact | None: ...

    def inline(self, path: os.PathLike[str]) -> Part:
        """A part with the file's bytes. One that the task has no room for is refused before it is read."""

    def add_text(self, text: str, *, last: bool) -> None: ...

    def add_plain(self, text: str, artifact_id: str, *, append: bool, last_chunk: bool) -> str:
        """As `add_artifact` for one text part and nothing else, which needs no checked copy."""

    def add_artifact(self, artifact: Artifact, *, append: bool, last_chunk: bool, draft: bool = False) -> str:
        """A `draft` may still be replaced, so webhooks wait for its last chunk and then get the whole artifact."""

    def set_status(self, state: TaskState, message: Message | None) -> None: ...

    def reply(self, message: Message) -> None: ...

    async def pace(self) -> None:
        """Called after each update, to hold back a handler that is ahead of the store."""

    async def checkpoint(self) -> None: ...

    async def save_links(self) -> None:
        """Commit `links`, and leave the checkpoint where it is."""

    async def related_tasks(self) -> list[Task]: ...

    async def conversation(self, limit: int | None) -> list[Task]: ...

    async def messages(self, limit: int) -> list[Message]: ...

    def read_file(self, part: Part, max_bytes: int | None, timeout: float | None) -> AsyncGenerator[bytes, None]: ...

    async def save_file(self, source: FileSource, name: str, media_type: str) -> Part: ...

    async def step_results(self, task_id: str, name: str) -> list[msgspec.Raw]:
        """The recorded results of the steps of this name, in one of the tasks that `conversation` has given."""
