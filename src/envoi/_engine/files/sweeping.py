"""Releasing the holds that no task needs any more, which deletes their files.

A pass lists every hold, and asks the task store only about those that are unconfirmed or old.

That a task is missing is not enough. The server may have been started on the wrong store, and must not then delete the
files of the right one. So a hold stays until it is so old that its task could have expired.
"""

import contextlib
import time

from ..._files.catalog import Hold, Kind, Listing
from ..._stores.base import Store, UnreadableError
from ..records import task_json
from ..settings import Settings
from .library import Library

_DEFAULT_RETENTION = 30 * 86_400.0  # For a server that keeps tasks for ever.
_SHORTEST_PAUSE = 0.05
_REST_FACTOR = 20  # Passes take a twentieth of the time at most, however many files there are.


class Sweeper:
    """Confirms and releases holds. Every replica has one, so whatever it does may be done twice."""

    def __init__(self, library: Library, store: Store, settings: Settings) -> None:
        self._library = library
        self._store = store
        keeps = [keep for keep in (settings.keep_finished, settings.keep_waiting) if keep is not None]
        self._retention = min(keeps, default=_DEFAULT_RETENTION)
        self._keep_uploads = settings.files.keep_uploads
        self._seconds = 0.0  # How long the last pass took.

    def pause(self) -> float:
        """How many seconds to wait until the next pass."""
        usual = min(self._library.catalog.blobs.sweep_interval, self._retention / 2, self._keep_uploads / 2)
        return max(usual, _REST_FACTOR * self._seconds, _SHORTEST_PAUSE)

    async def sweep(self) -> None:
        """Make one pass over all files."""
        began = time.monotonic()
        await self._library.catalog.load_key(create=False)
        if not self._library.catalog.has_key:  # No file has been stored yet.
            return
        async with contextlib.aclosing(self._library.catalog.listings()) as pages:
            async for page in pages:
                await self._sweep_page(page)
        await self._library.quota.sweep()
        self._seconds = time.monotonic() - began

    async def _sweep_page(self, page: list[Listing]) -> None:
        catalog, now = self._library.catalog, time.time()
        unconfirmed: dict[str, dict[Hold, float]] = {}  # By task, each with its age.
        old: list[Hold] = []
        for listing in page:
            if not listing.holds:
                await catalog.delete_unless_held(listing.file_id)
            for hold, modified in listing.holds.items():
                age = now - modified
                if hold.kind is Kind.UPLOAD:
                    if now - listing.modified > self._keep_uploads:
                        await catalog.release(hold)
                elif hold.scope != self._library.scope:
                    # A child's engine sweeps its own. Tasks in memory have none once their process has ended.
                    if self._library.is_in_anothers_memory(hold.scope) and age > self._retention:
                        await catalog.release(hold)
                elif hold.kind is not Kind.KEPT:
                    unconfirmed.setdefault(hold.task_id, {})[hold] = age
                elif age > self._retention or not self._store.durable:
                    old.append(hold)
        for task_id, ages in unconfirmed.items():
            with contextlib.suppress(UnreadableError):  # Its files are left with it, for someone to look at.
                await self._review(task_id, ages)
        await self._release_if_gone(old)

    async def _review(self, task_id: str, ages: dict[Hold, float]) -> None:
        """Confirm the holds on the files that a resting task names, and release the rest."""
        catalog, head = self._library.catalog, await self._store.head(task_id)
        if head is None:
            for hold, age in ages.items():
                if age > min(self._keep_uploads, self._retention):
                    await catalog.release(hold)
        elif head.holder is None and (named := await self._named_by(task_id)) is not None:
            for hold, age in ages.items():
                if hold.file_id in named:
                    await catalog.put(hold._replace(kind=Kind.KEPT))
                    await catalog.release(hold)
                # A message may be about to be committed, or may have been refused and be sent again.
                elif hold.kind is Kind.SAVED or age > self._keep_uploads:
                    await catalog.release(hold)

    async def _named_by(self, task_id: str) -> set[str] | None:
        """The files in the task, its state and the records of its steps. None unless it is at rest."""
        record = await self._store.load(task_id)
        if record is None or record.head.holder is not None:
            return None
        bodies = [entry.body for entry in await self._store.entries(task_id)]
        return self._library.signer.ids_in([task_json(record), record.work or b"", *bodies])

    async def _release_if_gone(self, holds: list[Hold]) -> None:
        if not holds:
            return
        present = {each.id for each in await self._store.positions({hold.task_id for hold in holds})}
        for hold in holds:
            with contextlib.suppress(UnreadableError):  # Only `head` tells a damaged task from one that is gone.
                if hold.task_id not in present and await self._store.head(hold.task_id) is None:
                    await self._library.catalog.release(hold)
