"""Calls over HTTP, on either of its bindings."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import httpx2
import msgspec

from .._protocol import errors, protojson
from .._protocol.cards import AgentInterface
from .._protocol.errors import A2AError, HTTPError, InvalidResponseError
from .._protocol.protojson import Model
from .._protocol.tasks import Event
from .._wire import jsonrpc, rest
from .._wire.binding import ClientCodec, ErrorAnswer
from .._wire.operations import JSONRPC, Operation
from .._wire.versions import V10
from .attempt import CONNECT_SECONDS, Attempt, shown

_CONNECT_ONLY = httpx2.Timeout(None, connect=CONNECT_SECONDS)
# These speak of the connection or of load, whatever protocol error the body carries with them.
_HTTP_LEVEL = frozenset({401, 403, 405, 407, 408, 413, 429, 502, 503, 504})
_END_OF_BODY_SECONDS = 0.05


class Connection:
    def __init__(self, http: httpx2.AsyncClient, max_reply_bytes: int) -> None:
        self.http = http
        self.max_reply_bytes = max_reply_bytes

    async def open(
        self,
        verb: str,
        url: httpx2.URL,
        body: bytes | None,
        headers: dict[str, str],
        attempt: Attempt,
        *,
        follow: bool = False,
    ) -> httpx2.Response:
        """The response must be closed."""
        if body is not None:
            headers["content-type"] = "application/json"
        request = self.http.build_request(
            verb, url, content=body, headers=headers | attempt.headers, timeout=_CONNECT_ONLY
        )
        async with asyncio.timeout_at(attempt.deadline):
            response = await self.http.send(request, stream=True, follow_redirects=follow)
        if not response.is_closed:
            assert isinstance(response.stream, httpx2.AsyncByteStream)
            response.stream = _UntilDeadline(response.stream, attempt.deadline)
        return response

    async def read(self, response: httpx2.Response) -> bytes:
        chunks, size = [], 0
        async with contextlib.aclosing(response):
            async for chunk in response.aiter_bytes():
                chunks.append(chunk)
                size += len(chunk)
                if size > self.max_reply_bytes:
                    raise InvalidResponseError(
                        f"The answer is larger than {self.max_reply_bytes} bytes (max_reply_bytes)"
                    )
        return b"".join(chunks)


class HttpEndpoint:
    def __init__(self, connection: Connection, interface: AgentInterface) -> None:
        self._url = interface.url
        self._version = interface.protocol_version
        self._connection = connection
        self._codec: type[ClientCodec] = jsonrpc.Client if interface.protocol_binding == JSONRPC else rest.Client
        self._base = httpx2.URL(interface.url)

    async def call(self, operation: Operation, request: Model, attempt: Attempt) -> Any:
        with attempt.translating(self._url):
            codec = self._codec(self._version, operation)
            response = await self._open(codec, operation, request, attempt)
            return _read(codec, operation, await self._whole_answer(codec, response))

    async def events(self, operation: Operation, request: Model, attempt: Attempt) -> AsyncGenerator[Event, bool]:
        with attempt.translating(self._url):
            codec = self._codec(self._version, operation)
            async with contextlib.aclosing(await self._open(codec, operation, request, attempt)) as response:
                documents = self._documents(codec, response)
                async with contextlib.aclosing(documents):
                    async for document in documents:
                        event = _read(codec, operation, document).event
                        if event and (yield event):
                            break
                    with contextlib.suppress(TimeoutError, httpx2.HTTPError):
                        async with asyncio.timeout(_END_OF_BODY_SECONDS):
                            async for _ in documents:
                                pass

    async def close(self) -> None:
        pass  # the connections are the client's

    async def _open(
        self, codec: ClientCodec, operation: Operation, request: Model, attempt: Attempt
    ) -> httpx2.Response:
        verb, path, query, body = codec.write_request(request)
        url = self._base
        if path:
            own_path, _, own_query = url.raw_path.partition(b"?")
            queries = b"&".join(filter(None, [own_query, str(httpx2.QueryParams(query)).encode()]))
            url = url.copy_with(raw_path=own_path.rstrip(b"/") + path.encode() + (queries and b"?" + queries))
        headers = {
            "accept": "text/event-stream" if operation.streams else "application/json",
            "a2a-version": self._version,
        }
        if self._version != V10 and "a2a-extensions" in attempt.headers:
            headers["x-a2a-extensions"] = attempt.headers["a2a-extensions"]
        response = await self._connection.open(verb, url, body, dict(headers), attempt)
        if response.status_code == 405 and path and len(operation.verbs) > 1:
            await response.aclose()
            (other,) = set(operation.verbs) - {verb}
            response = await self._connection.open(other, url, None, headers, attempt)
        return response

    async def _documents(self, codec: ClientCodec, response: httpx2.Response) -> AsyncGenerator[bytes, None]:
        if response.is_success and "event-stream" in response.headers.get("content-type", "").lower():
            async for item in httpx2.EventSource(response, max_event_size=self._connection.max_reply_bytes):
                if item.data:
                    yield item.data.encode()
        else:
            for document in _split(await self._whole_answer(codec, response)):
                yield document

    async def _whole_answer(self, codec: ClientCodec, response: httpx2.Response) -> bytes:
        body = await self._connection.read(response)
        if response.is_success:
            return body
        try:
            error = codec.read_error(protojson.parse(protojson.screened(body)), response.status_code)
        except A2AError:
            error = None
        if error is None or response.status_code in _HTTP_LEVEL or error.code == response.status_code:
            raise http_error(response, body, error)
        raise error


def _split(body: bytes) -> list[bytes]:
    """A stream that was answered all at once, by one result or by an array of them."""
    with contextlib.suppress(msgspec.DecodeError):
        return [bytes(each) for each in msgspec.json.decode(protojson.screened(body), type=list[msgspec.Raw])]
    return [body]


def _read(codec: ClientCodec, operation: Operation, document: bytes) -> Any:
    try:
        return codec.read_result(protojson.screened(document))
    except ErrorAnswer as answer:
        raise answer.error from None
    except (A2AError, ValueError, msgspec.DecodeError) as error:
        start = errors.quoted(document[:200].decode(errors="replace"))
        raise InvalidResponseError(f"The answer to {operation.name} is not valid: {error}. It begins {start}") from None


def http_error(response: httpx2.Response, body: bytes, told: A2AError | None = None) -> HTTPError:
    text = body[:2000].decode(errors="replace")
    said = told.message if told else errors.quoted(text) if text.strip() else response.reason_phrase
    message = f"HTTP {response.status_code} from {shown(str(response.url))}: {said}"
    return HTTPError(message, told.details if told else {"body": text}, status_code=response.status_code)


class _UntilDeadline(httpx2.AsyncByteStream):
    """httpx2 can only limit silence, which keep-alives never let pass."""

    def __init__(self, stream: httpx2.AsyncByteStream, deadline: float | None) -> None:
        self._stream = stream
        self._deadline = deadline

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = aiter(self._stream)
        while True:
            async with asyncio.timeout_at(self._deadline):
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
