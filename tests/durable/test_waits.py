"""`ctx.sleep`, `ctx.wait_for` and `Server.signal`."""

import asyncio
import contextvars
import dataclasses
import time

import anyio
import pytest
from services import run_sql
from support import eventually

import envoi
from envoi import TaskState, TaskStatus
from envoi._engine import signals  # Only to lower a limit that takes long to reach.


@dataclasses.dataclass
class Receipt:
    cents: int


async def test_a_sleep_ends_at_its_time_however_often_the_task_is_woken(served):
    calls = []

    async def handler(ctx):
        calls.append(1)
        yield TaskStatus.working("Asleep")
        await ctx.sleep(-5)
        await ctx.sleep(3600)
        yield "awake"

    server = await served(handler)
    await server.send("go")
    await server.advance(3599)
    asleep = await server.signal("unrelated")
    assert (asleep.state, asleep.task.status.message.text, len(calls)) == (TaskState.WORKING, "Asleep", 1)
    assert (await server.advance(1)).text == "awake"


async def test_signals_are_kept_and_read_in_order_once_each(served):
    async def handler(ctx):
        await ctx.sleep(1)
        first = await ctx.wait_for("paid", Receipt)
        yield TaskStatus.input_required(f"{first.cents} {await ctx.wait_for('paid')}")

    server = await served(handler)
    await server.send("go")
    for value in Receipt(1), "two", {"cents": 3.0}:
        await server.signal("paid", value)
    assert (await server.advance(1)).text == "1 two"
    await server.send("again")
    assert (await server.advance(1)).state is TaskState.WORKING
    assert (await server.signal("paid")).text == "3 None"


async def test_a_signal_that_is_too_late_or_does_not_fit_raises_and_the_next_wait_goes_on(served):
    async def handler(ctx):
        for _ in range(3):
            try:
                yield f"{await ctx.wait_for('paid', int, timeout=10)} "
            except (TimeoutError, envoi.StepError) as error:
                yield f"{error}; "

    server = await served(handler)
    await server.send("go")
    await server.advance(10)
    await server.signal("paid", "lots")
    late, unfit, value = (await server.signal("paid", 7)).text.split("; ")
    assert (late, value) == ("The signal 'paid' did not come in time", "7 ")
    assert unfit.startswith("The value of ctx.wait_for('paid') does not fit")


async def test_a_wait_that_loses_a_race_takes_no_signal(served):
    async def handler(ctx):
        await ctx.sleep(1)
        for _ in range(2):
            waits = [asyncio.ensure_future(each) for each in (ctx.wait_for("a"), ctx.wait_for("b"), ctx.sleep(99))]
            (winner,), losers = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for loser in losers:
                loser.cancel()
            yield winner.result()
        await ctx.sleep(1)

    server = await served(handler)
    await server.send("go")
    await server.signal("b", "first ")
    await server.advance(0.5)
    await server.signal("a", "second")
    reply = await server.advance(2)
    assert (reply.state, reply.text) == (TaskState.COMPLETED, "first second")


async def test_a_signal_is_refused_with_its_cause(start, connect, store, monkeypatch):
    monkeypatch.setattr(signals, "MAX_INPUTS", 2)

    @envoi.agent
    async def agent(ctx):
        return await ctx.wait_for("paid")

    server = await start(agent, store=store)
    client = connect(server)
    with pytest.raises(envoi.TaskNotFoundError, match="signal 'paid' was not sent"):
        await server.signal("unknown\0", "paid")
    reply = await client.send("go", wait=False)
    task_id = reply.task.id
    for value, error in (object(), "is not JSON"), ("x" * 2**20, "more than 1048576 bytes"):
        with pytest.raises((TypeError, ValueError), match=f"signal 'paid' .*{error}"):
            await server.signal(task_id, "paid", value)
    with pytest.raises(TypeError, match="name must be a str"):
        await server.signal(task_id, None)
    for _ in range(2):
        await server.signal(task_id, "other \0 é")
    with pytest.raises(envoi.UnsupportedOperationError, match="has taken 2 signals"):
        await server.signal(task_id, "paid")
    await client.cancel_task(task_id)
    with pytest.raises(envoi.UnsupportedOperationError, match="already canceled"):
        await server.signal(task_id, "paid")


