"""Agents and helpers for the tests of large files."""

import asyncio
import contextlib
import random
import re
from urllib.parse import urlsplit

import obstore
from loopback import Loopback
from obstore.store import from_url
from support import eventually

import envoi

# More than two parts of an object store's upload, and no multiple of any chunk.
CONTENT = random.Random(17).randbytes(11_000_003)
TWO_CALLERS = envoi.auth.Bearer({"alice-token": "alice", "bob-token": "bob"})


@envoi.agent
async def copier(ctx):
    for file in ctx.files:
        yield await ctx.save_file(ctx.read_file(file), name=file.filename, media_type=file.media_type)


@envoi.agent
async def reader(ctx):
    return " ".join([f"{file.kind}:{len(await content_of(ctx, file))}" for file in ctx.files])


async def content_of(ctx, part, **limits):
    return b"".join([chunk async for chunk in ctx.read_file(part, **limits)])


async def chunks_of(content, size=100_000):
    for start in range(0, len(content), size):
        yield content[start : start + size]


def id_of(part):
    return urlsplit(part.url).path.split("/")[-2]


async def until_expired(http, part):
    async def has_expired():
        return (await http.head(part.url)).status_code == 403

    await eventually(has_expired)


class Place:
    """Where files are kept, as an operator sees it."""

    def ids(self):
        """Of every file that anything at all is stored for."""
        return {key.split("/")[2] for key in self.listing() if key.split("/")[1] == "files"}

    def leftovers(self):
        return [key for key in self.listing() if not key.endswith("/key")]

    async def until(self, condition):
        await eventually(lambda: asyncio.to_thread(condition))

    async def until_only(self, *parts):
        await self.until(lambda: self.ids() == set(map(id_of, parts)))

    async def until_confirmed(self):
        """Until a sweep has looked at every file of a task."""
        await self.until(lambda: not any("hold.saved" in key or "hold.sent" in key for key in self.listing()))


class Folder(Place):
    def __init__(self, path):
        self.setting = path

    def listing(self):
        while True:
            with contextlib.suppress(FileNotFoundError):  # A sweep has just removed a folder.
                return [str(path.relative_to(self.setting)) for path in self.setting.rglob("*") if path.is_file()]


class Bucket(Place):
    def __init__(self, url, s3):
        self._s3 = s3
        self.setting = url
        self._store = from_url(url)

    def listing(self):
        return [each["path"] for each in obstore.list(self._store).collect()]

    def leftovers(self):
        """With the parts of uploads that were never completed, which no listing of keys shows."""
        prefix = urlsplit(self.setting).path[1:]
        unfinished = self._s3.curl("/bucket?uploads=")
        unfinished.check_returncode()
        return super().leftovers() + re.findall(f"<Key>{prefix}/[^<]*", unfinished.stdout)


@contextlib.asynccontextmanager
async def begun_upload(server, headers, sent=b""):
    """A connection on which an upload's head, and the start of its body, have been sent."""
    address = urlsplit(server.url)
    answers, connection = await asyncio.open_connection(address.hostname, address.port)
    connection.write(f"POST /files:upload?name=a.bin HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n\r\n".encode() + sent)
    await connection.drain()
    with contextlib.closing(connection):
        yield answers, connection


class Site(Loopback):
    """Another server, on loopback. `pages` has the raw answer for each path. A list of pieces ends in silence."""

    def __init__(self, **pages):
        self.pages = pages
        self.requests = []

    async def serve(self, requests, connection):
        self.requests.append(head := (await requests.readuntil(b"\r\n\r\n")).decode().lower())
        page = self.pages[urlsplit(head.split()[1]).path[1:]]
        connection.writelines(page if isinstance(page, list) else [page])
        await (requests.read() if isinstance(page, list) else connection.drain())


def answer(status=200, body=b"", **headers):
    lines = {"content-length": len(body), "connection": "close"} | {k.replace("_", "-"): v for k, v in headers.items()}
    described = "".join(f"{name}: {value}\r\n" for name, value in lines.items() if value is not None)
    return f"HTTP/1.1 {status} X\r\n{described}\r\n".encode() + body
