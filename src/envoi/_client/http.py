"""Making HTTP calls, and turning each way that they fail into its error class."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from typing import Any

import httpx2
import msgspec

from .._protocol import errors, protojson
from .._protocol.cards import AgentInterface
from .._protocol.errors import A2AError, HTTPError, InvalidResponseError, RequestTimeoutError, TransportError
from .._protocol.protojson import Model
from .._protocol.tasks import Event
from .._wire import jsonrpc, rest
from .._wire.binding import ClientCodec, ErrorAnswer
from .._wire.operations import VERSION, Operation

CODECS: dict[str, type[jsonrpc.Client | rest.Client]] = {jsonrpc.NAME: jsonrpc.Client, rest.NAME: rest.Client}

_CONNECT_ONLY = httpx2.Timeout(None, connect=10.0)
# These speak of the connection or of load, whatever protocol error the body carries with them.
_HTTP_LEVEL = frozenset({401, 403, 405, 407, 408, 413, 429, 502, 503, 504})
_END_OF_BODY_SECONDS = 0.05


class Attempt:
    """What holds for every request of one call by the user."""

    def __init__(self, headers: dict[str, str], timeout: float | None) -> None:
        self.headers = headers
        self.task_id = ""  # once known
        self._timeout = timeout
        self.deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout

    @contextlib.contextmanager
    def translating(self, url: str) -> Iterator[None]:
        try:
            try:
                yield
            except TimeoutError:
                about = f" Task {self.task_id} may still be running." if self.task_id else ""
                message = f"No outcome from {_shown(url)} within {self._timeout:g} seconds.{about}"
                raise RequestTimeoutError(message, self._details()) from None
            except httpx2.ConnectTimeout as error:
                raise RequestTimeoutError(f"Connecting to {_shown(url)} timed out") from error
            except (httpx2.SSEError, httpx2.DecodingError) as error:
                raise InvalidResponseError(f"The answer from {_shown(url)} cannot be read: {error}") from error
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                doing = "Cannot connect to" if isinstance(error, httpx2.ConnectError) else "Lost the connection to"
                why = str(error) or type(error).__name__
                raise TransportError(f"{doing} {_shown(url)}: {why}", self._details()) from error
        except A2AError as error:
            error._from_client = True
            raise

    def _details(self) -> dict[str, str] | None:
        return {"taskId": self.task_id} if self.task_id else None


class Connection:
    def __init__(self, http: httpx2.AsyncClient, max_reply_bytes: int) -> None:
        self.http = http
        self.max_reply_bytes = max_reply_bytes

    @contextlib.asynccontextmanager
    async def request(
        self, verb: str, url: httpx2.URL, body: bytes | None, accept: str, attempt: Attempt, *, follow: bool = False
    ) -> AsyncIterator[httpx2.Response]:
        headers = {"accept": accept, "a2a-version": VERSION}
        if body is not None:
            headers["content-type"] = "application/json"
        request = self.http.build_request(
            verb, url, content=body, headers={**headers, **attempt.headers}, timeout=_CONNECT_ONLY
        )
        async with asyncio.timeout_at(attempt.deadline):
            response = await self.http.send(request, stream=True, follow_redirects=follow)
        try:
            if not response.is_closed:
                assert isinstance(response.stream, httpx2.AsyncByteStream)
                response.stream = _UntilDeadline(response.stream, attempt.deadline)
            yield response
        finally:
            await response.aclose()

    async def read(self, response: httpx2.Response) -> bytes:
        chunks, size = [], 0
        async for chunk in response.aiter_bytes():
            chunks.append(chunk)
            size += len(chunk)
            if size > self.max_reply_bytes:
                raise InvalidResponseError(f"The answer is larger than {self.max_reply_bytes} bytes (max_reply_bytes)")
        return b"".join(chunks)


class Endpoint:
    """One interface of a card."""

    def __init__(self, connection: Connection, interface: AgentInterface) -> None:
        self.url = interface.url
        self.tenant = interface.tenant
        self._connection = connection
        self._codec: ClientCodec = CODECS[interface.protocol_binding]()
        self._base = httpx2.URL(interface.url)

    async def call(self, operation: Operation, request: Model, attempt: Attempt) -> Any:
        with attempt.translating(self.url):
            async with self._request(operation, request, "application/json", attempt) as response:
                return await self._whole_answer(operation, response)

    async def events(self, operation: Operation, request: Model, attempt: Attempt) -> AsyncGenerator[Event, bool]:
        """Send True after the last event that is wanted, so that the connection can be used again."""
        with attempt.translating(self.url):
            async with self._request(operation, request, "text/event-stream", attempt) as response:
                if not (response.is_success and "event-stream" in response.headers.get("content-type", "").lower()):
                    if event := (await self._whole_answer(operation, response)).event:
                        yield event
                    return
                source = aiter(httpx2.EventSource(response, max_event_size=self._connection.max_reply_bytes))
                async for item in source:
                    event = item.data and self._read(operation, item.data.encode()).event
                    if event and (yield event):
                        break
                with contextlib.suppress(TimeoutError, httpx2.HTTPError):
                    async with asyncio.timeout(_END_OF_BODY_SECONDS):
                        async for _ in source:
                            pass

    def _request(
        self, operation: Operation, request: Model, accept: str, attempt: Attempt
    ) -> contextlib.AbstractAsyncContextManager[httpx2.Response]:
        verb, path, query, body = self._codec.write_request(operation, request)
        url = self._base
        if path:
            own_path, _, own_query = url.raw_path.partition(b"?")
            queries = b"&".join(filter(None, [own_query, str(httpx2.QueryParams(query)).encode()]))
            url = url.copy_with(raw_path=own_path.rstrip(b"/") + path.encode() + (queries and b"?" + queries))
        return self._connection.request(verb, url, body, accept, attempt)

    async def _whole_answer(self, operation: Operation, response: httpx2.Response) -> Any:
        body = await self._connection.read(response)
        if response.is_success:
            return self._read(operation, body)
        try:
            error = self._codec.read_error(protojson.parse(protojson.screened(body)))
        except A2AError:
            error = None
        if error is None or response.status_code in _HTTP_LEVEL:
            raise http_error(response, body, error)
        raise error

    def _read(self, operation: Operation, document: bytes) -> Any:
        try:
            return self._codec.read_result(operation, protojson.screened(document))
        except ErrorAnswer as answer:
            raise answer.error from None
        except (A2AError, ValueError, msgspec.DecodeError) as error:
            start = errors.quoted(document[:200].decode(errors="replace"))
            raise InvalidResponseError(
                f"The answer to {operation.name} is not valid: {error}. It begins {start}"
            ) from None


def http_error(response: httpx2.Response, body: bytes, told: A2AError | None = None) -> HTTPError:
    text = body[:2000].decode(errors="replace")
    said = told.message if told else errors.quoted(text) if text.strip() else response.reason_phrase
    message = f"HTTP {response.status_code} from {_shown(str(response.url))}: {said}"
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


def _shown(url: str) -> str:
    """Without the password and the query, which may be credentials."""
    scheme, slashes, rest_of_url = url.partition("?")[0].partition("://")
    authority, slash, path = rest_of_url.partition("/")
    return scheme + slashes + authority.rpartition("@")[2] + slash + path
