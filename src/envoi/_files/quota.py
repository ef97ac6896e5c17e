"""How much a caller has uploaded and not used yet, across all replicas.

An upload writes its marker first and then adds up the others. So of two that race, at least one sees the other. While
it is under way, its marker is a lease that it renews, so that one which a crash has cut off soon counts no more.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from .._protocol.errors import TooLargeError
from .._protocol.files import limit_in_words, size_in_words
from .blobs import BlobError
from .catalog import Catalog

_MOST_UPLOADS = 1000
_DONE = "done"
_MARKER = re.compile(r"/([0-9a-f]{56})\.(\d+)\.(\w+)$")


class _Marker(NamedTuple):
    key: str
    file_id: str
    size: int
    try_id: str  # Two tries with one idempotency key have one file id, and must not undo each other's markers.
    has_expired: bool


class Quota:
    """The limit on each caller's unused uploads.

    A finished upload counts for `keep` seconds, and one under way until `lease` seconds after its last sign.
    """

    def __init__(self, catalog: Catalog, limit: int, keep: float, lease: float) -> None:
        self.blobs = catalog.blobs
        self.limit = limit
        self.lease = lease
        self.catalog = catalog
        self._keep = keep

    async def release(self, caller: str, file_ids: set[str]) -> None:
        """Stop counting these files, which a message has used."""
        await self.delete_quietly(folder_of(self.catalog, caller), lambda marker: marker.file_id in file_ids)

    async def sweep(self) -> None:
        """Delete the markers that count no more."""
        await self.delete_quietly(f"{self.catalog.root}/unused", lambda marker: marker.has_expired)

    async def delete_quietly(self, folder: str, is_meant: Callable[[_Marker], bool]) -> None:
        """Delete the markers in this folder that are meant. If that fails, they count until they expire."""
        with contextlib.suppress(BlobError):
            for marker in filter(is_meant, await self.markers(folder)):
                await self.blobs.delete(marker.key)

    async def markers(self, folder: str) -> list[_Marker]:
        """The markers in this folder and below it."""
        markers, now = [], time.time()
        for blob in [blob async for page in self.blobs.below(folder) for blob in page]:
            if match := _MARKER.search(blob.key):
                lifetime = self._keep if match[3] == _DONE else self.lease
                markers.append(_Marker(blob.key, match[1], int(match[2]), match[3], now - blob.modified > lifetime))
        return markers


class Reservation:
    """The share of its caller's quota that one try at an upload has."""

    def __init__(self, quota: Quota, caller: str, file_id: str) -> None:
        self._quota = quota
        self._folder = folder_of(quota.catalog, caller)
        self._file_id = file_id
        self._try_id = os.urandom(8).hex()
        self._allowed = -1
        self._renew_at = 0.0

    async def cover(self, size: int, *, may_grow: bool) -> None:
        """Raise TooLargeError unless the upload may have this size. Call it for each chunk, which renews the lease."""
        if size <= self._allowed and time.monotonic() < self._renew_at:
            return
        quota, wanted = self._quota, size * 3 // 2 if may_grow else size
        self._renew_at = time.monotonic() + quota.lease / 4
        await quota.blobs.touch(key := self._key(wanted, self._try_id))
        others = []
        for marker in await quota.markers(self._folder):
            if marker.try_id != self._try_id and not marker.has_expired:
                others.append(marker.size)
            elif marker.try_id == self._try_id and marker.key != key:
                await quota.blobs.delete(marker.key)
        if size > self._allowed:  # A renewal cannot lose what has been granted.
            _check(others, size, quota.limit)
        self._allowed = max(size, min(wanted, quota.limit - sum(others)))

    async def finish(self, size: int) -> None:
        """Count the file, which is now whole, until it is used."""
        await self._quota.blobs.touch(self._key(size, _DONE))

    async def close(self) -> None:
        """Give up the lease."""
        await self._quota.delete_quietly(self._folder, lambda marker: marker.try_id == self._try_id)

    def _key(self, size: int, try_id: str) -> str:
        return f"{self._folder}/{self._file_id}.{size}.{try_id}"


def folder_of(catalog: Catalog, caller: str) -> str:
    """Where a caller's markers are."""
    return f"{catalog.root}/unused/{catalog.signer.name_of(caller)}"


def _check(others: list[int], size: int, limit: int) -> None:
    if len(others) >= _MOST_UPLOADS:
        raise TooLargeError(
            f"A caller may have {_MOST_UPLOADS:,} uploads that no message has used. Send them, or let them expire."
        )
    if sum(others) + size > limit:
        raise TooLargeError(
            f"A caller may have {limit_in_words(limit)} of uploads that no message has used (max_unused_upload_bytes), "
            f"and this one would make it {size_in_words(sum(others) + size)}. Send the others, or let them expire."
        )
