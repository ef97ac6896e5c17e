"""Calls over HTTP, on either of its bindings.

Real servers do not always answer as asked. A plain call may get a stream, and a streaming call may get JSON lines or
one array. All of those are read.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import httpx2
import msgspec

from ..._protocol import errors, protojson
from ..._protocol.cards import AgentInterface
from ..._protocol.errors import A2AError, InvalidResponseError, TransportError
from ..._protocol.protojson import Model
from ..._protocol.tasks import Event
from ..._wire.binding import ClientCodec, ErrorResponse, HttpRequest
from ..._wire.framing import BufferedDecoder, Document, data_of, decoder_for
from ..._wire.jsonrpc import JsonRpcClientCodec
from ..._wire.operations import EXACT_HEADER, JSONRPC, KEEP_ALIVE_HEADER, SEND, Operation
from ..._wire.rest import RestClientCodec
from ..._wire.versions import V10
from ..connection import Connection, http_error
from ..invocation import Invocation, RequestContext
from ..urls import append_to_url
from . import EventStream
from .stalls import WatchedReader

# These are about the connection or about load, whatever protocol error the body carries with them.
_TRANSPORT_STATUSES = frozenset({401, 403, 405, 407, 408, 413, 429, 502, 503, 504})
# How long to wait for the end of a stream after its last event, so that the connection can be used again.
_END_OF_BODY_SECONDS = 0.05


class HttpEndpoint:
    """Implements `Endpoint`."""

    def __init__(self, connection: Connection, interface: AgentInterface, stream_suffix: str) -> None:
        self._url = interface.url
        self._version = interface.protocol_version
        self._connection = connection
        is_jsonrpc = interface.protocol_binding == JSONRPC
        self._codec_class: type[ClientCodec] = JsonRpcClientCodec if is_jsonrpc else RestClientCodec
        self._base = httpx2.URL(interface.url)
        self._stream_suffix = "" if self._base.path.rstrip("/").endswith(stream_suffix) else stream_suffix

    async def call(self, operation: Operation, request: Model, context: RequestContext) -> Any:
        with context.invocation.translating_errors(self._url):
            codec = self._codec_class(self._version, operation)
            async with asyncio.timeout_at(context.invocation.deadline):
                response = await self._send(codec, operation, request, context)
                body = await self._read_body_or_raise(codec, response)
            if "event-stream" in response.headers.get("content-type", ""):
                return _decode_result_from_stream(codec, operation, body)
            return _decode(codec, operation, body)

    async def events(self, operation: Operation, request: Model, context: RequestContext) -> EventStream:
        invocation = context.invocation
        with invocation.translating_errors(self._url):
            codec = self._codec_class(self._version, operation)
            async with asyncio.timeout_at(invocation.deadline):
                response = await self._send(codec, operation, request, context)
                if not response.is_success:
                    await self._read_body_or_raise(codec, response)
            invocation.has_exact_streams = invocation.is_envoi = EXACT_HEADER in response.headers
            async with (
                contextlib.aclosing(response),
                contextlib.aclosing(self._documents(response, invocation)) as batches,
            ):
                wanted = True
                while wanted and (batch := await anext(batches, None)) is not None:
                    for document in batch:
                        event = _decode_event(codec, operation, document)
                        if event is not None and (yield event):
                            wanted = False
                            break
                with contextlib.suppress(TimeoutError, httpx2.HTTPError):
                    async with asyncio.timeout(_END_OF_BODY_SECONDS):
                        async for _ in batches:
                            pass

    async def close(self) -> None:
        """There is nothing to do, since the connections are the client's."""

    async def _send(
        self, codec: ClientCodec, operation: Operation, request: Model, context: RequestContext
    ) -> httpx2.Response:
        method, path, query, body = self._encode(codec, operation, request, context)
        url = self._base
        if not path and operation.streams:
            path = self._stream_suffix
        if path:
            url = append_to_url(url, path.encode(), str(httpx2.QueryParams(query)).encode())
        headers = {
            "accept": "text/event-stream" if operation.streams else "application/json",
            "a2a-version": self._version,
        }
        if self._version != V10 and "a2a-extensions" in context.headers:
            headers["x-a2a-extensions"] = context.headers["a2a-extensions"]
        response = await self._connection.open(method, url, body, headers, context)
        if response.status_code == 405 and self._codec_class is RestClientCodec and len(operation.http_methods) > 1:
            # Servers differ on whether a subscription is a POST or a GET.
            await response.aclose()
            (other,) = set(operation.http_methods) - {method}
            response = await self._connection.open(other, url, None, headers, context)
        return response

    def _encode(self, codec: ClientCodec, operation: Operation, request: Model, context: RequestContext) -> HttpRequest:
        return codec.write_request(request, context.invocation.metadata)

    async def _documents(
        self, response: httpx2.Response, invocation: Invocation
    ) -> AsyncGenerator[Sequence[Document], None]:
        """Yield the documents of a stream, as many at a time as have arrived."""
        media_type = response.headers.get("content-type", "").lower()
        chunks = response.aiter_bytes()
        decoder = None
        start = b""  # The first bytes are kept until they show how the stream is framed.
        with WatchedReader(invocation, _keep_alive_of(response)) as reader:
            while (chunk := await reader.read(anext(chunks, None))) is not None:
                if decoder is None:
                    self._connection.check_size(len(chunk.partition(b"\n")[0]))
                    chunk = start = start.lstrip() + chunk
                    if (decoder := decoder_for(media_type, start)) is None:
                        continue
                self._connection.check_size(len(decoder.buffer) + len(chunk.partition(b"\n")[0]))
                yield decoder.feed(chunk)
        if decoder is not None:
            yield decoder.finish()
        elif start.strip() and "event-stream" not in media_type:
            yield [start]

    async def _read_body_or_raise(self, codec: ClientCodec, response: httpx2.Response) -> bytes:
        """Return a successful response's body. Raise any other's protocol error or, failing that, an HTTPError."""
        body = await self._connection.read(response)
        if response.is_success:
            return body
        try:
            error = codec.read_error(protojson.parse(protojson.screen_json(body)), response.status_code)
        except A2AError:
            error = None
        if error is None or response.status_code in _TRANSPORT_STATUSES or error.code == response.status_code:
            raise http_error(response, body, error)
        raise error