async def with_gather(ctx):
    await asyncio.gather(ctx.wait_for("go"), ctx.sleep(0))


async def with_a_group(ctx):
    async with asyncio.TaskGroup() as group:
        group.create_task(with_gather(ctx))


async def with_anyio(ctx):
    async with anyio.create_task_group() as group:
        group.start_soon(ctx.wait_for, "go")


async def with_wait(ctx):
    await asyncio.wait([asyncio.ensure_future(ctx.wait_for("go"))])


async def with_as_completed(ctx):
    for each in asyncio.as_completed([ctx.wait_for("go")]):
        await each


async def with_a_task(ctx):
    await asyncio.ensure_future(ctx.wait_for("go"))


async def with_a_thread(ctx):
    await asyncio.to_thread(ctx.sync.wait_for, "go")


async def with_a_detached_task(ctx):
    background = asyncio.create_task(asyncio.Event().wait(), context=contextvars.Context())
    try:
        await ctx.wait_for("go")
    finally:
        background.cancel()


@pytest.mark.parametrize("wait", [each for name, each in list(globals().items()) if name.startswith("with_")])
async def test_a_paused_run_holds_no_slot(start, connect, wait):
    async def inner(ctx):
        await wait(ctx)
        yield "done"

    @envoi.agent
    async def agent(ctx):
        async for item in inner(ctx):
            yield item

    server = await start(agent, max_running_turns=1)
    client = connect(server)
    first, second = [await client.send("go", wait=False) for _ in range(2)]
    for reply in second, first:
        await server.signal(reply.task.id, "go")
        assert (await client.wait(reply)).text == "done"


@pytest.mark.parametrize(
    "work",
    [
        lambda future, waiting: future,
        lambda future, waiting: asyncio.gather(future),
        lambda future, waiting: asyncio.wait([future, waiting], return_when=asyncio.FIRST_COMPLETED),
        lambda future, waiting: asyncio.wait([waiting], timeout=0.05),
    ],
    ids=["future", "gather", "wait", "timeout"],
)
async def test_a_run_does_not_pause_while_a_branch_is_at_work_of_its_own(start, connect, work):
    """A pause would cut that work off, and here it is what leads to the signal."""

    @envoi.agent
    async def agent(ctx):
        waiting = asyncio.ensure_future(ctx.wait_for("paid"))
        await work(asyncio.get_running_loop().run_in_executor(None, time.sleep, 0.05), waiting)
        await ctx.step("pay", server.signal, ctx.task_id, "paid", "12")
        return await waiting

    server = await start(agent)
    assert (await connect(server).send("go")).text == "12"


async def test_a_signal_from_another_replica_reaches_a_run_that_has_not_paused(start, connect, shared):
    is_working = asyncio.Event()

    async def work_for_ever():
        is_working.set()
        await asyncio.Event().wait()

    @envoi.agent
    async def agent(ctx):
        calls = map(asyncio.ensure_future, [ctx.wait_for("stop"), ctx.step("work", work_for_ever)])
        (winner,), _ = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        return winner.result()

    client, other = connect(await start(agent, store=shared)), await start(agent, store=shared, role="requests")
    reply = await client.send("go", wait=False)
    await is_working.wait()
    await other.signal(reply.task.id, "stop", "stopped")
    assert (await client.wait(reply)).text == "stopped"


async def test_a_run_that_stays_in_its_process_gets_its_signals_and_timers(served):
    async def handler(ctx):
        heartbeat = asyncio.ensure_future(asyncio.Event().wait())
        await ctx.sleep(3600)
        value = await ctx.wait_for("paid")
        heartbeat.cancel()
        return value

    server = await served(handler)
    await server.send("go")
    await server.advance(3600)
    assert (await server.signal("paid", "12")).text == "12"


async def test_a_step_can_have_its_own_task_signalled(start, connect, store):
    @envoi.agent
    async def agent(ctx):
        await ctx.step("pay", server.signal, ctx.task_id, "settled", "early")
        return await ctx.wait_for("settled", timeout=30)

    server = await start(agent, store=store)
    assert (await connect(server).send("go")).text == "early"


