"""Real processes that are killed, paused, stopped and starved of disk."""

import asyncio
import contextlib
import fcntl
import os
import random
import resource
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import apsw
import pytest
from processes import Process
from support import ROOT, collect, eventually, shown, until

import envoi
from envoi import TaskState
from envoi._stores.sqlite.locks import _WRITING


def starts(folder):
    return Counter((folder / "starts").read_text().split())


async def hold(client, process):
    """A task whose handler has produced output and is waiting for the file "go"."""
    updates = client.stream("hold go")
    task_id = (await until(updates, lambda update: update.text))[0].task.id
    await updates.aclose()
    return task_id, int((await process.says(r"holding in (\d+)"))[1])


@pytest.mark.slow
@pytest.mark.parametrize("retries", [0, 100])
async def test_under_load_kill_9_loses_and_doubles_nothing(launch, connect, durable, tmp_path, retries):
    rng, seen, progress = random.Random(retries), {}, asyncio.Queue()

    async def caller(client, name):
        for number in range(1000):
            text, updates = f"{name}-{number}", []
            with contextlib.suppress(envoi.TransportError):
                async for update in client.stream(f"count {text}"):
                    updates.append(update)
                    seen[update.task.id] = text, updates
                    progress.put_nowait(None)
                continue
            return

    for life in range(3):
        # Fewer slots than callers, so that some tasks are accepted and have not begun.
        process = await launch(durable, retries=retries, max_running_turns=12)
        callers = [asyncio.create_task(caller(connect(process.url), f"{life}-{each}")) for each in range(16)]
        for _ in range(rng.randint(30, 700)):
            await progress.get()
        process.kill()
        await asyncio.gather(*callers)
        progress = asyncio.Queue()

    client = connect((await launch(durable, retries=retries)).url)
    undisturbed = (await client.send("count X")).task.artifacts
    states = Counter()
    for task_id, (text, updates) in seen.items():
        reply = await client.wait(task_id)
        states[reply.state] += 1
        if reply.state is TaskState.COMPLETED:
            assert [each.to_json() for each in reply.task.artifacts] == [
                each.to_json().replace("X", text) for each in undisturbed
            ]
        else:
            assert (retries, reply.state) == (0, TaskState.FAILED)
            assert "process running this task died" in reply.message.text
            if not durable.startswith("file"):
                assert "".join(each.text for each in reply.task.artifacts).startswith(shown(updates))
                assert len(reply.task.artifacts) >= len(updates[-1].task.artifacts)
        if updates[-1].reply.state.is_terminal:
            assert reply.task == updates[-1].task
    runs = starts(tmp_path)
    assert states[TaskState.COMPLETED] > 10
    assert max(runs.values()) > 1 if retries else (max(runs.values()) == 1 and states[TaskState.FAILED] > 10)


@pytest.mark.slow
async def test_accepted_work_that_had_not_begun_runs_even_without_retries(launch, connect, durable):
    process = await launch(durable, max_running_turns=1)
    client = connect(process.url)
    running, _ = await hold(client, process)
    queued = (await client.send("hello", wait=False)).task.id
    process.kill()

    client = connect((await launch(durable)).url)
    assert (await client.wait(queued)).text == "hello"
    assert "retries=0" in (await client.wait(running)).message.text


@pytest.mark.slow
async def test_a_crash_uses_up_a_retry_and_a_graceful_stop_does_not(launch, connect, durable):
    process = await launch(durable, retries=1, grace_period=0)
    task_id, _ = await hold(connect(process.url), process)
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGKILL:
        process.popen.send_signal(number)
        assert process.wait() == (-9 if number is signal.SIGKILL else 0)
        process = await launch(durable, retries=1, grace_period=0)
        await process.says("holding")
    await eventually(lambda: _has_text(connect(process.url), task_id, "attempt 4 "))
    process.kill()
    reply = await connect((await launch(durable, retries=1)).url).wait(task_id)
    assert (reply.state, "used up its retries" in reply.message.text) == (TaskState.FAILED, True)


async def _has_text(client, task_id, text):
    return [each.text for each in (await client.get_task(task_id)).artifacts] == [text]


