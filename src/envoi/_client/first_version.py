"""What a client must do for itself in A2A 0.1."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from msgspec.structs import replace

from .._protocol.cards import AgentInterface
from .._protocol.content import Message
from .._protocol.protojson import Model
from .._protocol.requests import GetTaskRequest, SendMessageRequest, SendMessageResponse
from .._protocol.tasks import Event, Task, TaskStatusUpdateEvent
from .._wire import operations as op
from .attempt import Attempt, Envelope
from .connection import Connection
from .http import HttpEndpoint


class FirstVersionEndpoint(HttpEndpoint):
    def __init__(self, connection: Connection, interface: AgentInterface, stream_suffix: str, *, streams: bool) -> None:
        super().__init__(connection, interface, stream_suffix)
        self._streams = streams

    async def call(self, operation: op.Operation, request: Model, envelope: Envelope) -> Any:
        request = _with_ids(request, envelope.attempt)
        wishes = request.configuration if isinstance(request, SendMessageRequest) else None
        if not (wishes and wishes.return_immediately and self._streams):
            return await super().call(operation, request, envelope)
        # A send always blocks here, but a stream can be left as soon as the task exists.
        async with contextlib.aclosing(super().events(op.STREAM, request, envelope)) as events:
            await anext(events, None)
        query = GetTaskRequest(id=envelope.attempt.task_id, history_length=wishes.history_length)
        return SendMessageResponse(task=await super().call(op.GET, query, envelope))

    async def events(self, operation: op.Operation, request: Model, envelope: Envelope) -> AsyncGenerator[Event, bool]:
        """A stream has no task in it, so a new task's first status stands for one."""
        opener = request.message if isinstance(request, SendMessageRequest) and not request.message.task_id else None
        request = _with_ids(request, envelope.attempt)
        async with contextlib.aclosing(super().events(operation, request, envelope)) as events:
            async for event in events:
                envelope.attempt.exact = False  # with no task to open it, a subscription cannot be compared
                if opener and isinstance(event, TaskStatusUpdateEvent):
                    history = [Message(role=opener.role, parts=opener.parts, metadata=opener.metadata)]
                    event = Task(id=event.task_id, context_id=event.context_id, status=event.status, history=history)
                opener = None
                if (yield event):
                    return


def _with_ids(request: Model, attempt: Attempt) -> Model:
    if not isinstance(request, SendMessageRequest):
        return request
    message = request.message
    if not message.task_id:
        message = replace(message, task_id=attempt.chosen_id, context_id=message.context_id or attempt.chosen_id)
    attempt.task_id = message.task_id
    return replace(request, message=message)
