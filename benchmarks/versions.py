"""Sends and streams of this checkout beside those of an earlier commit. Arguments: COMMIT [ROUNDS]"""

import contextlib
import sys
from statistics import median, quantiles

from harness import MEMORY, POSTGRES, SQLITE, scratch, serving
from loads import load, stream_seconds
from releases import source_of
from services import Postgres, sql

CHUNKS = 50_000
TRIES = 4
FIGURES = {
    "sends a second": lambda server: load([server], 1).rate,
    "keyed sends": lambda server: load([server], 1, keyed=True).rate,
    "chunks a second": lambda server: CHUNKS / stream_seconds(server.port, CHUNKS),
}


def one_round(name, databases, sources):
    """Pairs of rates for each figure. The two servers take short turns, since the machine's speed drifts."""
    with contextlib.ExitStack() as stack:
        servers = []
        for database, source in zip(databases, sources, strict=True):
            sql(database, "DROP SCHEMA IF EXISTS envoi CASCADE")
            servers.append(stack.enter_context(serving(name, database=database, source=source)))
            load(servers[-1:], 1)
        return {figure: [[*map(rate, servers)] for _ in range(TRIES)] for figure, rate in FIGURES.items()}


def main(commit, rounds=5):
    with scratch() as folder, Postgres(fsync=True) as earlier, Postgres(fsync=True) as current:
        sources = source_of(commit, folder), None
        for name in MEMORY, SQLITE, POSTGRES:
            results = [one_round(name, (earlier.url, current.url), sources) for _ in range(int(rounds))]
            for figure in FIGURES:
                pairs = [pair for result in results for pair in result[figure]]
                before, now = map(median, zip(*pairs, strict=True))
                low, middle, high = quantiles(pair[1] / pair[0] for pair in pairs)
                ratio = f"{middle:.2f} (quartiles {low:.2f} and {high:.2f})"
                print(f"{name:20}{figure:18}{before:9,.0f}{now:9,.0f}   {ratio}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
