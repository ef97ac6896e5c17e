"""Calls over gRPC."""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path
from typing import Any

import grpc

from .._protocol.errors import (
    A2AError,
    HTTPError,
    InternalError,
    InvalidParamsError,
    InvalidResponseError,
    MethodNotFoundError,
    RequestTimeoutError,
    TransportError,
)
from .._protocol.protojson import Model, encode
from .._protocol.tasks import Event
from .._server.tls import TLS
from .._wire.grpc import codec
from .._wire.grpc.schema import SERVICE
from .._wire.operations import EXACT_HEADER, Operation
from .._wire.versions import V10
from .attempt import Attempt, Envelope, unsent
from .connection import Connection, seconds_in
from .silence import Reader, WentSilent

# These speak of the connection or of load, so they are raised as they would be over HTTP.
_HTTP_LEVEL = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "RESOURCE_EXHAUSTED": 429, "UNAVAILABLE": 503}
_UNEXPLAINED: dict[str, type[A2AError]] = {
    "INVALID_ARGUMENT": InvalidParamsError,
    "UNIMPLEMENTED": MethodNotFoundError,
    "DEADLINE_EXCEEDED": RequestTimeoutError,
    "UNAVAILABLE": TransportError,
    "CANCELLED": TransportError,
}
_METADATA_BYTES = 4 * 1024 * 1024
_NAME, _VALUE = re.compile(r"[0-9a-z_.-]+"), re.compile(r"[ -~]*")

_Started = tuple[Any, Any]  # a call, and the first message of its answer


class GrpcEndpoint:
    def __init__(self, address: str, tls: TLS | None, connection: Connection) -> None:
        self._address = address
        self._tls = tls
        self._max_reply_bytes = min(connection.max_reply_bytes, 2**31 - 1)
        self._connection = connection
        self._channel: grpc.aio.Channel | None = None

    async def call(self, operation: Operation, request: Model, envelope: Envelope) -> Any:
        async with self._calling(operation, request, envelope) as (_, data):
            return _read(operation, data)

    async def events(self, operation: Operation, request: Model, envelope: Envelope) -> AsyncGenerator[Event, bool]:
        attempt = envelope.attempt
        async with self._calling(operation, request, envelope) as (call, data):
            attempt.exact = attempt.is_envoi = EXACT_HEADER in await call.initial_metadata()
            with Reader(attempt, shares_connection=True) as reader:
                while isinstance(data, bytes):
                    event = _read(operation, data).event
                    if event and (yield event):
                        return
                    data = await reader.read(call.read())

    async def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel is not None:
            await channel.close()

    @contextlib.asynccontextmanager
    async def _calling(self, operation: Operation, request: Model, envelope: Envelope) -> AsyncIterator[_Started]:
        attempt = envelope.attempt
        with attempt.translating(self._address), contextlib.ExitStack() as calls:
            try:
                async with asyncio.timeout_at(attempt.deadline):
                    started = await self._start(operation, request, envelope, calls)
                yield started
            except grpc.aio.AioRpcError as error:
                raise self._error_for(error, attempt) from None
            except WentSilent:
                self._channel = None  # or the call would go on over the same dead connection
                raise
            except asyncio.CancelledError:
                task = asyncio.current_task()
                if task is not None and task.cancelling():
                    raise
                raise TransportError("The client was closed during the call", attempt.details()) from None

    async def _start(
        self, operation: Operation, request: Model, envelope: Envelope, calls: contextlib.ExitStack
    ) -> _Started:
        """A call that is refused for its credentials is made again if the user's auth then has others."""
        data = codec.write(encode(request), operation.request)
        channel = await self._connected(envelope.attempt)
        start: Any = channel.unary_stream if operation.streams else channel.unary_unary
        async with contextlib.aclosing(self._connection.with_auth(f"https://{self._address}/", envelope)) as tries:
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

    async def _connected(self, attempt: Attempt) -> grpc.aio.Channel:
        """Connecting apart from calling tells a request that cannot have arrived from one that may have."""
        # A channel that has failed would sit out its own backoff.
        if self._channel is None or self._channel.get_state() is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
            self._channel = self._new_channel()
        channel = self._channel
        try:
            async with asyncio.timeout(attempt.options["connect_timeout"]):
                while (state := channel.get_state(try_to_connect=True)).name not in ("READY", "TRANSIENT_FAILURE"):
                    await channel.wait_for_state_change(state)
        except TimeoutError:
            raise attempt.no_connection(self._address) from None
        if state.name != "READY":
            how = "with" if self._tls else "without"
            raise unsent(TransportError(f"Cannot connect to {self._address} over gRPC {how} TLS", attempt.details()))
        return channel

    def _new_channel(self) -> grpc.aio.Channel:
        options = [
            ("grpc.max_receive_message_length", self._max_reply_bytes),
            ("grpc.use_local_subchannel_pool", 1),
            # An error's details travel as metadata, of which gRPC by default takes only 8 KiB.
            ("grpc.max_metadata_size", _METADATA_BYTES),
            ("grpc.absolute_max_metadata_size", _METADATA_BYTES),
        ]
        target = f"dns:///{self._address}"  # or a card could name a Unix socket
        if self._tls is None:
            return grpc.aio.insecure_channel(target, options)
        cert, key, ca = self._tls._pem()
        if ca is None and (trusted := os.environ.get("SSL_CERT_FILE")):  # as over HTTP
            ca = Path(trusted).read_bytes()
        return grpc.aio.secure_channel(target, grpc.ssl_channel_credentials(ca, key, cert), options)

    def _error_for(self, error: grpc.aio.AioRpcError, attempt: Attempt) -> A2AError:
        name, message = error.code().name, error.details() or ""
        trailers = error.trailing_metadata() or grpc.aio.Metadata()
        status = trailers.get(codec.STATUS_KEY)
        told = codec.read_error(message, status) if isinstance(status, bytes) else None
        said = f"gRPC {name} from {self._address}: {message}"
        if name == "RESOURCE_EXHAUSTED" and "larger than max" in message:  # gRPC's own words, from either side
            if f"vs. {self._max_reply_bytes})" in message:
                return InvalidResponseError(
                    f"The answer is larger than {self._max_reply_bytes} bytes (max_reply_bytes)"
                )
            return HTTPError(said, status_code=413)
        if name == "RESOURCE_EXHAUSTED" and "metadata size exceeds" in message:  # which no later try would change
            return HTTPError(said, status_code=431)
        if name in _HTTP_LEVEL and (told or name not in _UNEXPLAINED):
            refusal = HTTPError(said, told and told.details, status_code=_HTTP_LEVEL[name])
            refusal._retry_after = seconds_in(str(trailers.get("retry-after") or ""))
            return refusal
        return told or _UNEXPLAINED.get(name, InternalError)(said, attempt.details())


def _read(operation: Operation, data: bytes) -> Any:
    try:
        return codec.read(data, operation.response)
    except A2AError as error:
        raise InvalidResponseError(f"The answer to {operation.name} is not valid: {error}") from None
