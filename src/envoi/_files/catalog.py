"""The stored files of one agent, and what holds each of them. This layout is a stored format.

    NAMESPACE/
        key                            The `Signer`.
        files/ID/hold.KIND.SCOPE.TASK  An empty marker for each reason to keep the file. One is written first.
        files/ID/data-RANDOM           The bytes.
        files/ID/info                  Name, type and size. It is written last, and only then is there a file.
        files/ID/deleting-RANDOM       The notice that is described below.
        unused/CALLER/ID.SIZE.TRY      An empty marker for each upload that counts against a quota.

Nothing about files is in the task store, so this works with every kind of store.

A file is deleted when its last hold is released, with no lock. Two rules decide the race with a new hold. Whoever
deletes a file first writes a notice, and goes on only if there is still no hold. Whoever adds a hold trusts the file
only if there is then no notice. So at least one of the two sees what the other has done.
"""

import asyncio
import contextlib
import hashlib
import os
import re
import time
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from enum import StrEnum
from typing import NamedTuple

import msgspec

from .blobs import Blob, BlobError, Blobs
from .signing import Signer

_FORMAT = 2
_INFO, _NOTICE = "info", "deleting-"
_NOTICE_SECONDS = 300  # An older one is taken for what a crash has left.
_WAITS_FOR_A_NOTICE = 0, 0.01, 0.05, 0.25, 1.0
_KEY = re.compile(r"/files/(?P<id>[0-9a-f]{56})/(?P<name>[^/]+)$")
_HOLD = re.compile(r"hold\.(upload|sent|saved|kept)\.(\w*)\.([\w-]*)")


class Kind(StrEnum):
    """Why a file is held. The values are stored."""

    UPLOAD = "upload"  # A caller may yet use it in a message.
    SENT = "sent"  # A message to the task has it, and may have been refused.
    SAVED = "saved"  # The task's handler has saved or named it, in an attempt that may be rolled back.
    KEPT = "kept"  # The task is known to name it.


class Hold(NamedTuple):
    """One reason to keep a file."""

    file_id: str
    kind: Kind
    scope: str = ""  # Where the task is to be found.
    task_id: str = ""


class FileInfo(msgspec.Struct, frozen=True):
    """What is known of a file that is whole."""

    id: str
    name: str
    media_type: str
    size: int
    data: str  # The name of the blob with its bytes.


class Listing(NamedTuple):
    """All that is stored for one id."""

    file_id: str
    holds: dict[Hold, float]  # Each with its time.
    others: list[Blob]

    @property
    def is_whole(self) -> bool:
        """Whether there is a file."""
        return any(blob.key.endswith(f"/{_INFO}") for blob in self.others)

    @property
    def is_being_deleted(self) -> bool:
        """Whether it has a notice."""
        cutoff = time.time() - _NOTICE_SECONDS
        return any(f"/{_NOTICE}" in blob.key and blob.modified > cutoff for blob in self.others)

    @property
    def modified(self) -> float:
        """When anything was last written for it."""
        return max([*self.holds.values(), *(blob.modified for blob in self.others)])


class _Key(msgspec.Struct):
    format: int
    signer: Signer


