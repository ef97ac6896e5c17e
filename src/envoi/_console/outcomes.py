"""How many tasks have ended in each way, over time."""

import math
from collections import Counter
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from .._admin.results import TaskSummary
from .._protocol.tasks import state_label

MAX_TASKS = 100_000  # Only this many of the newest tasks are counted.
_MAX_BARS = 48
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_BAR_SECONDS = _MINUTE, 2 * _MINUTE, 10 * _MINUTE, _HOUR, 6 * _HOUR, _DAY, 7 * _DAY, 30 * _DAY, 365 * _DAY


async def outcomes_of(tasks: AsyncIterator[TaskSummary], since: datetime | None) -> dict[str, Any]:
    """Bars of equal length up to now, from `since` or else from the oldest task. `tasks` come newest first."""
    by_minute: Counter[tuple[int, str]] = Counter()
    oldest = newest = datetime.now(UTC).timestamp()
    seen = 0
    while seen < MAX_TASKS and (task := await anext(tasks, None)):
        seen += 1
        time = task.updated.timestamp()
        oldest, newest = min(oldest, time), max(newest, time)  # The store's clock may be ahead of ours.
        if task.state.is_terminal:
            by_minute[int(time // _MINUTE), state_label(task.state)] += 1
    is_cut = await anext(tasks, None) is not None
    start = oldest if since is None or is_cut else min(oldest, since.timestamp())
    length = _bar_length(newest - start)
    first = math.floor(start / length)
    bars = [Counter[str]() for _ in range(first, math.floor(newest / length) + 1)]
    for (minute, state), count in by_minute.items():
        bars[minute * _MINUTE // length - first][state] += count
    return {"start": first * length * 1000, "seconds": length, "bars": bars, "cutAt": seen if is_cut else None}


def _bar_length(seconds: float) -> int:
    """The shortest length of a bar with which so many seconds fit into the chart."""
    for length in _BAR_SECONDS:
        if seconds / length < _MAX_BARS:
            return length
    return _BAR_SECONDS[-1]
