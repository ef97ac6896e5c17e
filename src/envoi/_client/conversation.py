"""Several turns with one agent."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING, Any, Unpack

from .._protocol.errors import A2AError, TaskNotFoundError
from .._protocol.tasks import ENDS_TURN, Task, TaskStatus
from .content import Sendable
from .options import CallOptions, SendOptions
from .reply import Reply, Update

if TYPE_CHECKING:
    from .client import Client


class Conversation:
    """Sends in one context. A message answers the last task if that asked something, and else starts a new one."""

    def __init__(self, client: "Client", context_id: str, task_id: str) -> None:
        self._client = client
        self._context_id = context_id
        self._last = Reply()
        self._in_doubt = bool(task_id)
        if task_id:
            self._last._take(Task(id=task_id, status=TaskStatus.input_required()))

    @property
    def context_id(self) -> str:
        """Empty until the agent has given one."""
        return self._context_id

    @property
    def task_id(self) -> str:
        """The task that waits for an answer, or the empty string."""
        task = self._last.task
        return task.id if task and task.status.state.is_interrupted else ""

    def save(self) -> dict[str, str]:
        """JSON from which any process can go on: `client.conversation(**saved)`."""
        task = self._last.task
        return {
            "context_id": self._context_id,
            "task_id": task.id if task and not task.status.state.is_terminal else "",
        }

    async def send(self, *content: Sendable, wait: bool = True, **options: Unpack[SendOptions]) -> Reply:
        await self._catch_up(options)
        with self._doubting_after_an_error():
            reply = await self._client.send(
                *content, task_id=self.task_id, context_id=self._context_id, wait=wait, **options
            )
        self._note(reply)
        return reply

    async def stream(self, *content: Sendable, **options: Unpack[SendOptions]) -> AsyncGenerator[Update, None]:
        await self._catch_up(options)
        updates = self._client.stream(*content, task_id=self.task_id, context_id=self._context_id, **options)
        with self._doubting_after_an_error():
            async with contextlib.aclosing(updates):
                async for update in updates:
                    if update.reply is not self._last:
                        self._note(update.reply)
                    yield update

    def _note(self, reply: Reply) -> None:
        self._last = reply
        carrier = reply.task or reply.message
        self._context_id = (carrier and carrier.context_id) or self._context_id

    async def _catch_up(self, options: SendOptions) -> None:
        """A task that was left running may have asked something since, and a call that failed may have ended it."""
        last = self._last
        if last.task and (self._in_doubt or last._stale or last.state not in ENDS_TURN):
            shared: Any = {name: value for name, value in options.items() if name in CallOptions.__annotations__}
            latest = Reply()
            with contextlib.suppress(TaskNotFoundError):
                latest._take(await self._client.get_task(last.task.id, history_length=0, **shared))
            self._note(latest)
        self._in_doubt = False

    @contextlib.contextmanager
    def _doubting_after_an_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._in_doubt = True
            match error.details if isinstance(error, A2AError) and not self.task_id else None:
                case {"taskId": str(task_id)}:
                    self._last = Reply()
                    self._last._take(Task(id=task_id, status=TaskStatus.working()))
            raise
