"""The route that serves a stored file to whoever has its address, with ranges, and never as a page."""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncGenerator
from urllib.parse import parse_qsl, quote

from .._engine.files.library import Library
from .._files.blobs import BlobError
from .._files.catalog import FileInfo
from .._logs import logger
from .._protocol.content import Part
from .._protocol.errors import ForbiddenError, MethodNotFoundError
from .asgi import Receive, Scope, Send, has_cached, until_disconnect

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})", re.ASCII | re.IGNORECASE)
_NOT_PLAIN = re.compile(r"[^\w .()+,=@-]", re.ASCII)
# A stranger chose the type and the bytes. A browser must save them, and run nothing if it shows them all the same.
_SAFETY = {
    "content-security-policy": "default-src 'none'; sandbox",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "private, no-cache",
}
# A page on this origin could load these as its own code, whatever the headers above say.
_SCRIPT = re.compile(r"[^;]*(javascript|ecmascript|jscript|livescript)", re.IGNORECASE)


async def find(library: Library, file_id: str, scope: Scope) -> FileInfo:
    """The file, if the request's address is a good one. A forged one looks exactly like one that leads nowhere."""
    query = dict(parse_qsl(scope.get("query_string", b"").decode("latin-1")))
    info, expires = None, query.get("expires", "")
    if await library.is_ours(file_id) and library.signer.has_signed(file_id, expires, query.get("signature", "")):
        if int(expires) < time.time():
            raise ForbiddenError("This address has expired. Get the task again for a fresh one.")
        info = await library.catalog.info(file_id)
    if info is None:
        raise MethodNotFoundError("There is no file at this address, or it is no longer kept")
    return info


async def serve(
    library: Library,
    info: FileInfo,
    headers: dict[str, str],
    scope: Scope,
    receive: Receive,
    send: Send,
    longest_stall: float,
) -> None:
    """It raises only before it has begun to answer. After that, a failure cuts the connection short."""
    status, start, stop, described = _plan(info, headers)
    if scope["method"] == "HEAD":
        start = stop
    async with contextlib.aclosing(library.catalog.read(info, start, stop)) as chunks:
        first = await anext(chunks, b"")
        listed = [(name.encode(), value.encode()) for name, value in described.items()]
        await send({"type": "http.response.start", "status": status, "headers": listed})
        try:
            await _send_body(first, chunks, receive, send, longest_stall)
        except BlobError as error:
            logger.error("A download was cut short: %s", error)


def _plan(info: FileInfo, asked: dict[str, str]) -> tuple[int, int, int, dict[str, str]]:
    """The status, the bytes to send, and the headers."""
    etag = f'"{info.id}"'
    headers = {**_SAFETY, "etag": etag, "accept-ranges": "bytes"}
    if has_cached(asked, etag):
        return 304, 0, 0, headers
    status, start, stop = 200, 0, info.size
    wanted = _range_in(asked.get("range", ""), info.size) if asked.get("if-range", etag) == etag else None
    if wanted is not None:
        status, (start, stop) = 206, wanted
        if start >= stop:
            return 416, 0, 0, headers | {"content-range": f"bytes */{info.size}", "content-length": "0"}
        headers["content-range"] = f"bytes {start}-{stop - 1}/{info.size}"
    name = Part(raw=b"", filename=info.name, media_type=info.media_type)._safe_name()
    headers["content-disposition"] = (
        f"attachment; filename=\"{_NOT_PLAIN.sub('_', name)}\"; filename*=UTF-8''{quote(name, safe='')}"
    )
    headers["content-type"] = "text/plain" if _SCRIPT.match(info.media_type) else info.media_type
    return status, start, stop, headers | {"content-length": str(stop - start)}


def _range_in(header: str, size: int) -> tuple[int, int] | None:
    """None for several ranges or a malformed one, which HTTP lets a server answer with the whole file."""
    match = _RANGE.fullmatch(header)
    first, last = match.groups() if match else ("", "")
    if not first:
        return (max(0, size - int(last)), size) if last else None
    if last and int(last) < int(first):
        return None
    return int(first), min(size, int(last) + 1) if last else size


async def _send_body(
    first: bytes, rest: AsyncGenerator[bytes, None], receive: Receive, send: Send, longest_stall: float
) -> None:
    # uvicorn takes whatever is sent to a caller who has left, so the whole file would be read for nobody.
    leaving = asyncio.ensure_future(until_disconnect(receive))
    chunk = first
    try:
        while not leaving.done():
            async with asyncio.timeout(longest_stall):
                await send({"type": "http.response.body", "body": chunk, "more_body": bool(chunk)})
            if not chunk:
                return
            chunk = await anext(rest, b"")
    except TimeoutError:
        logger.warning("A download was cut short, since its reader had stalled (request_timeout)")
    finally:
        leaving.cancel()
