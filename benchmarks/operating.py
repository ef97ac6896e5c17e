"""How an operator's calls grow with a store, from 100,000 tasks to a million, on SQLite and on PostgreSQL.

A server makes one task of each kind, and SQL multiplies them. Of each hundred, 96 have completed, two have failed, one
waits for input and one sleeps. Half are one big caller's and the rest are spread over 250 others, all under three
tenants, and every tenth has a skill. The oldest 50 are canceled and have a skill and a caller of their own, so a search
that merely walks back in time would show.
"""

import asyncio
import contextlib
import logging
import sys
import time
from datetime import UTC, datetime, timedelta
from statistics import median

import apsw
import asyncpg
from harness import HERE, scratch, verdict

import envoi

sys.path.append(str(HERE.parent / "tests"))
from services import Postgres

SIZES = 100_000, 1_000_000
PAGE, RARE, ROUNDS = 50, 50, 41
START = datetime(2026, 1, 1, tzinfo=UTC)  # Task n was updated n seconds later.
KINDS = {"completed": "n % 100 > 3", "failed": "n % 100 < 2", "asking": "n % 100 = 2", "sleeping": "n % 100 = 3"}
FILTERS = {
    "no filter": {},
    "a common state": {"state": "completed"},
    "a rare state": {"state": "failed"},
    "sleeping tasks": {"state": "working"},
    "the oldest tasks' state": {"state": "canceled"},
    "a caller": {"caller": "caller 8"},
    "a caller and a state": {"caller": "caller 100", "state": "failed"},
    "the big caller": {"caller": "big"},
    "the big caller and the oldest state": {"caller": "big", "state": "canceled"},
    "the oldest tasks' caller": {"caller": "rare"},
    "a skill": {"skill": "common"},
    "a skill that has no failures": {"skill": "common", "state": "failed"},
    "the oldest tasks' skill": {"skill": "rare"},
    "a context": {"context_id": "context 10"},
    "an hour long ago": {"since": START + timedelta(hours=1), "until": START + timedelta(hours=2)},
    "a reference": {"reference": "reference 100"},
}

WITHOUT_MATCHES = FILTERS["the big caller and the oldest state"], FILTERS["a skill that has no failures"]


@envoi.agent(name="operated")
async def agent(ctx):
    if ctx.text == "completed":
        return "Done"
    for number in range(5):
        await ctx.step("work", str, number)
    if ctx.text == "failed":
        raise RuntimeError("No luck")
    await (ctx.ask("And?") if ctx.text == "asking" else ctx.sleep(10**8))


async def originals(store):
    server = envoi.Server(agent, store=store)
    async with server.lifespan(), envoi.Client(server) as client:
        return {kind: (await client.send(kind, wait=kind != "sleeping")).task.id for kind in KINDS}


def statements(size, ids, *, is_sqlite):
    """They multiply the tasks of `ids`."""
    schema, content = ("", "") if is_sqlite else ("envoi.", ", snapshot_seq, snapshot, work")
    numbers = f"WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {size})"
    task_id, moment = "'task-' || (10000000 + n)", f"{int(START.timestamp() * 1e6)} + CAST(n AS bigint) * 1000000"

    def text(expression):
        return expression if is_sqlite else f"convert_to({expression}, 'UTF8')"

    def rare(value, otherwise):
        return f"CASE WHEN n < {RARE} THEN '{value}' ELSE {otherwise} END"

    owner = (
        text(rare("rare", "CASE WHEN n % 2 = 1 THEN 'big' ELSE 'caller ' || (n % 500) END")),
        text("'tenant ' || (n % 3)"),
        text("'context ' || (n / 10)"),
    )
    skill = rare("rare", "CASE WHEN n % 10 = 5 THEN 'common' ELSE '' END")
    state = rare("TASK_STATE_CANCELED", "state")
    same = f"namespace, seq, turn, epoch, holder, hidden, wake_at{content}"
    for kind, condition in KINDS.items():
        of_kind = f"= '{ids[kind]}' AND {condition}"
        yield (
            f"{numbers} INSERT INTO {schema}tasks (id, caller, tenant, context_id, created, updated, state, skill,"
            f" {same}) SELECT {task_id}, {', '.join(owner)}, {moment}, {moment}, {state}, {skill}, {same}"
            f" FROM numbers, {schema}tasks WHERE id {of_kind}"
        )
        yield (
            f"{numbers} INSERT INTO {schema}entries (task_id, kind, name, seq, time, body)"
            f" SELECT {task_id}, kind, CASE WHEN kind = 'error' THEN 'reference ' || n ELSE name END, seq, time, body"
            f" FROM numbers, {schema}entries WHERE task_id {of_kind} ORDER BY n, position"
        )
        for table, columns in {"snapshots": "seq, body", "work": "body"}.items() if is_sqlite else ():
            copies = f"SELECT {task_id}, {columns} FROM numbers, {table} WHERE task_id {of_kind}"
            yield f"{numbers} INSERT INTO {table} {copies}"


