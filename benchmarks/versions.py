"""Sends and streams of this checkout beside those of an earlier commit. Arguments: COMMIT [ROUNDS]"""

import sys
from statistics import median

from harness import HERE, MEMORY, POSTGRES, SQLITE, scratch, sends_per_second, serving, stream_seconds

sys.path.append(str(HERE.parent / "tests"))
from releases import source_of
from services import Postgres, sql

CHUNKS = 50_000


def measure(name, database, source):
    sql(database, "DROP SCHEMA IF EXISTS envoi CASCADE")
    with serving(name, database=database, source=source) as server:
        sends_per_second(server.port, 1)
        return {
            "sends a second": sends_per_second(server.port, 3),
            "chunks a second": CHUNKS / median(stream_seconds(server.port, CHUNKS) for _ in range(3)),
        }


def main(commit, rounds=5):
    with scratch() as folder, Postgres(fsync=True) as postgres:
        sources = source_of(commit, folder), None
        for name in MEMORY, SQLITE, POSTGRES:
            # The two take turns, since the machine's speed drifts.
            pairs = [[measure(name, postgres.url, source) for source in sources] for _ in range(int(rounds))]
            for figure in pairs[0][0]:
                before, now = (median(pair[side][figure] for pair in pairs) for side in (0, 1))
                ratios = sorted(pair[1][figure] / pair[0][figure] for pair in pairs)
                spread = f"({ratios[0]:.2f} to {ratios[-1]:.2f})"
                print(f"{name:20}{figure:18}{before:9,.0f}{now:9,.0f}{median(ratios):7.2f} {spread}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