async def test_a_signal_lets_turns_finish_and_ends_streams_with_an_error(launch, connect, shared, tmp_path):
    process = await launch(shared, grace_period=60)
    client = connect(process.url)
    waiting = client.subscribe((await client.send("ask")).task.id)
    await anext(waiting)
    blocked = asyncio.create_task(client.send("hold go"))
    await process.says("holding")
    process.popen.terminate()

    async def refuses_connections():
        with contextlib.suppress(envoi.TransportError):
            return not await connect(process.url).card()
        return True

    await eventually(refuses_connections)
    (tmp_path / "go").touch()
    assert (await blocked).state is TaskState.COMPLETED
    with pytest.raises(envoi.A2AError, match="The server is stopping"):
        await anext(waiting)
    assert process.wait() == 0


async def test_a_waiting_task_goes_on_after_kill_9_given_only_its_id(launch, connect, durable, http):
    process = await launch(durable)
    task = (await connect(process.url).send("ask Tea:")).task
    process.kill()
    message = {"messageId": "m", "role": "ROLE_USER", "taskId": task.id, "parts": [{"text": "green"}]}
    done = (await http.post(f"{(await launch(durable)).url}/message:send", json={"message": message})).json()["task"]
    assert (done["contextId"], done["artifacts"][0]["parts"]) == (task.context_id, [{"text": "Tea:green"}])


def pause_outside_a_write(process, url):
    """A process that is paused while it holds SQLite's write lock, or Envoi's own around it, stalls all the others."""
    with contextlib.ExitStack() as stack:
        if url.startswith("sqlite"):
            path = url.removeprefix("sqlite:///")
            start, length = _WRITING
            fcntl.lockf(stack.enter_context(Path(path).open("r+b")), fcntl.LOCK_EX, length, start)
            db = stack.enter_context(contextlib.closing(apsw.Connection(path)))
            db.set_busy_timeout(10_000)
            db.execute("BEGIN IMMEDIATE")
        process.popen.send_signal(signal.SIGSTOP)
        os.waitpid(process.popen.pid, os.WUNTRACED)


@pytest.mark.slow
async def test_a_process_paused_past_its_lease_writes_nothing_when_it_wakes(launch, connect, shared, tmp_path):
    first, second = await launch(shared, retries=1), await launch(shared, retries=1)
    task_id, _ = await hold(connect(first.url), first)
    client = connect(second.url)
    updates = client.subscribe(task_id)
    seen = [await anext(updates)]
    pause_outside_a_write(first, shared)
    await second.says("holding")

    # Both handlers are now free to finish, and the one that lost the task tries first.
    pause_outside_a_write(second, shared)
    (tmp_path / "go").touch()
    first.popen.send_signal(signal.SIGCONT)
    await first.says("taken over by another process")
    second.popen.send_signal(signal.SIGCONT)

    seen += await collect(updates)
    assert shown(seen) == f"attempt 2 by {second.popen.pid}"
    assert (await connect(first.url).wait(task_id)).text == shown(seen)


@pytest.mark.slow
async def test_a_handler_that_blocks_the_loop_for_longer_than_the_lease_keeps_its_task(
    launch, connect, shared, tmp_path
):
    first, second = await launch(shared, retries=1), await launch(shared, retries=1)
    task_id = (await connect(first.url).send("block 3.5", wait=False)).task.id
    assert (await connect(second.url).wait(task_id)).text == "before after"
    assert starts(tmp_path) == {task_id: 1}


@pytest.mark.slow
async def test_the_cancel_hook_of_a_dead_process_is_run_by_the_next(launch, connect, shared):
    first, second = await launch(shared, lease=3), await launch(shared)
    task_id, _ = await hold(connect(first.url), first)
    first.kill()
    assert (await connect(second.url).cancel_task(task_id)).status.state is TaskState.CANCELED
    await second.says(f"hook for {task_id}")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size with prlimit")
