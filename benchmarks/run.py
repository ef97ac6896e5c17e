"""Run the same agent on Envoi and on a2a-sdk and print the ratios. Exits with 1 if a target is missed."""

import argparse
import os
import platform
import shutil
import sys
from collections import defaultdict
from importlib.metadata import version
from statistics import median

from harness import KEYED, MEMORY, SDK, SQLITE, client_microseconds, sends_per_second, serving, stream_seconds, verdict
from resilience import stalled_reader_megabytes, takeover_seconds, waiting_tasks_megabytes

CLIENT_WORK = [
    *((client, *work) for work in (("calls", 2_000), ("chunks", 10_000)) for client in ("a2a-sdk", "Envoi")),
    ("Envoi", "chunks", 100_000),
]
OLDER = "Envoi, memory, 0.3"


def measure(rounds, seconds):
    """Each round starts every server afresh, so that a slow minute on the machine hits all of them."""
    samples = defaultdict(list)
    for round_number in range(1, rounds + 1):
        print(f"Round {round_number} of {rounds}", file=sys.stderr)
        for name in SDK, MEMORY, SQLITE:
            with serving(name) as server:
                sends_per_second(server.port, 1)
                samples[name, "sends"].append(sends_per_second(server.port, seconds))
            with serving(name) as server:
                stream_seconds(server.port, 100)
                for chunks in (4_000,) if name == SDK else (4_000, 10_000, 100_000):
                    samples[name, chunks].append(stream_seconds(server.port, chunks))
        with serving(KEYED) as server:
            sends_per_second(server.port, 1)
            samples[KEYED, "sends"].append(sends_per_second(server.port, seconds))
        with serving(MEMORY) as server:
            sends_per_second(server.port, 1, "0.3")
            samples[OLDER, "sends"].append(sends_per_second(server.port, seconds, "0.3"))
            for client, work, count in CLIENT_WORK:
                samples[f"{client} client", f"CPU, {count:,} {work}"].append(
                    client_microseconds(client, server.port, work, count)
                )
    return samples


def report(samples):
    for (name, work), values in sorted(samples.items(), key=lambda item: (len(str(item[0][1])), str(item[0][1]))):
        label, unit, scale = (f"{work:,} chunks", "ms", 1000) if isinstance(work, int) else (work, "µs each", 1)
        if work == "sends":
            label, unit = "Blocking sends", "a second"
        middle, low, high = (scale * pick(values) for pick in (median, min, max))
        print(f"{label:21}{name:19}{middle:9,.0f} {unit:9} ({low:,.0f} to {high:,.0f})")
    print()

    def ratio(above, below):
        return median(samples[above]) / median(samples[below])

    def client_share(work):
        return 100 * ratio(("Envoi client", f"CPU, {work}"), ("a2a-sdk client", f"CPU, {work}"))

    longer = ratio(("Envoi client", "CPU, 100,000 chunks"), ("Envoi client", "CPU, 10,000 chunks"))
    return [
        verdict("Client CPU for a call, % of a2a-sdk's", client_share("2,000 calls"), at_most=50),
        verdict("Client CPU for a chunk, % of a2a-sdk's", client_share("10,000 chunks"), at_most=20),
        verdict("Client CPU, 100,000 over 10,000 chunks", 10 * longer, at_most=13),
        verdict("Sends in memory, times a2a-sdk's rate", ratio((MEMORY, "sends"), (SDK, "sends")), at_least=15),
        verdict("Sends on SQLite, times a2a-sdk's rate", ratio((SQLITE, "sends"), (SDK, "sends")), at_least=6),
        verdict("Sends in 0.3, % of those in 1.0", 100 * ratio((OLDER, "sends"), (MEMORY, "sends")), at_least=70),
        verdict(
            "Sends with an API key, % of those without", 100 * ratio((KEYED, "sends"), (MEMORY, "sends")), at_least=90
        ),
        verdict("4,000 chunks on SQLite, times as fast", ratio((SDK, 4_000), (SQLITE, 4_000)), at_least=30),
        verdict("100,000 over 10,000 chunks, SQLite", ratio((SQLITE, 100_000), (SQLITE, 10_000)), at_most=13),
        verdict("100,000 over 10,000 chunks, memory", ratio((MEMORY, 100_000), (MEMORY, 10_000)), at_most=13),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=5, help="of load, for each server in each round")
    options = parser.parse_args()
    if not shutil.which("wrk"):
        sys.exit("The benchmark needs wrk: apt-get install wrk, or brew install wrk.")
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, a2a-sdk {version('a2a-sdk')}\n")
    verdicts = report(measure(options.rounds, options.seconds))
    if sys.platform == "linux":  # memory is read from /proc
        verdicts += [
            verdict("MB that a stalled reader adds, SQLite", stalled_reader_megabytes(SQLITE), at_most=10),
            verdict("MB that a stalled reader adds, memory", stalled_reader_megabytes(MEMORY), at_most=10),
            verdict("MB that 5,000 waiting tasks add, SQLite", waiting_tasks_megabytes(5_000), at_most=5),
        ]
    verdicts.append(verdict("Seconds until an orphan is taken up", takeover_seconds(), at_most=15))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
