"""Stores with very many tasks in them.

A server makes one task of each kind, and SQL multiplies them. Of each hundred, 96 have completed, two have failed, one
waits for input and one sleeps. Half are one big caller's and the rest are spread over 250 others, all under three
tenants, and every tenth has a skill. The oldest 50 are canceled and have a skill and a caller of their own, so a search
that merely walks back in time would show. Each task has an idempotency key that has not expired.
"""

import asyncio
import contextlib
import logging
from datetime import UTC, datetime, timedelta

import apsw
import asyncpg

import envoi

RARE = 50
START = datetime.now(UTC) - timedelta(days=12)  # Task n was updated n seconds later, so none has expired.
KINDS = {"completed": "n % 100 > 3", "failed": "n % 100 < 2", "asking": "n % 100 = 2", "sleeping": "n % 100 = 3"}


@envoi.agent(name="bench")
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
        text(rare("rare", "CASE WHEN n % 2 = 1 THEN 'bench' ELSE 'caller ' || (n % 500) END")),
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
    digest = "lower(hex(randomblob(32)))" if is_sqlite else "encode(sha256(int4send(n)), 'hex')"
    expires = int((datetime.now(UTC) + timedelta(days=1)).timestamp() * 1e6)
    key = f"'bench', {digest}, {digest}, {task_id}, 1, {expires}, true"
    yield f"{numbers} INSERT INTO {schema}keys SELECT {key} FROM numbers"


async def fill(store, size):
    ids = await originals(store)
    if store.startswith("sqlite"):
        with contextlib.closing(apsw.Connection(store.removeprefix("sqlite:///"))) as database:
            database.execute("PRAGMA cache_size = -2000000; PRAGMA synchronous = OFF")
            for statement in statements(size, ids, is_sqlite=True):
                database.execute(statement)
        return
    connection = await asyncpg.connect(store)
    for statement in *statements(size, ids, is_sqlite=False), "VACUUM ANALYZE":
        await connection.execute(statement)
    await connection.close()


def fill_each(stores):
    """`stores` has a URL for each size."""
    logging.disable(logging.ERROR)  # One task fails on purpose.
    for size, store in stores.items():
        asyncio.run(fill(store, size))