@pytest.mark.parametrize("durable", ["sqlite", "files"], indirect=True)
async def test_a_full_disk_acknowledges_nothing_and_is_recovered_from(launch, connect, durable, tmp_path, http):
    process = await launch(durable, lease=10)
    client = connect(process.url)
    waiting = (await client.send("ask Tea:")).task
    running, _ = await hold(client, process)
    updates = client.subscribe(running)
    await anext(updates)

    # No file may grow beyond the size that the handler's own notes need.
    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (400, resource.RLIM_INFINITY))
    for call in (
        client.send("hello"),
        client.send("hello", wait=False),
        client.send("green", task_id=waiting.id),
        client.cancel_task(waiting.id),
    ):
        with pytest.raises(envoi.HTTPError, match="store") as refused:
            await call
        assert refused.value.status_code == 503
    (tmp_path / "go").touch()
    with pytest.raises(envoi.A2AError, match="goes on once it can"):
        await collect(updates)
    assert (await http.get(f"{process.url}/health")).status_code == 503
    assert (await client.get_task(running)).status.state is TaskState.WORKING
    assert [task.id async for task in client.list_tasks()] == [running, waiting.id]

    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert (await client.wait(running)).text == f"attempt 1 by {process.popen.pid}"
    assert (await client.send("green", task_id=waiting.id)).text == "Tea:green"


@pytest.mark.slow
async def test_a_webhook_that_is_down_across_a_crash_gets_the_completion(launch, connect, durable, receiver):
    receiver.status = 503
    process = await launch(durable, "--allow-webhooks-to", "127.0.0.1")
    await connect(process.url).send("hello", webhook=receiver.url)
    for _ in range(3):
        await receiver.posts.get()
    process.kill()

    await launch(durable, "--allow-webhooks-to", "127.0.0.1")
    receiver.status = 200
    working, artifact, _ = await receiver.accepted_until(TaskState.COMPLETED)
    assert (working.event.status.state, artifact.event.artifact.text) == (TaskState.WORKING, "hello")


@pytest.mark.slow
async def test_an_idempotency_key_outlasts_a_crash(launch, connect, durable, tmp_path):
    process = await launch(durable)
    finished = await connect(process.url).send("hello", idempotency_key="one")
    cut = asyncio.create_task(connect(process.url).send("hold go", idempotency_key="two"))
    await process.says("holding")
    process.kill()
    with pytest.raises(envoi.TransportError):
        await cut

    client = connect((await launch(durable)).url)
    assert (await client.send("hello", idempotency_key="one")).task == finished.task
    assert (await client.send("hold go", idempotency_key="two")).state is TaskState.FAILED
    assert list(starts(tmp_path).values()) == [1, 1]


@pytest.mark.slow
async def test_workers_share_a_port_and_one_that_dies_is_replaced(launch, connect, shared, tmp_path):
    process = await launch(shared, "--workers", 3, retries=1)
    assert process.log.count("is ready") == 3
    client = connect(process.url)
    task_id, pid = await hold(client, process)
    os.kill(pid, signal.SIGKILL)
    await process.says("is started again")
    (tmp_path / "go").touch()
    assert (await connect(process.url).wait(task_id)).text.startswith("attempt 2 by")

    process.popen.terminate()
    assert process.wait() == 0
    assert "Traceback" not in process.log


async def test_workers_stop_gracefully_when_their_supervisor_is_killed(launch, connect, sqlite):
    process = await launch(sqlite, "--workers", 2, grace_period=0)
    blocked = asyncio.create_task(connect(process.url).send("hold go"))
    await process.says("holding")
    process.popen.kill()
    assert "The server stopped" in (await blocked).message.text
    with pytest.raises(AssertionError, match="The process ended"):  # its log closes when the last worker has gone
        await process.says("never said")


async def test_under_a_hosts_uvicorn_a_signal_ends_streams_so_that_it_can_exit(connect, cleanup, tmp_path):
    command = sys.executable, "-m", "uvicorn", "durable:server", "--app-dir", ROOT / "tests/peers", "--port", 0
    process = Process(command, cwd=tmp_path, env={**os.environ, "SETTINGS": "{}"}, stdout=subprocess.DEVNULL)
    cleanup.callback(process.kill)
    client = connect((await process.says(r"running on (http\S+)"))[1])
    updates = client.subscribe((await client.send("ask")).task.id)
    await anext(updates)
    process.popen.terminate()
    with pytest.raises(envoi.A2AError, match="The server is stopping"):
        await anext(updates)
    await process.says("Application shutdown complete")
