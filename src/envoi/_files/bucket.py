"""Blobs in S3, GCS or Azure, through obstore. The methods are those of `Blobs`, which describes them."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import from_url

from .blobs import Blob, BlobError, ObjectStore
from .disk import CHUNK_BYTES, batched

_SCHEMES = "s3", "s3a", "gs", "az", "azure", "abfs", "abfss", "adl"
# S3 takes up to 10,000 parts, of at least 5 MiB each.
_SMALLEST_PART, _MOST_PARTS = 5 * 1024 * 1024, 10_000
_PARTS_AT_ONCE = 3
# obstore's own default would keep a caller waiting for minutes while the store is down.
_RETRIES: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=20)}
_ABORT_SECONDS = 5


class Bucket:
    """Blobs in an object store.

    Credentials and endpoints come from the usual environment variables, unless the store is given as an object.
    """

    sweep_interval = 60.0  # Each listing is paid for.

    def __init__(self, setting: str | ObjectStore, max_file_bytes: int) -> None:
        self._store: Any = _store_at(setting) if isinstance(setting, str) else setting
        self._part_bytes = max(_SMALLEST_PART, int(max_file_bytes) // _MOST_PARTS + 1)

    async def write(self, key: str, chunks: AsyncIterable[bytes]) -> None:
        writer = obstore.open_writer_async(
            self._store, key, buffer_size=self._part_bytes, max_concurrency=_PARTS_AT_ONCE
        )
        try:
            async for batch in batched(chunks):
                with _translating():
                    await writer.write(batch)
        except BaseException as error:
            # Or the parts so far would stay, hidden and paid for.
            with contextlib.suppress(Exception):
                await asyncio.wait_for(writer.__aexit__(type(error), error, None), _ABORT_SECONDS)
            raise
        with _translating():
            await writer.close()

    async def read(self, key: str, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        """Read a range, in several requests if need be.

        obstore ends a request after 30 seconds however slow our own reader is, so the rest is asked for again.
        """
        while start < stop:
            asked_from = start
            try:
                with _translating():
                    found = await obstore.get_async(self._store, key, options={"range": (start, stop)})
                    async for chunk in found.stream(CHUNK_BYTES):
                        start += len(chunk)
                        yield chunk
                return
            except BlobError:
                if start == asked_from:
                    raise

    async def create(self, key: str, content: bytes) -> bool:
        with _translating(), contextlib.suppress(AlreadyExistsError):
            await obstore.put_async(self._store, key, content, mode="create")
            return True
        return await self.get(key) == content  # obstore may have repeated a request whose answer was lost.

    async def get(self, key: str) -> bytes | None:
        with _translating(), contextlib.suppress(FileNotFoundError):
            found = await obstore.get_async(self._store, key)
            return bytes(await found.bytes_async())
        return None

    async def touch(self, key: str) -> None:
        with _translating():
            await obstore.put_async(self._store, key, b"")

    async def delete(self, key: str) -> None:
        with _translating(), contextlib.suppress(FileNotFoundError):
            await obstore.delete_async(self._store, key)

    async def below(self, folder: str) -> AsyncGenerator[list[Blob], None]:
        with _translating():
            async for page in obstore.list(self._store, folder, chunk_size=1000):
                yield [Blob(each["path"], each["last_modified"].timestamp()) for each in page]


def _store_at(url: str) -> Any:
    # Only the scheme is shown, since the rest may hold a password.
    if (scheme := urlsplit(url).scheme) not in _SCHEMES:
        raise ValueError(f"Unknown place for files {scheme!r}. Use a folder, or s3://, gs:// or az://bucket/prefix.")
    try:
        return from_url(url, retry_config=_RETRIES)
    except BaseError as error:
        raise ValueError(f"The object store for files cannot be used: {_summary(error)}") from None


@contextlib.contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError, NotImplementedError) as error:
        raise BlobError(f"The object store for files has failed: {_summary(error)}") from error


def _summary(error: Exception) -> str:
    """The error's text, less the many lines of Rust's debug output that obstore adds."""
    return " ".join(str(error).partition("\n\nDebug source")[0].split())[:500]
