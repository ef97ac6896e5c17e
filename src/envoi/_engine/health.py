"""Whether the store can be written, as found out by trying."""

import asyncio
import math

from .._stores.base import Store, StoreError, UnreachableError
from .supervisor import Supervisor

_FRESH_SECONDS = 1.0
_PATIENCE_SECONDS = 2.0


class StoreHealth:
    """Finds out whether the store can be written, by trying a small write.

    One failed write says little, since its own task may be to blame, and an idle server has no write to go by. All who
    ask at once share one try, and a success counts for a second.
    """

    def __init__(self, store: Store, supervisor: Supervisor) -> None:
        self._store = store
        self._supervisor = supervisor
        self._good_until = -math.inf
        self._checking: asyncio.Task[str] | None = None

    def doubt(self) -> None:
        """Forget the last success, since a write has failed."""
        self._good_until = -math.inf

    async def trouble(self) -> str:
        """What is wrong with the store, or the empty string."""
        if asyncio.get_running_loop().time() < self._good_until:
            return ""
        if self._checking is None or self._checking.done():
            self._checking = self._supervisor.spawn(self._check())
        checking = self._checking
        await asyncio.wait([checking], timeout=_PATIENCE_SECONDS)
        if not checking.done() or checking.cancelled():
            return "the store does not answer"
        return checking.result()

    async def _check(self) -> str:
        try:
            await self._store.check()
        except UnreachableError:
            return "the store cannot be reached"
        except StoreError:
            return "the store cannot be written"
        self._good_until = asyncio.get_running_loop().time() + _FRESH_SECONDS
        return ""
