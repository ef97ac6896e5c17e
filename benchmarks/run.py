"""Measures Envoi beside its peers, and prints the figures.

A whole run also writes them into README.md and docs/reference/performance.md. It exits with 1 if a goal is missed.
"""

import argparse
import importlib
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

from figures import Block, Chart, Goal, with_blocks
from harness import ROOT

PARTS = "sends", "streams", "clients", "durable", "replicas", "million", "growth", "resilience", "files", "tools"
PAGES = ROOT / "README.md", ROOT / "docs/reference/performance.md"
# Each with Debian's package for it.
PROGRAMS = {"chromium": "chromium", "curl": "curl", "nginx": "nginx-light", "node": "npm", "wrk": "wrk"}


def setting(minutes):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    node = subprocess.run(["node", "--version"], capture_output=True, text=True, check=True).stdout.strip()
    return Block(
        "setting",
        f"The benchmark takes {minutes:.1f} minutes on {os.cpu_count()} cores"
        f" ({processor[1] if processor else platform.machine()}), with Python {platform.python_version()},"
        f" a2a-sdk {version('a2a-sdk')} and Node {node.removeprefix('v')}.",
    )


def publish(results):
    for page in PAGES:
        page.write_text(with_blocks(page.read_text(), [each for each in results if isinstance(each, Block)]))
    for chart in (each for each in results if isinstance(each, Chart)):
        (ROOT / "docs/reference" / chart.name).write_text(chart.text)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"only these, of {', '.join(PARTS)}")
    chosen = parser.parse_args().parts
    if unknown := [name for name in chosen if name not in PARTS]:
        parser.error(f"There is no part {unknown[0]}. The parts are {', '.join(PARTS)}.")
    path = f"{os.environ['PATH']}:/usr/sbin"
    missing = [package for program, package in PROGRAMS.items() if not shutil.which(program, path=path)]
    if missing and not chosen:  # A whole run must not find that out near its end.
        sys.exit(f"The benchmark needs more programs: apt-get install {' '.join(missing)}")
    began, results = time.monotonic(), []
    for name in chosen or PARTS:
        print(f"\n# {name}, at {time.monotonic() - began:.0f} s", flush=True)
        for result in importlib.import_module(name).measure():
            results.append(result)
            if isinstance(result, Block):
                print(f"\n{result.text}", flush=True)
    goals = [each for each in results if isinstance(each, Goal)]
    print("", *(goal.text for goal in goals), sep="\n")
    if not chosen:
        publish([*results, setting((time.monotonic() - began) / 60)])
    sys.exit(not all(goal.is_met for goal in goals))


if __name__ == "__main__":
    main()
