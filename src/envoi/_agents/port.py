"""The engine, as a handler's Context and TaskUpdater see it.

The engine is a layer above this package, so it cannot be imported here. `TurnPort` and `DurablePort` say what is needed
of it. `_engine/attempt.py` implements the first, and `_engine/durable/port.py` the second.

`Caller`, `TurnRequest` and `Link` are stored with a task, so their fields are part of the stored format.
"""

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
    """Who sent a message. The server's `auth` makes it, and a handler gets it as `ctx.caller`.

    Attributes:
        id: Identifies the caller, who sees only the tasks that were made under it. An anonymous caller's is empty.
        scopes: What the caller may do. A skill's `scopes` are checked against these.
        claims: Whatever else `auth` knows of the caller, such as the claims of a JWT.
        token: The credential that the caller sent. A handler gets it only from a server with `pass_token`.
    """

    id: str = ""
    scopes: list[str] = []
    claims: dict[str, Any] = {}
    token: str = ""

    def __repr__(self) -> str:
        return f"Caller(id={self.id!r}, scopes={self.scopes!r})"  # Logs must not get the token.


class TurnRequest(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What came with a turn's message. It is stored, so that the turn looks the same in any process."""

    caller: Caller  # Its token, if it has one, is sealed.
    headers: dict[str, str] = {}
    extensions: list[str] = []
    metadata: dict[str, Any] = {}
    configuration: SendMessageConfiguration | None = None
    base_url: str = ""  # The server as the caller reached it, for the addresses of files. It is empty without `files`.


class Link(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A remote task that does this one's work, or a part of it. It is canceled if ours ends first."""

    task_id: str  # For a call it is empty until the agent has answered.
    turn: int  # The last of our turns whose message the remote task has been given.
    exact: bool = False  # The remote agent's subscriptions neither miss nor repeat an event.
    # The rest is for `ctx.call`.
    agent: str = ""  # A RemoteAgent's name or address, or the name of an Agent.
    is_local: bool = False  # It is an Agent, which is served beside ours.
    context_id: str = ""


# The task on whose behalf a request to another agent is being made.
acting_for: "ContextVar[Context | None]" = ContextVar("envoi.acting_for", default=None)


class ClientHooks:
    """How a handler calls other agents. The client's layer, which is above this one, sets these when it is imported."""

    call: ClassVar[Callable[..., Coroutine[Any, Any, Any]]]
    cancel_links: ClassVar[Callable[..., Awaitable[None]]]


class DurablePort(Protocol):
    """The engine's durable calls, which `Context` describes.

    Each call has its identity as soon as it is made, before it is awaited.
    """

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
    """One turn in the engine. A member with no description here is described by its namesake in `Context`."""

    loop: asyncio.AbstractEventLoop
    task: Task
    message: Message
    request: TurnRequest
    state: dict[str, Any]
    activated: list[str]  # The extensions that the handler has confirmed.
    links: dict[str, Link]
    cancelled: bool  # A caller has canceled the task.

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
        """The number of the turn within its task, from 1."""

    @property
    def durable(self) -> DurablePort:
        """The durable calls."""

    def caller(self) -> Caller: ...

    def first_message(self) -> Message:
        """The task's first message, which has the arguments of its skill."""

    def artifact(self, artifact_id: str) -> Artifact | None:
        """The task's artifact with this id, if it has one."""

    def inline(self, path: os.PathLike[str]) -> Part:
        """A part with the file's bytes. One that the task has no room for is refused before it is read."""

    def add_text(self, text: str, *, last: bool) -> None:
        """Extend the turn's text artifact. `last` closes it."""

    def add_plain(self, text: str, artifact_id: str, *, append: bool, last_chunk: bool) -> str:
        """As `add_artifact` for one text part and nothing else, which needs no checked copy."""

    def add_artifact(self, artifact: Artifact, *, append: bool, last_chunk: bool, draft: bool = False) -> str:
        """Add, replace or extend an artifact, and return its id.

        A `draft` may still be replaced, so webhooks wait for its last chunk and then get the whole artifact.
        """

    def set_status(self, state: TaskState, message: Message | None) -> None:
        """See `TaskUpdater.update_status`."""

    def reply(self, message: Message) -> None:
        """See `TaskUpdater.reply`."""

    async def pace(self) -> None:
        """Hold back a handler that is ahead of the store. Await it after each update."""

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
