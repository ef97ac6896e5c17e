"""What goes wrong in one task, or in one call to the store, stays there."""

import asyncio
import contextlib
import logging
import sys

import apsw
import pytest
from services import run_sql
from support import DictStore, Puppet, asker, collect, echo, eventually, until

import envoi
from envoi import TaskState, TaskStatus


async def change(url, on_sqlite, on_postgres=None):
    if url.startswith("postgres"):
        return await run_sql(url, f"SET search_path = envoi; {on_postgres or on_sqlite}")
    with contextlib.closing(apsw.Connection(url.removeprefix("sqlite:///"))) as db:
        db.set_busy_timeout(10_000)
        db.execute(on_sqlite)


async def tool():
    sys.exit(2)


async def in_a_group():
    async with asyncio.TaskGroup() as group:
        group.create_task(tool())


@pytest.mark.parametrize("way", [lambda: asyncio.gather(tool()), in_a_group, lambda: asyncio.wait_for(tool(), 9)])
async def test_sys_exit_in_a_task_that_a_handler_started_fails_only_its_own(connect, caplog, way):
    @envoi.agent
    async def agent(ctx):
        asyncio.create_task(tool()).cancel()
        if ctx.text == "exit":
            await way()

    client = connect(agent)
    assert [(await client.send(text)).state for text in ("exit", "stay")] == [TaskState.FAILED, TaskState.COMPLETED]
    assert "SystemExit: 2" in caplog.text


async def test_the_loops_own_task_factory_still_makes_a_handlers_tasks(connect, cleanup):
    loop, made = asyncio.get_running_loop(), []

    def factory(loop, coroutine, **options):
        made.append(task := asyncio.Task(coroutine, loop=loop, **options))
        return task

    @envoi.agent
    async def agent(ctx):
        await (task := asyncio.create_task(asyncio.sleep(0)))
        return str(task in made)

    cleanup.callback(loop.set_task_factory, loop.get_task_factory())
    loop.set_task_factory(factory)
    assert (await connect(agent).send("go")).text == "True"


async def test_each_cancel_hook_runs_whatever_became_of_the_one_before(start, connect):
    agent, reached, let_go = (
        envoi.agent(lambda ctx: TaskStatus.input_required("Which?")),
        asyncio.Event(),
        asyncio.Event(),
    )

    async def swallow(ctx):
        while not let_go.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await let_go.wait()

    async def leak(ctx):
        raise asyncio.CancelledError

    for hook in (lambda ctx: 1 / 0), (lambda ctx: sys.exit(1)), swallow, leak:
        agent.on_cancel(hook)

    @agent.on_cancel
    async def last(ctx):
        reached.set()

    client = connect(await start(agent, cleanup_timeout=0.05))
    await client.cancel_task((await client.send("go")).task.id)
    await reached.wait()
    let_go.set()


async def test_a_handler_that_swallows_its_cancellation_keeps_no_slot_and_no_stop_waiting(start, connect):
    let_go, started = asyncio.Event(), asyncio.Queue()

    @envoi.agent
    async def stubborn(ctx):
        started.put_nowait(ctx.task_id)
        while not let_go.is_set():
            with contextlib.suppress(asyncio.CancelledError):
                await let_go.wait()

    server = await start(stubborn, max_running_turns=1)
    client = connect(server)
    await client.send("one", wait=False)
    second = asyncio.create_task(client.send("two"))
    await client.cancel_task(await started.get())
    await started.get()
    await server.stop()
    let_go.set()
    assert "The server stopped" in (await second).text


@pytest.mark.parametrize("ending", ["stop", pytest.param("timeout", marks=pytest.mark.slow), "error"])
async def test_however_a_task_fails_its_remote_task_is_canceled(start, connect, store, ending):
    specialist = Puppet()
    remote, fail = envoi.RemoteAgent((await start(specialist.agent)).url), asyncio.Event()
    hooked = []

    @envoi.agent
    async def desk(ctx):
        delegating = asyncio.create_task(remote.delegate(ctx))
        try:
            await fail.wait()
            raise RuntimeError("no")
        finally:
            delegating.cancel()

    desk.on_cancel(hooked.append)
    server = await start(desk, store=store, turn_timeout=3 if ending == "timeout" else None)
    specialist.play("started")
    updates = connect(server.url).stream("go")
    await until(updates, lambda update: update.text)
    if ending == "stop":
        await server.stop()
    elif ending == "error":
        fail.set()
    assert (await collect(updates))[-1].reply.state is TaskState.FAILED
    assert (await specialist.interrupted.get(), hooked) == (True, [])


