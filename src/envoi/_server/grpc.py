"""Serving gRPC, on a port of its own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc

from .._auth.schemes import Request
from .._engine.call import Call
from .._engine.feeds import Cursor
from .._protocol.protojson import encode, screened
from .._wire.grpc import codec
from .._wire.grpc.schema import SERVICE
from .._wire.operations import EXACT_HEADER, OPERATIONS, Operation
from .._wire.versions import V10, Negotiation, family
from .addresses import authority
from .cards import Cards
from .dispatch import Dispatcher
from .errors import advice, presentable
from .guard import Guard
from .limits import Limits
from .tls import TLS

_Context = grpc.aio.ServicerContext[bytes, bytes]

_LAST_BYTES_SECONDS = 2
_PING_MILLISECONDS = 60_000
_CALLERS_PING_MILLISECONDS = 5_000
_METADATA_BYTES = 64 * 1024  # as for the head of an HTTP request


class GrpcListener:
    def __init__(self, dispatcher: Dispatcher, guard: Guard, cards: Cards, limits: Limits, tls: TLS | None) -> None:
        self._dispatcher = dispatcher
        self._guard = guard
        self._cards = cards
        self._limits = limits
        self._tls = tls
        self._stopping: asyncio.Task[None] | None = None

    async def listen(self, host: str, port: int, own_url: str) -> None:
        """`own_url` is for the extended card: grpcio does not say which name a caller used."""
        self._own_url = own_url
        options = {
            "grpc.max_receive_message_length": min(int(self._limits.max_body_bytes), 2**31 - 1),
            "grpc.keepalive_time_ms": _PING_MILLISECONDS,  # so that a proxy does not drop a silent stream
            # By default gRPC hangs up on a caller that pings more than once in five minutes.
            "grpc.http2.min_ping_interval_without_data_ms": _CALLERS_PING_MILLISECONDS,
            "grpc.keepalive_permit_without_calls": 1,
            # By default it refuses some calls with over 8 KiB of metadata, which a token with many groups exceeds.
            "grpc.max_metadata_size": _METADATA_BYTES,
            "grpc.absolute_max_metadata_size": _METADATA_BYTES,
        }
        self._server = server = grpc.aio.server(options=list(options.items()))
        handlers: dict[str, grpc.RpcMethodHandler[bytes, Any]] = {
            name: grpc.unary_stream_rpc_method_handler(partial(self._stream, operation))
            if operation.streams
            else grpc.unary_unary_rpc_method_handler(partial(self._answer, operation))
            for name, operation in OPERATIONS.items()
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])
        if self._tls is None:
            server.add_insecure_port(authority(host, port))
        else:
            cert, key, ca = self._tls._pem()
            assert cert is not None
            assert key is not None
            server.add_secure_port(
                authority(host, port), grpc.ssl_server_credentials([(key, cert)], ca, ca is not None)
            )
        await server.start()
        self._cards.grpc_port = port

    def stop_accepting(self) -> None:
        self._cards.grpc_port = None
        self._stopping = asyncio.ensure_future(self._server.stop(grace=1e6))  # `close` cuts this short

    async def close(self) -> None:
        await self._server.stop(grace=_LAST_BYTES_SECONDS)
        if self._stopping is not None:
            await self._stopping

    async def _answer(self, operation: Operation, data: bytes, context: _Context) -> bytes:
        async with _aborting(context):
            result = await self._perform(operation, data, context)
            assert isinstance(result, bytes)
            return codec.write_result(result, operation.response)

    async def _stream(self, operation: Operation, data: bytes, context: _Context) -> None:
        async with _aborting(context):
            cursor = await self._perform(operation, data, context)
            assert isinstance(cursor, Cursor)
            with contextlib.closing(cursor):
                while not cursor.done:
                    for event in await cursor.next():
                        await context.write(codec.write_result(event, operation.response))

    async def _perform(self, operation: Operation, data: bytes, context: _Context) -> bytes | Cursor:
        call = Call(_headers(context.invocation_metadata() or ()))
        try:
            if not self._guard.is_open:
                call.credentials = Request(call.headers, {})
                call.caller = await self._guard.admit(call.credentials, context.peer().rpartition(":")[0])
            Negotiation(family(call.headers.get("a2a-version", "")), (V10,)).check()
            request = codec.read(data, operation.request)
            screened(encode(request), self._limits.max_json_depth)
        except Exception as error:
            self._dispatcher.refused(error)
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
async def _aborting(context: _Context) -> AsyncIterator[None]:
    try:
        yield
    except (grpc.aio.BaseError, asyncio.InvalidStateError):  # the caller has left
        raise asyncio.CancelledError from None
    except Exception as error:
        told = presentable(error)
        code = grpc.StatusCode[told._grpc_status]
        message, status = codec.write_error(told, code.value[0])
        await context.abort(code, message, ((codec.STATUS_KEY, status), *advice(told)))


def _headers(metadata: Any) -> dict[str, str]:
    headers: dict[str, str] = {}
    for name, value in metadata:
        if isinstance(value, str):
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
