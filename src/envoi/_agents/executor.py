"""Writing an agent as a class."""

from abc import ABC, abstractmethod
from typing import Any

from .._protocol.content import Artifact, Message
from .._protocol.conversion import Content, as_message, as_parts
from .._protocol.tasks import TaskState
from .context import Context
from .port import TurnPort

# Python 3.11 is slow to look up a member of an enum, and nearly every turn has these two.
_WORKING, _COMPLETED = TaskState.WORKING, TaskState.COMPLETED


class TaskUpdater:
    """Changes the task of one turn. Any Content is accepted wherever a message or parts are.

    A terminal or interrupted status ends the turn, and an update after that raises RuntimeError. Updates made
    after a caller's cancel are dropped.
    """

    __slots__ = ("_turn",)

    def __init__(self, turn: TurnPort) -> None:
        self._turn = turn

    async def update_status(self, state: TaskState, message: Content | Message | None = None) -> None:
        self._turn.set_status(state, None if message is None else as_message(message))
        await self._turn.pace()

    async def add_artifact(
        self,
        parts: Content,
        *,
        artifact_id: str | None = None,
        name: str | None = None,
        description: str | None = None,
        metadata: dict[str, Any] | None = None,
        append: bool = False,
        last_chunk: bool = False,
    ) -> str:
        """Add an artifact, replace the one with this id or, with `append`, extend it. Returns its id.

        `append` without an id extends the artifact that this turn touched last.
        """
        artifact_id, append, last_chunk = artifact_id or "", bool(append), bool(last_chunk)
        if type(parts) is str and type(artifact_id) is str and not (name or description) and metadata is None:
            artifact_id = self._turn.add_plain(parts, artifact_id, append=append, last_chunk=last_chunk)
        else:
            artifact = Artifact(
                artifact_id=artifact_id,
                name=name or "",
                description=description or "",
                parts=as_parts(parts, from_path=self._turn.inline),
                metadata=metadata,
            )
            artifact_id = self._turn.add_artifact(artifact, append=append, last_chunk=last_chunk)
        await self._turn.pace()
        return artifact_id

    async def reply(self, message: Content | Message) -> None:
        """Complete the task with this message or, for an agent with `direct_replies`, answer without a task."""
        self._turn.reply(as_message(message))
        await self._turn.pace()

    async def start_work(self, message: Content | Message | None = None) -> None:
        await self.update_status(_WORKING, message)

    async def requires_input(self, message: Content | Message | None = None) -> None:
        await self.update_status(TaskState.INPUT_REQUIRED, message)

    async def requires_auth(self, message: Content | Message | None = None) -> None:
        await self.update_status(TaskState.AUTH_REQUIRED, message)

    async def complete(self, message: Content | Message | None = None) -> None:
        await self.update_status(_COMPLETED, message)

    async def fail(self, message: Content | Message | None = None) -> None:
        await self.update_status(TaskState.FAILED, message)

    async def reject(self, message: Content | Message | None = None) -> None:
        await self.update_status(TaskState.REJECTED, message)

    async def cancel(self, message: Content | Message | None = None) -> None:
        await self.update_status(TaskState.CANCELED, message)


class AgentExecutor(ABC):
    """An agent that makes calls where a function would yield. Serve it as `Agent(executor, card=...)`."""

    @abstractmethod
    async def execute(self, ctx: Context, updater: TaskUpdater) -> None:
        """Run one turn. Returning without a final status completes the task; raising fails it."""

    async def cancel(self, ctx: Context, updater: TaskUpdater) -> None:  # noqa: B027 (the hook is optional)
        """Clean up after a caller's cancel. The task is already canceled, so updates are dropped."""
