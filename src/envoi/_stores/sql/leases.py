"""Telling which other processes have died. There is no I/O here.

A lease that has run out usually means that its process is gone, but three things make a healthy one look the same:

- The database was away or locked, or its clock jumped. That hits every lease, ours too, so no lease is judged until
  our own has been renewed steadily for a while.
- A handler holds the GIL, which stops the heartbeat's thread too. The process is then still present, and is given
  several leases before it counts as dead. From outside, a paused process looks no different.
- The clock was set back, and a dead process's lease seems to last for hours. So a lease that has not been renewed for
  its whole length, by our own steady clock, has run out whatever it says.
"""

import hashlib
from collections.abc import Mapping

from ..._protocol.ids_and_times import new_id

LEASES_WHILE_PRESENT = 5


def new_holder(namespace: str, lease: float) -> str:
    """A name for this process. It has what others need to know of it, for which format 1 has no columns."""
    return f"{new_id()}.{_mark_of(namespace)}/{lease:g}"


def may_serve(holder: str, namespace: str) -> bool:
    """Whether the process of this name may be serving the namespace. The name of one of format 1 does not say."""
    return "/" not in holder or f".{_mark_of(namespace)}/" in holder


def _mark_of(namespace: str) -> str:
    return hashlib.sha256(namespace.encode()).hexdigest()[:8]


class Leases:
    """Remembers since when each lease has stood still. `now` is in seconds of a steady clock."""

    def __init__(self) -> None:
        self._unchanged: dict[str, tuple[int | None, float]] = {}

    def forget(self) -> None:
        """Forget what has been seen.

        Our own renewals were disturbed, so the silence of others until now says nothing.
        """
        self._unchanged.clear()

    def lapsed(self, leases: Mapping[str, int | None], database_time: int, now: float) -> list[str]:
        """The holders whose lease has run out, or who have none. `leases` has when each one's ends."""
        before, self._unchanged = self._unchanged, {}
        for holder, expires in leases.items():
            is_same = holder in before and before[holder][0] == expires
            self._unchanged[holder] = before[holder] if is_same else (expires, now)
        return [
            holder
            for holder, expires in leases.items()
            if expires is None or expires < database_time or self._is_silent_for(1, holder, now)
        ]

    def is_dead(self, holder: str, now: float, *, present: bool) -> bool:
        """Whether a holder whose lease has lapsed is dead: it has left, is not present, or has been silent too long."""
        has_left = self._unchanged[holder][0] is None
        return has_left or not present or self._is_silent_for(LEASES_WHILE_PRESENT, holder, now)

    def _is_silent_for(self, leases: int, holder: str, now: float) -> bool:
        _, _, length = holder.partition("/")
        return bool(length) and now - self._unchanged[holder][1] > leases * float(length)
