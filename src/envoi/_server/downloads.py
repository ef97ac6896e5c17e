"""The route that serves a stored file to whoever has its address, with ranges, and never as a page."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncGenerator
from typing import NamedTuple
from urllib.parse import parse_qsl, quote

from .._engine.files.library import Library
from .._files.blobs import BlobError
from .._files.catalog import FileInfo
from .._logs import logger
from .._protocol.content import Part
from .._protocol.errors import ForbiddenError, MethodNotFoundError
from .asgi import Exchange, until_disconnect

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.ASCII | re.IGNORECASE)
_UNSAFE_IN_HEADER = re.compile(r"[^\w .()+,=@-]", re.ASCII)
# A stranger chose the type and the bytes. A browser must save them, and run nothing if it shows them all the same.
_SAFETY_HEADERS = {
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "private, no-cache",
}
# A page on this origin could load these as its own code, whatever the headers above say.
_SCRIPT_TYPE = re.compile(r"[^;]*(javascript|ecmascript|jscript|livescript)", re.IGNORECASE)


class _Response(NamedTuple):
    """What to answer with. The body is the file's bytes from `start` up to `stop`."""

    status: int
    headers: dict[str, str]
    start: int = 0
    stop: int = 0


async def find(exchange: Exchange, library: Library, file_id: str) -> FileInfo:
    """Return the file, if the request's address is a good one.

    A forged one looks exactly like one that leads nowhere.
    """
    query = dict(parse_qsl(exchange.query))
    expires = query.get("expires", "")
    if await library.is_ours(file_id) and library.signer.has_signed(file_id, expires, query.get("signature", "")):
        if int(expires) < time.time():
            raise ForbiddenError("This address has expired. Get the task again for a fresh one.")
        if (info := await library.catalog.info(file_id)) is not None:
            return info
    raise MethodNotFoundError("There is no file at this address, or it is no longer kept")


async def serve(exchange: Exchange, library: Library, info: FileInfo, stall_timeout: float) -> None:
    """Send the file.

    This raises only before the response has begun. After that, a failure cuts the connection short.
    """
    status, headers, start, stop = _plan_response(exchange, info)
    if exchange.method == "HEAD":
        start = stop
    async with contextlib.aclosing(library.catalog.read(info, start, stop)) as chunks:
        first = await anext(chunks, b"")
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        await exchange.send({"type": "http.response.start", "status": status, "headers": raw_headers})
        try:
            await _send_body(exchange, first, chunks, stall_timeout)
        except BlobError as error:
            logger.error("A download was cut short: %s", error)


def _plan_response(exchange: Exchange, info: FileInfo) -> _Response:
    etag = f'"{info.id}"'
    headers = {**_SAFETY_HEADERS, "etag": etag, "accept-ranges": "bytes"}
    if exchange.has_cached(etag):
        return _Response(304, headers)
    wanted = None
    if exchange.headers.get("if-range", etag) == etag:
        wanted = _parse_range(exchange.headers.get("range", ""), info.size)
    start, stop = wanted or (0, info.size)
    if wanted:
        if start >= stop:
            return _Response(416, headers | {"content-range": f"bytes */{info.size}", "content-length": "0"})
        headers["content-range"] = f"bytes {start}-{stop - 1}/{info.size}"
    headers["content-disposition"] = _content_disposition(info)
    headers["content-type"] = "text/plain" if _SCRIPT_TYPE.match(info.media_type) else info.media_type
    headers["content-length"] = str(stop - start)
    return _Response(206 if wanted else 200, headers, start, stop)


def _content_disposition(info: FileInfo) -> str:
    """The name is given twice, as RFC 6266 advises: in plain ASCII for old clients, and whole for the others."""
    name = Part(raw=b"", filename=info.name, media_type=info.media_type)._safe_name()
    plain_name = _UNSAFE_IN_HEADER.sub("_", name)
    return f"attachment; filename=\"{plain_name}\"; filename*=UTF-8''{quote(name, safe='')}"


def _parse_range(header: str, size: int) -> tuple[int, int] | None:
    """Return the start and the stop of a Range header.

    It is None for several ranges or a malformed one, which HTTP lets a server answer with the whole file.
    """
    match = _RANGE.fullmatch(header)
    if match is None:
        return None
    first, last = match.groups()
    if first and last:
        return (int(first), min(size, int(last) + 1)) if int(first) <= int(last) else None
    if first:
        return int(first), size
    if last:  # It asks for so many bytes from the end.
        return max(0, size - int(last)), size
    return None


async def _send_body(exchange: Exchange, first: bytes, rest: AsyncGenerator[bytes, None], stall_timeout: float) -> None:
    # uvicorn takes whatever is sent to a caller who has left, so the whole file would be read for nobody.
    disconnect = asyncio.ensure_future(until_disconnect(exchange.receive))
    chunk = first
    try:
        while not disconnect.done():
            async with asyncio.timeout(stall_timeout):
                await exchange.send({"type": "http.response.body", "body": chunk, "more_body": bool(chunk)})
            if not chunk:
                return
            chunk = await anext(rest, b"")
    except TimeoutError:
        logger.warning("A download was cut short, since its reader had stalled (request_timeout)")
    finally:
        disconnect.cancel()
