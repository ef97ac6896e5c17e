"""`envoi serve --metrics-port`, as Prometheus's own parser reads it."""

import asyncio
import os
import re
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import eventually


class Scrape:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
        series = [(sample.name, *sorted(sample.labels.items())) for sample in self.samples]
        assert len(set(series)) == len(series)

    def sum(self, name, **labels):
        named = [sample for sample in self.samples if sample.name == f"envoi_{name}"]
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())


@pytest.fixture
def measured(open_bank, http):
    async def measured(*options):
        process = open_bank("--metrics-port", 0, *options)
        url = (await process.says(r"Metrics are at (\S+)"))[1]
        await asyncio.to_thread(process.ready)

        async def scrape(condition=lambda _: True):
            async def look():
                seen = Scrape((await http.get(url)).text)
                return seen if condition(seen) else None

            return await eventually(look)

        return process, scrape

    return measured


async def test_one_process_has_the_metrics_for_an_alert(measured, connect, visit, sqlite, receiver, tmp_path):
    process, scrape = await measured("--store", sqlite)
    client = connect(process.url, token="token-of-ada")
    receiver.status = 503
    await client.send("hello", webhook=receiver.url)
    await client.send({"year": 1}, skill="audit")
    asking = (await client.send("refund")).task
    (tmp_path / "pay-is-down").touch()
    await client.send("1", task_id=asking.id)
    sleeping = (await client.send("sleep 600", wait=False)).task
    await scrape(lambda seen: seen.sum("turn_duration_seconds_count", a2a_task_state="working"))
    await (await visit(sqlite)).cancel(sleeping.id)
    seen = await scrape(
        lambda seen: (
            seen.sum("tasks_ended_total") == 4 and seen.sum("webhooks_failures_total", envoi_outcome="given_up")
        )
    )
    ended = [seen.sum("tasks_ended_total", a2a_task_state=state) for state in ("completed", "failed", "canceled")]
    assert (ended, seen.sum("tasks_ended_total", envoi_skill="audit", a2a_agent="bank")) == ([2, 1, 1], 1)
    assert seen.sum("turn_duration_seconds_count") == 5
    assert seen.sum("turn_time_to_first_output_seconds_count") == 3
    assert seen.sum("step_duration_seconds_count", envoi_step="load") == 2  # The replay's does not count.
    assert seen.sum("step_duration_seconds_count", envoi_step="pay", error_type="step") == 1
    assert seen.sum("webhooks_failures_total", envoi_outcome="retry") >= 1


async def test_the_queue_is_the_stores_and_is_not_counted_twice(measured, connect, sqlite):
    process, scrape = await measured("--store", sqlite, "--role", "requests", "--workers", 2)
    for _ in range(3):
        await connect(process.url, token="token-of-ada").send("hello", wait=False)
    seen = await scrape(lambda seen: seen.sum("turns_waiting") >= 3 and seen.sum("turns_longest_wait_seconds") > 0)
    assert seen.sum("turns_waiting") == seen.sum("request_duration_seconds_count", a2a_operation="SendMessage") == 3


@pytest.mark.slow
async def test_the_counts_of_several_workers_add_up_and_outlast_one_that_dies(measured, connect, postgres):
    process, scrape = await measured("--store", postgres, "--workers", 2)
    workers = list(map(int, re.findall(r"Worker (\d+) is ready", process.log)))
    # Each worker in turn is the only one that can take connections. On SQLite the other might be holding the lock.
    for stopped, sends in zip(workers, (3, 4), strict=True):
        os.kill(stopped, signal.SIGSTOP)
        try:
            client = connect(process.url, token="token-of-ada")
            for _ in range(sends):
                await client.send("pay it")
            await client.send("hold", wait=False)
        finally:
            os.kill(stopped, signal.SIGCONT)
    seen = await scrape(lambda seen: seen.sum("turns_running") == 2)
    assert seen.sum("tasks_ended_total") == seen.sum("step_duration_seconds_bucket", le="+Inf") == 7
    os.kill(workers[0], signal.SIGKILL)
    seen = await scrape(
        lambda seen: seen.sum("recoveries_total", envoi_cause="crash") and seen.sum("turns_running") == 2
    )
    assert seen.sum("tasks_ended_total") == 7


async def test_a_port_that_is_taken_is_one_line(open_bank, receiver):
    process = open_bank("--metrics-port", receiver.port)
    assert await asyncio.to_thread(process.wait) == 1
    assert process.log == f"Error: Cannot serve metrics on 127.0.0.1:{receiver.port}: Address already in use\n"