class Catalog:
    """Stores, holds and deletes the files of one agent. Every method may raise BlobError."""

    def __init__(self, blobs: Blobs, namespace: str) -> None:
        self.blobs = blobs
        self.root = _folder_name(namespace)
        self.has_key = False
        self.signer = Signer.new()  # It signs nothing until it is stored, or is replaced by the one that is.
        self.mark = b"/files/"  # What every address of this site has in it, as far as that is known.

    async def load_key(self, *, create: bool) -> None:
        """Read the key, unless that is done.

        With `create` it is read in any case, and stored if it is missing: if this is the first process here, or if
        someone has emptied the place, whose next files would otherwise be lost at a restart.
        """
        if self.has_key and not create:
            return
        root = self.root
        stored = await self.blobs.get(f"{root}/key")
        if stored is None and not create:
            return
        if stored is None:
            await self.blobs.create(f"{root}/key", msgspec.json.encode(_Key(_FORMAT, self.signer)))
            stored = await self.blobs.get(f"{root}/key")
        try:
            key = msgspec.json.decode(stored or b"", type=_Key)
        except msgspec.DecodeError:
            raise BlobError(f"The key of the stored files, {root}/key, is damaged. Restore it from a backup.") from None
        if key.format > _FORMAT:
            raise BlobError(f"The stored files have format {key.format}, which needs a newer Envoi")
        self.signer, self.mark, self.has_key = key.signer, key.signer.mark, True

    async def info(self, file_id: str) -> FileInfo | None:
        """What is known of a file, or None if there is no such file or only a part of one."""
        stored = await self.blobs.get(self._key(file_id, _INFO))
        try:
            return None if stored is None else msgspec.json.decode(stored, type=FileInfo)
        except msgspec.DecodeError:
            raise BlobError(f"{self._key(file_id, _INFO)} is damaged") from None

    async def read(self, info: FileInfo, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        """A range of a file, all of it or an error."""
        key = self._key(info.id, info.data)
        async with contextlib.aclosing(self.blobs.read(key, start, stop)) as chunks:
            async for chunk in chunks:
                start += len(chunk)
                yield chunk
        if start != stop:
            raise BlobError(f"{key} is shorter than when it was stored")

    async def write(self, hold: Hold, name: str, media_type: str, chunks: AsyncIterable[bytes]) -> FileInfo:
        """Store a file under the hold's id. A file never changes, so of two with one id the first counts."""
        file_id, data, size = hold.file_id, f"data-{os.urandom(8).hex()}", 0

        async def counted() -> AsyncGenerator[bytes, None]:
            nonlocal size
            async for chunk in chunks:
                size += len(chunk)
                yield chunk

        await self.put(hold)  # So that a sweep finds what a crash leaves.
        try:
            await self.blobs.write(self._key(file_id, data), counted())
            await self.put(hold)  # Its age counts from here.
            if all(blob.key != self._key(file_id, data) for blob in (await self._listing(file_id)).others):
                raise BlobError(f"The file {file_id} was swept while it was being stored")
        except BaseException:
            with contextlib.suppress(BlobError):  # The sweep will see to it.
                await self.blobs.delete(self._key(file_id, data))
                if not (await self._listing(file_id)).others:  # Otherwise another writer shares the hold.
                    await self.blobs.delete(self._key_of(hold))
            raise
        info = FileInfo(file_id, name, media_type, size, data)
        if await self.blobs.create(self._key(file_id, _INFO), msgspec.json.encode(info)):
            return info
        await self.blobs.delete(self._key(file_id, data))
        if (first := await self.info(file_id)) is None:
            raise BlobError(f"The file {file_id} was swept while it was being stored")
        return first

    async def add(self, hold: Hold) -> bool:
        """Hold a file that exists already. False if there is none."""
        before = await self._listing(hold.file_id)
        if not before.is_whole:
            return False
        # A hold of the kind SAVED is the weakest, so any other of its task will do in its place.
        enough = list(Kind) if hold.kind is Kind.SAVED else [Kind.KEPT]
        if not any(hold._replace(kind=kind) in before.holds for kind in enough):
            await self.put(hold)
        for seconds in _WAITS_FOR_A_NOTICE:  # Its writer gives up if it has seen the hold.
            await asyncio.sleep(seconds)
            if not (await self._listing(hold.file_id)).is_being_deleted:
                return await self.info(hold.file_id) is not None
        return False

    async def put(self, hold: Hold) -> None:
        """Write a hold, for a file that is known to have another or is about to be written."""
        await self.blobs.touch(self._key_of(hold))

    async def keep(self, file_ids: Iterable[str], kind: Kind, caller: str, scope: str, task_id: str) -> None:
        """Hold, for the task, those of these files that are the caller's and still there."""
        for file_id in file_ids:
            if self.signer.belongs_to(file_id, caller):
                await self.add(Hold(file_id, kind, scope, task_id))

    async def release(self, hold: Hold) -> None:
        """Remove a hold, and the file if that was its last."""
        await self.blobs.delete(self._key_of(hold))
        await self.delete_unless_held(hold.file_id)

    async def delete_unless_held(self, file_id: str) -> None:
        """Delete a file that has no hold. The info goes first, so that nobody sees a file without its bytes."""
        if (await self._listing(file_id)).holds:
            return
        notice = self._key(file_id, _NOTICE + os.urandom(8).hex())
        with contextlib.suppress(BlobError):  # On a disk that is full, deleting is the only way out.
            await self.blobs.touch(notice)
        listing = await self._listing(file_id)
        if not listing.holds:
            for blob in sorted(listing.others, key=lambda blob: not blob.key.endswith(f"/{_INFO}")):
                if blob.key != notice:
                    await self.blobs.delete(blob.key)
        await self.blobs.delete(notice)

    async def listings(self) -> AsyncGenerator[list[Listing], None]:
        """The listing of every id, a page at a time. A few stores list in no order, so one id may come in pieces."""
        last: list[Listing] = []
        async with contextlib.aclosing(self.blobs.below(f"{self.root}/files")) as pages:
            async for blobs in pages:
                page = _grouped(blobs, last)
                yield page[:-1]
                last = page[-1:]  # It may go on in the next page.
        yield last

    async def _listing(self, file_id: str) -> Listing:
        blobs = [blob async for page in self.blobs.below(f"{self.root}/files/{file_id}") for blob in page]
        return _grouped(blobs, [Listing(file_id, {}, [])])[0]

    def _key_of(self, hold: Hold) -> str:
        return self._key(hold.file_id, f"hold.{hold.kind}.{hold.scope}.{hold.task_id}")

    def _key(self, file_id: str, name: str) -> str:
        return f"{self.root}/files/{file_id}/{name}"


def _grouped(blobs: list[Blob], listings: list[Listing]) -> list[Listing]:
    """Add the blobs to the listings. What is not ours is left alone."""
    for blob in blobs:
        if match := _KEY.search(blob.key):
            if not listings or listings[-1].file_id != match["id"]:
                listings.append(Listing(match["id"], {}, []))
            if hold := _HOLD.fullmatch(match["name"]):
                listings[-1].holds[Hold(match["id"], Kind(hold[1]), hold[2], hold[3])] = blob.modified
            else:
                listings[-1].others.append(blob)
    return listings


def _folder_name(namespace: str) -> str:
    """The name of a namespace's folder.

    A person can read its start, and its end tells apart the names that a file system would not.
    """
    return f"{re.sub('[^a-z0-9]+', '-', namespace.lower())[:40]}-{digest_of(namespace)}".lstrip("-")


def digest_of(namespace: str) -> str:
    """What stands for a namespace in a key."""
    return hashlib.sha256(namespace.encode()).hexdigest()[:16]
