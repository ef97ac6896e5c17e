"""This process among the others that share a file: its lease, and news of what they write."""

import time
from typing import Any

import apsw

from ..._logs import logger
from ..._protocol.stamps import clock

POLL_SECONDS = 0.02


class Presence:
    """Lives on the writer's thread, so a handler that blocks the event loop does not cost the lease."""

    def __init__(self, db: apsw.Connection, holder: str, lease: float) -> None:
        self._db = db
        self._holder = holder
        self._lease = lease
        self._position = self._newest_position()
        self._data_version = None
        self._next_poll = self._wary_until = 0.0
        self._renewed = time.time()
        self._renew()

    @property
    def trusts_leases(self) -> bool:
        """Not soon after our own renewals stalled: a full disk or a held lock stalls everyone's."""
        now = time.time()
        return now >= self._wary_until and now - self._renewed < self._lease / 2

    def tend(self) -> list[tuple[str, int]]:
        """Renew the lease when due, and return the logs that have grown since another process last wrote."""
        if time.monotonic() < self._next_poll:
            return []
        self._next_poll = time.monotonic() + POLL_SECONDS
        try:
            if time.monotonic() >= self._next_renewal:
                self._renew()
            return self._news()
        except apsw.Error as error:
            logger.warning("Could not renew this process's lease or read its peers' writes: %s", error)
            return []

    def leave(self) -> None:
        self._db.execute("DELETE FROM leases WHERE holder = ?", (self._holder,))

    def _renew(self) -> None:
        self._next_renewal = time.monotonic() + self._lease / 5
        with self._db as db:
            db.execute("REPLACE INTO leases VALUES (?, ?)", (self._holder, clock() + int(self._lease * 1e6)))
            db.execute("DELETE FROM leases WHERE expires < ?", (clock() - 86_400_000_000,))
        if time.time() - self._renewed >= self._lease / 2:
            self._wary_until = time.time() + self._lease / 2
        self._renewed = time.time()

    def _news(self) -> list[tuple[str, int]]:
        # The position is read first, so that a write which lands in between is left for the next poll.
        position = self._newest_position()
        data_version = self._db.execute("PRAGMA data_version").get  # moves only when others commit
        news: Any = []
        if data_version != self._data_version:
            news = self._db.execute(
                "SELECT task_id, max(seq) FROM events NOT INDEXED WHERE position > ? GROUP BY task_id",
                (self._position,),
            ).fetchall()
        self._position, self._data_version = position, data_version
        return list(news)

    def _newest_position(self) -> int:
        position: int = self._db.execute("SELECT coalesce(max(position), 0) FROM events").get
        return position
