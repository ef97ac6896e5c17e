"""The contract between the catalog of files and what keeps their bytes: a folder, or an object store's bucket."""

import os
from collections.abc import AsyncGenerator, AsyncIterable
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote

from .. import _extras
from .._stores.base import StoreError


class ObjectStore(Protocol):
    """One of obstore's stores, which is an optional dependency."""

    def put_async(self, path: str, file: Any) -> Any: ...


class BlobError(StoreError):
    """The folder or object store has failed. The text may name a path or a host, so it is not for callers."""

    def __init__(self, message: str, *, is_full: bool = False) -> None:
        super().__init__(message)
        self.is_full = is_full

    @property
    def reason(self) -> str:
        """What a caller may be told."""
        return "The file store is full" if self.is_full else "The file store is not available"


class Blob(NamedTuple):
    """An item of a listing."""

    key: str
    modified: float  # In seconds since 1970.


class Blobs(Protocol):
    """Bytes by key. A key is a path with slashes, and never has a user's text in it. Failures raise BlobError."""

    sweep_interval: float  # How often it is worth listing everything, in seconds.

    async def write(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        """Store a large value under a new key. What `chunks` raises is passed on, and may leave a part behind."""

    def read(self, key: str, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        """Read a range of a large value."""

    async def create(self, key: str, content: bytes) -> bool:
        """Store a small value, whole or not at all. False if the key is taken."""

    async def get(self, key: str) -> bytes | None:
        """Read a small value, or None if there is none."""

    async def touch(self, key: str) -> None:
        """Store an empty value, or renew its time."""

    async def delete(self, key: str) -> None:
        """Remove a value. It is no error if there is none."""

    def below(self, folder: str) -> AsyncGenerator[list[Blob], None]:
        """Every key in this folder and in those below it, a page at a time."""


def folder_beside(database: Path) -> Path:
    """The default folder for the files of a SQLite store.

    Each SQLite file has a folder of its own, since a folder's sweep asks one store which tasks are left.
    """
    return database.with_name(f"{database.name}-files")


def blobs_for(setting: str | os.PathLike[str] | ObjectStore, max_file_bytes: int) -> Blobs:
    """The place that the `files` setting names. Nothing is opened yet."""
    from .folder import Folder

    if isinstance(setting, str) and setting.startswith("file:"):
        setting = unquote(setting.removeprefix("file:").removeprefix("//"))
    if isinstance(setting, os.PathLike) or (isinstance(setting, str) and setting and "://" not in setting):
        return Folder(Path(setting).expanduser().absolute())
    if not (setting and isinstance(setting, str)) and not hasattr(setting, "put_async"):
        raise TypeError(f"files must be a folder, a URL such as s3://bucket/prefix, or an obstore store: {setting!r}")
    _extras.require("files")
    from .bucket import Bucket

    return Bucket(setting, max_file_bytes)
