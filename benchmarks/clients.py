"""Each SDK's client against its own server, end to end, and what the clients cost by themselves."""

import contextlib
import json
import subprocess
import sys
from functools import partial
from statistics import median
from typing import NamedTuple

from figures import Block, Goal, field, in_turns, number, ratio, spread, table
from harness import ENVIRONMENT, HERE, MEMORY, SDK, SQLITE, python_seconds, serving

ROUNDS = 3
DEFAULTS, OFFICIAL = "Envoi, default settings", "a2a-sdk"
PAIRS = {OFFICIAL: ("a2a-sdk", SDK), DEFAULTS: ("Envoi", SQLITE), "Envoi, memory": ("Envoi", MEMORY)}
# Each has the work, how much of it there is, and how its time for each piece is shown.
WORK = {
    "Calls a second, from 32 callers": ("calls", 600, lambda seconds: 1 / seconds),
    "One call at a time, ms": ("lone-calls", 150, lambda seconds: 1000 * seconds),
    "A stream of 2,000 chunks, ms": ("chunks", 2_000, lambda seconds: 1000 * 2_000 * seconds),
}
IMPORTS = {
    "a2a-sdk": "import uvicorn, a2a.client, a2a.server.request_handlers, a2a.server.routes",
    "Envoi": "import uvicorn; from envoi import Client, Server",
}


class Cost(NamedTuple):
    """Of one call or chunk."""

    seconds: float
    cpu_us: float


@contextlib.contextmanager
def calling(client, server):
    """Gives a function that has the client do some work, in a process that does nothing else."""
    command = [sys.executable, HERE / "call.py", client, str(server.port)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT
    ) as process:

        def cost(work, count):
            print(work, count, file=process.stdin, flush=True)
            seconds, cpu = json.loads(process.stdout.readline() or sys.exit(f"The client of {client} has failed"))
            return Cost(seconds / count, 1e6 * cpu / count)

        cost("calls", 100)
        cost("chunks", 100)
        yield cost


def end_to_end(servers):
    with contextlib.ExitStack() as stack:
        costs = {pair: stack.enter_context(calling(client, servers[name])) for pair, (client, name) in PAIRS.items()}
        seconds = {
            label: field(in_turns(ROUNDS, {pair: partial(costs[pair], work, count) for pair in PAIRS}), "seconds")
            for label, (work, count, _) in WORK.items()
        }
    rows = [[label, *(spread([*map(WORK[label][2], seconds[label][pair])]) for pair in PAIRS)] for label in WORK]
    yield table("end-to-end", ["Work", *PAIRS], rows)
    calls, _, chunks = (number(ratio(taken[OFFICIAL], taken[DEFAULTS])) for taken in seconds.values())
    yield Block(
        "headline-clients",
        f"From its own client to that server, Envoi makes {calls} times as many calls a second as a2a-sdk's client and"
        f" server do, and streams 2,000 chunks {chunks} times as fast.",
    )


def clients_alone(server):
    with calling("a2a-sdk", server) as official, calling("Envoi", server) as own:
        cases = [(name, *work) for work in (("calls", 600), ("chunks", 10_000)) for name in IMPORTS]
        costs = {"a2a-sdk": official, "Envoi": own}
        contestants = {case: partial(costs[case[0]], *case[1:]) for case in [*cases, ("Envoi", "chunks", 100_000)]}
        cpu = field(in_turns(ROUNDS, contestants), "cpu_us")
    imports = in_turns(ROUNDS, {name: partial(import_ms, code) for name, code in IMPORTS.items()})
    figures = {
        "The client's CPU for a call, µs": ([cpu[name, "calls", 600] for name in IMPORTS], 50),
        "The client's CPU for a chunk, µs": ([cpu[name, "chunks", 10_000] for name in IMPORTS], 20),
        "Importing the client and the server, ms": ([*imports.values()], 50),
    }
    yield table("clients", ["Cost", *IMPORTS], [[label, *map(median, both)] for label, (both, _) in figures.items()])
    for label, ((theirs, ours), share) in figures.items():
        yield Goal(f"{label[:-4]}, % of a2a-sdk's", 100 * ratio(ours, theirs), at_most=share)
    growth = 10 * ratio(cpu["Envoi", "chunks", 100_000], cpu["Envoi", "chunks", 10_000])
    yield Goal("The client's CPU, 100,000 over 10,000 chunks", growth, at_most=13)


def import_ms(code):
    return 1000 * (python_seconds("-c", code) - python_seconds("-c", "pass"))


def measure():
    with contextlib.ExitStack() as stack:
        servers = {name: stack.enter_context(serving(name)) for name in (SDK, SQLITE, MEMORY)}
        yield from end_to_end(servers)
        yield from clients_alone(servers[MEMORY])
