"""Getting files to an agent: inline where they fit into the request, and by upload where they do not.

A file that fits is never uploaded unasked, since a handler may expect its bytes in the part.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable

import httpx2
from msgspec.structs import replace

from ..._files.disk import run_in_thread
from ..._files.sources import Source, source_of
from ..._protocol.content import Message, Part
from ..._protocol.errors import A2AError, HTTPError, InvalidResponseError, TransportError, quoted
from ..._protocol.files import EXTENSION, UPLOAD_PATH, Progress, UploadLimits, size_in_words, too_large_message
from ..._protocol.ids_and_times import new_id
from ..._protocol.protojson import decode, encode
from ..._wire.legacy import rest_03
from ..._wire.operations import GRPC, JSONRPC, SEND
from ..._wire.versions import V10
from ..connection import NoBody
from ..invocation import Invocation, mark_from_client
from ..messages import OutgoingMessage
from ..retries import with_retries
from ..router import Router
from ..session import Session
from ..urls import append_to_url
from .requests import read_error_response, request

# This gives the `progress` for an upload that `send` makes by itself.
Watcher = Callable[[Source], Progress]

# These are estimates of what a binding adds to a request and to each part, and of what an upload's address takes.
_ENVELOPE_BYTES = 1024
_PART_BYTES = 32
_ADDRESS_BYTES = 512
# Before more than this is read into memory to go inline, the agent is asked whether it would refuse it.
_PROBE_ABOVE_BYTES = 64_000_000
_PROBE_SECONDS = 2
_MAX_INLINE_BYTES = 2_000_000_000  # No protobuf message can hold more.


class Uploads:
    """Makes the uploads of one call. `limits` is None if the agent takes no uploads."""

    def __init__(
        self, session: Session, router: Router, invocation: Invocation, watcher: Watcher | None = None
    ) -> None:
        self._session = session
        self._router = router
        self._invocation = invocation
        self._watcher = watcher
        self._interfaces = router.http_interfaces()
        self.limits = UploadLimits.on(router.card) if self._interfaces else None

    def check_sizes(self, sources: Iterable[Source]) -> None:
        """Refuse a file that is too large before any is uploaded, since unused uploads count against a quota."""
        for source in sources:
            if self.limits is not None and (source.size or 0) > self.limits.max_file_bytes:
                raise _too_large(
                    too_large_message(source.label, source.size, self.limits.max_file_bytes, "max_file_bytes")
                )

    async def part_for(self, source: Source, key: str = "", progress: Progress | None = None) -> Part:
        """Upload the file or, if the agent takes no uploads, read it. Uploads with one `key` are stored once."""
        if self.limits is None:
            await self._check_inline(source, source.size or 0)
            return Part(raw=await self._read(source), filename=source.name, media_type=source.media_type)
        self.check_sizes([source])
        if progress is None and self._watcher is not None:
            progress = self._watcher(source)
        key = hashlib.sha256(encode([key or new_id(), source.name, source.media_type])).hexdigest()
        body = _Body(source, self.limits.max_file_bytes, progress)
        if source.size is None:
            return await self._upload(source, body, key)
        return await with_retries(lambda: self._upload(source, body, key), self._invocation, is_send=False)

    async def complete(self, outgoing: OutgoingMessage, send_key: str | None) -> None:
        """Put each file into the message, the largest by upload until the rest fits into a request."""
        parts = outgoing.message.parts
        sizes = {at: len(part.raw) for at, part in enumerate(parts) if part.raw}
        sizes |= {at: source.size or 0 for at, source in outgoing.unread.items()}
        largest_last = sorted(sizes, key=sizes.__getitem__)
        room = self._room_for_files(outgoing.message)
        inline = sum(sizes.values())
        while inline > room and largest_last and sizes[largest_last[-1]] > _ADDRESS_BYTES:
            at = largest_last.pop()
            part = parts[at]
            inline += _ADDRESS_BYTES - sizes[at]
            source = outgoing.unread.get(at) or source_of(part.raw or b"", part.filename, part.media_type)
            # A repeat of a keyed send must be the same message, so the same bytes must get the same address.
            key = f"{send_key}/{await _digest(source)}" if send_key else ""
            parts[at] = replace(part, raw=None, url=(await self.part_for(source, key)).url)
        if largest_last:
            largest = parts[largest_last[-1]]
            self._invocation.too_large_hint = self._too_large_message(largest.filename, sizes[largest_last[-1]])
            await self._check_inline(None, inline)
        for at in outgoing.unread.keys() & largest_last:
            parts[at].raw = await self._read(outgoing.unread[at])

    # Uploading.

    async def _upload(self, source: Source, body: "_Body", key: str) -> Part:
        headers = {"content-type": source.media_type, "a2a-extensions": EXTENSION, "idempotency-key": key}
        if source.size is not None:
            headers["content-length"] = str(source.size)
        async with contextlib.aclosing(body):
            response = await self._post(source.name, headers, body)
        if not response.is_success:
            raise await read_error_response(response, self._session, self._invocation)
        with self._invocation.translating_errors(str(response.url)):
            async with asyncio.timeout_at(self._invocation.deadline):
                answer = await self._session.connection.read(response)
            with contextlib.suppress(A2AError):
                if (part := decode(answer, Part)).url is not None:
                    return part
            raise InvalidResponseError(f"The answer to an upload is no file part: {quoted(repr(answer[:200]))}")

    async def _post(self, name: str, headers: dict[str, str], body: "_Body") -> httpx2.Response:
        """Post to the first interface that can be reached."""
        failures = []
        for address in dict.fromkeys(each.url for each in self._interfaces):
            url = append_to_url(httpx2.URL(address), UPLOAD_PATH.encode()).copy_merge_params({"name": name})
            try:
                return await request(self._session, self._invocation, "UploadFile", url, headers, body)
            except TransportError as error:
                if not error._unsent:
                    raise
                failures.append(error)
        raise failures[0]

    # Sending inline.

    def _room_for_files(self, message: Message) -> float:
        """Return how many bytes of files fit into a request with this message."""
        if self.limits is None:
            return float("inf")
        bare = replace(message, parts=[replace(part, raw=b"") if part.raw else part for part in message.parts])
        room = self.limits.max_request_bytes - len(encode([bare, self._invocation.metadata]))
        room -= _ENVELOPE_BYTES + _PART_BYTES * len(message.parts)
        return room * 3 / 4 if self._is_base64() else room

    def _is_base64(self) -> bool:
        return self._router.interface.protocol_binding != GRPC

    async def _read(self, source: Source) -> bytes:
        content = bytearray()
        check_at = _PROBE_ABOVE_BYTES
        async with contextlib.aclosing(source.read()) as chunks:
            async for chunk in chunks:
                content += chunk
                if source.size is None and len(content) > check_at:
                    await self._check_inline(source, len(content))
                    check_at *= 2
        return bytes(content)

    async def _check_inline(self, source: Source | None, size: int) -> None:
        """Raise before so much is read, if it is known that the agent will not take it."""
        if size <= _PROBE_ABOVE_BYTES or self.limits is not None:
            return
        why = self._invocation.too_large_hint if source is None else self._too_large_message(source.name, source.size)
        length = size * 4 // 3 if self._is_base64() else size
        if self._interfaces and (refusal := await self._probe_length(length)):
            raise _too_large(f"{why} {refusal.message}")
        if size > _MAX_INLINE_BYTES:
            raise _too_large(why)

    async def _probe_length(self, length: int) -> HTTPError | None:
        """Send only the head of a request of this length, which starts no task, and return a refusal of its size."""
        interface = self._interfaces[0]
        url = httpx2.URL(interface.url)
        if interface.protocol_binding != JSONRPC:
            prefix = "" if interface.protocol_version == V10 else rest_03.PREFIX
            url = append_to_url(url, f"{prefix}{SEND.path}".encode())
        headers = {"content-type": "application/json", "content-length": str(length)}
        with contextlib.suppress(TimeoutError, TransportError):
            async with asyncio.timeout(_PROBE_SECONDS):
                response = await request(self._session, self._invocation, None, url, headers, NoBody())
                refusal = await read_error_response(response, self._session, self._invocation)
                return refusal if refusal.status_code == 413 else None
        return None

    def _too_large_message(self, name: str, size: int | None) -> str:
        has = "" if size is None else f" has {size_in_words(size)}, and"
        takes = ", which takes no uploads" if self.limits is None else ""
        return f"The file {quoted(name)}{has} is too large for this agent{takes}."


class _Body:
    """A request's body. It is read again for a repeat, if its source allows."""

    def __init__(self, source: Source, limit: float, progress: Progress | None) -> None:
        self._source = source
        self._limit = limit
        self._progress = progress
        self._reading: AsyncGenerator[bytes, None] | None = None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        source = self._source
        sent = 0
        if self._reading is not None and source.size is None:
            raise ValueError(f"{source.label} has to be sent again, and an iterator cannot be. Give its path instead.")
        await self.aclose()
        self._reading = chunks = source.read()
        async for chunk in chunks:
            sent += len(chunk)
            if sent > self._limit:
                raise _too_large(too_large_message(source.label, None, self._limit, "max_file_bytes"))
            yield chunk
            if self._progress is not None:
                self._progress(sent, source.size)

    async def aclose(self) -> None:
        if self._reading is not None:
            await self._reading.aclose()


def _too_large(why: str) -> HTTPError:
    """Return the error that the server would have answered with."""
    return mark_from_client(HTTPError(why, status_code=413))


async def _digest(source: Source) -> str:
    digest = hashlib.sha256()
    async with contextlib.aclosing(source.read()) as chunks:
        async for chunk in chunks:
            await run_in_thread(digest.update, chunk)
    return digest.hexdigest()