def _keep_alive_of(response: httpx2.Response) -> float | None:
    with contextlib.suppress(KeyError, ValueError):
        return float(response.headers[KEEP_ALIVE_HEADER])
    return None


def _decode_result_from_stream(codec: ClientCodec, operation: Operation, body: bytes) -> Any:
    """Read a plain call's answer that came as events. The last one that is a whole result counts."""
    decoder = decoder_for("event-stream", body) or BufferedDecoder()
    for document in reversed([*decoder.feed(body), *decoder.finish()]):
        result = _decode(codec, operation, data_of(document))
        if operation is not SEND or result.task or result.message:
            return result
    return _decode(codec, operation, body)


def _decode_event(codec: ClientCodec, operation: Operation, document: Document) -> Event | None:
    """Return None for an event that is to be passed over."""
    event: Event | None = None
    try:
        event = _decode(codec, operation, data_of(document)).event
    except InvalidResponseError:
        if isinstance(document, bytes):
            raise
        if document.is_unfinished:
            raise TransportError("The stream was cut in the middle of an event") from None
    return event


def _decode(codec: ClientCodec, operation: Operation, document: bytes) -> Any:
    try:
        return codec.read_result(protojson.screen_json(document))
    except ErrorResponse as response:
        raise response.error from None
    except (A2AError, ValueError, msgspec.DecodeError) as error:
        start = errors.quoted(document[:200].decode(errors="replace"))
        raise InvalidResponseError(f"The answer to {operation.name} is not valid: {error}. It begins {start}") from None
