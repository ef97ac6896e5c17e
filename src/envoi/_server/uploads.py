"""The route that takes a file's bytes, and answers with a part for a message."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from urllib.parse import parse_qs

from .._engine.files.library import Library
from .._files.blobs import BlobError
from .._files.catalog import FileInfo
from .._files.sources import Source
from .._protocol.errors import ContentTypeNotSupportedError, InvalidRequestError, TooSlowError
from .._protocol.files import EXTENSION, media_type_of
from .asgi import Exchange
from .bodies import Disconnected, check_not_dropped, declared_size

# These say nothing about the file. curl gives any body the second unless it is told otherwise.
_MEANINGLESS_TYPES = "", "application/x-www-form-urlencoded"


async def store(exchange: Exchange, library: Library, caller: str, stall_timeout: float) -> FileInfo:
    """Store the request's body. It raises Disconnected if the caller leaves, and then nothing is kept."""
    headers = exchange.headers
    # Any web page can make a browser post here, but not with a header of its own choosing unless CORS allows it.
    if "origin" in headers and EXTENSION not in headers.get("a2a-extensions", ""):
        raise InvalidRequestError(f"From a web page, an upload needs the header A2A-Extensions: {EXTENSION}")
    body = _Body(exchange, stall_timeout)
    source = _source_for(exchange, body)
    try:
        info = await library.upload(source, caller, headers.get("idempotency-key", ""))
    except BlobError:
        if body.has_begun:
            await body.discard(library.settings.max_file_bytes)
        raise
    await body.discard(library.settings.max_file_bytes)  # The body of a repeat has not been read.
    return info


def _source_for(exchange: Exchange, body: "_Body") -> Source:
    headers = exchange.headers
    media_type = headers.get("content-type", "")
    if media_type.lower().startswith("multipart/form-data"):
        raise ContentTypeNotSupportedError("Send the file's bytes as the whole body, and not in a form")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise ContentTypeNotSupportedError("Send the file's bytes as they are, with no Content-Encoding")
    try:
        query = parse_qs(exchange.scope.get("query_string", b"").decode(), errors="strict")
        name = query.get("name", [""])[0]
        if media_type in _MEANINGLESS_TYPES:
            media_type = media_type_of(name)
        return Source(name=name, media_type=media_type, size=declared_size(headers), read=body.chunks)
    except UnicodeError:
        raise InvalidRequestError("A file's name must be UTF-8") from None
    except ValueError as error:
        raise InvalidRequestError(str(error)) from None


class _Body:
    """An upload's body. It may take any time as a whole, so long as it keeps coming."""

    def __init__(self, exchange: Exchange, stall_timeout: float) -> None:
        self.has_begun = False
        self._exchange = exchange
        self._stall_timeout = stall_timeout
        self._size = 0
        self._has_more = True

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        self.has_begun = True
        while self._has_more:
            try:
                async with asyncio.timeout(self._stall_timeout):
                    message = await self._exchange.receive()
            except TimeoutError:
                seconds = self._stall_timeout
                raise TooSlowError(f"The upload sent nothing for {seconds:g} seconds (request_timeout)") from None
            if message["type"] != "http.request":
                raise Disconnected
            chunk = message.get("body", b"")
            self._has_more = message.get("more_body", False)
            self._size += len(chunk)
            if self._size == 0 and not self._has_more:
                check_not_dropped(self._exchange.headers)
            yield chunk

    async def discard(self, limit: int) -> None:
        """Read the rest.

        Most clients read no answer until they have sent everything, and a reset would destroy ours.
        """
        with contextlib.suppress(TooSlowError):
            async with contextlib.aclosing(self.chunks()) as chunks:
                async for _ in chunks:
                    if self._size > limit:
                        return