async def test_paused_tasks_outlast_their_server_and_use_up_no_retry(start, connect, durable):
    @envoi.agent
    async def agent(ctx):
        yield await ctx.step("load", lambda: "a")
        yield await ctx.wait_for("paid")
        await ctx.sleep(0.3)
        try:
            await ctx.ask("Anything else?", timeout=0.3)
        except TimeoutError:
            yield "c"

    first = await start(agent, store=durable)
    reply = await connect(first).send("go", wait=False)
    await eventually(lambda: has_output(connect(first), reply))
    await first.stop()
    second = await start(agent, store=durable)
    await second.signal(reply.task.id, "paid", "b")
    reply = await connect(second).wait(reply, until=TaskState.COMPLETED)
    assert (reply.state, [each.text for each in reply.task.artifacts]) == (TaskState.COMPLETED, ["ab", "c"])


async def test_a_run_does_not_pause_beside_a_replica_of_format_1(start, connect, postgres):
    """That one would claim the task at once. It is known by the name on its lease."""
    calls = []

    @envoi.agent
    async def agent(ctx):
        calls.append(1)
        await ctx.sleep(0.3)

    await (await start(agent, store=postgres)).stop()
    await run_sql(postgres, f"INSERT INTO envoi.leases VALUES ('old', {time.time_ns() // 1000})")
    reply = await connect(await start(agent, store=postgres)).send("go")
    assert (reply.state, calls) == (TaskState.COMPLETED, [1])


async def test_a_record_that_was_stored_twice_counts_once(start, connect, postgres):
    """A store does that if the answer to its commit is lost."""
    seen = []

    @envoi.agent
    async def agent(ctx):
        steps = [ctx.step(name, asyncio.sleep, pause, name) for name, pause in (("slow", 0.05), ("quick", 0))]
        seen.append([await each for each in asyncio.as_completed(steps)])
        await ctx.ask("Done?")

    chat = connect(await start(agent, store=postgres)).conversation()
    await chat.send("go")
    columns = "task_id, kind, name, seq, time, body"
    await run_sql(
        postgres, f"INSERT INTO envoi.entries ({columns}) SELECT {columns} FROM envoi.entries ORDER BY position LIMIT 1"
    )
    assert ((await chat.send("yes")).state, seen) == (TaskState.COMPLETED, [["quick", "slow"]] * 2)


async def has_output(client, reply):
    return (await client.get_task(reply.task.id)).artifacts


async def test_a_stop_moves_a_run_between_two_steps_without_a_retry(start, connect, durable):
    done, has_begun = [], asyncio.Event()

    async def work(number):
        has_begun.set()
        await asyncio.sleep(0.02 if first_is_running else 0)
        done.append(number)

    @envoi.agent
    async def agent(ctx):
        for number in range(60):
            await ctx.step("work", work, number)
            yield "."

    first, first_is_running = await start(agent, store=durable, grace_period=1), True
    reply = await connect(first).send("go", wait=False)
    await has_begun.wait()
    await first.stop()
    first_is_running = False
    assert 0 < len(done) < 60
    reply = await connect(await start(agent, store=durable)).wait(reply)
    assert (reply.state, reply.text, done) == (TaskState.COMPLETED, "." * 60, list(range(60)))


async def test_a_signal_that_comes_while_its_server_winds_down_wakes_the_run_on_the_next(start, connect, durable):
    servers, is_stopping = [], asyncio.Event()

    async def signal_late(task_id):
        await is_stopping.wait()
        await asyncio.sleep(0.55)  # Runs wind down after half of the grace period, and nothing shows when.
        await servers[-1].signal(task_id, "go", "done")

    @envoi.agent(retries=1)
    async def agent(ctx):
        return (await asyncio.gather(ctx.wait_for("go"), ctx.step("signal", signal_late, ctx.task_id)))[0]

    servers.append(await start(agent, store=durable, grace_period=1))
    reply = await connect(servers[0]).send("go", wait=False)
    is_stopping.set()
    await servers[0].stop()
    servers.append(await start(agent, store=durable))
    assert (await connect(servers[1]).wait(reply)).text == "done"
