import asyncio
import itertools
import threading

from support import Puppet, collect, outline, until

import envoi
from envoi import TaskState, TaskStatus


def outcome_of(task):
    """Without the history, which 0.1 does not send with a cancel."""
    return task.id, task.status, task.artifacts


async def test_cancel_interrupts_a_silent_handler_and_then_calls_the_hook(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    blocked = asyncio.create_task(client.send("go"))
    task_id = (await puppet.started.get()).task_id

    canceled = await client.cancel_task(task_id)
    assert canceled.status.state is TaskState.CANCELED
    assert (await blocked).task.status == canceled.status
    ctx = await puppet.hooked.get()
    assert puppet.interrupted.get_nowait() is True
    assert (ctx.is_cancelled, ctx.text, ctx.task) == (True, "go", await client.onlooker.get_task(task_id))
    await client.server.stop()
    assert puppet.hooked.empty()


async def test_the_hook_runs_for_a_waiting_task_with_its_state(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    task_id = (await client.send("go", wait=False)).task.id
    (await puppet.started.get()).state["booking"] = 17
    puppet.play(TaskStatus.input_required("Pay?"))
    await client.wait(task_id)

    await client.cancel_task(task_id)
    ctx = await puppet.hooked.get()
    assert (ctx.state, ctx.is_cancelled, ctx.text) == ({"booking": 17}, True, "go")


async def test_updates_after_a_cancel_are_dropped(serve):
    done = asyncio.Queue()

    class Stubborn(envoi.AgentExecutor):
        async def execute(self, ctx, updater):
            await updater.add_artifact("before")
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                await updater.add_artifact("after")
                await updater.complete()
                done.put_nowait("execute")

        async def cancel(self, ctx, updater):
            await updater.cancel("as you wish")
            done.put_nowait("hook")

    client = await serve(envoi.Agent(Stubborn(), envoi.AgentCard(name="stubborn")))
    updates = client.stream("go")
    task_id = (await until(updates, lambda update: update.text))[0].task.id
    canceled = await client.cancel_task(task_id)
    assert [await done.get(), await done.get()] == ["execute", "hook"]
    assert outline(await collect(updates)) == ["canceled"]
    assert outcome_of(await client.get_task(task_id)) == outcome_of(canceled)
    assert [artifact.text for artifact in canceled.artifacts] == ["before"]


async def test_cancel_gets_past_a_handler_that_never_pauses(serve):
    seen = asyncio.Queue()

    @envoi.agent
    async def flood(ctx):
        try:
            while True:
                yield "x"
        finally:
            seen.put_nowait(ctx.is_cancelled)

    client = await serve(flood)
    updates = client.stream("go")
    task_id = (await until(updates, lambda update: update.text))[0].task.id
    canceled = await client.cancel_task(task_id)
    assert await seen.get() is True
    assert outcome_of((await collect(updates))[-1].task) == outcome_of(canceled)


async def test_a_handler_in_a_thread_runs_on_to_its_next_yield(serve):
    busy, go_on, closed, steps = threading.Event(), threading.Event(), threading.Event(), []

    @envoi.agent
    def threaded(ctx):
        try:
            yield "one"
            busy.set()
            go_on.wait(30)
            steps.append(ctx.is_cancelled)
            yield "two"
            steps.append("too far")
        finally:
            closed.set()

    client = await serve(threaded)
    updates = client.stream("go")
    task_id = (await until(updates, lambda update: update.text))[0].task.id
    await asyncio.to_thread(busy.wait, 30)
    await client.cancel_task(task_id)
    go_on.set()
    await asyncio.to_thread(closed.wait, 30)
    assert steps == [True]
    assert (await collect(updates))[-1].reply.text == "one"


async def test_a_hook_that_hangs_is_stopped(serve, caplog):
    puppet, stopped = Puppet(), asyncio.Event()

    @puppet.agent.on_cancel
    async def hanging(ctx):
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    client = await serve(puppet.agent, cleanup_timeout=0.05)
    task_id = (await client.send("go", wait=False)).task.id
    assert (await client.cancel_task(task_id)).status.state is TaskState.CANCELED
    await stopped.wait()
    assert "cleanup_timeout" in caplog.text


async def test_of_a_cancel_and_a_completion_one_wins_for_everyone(serve):
    gates = {}

    @envoi.agent
    async def racer(ctx):
        await gates[ctx.text].wait()
        return "done"

    async def open_after(gate, ticks):
        for _ in range(ticks):
            await asyncio.sleep(0)
        gate.set()

    client = await serve(racer)
    endings = set()
    # The completion comes later and later, until each side has won.
    for ticks in itertools.chain(range(0, 90, 3), (2**power for power in range(7, 20))):
        if ticks > 90 and len(endings) == 2:
            break
        gate = gates[str(ticks)] = asyncio.Event()
        updates = client.stream(str(ticks))
        task_id = (await anext(updates)).task.id
        outcome, _ = await asyncio.gather(client.cancel_task(task_id), open_after(gate, ticks), return_exceptions=True)
        stored = await client.get_task(task_id)
        assert (await collect(updates))[-1].task == stored
        endings.add(stored.status.state)
        if stored.status.state is TaskState.CANCELED:
            assert outcome_of(outcome) == outcome_of(stored)
        else:
            assert (stored.status.state, type(outcome)) == (TaskState.COMPLETED, envoi.TaskNotCancelableError)
    assert endings == {TaskState.CANCELED, TaskState.COMPLETED}


async def test_a_caller_that_leaves_cancels_nothing(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    for leaving in client.send("go"), collect(client.stream("go")):
        call = asyncio.create_task(leaving)
        task_id = (await puppet.started.get()).task_id
        call.cancel()
        await asyncio.wait([call])
        assert (await client.get_task(task_id)).status.state is TaskState.WORKING
        puppet.finish("finished anyway")
        assert (await client.wait(task_id)).text == "finished anyway"
    assert puppet.interrupted.empty()


async def test_a_shutdown_is_not_a_cancel(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    blocked = asyncio.create_task(client.send("go"))
    await puppet.started.get()
    await client.server.stop()
    assert puppet.interrupted.get_nowait() is False
    assert puppet.hooked.empty()
    reply = await blocked
    assert (reply.state, reply.text) == (TaskState.FAILED, "The server stopped before this task had finished")
