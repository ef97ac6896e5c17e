"""Telling replicas of each other's writes with NOTIFY. It is only a hint, so its failures are passed over."""

import asyncio
import contextlib
import hashlib
from collections.abc import Awaitable, Callable, Mapping
from itertools import islice
from typing import Any

from ..base import Listener, StoreError
from ..deadline import Deadline
from .connections import FAILURES, Connector, close

_HINTS_AT_ONCE = 120  # A payload is under 8,000 bytes.
WORK = "work"  # In place of a task's id, it says that the queue has grown.


class Notifications:
    """Sends and receives the hints of one namespace.

    A payload is the sender's name and then words of the form `task id:seq`. Replicas of format 1 read it too.
    """

    def __init__(
        self,
        connector: Connector,
        run: Callable[[str, Mapping[str, Any]], Awaitable[object]],
        namespace: str,
        me: str,
        listener: Listener,
    ) -> None:
        self._connector = connector
        self._run = run
        self._channel = "envoi_" + hashlib.sha256(namespace.encode()).hexdigest()[:32]
        self._me = me
        self._listener = listener
        self._unsent: dict[str, int] = {}
        self._has_unsent = asyncio.Event()
        self._connection: Any = None

    @property
    def is_listening(self) -> bool:
        return self._connection is not None and not self._connection.is_closed()

    def add(self, task_id: str, seq: int) -> None:
        """Have a hint sent soon."""
        self._unsent[task_id] = seq
        self._has_unsent.set()

    async def send_when_due(self) -> None:
        """Wait until there are hints, and send them.

        That is done apart from the commit, since NOTIFY takes a lock on the whole cluster, which must not span an
        fsync.
        """
        await self._has_unsent.wait()
        with contextlib.suppress(StoreError), Deadline(self._connector.name):
            await self._send()

    async def listen(self) -> None:
        """Open the listening connection, unless it is open."""
        if not self.is_listening:
            try:
                with Deadline(self._connector.name):
                    self._connection = await self._connector.connect()
                    await self._connection.add_listener(self._channel, self._heard)
            except (*FAILURES, StoreError):
                self.hang_up()

    def hang_up(self) -> None:
        """Drop the listening connection, which may lead to a database that is no longer the primary."""
        if self._connection is not None:
            self._connection.terminate()

    async def close(self) -> None:
        """Send the last hints, which tell the others of the turns that were handed over."""
        with contextlib.suppress(StoreError, TimeoutError):
            await asyncio.wait_for(self._send(), 1)
        await close(self._connection)

    async def _send(self) -> None:
        self._has_unsent.clear()
        hints = iter([f"{task_id}:{seq}" for task_id, seq in self._unsent.items()])
        self._unsent.clear()
        payloads = []
        while some := list(islice(hints, _HINTS_AT_ONCE)):
            payloads.append(" ".join([self._me, *some]))
        if payloads:
            await self._run("notify", {"channel": self._channel, "payloads": payloads})

    def _heard(self, connection: object, pid: int, channel: str, payload: Any) -> None:
        sender, *hints = payload.split()
        if sender == self._me:
            return
        for hint in hints:
            task_id, _, seq = hint.partition(":")
            if task_id == WORK:
                self._listener.work_due()
            else:
                self._listener.changed(task_id, int(seq))
