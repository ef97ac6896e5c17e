"""Serving gRPC, on a port of its own.

The handlers take and return bytes, and `_wire.grpc` converts those. From `Dispatcher.perform` on, a call is the same as
one over HTTP.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc

from .._auth.schemes import Request
from .._engine.call import RequestInfo
from .._engine.feeds import Cursor
from .._protocol.protojson import encode, screen_json
from .._wire.grpc import codec
from .._wire.grpc.schema import SERVICE
from .._wire.operations import EXACT_HEADER, OPERATIONS, Operation
from .._wire.versions import V10, Negotiation, normalize_version
from .addresses import authority
from .cards import Cards
from .dispatch import Dispatcher
from .errors import error_headers, public_error
from .guard import Guard
from .options import RequestLimits
from .tls import TLS

_Context = grpc.aio.ServicerContext[bytes, bytes]

_DRAIN_SECONDS = 2
_PING_MILLISECONDS = 60_000
_CALLERS_PING_MILLISECONDS = 5_000
_METADATA_BYTES = 64 * 1024  # This is also the limit for the head of an HTTP request.
_UNTIL_CLOSED_SECONDS = 1e6


class GrpcListener:
    """Starts and stops as the HTTP `Listener` does."""

    def __init__(
        self, dispatcher: Dispatcher, guard: Guard, cards: Cards, limits: RequestLimits, tls: TLS | None
    ) -> None:
        self._dispatcher = dispatcher
        self._guard = guard
        self._cards = cards
        self._limits = limits
        self._tls = tls
        self._stopping: asyncio.Task[None] | None = None

    async def listen(self, host: str, port: int, own_url: str) -> None:
        """Start serving. `own_url` goes on the extended card, since grpcio does not say which name a caller used."""
        self._own_url = own_url
        options = {
            "grpc.max_receive_message_length": min(int(self._limits.max_body_bytes), codec.MAX_MESSAGE_BYTES),
            # Pings keep a proxy from dropping a silent stream.
            "grpc.keepalive_time_ms": _PING_MILLISECONDS,
            # By default gRPC hangs up on a caller that pings more than once in five minutes.
            "grpc.http2.min_ping_interval_without_data_ms": _CALLERS_PING_MILLISECONDS,
            "grpc.keepalive_permit_without_calls": 1,
            # By default it refuses some calls with over 8 KiB of metadata, which a token with many groups exceeds.
            "grpc.max_metadata_size": _METADATA_BYTES,
            "grpc.absolute_max_metadata_size": _METADATA_BYTES,
        }
        self._server = server = grpc.aio.server(options=list(options.items()))
        handlers = {name: self._handler_for(operation) for name, operation in OPERATIONS.items()}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        if self._tls is None:
            server.add_insecure_port(authority(host, port))
        else:
            cert, key, ca = self._tls._pem()
            assert cert is not None
            assert key is not None
            credentials = grpc.ssl_server_credentials([(key, cert)], ca, require_client_auth=ca is not None)
            server.add_secure_port(authority(host, port), credentials)
        await server.start()
        self._cards.grpc_port = port

    def stop_accepting(self) -> None:
        """Refuse new calls. Those that are open go on until `close`."""
        self._cards.grpc_port = None
        self._stopping = asyncio.ensure_future(self._server.stop(grace=_UNTIL_CLOSED_SECONDS))

    async def close(self) -> None:
        await self._server.stop(grace=_DRAIN_SECONDS)
        if self._stopping is not None:
            await self._stopping

    def _handler_for(self, operation: Operation) -> "grpc.RpcMethodHandler[bytes, Any]":
        if operation.streams:
            return grpc.unary_stream_rpc_method_handler(partial(self._stream, operation))
        return grpc.unary_unary_rpc_method_handler(partial(self._answer, operation))

    async def _answer(self, operation: Operation, data: bytes, context: _Context) -> bytes:
        async with _aborting_on_error(context):
            result = await self._perform(operation, data, context)
            assert isinstance(result, bytes)
            return codec.write_result(result, operation.response)

    async def _stream(self, operation: Operation, data: bytes, context: _Context) -> None:
        async with _aborting_on_error(context):
            cursor = await self._perform(operation, data, context)
            assert isinstance(cursor, Cursor)
            with contextlib.closing(cursor):
                while not cursor.done:
                    for event in await cursor.next():
                        await context.write(codec.write_result(event, operation.response))

    async def _perform(self, operation: Operation, data: bytes, context: _Context) -> bytes | Cursor:
        call = RequestInfo(_headers_of(context.invocation_metadata() or ()))
        try:
            if not self._guard.is_open:
                call.credentials = Request(call.headers, {})
                address, _, _port = context.peer().rpartition(":")
                call.caller = await self._guard.admit(call.credentials, address)
            Negotiation(normalize_version(call.headers.get("a2a-version", "")), (V10,)).check()
            request = codec.read(data, operation.request)
            screen_json(encode(request), self._limits.max_json_depth)
        except Exception as error:
            self._dispatcher.record_refusal(error)
            raise
        result = await self._dispatcher.perform(operation, request, call, lambda: self._own_url)
        metadata = [("a2a-extensions", ", ".join(call.activated))] if call.activated else []
        if isinstance(result, Cursor):
            with result.closed_on_error():
                await context.send_initial_metadata((*metadata, (EXACT_HEADER, "1")))
        elif metadata:
            await context.send_initial_metadata(tuple(metadata))
        return result


@contextlib.asynccontextmanager
async def _aborting_on_error(context: _Context) -> AsyncIterator[None]:
    try:
        yield
    except (grpc.aio.BaseError, asyncio.InvalidStateError):  # The caller has left.
        raise asyncio.CancelledError from None
    except Exception as error:
        public = public_error(error)
        code = grpc.StatusCode[public._grpc_status]
        message, status = codec.write_error(public, code.value[0])
        await context.abort(code, message, ((codec.STATUS_KEY, status), *error_headers(public)))


def _headers_of(metadata: Any) -> dict[str, str]:
    """Return a call's metadata as if it were HTTP headers. Binary entries are left out."""
    headers: dict[str, str] = {}
    for name, value in metadata:
        if isinstance(value, str):
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
