"""From format 1 to this one: at rest, killed half way, and beside replicas that are still running the old code."""

import asyncio
import os
import shutil
import signal
import sys

import asyncpg
import pytest
from faults.runs import under_faults
from processes import ENVOI, Process, run
from releases import FORMAT_1, source_of
from services import sql
from support import ROOT, DictStore, eventually, until
from test_samples import sample

from envoi import TaskState, UnsupportedOperationError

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


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return source_of(FORMAT_1, tmp_path_factory.mktemp("released"))


async def until_waiting_for_locks(postgres, sessions):
    async def are_waiting():
        waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        return len(sql(postgres, waiting)) >= sessions

    await eventually(are_waiting)


async def until_nobody_holds_a_task(postgres):
    async def are_let_go():
        return not sql(postgres, "SELECT 1 FROM envoi.tasks WHERE holder IS NOT NULL")

    await eventually(are_let_go)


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


async def test_nor_does_one_of_postgres(start, connect, cleanup, postgres):
    sql(postgres, (ROOT / "tests/samples/format-1.sql").read_text())
    connection = await asyncpg.connect(postgres)
    await connection.execute("BEGIN; LOCK envoi.webhooks")  # The migration comes to it after it has changed the tasks.
    command = [*ENVOI, "serve", f"{ROOT}/tests/peers/durable.py:server", "--store", postgres, "--port", 0]
    process = Process(command, env={**os.environ, "SETTINGS": "{}"})
    cleanup.callback(process.kill)
    await until_waiting_for_locks(postgres, 1)
    process.kill()
    await connection.close()
    assert sql(postgres, "SELECT version FROM envoi.format")[0][0] == 1
    await check_the_sample(start, connect, postgres)


@pytest.mark.needs_history
async def test_a_long_task_passes_between_old_and_new_replicas_whole(launch, connect, shared, released):
    old = await launch(shared, source=released)
    clients = [connect(old.url), connect((await launch(shared)).url)]
    texts = ["again " + "x" * 40_000, *(f"again {number}" for number in range(8))]
    task_id = ""
    for at, text in enumerate(texts):
        task = (await clients[at // 2 % 2].send(text, task_id=task_id)).task
        task_id = task.id
        assert [await client.get_task(task_id) for client in clients] == [task, task]
    assert [each.text for each in task.history[::2]] == texts
    with pytest.raises(AssertionError, match="newer Envoi"):
        await launch(shared, source=released)


@pytest.mark.needs_history
@pytest.mark.parametrize("rival", ["chunk", "answer"])
@pytest.mark.parametrize("canceler", ["new", "old"])
async def test_a_cancel_shuts_out_the_other_versions_write_that_comes_just_after_it(
    launch, connect, postgres, released, tmp_path, canceler, rival
):
    old = await launch(postgres, source=released)
    new = await launch(postgres)
    canceling, writing = (new, old) if canceler == "new" else (old, new)
    client = connect(writing.url)
    if rival == "chunk":
        task_id = (await client.send("drip go", wait=False)).task.id
        await writing.says("holding")
    else:
        task_id = (await client.send("again")).task.id

    # Those who wait for a row get it in the order in which they came.
    connection = await asyncpg.connect(postgres)
    await connection.execute("BEGIN; SELECT FROM envoi.tasks FOR UPDATE")
    cancel = asyncio.create_task(connect(canceling.url).cancel_task(task_id))
    await until_waiting_for_locks(postgres, 1)
    (tmp_path / "go").touch()
    outcome = asyncio.create_task(client.wait(task_id) if rival == "chunk" else client.send("hold go", task_id=task_id))
    await until_waiting_for_locks(postgres, 2)
    await connection.close()

    canceled = await cancel
    if rival == "chunk":
        await outcome
    else:
        with pytest.raises(UnsupportedOperationError, match="canceled"):
            await outcome
    await until_nobody_holds_a_task(postgres)
    assert (canceled.status.state, await client.get_task(task_id)) == (TaskState.CANCELED, canceled)


@pytest.mark.needs_history
async def test_an_old_replica_runs_no_cancel_hook_for_a_task_that_a_new_one_completed(
    launch, connect, postgres, sqlite, released
):
    old, remote = await launch(postgres, source=released), await launch(sqlite)
    new = await launch(postgres)
    client = connect(new.url)
    task_id = (await client.send(f"delegate {remote.url}")).task.id
    remote.popen.send_signal(signal.SIGSTOP)  # So the new replica dies while it is still canceling the remote task.
    assert (await client.send("done", task_id=task_id)).state is TaskState.COMPLETED
    new.kill()
    remote.popen.send_signal(signal.SIGCONT)
    await until_nobody_holds_a_task(postgres)
    old.kill()
    assert "hook for" not in old.log


@pytest.mark.needs_history
async def test_beside_an_old_replica_a_task_that_ends_still_cancels_its_remote_task(
    launch, connect, shared, released, tmp_path
):
    await launch(shared, source=released)
    remote = await launch(f"sqlite:///{tmp_path}/remote.db")
    client = connect((await launch(shared)).url)
    task_id = (await client.send(f"delegate {remote.url}")).task.id
    await client.send("done", task_id=task_id)
    await remote.says("hook for")
    assert [task.status.state async for task in connect(remote.url).list_tasks()] == [TaskState.CANCELED]


@pytest.mark.needs_history
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_rolling_upgrade_under_faults_breaks_no_rule(store):
    counts, violations = await under_faults(store, seed=1, faults=9, tasks=300, upgrade_from=FORMAT_1)
    assert (violations, counts["tasks"]["completed"] > 100) == ([], True)
