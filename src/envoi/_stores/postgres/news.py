"""Telling replicas of each other's writes: by NOTIFY as a hint, with polling behind it."""

import asyncio
import contextlib
import contextvars
import hashlib
import time
from itertools import islice
from typing import Any

from ..base import Listener, StoreError
from .database import FAILURES, Database, close

_HINTS_AT_ONCE = 120  # a payload is under 8,000 bytes
_POLL_SECONDS, _POLL_BEHIND_HINTS_SECONDS = 0.05, 0.5
_WORK = "work"


class News:
    def __init__(self, database: Database, namespace: str, me: str, listener: Listener) -> None:
        self._database = database
        self._channel = "envoi_" + hashlib.sha256(namespace.encode()).hexdigest()[:32]
        self._me = me
        self._listener = listener
        self._untold: dict[str, int] = {}
        self._has_news = asyncio.Event()
        self._connection: Any = None

    async def start(self) -> None:
        await self._listen()
        loop = asyncio.get_running_loop()
        self._loops = [loop.create_task(each(), context=contextvars.Context()) for each in (self._tell, self._poll)]

    async def stop(self) -> None:
        for loop in self._loops:
            loop.cancel()
        await asyncio.wait(self._loops)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._send(), 1)
        await close(self._connection)

    def changed(self, task_id: str, seq: int) -> None:
        self._untold[task_id] = seq
        self._has_news.set()

    def work_due(self) -> None:
        self.changed(_WORK, 0)

    async def _tell(self) -> None:
        """Apart from the commit: NOTIFY takes a lock on the whole cluster, which must not be held through an fsync."""
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            await self._send()

    async def _send(self) -> None:
        hints, self._untold = (f"{task_id}:{seq}" for task_id, seq in self._untold.items()), {}
        payloads = []
        while some := list(islice(hints, _HINTS_AT_ONCE)):
            payloads.append(" ".join([self._me, *some]))
        with contextlib.suppress(StoreError):
            if payloads:
                await self._database.run(
                    "SELECT pg_notify($1, each) FROM unnest($2::text[]) each", self._channel, payloads
                )

    def _heard(self, connection: object, pid: int, channel: str, payload: Any) -> None:
        sender, *hints = payload.split()
        for task_id, _, seq in (hint.partition(":") for hint in hints if sender != self._me):
            if task_id == _WORK:
                self._listener.work_due()
            else:
                self._listener.changed(task_id, int(seq))

    async def _listen(self) -> bool:
        """Through a pooler, LISTEN would stay behind on a connection that somebody else gets next."""
        if self._database.is_direct and (self._connection is None or self._connection.is_closed()):
            try:
                self._connection = await self._database.connect()
                await self._connection.add_listener(self._channel, self._heard)
            except FAILURES:
                await close(self._connection)
                return False
        return self._database.is_direct

    async def _poll(self) -> None:
        """Even with nothing to watch it asks now and then, which keeps `reachable` true to life."""
        asked = cost = 0.0
        while True:
            hinted = await self._listen()
            await asyncio.sleep(max(_POLL_BEHIND_HINTS_SECONDS if hinted else _POLL_SECONDS, min(cost * 10, 2)))
            # A caller can follow any text, but only ids that Envoi made can be found.
            watched = [each for each in {*self._listener.followed(), *self._listener.held()} if each.isprintable()]
            if watched or time.monotonic() - asked >= _POLL_BEHIND_HINTS_SECONDS:
                asked = time.monotonic()
                with contextlib.suppress(StoreError):
                    for task_id, seq in await self._database.read(
                        "SELECT id, seq FROM envoi.tasks WHERE id = ANY ($1)", watched
                    ):
                        self._listener.changed(task_id, seq)
                cost = time.monotonic() - asked
