"""Replicas of format 1 beside new ones. Each version must keep what the other's statements rely on."""

import asyncio
import signal

import pydantic_ai
import pytest
from faults.runs import under_faults
from pydantic_ai.models.function import FunctionModel
from releases import FORMAT_1
from services import run_sql, until_found, until_waiting_for_locks
from support import collect, until

from envoi import TaskArtifactUpdateEvent, TaskState, UnsupportedOperationError
from envoi.integrations import pydantic_ai as from_pydantic_ai

pytestmark = [pytest.mark.slow, pytest.mark.needs_history]

NOTHING_IS_HELD = "SELECT 1 WHERE NOT EXISTS (SELECT FROM envoi.tasks WHERE holder IS NOT NULL)"
PATIENT = {"lease": 30}  # Where no task is taken over. An old replica that stalls for one lease loses its tasks.


async def test_a_long_task_passes_between_old_and_new_replicas_whole(launch, connect, shared, released):
    old = await launch(shared, source=released, **PATIENT)
    clients = [connect(old.url), connect((await launch(shared, **PATIENT)).url)]
    texts = ["again " + "x" * 40_000, *(f"again {number}" for number in range(8))]
    task_id = ""
    for at, text in enumerate(texts):
        task = (await clients[at // 2 % 2].send(text, task_id=task_id)).task
        task_id = task.id
        assert [await client.get_task(task_id) for client in clients] == [task, task]
    assert [each.text for each in task.history[::2]] == texts
    with pytest.raises(AssertionError, match="newer Envoi"):
        await launch(shared, source=released)


@pytest.mark.parametrize("rival", ["chunk", "answer"])
@pytest.mark.parametrize("canceler", ["new", "old"])
async def test_a_cancel_shuts_out_the_other_versions_write_that_comes_just_after_it(
    launch, connect, postgres, lock, released, tmp_path, canceler, rival
):
    old = await launch(postgres, source=released, **PATIENT)
    new = await launch(postgres, **PATIENT)
    canceling, writing = (new, old) if canceler == "new" else (old, new)
    client = connect(writing.url)
    if rival == "chunk":
        task_id = (await client.send("drip go", wait=False)).task.id
        await writing.says("holding")
    else:
        task_id = (await client.send("again")).task.id

    # Those who wait for a row get it in the order in which they came.
    connection = await lock("SELECT FROM envoi.tasks FOR UPDATE")
    cancel = asyncio.create_task(connect(canceling.url).cancel_task(task_id))
    await until_waiting_for_locks(postgres)
    (tmp_path / "go").touch()
    outcome = asyncio.create_task(client.wait(task_id) if rival == "chunk" else client.send("hold go", task_id=task_id))
    await until_waiting_for_locks(postgres, sessions=2)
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
    await launch(shared, source=released, **PATIENT)
    remote = await launch(f"sqlite:///{tmp_path}/remote.db")
    new = await launch(shared, grace_period=0, **PATIENT)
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
    await receiver.drain()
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
