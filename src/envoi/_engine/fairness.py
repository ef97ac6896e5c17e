"""Sharing a limit among callers. There is no I/O here."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain, zip_longest


def has_room(used: Counter[str], caller: str, limit: int) -> bool:
    """Whether the caller may have one more of something of which there are `limit`. No count in `used` is 0.

    A caller who is alone may use all of it. Once it is used up, whoever has less than an equal share still gets in,
    so one caller cannot shut out the others. That takes the total to twice the limit at most.
    """
    total = used.total()
    if total < limit:
        return True
    callers = len(used) + (caller not in used)
    return total < 2 * limit and used[caller] < limit / callers


def count_out(used: Counter[str], caller: str) -> None:
    """Take one off the caller's count, and keep no count of 0."""
    used[caller] -= 1
    if used[caller] <= 0:
        del used[caller]


def in_turn(queues: Sequence[Sequence[str]]) -> list[str]:
    """The first of each queue, then the second of each, and so on."""
    return [item for item in chain.from_iterable(zip_longest(*queues)) if item is not None]
