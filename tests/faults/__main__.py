"""Runs mixed traffic under faults, or as a soak, and checks it. Exits with 1 if a rule was broken."""

import argparse
import asyncio
import sys
from collections import Counter

from .databases import DATABASES
from .runs import soak, under_faults
from .sabotage import EDITS

parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
parser.add_argument("--store", choices=DATABASES, help="by default, one after the other")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=100, help="for each store")
parser.add_argument("--tasks", type=int, default=25_000, help="at least, for each store")
parser.add_argument("--without", choices=EDITS, help="take this safeguard out of a scratch copy of Envoi")
parser.add_argument("--upgrade-from", metavar="COMMIT", help="start the servers as this commit, and upgrade half")
parser.add_argument("--soak", type=float, metavar="MINUTES", help="no faults; watch memory, files and the database")
options = parser.parse_args()

failed = False
for store in [options.store] if options.store else DATABASES:
    if options.soak:
        run = soak(store, seed=options.seed, seconds=60 * options.soak)
    else:
        given = {name: getattr(options, name) for name in ("seed", "faults", "tasks", "without", "upgrade_from")}
        run = under_faults(store, **given)
    counts, violations = asyncio.run(run)
    print(f"{store}, seed {options.seed}: {len(violations)} violations")
    for name, count in counts.items():
        print(f"  {name}: {count}")
    for rule, times in Counter(rule for rule, _ in violations).items():
        print(f"  BROKEN {times} times: {rule}, as in {dict(violations)[rule]}")
    failed = failed or bool(violations)
sys.exit(failed)
