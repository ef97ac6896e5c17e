"""Two replicas of each SDK on one PostgreSQL, with fsync on. Exits with 1 if a target is missed."""

import asyncio
import contextlib
import json
import sys
import time
from functools import partial
from statistics import median

import asyncpg
from harness import HERE, POSTGRES, SDK_CLUSTER, call, message, result, sends_per_second, serving, verdict

sys.path.append(str(HERE.parent / "tests"))
from services import Postgres, sql

ROUNDS = 3
COUNT = "SELECT count(*) FROM envoi.tasks WHERE namespace = 'bench' AND caller = '' AND tenant = '' AND NOT hidden"


def events(response):
    return (json.loads(line[5:])["result"] for line in response if line.startswith(b"data:"))


def started(port, text):
    return result(port, "SendMessage", message=message(text), configuration={"returnImmediately": True})["task"]["id"]


def event_delay(here, there):
    """From a handler's update on one replica to a subscriber of the other."""
    with call(there, "SubscribeToTask", {"id": started(here, "tick")}) as response:
        updates = (event["artifactUpdate"] for event in events(response) if "artifactUpdate" in event)
        return median(time.time() - float(update["artifact"]["parts"][0]["text"]) for update in updates)


def cancel_delay(here, there, pause):
    """From a cancel sent to one replica to a subscriber of the other."""
    task_id = started(here, "hang")
    with call(there, "SubscribeToTask", {"id": task_id}) as response:
        stream = events(response)
        next(stream)
        time.sleep(pause)  # to a different point of a polling period each time
        sent = time.time()
        result(here, "CancelTask", id=task_id)
        next(event for event in stream if "TASK_STATE_CANCELED" in json.dumps(event))
        return time.time() - sent


def compare(url):
    figures = {}
    for _ in range(ROUNDS):
        for name in SDK_CLUSTER, POSTGRES:
            with contextlib.ExitStack() as stack:
                ports = []
                for _ in range(2):
                    ports.append(stack.enter_context(serving(name, database=url)).port)
                    result(ports[-1], "SendMessage", message=message("hello"))  # a2a-sdk makes its tables on first use
                figures.setdefault((name, "event, ms"), []).append(1000 * event_delay(*ports))
                delays = [cancel_delay(*ports, 0.1 + step / 10) for step in range(5)]
                figures.setdefault((name, "cancel, ms"), []).append(1000 * median(delays))
                sends_per_second(ports[0], 4)
                figures.setdefault((name, "sends a second"), []).append(sends_per_second(ports[0], 8))
    for (name, work), values in figures.items():
        print(f"{work:16}{name:21}{median(values):9,.1f}  ({min(values):,.1f} to {max(values):,.1f})")
    return lambda work: median(figures[POSTGRES, work]) / median(figures[SDK_CLUSTER, work])


def read_times(url):
    """Milliseconds for a get, and for a first page less its count, in two databases that take turns."""
    with contextlib.ExitStack() as stack:
        run, reads = stack.enter_context(asyncio.Runner()).run, {}
        for size in 10_000, 100_000:
            sql(url, f"CREATE DATABASE size_{size}")
            own = f"{url.rpartition('/')[0]}/size_{size}"
            port = stack.enter_context(serving(POSTGRES, database=own)).port
            task_id = started(port, "hello")
            while sql(own, COUNT)[0][0] < size:
                sends_per_second(port, 1)
            sql(own, "VACUUM ANALYZE")
            connection = run(asyncpg.connect(own, statement_cache_size=0))
            stack.callback(run, connection.close())
            reads[size, "get"] = partial(result, port, "GetTask", id=task_id)
            reads[size, "page"] = partial(result, port, "ListTasks")
            reads[size, "count"] = lambda connection=connection: run(connection.fetchval(COUNT))
        samples = {name: [] for name in reads}
        for _ in range(300):
            for name, read in reads.items():
                start = time.perf_counter()
                read()
                samples[name].append(1000 * (time.perf_counter() - start))
    for size in 10_000, 100_000:
        get, page, count = (median(samples[size, name]) for name in ("get", "page", "count"))
        print(f"{size:7,} tasks: get {get:.2f} ms, first page {page:.2f} ms, its count {count:.2f} ms")
        if page <= count:
            sys.exit("The machine is too noisy to tell a page from its count")
        yield get, page - count


def main():
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(Postgres(fsync=True)).url
        ratio = compare(url)
        (get, page), (later_get, later_page) = read_times(url)
    verdicts = [
        verdict("Sends, times a2a-sdk's rate", ratio("sends a second"), at_least=15),
        verdict("An event's delay, % of a2a-sdk's", 100 * ratio("event, ms"), at_most=10),
        verdict("A cancel's delay, % of a2a-sdk's", 100 * ratio("cancel, ms"), at_most=10),
        verdict("Get, 100,000 over 10,000 tasks", later_get / get, at_most=1.5),
        verdict("First page less its count, the same", later_page / page, at_most=1.5),
    ]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
