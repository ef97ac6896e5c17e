"""Many slow streams, as models make them, and one that is as fast as it can be."""

import contextlib
from functools import partial
from statistics import median

from crowds import open_stream_kilobytes, paced
from figures import Goal, field, in_turns, number, ratio, spread, table
from harness import BARE, GRANIAN, HYPERCORN, JS, MEMORY, POSTGRES, SDK, SQLITE, serving
from loads import stream_seconds
from services import Postgres

ROUNDS = 3


def crowd(servers, size, chunks, names, once):
    """There is time for only one round of the servers in `once`."""
    takes = {name: partial(paced, server, size, chunks) for name, server in servers.items()}
    samples = in_turns(ROUNDS, {name: takes[name] for name in names}) | {name: [takes[name]()] for name in once}
    figures = [field(samples, name) for name in ("chunks_a_second", "median_ms", "p99_ms", "cpu_us")]
    header = ["Server", "Slowest stream, chunks a second", "Median delay, ms", "p99, ms", "CPU for a chunk, µs"]
    rows = [[name, *(median(each[name]) for each in figures)] for name in samples]
    yield table(f"streams-{size}", header, rows)
    rates, _, _, cpu = figures
    yield Goal(f"Chunks a second in the slowest of {size} streams, SQLite", median(rates[SQLITE]), at_least=49)
    if size == 500:
        yield Goal("CPU for a chunk among 500 streams, times bare ASGI's", ratio(cpu[SQLITE], cpu[BARE]), at_most=1.4)


def one_fast_stream(servers):
    cases = [(SDK, 4_000), *((name, chunks) for name in (MEMORY, SQLITE) for chunks in (4_000, 10_000, 100_000))]
    seconds = in_turns(ROUNDS, {case: partial(stream_seconds, servers[case[0]].port, case[1]) for case in cases})
    shown = {case: spread([1000 * each for each in taken]) for case, taken in seconds.items()}
    rows = [
        [number(chunks), *(shown.get((name, chunks)) for name in (SDK, MEMORY, SQLITE))]
        for chunks in (4_000, 10_000, 100_000)
    ]
    yield table("one-stream", ["Chunks", *(f"{name}, ms" for name in (SDK, MEMORY, SQLITE))], rows)
    times = ratio(seconds[SDK, 4_000], seconds[SQLITE, 4_000])
    yield Goal("4,000 chunks on SQLite, times as fast as a2a-sdk", times, at_least=50)
    for name in MEMORY, SQLITE:
        growth = ratio(seconds[name, 100_000], seconds[name, 10_000])
        yield Goal(f"{name}: 100,000 over 10,000 chunks", growth, at_most=13)


def open_streams():
    sizes = {name: open_stream_kilobytes(name, 10_000) for name in (MEMORY, SQLITE)}
    yield table("open-streams", ["Server", "KB for each of 10,000 open streams"], sizes.items())
    for name, size in sizes.items():
        yield Goal(f"{name}: KB for each of 10,000 open streams", size, at_most=50)


def measure():
    with Postgres(fsync=True) as postgres, contextlib.ExitStack() as stack:
        servers = {}
        for name in BARE, SQLITE, POSTGRES, MEMORY, GRANIAN, HYPERCORN, SDK, JS:
            servers[name] = stack.enter_context(serving(name, database=postgres.url))
            paced(servers[name], 10, 10)
        yield from crowd(servers, 200, 150, [BARE, SQLITE, POSTGRES, MEMORY], [SDK, JS])
        yield from crowd(servers, 500, 250, [BARE, SQLITE, POSTGRES, MEMORY, GRANIAN], [HYPERCORN])
        yield from one_fast_stream(servers)
    yield from open_streams()