BEYOND = '{"request":{"caller":{}},"message":9}'
DAMAGE = {
    "work": ("UPDATE work SET body = x'7b'", "UPDATE tasks SET work = '{'"),
    "message": (f"UPDATE work SET body = CAST('{BEYOND}' AS BLOB)", f"UPDATE tasks SET work = '{BEYOND}'"),
    "state": ("UPDATE tasks SET state = 'WORKIGN'",),
    "snapshot": ("DELETE FROM snapshots", "UPDATE tasks SET snapshot = 'x'"),
    "events": ("DELETE FROM events",),
}


@pytest.mark.parametrize("part", DAMAGE)
async def test_a_task_whose_record_is_damaged_fails_and_hides_no_other(start, connect, http, shared, part):
    puppet = Puppet(retries=1)
    first = await start(puppet.agent, store=shared)
    puppet.play("so far")
    updates = connect(first.url).stream("go")
    task_id = (await until(updates, lambda update: update.text))[0].task.id
    await first.stop()
    await change(shared, *DAMAGE[part])

    url = (await start(puppet.agent, store=shared)).url
    client = connect(url, retries=0)

    async def has_failed():
        return (await http.get(f"{url}/tasks?status=TASK_STATE_FAILED")).json()["totalSize"] == 1

    await eventually(has_failed)
    puppet.finish("whole")
    other = await client.send("go")
    if part in ("snapshot", "events"):
        with pytest.raises(envoi.InternalError, match="damaged"):
            await client.get_task(task_id)
        assert [task.id async for task in client.list_tasks(include_artifacts=True)] == [other.task.id]
    else:
        reply = await client.wait(task_id)
        assert (reply.text, "damaged" in reply.message.text) == ("so far", True)


async def test_a_waiting_task_whose_state_is_damaged_says_so_and_can_be_canceled(start, connect, shared):
    client = connect((await start(asker, store=shared)).url)
    task_id = (await client.send("Tea")).task.id
    await change(shared, *DAMAGE["work"])
    with pytest.raises(envoi.InternalError, match="damaged"):
        await client.send("green", task_id=task_id)
    assert (await client.cancel_task(task_id)).status.state is TaskState.CANCELED


async def test_a_cancel_hook_that_has_had_all_its_tries_is_not_run_again(start, connect, sqlite, caplog):
    puppet = Puppet()
    puppet.play(TaskStatus.input_required("Which?"))
    first = await start(puppet.agent, store=sqlite)
    task_id = (await connect(first.url).send("go")).task.id
    await change(sqlite, "UPDATE work SET body = CAST(json_set(CAST(body AS TEXT), '$.cleanups', 3) AS BLOB)")
    canceled = await connect(first.url).cancel_task(task_id)

    async def is_given_up():
        return "was given up" in caplog.text

    await eventually(is_given_up)
    assert (await connect(first.url).get_task(task_id), puppet.hooked.empty()) == (canceled, True)


async def test_a_running_task_in_a_file_that_is_damaged_after_the_start_says_so(start, connect):
    class Rotting(DictStore):
        async def list(self):
            records = await super().list()
            self.saved = dict.fromkeys(self.saved, b"{")
            return records

    puppet, store = Puppet(retries=1), Rotting()
    first = await start(puppet.agent, store=store)
    task_id = (await connect(first.url).send("go", wait=False)).task.id
    await first.stop()
    client = connect((await start(puppet.agent, store=store)).url)
    with pytest.raises(envoi.InternalError, match="damaged"):
        await client.wait(task_id)


async def test_a_write_that_the_database_always_refuses_fails_its_task_alone(start, connect, http, shared):
    puppet = Puppet()
    url = (await start(puppet.agent, store=shared, lease=0.1)).url
    await change(
        shared,
        "CREATE TRIGGER t BEFORE INSERT ON events WHEN length(new.body) > 5000 BEGIN SELECT RAISE(ABORT, 'no'); END",
        "ALTER TABLE events ADD CHECK (length(body) < 5000)",
    )
    client, neighbour = connect(url), connect((await start(echo, store=shared)).url)
    puppet.play("kept")
    task_id = (await until(updates := client.stream("go"), lambda update: update.text))[0].task.id
    puppet.play("x" * 10_000)
    with pytest.raises(envoi.A2AError, match="goes on once it can"):
        await collect(updates)
    assert ((await http.get(f"{url}/health")).status_code, (await neighbour.send("hi")).text) == (200, "hi")

    async def outcome():
        task = await client.get_task(task_id)
        return task.status.state.is_terminal and task

    task = await eventually(outcome)
    assert (task.artifacts[0].text, "too large" in task.status.message.text) == ("kept", True)
    assert await puppet.interrupted.get() is False


