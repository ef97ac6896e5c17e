"""Two replicas of each SDK on one PostgreSQL, with fsync on. Exits with 1 if a target is missed."""

import contextlib
import json
import sys
import time
from statistics import median

from harness import HERE, POSTGRES, SDK_CLUSTER, call, message, result, sends_per_second, serving, verdict

sys.path.append(str(HERE.parent / "tests"))
from services import Postgres, sql

ROUNDS = 3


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
    """Milliseconds for a get, a first page, and the count within that page, at each size."""
    sql(url, "DROP SCHEMA envoi CASCADE")
    count = "SELECT count(*) FROM envoi.tasks WHERE namespace = 'bench' AND caller = '' AND tenant = '' AND NOT hidden"
    with serving(POSTGRES, database=url) as server:
        task_id = started(server.port, "hello")
        for size in 10_000, 100_000:
            while (stored := sql(url, count)[0][0]) < size:
                sends_per_second(server.port, 1)
            sql(url, "VACUUM ANALYZE")
            times = [
                timed(lambda: result(server.port, "GetTask", id=task_id)["id"]),
                timed(lambda: result(server.port, "ListTasks")["tasks"][49]),
                median(
                    json.loads(sql(url, f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {count}")[0][0])[0][
                        "Execution Time"
                    ]
                    for _ in range(30)
                ),
            ]
            print(
                f"{stored:7,} tasks: get {times[0]:.2f} ms, first page {times[1]:.2f} ms, its count {times[2]:.2f} ms"
            )
            yield times


def timed(work):
    samples = []
    for _ in range(300):
        start = time.perf_counter()
        work()
        samples.append(time.perf_counter() - start)
    return 1000 * median(samples)


def main():
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(Postgres(fsync=True)).url
        ratio = compare(url)
        (get, page, count), (later_get, later_page, later_count) = read_times(url)
    verdicts = [
        verdict("Sends, times a2a-sdk's rate", ratio("sends a second"), at_least=15),
        verdict("An event's delay, % of a2a-sdk's", 100 * ratio("event, ms"), at_most=10),
        verdict("A cancel's delay, % of a2a-sdk's", 100 * ratio("cancel, ms"), at_most=10),
        verdict("Get, 100,000 over 10,000 tasks", later_get / get, at_most=1.5),
        verdict("First page less its count, the same", (later_page - later_count) / (page - count), at_most=1.5),
    ]
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
