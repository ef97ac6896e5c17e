"""The stored files of the tasks that an operator erases, retries or signals."""

import contextlib
from collections.abc import Collection, Container
from typing import NamedTuple

from .._files.blobs import Blobs
from .._files.catalog import Catalog, Hold, Kind
from .._files.quota import folder_of


class Release(NamedTuple):
    """The holds that an erasure releases, and how many files have no other."""

    holds: list[Hold]
    files: int


class StoredFiles:
    """An agent's stored files, as an operator reaches them.

    `blobs` is None if nobody has said where files are kept. A place that has no files yet is left as it is.
    """

    def __init__(self, blobs: Blobs | None, namespace: str) -> None:
        self._catalog = None if blobs is None else Catalog(blobs, namespace)

    async def exist(self) -> bool:
        """Whether this is a place in which the agent has kept files."""
        return await self._opened() is not None

    async def hold(self, documents: Collection[bytes], caller: str, scope: str, task_id: str) -> None:
        """Keep those of the caller's files that are named anywhere in these, as for a message to the task."""
        if catalog := await self._opened():
            await catalog.keep(catalog.signer.ids_in(documents), Kind.SENT, caller, scope, task_id)

    async def held_by(self, task_ids: Container[str], caller: str | None) -> Release:
        """Find the holds of these tasks.

        With a `caller`, all that is theirs: their uploads too, and what tasks that have expired still hold.
        """
        catalog = await self._opened()
        if catalog is None:
            return Release([], 0)
        holds, freed, kept = [], set(), set()
        async with contextlib.aclosing(catalog.listings()) as pages:
            async for page in pages:
                for listing in page:
                    is_callers = caller is not None and catalog.signer.belongs_to(listing.file_id, caller)
                    if meant := [hold for hold in listing.holds if is_callers or hold.task_id in task_ids]:
                        holds += meant
                        freed.add(listing.file_id)
                        if len(meant) < len(listing.holds):
                            kept.add(listing.file_id)
        return Release(holds, len(freed - kept))

    async def release(self, holds: list[Hold], caller: str | None) -> None:
        """Release the holds that `held_by` has found. A `caller`'s uploads then no longer count against their quota."""
        catalog = await self._opened()
        if catalog is None:
            return
        for hold in holds:
            await catalog.release(hold)
        if caller is not None:
            for marker in [blob async for page in catalog.blobs.below(folder_of(catalog, caller)) for blob in page]:
                await catalog.blobs.delete(marker.key)

    async def _opened(self) -> Catalog | None:
        """The catalog, or None if the agent has never kept a file here."""
        if self._catalog is None:
            return None
        await self._catalog.load_key(create=False)
        return self._catalog if self._catalog.has_key else None
