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
from .asgi import Receive, Scope
from .bodies import DROPPED, Disconnected, declared_size, was_dropped

# curl calls any body this unless it is told otherwise.
_NO_TYPES = "", "application/x-www-form-urlencoded"


async def take(
    library: Library, caller: str, headers: dict[str, str], scope: Scope, receive: Receive, longest_silence: float
) -> FileInfo:
    """Store the request's body. It raises Disconnected if the caller leaves, and then nothing is kept."""
    # Any web page can make a browser post here, but not with a header of its own choosing unless CORS allows it.
    if "origin" in headers and EXTENSION not in headers.get("a2a-extensions", ""):
        raise InvalidRequestError(f"From a web page, an upload needs the header A2A-Extensions: {EXTENSION}")
    body = _Body(headers, receive, longest_silence)
    source = _described(headers, scope, body)
    try:
        info = await library.upload(source, caller, headers.get("idempotency-key", ""))
    except BlobError:
        if body.has_begun:
            await body.discard(library.settings.max_file_bytes)
        raise
    await body.discard(library.settings.max_file_bytes)  # A repeat is not read.
    return info


def _described(headers: dict[str, str], scope: Scope, body: "_Body") -> Source:
    media_type = headers.get("content-type", "")
    if media_type.lower().startswith("multipart/form-data"):
        raise ContentTypeNotSupportedError("Send the file's bytes as the whole body, and not in a form")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise ContentTypeNotSupportedError("Send the file's bytes as they are, with no Content-Encoding")
    try:
        name = parse_qs(scope.get("query_string", b"").decode(), errors="strict").get("name", [""])[0]
        media_type = media_type_of(name) if media_type in _NO_TYPES else media_type
        return Source(name=name, media_type=media_type, size=declared_size(headers), read=body.chunks)
    except UnicodeError:
        raise InvalidRequestError("A file's name must be UTF-8") from None
    except ValueError as error:
        raise InvalidRequestError(str(error)) from None


class _Body:
    """It may take any time as a whole, so long as it keeps coming."""

    def __init__(self, headers: dict[str, str], receive: Receive, longest_silence: float) -> None:
        self.has_begun = False
        self._headers = headers
        self._receive = receive
        self._longest_silence = longest_silence
        self._size = 0
        self._has_more = True

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        self.has_begun = True
        while self._has_more:
            try:
                async with asyncio.timeout(self._longest_silence):
                    message = await self._receive()
            except TimeoutError:
                seconds = self._longest_silence
                raise TooSlowError(f"The upload sent nothing for {seconds:g} seconds (request_timeout)") from None
            if message["type"] != "http.request":
                raise Disconnected
            chunk, self._has_more = message.get("body", b""), message.get("more_body", False)
            self._size += len(chunk)
            if not (self._size or self._has_more) and was_dropped(self._headers):
                raise InvalidRequestError(DROPPED)
            yield chunk

    async def discard(self, limit: int) -> None:
        """Most clients read no answer until they have sent everything, and a reset would destroy ours."""
        with contextlib.suppress(TooSlowError):
            async with contextlib.aclosing(self.chunks()) as chunks:
                async for _ in chunks:
                    if self._size > limit:
                        return
