"""Several turns with one agent."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING, Unpack

from .._protocol.errors import A2AError, TaskNotFoundError
from .._protocol.tasks import ENDS_TURN, Task, TaskStatus
from .messages import Sendable
from .options import SendOptions, only_call_options
from .reply import Reply, Update

if TYPE_CHECKING:
    from .client import Client


class Conversation:
    """Sends messages in one context, and carries the ids from turn to turn. `Client.conversation` makes one.

    A message answers the last task if that has asked something, and otherwise starts a new task.
    """

    def __init__(self, client: "Client", context_id: str, task_id: str) -> None:
        self._client = client
        self._context_id = context_id
        self._last = Reply()
        self._may_be_outdated = bool(task_id)
        if task_id:
            self._last._apply(Task(id=task_id, status=TaskStatus.input_required()))

    @property
    def context_id(self) -> str:
        """The context's id. It is empty until the agent has given one."""
        return self._context_id

    @property
    def task_id(self) -> str:
        """The id of the task that waits for an answer, or the empty string."""
        task = self._last.task
        return task.id if task and task.status.state.is_interrupted else ""

    def save(self) -> dict[str, str]:
        """Return a small dict of JSON, from which any process can go on: `client.conversation(**saved)`."""
        task = self._last.task
        return {
            "context_id": self._context_id,
            "task_id": task.id if task and not task.status.state.is_terminal else "",
        }

    async def send(self, *content: Sendable, wait: bool = True, **options: Unpack[SendOptions]) -> Reply:
        """Send the next message, and return the outcome of its turn.

        Args:
            *content: Text, data, paths of files and Parts, or one Message.
            wait: With False, return as soon as the task exists.
            **options: See `SendOptions`.
        """
        await self._refresh(options)
        with self._noting_errors():
            reply = await self._client.send(
                *content, task_id=self.task_id, context_id=self._context_id, wait=wait, **options
            )
        self._remember(reply)
        return reply

    async def stream(self, *content: Sendable, **options: Unpack[SendOptions]) -> AsyncGenerator[Update, None]:
        """Send the next message, and yield each event until its turn ends.

        Args:
            *content: Text, data, paths of files and Parts, or one Message.
            **options: See `SendOptions`.
        """
        await self._refresh(options)
        updates = self._client.stream(*content, task_id=self.task_id, context_id=self._context_id, **options)
        with self._noting_errors():
            async with contextlib.aclosing(updates):
                async for update in updates:
                    if update.reply is not self._last:
                        self._remember(update.reply)
                    yield update

    def _remember(self, reply: Reply) -> None:
        self._last = reply
        answer = reply.task or reply.message
        if answer is not None and answer.context_id:
            self._context_id = answer.context_id

    async def _refresh(self, options: SendOptions) -> None:
        """Get the last task again if need be. One that was left running may have asked since, or have ended."""
        last = self._last
        if last.task and (self._may_be_outdated or last._old_question or last.state not in ENDS_TURN):
            latest = Reply()
            with contextlib.suppress(TaskNotFoundError):
                latest._apply(await self._client.get_task(last.task.id, history_length=0, **only_call_options(options)))
            self._remember(latest)
        self._may_be_outdated = False

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        """After a call has failed, its task is looked at before the next. The error may be all that names a new one."""
        try:
            yield
        except BaseException as error:
            self._may_be_outdated = True
            if isinstance(error, A2AError) and not self.task_id:
                match error.details:
                    case {"taskId": str(task_id)}:
                        self._last = Reply()
                        self._last._apply(Task(id=task_id, status=TaskStatus.working()))
            raise
