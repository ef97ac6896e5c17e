"""Writing an agent as a class, which calls a `TaskUpdater` where a function would yield."""

from abc import ABC, abstractmethod
from typing import Any

from .._protocol.content import Artifact, Message
from .._protocol.conversion import Content, as_message, as_parts
from .._protocol.tasks import TaskState
from .context import Context
from .port import TurnPort

# Python 3.11 is slow to look up a member of an enum, and nearly every turn has these two.
_WORKING = TaskState.WORKING
_COMPLETED = TaskState.COMPLETED


class TaskUpdater:
    """Changes the task of one turn. Envoi makes it, and passes it to `AgentExecutor.execute`.

    Wherever a method takes a message or parts, it takes any content: text, a `Part`, a `Path`, data such as a dict or a
    dataclass, or a list of parts.

    A terminal or interrupted status ends the turn, and an update after that raises RuntimeError. Updates made after a
    caller's cancel are dropped.
    """

    __slots__ = ("_turn",)

    def __init__(self, turn: TurnPort) -> None:
        self._turn = turn

    async def update_status(self, state: TaskState, message: Content | Message | None = None) -> None:
        """Set the task's status. `start_work`, `complete` and the like are short for this.

        Args:
            state: `WORKING`, or a terminal or interrupted state, which ends the turn.
            message: What to tell the caller with it.

        Raises:
            ValueError: The state is one that a handler cannot set, such as `SUBMITTED`.
            RuntimeError: The handler has ended its turn already.
        """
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
        """Add an artifact to the task, or replace or extend one that it has.

        Args:
            parts: The content.
            artifact_id: An artifact with this id is replaced or, with `append`, extended. By default Envoi makes up a
                new id.
            name: A name for people to read.
            description: What the artifact holds.
            metadata: Any JSON to keep with the artifact.
            append: Add the parts to the end of the artifact. Without an id, that is the artifact which this turn
                touched last.
            last_chunk: Tell readers that the artifact is now whole.

        Returns:
            The artifact's id.

        Raises:
            RuntimeError: The handler has ended its turn already.
        """
        artifact_id = artifact_id or ""
        append = bool(append)
        last_chunk = bool(last_chunk)
        # Nearly every chunk of a stream is plain text, which needs no Artifact to be built and checked.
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
        """Complete the task with a message or, for an agent with `direct_replies`, answer without a task.

        Args:
            message: The answer. It goes out without a task only if it is the task's first update.
        """
        self._turn.reply(as_message(message))
        await self._turn.pace()

    async def start_work(self, message: Content | Message | None = None) -> None:
        """Say that the task is working. It is from the start, so this is only of use for a progress note.

        Args:
            message: The progress note.
        """
        await self.update_status(_WORKING, message)

    async def requires_input(self, message: Content | Message | None = None) -> None:
        """End the turn and have the task wait for input. The caller's answer starts the next turn.

        Args:
            message: The question.
        """
        await self.update_status(TaskState.INPUT_REQUIRED, message)

    async def requires_auth(self, message: Content | Message | None = None) -> None:
        """End the turn and have the task wait for authorization. A message or `Server.resume` starts the next turn.

        Args:
            message: What the caller has to do, such as the address to sign in at.
        """
        await self.update_status(TaskState.AUTH_REQUIRED, message)

    async def complete(self, message: Content | Message | None = None) -> None:
        """End the task as completed.

        Args:
            message: A closing message for the caller.
        """
        await self.update_status(_COMPLETED, message)

    async def fail(self, message: Content | Message | None = None) -> None:
        """End the task as failed.

        Args:
            message: Why it has failed. The caller sees this.
        """
        await self.update_status(TaskState.FAILED, message)

    async def reject(self, message: Content | Message | None = None) -> None:
        """End the task as rejected: the agent will not do it.

        Args:
            message: Why not. The caller sees this.
        """
        await self.update_status(TaskState.REJECTED, message)

    async def cancel(self, message: Content | Message | None = None) -> None:
        """End the task as canceled, from the agent's side. No cancel hook is called.

        Args:
            message: Why. The caller sees this.
        """
        await self.update_status(TaskState.CANCELED, message)


class AgentExecutor(ABC):
    """The base of an agent that is written as a class, and makes calls where a function would yield.

    Implement `execute`, and serve an instance as `Agent(executor, card=...)`. That one instance runs all tasks, so keep
    what belongs to a task in `ctx.state`.

    Example:
        ```python
        import asyncio

        import envoi


        class Greeter(envoi.AgentExecutor):
            async def execute(self, ctx: envoi.Context, updater: envoi.TaskUpdater) -> None:
                await updater.start_work("Thinking")
                await updater.add_artifact(f"Hello, {ctx.text}", name="greeting")
                await updater.complete()


        greeter = envoi.Agent(Greeter(), card=envoi.AgentCard(name="Greeter"))


        async def main():
            async with envoi.Client(greeter) as client:
                print((await client.send("world")).text)  # prints: Hello, world


        asyncio.run(main())
        ```
    """

    @abstractmethod
    async def execute(self, ctx: Context, updater: TaskUpdater) -> None:
        """Run one turn of a task. Returning without a final status completes the task, and raising fails it.

        Args:
            ctx: The turn's message, task and state, and the durable calls.
            updater: Takes the output and the statuses. Pass a result to it, since returning one is an error.
        """

    async def cancel(self, ctx: Context, updater: TaskUpdater) -> None:  # noqa: B027 (the hook is optional)
        """Clean up after a caller has canceled a task. By default it does nothing.

        Args:
            ctx: The task's Context, with its `state`. It cannot make durable calls.
            updater: It drops every update, since the task is already canceled.
        """
