"""The engine, as a handler's Context and TaskUpdater see it."""

import asyncio
from typing import Any, Protocol

import msgspec

from .._protocol.content import Artifact, Message
from .._protocol.requests import SendMessageConfiguration
from .._protocol.tasks import Task, TaskState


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


class Link(msgspec.Struct, kw_only=True, omit_defaults=True):
    """A remote task that does this one's work. It is canceled if ours ends first."""

    task_id: str
    turn: int  # the last of ours whose message it has
    exact: bool = False  # its agent's subscriptions miss and double nothing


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
    def attempt(self) -> int: ...

    @property
    def number(self) -> int:
        """Of the turn within its task, from 1."""

    def caller(self) -> Caller: ...

    def artifact(self, artifact_id: str) -> Artifact | None: ...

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
