"""A store with a million tasks beside one with 100,000: what a server's callers see, and what an operator does."""

import asyncio
import contextlib
import random
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from functools import partial
from statistics import median

from figures import Goal, field, in_turns, ratio, table
from filling import START, fill_each
from harness import GUARDED, megabytes, new_database, scratch, serving
from loads import load, result
from services import Postgres

import envoi

SIZES = {"100,000": 100_000, "a million": 1_000_000}
PAGE = 50
FILTERS = {
    "no filter": {},
    "a common state": {"state": "completed"},
    "a rare state": {"state": "failed"},
    "sleeping tasks": {"state": "working"},
    "the oldest tasks' state": {"state": "canceled"},
    "a caller": {"caller": "caller 8"},
    "a caller and a state": {"caller": "caller 100", "state": "failed"},
    "the big caller": {"caller": "bench"},
    "the big caller and the oldest state": {"caller": "bench", "state": "canceled"},
    "the oldest tasks' caller": {"caller": "rare"},
    "a skill": {"skill": "common"},
    "a skill that has no failures": {"skill": "common", "state": "failed"},
    "the oldest tasks' skill": {"skill": "rare"},
    "a context": {"context_id": "context 10"},
    "an hour long ago": {"since": START + timedelta(hours=1), "until": START + timedelta(hours=2)},
    "a reference": {"reference": "reference 100"},
}

WITHOUT_MATCHES = FILTERS["the big caller and the oldest state"], FILTERS["a skill that has no failures"]


def milliseconds(call):
    began = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - began)


def get_any(server, size):
    number = 6 * random.randrange(10, size // 6) + 1  # These are the big caller's under one tenant.
    result(server.port, "GetTask", id=f"task-{10_000_000 + number}", tenant="tenant 1")


def list_first_page(server, size):
    assert result(server.port, "ListTasks", tenant="tenant 1")["totalSize"] > size / 7


def as_callers(stores):
    """Gives each figure's name and its samples for the two sizes."""
    with contextlib.ExitStack() as stack:
        servers = {size: stack.enter_context(serving(GUARDED, "--store", store)) for size, store in stores.items()}
        sending = {size: partial(load, [server], 2, keyed=True) for size, server in servers.items()}
        in_turns(1, sending)
        sends = in_turns(3, sending)
        yield "Keyed sends a second", field(sends, "rate")
        yield "Their p99, ms", field(sends, "p99_ms")
        for label, read, rounds in ("`GetTask`, ms", get_any, 200), ("`ListTasks`, ms", list_first_page, 11):
            reads = {size: partial(milliseconds, partial(read, server, size)) for size, server in servers.items()}
            yield label, in_turns(rounds, reads)
        yield "The server's memory, MB", {size: [megabytes(server.pid)] for size, server in servers.items()}


async def page(admin, filters):
    found = []
    async with contextlib.aclosing(admin.list_tasks(**filters)) as tasks:
        while len(found) < PAGE and (task := await anext(tasks, None)):
            found.append(task)
    assert bool(found) != (filters in WITHOUT_MATCHES), filters


async def inspect(admin):
    assert (await admin.inspect("task-10000100")).timeline[-2].traceback


@contextlib.contextmanager
def operating(stores):
    """Gives a function that times an admin's call on each store."""
    with asyncio.Runner() as runner:
        stack = contextlib.AsyncExitStack()
        admins = {size: runner.run(stack.enter_async_context(envoi.Admin(store))) for size, store in stores.items()}

        def timed(call, rounds=1, sizes=admins):
            def once(size):
                return milliseconds(lambda: runner.run(call(admins[size])))

            return in_turns(rounds, {size: partial(once, size) for size in sizes})

        try:
            yield timed
        finally:
            runner.run(stack.aclose())


def as_an_operator(stores, copy_to):
    """Gives the figures as `as_callers` does, and the most that a page or a story grows."""
    small, large = stores
    with operating(stores) as timed:
        pages = {label: timed(partial(page, filters=filters), 21) for label, filters in FILTERS.items()}
        figures = {
            "A page of failed tasks, ms": pages["a rare state"],
            "The slowest of the pages, ms": max(pages.values(), key=lambda samples: median(samples[large])),
            "`inspect`, ms": timed(inspect, 21),
            "`stats`, ms": timed(envoi.Admin.stats),
            "`erase` of one task, ms": timed(lambda admin: admin.erase("task-10000100")),
            "`copy_to` the other kind, ms": timed(lambda admin: admin.copy_to(copy_to), sizes=[small]),
        }
    return figures, max(ratio(each[large], each[small]) for each in [*pages.values(), figures["`inspect`, ms"]])


def as_table(name, columns):
    """`columns` has the figures of each kind of store."""
    header = ["", *(f"{kind}, {size}" for kind in columns for size in SIZES)]
    rows = [
        [
            label,
            *(
                median(each[label][size]) if size in each[label] else None
                for each in columns.values()
                for size in SIZES.values()
            ),
        ]
        for label in columns["SQLite"]
    ]
    return table(name, header, rows)


def measure():
    callers, operator = {}, {}
    with scratch() as folder, Postgres(fsync=True) as postgres:
        places = {
            "SQLite": lambda name: f"sqlite:///{folder}/{name}.db",
            "PostgreSQL": partial(new_database, postgres),
        }
        filled = {kind: {size: place(f"tasks_{size}") for size in SIZES.values()} for kind, place in places.items()}
        with ProcessPoolExecutor(len(filled)) as pool:
            list(pool.map(fill_each, filled.values()))
        for (kind, stores), other in zip(filled.items(), reversed(places), strict=True):
            operator[kind], growth = as_an_operator(stores, places[other]("copy"))
            yield Goal(f"{kind}: the most that an operator's page or story grows", growth, at_most=2)
            callers[kind] = dict(as_callers(stores))
            few, many = callers[kind]["`GetTask`, ms"].values()
            yield Goal(f"{kind}: GetTask, a million over 100,000 tasks", ratio(many, few), at_most=1.5)
    yield as_table("million", callers)
    yield as_table("operating", operator)
