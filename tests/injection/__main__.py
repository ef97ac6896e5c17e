"""Spoils each call to the store in turn, in every way, and checks each outcome. Exits with 1 if a rule was broken."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter

from faults.sabotage import EDITS, sabotaged

from .runs import run_all
from .scenarios import SCENARIOS
from .stores import STORES

parser = argparse.ArgumentParser(prog="scripts/faults inject", description=__doc__)
parser.add_argument("--store", choices=STORES, help="by default, each")
parser.add_argument("--scenario", choices=SCENARIOS, help="by default, each")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--without", choices=EDITS, help="take this safeguard out of a scratch copy of Envoi")
parser.add_argument("--until", metavar="TEXT", help="stop a scenario at a broken rule that has this text")
options = parser.parse_args()

if options.without:
    with tempfile.TemporaryDirectory() as folder:
        others = [f"--{name}={value}" for name, value in vars(options).items() if value and name != "without"]
        environment = {**os.environ, "PYTHONPATH": str(sabotaged(options.without, folder))}
        sys.exit(subprocess.run([sys.executable, "-m", "injection", *others], env=environment).returncode)

failed = False
for store in [options.store] if options.store else STORES:
    for scenario in [options.scenario] if options.scenario else SCENARIOS:
        runs, violations = run_all(store, scenario, seed=options.seed, until=options.until)
        print(f"{store}, {scenario}, seed {options.seed}: {runs} runs, {len(violations)} violations", flush=True)
        for rule, times in Counter(rule for rule, _ in violations).items():
            print(f"  BROKEN {times} times: {rule}, as in {dict(violations)[rule]}")
        failed = failed or bool(violations)
sys.exit(failed)
