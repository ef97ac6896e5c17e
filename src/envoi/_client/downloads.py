"""Fetching a file part. A download that is cut goes on where it was, and its file appears only when it is whole."""

import asyncio
import contextlib
import errno
import functools
import os
from collections.abc import AsyncGenerator
from pathlib import Path

import httpx2
from msgspec.structs import replace

from .._agents.card import is_http_url
from .._files.disk import write_file
from .._protocol.content import Part
from .._protocol.errors import InvalidResponseError, TransportError, quoted
from .._protocol.files import Progress
from .attempt import Attempt, shown
from .retrying import is_passing, retrying
from .routing import Means
from .transfers import refusal_in, request

_MOST_REDIRECTS = 5
_LONGEST_SILENCE = 60.0


async def save(part: Part, path: str | os.PathLike[str], chunks: AsyncGenerator[bytes, None], overwrite: bool) -> Path:
    """Write the chunks where `Part.save` would put this part."""
    target = Path(path)
    if os.fspath(path).endswith(("/", os.sep)):
        target.mkdir(parents=True, exist_ok=True)
    if not target.is_dir() and target.exists() and not (overwrite and target.is_file()):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
    folder = target if target.is_dir() else target.resolve().parent
    unfinished = folder / f".envoi-{os.urandom(8).hex()}.part"
    try:
        file = unfinished.open("xb")
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(target)) from None
    try:
        async with contextlib.aclosing(chunks):
            await write_file(file, chunks, sync=False)
        if target.is_dir() or not overwrite:
            target = replace(part, url=None, raw=b"").save(target)  # This takes a name that is free.
        unfinished.replace(target.resolve())
    finally:
        unfinished.unlink(missing_ok=True)
    return target


class Download:
    """One file, from any origin. With `stays`, it follows no redirect."""

    def __init__(self, means: Means, attempt: Attempt, url: str, *, stays: bool = False) -> None:
        if not is_http_url(url):
            raise ValueError(f"Only an http or https URL can be downloaded, not {quoted(shown(url))}")
        self._means = means
        self._attempt = attempt
        self._url = url
        self._redirects = 0 if stays else _MOST_REDIRECTS
        self._received = 0
        self._total: int | None = None
        self._etag = ""  # A strong one, without which a download cannot be resumed.

    async def chunks(self, progress: Progress | None = None) -> AsyncGenerator[bytes, None]:
        """The file's bytes as they are stored, never decompressed."""
        attempt, failures = self._attempt, 0
        while True:
            response = await retrying(self._open, attempt, is_send=False)
            try:
                async with contextlib.aclosing(response), contextlib.aclosing(response.aiter_raw()) as chunks:
                    while (chunk := await self._next(chunks)) is not None:
                        self._received, failures = self._received + len(chunk), 0
                        yield chunk
                        if progress is not None:
                            progress(self._received, self._total)
                return
            except TransportError as error:
                failures += 1
                if not (is_passing(error) and self._etag) or failures > attempt.options["retries"]:
                    raise
                attempt.under_way = True  # The server is then waited for, for `resume_timeout`.

    async def _next(self, chunks: AsyncGenerator[bytes, None]) -> bytes | None:
        with self._attempt.translating(self._url):
            async with asyncio.timeout_at(self._attempt.deadline):
                return await anext(chunks, None)

    async def _open(self) -> httpx2.Response:
        headers = {"accept": "*/*", "accept-encoding": "identity"}
        if self._received:
            headers |= {"range": f"bytes={self._received}-", "if-range": self._etag}
        response = await self._followed(headers)
        if not response.is_success:
            raise await refusal_in(response, self._means, self._attempt)
        if self._received:
            is_right = response.headers.get("content-range", "").startswith(f"bytes {self._received}-")
        else:
            is_right = response.status_code == 200
            length, etag = response.headers.get("content-length", ""), response.headers.get("etag", "")
            self._total = int(length) if length.isdecimal() else None
            self._etag = etag if etag.startswith('"') and etag.isascii() else ""
        if not is_right:
            await response.aclose()
            raise self._invalid(f"answered HTTP {response.status_code}, and not with the bytes that were asked for")
        return response

    async def _followed(self, headers: dict[str, str]) -> httpx2.Response:
        """Each step is judged by itself, so credentials do not follow a redirect to another origin."""
        get = functools.partial(request, self._means, self._attempt, "DownloadFile", longest_silence=_LONGEST_SILENCE)
        with self._attempt.translating(self._url):
            url = httpx2.URL(self._url)
            for _ in range(1 + self._redirects):
                response = await get(url, headers)
                if not response.has_redirect_location:
                    return response
                await response.aclose()
                url = url.join(response.headers["location"])
                if not is_http_url(str(url)):
                    raise self._invalid("redirects to an address that is not http or https")
        raise self._invalid(f"redirects more than {self._redirects} times")

    def _invalid(self, problem: str) -> InvalidResponseError:
        error = InvalidResponseError(f"{shown(self._url)} {problem}")
        error._from_client = True
        return error
