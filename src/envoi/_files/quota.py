"""How much a caller has uploaded and not used yet, across all replicas.

An upload writes its marker first and then adds up the others. So of two that race, at least one sees the other.
"""

import contextlib
import re
import time
from typing import NamedTuple

from .._protocol.errors import TooLargeError
from .._protocol.files import limit_in_words, size_in_words
from .blobs import Blob, BlobError
from .catalog import Catalog

_MOST_UPLOADS = 1000
_MARKER = re.compile(r"/(?P<id>[0-9a-f]{56})\.(?P<size>\d+)\.(?P<try>\w+)$")


class Claim(NamedTuple):
    """One try at an upload. Two with one idempotency key have one file id, and must not undo each other's markers."""

    caller: str
    file_id: str
    try_id: str


class Quota:
    """Markers that are older than `keep` seconds count no more."""

    def __init__(self, catalog: Catalog, limit: int, keep: float) -> None:
        self._blobs = catalog.blobs
        self._catalog = catalog
        self._root = f"{catalog.root}/unused"
        self._limit = limit
        self._keep = keep

    async def reserve(self, claim: Claim, needed: int, wanted: int) -> int:
        """Count an upload as `wanted` bytes, and return how many of them it may have. It raises below `needed`."""
        key = f"{self._folder(claim.caller)}/{claim.file_id}.{wanted}.{claim.try_id}"
        await self._blobs.touch(key)
        sizes, cutoff = [], time.time() - self._keep
        for blob, marker in await self._markers(claim.caller):
            if marker["try"] != claim.try_id and blob.modified >= cutoff:
                sizes.append(int(marker["size"]))
            elif marker["try"] == claim.try_id and blob.key != key:
                await self._blobs.delete(blob.key)
        if len(sizes) >= _MOST_UPLOADS:
            raise TooLargeError(
                f"A caller may have {_MOST_UPLOADS:,} uploads that no message has used. Send them, or let them expire."
            )
        if sum(sizes) + needed > self._limit:
            raise TooLargeError(
                f"A caller may have {limit_in_words(self._limit)} of uploads that no message has used "
                f"(max_unused_upload_bytes), and this one would make it {size_in_words(sum(sizes) + needed)}. "
                "Send the others, or let them expire."
            )
        return min(wanted, self._limit - sum(sizes))

    async def withdraw(self, claim: Claim) -> None:
        """This try has failed."""
        await self._delete(claim.caller, "try", {claim.try_id})

    async def release(self, caller: str, file_ids: set[str]) -> None:
        """A message has used these files."""
        await self._delete(caller, "id", file_ids)

    async def sweep(self) -> None:
        """Delete the markers that count no more."""
        cutoff = time.time() - self._keep
        async with contextlib.aclosing(self._blobs.below(self._root)) as pages:
            async for page in pages:
                for blob in page:
                    if blob.modified < cutoff and _MARKER.search(blob.key):
                        await self._blobs.delete(blob.key)

    async def _delete(self, caller: str, field: str, values: set[str]) -> None:
        with contextlib.suppress(BlobError):  # They then count until they expire.
            for blob, marker in await self._markers(caller):
                if marker[field] in values:
                    await self._blobs.delete(blob.key)

    async def _markers(self, caller: str) -> list[tuple[Blob, re.Match[str]]]:
        blobs = [blob async for page in self._blobs.below(self._folder(caller)) for blob in page]
        return [(blob, match) for blob in blobs if (match := _MARKER.search(blob.key))]

    def _folder(self, caller: str) -> str:
        return f"{self._root}/{self._catalog.signer.name_of(caller)}"
