"""What more processes bring: workers on SQLite, and replicas on one PostgreSQL with fsync."""

import contextlib
import json
import time
from functools import partial
from statistics import median
from typing import NamedTuple

from figures import Goal, field, in_turns, ratio, spread, table
from harness import POSTGRES, SDK_POSTGRES, SQLITE, cpu_seconds, new_database, serving
from loads import call, load, message, result, started
from services import Postgres, sql

ROUNDS, SECONDS = 3, 2


class Share(NamedTuple):
    """Of PostgreSQL, in one send."""

    rate: float
    cpu_us: float
    database_us: float
    log_bytes: float


def workers():
    with serving(SQLITE) as one, serving(SQLITE, "--workers", "2") as two:
        # A second wrk doubles the connections, so that each worker has as many as a single one.
        contestants = {
            "1": partial(load, [one], SECONDS, keyed=True),
            "2": partial(load, [two] * 2, SECONDS, keyed=True),
        }
        in_turns(1, contestants)
        samples = in_turns(ROUNDS, contestants)
    rates, cpu = field(samples, "rate"), field(samples, "cpu_us")
    yield table(
        "workers",
        ["Workers on SQLite", "Keyed sends a second", "Their CPU for a send, µs", "Cores that they keep busy"],
        [
            [name, spread(rates[name]), median(cpu[name]), median(rates[name]) * median(cpu[name]) / 1e6]
            for name in rates
        ],
    )


def share_of(postgres, servers, keyed):
    def used():
        ((log_bytes,),) = sql(postgres.url, "SELECT (pg_current_wal_lsn() - '0/0')::bigint")
        return cpu_seconds(postgres.pid), log_bytes

    before = used()
    taken = load(servers, SECONDS, keyed=keyed)
    cpu, log_bytes = (after - was for after, was in zip(used(), before, strict=True))
    return Share(taken.rate, taken.cpu_us, 1e6 * cpu / taken.sends, log_bytes / taken.sends)


def scaling(postgres, servers):
    cases = {"1, without keys": (1, False), "1": (1, True), "2": (2, True), "4": (4, True)}
    load(servers, SECONDS, keyed=True)
    samples = in_turns(
        ROUNDS, {name: partial(share_of, postgres, servers[:count], keyed) for name, (count, keyed) in cases.items()}
    )
    rows = []
    for name, taken in samples.items():
        rate, cpu, database, log_bytes = (median(values) for values in zip(*taken, strict=True))
        busy = rate * (cpu + database) / 1e6
        rows.append([name, spread([each.rate for each in taken]), cpu, database, busy, 1e6 / database, log_bytes])
    header = ["Replicas", "Keyed sends a second", "Their CPU for a send, µs", "The database's, µs", "Cores kept busy"]
    yield table("replicas", [*header, "Sends a second for one core of the database", "Bytes of WAL for a send"], rows)


def events(response):
    return (json.loads(line[5:])["result"] for line in response if line.startswith(b"data:"))


def update_ms(here, there):
    """From a handler's update on one replica to a subscriber of the other."""
    with call(there.port, "SubscribeToTask", {"id": started(here.port, "tick")}) as response:
        updates = (event["artifactUpdate"] for event in events(response) if "artifactUpdate" in event)
        return 1000 * median(time.time() - float(update["artifact"]["parts"][0]["text"]) for update in updates)


def cancel_ms(here, there, pause):
    """From a cancel sent to one replica to a subscriber of the other."""
    task_id = started(here.port, "hang")
    with call(there.port, "SubscribeToTask", {"id": task_id}) as response:
        stream = events(response)
        next(stream)
        time.sleep(pause)  # It is at a different point of a polling period each time.
        sent = time.time()
        result(here.port, "CancelTask", id=task_id)
        next(event for event in stream if "TASK_STATE_CANCELED" in json.dumps(event))
        return 1000 * (time.time() - sent)


def beside_the_official(pairs):
    """`pairs` has two replicas of a2a-sdk, and then two of Envoi."""
    work = {
        "From an update on one replica to a subscriber of the other, ms": update_ms,
        "The same for a cancel, ms": lambda *pair: median(cancel_ms(*pair, pause) for pause in (0.1, 0.25, 0.4)),
        "Sends a second to one replica, without keys": lambda here, _: load([here], SECONDS + 1).rate,
    }
    samples = {
        label: [*in_turns(2, {at: partial(take, *pair) for at, pair in enumerate(pairs)}).values()]
        for label, take in work.items()
    }
    yield table(
        "cluster", ["Work", "a2a-sdk", "Envoi"], [[label, *map(median, both)] for label, both in samples.items()]
    )
    update, cancel, sends = (ratio(ours, theirs) for theirs, ours in samples.values())
    yield Goal("Between replicas: an update's delay, % of a2a-sdk's", 100 * update, at_most=10)
    yield Goal("Between replicas: a cancel's delay, % of a2a-sdk's", 100 * cancel, at_most=10)
    yield Goal("Sends on PostgreSQL, times a2a-sdk's there", sends, at_least=15)


def measure():
    yield from workers()
    with Postgres(fsync=True) as postgres, contextlib.ExitStack() as stack:
        own = [stack.enter_context(serving(POSTGRES, database=postgres.url)) for _ in range(4)]
        yield from scaling(postgres, own)
        database, official = new_database(postgres, "official"), []
        for _ in range(2):
            official.append(stack.enter_context(serving(SDK_POSTGRES, database=database)))
            result(official[-1].port, "SendMessage", message=message("hello"))  # It makes its tables on first use.
        yield from beside_the_official([official, own[:2]])
