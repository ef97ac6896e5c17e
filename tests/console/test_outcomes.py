"""The chart's figures."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from envoi import TaskState
from envoi._console import outcomes


async def counted(ages, since=None):
    """`ages` are pairs of hours and a state."""
    now = datetime.now(UTC)

    async def tasks():
        for hours, state in ages:
            yield SimpleNamespace(updated=now - timedelta(hours=hours), state=state)

    return now, await outcomes.outcomes_of(tasks(), since and now - timedelta(hours=since))


@pytest.mark.parametrize(("oldest", "since", "seconds"), [(0.5, None, 60), (0.5, 24, 3600), (24 * 20, None, 86400)])
async def test_each_task_that_has_ended_is_in_the_bar_of_its_time(oldest, since, seconds):
    now, chart = await counted([(0, TaskState.COMPLETED), (0, TaskState.WORKING), (oldest, TaskState.FAILED)], since)
    assert chart["seconds"] == seconds
    found = {state: chart["start"] / 1000 + at * seconds for at, bar in enumerate(chart["bars"]) for state in bar}
    assert found.keys() == {"completed", "failed"}
    assert 0 <= now.timestamp() - found["completed"] < seconds
    assert 0 <= now.timestamp() - oldest * 3600 - found["failed"] < seconds


async def test_it_says_if_it_has_not_counted_all(monkeypatch):
    monkeypatch.setattr(outcomes, "MAX_TASKS", 2)
    assert (await counted([(0, TaskState.FAILED)] * 2))[1]["cutAt"] is None
    _, chart = await counted([(0, TaskState.FAILED)] * 3)
    assert (chart["cutAt"], sum(bar.total() for bar in chart["bars"])) == (2, 2)
