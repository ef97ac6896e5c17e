"""From format 1 to this one: data at rest, and a migration that is killed half way."""

import shutil
import sys

import pytest
from processes import run
from services import run_sql, until_waiting_for_locks
from support import ROOT, DictStore, until
from test_samples import sample

from envoi import TaskState

pytestmark = pytest.mark.slow
SAMPLE_TASKS = {"finished", "waiting", "orphan", "notifying", "keyed", "aliased"}
FOR_EVER = {"keep_finished": None, "keep_waiting": None}

DIES_AT_A_STATEMENT = """
import apsw, asyncio, itertools, os, sys, envoi

statements = itertools.count()

def trace(cursor, statement, bindings):
    if not statement.lstrip().startswith(("SELECT", "PRAGMA user_version;")) and next(statements) == int(sys.argv[2]):
        os._exit(9)
    return "CREATE TEMP" not in statement or os._exit(0)

apsw.connection_hooks.append(lambda db: setattr(db, "exec_trace", trace))
asyncio.run(envoi.Server(envoi.agent(lambda ctx: None), store=sys.argv[1]).start(port=0))
"""


async def check_the_sample(start, connect, store):
    server = await start(sample, store=store, **FOR_EVER)
    client = connect(server.url)
    ids = {task.history[0].text: task.id async for task in client.list_tasks()}
    assert (ids.keys(), (await client.wait(ids["orphan"])).text) == (SAMPLE_TASKS, "kept two 7 the caller")
    await server.stop()


@pytest.mark.needs_history
async def test_every_kind_of_task_that_the_release_left_goes_on(launch, connect, durable, released, receiver, tmp_path):
    options, settings = ["--allow-webhooks-to=127.0.0.1"], {"retries": 1, "max_running_turns": 1}
    receiver.status = 503
    old = await launch(durable, *options, source=released, **settings)
    client = connect(old.url)
    finished = (await client.send("hello", idempotency_key="k", webhook=receiver.url)).task
    waiting = (await client.send("ask Tea:")).task
    half_run = (await until(updates := client.stream("hold go"), lambda update: update.text))[0].task.id
    queued = (await client.send("queued", wait=False)).task.id
    await updates.aclose()
    old.kill()
    await receiver.drain()

    (tmp_path / "go").touch()
    receiver.status = 200
    new = await launch(durable, *options, **settings)
    client = connect(new.url)
    assert [await client.get_task(each.id) for each in (finished, waiting)] == [finished, waiting]
    assert (await client.send("hello", idempotency_key="k")).task == finished
    assert (await client.send("green", task_id=waiting.id)).text == "Tea:green"
    assert [(await client.wait(each)).text for each in (half_run, queued)] == [
        f"attempt 2 by {new.popen.pid}",
        "queued",
    ]
    assert (await receiver.accepted_until(TaskState.COMPLETED))[1].event.artifact.text == "hello"


async def test_a_users_store_opens_the_records_of_format_1(start, connect):
    store = DictStore()
    store.saved = {path.stem: path.read_bytes() for path in (ROOT / "tests/samples/format-1").iterdir()}
    await check_the_sample(start, connect, store)


async def test_a_sqlite_migration_that_is_killed_at_any_statement_loses_nothing(start, connect, tmp_path):
    for number in range(100):
        url = f"sqlite:///{shutil.copy(ROOT / 'tests/samples/format-1.db', tmp_path / f'{number}.db')}"
        code = run(sys.executable, "-c", DIES_AT_A_STATEMENT, url, number).returncode
        await check_the_sample(start, connect, url)
        if code != 9:
            break
    assert (code, number > 20) == (0, True)


async def test_nor_does_one_of_postgres(start, spawn, connect, postgres, lock):
    await run_sql(postgres, (ROOT / "tests/samples/format-1.sql").read_text())
    connection = await lock("LOCK envoi.webhooks")  # The migration comes to it after it has changed the tasks.
    process = spawn(postgres)
    await until_waiting_for_locks(postgres)
    process.kill()
    await connection.close()
    assert (await run_sql(postgres, "SELECT version FROM envoi.format"))[0][0] == 1
    await check_the_sample(start, connect, postgres)
