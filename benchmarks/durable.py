"""Durable calls: steps beside DBOS on the same database, long runs, and very many sleeping tasks."""

import contextlib
import http.client
import json
import subprocess
import sys
import time
from statistics import median

from figures import Goal, in_turns, ratio, spread, table
from harness import HERE, POSTGRES, ROOT, SQLITE, cpu_seconds, megabytes, scratch, serving
from loads import message
from services import Postgres, sql

RUNS, STEPS, ROUNDS = 32, 30, 3
SLEEPERS = 100_000
IDLE_SECONDS = 5
DBOS = ROOT / ".venv/peers/dbos"


def send_all(port, texts, *, waits=True, at_once=RUNS):
    """Over open connections, so many at a time. Returns the seconds that it took, and the last of the tasks."""
    with contextlib.ExitStack() as stack:
        connections = [http.client.HTTPConnection("127.0.0.1", port, timeout=600) for _ in range(at_once)]
        for connection in connections:
            stack.enter_context(contextlib.closing(connection)).connect()
        began = time.perf_counter()
        for start in range(0, len(texts), at_once):
            batch = list(zip(connections, texts[start : start + at_once], strict=False))
            for connection, text in batch:
                body = json.dumps({"message": message(text), "configuration": {"returnImmediately": not waits}})
                connection.request("POST", "/message:send", body.encode(), {"Content-Type": "application/json"})
            tasks = [json.load(connection.getresponse())["task"] for connection, _ in batch]
        return time.perf_counter() - began, tasks


def answer_of(task):
    return task["artifacts"][0]["parts"][0]["text"]


def seconds_for_steps(port, runs, steps, command="steps"):
    seconds, tasks = send_all(port, [f"{command} {steps}"] * runs)
    if [answer_of(task) for task in tasks] != [str(sum(range(steps)))] * runs:
        sys.exit(f"Wrong results: {tasks[0]}")
    return seconds


@contextlib.contextmanager
def dbos_on(url):
    """Gives a function that has it make its runs once, as "plain" or "async" workflows, and returns the seconds."""
    if not (DBOS / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", DBOS], check=True)
        install = "install", "--quiet", "dbos==3.9.0"
        subprocess.run([sys.executable, "-m", "pip", "--python", DBOS / "bin/python", *install], check=True)
        (DBOS / "installed").touch()
    command = [DBOS / "bin/python", HERE / "run_dbos.py", url, str(RUNS), str(STEPS)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def seconds(style):
            print(style, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield seconds


def step_rates(port, dbos_url):
    """The samples of each side, in steps a second."""
    with dbos_on(dbos_url) as dbos:
        contestants = {
            "DBOS, plain workflows": lambda: dbos("plain"),
            "Envoi, async steps": lambda: median(seconds_for_steps(port, RUNS, STEPS) for _ in range(5)),
            "DBOS, async workflows": lambda: dbos("async"),
            "Envoi, plain steps": lambda: median(seconds_for_steps(port, RUNS, STEPS, "plain-steps") for _ in range(3)),
        }
        seconds = in_turns(1 + ROUNDS, contestants)  # The first round warms them up.
    return {name: [RUNS * STEPS / each for each in taken[1:]] for name, taken in sorted(seconds.items())}


def times_dbos(rates, name):
    """DBOS counts with the faster of its two styles."""
    return ratio(rates[name], max(rates["DBOS, plain workflows"], rates["DBOS, async workflows"], key=median))


def growth_with_length(port):
    """Each run ends with a pause, so its replay is timed too. The pause itself does not count."""
    pairs = [[seconds_for_steps(port, 1, steps, "replayed-steps") for steps in (500, 5000)] for _ in range(3)]
    return median((long - 0.11) / (short - 0.11) for short, long in pairs)


def idle_percent(pids):
    before = cpu_seconds(*pids)
    time.sleep(IDLE_SECONDS)
    return 100 * (cpu_seconds(*pids) - before) / IDLE_SECONDS


def cost_of_sleepers(server, postgres):
    """Gives each figure's name, its value and its goal."""
    pids = [each.pid for each in (server, postgres) if each]
    send_all(server.port, ["sleep 0.2"] * 2000, at_once=200)  # The server's caches and pools have then grown.
    memory, idle = megabytes(server.pid), idle_percent(pids)
    send_all(server.port, ["sleep 86400"] * SLEEPERS, waits=False, at_once=200)
    time.sleep(3)
    for chore in ("VACUUM ANALYZE", "CHECKPOINT") if postgres else ():
        sql(postgres.url, chore)  # They follow from the writes, and would otherwise count as the cost of sleeping.
    yield f"Memory that {SLEEPERS:,} sleeping tasks add, MB", megabytes(server.pid) - memory, 20
    yield "Idle CPU that they add, % of a core", idle_percent(pids) - idle, 1
    _, tasks = send_all(server.port, [f"sleep {6 + number / RUNS}" for number in range(RUNS)])
    yield f"The latest of {RUNS} timers among them, ms", 1000 * max(float(answer_of(task)) for task in tasks), 1000


def on_one_store(server, dbos_url, postgres=None):
    rates = step_rates(server.port, dbos_url)
    length = "The time of 5,000 steps and their replay, over that of 500", growth_with_length(server.port), 13
    return rates, [length, *cost_of_sleepers(server, postgres)]


def measure():
    rates, costs = {}, {}
    with scratch() as folder, serving(SQLITE, folder=folder) as server:
        rates["SQLite"], costs["SQLite"] = on_one_store(server, f"sqlite:///{folder}/dbos.db")
    with Postgres(fsync=True) as postgres, serving(POSTGRES, database=postgres.url) as server:
        rates["PostgreSQL"], costs["PostgreSQL"] = on_one_store(server, postgres.url, postgres)
    rows = [[name, *(spread(each[name]) for each in rates.values())] for name in rates["SQLite"]]
    own = "Envoi, async steps", "Envoi, plain steps"
    rows += [[f"{name}, times DBOS", *(times_dbos(each, name) for each in rates.values())] for name in own]
    yield table("steps", ["Steps a second", *rates], rows)
    rows = [[label, one, other] for (label, one, _), (_, other, _) in zip(*costs.values(), strict=True)]
    yield table("long-runs", ["Figure", *costs], rows)
    for store in rates:
        yield Goal(f"{store}: steps, times DBOS", times_dbos(rates[store], "Envoi, async steps"), at_least=20)
        yield from (Goal(f"{store}: {label}", value, at_most=bound) for label, value, bound in costs[store])
