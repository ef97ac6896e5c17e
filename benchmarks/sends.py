"""Blocking sends, with and without an idempotency key."""

import contextlib
from functools import partial
from statistics import median

from chart import bar_chart
from figures import Block, Chart, Goal, field, in_turns, number, ratio, spread, table
from harness import BARE, GRANIAN, GUARDED, JS, MEASURED, MEMORY, POSTGRES, SDK, SQLITE, new_database, serving
from loads import load
from services import Postgres

ROUNDS = 7  # Of a second for each server.
DEFAULT, POSTGRES_KEYED = f"{SQLITE}, with a key", f"{POSTGRES}, with a key"
OLDER = f"{MEMORY}, in A2A 0.3"
# Each has a server and what is special about its sends.
CASES = {
    SDK: (SDK, {}),
    DEFAULT: (SQLITE, {"keyed": True}),
    JS: (JS, {}),
    f"{GRANIAN}, with a key": (GRANIAN, {"keyed": True}),
    f"{MEASURED}, with a key": (MEASURED, {"keyed": True}),
    POSTGRES_KEYED: (POSTGRES, {"keyed": True}),
    POSTGRES: (POSTGRES, {}),
    SQLITE: (SQLITE, {}),
    BARE: (BARE, {}),
    MEMORY: (MEMORY, {}),
    GUARDED: (GUARDED, {}),
    OLDER: (MEMORY, {"version": "0.3"}),
}
CHARTED = SDK, JS, DEFAULT, POSTGRES_KEYED, SQLITE, POSTGRES, MEMORY, BARE


def take_samples():
    with Postgres(fsync=True) as postgres, contextlib.ExitStack() as stack:
        contestants = {}
        for name, (kind, options) in CASES.items():
            database = new_database(postgres, f"sends_{len(contestants)}") if kind == POSTGRES else None
            server = stack.enter_context(serving(kind, database=database))
            load([server], 6 if kind == JS else 1, **options)  # Node compiles its code as it warms up.
            contestants[name] = partial(load, [server], 1, **options)
        return in_turns(ROUNDS, contestants)


def measure():
    samples = take_samples()
    rates, tails, cpu = (field(samples, name) for name in ("rate", "p99_ms", "cpu_us"))

    def times(name, other):
        return ratio(rates[name], rates[other])

    yield table(
        "sends",
        ["Server", "Sends a second", "Times the JavaScript SDK", "p99, ms", "Server's CPU for a send, µs"],
        [
            [name, spread(rates[name]), times(name, JS), median(tails[name]), median(cpu[name])]
            for name in sorted(CASES, key=lambda name: median(rates[name]))
        ],
    )
    charted = {name: median(rates[name]) for name in CHARTED}
    yield Chart("sends.svg", bar_chart("Blocking sends a second, in one process", charted))
    yield Block(
        "headline-sends",
        "By default `envoi serve` commits to SQLite with fsync, and Envoi's client gives each send an idempotency key."
        " Of such sends, the server answers"
        f" {number(times(DEFAULT, SDK))} times as many a second as a2a-sdk does in memory, and"
        f" {number(times(DEFAULT, JS))} times as many as the JavaScript SDK.",
    )
    yield Goal("Keyed sends on SQLite, times the JavaScript SDK's", times(DEFAULT, JS), at_least=1.5)
    yield Goal("Keyed sends on PostgreSQL, times the JavaScript SDK's", times(POSTGRES_KEYED, JS), at_least=1)
    yield Goal("Sends in memory, % of bare ASGI's", 100 * times(MEMORY, BARE), at_least=40)
    for name, times_sdk, times_js in (MEMORY, 20, 3), (SQLITE, 10, 1.3):
        yield Goal(f"{name}: sends, times a2a-sdk's", times(name, SDK), at_least=times_sdk)
        yield Goal(f"{name}: sends, times the JavaScript SDK's", times(name, JS), at_least=times_js)
        yield Goal(f"{name}: p99, % of the JavaScript SDK's", 100 * ratio(tails[name], tails[JS]), at_most=100)
    yield Goal("Sends in 0.3, % of those in 1.0", 100 * times(OLDER, MEMORY), at_least=70)
    yield Goal("Sends with an API key, % of those without", 100 * times(GUARDED, MEMORY), at_least=90)
