"""A TCP proxy on loopback that cuts its connections."""

import asyncio
import contextlib
from urllib.parse import urlsplit

from loopback import Loopback


class Proxy(Loopback):
    """`budgets` gives, for each connection, how many bytes of answers get through."""

    def __init__(self, url, budgets, holds_answers=False):
        self.cuts = 0
        self.answers_to = {}
        self._port = urlsplit(url if "://" in url else f"//{url}").port
        self._budgets = budgets
        self._holds_answers = holds_answers

    async def serve(self, reader, writer):
        answers, upstream = await asyncio.open_connection("127.0.0.1", self._port)
        self.answers_to[upstream] = answers
        requests = asyncio.create_task(self._copy(reader, upstream, 10**12))
        try:
            if self._holds_answers:
                await requests
            was_cut = await self._copy(answers, writer, next(self._budgets))
            self.cuts += was_cut
        finally:
            requests.cancel()
            upstream.close()

    async def _copy(self, reader, writer, budget):
        with contextlib.suppress(ConnectionError):
            while budget > 0 and (data := await reader.read(65536)):
                writer.write(data[:budget])
                budget -= len(data)
        writer.close()
        return budget <= 0
