"""The manual's refund agent in a real process, which is killed at every point between and within its calls."""

import asyncio
import json
import os
import sys
from collections import Counter

import pytest
from peers import refunds
from processes import Process
from support import ROOT, collect, echo

from envoi import TaskState

LANES = 4  # A lane mostly waits for a lease to run out.


class Lane:
    """One process at a time runs the turns. The caller talks to another replica, in the test's own process."""

    def __init__(self, folder, settings, front, client, stock):
        folder.mkdir()
        self._folder, self._settings = folder, settings
        self._front, self._client, self._stock = front, client, stock
        self._process = None
        self.kills = 0

    def close(self):
        if self._process is not None:
            self._process.kill()

    async def refund(self, kill_at):
        """Returns the stored task without its ids and times, and the log."""
        (self._folder / "log").write_text("")
        (self._folder / "kill-at").write_text(kill_at)
        order = f"{self._folder.name} {kill_at}"
        supervising = asyncio.ensure_future(self._keep_running())
        try:
            asked = await self._client.send(order)
            answered = await self._client.send("yes", task_id=asked.task.id, wait=False)
            await self._front.signal(asked.task.id, "settled", {"number": 7})
            task = (await self._client.wait(answered)).task
        finally:
            supervising.cancel()
        (self._folder / "kill-at").write_text("")
        log = (self._folder / "log").read_text().splitlines()
        for step in "load", "explain", "pay":
            after = log[log.index(f"recorded {step}") :] if f"recorded {step}" in log else []
            assert f"ran {step}" not in after, f"{step} ran after it was recorded, with a kill at {kill_at}"
            assert log.count(f"ran {step}") <= 2
        remote = [each for each in await collect(self._stock.list_tasks()) if each.history[0].text == order]
        assert (len(remote), len({line for line in log if line.startswith("child")})) == (1, 1), kill_at
        output = [task.status.state, *((each.artifact_id, each.parts) for each in task.artifacts)]
        return repr([*output, *(each.parts for each in task.history)]).replace(order, "ORDER"), log

    async def _keep_running(self):
        while True:
            if self._process is None or self._process.popen.poll() is not None:
                self.kills += self._process is not None
                self.close()
                environment = {**os.environ, "SETTINGS": json.dumps(self._settings)}
                self._process = Process(
                    [sys.executable, ROOT / "tests/peers/refunds.py"], cwd=self._folder, env=environment
                )
            await asyncio.sleep(0.02)


@pytest.fixture
def lanes(start, connect, cleanup, shared, tmp_path):
    async def lanes(count):
        stock, made = await start(echo), []
        for number in range(count):
            settings = {"store": shared, "namespace": f"lane{number}", "lease": 0.5}
            front = await start(refunds.refund, role="requests", **settings)
            client = connect(front, timeout=100, poll_interval=0.05)
            made.append(
                Lane(tmp_path / f"lane{number}", settings | {"stock": stock.url}, front, client, connect(stock))
            )
            cleanup.callback(made[-1].close)
        return made

    return lanes


async def test_a_kill_in_the_middle_of_a_stream_changes_nothing(lanes):
    (lane,) = await lanes(1)
    expected, _ = await lane.refund("nowhere")
    assert repr(TaskState.COMPLETED) in expected
    assert "Part(text='ORDER honest ORDER ')" in expected
    assert ((await lane.refund("in explain 2"))[0], lane.kills) == (expected, 1)


@pytest.mark.slow
async def test_a_kill_at_any_point_changes_nothing(lanes):
    all_lanes = await lanes(LANES)
    expected, log = await all_lanes[0].refund("nowhere")
    passed = Counter(line.removeprefix("point ") for line in log if line.startswith("point "))
    points = [f"{name} {time}" for name, times in passed.items() for time in range(1, times + 1)]
    count = len(points)

    async def work_through(lane):
        while points:
            kill_at = points.pop()
            assert (await lane.refund(kill_at))[0] == expected, kill_at

    await asyncio.gather(*map(work_through, all_lanes))
    kills = sum(lane.kills for lane in all_lanes)
    print(f"{kills} kills at {count} points")
    assert kills > 0.8 * count > 40  # Runs differ a little in how their writes are grouped.
