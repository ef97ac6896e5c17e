"""One class for each way to reach an agent: HTTP, gRPC, and two kinds of HTTP server that need more than a codec."""

from collections.abc import AsyncGenerator
from typing import Any, Protocol

from ..._protocol.protojson import Model
from ..._protocol.tasks import Event
from ..._wire.operations import Operation
from ..invocation import RequestContext

# After the last event that it wants, a reader sends True into the generator. That lets the endpoint read the end of the
# response, so that its connection can be used again. Closing the generator drops the connection.
EventStream = AsyncGenerator[Event, bool]


class Endpoint(Protocol):
    """Sends single requests to one interface of a card. It repeats none, and raises each failure as an A2AError."""

    async def call(self, operation: Operation, request: Model, context: RequestContext) -> Any:
        """Make a request that has one response, and return that."""

    def events(self, operation: Operation, request: Model, context: RequestContext) -> EventStream:
        """Make a streaming request, and yield its events."""

    async def close(self) -> None:
        """Release the connections that belong to this endpoint alone."""
