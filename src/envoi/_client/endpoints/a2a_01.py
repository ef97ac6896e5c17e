"""What a client must do for itself in A2A 0.1: choose ids, send without waiting, and make up a stream's task."""

import contextlib
from typing import Any

from msgspec.structs import replace

from ..._protocol.cards import AgentInterface
from ..._protocol.content import Message
from ..._protocol.protojson import Model
from ..._protocol.requests import GetTaskRequest, SendMessageRequest, SendMessageResponse
from ..._protocol.tasks import Task, TaskStatusUpdateEvent
from ..._wire import operations as op
from ..connection import Connection
from ..invocation import Invocation, RequestContext
from . import EventStream
from .http import HttpEndpoint


class A2A01Endpoint(HttpEndpoint):
    def __init__(self, connection: Connection, interface: AgentInterface, stream_suffix: str, *, streams: bool) -> None:
        super().__init__(connection, interface, stream_suffix)
        self._streams = streams

    async def call(self, operation: op.Operation, request: Model, context: RequestContext) -> Any:
        request = _with_ids(request, context.invocation)
        configuration = request.configuration if isinstance(request, SendMessageRequest) else None
        if not (configuration and configuration.return_immediately and self._streams):
            return await super().call(operation, request, context)
        # A send always blocks here, but a stream can be left as soon as the task exists.
        async with contextlib.aclosing(super().events(op.STREAM, request, context)) as events:
            await anext(events, None)
        query = GetTaskRequest(id=context.invocation.task_id, history_length=configuration.history_length)
        return SendMessageResponse(task=await super().call(op.GET, query, context))

    async def events(self, operation: op.Operation, request: Model, context: RequestContext) -> EventStream:
        """A stream has no task in it, so a new task's first status stands for one."""
        first_message = None
        if isinstance(request, SendMessageRequest) and not request.message.task_id:
            first_message = request.message
        request = _with_ids(request, context.invocation)
        async with contextlib.aclosing(super().events(operation, request, context)) as events:
            async for event in events:
                # A subscription does not open with the task, so it could not be compared with what was shown.
                context.invocation.has_exact_streams = False
                if first_message and isinstance(event, TaskStatusUpdateEvent):
                    history = [
                        Message(role=first_message.role, parts=first_message.parts, metadata=first_message.metadata)
                    ]
                    event = Task(id=event.task_id, context_id=event.context_id, status=event.status, history=history)
                first_message = None
                if (yield event):
                    return


def _with_ids(request: Model, invocation: Invocation) -> Model:
    """Give a send for a new task its ids, and note the task's."""
    if not isinstance(request, SendMessageRequest):
        return request
    message = request.message
    if not message.task_id:
        message = replace(
            message, task_id=invocation.new_task_id, context_id=message.context_id or invocation.new_task_id
        )
    invocation.task_id = message.task_id
    return replace(request, message=message)