async def test_a_task_goes_on_from_what_the_database_has_after_a_failover_lost_its_last_write(start, connect, shared):
    puppet = Puppet(retries=1)
    client = connect((await start(puppet.agent, store=shared)).url)
    task_id = (await client.send("go", wait=False)).task.id
    updates = client.subscribe(task_id)
    await anext(updates)
    puppet.play("lost")
    await until(updates, lambda update: update.text)
    await updates.aclose()
    await change(shared, "DELETE FROM events WHERE seq = 2; UPDATE tasks SET seq = 1, write_number = 0")
    puppet.play("refused")
    assert await puppet.interrupted.get() is False
    puppet.finish("again")
    assert (await client.wait(task_id)).text == "again"


@pytest.mark.parametrize("loss", ["DELETE FROM tasks", "UPDATE tasks SET seq = 1"])
async def test_a_reader_whose_task_a_failover_lost_is_told_so(start, connect, shared, loss):
    client = connect((await start(asker, store=shared)).url)
    updates = client.subscribe((await client.send("Tea")).task.id)
    await anext(updates)
    await change(shared, loss)
    with pytest.raises(envoi.A2AError, match="no longer has"):
        await anext(updates)


@pytest.mark.parametrize("error", [GeneratorExit, KeyboardInterrupt])
async def test_the_rarer_exceptions_fail_their_task_too(connect, error):
    async def fail():
        raise error

    @envoi.agent
    async def agent(ctx):
        await (asyncio.create_task(fail()) if error is KeyboardInterrupt else fail())

    assert (await connect(agent).send("go")).state is TaskState.FAILED


@pytest.mark.parametrize("error", [asyncio.CancelledError, SystemExit, BaseException])
@pytest.mark.parametrize("method", ["save", "get", "delete"])
async def test_whatever_a_users_store_raises_is_an_ordinary_failure(start, connect, method, error):
    store, raised = DictStore(), asyncio.Event()
    working = getattr(store, method)

    async def once(*args):
        if not raised.is_set():
            raised.set()
            raise error
        return await working(*args)

    setattr(store, method, once)
    client = connect((await start(echo, store=store, keep_finished=0.1)).url)
    assert (await client.send("hello")).text == "hello"
    await raised.wait()

    async def all_have_expired():
        return not store.saved

    await eventually(all_have_expired)


async def test_a_faulty_log_filter_leaves_no_task_working(start, connect, cleanup):
    def faulty(record):
        if "turn_timeout" in record.getMessage():
            raise RuntimeError("no")
        return True

    logging.getLogger("envoi").addFilter(faulty)
    cleanup.callback(logging.getLogger("envoi").removeFilter, faulty)
    client = connect((await start(Puppet().agent, turn_timeout=0.05)).url)
    assert (await client.send("go")).state is TaskState.FAILED


async def test_a_handlers_exception_is_recorded_for_operators_and_shown_to_no_caller(start, connect):
    store, puppet = DictStore(), Puppet()
    puppet.play(KeyError("the cause \ud800"))
    reply = await connect((await start(puppet.agent, store=store)).url).send("go")
    record = await store.get(reply.task.id)
    assert (b"the cause" in record.to_bytes(), record.version, record.task) == (True, 2, reply.task)
    assert "the cause" not in reply.task.to_json()


async def test_a_repeated_stream_is_shown_a_task_that_a_checkpoint_reveals(start, connect, store):
    started, reveal = asyncio.Event(), asyncio.Event()

    @envoi.agent(direct_replies=True)
    async def agent(ctx):
        started.set()
        await reveal.wait()
        await ctx.checkpoint()
        await asyncio.Event().wait()

    here = await start(agent, store=store)
    there = await start(agent, store=store) if store.startswith(("sqlite", "postgres")) else here
    first = asyncio.ensure_future(anext(connect(here.url).stream("go", idempotency_key="k")))
    await started.wait()
    repeat = asyncio.ensure_future(anext(connect(there.url).stream("go", idempotency_key="k")))
    assert not (await asyncio.wait([repeat], timeout=0.2))[0]
    reveal.set()
    assert (await repeat).task.id == (await first).task.id


async def test_a_conversation_has_an_earlier_task_that_is_still_being_saved(start, connect):
    started, asked = asyncio.Event(), asyncio.Event()

    class Slow(DictStore):
        async def save(self, record):
            if record.task.history[0].text == "first":
                await asked.wait()
            await super().save(record)

    @envoi.agent
    async def agent(ctx):
        started.set()
        if ctx.text == "second":
            asyncio.get_running_loop().call_soon(asked.set)
        return [task.history[0].text for task in await ctx.conversation()]

    client = connect((await start(agent, store=Slow())).url, retries=0)  # With a key, a handler waits for its save.
    first = asyncio.create_task(client.send("first", context_id="chat"))
    await started.wait()
    assert ((await client.send("second", context_id="chat")).data, (await first).data) == (["first"], [])
