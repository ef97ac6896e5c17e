"""Real processes with handlers that freeze them, kill them or will not end."""

import asyncio
import contextlib

import pytest
from services import until_waiting_for_locks

import envoi
from envoi import TaskState

pytestmark = pytest.mark.slow


async def after_each_crash(launch, store, outcome, **settings):
    """Starts a server again and again, as a supervisor would. Returns the first outcome, and the number of starts."""
    for starts in range(1, 10):
        with contextlib.suppress(AssertionError, envoi.TransportError):  # It died before or after it was ready.
            return await outcome(await launch(store, **settings)), starts
    raise AssertionError("The server never stayed up")


async def test_a_frozen_process_loses_its_tasks(launch, connect, shared):
    frozen, healthy = await launch(shared, retries=1, lease=0.5), await launch(shared, retries=1)
    task_id = (await connect(frozen.url).send("freeze", wait=False)).task.id
    assert (await connect(healthy.url).wait(task_id)).text == "attempt 2"
    await frozen.says("The event loop is blocked")


async def test_a_handler_that_holds_the_gil_for_three_leases_keeps_its_task(launch, connect, shared):
    first, second = await launch(shared, retries=1), await launch(shared, retries=1)
    task_id = (await connect(first.url).send("gil 3", wait=False)).task.id
    assert (await connect(second.url).wait(task_id)).text == "attempt 1"


async def test_a_handler_that_takes_the_gil_during_a_leases_renewal_keeps_its_task(launch, connect, postgres, lock):
    first, second = await launch(postgres, retries=1), await launch(postgres, retries=1)
    connection = await lock("SELECT FROM envoi.leases FOR UPDATE")
    await until_waiting_for_locks(postgres, sessions=2)
    task_id = (await connect(first.url).send("gil 3", wait=False)).task.id
    await connection.close()
    assert (await connect(second.url).wait(task_id)).text == "attempt 1"


@pytest.mark.parametrize(("misdeed", "code"), [("swallow", 0), ("thread", 0), ("own-thread", 0), ("freeze", 1)])
async def test_no_handler_keeps_a_process_from_ending(launch, connect, sqlite, misdeed, code):
    process = await launch(sqlite, grace_period=0, cleanup_timeout=0.1)
    await connect(process.url).send(misdeed, wait=False)
    await process.says("about to")
    process.popen.terminate()
    assert (await asyncio.to_thread(process.wait), "will not stop" in process.log) == (code, True)


async def test_nor_does_a_frozen_worker_keep_its_supervisor(launch, connect, sqlite):
    process = await launch(sqlite, "--workers", 2, grace_period=0, cleanup_timeout=0.1)
    await connect(process.url).send("freeze", wait=False)
    await process.says("about to")
    process.popen.terminate()
    assert (await asyncio.to_thread(process.wait), process.log.count("so it is killed")) == (0, 1)


@pytest.mark.parametrize("retries", [1, 3])
async def test_a_task_that_kills_its_process_does_not_use_up_its_neighbours_retries(launch, connect, durable, retries):
    process = await launch(durable, retries=retries)
    client = connect(process.url)
    ids = [(await client.send(text, wait=False)).task.id for text in ("harmless", "harmless", "crash")]
    assert await asyncio.to_thread(process.wait) == 9

    async def states(process):
        return [(await connect(process.url, retries=0).wait(task_id)).state for task_id in ids]

    outcome, _ = await after_each_crash(launch, durable, states, retries=retries, lease=2)
    assert outcome == [TaskState.COMPLETED, TaskState.COMPLETED, TaskState.FAILED]


async def test_a_cancel_hook_that_kills_its_process_is_given_up(launch, connect, durable, tmp_path):
    process = await launch(durable)
    client = connect(process.url)
    await client.cancel_task((await client.send("ask poison")).task.id)
    (tmp_path / "answered").touch()
    assert await asyncio.to_thread(process.wait) == 9

    async def gives_up(process):
        if "was given up" not in process.log:  # It may have said so before it was ready.
            await process.says("was given up")

    _, starts = await after_each_crash(launch, durable, gives_up)
    assert starts == 4