async def fill(store, size):
    ids = await originals(store)
    if store.startswith("sqlite"):
        with contextlib.closing(apsw.Connection(store.removeprefix("sqlite:///"))) as database:
            database.execute("PRAGMA cache_size = -500000")
            for statement in statements(size, ids, is_sqlite=True):
                database.execute(statement)
        return
    connection = await asyncpg.connect(store)
    for statement in *statements(size, ids, is_sqlite=False), "VACUUM ANALYZE":
        await connection.execute(statement)
    await connection.close()


async def page(admin, filters):
    found = []
    async with contextlib.aclosing(admin.list_tasks(**filters)) as tasks:
        while len(found) < PAGE and (task := await anext(tasks, None)):
            found.append(task)
    assert bool(found) != (filters in WITHOUT_MATCHES), filters


async def inspect(admin):
    assert (await admin.inspect("task-10000100")).timeline[-2].traceback


async def seconds(call):
    began = time.perf_counter()
    await call
    return time.perf_counter() - began


async def compare(name, stores, copy_to):
    """The two sizes take turns, so that a change in the machine's speed hits both."""
    for store, size in zip(stores, SIZES, strict=True):
        await fill(store, size)
    calls = {f"A page by {label}": lambda admin, given=given: page(admin, given) for label, given in FILTERS.items()}
    ratios = []
    print(f"{name:48}{SIZES[0]:>12,}{SIZES[1]:>12,}")
    async with envoi.Admin(stores[0]) as small, envoi.Admin(stores[1]) as large:
        for label, call in (calls | {"inspect": inspect}).items():
            rounds = [[await seconds(call(admin)) for admin in (small, large)] for _ in range(ROUNDS)]
            few, many = (1000 * median(times) for times in zip(*rounds, strict=True))
            ratios.append(many / few)
            print(f"{label:48}{few:9.2f} ms{many:9.2f} ms{ratios[-1]:7.1f}x", flush=True)
        # These look at every task.
        for label, call in {"stats": envoi.Admin.stats, "erase": lambda admin: admin.erase("task-10000100")}.items():
            print(f"{label:48}{await seconds(call(small)):10.2f} s{await seconds(call(large)):10.2f} s", flush=True)
        print(f"{'copy_to the other kind':48}{await seconds(small.copy_to(copy_to)):10.2f} s", flush=True)
    return verdict(f"{name}, the most that a page or inspect grows", max(ratios), at_most=2)


async def main(folder, cluster):
    connection = await asyncpg.connect(cluster)
    for name in "small", "large", "copy":
        await connection.execute(f"CREATE DATABASE {name}")
    await connection.close()
    files = [f"sqlite:///{folder}/{name}.db" for name in ("small", "large", "copy")]
    databases = [f"{cluster.rpartition('/')[0]}/{name}" for name in ("small", "large", "copy")]
    return [await compare("SQLite", files[:2], databases[2]), await compare("PostgreSQL", databases[:2], files[2])]


if __name__ == "__main__":
    logging.disable(logging.ERROR)  # One task fails on purpose.
    with scratch() as folder, Postgres(fsync=True) as postgres:
        sys.exit(not all(asyncio.run(main(folder, postgres.url))))
