"""Calling an agent that Agno serves.

Its card has the address of its streaming call, and each other method has a path of its own beside that. Its stream has
the answer as a row of messages, and ends with a whole task after the final status.
"""

import contextlib
from collections import OrderedDict
from typing import Any

import httpx2
from msgspec.structs import replace

from ..._protocol import protojson
from ..._protocol.cards import AgentInterface
from ..._protocol.content import Artifact, Message, Part
from ..._protocol.errors import UnsupportedOperationError
from ..._protocol.protojson import Model
from ..._protocol.requests import SendMessageResponse
from ..._protocol.tasks import ENDS_TURN, Event, Task, TaskArtifactUpdateEvent, TaskState, TaskStatusUpdateEvent
from ..._wire import operations as op
from ..._wire.binding import ClientCodec, HttpRequest
from ..._wire.versions import V03
from ..connection import Connection
from ..invocation import RequestContext
from . import EventStream
from .http import HttpEndpoint

_PATHS = {op.SEND: "/message:send", op.STREAM: "/message:stream", op.GET: "/tasks:get", op.CANCEL: "/tasks:cancel"}
_ARTIFACT_ID = "answer"
_REMEMBERED_TASKS = 10_000


def is_agno(interface: AgentInterface) -> bool:
    """Whether an interface looks like Agno's: JSON-RPC of 0.3, at the path of a streaming call."""
    is_older_rpc = (interface.protocol_binding, interface.protocol_version) == (op.JSONRPC, V03)
    return is_older_rpc and httpx2.URL(interface.url).path.endswith(f"/v1{_PATHS[op.STREAM]}")


class AgnoEndpoint(HttpEndpoint):
    def __init__(self, connection: Connection, interface: AgentInterface) -> None:
        super().__init__(connection, replace(interface, url=interface.url.replace(_PATHS[op.STREAM], "", 1)), "")
        self._contexts: OrderedDict[str, str] = OrderedDict()  # Agno finds a task only together with its context's id.

    async def call(self, operation: op.Operation, request: Model, context: RequestContext) -> Any:
        result = await super().call(operation, request, context)
        task = result.task if isinstance(result, SendMessageResponse) else None
        if task is not None:
            self._remember(task.id, task.context_id)
        return result

    async def events(self, operation: op.Operation, request: Model, context: RequestContext) -> EventStream:
        async with contextlib.aclosing(super().events(operation, request, context)) as events:
            async for event in events:
                if isinstance(event, TaskStatusUpdateEvent):
                    self._remember(event.task_id, event.context_id)
                    if event.status.state in ENDS_TURN:
                        continue  # The task that follows says it too, and has the final text.
                if (yield _as_artifact(event)):
                    return

    def _encode(
        self, codec: ClientCodec, operation: op.Operation, request: Any, context: RequestContext
    ) -> HttpRequest:
        if operation not in _PATHS:
            raise UnsupportedOperationError(f"Agno has no {operation.name}")
        encoded = super()._encode(codec, operation, request, context)._replace(path=_PATHS[operation])
        if operation in op.SENDS or request.id not in self._contexts:
            return encoded
        call = protojson.parse(encoded.body or b"")
        call["params"]["contextId"] = self._contexts[request.id]
        return encoded._replace(body=protojson.encode(call))

    def _remember(self, task_id: str, context_id: str) -> None:
        self._contexts[task_id] = context_id
        if len(self._contexts) > _REMEMBERED_TASKS:
            self._contexts.popitem(last=False)


def _as_artifact(event: Event) -> Event:
    """Turn the messages in which Agno streams its answer into one artifact."""
    if isinstance(event, Message) and (event.metadata or {}).get("agno_content_category") == "content":
        chunk = Artifact(artifact_id=_ARTIFACT_ID, parts=event.parts)
        return TaskArtifactUpdateEvent(task_id=event.task_id, context_id=event.context_id, artifact=chunk, append=True)
    if isinstance(event, Task) and event.status.state is TaskState.COMPLETED and event.history:
        answer = Artifact(artifact_id=_ARTIFACT_ID, parts=event.history[-1].parts or [Part(text="")])
        return replace(event, artifacts=[answer, *event.artifacts])
    return event
