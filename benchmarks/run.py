"""Runs the same agent on Envoi and on the official SDKs and prints the ratios. Exits with 1 if a target is missed."""

import argparse
import os
import platform
import shutil
import sys
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from statistics import median

import harness
from chart import bar_chart
from crowds import open_stream_kilobytes, paced
from harness import BARE, JS, KEYED, MEMORY, SDK, SQLITE, serving, verdict
from resilience import stalled_reader_megabytes, takeover_seconds, waiting_tasks_megabytes

OLDER = "Envoi, memory, 0.3"
SENDS, P99, OPEN = "Sends a second", "p99 with 100,000 stored, ms", "Open stream, KB"
IMPORTS = {
    "a2a-sdk": "import uvicorn, a2a.client, a2a.server.request_handlers, a2a.server.routes",
    "Envoi": "import uvicorn; from envoi import Client, Server",
}


# Each yields what was measured, on whom, and the figure.


def sends():
    for name in SDK, JS, MEMORY, SQLITE, BARE, KEYED, OLDER:
        spoken = "0.3" if name == OLDER else "1.0"
        with serving(MEMORY if name == OLDER else name) as server:
            harness.load(server.port, 2, spoken)
            yield SENDS, name, harness.load(server.port, 5, spoken).rate


def tails():
    for name in JS, MEMORY, SQLITE:
        with serving(name) as server:
            stored = 0
            while stored < 100_000:
                stored += harness.load(server.port, 2).sends
            yield P99, name, harness.load(server.port, 10).p99_ms


def streams():
    for name in SDK, MEMORY, SQLITE:  # the JS SDK can take over a minute
        with serving(name) as server:
            harness.stream_seconds(server.port, 100)
            for chunks in (4_000,) if name == SDK else (4_000, 10_000, 100_000):
                yield f"{chunks:,} chunks, ms", name, 1000 * harness.stream_seconds(server.port, chunks)


def crowds():
    for name in SDK, JS, MEMORY, SQLITE:
        with serving(name) as server:
            paced(server.port, 10, 10)
            for figure, value in paced(server.port, 200, 150)._asdict().items():
                yield f"200 streams: {figure}", name, value
    for name in MEMORY, SQLITE:
        yield OPEN, name, open_stream_kilobytes(name, 10_000)


def clients():
    with serving(MEMORY) as server:
        for work, count in ("calls", 2_000), ("chunks", 10_000), ("chunks", 100_000):
            for name in ("a2a-sdk", "Envoi") if count < 100_000 else ("Envoi",):
                yield (
                    f"Client CPU, {count:,} {work}, µs",
                    name,
                    harness.client_microseconds(name, server.port, work, count),
                )
    for name, code in IMPORTS.items():
        yield "Import, ms", name, 1000 * (harness.python_seconds("-c", code) - harness.python_seconds("-c", "pass"))


def measure(rounds):
    """Each round starts every server afresh, so that a slow minute on the machine hits all of them."""
    samples = defaultdict(list)
    for part in sends, tails, streams, crowds, clients:
        for round_number in range(1, rounds + 1):
            print(f"{part.__name__}: round {round_number} of {rounds}", file=sys.stderr)
            for work, name, value in part():
                samples[work, name].append(value)
    for (work, name), values in samples.items():
        print(f"{work:34}{name:20}{median(values):10,.1f}  ({min(values):,.1f} to {max(values):,.1f})")
    return {key: median(values) for key, values in samples.items()}


def judge(figures):
    def ratio(work, above, below):
        return figures[work, above] / figures[work, below]

    def growth(name, work="{} chunks, ms"):
        return figures[work.format("100,000"), name] / figures[work.format("10,000"), name]

    for name, times_sdk, times_js in (MEMORY, 20, 3), (SQLITE, 10, 1.3):
        yield verdict(f"{name}: sends, times a2a-sdk's", ratio(SENDS, name, SDK), at_least=times_sdk)
        yield verdict(f"{name}: sends, times the JS SDK's", ratio(SENDS, name, JS), at_least=times_js)
        yield verdict(f"{name}: p99, % of the JS SDK's", 100 * ratio(P99, name, JS), at_most=100)
        yield verdict(f"{name}: 100,000 over 10,000 chunks", growth(name), at_most=13)
        yield verdict(f"{name}: KB for each of 10,000 streams", figures[OPEN, name], at_most=50)
        yield verdict(f"{name}: MB that a stalled reader adds", stalled_reader_megabytes(name), at_most=10)
    yield verdict("4,000 chunks on SQLite, times as fast", ratio("4,000 chunks, ms", SDK, SQLITE), at_least=50)
    yield verdict(
        "Chunks a second in the slowest of 200 streams", figures["200 streams: chunks_a_second", SQLITE], at_least=49
    )
    yield verdict("Sends in 0.3, % of those in 1.0", 100 * ratio(SENDS, OLDER, MEMORY), at_least=70)
    yield verdict("Sends with an API key, % of those without", 100 * ratio(SENDS, KEYED, MEMORY), at_least=90)
    for work, share in ("Import, ms", 50), ("Client CPU, 2,000 calls, µs", 50), ("Client CPU, 10,000 chunks, µs", 20):
        yield verdict(f"{work[:-4]}, % of a2a-sdk's", 100 * ratio(work, "Envoi", "a2a-sdk"), at_most=share)
    yield verdict(
        "Client CPU, 100,000 over 10,000 chunks", 10 * growth("Envoi", "Client CPU, {} chunks, µs"), at_most=13
    )
    yield verdict("MB that 5,000 waiting tasks add, SQLite", waiting_tasks_megabytes(5_000), at_most=5)
    yield verdict("Seconds until an orphan is taken up", takeover_seconds(), at_most=15)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the rates of sends into")
    options = parser.parse_args()
    if not (shutil.which("wrk") and shutil.which("node")):
        sys.exit("The benchmark needs wrk and Node: apt-get install wrk npm")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, a2a-sdk {version('a2a-sdk')}\n")
    figures = measure(options.rounds)
    if options.chart:
        rates = {name: figures[SENDS, name] for name in (SDK, JS, MEMORY, SQLITE, BARE)}
        options.chart.write_text(bar_chart("Blocking sends a second, in one process", rates))
    print()
    sys.exit(not all(list(judge(figures))))


if __name__ == "__main__":
    main()
