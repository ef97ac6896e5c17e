"""`ctx.read_file` and `ctx.save_file`."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import TYPE_CHECKING

from ..._agents.errors import FileError, MisuseError
from ..._files.blobs import BlobError
from ..._files.catalog import FileInfo
from ..._files.sources import DescriptionError, Source, source_of
from ..._logs import logger
from ..._protocol.content import Part
from ..._protocol.errors import TooLargeError
from ..._protocol.files import FileAddress, FileSource, too_large_message
from .library import Library, not_found

if TYPE_CHECKING:
    from ..attempt import Attempt
    from ..services import Services

# For a turn that was sent before its server had files. Each answer has the right one.
_UNKNOWN_BASE = "http://localhost"


async def read(
    services: "Services", caller: str, part: Part, max_bytes: int | None, timeout: float | None
) -> AsyncGenerator[bytes, None]:
    """See `Context.read_file`. A file of our own is read from its store, whether or not its address has expired."""
    library, address = services.library, FileAddress.of(part.url or "")
    if part.raw is not None:
        chunks = _within(source_of(part.raw), max_bytes)
    elif library is not None and address is not None and await library.is_ours(address.id):
        chunks = _within(await stored(library, address, caller), max_bytes)
    else:
        limit = services.settings.files.max_file_bytes if max_bytes is None else max_bytes
        chunks = services.fetcher.fetch(part.url or "", limit, timeout)
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            yield chunk


async def stored(library: Library, address: FileAddress, caller: str) -> Source:
    """One of the caller's files on this site."""
    with _explaining():
        info = await library.catalog.info(address.id) if library.signer.gave(address, caller) else None
    if info is None:
        raise FileError(not_found(address))

    async def chunks(info: FileInfo = info) -> AsyncGenerator[bytes, None]:
        with _explaining():
            async with contextlib.aclosing(library.catalog.read(info, 0, info.size)) as stored_chunks:
                async for chunk in stored_chunks:
                    yield chunk

    return Source(name=info.name, media_type=info.media_type, size=info.size, read=chunks)


def described(given: FileSource, name: str, media_type: str) -> Source:
    """The file as a Source, or a FileError.

    A handler often passes on the name and type that a caller gave, so the caller is told what is wrong with them.
    """
    try:
        return source_of(given, name, media_type)
    except DescriptionError as error:
        raise FileError(str(error)) from None


async def save(attempt: "Attempt", source: Source, key: str = "") -> Part:
    """See `Context.save_file`, and `Library.save` for the key."""
    library, head = attempt.services.library, attempt.log.head
    if library is None:
        raise MisuseError(
            "ctx.save_file() needs a place for files. Give the Server files=, or pass --files to `envoi serve`."
        )
    if not (attempt.ended or attempt.log.is_accepted):
        attempt.log.open()  # A file goes with its task, so even a direct reply needs one in the store.
        await attempt.log.drain()
    if attempt.ended:
        await attempt.give_way()
    with _explaining():
        info = await library.save(source, head.caller, head.id, key)
    return library.part_for(info, attempt.request.base_url or _UNKNOWN_BASE)


def _within(source: Source, max_bytes: int | None) -> AsyncGenerator[bytes, None]:
    if max_bytes is not None and (source.size or 0) > max_bytes:
        raise FileError(too_large_message(source.label, source.size, max_bytes))
    return source.read()


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    """Turn what the block raises into a FileError. That may reach the caller, so a store's own text is only logged."""
    try:
        yield
    except TooLargeError as error:
        raise FileError(error.message) from None
    except BlobError as error:
        logger.error("%s", error)
        raise FileError(error.reason) from error
