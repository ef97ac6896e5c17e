"""The files of one engine: taking them in, tying them to tasks, and giving out their addresses."""

import contextlib
import functools
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any
from urllib.parse import unquote

from ..._files.blobs import Blobs
from ..._files.catalog import Catalog, FileInfo, Hold, Kind, digest_of
from ..._files.quota import Quota, Reservation
from ..._files.signing import Signer
from ..._files.sources import Source
from ..._protocol.content import Message, Part, urls_and_data_in
from ..._protocol.errors import InvalidParamsError, TooLargeError, invalid_field, quoted
from ..._protocol.files import FileAddress, addresses_in, too_large_message, with_addresses
from ..._protocol.protojson import encode
from ..._stores.base import Store
from ..call import RequestInfo
from ..feeds import Cursor
from ..settings import Settings

Operation = Callable[[Any, RequestInfo], Awaitable[bytes | Cursor]]

# The start of the scope of a store that ends with its process.
_IN_MEMORY = "memory_"


class Library:
    """The files of one engine.

    Its methods raise TooLargeError beyond a limit, and BlobError if the folder or object store fails.
    """

    def __init__(self, blobs: Blobs, store: Store, settings: Settings) -> None:
        self.settings = settings.files
        self.catalog = Catalog(blobs, self.settings.namespace)
        self.quota = Quota(
            self.catalog,
            self.settings.max_unused_upload_bytes,
            self.settings.keep_uploads,
            lease=2 * settings.request_timeout,
        )
        self.scope = scope_of(settings.namespace, "" if store.durable else self.settings.server_id)

    @property
    def signer(self) -> Signer:
        """The catalog's signer.

        It knows no address until `is_named_in` or `is_ours` has been asked, or a file has been stored.
        """
        return self.catalog.signer

    async def open(self) -> None:
        """Read or make the key, so that a place which cannot be used is found out now."""
        await self.catalog.load_key(create=not self.settings.is_made_on_demand)

    # Addresses.

    def part_for(self, info: FileInfo, base_url: str) -> Part:
        """A Part for a stored file, with a fresh address."""
        url = self.signer.url(base_url, info.id, info.name, self.settings.file_url_lifetime)
        return Part(url=url, filename=info.name, media_type=info.media_type)

    def may_be_named_in(self, document: bytes) -> bool:
        """A quick look for this site's files, which is right if it says no."""
        return document.find(self.catalog.mark) >= 0  # `in` takes longer, since it first tries the mark as a number.

    async def is_named_in(self, document: bytes) -> bool:
        """Whether the document names any of this site's files.

        Unlike `may_be_named_in`, it looks for the key, which another replica may have made by now.
        """
        if not self.catalog.has_key and self.may_be_named_in(document):
            await self.catalog.load_key(create=False)
        return self.signer.mark in document

    async def is_ours(self, file_id: str) -> bool:
        """Whether it is an id of this site, whoever the file's caller is."""
        await self.catalog.load_key(create=False)
        return file_id.startswith(self.signer.site)

    async def renewed(self, document: bytes, caller: str, base_url: str = "") -> bytes:
        """The JSON with fresh addresses for this caller's files, below `base_url` or else where they were."""

        def renew(address: FileAddress) -> str:
            if not self.signer.gave(address, caller):
                return address.url
            return self.signer.renewed(address, base_url or address.base, self.settings.file_url_lifetime)

        return with_addresses(document, renew) if await self.is_named_in(document) else document

    def renewing(self, operation: Operation) -> Operation:
        """The operation, with fresh addresses in whatever it answers."""

        async def perform(request: Any, call: RequestInfo) -> bytes | Cursor:
            result = await operation(request, call)
            if isinstance(result, Cursor):
                result.rewrite = functools.partial(self._all_renewed, call.caller.id, call.base_url)
            elif self.may_be_named_in(result):
                return await self.renewed(result, call.caller.id, call.base_url)
            return result

        return perform

    # Taking files in.

    async def upload(self, source: Source, caller: str, key: str) -> FileInfo:
        """Store a file for a later message. One with the same `key` as an earlier one is taken for its repeat."""
        self._check_size(source, source.size or 0)
        await self.catalog.load_key(create=True)
        file_id = self.signer.new_id(caller, key and f"upload/{key}")
        if key and (earlier := await self.catalog.info(file_id)):
            if earlier.name != source.name or source.size not in (None, earlier.size):
                raise InvalidParamsError("This Idempotency-Key was already used for a different file")
            return earlier
        reservation, may_grow = Reservation(self.quota, caller, file_id), source.size is None

        async def within_quota() -> AsyncGenerator[bytes, None]:
            size = 0
            async with contextlib.aclosing(self._within_limit(source)) as chunks:
                async for chunk in chunks:
                    size += len(chunk)
                    await reservation.cover(source.size or size, may_grow=may_grow)
                    yield chunk

        try:
            await reservation.cover(source.size or 0, may_grow=may_grow)
            async with contextlib.aclosing(within_quota()) as chunks:
                info = await self.catalog.write(Hold(file_id, Kind.UPLOAD), source.name, source.media_type, chunks)
            await reservation.finish(info.size)
            return info
        finally:
            await reservation.close()

    async def save(self, source: Source, caller: str, task_id: str, key: str) -> FileInfo:
        """Store a file for a task that is in the store. One with the same `key` as an earlier one is not read."""
        self._check_size(source, source.size or 0)
        await self.catalog.load_key(create=True)
        hold = Hold(self.signer.new_id(caller, key), Kind.SAVED, self.scope, task_id)
        if key and await self.catalog.add(hold) and (earlier := await self.catalog.info(hold.file_id)):
            return earlier
        async with contextlib.aclosing(self._within_limit(source)) as chunks:
            return await self.catalog.write(hold, source.name, source.media_type, chunks)

    # Tying them to tasks.

    async def attach(self, message: Message, caller: str, task_id: str) -> bool:
        """Hold the files of this site that a message carries, as parts or in its data. False if it has none.

        Someone else's file looks exactly like one that does not exist.
        """
        parts = urls_and_data_in(message.parts)
        addresses = [each for each in addresses_in(encode(parts)) if await self.is_ours(each.id)] if parts else []
        if not addresses:
            return False
        for address in addresses:
            hold = Hold(address.id, Kind.SENT, self.scope, task_id)
            if not (self.signer.gave(address, caller) and await self.catalog.add(hold)):
                raise invalid_field("message.parts", f"{not_found(address)} Upload it again.")
        for address in addresses:
            await self.catalog.release(Hold(address.id, Kind.UPLOAD))
        await self.quota.release(caller, {address.id for address in addresses})
        return True

    async def keep(self, file_ids: set[str], kind: Kind, caller: str, task_id: str) -> None:
        """Hold those of these files that are the caller's and still there."""
        await self.catalog.keep(file_ids, kind, caller, self.scope, task_id)

    async def ids_in(self, document: bytes) -> set[str]:
        """The files of this site that are named anywhere in it."""
        return self.signer.ids_in([document]) if await self.is_named_in(document) else set()

    def is_in_anothers_memory(self, scope: str) -> bool:
        """Whether the tasks of this scope end with some other server's process. A child's are our own."""
        return scope.startswith(_IN_MEMORY) and not scope.startswith(_memory_of(self.settings.server_id))

    # The rest.

    async def _all_renewed(self, caller: str, base_url: str, events: list[bytes]) -> list[bytes]:
        if not self.may_be_named_in(b"".join(events)):
            return events
        return [await self.renewed(event, caller, base_url) for event in events]

    async def _within_limit(self, source: Source) -> AsyncGenerator[bytes, None]:
        size = 0
        async with contextlib.aclosing(source.read()) as chunks:
            async for chunk in chunks:
                size += len(chunk)
                self._check_size(source, size)
                yield chunk

    def _check_size(self, source: Source, size: int) -> None:
        if size > self.settings.max_file_bytes:
            raise TooLargeError(
                too_large_message(source.label, source.size, self.settings.max_file_bytes, "max_file_bytes")
            )


def scope_of(namespace: str, server_id: str) -> str:
    """What the holds of a namespace's tasks are marked with. Give `server_id` only if the tasks are in its memory."""
    return (_memory_of(server_id) if server_id else "") + digest_of(namespace)


def _memory_of(server_id: str) -> str:
    return f"{_IN_MEMORY}{digest_of(server_id)}_"


def not_found(address: FileAddress) -> str:
    """Why an address of this site leads nowhere."""
    return f"The file {quoted(unquote(address.name))} was not found, or is no longer kept."
