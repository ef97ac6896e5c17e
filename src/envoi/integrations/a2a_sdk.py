"""An AgentExecutor that was written for a2a-sdk 1.x, on Envoi's engine. It needs the `a2a-sdk` extra."""

import contextlib
from typing import Any, TypeVar

import msgspec

from .. import _extras
from .._agents.agent import Agent
from .._agents.context import Context
from .._agents.executor import AgentExecutor, TaskUpdater
from .._logs import logger
from .._protocol import protojson
from .._protocol.cards import AgentCard
from .._protocol.content import Artifact, Message, Part
from .._protocol.errors import error_for
from .._protocol.requests import SendMessageRequest
from .._protocol.tasks import TaskState, TaskStatus

_extras.require("a2a-sdk")

from a2a import types as sdk
from a2a.auth.user import User
from a2a.server import agent_execution
from a2a.server.context import ServerCallContext
from a2a.server.events import Event, EventQueue
from a2a.utils.errors import JSON_RPC_ERROR_CODE_MAP, A2AError, UnsupportedOperationError
from google.protobuf.json_format import MessageToDict, ParseDict

__all__ = ["from_executor"]

T = TypeVar("T")

_INTERNAL_ERROR_CODE = -32603


def from_executor(
    executor: agent_execution.AgentExecutor, card: sdk.AgentCard | AgentCard, *, retries: int = 0
) -> Agent:
    """Make an Agent that runs an executor of a2a-sdk unchanged.

    Args:
        executor: The executor. Its task completes when `execute` returns, so it must leave no work in the background.
        card: The agent's card, as a2a-sdk's class or Envoi's. The addresses and signatures on one of a2a-sdk's give way
            to the server's own.
        retries: As for an Agent. A rerun calls `execute` again from its start.
    """
    if not isinstance(card, AgentCard):
        card = msgspec.structs.replace(_from_sdk(card, AgentCard), supported_interfaces=[], signatures=[])
    return Agent(_Adapter(executor), card, retries=retries, direct_replies=True)


class _Adapter(AgentExecutor):
    """An executor of Envoi's that calls one of a2a-sdk's.

    When a turn ends with a question, its status is kept in `ctx.state["paused"]`, which is a stored format.
    """

    def __init__(self, executor: agent_execution.AgentExecutor) -> None:
        self._executor = executor

    async def execute(self, ctx: Context, updater: TaskUpdater) -> None:
        request = SendMessageRequest(message=ctx.message, configuration=ctx.configuration, metadata=ctx.metadata)
        context = _request_context(ctx, _to_sdk(request, sdk.SendMessageRequest()))
        if "paused" in ctx.state:
            # An executor knows an answer by its task's status, so the task is given the question's status back.
            task = _to_sdk(ctx.task, sdk.Task())
            task.status.CopyFrom(ParseDict(ctx.state["paused"], sdk.TaskStatus()))
            context.current_task = task
        for related in await ctx.related_tasks():
            context.attach_related_task(_to_sdk(related, sdk.Task()))
        queue = _Queue(ctx, updater)
        try:
            await self._executor.execute(context, queue)
            await queue.close_turn()
        except A2AError as error:
            code = JSON_RPC_ERROR_CODE_MAP.get(type(error), _INTERNAL_ERROR_CODE)
            raise error_for(code, error.message, error.data) from error

    async def cancel(self, ctx: Context, updater: TaskUpdater) -> None:
        context = _request_context(ctx, None)
        context.current_task = _to_sdk(ctx.task, sdk.Task())
        # These errors are the usual ways to say that there is nothing to clean up.
        with contextlib.suppress(UnsupportedOperationError, NotImplementedError):
            await self._executor.cancel(context, _Queue(ctx, updater))


class _Queue(EventQueue):
    """The executor's event queue. It queues nothing, and applies each event to the task at once."""

    def __init__(self, ctx: Context, updater: TaskUpdater) -> None:
        self._ctx = ctx
        self._updater = updater
        self._repeated_question: sdk.TaskStatus | None = None

    async def close_turn(self) -> None:
        """Ask the question again if the executor's last event has only repeated it.

        An answer's turn often opens with the task as it was, so that counts as asking only if nothing follows.
        """
        if self._repeated_question is not None and not self._ctx._turn.ended:
            await self._set_status(self._repeated_question)

    async def enqueue_event(self, event: Event) -> None:
        self._repeated_question = None
        if self._ctx._turn.ended:
            if self._ctx._turn.task.status.state.is_interrupted:
                logger.warning("Task %s waits for its caller, so an event was dropped", self._ctx.task_id)
            return
        if isinstance(event, sdk.Message):
            await self._updater.reply(_from_sdk(event, Message))
        elif isinstance(event, sdk.TaskArtifactUpdateEvent):
            await self._add_artifact(event.artifact, append=event.append, last_chunk=event.last_chunk)
        elif isinstance(event, sdk.TaskStatusUpdateEvent):
            await self._set_status(event.status)
        else:
            await self._apply_task(event)

    async def _apply_task(self, task: sdk.Task) -> None:
        if MessageToDict(task.status) == self._ctx.state.get("paused"):
            self._repeated_question = task.status
            return
        for artifact in task.artifacts:
            await self._add_artifact(artifact, append=False, last_chunk=False)
        await self._set_status(task.status)

    async def _add_artifact(self, sdk_artifact: sdk.Artifact, *, append: bool, last_chunk: bool) -> None:
        artifact = _from_sdk(sdk_artifact, Artifact)
        if not artifact.parts:  # Executors close a stream with a chunk that has no parts.
            artifact.parts = [Part(text="")]
        self._ctx._turn.add_artifact(artifact, append=append, last_chunk=last_chunk)
        await self._ctx._turn.pace()

    async def _set_status(self, sdk_status: sdk.TaskStatus) -> None:
        if sdk_status.state in (sdk.TaskState.TASK_STATE_UNSPECIFIED, sdk.TaskState.TASK_STATE_SUBMITTED):
            await self._updater.update_status(TaskState.WORKING)
            return
        status = _from_sdk(sdk_status, TaskStatus)
        if status.state.is_interrupted:
            self._ctx.state["paused"] = MessageToDict(sdk_status)
        message = status.message if status.message and status.message.parts else None
        await self._updater.update_status(status.state, message)


class _User(User):
    """Envoi's caller as a user of a2a-sdk."""

    def __init__(self, name: str) -> None:
        self._name = name

    @property
    def is_authenticated(self) -> bool:
        return bool(self._name)

    @property
    def user_name(self) -> str:
        return self._name


def _request_context(ctx: Context, request: sdk.SendMessageRequest | None) -> agent_execution.RequestContext:
    call = ServerCallContext(
        state={"headers": dict(ctx.headers)},
        user=_User(ctx.caller.id),
        tenant=ctx.tenant,
        requested_extensions=set(ctx.extensions),
    )
    return agent_execution.RequestContext(call, request, ctx.task_id, ctx.context_id)


def _from_sdk(message: Any, kind: type[T]) -> T:
    """One of a2a-sdk's protobuf messages as Envoi's class."""
    return protojson.convert(MessageToDict(message), kind)


def _to_sdk(model: object, empty: Any) -> Any:
    """Fill an empty protobuf message of a2a-sdk from one of Envoi's objects, and return it."""
    return ParseDict(protojson.with_url_safe_files(msgspec.to_builtins(model)), empty)
