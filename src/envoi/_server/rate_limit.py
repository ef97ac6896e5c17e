"""The limit on how many requests each caller may make."""

import math
import time
from collections import OrderedDict

from .._protocol.errors import TooManyRequestsError

_MAX_CALLERS = 100_000
_ROUNDING_SECONDS = 1e-6


class RateLimit:
    """A leaky bucket for each caller, which holds a minute's requests.

    A bucket is one number: the time at which it will have drained. Each request puts that off by its share of a minute.
    """

    def __init__(self, per_minute: float) -> None:
        self._per_minute = per_minute
        self._drained_at: OrderedDict[str, float] = OrderedDict()  # The least recent caller comes first.

    def count(self, caller: str) -> None:
        """Count one request, or raise TooManyRequestsError if the caller's bucket is full."""
        now = time.monotonic()
        cost = 60 / self._per_minute
        capacity = max(60, cost)  # With a limit below one a minute, the bucket still holds one request.
        drained_at = max(self._drained_at.get(caller, now), now) + cost
        overflow = drained_at - now - capacity
        if overflow > _ROUNDING_SECONDS:
            error = TooManyRequestsError(
                f"A caller may make {self._per_minute:g} requests a minute (max_requests_per_minute)"
            )
            error._retry_after = math.ceil(overflow)
            raise error
        self._drained_at[caller] = drained_at
        self._drained_at.move_to_end(caller)
        oldest_is_empty = next(iter(self._drained_at.values())) < now
        if oldest_is_empty or len(self._drained_at) > _MAX_CALLERS:
            self._drained_at.popitem(last=False)
