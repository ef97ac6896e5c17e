"""The Wire tab's record of a call over gRPC. Its messages are shown as JSON."""

import contextlib
from collections.abc import Awaitable, Generator, Iterable
from typing import Any

import grpc

from .._protocol.errors import A2AError
from .._protocol.protojson import encode
from .._wire.grpc import codec
from .._wire.operations import Operation
from .exchanges import Exchange, Headers


class RecordedCall:
    """Stands for a `grpc.aio` call, as far as the client uses one."""

    def __init__(self, call: Any, operation: Operation, exchange: Exchange) -> None:
        self._call = call
        self._operation = operation
        self._exchange = exchange

    def __await__(self) -> Generator[Any, None, Any]:
        return self._recorded(self._call).__await__()

    def read(self) -> Awaitable[Any]:
        """A stream's next message."""
        return self._recorded(self._call.read())

    def initial_metadata(self) -> Any:
        """The answer's headers."""
        return self._call.initial_metadata()

    def cancel(self) -> None:
        """Close the record too, since the client ends every call with this."""
        self._exchange.is_open = False
        self._call.cancel()

    async def _recorded(self, answer: Awaitable[Any]) -> Any:
        exchange = self._exchange
        try:
            data = await answer
        except grpc.aio.AioRpcError as error:
            exchange.status = error.code().name
            exchange.error = error.details() or exchange.status
            exchange.response_headers = _as_text(
                [*(error.initial_metadata() or ()), *(error.trailing_metadata() or ())]
            )
            raise
        if not exchange.status:
            exchange.response_headers = _as_text(await self.initial_metadata())
            exchange.status = "OK"
        if isinstance(data, bytes):
            exchange.size += len(data)
            with contextlib.suppress(A2AError):  # The client says what is wrong with it.
                exchange.add(encode(codec.read(data, self._operation.response)))
        return data


def _as_text(metadata: Iterable[tuple[str, str | bytes]]) -> Headers:
    return [(name, value if isinstance(value, str) else f"({len(value)} bytes)") for name, value in metadata]
