"""Reading and writing local files a chunk at a time, beside the event loop."""

import asyncio
import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from .._agents.threads import in_spare_thread

T = TypeVar("T")

CHUNK_BYTES = 1024 * 1024


def run_in_thread(function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
    """Call a function in a thread, and return a future of its result.

    The loop's own pool is not used, since its few threads may all be a handler's that wait for a file.
    """
    return in_spare_thread(function, *args)


async def read_file(path: Path, start: int = 0, stop: int | None = None) -> AsyncGenerator[bytes, None]:
    """The bytes from `start` up to `stop`, or else to the end."""
    file = await run_in_thread(lambda: path.open("rb"))
    try:
        if start:
            file.seek(start)
        while stop is None or start < stop:
            chunk = await run_in_thread(file.read, CHUNK_BYTES if stop is None else min(CHUNK_BYTES, stop - start))
            if not chunk:
                return
            start += len(chunk)
            yield chunk
    finally:
        _close_soon(file)


async def write_file(file: BinaryIO, chunks: AsyncIterable[bytes], *, sync: bool) -> None:
    """Write the chunks and close the file. With `sync`, they are then safe from a power cut."""
    writing = run_in_thread(file.write, b"")
    try:
        async for batch in batched(chunks):  # Each is gathered while the one before it is being written.
            await writing
            writing = run_in_thread(file.write, batch)
        await writing
        await run_in_thread(_finish, file, sync)
    finally:
        if not (writing.cancel() or writing.cancelled()):
            writing.exception()  # Or asyncio would log an error that nobody has seen.
        _close_soon(file)


async def batched(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes, None]:
    """Small chunks joined and large ones cut, since each costs a hand-over to a thread and is held whole."""
    batch = bytearray()  # In a list, chunks of one byte would cost far more than they hold.
    async for chunk in chunks:
        if not batch and len(chunk) == CHUNK_BYTES:
            yield chunk
            continue
        for start in range(0, len(chunk), CHUNK_BYTES):
            batch += chunk[start : start + CHUNK_BYTES]
            if len(batch) >= CHUNK_BYTES:
                yield bytes(batch)
                batch.clear()
    if batch:
        yield bytes(batch)


def _finish(file: BinaryIO, sync: bool) -> None:
    file.flush()
    if sync:
        os.fsync(file.fileno())
    file.close()


def _close_soon(file: BinaryIO) -> None:
    """Close the file in a thread. After a cancellation another may still be using it, and closing waits for that."""

    def close() -> None:
        with contextlib.suppress(OSError):  # What it could not flush is being thrown away.
            file.close()

    if not file.closed:
        run_in_thread(close)
