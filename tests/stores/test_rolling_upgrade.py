"""Replicas of format 1 beside new ones. Each version must keep what the other's statements rely on."""

import asyncio
import signal

import asyncpg
import pydantic_ai
import pytest
from faults.runs import under_faults
from pydantic_ai.models.function import FunctionModel
from releases import FORMAT_1
from services import run_sql, until_found
from support import collect, echo, until

from envoi import StoreError, TaskArtifactUpdateEvent, TaskState, UnsupportedOperationError
from envoi.integrations import pydantic_ai as from_pydantic_ai

pytestmark = [pytest.mark.slow, pytest.mark.needs_history]

NOTHING_IS_HELD = "SELECT 1 WHERE NOT EXISTS (SELECT FROM envoi.tasks WHERE holder IS NOT NULL)"
WAITING_FOR_LOCKS = (
    "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    " HAVING count(*) >= {}"
)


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


async def test_a_migration_gives_way_to_a_backup_and_the_old_replicas_go_on(start, launch, connect, postgres, released):
    old = connect((await launch(postgres, source=released)).url, timeout=10, retries=0)
    backup = await asyncpg.connect(postgres)
    await backup.execute("BEGIN; LOCK envoi.tasks IN ACCESS SHARE MODE")

    async def start_beside_a_send():
        starting = asyncio.create_task(start(echo, store=postgres))
        await until_found(postgres, WAITING_FOR_LOCKS.format(1))
        assert (await old.send("again")).state is TaskState.INPUT_REQUIRED
        return starting

    starting = await start_beside_a_send()
    with pytest.raises(StoreError, match="such as a backup"):
        await starting
    starting = await start_beside_a_send()
    await backup.close()
    assert (await connect((await starting).url).send("hi")).text == "hi"


async def test_a_replica_that_freezes_while_it_migrates_does_not_stop_the_others(
    launch, spawn, connect, postgres, released
):
    old = connect((await launch(postgres, source=released)).url, retries=0)
    connection = await asyncpg.connect(postgres)
    await connection.execute("BEGIN; LOCK envoi.tasks IN ACCESS SHARE MODE")
    process = spawn(postgres)
    await until_found(postgres, WAITING_FOR_LOCKS.format(1))
    process.popen.send_signal(signal.SIGSTOP)
    await connection.close()
    assert (await old.send("again")).state is TaskState.INPUT_REQUIRED
    assert (await run_sql(postgres, "SELECT version FROM envoi.format"))[0][0] == 1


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
    await until_found(postgres, WAITING_FOR_LOCKS.format(1))
    (tmp_path / "go").touch()
    outcome = asyncio.create_task(client.wait(task_id) if rival == "chunk" else client.send("hold go", task_id=task_id))
    await until_found(postgres, WAITING_FOR_LOCKS.format(2))
    await connection.close()

    canceled = await cancel
    if rival == "chunk":
        await outcome
    else:
        with pytest.raises(UnsupportedOperationError, match="canceled"):
            await outcome
    await until_found(postgres, NOTHING_IS_HELD)
    assert (canceled.status.state, await client.get_task(task_id)) == (TaskState.CANCELED, canceled)


async def test_an_old_replica_runs_no_cancel_hook_for_a_task_that_a_new_one_completed(
    launch, connect, postgres, sqlite, released
):
    old, remote = await launch(postgres, source=released), await launch(sqlite)
    new = await launch(postgres)
    client = connect(new.url)
    task_id = (await client.send(f"delegate {remote.url} again")).task.id
    remote.popen.send_signal(signal.SIGSTOP)  # So the new replica dies while it is still canceling the remote task.
    assert (await client.send("done", task_id=task_id)).state is TaskState.COMPLETED
    new.kill()
    remote.popen.send_signal(signal.SIGCONT)
    await until_found(postgres, NOTHING_IS_HELD)
    old.kill()
    assert "hook for" not in old.log


@pytest.mark.parametrize("ending", ["completed", "stopped"])
async def test_beside_an_old_replica_a_task_that_ends_still_cancels_its_remote_task(
    launch, connect, shared, released, tmp_path, ending
):
    await launch(shared, source=released)
    remote = await launch(f"sqlite:///{tmp_path}/remote.db")
    new = await launch(shared, grace_period=0)
    client = connect(new.url)
    if ending == "completed":
        task_id = (await client.send(f"delegate {remote.url} again")).task.id
        await client.send("done", task_id=task_id)
    else:
        await until(updates := client.stream(f"delegate {remote.url} hold never"), lambda update: update.text)
        await updates.aclose()
    new.popen.terminate()
    assert await asyncio.to_thread(new.wait) == 0
    assert [task.status.state async for task in connect(remote.url).list_tasks()] == [TaskState.CANCELED]


async def test_a_webhook_gets_all_of_a_draft_that_a_new_replica_began_to_deliver_and_an_old_one_finished(
    start, launch, connect, postgres, released, receiver
):
    go_on = asyncio.Event()

    async def tokens(messages, info):
        yield "one "
        await go_on.wait()
        yield "two"

    remote = await start(from_pydantic_ai.agent(pydantic_ai.Agent(FunctionModel(stream_function=tokens), name="model")))
    options = postgres, "--allow-webhooks-to=127.0.0.1"
    old = await launch(*options, source=released, remote=remote.url)
    new = await launch(*options, remote=remote.url)
    old.popen.send_signal(signal.SIGSTOP)
    updates = connect(new.url).stream("hello", webhook=receiver.url)
    await until(updates, lambda update: update.text)
    await until_found(postgres, "SELECT 1 FROM envoi.webhooks WHERE due IS NULL")

    receiver.status = 503
    go_on.set()
    await collect(updates)
    new.kill()
    receiver.status = 200
    old.popen.send_signal(signal.SIGCONT)

    text = ""
    for post in await receiver.accepted_until(TaskState.COMPLETED):
        if isinstance(event := post.event, TaskArtifactUpdateEvent):
            text = (text if event.append else "") + event.artifact.text
    assert text == "one two"


async def test_an_old_replicas_sweep_spares_a_task_that_was_let_go_without_a_snapshot(
    launch, connect, postgres, released
):
    old = await launch(postgres, source=released, keep_waiting=1)  # That makes it sweep often.
    new = await launch(postgres, keep_waiting=1)
    old.popen.send_signal(signal.SIGSTOP)
    client = connect(new.url)
    task_id = (await client.send("again")).task.id
    await run_sql(postgres, "UPDATE envoi.tasks SET work = 'damaged'")  # So it cannot be cleaned up after.
    canceled = await client.cancel_task(task_id)
    await until_found(postgres, NOTHING_IS_HELD)
    later = (await client.send("drip .")).task.id
    new.kill()
    old.popen.send_signal(signal.SIGCONT)
    await until_found(postgres, f"SELECT 1 FROM envoi.tasks WHERE id = '{later}' AND log_until IS NULL")
    assert await connect(old.url).get_task(task_id) == canceled


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
async def test_a_rolling_upgrade_under_faults_breaks_no_rule(store):
    counts, violations = await under_faults(store, seed=1, faults=9, tasks=300, upgrade_from=FORMAT_1)
    assert (violations, counts["tasks"]["completed"] > 100) == ([], True)
