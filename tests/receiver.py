"""A webhook receiver on loopback, whose answers the test decides."""

import asyncio
import contextlib
from typing import NamedTuple

from loopback import Loopback

import envoi


class Post(NamedTuple):
    target: str
    headers: dict
    body: bytes
    status: int

    @property
    def event(self):
        return envoi.read_webhook({"authorization": "Bearer any"}, self.body, token="any")


class Receiver(Loopback):
    def __init__(self):
        self.status = 200
        self.body = ""
        self.answering = asyncio.Event()
        self.answering.set()
        self.connections = 0
        self.posts = asyncio.Queue()

    @property
    def url(self):
        return f"{super().url}/hook"

    async def accepted_until(self, state):
        """The posts that were answered with 200, up to the one that brings this state."""
        posts = []
        while not posts or getattr(posts[-1].event, "status", envoi.TaskStatus()).state is not state:
            post = await self.posts.get()
            posts += [post] if post.status == 200 else []
        return posts

    async def drain(self):
        """Once its callers are dead: waits until it has read all that they sent."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)  # It is accepted after theirs.
        with contextlib.closing(writer):
            writer.write_eof()
            await reader.read()
        await asyncio.gather(*self.handlers)

    async def serve(self, reader, writer):
        self.connections += 1
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            post = Post(
                first.split()[1], headers, await reader.readexactly(int(headers["content-length"])), self.status
            )
            self.posts.put_nowait(post)
            await self.answering.wait()
            head = f"HTTP/1.1 {post.status} X\r\nlocation: /moved\r\ncontent-length: {len(self.body)}"
            writer.write(f"{head}\r\n\r\n{self.body}".encode())
