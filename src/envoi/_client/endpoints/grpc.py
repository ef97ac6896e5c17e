"""Calls over gRPC.

The messages go to grpcio as bytes, which `_wire.grpc` converts. Failures are raised as the same errors as over HTTP, so
that the rules for retries hold on every binding.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc

from ..._protocol.errors import (
    A2AError,
    HTTPError,
    InternalError,
    InvalidParamsError,
    InvalidResponseError,
    MethodNotFoundError,
    RequestTimeoutError,
    TransportError,
)
from ..._protocol.protojson import Model, encode
from ..._server.tls import TLS
from ..._wire.grpc import codec
from ..._wire.grpc.schema import SERVICE
from ..._wire.operations import EXACT_HEADER, Operation
from ..._wire.versions import V10
from ..connection import Connection, parse_retry_after
from ..invocation import Invocation, RequestContext, mark_unsent
from . import EventStream
from .stalls import StreamStalled, WatchedReader

# These are about the connection or about load, so they are raised as they would be over HTTP.
_HTTP_STATUSES = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "RESOURCE_EXHAUSTED": 429, "UNAVAILABLE": 503}
_ERRORS_WITHOUT_DETAILS: dict[str, type[A2AError]] = {
    "INVALID_ARGUMENT": InvalidParamsError,
    "UNIMPLEMENTED": MethodNotFoundError,
    "DEADLINE_EXCEEDED": RequestTimeoutError,
    "UNAVAILABLE": TransportError,
    "CANCELLED": TransportError,
}
_METADATA_BYTES = 4 * 1024 * 1024
_NAME = re.compile(r"[0-9a-z_.-]+")
_VALUE = re.compile(r"[ -~]*")

# This is grpcio's object for a call, and the first message of its answer.
_Started = tuple[Any, Any]


class GrpcEndpoint:
    """Implements `Endpoint`. It connects when it is first used."""

    def __init__(self, address: str, tls: TLS | None, connection: Connection) -> None:
        self._address = address
        self._tls = tls
        self._max_reply_bytes = min(connection.max_reply_bytes, codec.MAX_MESSAGE_BYTES)
        self._connection = connection
        self._channel: grpc.aio.Channel | None = None

    async def call(self, operation: Operation, request: Model, context: RequestContext) -> Any:
        async with self._calling(operation, request, context) as (_, data):
            return _decode(operation, data)

    async def events(self, operation: Operation, request: Model, context: RequestContext) -> EventStream:
        invocation = context.invocation
        async with self._calling(operation, request, context) as (call, data):
            invocation.has_exact_streams = invocation.is_envoi = EXACT_HEADER in await call.initial_metadata()
            with WatchedReader(invocation, shares_connection=True) as reader:
                while isinstance(data, bytes):
                    event = _decode(operation, data).event
                    if event and (yield event):
                        return
                    data = await reader.read(call.read())

    async def close(self) -> None:
        channel = self._channel
        self._channel = None
        if channel is not None:
            await channel.close()

    @contextlib.asynccontextmanager
    async def _calling(self, operation: Operation, request: Model, context: RequestContext) -> AsyncIterator[_Started]:
        """Start a call, translate the errors of the block, and cancel the call at its end."""
        invocation = context.invocation
        with invocation.translating_errors(self._address), contextlib.ExitStack() as calls:
            try:
                async with asyncio.timeout_at(invocation.deadline):
                    started = await self._start(operation, request, context, calls)
                yield started
            except grpc.aio.AioRpcError as error:
                raise self._error_for(error, invocation) from None
            except StreamStalled:
                self._channel = None  # Otherwise the call would go on over the same dead connection.
                raise
            except asyncio.CancelledError:
                # grpcio raises this too, when its channel is closed.
                task = asyncio.current_task()
                if task is not None and task.cancelling():
                    raise
                raise TransportError("The client was closed during the call", invocation.details()) from None

    async def _start(
        self, operation: Operation, request: Model, context: RequestContext, calls: contextlib.ExitStack
    ) -> _Started:
        """Make the call. If it is refused for its credentials, make it again as long as the user's auth has others."""
        data = codec.write(encode(request), operation.request)
        channel = await self._connect(context.invocation)
        start: Any = channel.unary_stream if operation.streams else channel.unary_unary
        async with contextlib.aclosing(self._connection.auth_headers(f"https://{self._address}/", context)) as tries:
            headers = await anext(tries)
            while True:
                metadata = tuple(({"a2a-version": V10} | headers).items())
                if not all(_NAME.fullmatch(name) and _VALUE.fullmatch(value) for name, value in metadata):
                    raise ValueError("gRPC takes only printable ASCII in a header")
                call = start(f"/{SERVICE}/{operation.name}")(data, metadata=metadata)
                if self._connection.watch_grpc is not None:
                    call = self._connection.watch_grpc(call, operation, metadata)
                calls.callback(call.cancel)
                try:
                    return call, await (call.read() if operation.streams else call)
                except grpc.aio.AioRpcError as error:
                    is_refused = error.code() is grpc.StatusCode.UNAUTHENTICATED
                    if not is_refused or (renewed := await anext(tries, None)) is None:
                        raise
                    headers = renewed

    async def _connect(self, invocation: Invocation) -> grpc.aio.Channel:
        """Return a channel that is ready.

        Connecting first tells a request that cannot have arrived from one that may.
        """
        # A channel that has failed would sit out its own backoff.
        if self._channel is None or self._channel.get_state() is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            self._channel = self._new_channel()
        channel = self._channel
        try:
            async with asyncio.timeout(invocation.options["connect_timeout"]):
                while (state := channel.get_state(try_to_connect=True)).name not in ("READY", "TRANSIENT_FAILURE"):
                    await channel.wait_for_state_change(state)
        except TimeoutError:
            raise invocation.connect_timeout_error(self._address) from None
        if state.name != "READY":
            how = "with" if self._tls else "without"
            raise mark_unsent(
                TransportError(f"Cannot connect to {self._address} over gRPC {how} TLS", invocation.details())
            )
        return channel

    def _new_channel(self) -> grpc.aio.Channel:
        options = [
            ("grpc.max_receive_message_length", self._max_reply_bytes),
            ("grpc.use_local_subchannel_pool", 1),
            # An error's details travel as metadata, of which gRPC by default takes only 8 KiB.
            ("grpc.max_metadata_size", _METADATA_BYTES),
            ("grpc.absolute_max_metadata_size", _METADATA_BYTES),
        ]
        target = f"dns:///{self._address}"  # Without the scheme, a card could name a Unix socket.
        if self._tls is None:
            return grpc.aio.insecure_channel(target, options)
        cert, key, ca = self._tls._pem()
        if ca is None and (trusted := os.environ.get("SSL_CERT_FILE")):  # httpx2 honours this variable too.
            ca = Path(trusted).read_bytes()
        return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(ca, key, cert), options)

    def _error_for(self, error: grpc.aio.AioRpcError, invocation: Invocation) -> A2AError:
        name = error.code().name
        message = error.details() or ""
        trailers = error.trailing_metadata() or grpc.aio.Metadata()
        status = trailers.get(codec.STATUS_KEY)
        reported = codec.read_error(message, status) if isinstance(status, bytes) else None
        description = f"gRPC {name} from {self._address}: {message}"
        # These are gRPC's own words, and may be about the limit of either side.
        if name == "RESOURCE_EXHAUSTED" and "larger than max" in message:
            if f"vs. {self._max_reply_bytes})" in message:
                return InvalidResponseError(
                    f"The answer is larger than {self._max_reply_bytes} bytes (max_reply_bytes)"
                )
            return HTTPError(description, status_code=413)
        if name == "RESOURCE_EXHAUSTED" and "metadata size exceeds" in message:  # A retry would not help.
            return HTTPError(description, status_code=431)
        if name in _HTTP_STATUSES and (reported or name not in _ERRORS_WITHOUT_DETAILS):
            details = reported.details if reported else None
            refusal = HTTPError(description, details, status_code=_HTTP_STATUSES[name])
            refusal._retry_after = parse_retry_after(str(trailers.get("retry-after") or ""))
            return refusal
        return reported or _ERRORS_WITHOUT_DETAILS.get(name, InternalError)(description, invocation.details())


def _decode(operation: Operation, data: bytes) -> Any:
    try:
        return codec.read(data, operation.response)
    except A2AError as error:
        raise InvalidResponseError(f"The answer to {operation.name} is not valid: {error}") from None
