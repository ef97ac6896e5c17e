"""`lifespan` and `before_task`."""

import asyncio
import contextlib
import os
import signal
import sqlite3
import sys
import threading

import anyio
import pytest
from processes import ENVOI, Process, run
from support import Puppet, collect

import envoi
from envoi import TaskState, TaskStatus
from envoi.testing import TestServer, replace_resources

SERVED = """
import os, sys
import envoi, fastapi

agent = envoi.Agent(card=envoi.AgentCard(name="Pooled"))

@agent.lifespan
async def pool():
    if "FAILS" in os.environ:
        raise ConnectionRefusedError("no database")
    print("opened", os.getpid(), file=sys.stderr, flush=True)
    yield os.getpid()
    print("closed", os.getpid(), file=sys.stderr, flush=True)

@agent.before_task
def polite(ctx):
    if ctx.resources != os.getpid() or ctx.text != "please":
        raise envoi.auth.Forbidden("Say please")

@agent.skill
def whose(ctx):
    return ctx.resources == os.getpid()

server = envoi.Server(agent)
app = fastapi.FastAPI(lifespan=server.lifespan)
app.mount("/", server)
"""
HOSTS = {
    "workers": ([*ENVOI, "serve", "served.py:agent", "--port", 0, "--workers", 2], r"Serving .* at (http\S+)", 2),
    "alone": ([*ENVOI, "serve", "served.py:agent", "--port", 0], r"Serving .* at (http\S+)", 1),
    "fastapi": ([sys.executable, "-m", "uvicorn", "served:app", "--port", 0], r"running on (\S+)", 1),
    "uvicorn": ([sys.executable, "-m", "uvicorn", "served:server", "--port", 0], r"running on (\S+)", 1),
}


def telling_its_resources():
    return envoi.agent(lambda ctx: repr(ctx.resources))


@pytest.mark.measured
@pytest.mark.parametrize("host", HOSTS)
async def test_each_process_opens_once_and_closes_once_or_does_not_start(tmp_path, cleanup, connect, host):
    (tmp_path / "served.py").write_text(SERVED)
    command, announcement, processes = HOSTS[host]
    process = Process(command, cwd=tmp_path)
    cleanup.callback(process.kill)
    client = connect((await process.says(announcement))[1])
    assert (await client.send("please")).parse(bool)
    with pytest.raises(envoi.HTTPError, match="Say please"):
        await client.send("now")
    process.popen.send_signal(signal.SIGTERM)
    await asyncio.to_thread(process.wait)
    assert (process.log.count("opened"), process.log.count("closed")) == (processes, processes)

    failed = await asyncio.to_thread(run, *command, cwd=tmp_path, env=os.environ | {"FAILS": "1"})
    assert failed.returncode != 0
    assert 'in pool\n    raise ConnectionRefusedError("no database")' in failed.stderr


async def test_it_is_open_for_every_turn_and_hook_even_during_a_stop(start, connect):
    puppet, events = Puppet(), []

    @puppet.agent.lifespan
    async def resources():
        async with anyio.create_task_group():  # It must be left by the task that has entered it.
            yield events
        events.append("closed")

    server = await start(puppet.agent, grace_period=30)
    client = connect(server.url)
    await client.cancel_task((await client.send("go", wait=False)).task.id)
    assert (await puppet.hooked.get()).resources is (await puppet.started.get()).resources is events
    sending = asyncio.ensure_future(client.send("go"))
    await puppet.started.get()
    stopping = asyncio.ensure_future(server.stop())
    puppet.finish(TaskStatus.working("On"), "done")
    assert (events, (await sending).text) == ([], "done")
    await stopping
    await server.start(port=0)
    await server.stop()
    assert events == ["closed", "closed"]


@pytest.mark.parametrize("decorate", [lambda each: each, contextlib.contextmanager])
def test_a_plain_generator_opens_and_closes_in_one_thread_of_its_own(decorate):
    agent, threads = telling_its_resources(), []

    @agent.lifespan
    @decorate
    def resources():
        with contextlib.closing(sqlite3.connect(":memory:")):
            yield "open"
        threads.append(threading.current_thread().name)

    with envoi.SyncClient(agent) as client:
        assert client.send("go").text == "'open'"
    assert threads == ["envoi-lifespan_0"]


def test_it_ends_with_its_loop_if_nobody_stops_the_server():
    agent, events = telling_its_resources(), []

    @agent.lifespan
    @contextlib.asynccontextmanager
    async def resources():
        yield 1
        events.append("closed")

    assert asyncio.run(envoi.Client(envoi.Server(agent)).send("go")).text == "1"
    assert events == ["closed"]


async def test_in_this_process_its_error_is_raised_and_a_store_that_fails_closes_it(tmp_path):
    agent, outcomes = telling_its_resources(), [KeyError("DSN"), SystemExit(1), None]

    @agent.lifespan
    async def resources():
        if error := outcomes.pop(0):
            raise error
        yield
        outcomes.append("closed")

    with pytest.raises(KeyError, match="DSN"):
        async with envoi.Client(agent):
            pass
    with pytest.raises(RuntimeError, match="SystemExit"):
        await envoi.Server(agent).start(port=0)
    with pytest.raises(envoi.StoreError):
        await envoi.Server(agent, f"sqlite:///{tmp_path}").start(port=0)
    assert outcomes == ["closed"]


async def test_a_start_that_is_cancelled_and_an_end_that_hangs_are_cut_off(start, caplog):
    agent, events, hangs_at = telling_its_resources(), asyncio.Queue(), ["start", "end"]

    async def hang(where):
        if hangs_at[0] == where:
            events.put_nowait("hangs")
            try:
                await asyncio.Event().wait()
            finally:
                events.put_nowait(hangs_at.pop(0))

    @agent.lifespan
    async def resources():
        await hang("start")
        yield
        await hang("end")

    starting = asyncio.ensure_future(envoi.Server(agent).start(port=0))
    await events.get()
    starting.cancel()
    assert await events.get() == "start"
    await asyncio.wait([starting])
    await (await start(agent, cleanup_timeout=0.05)).stop()
    assert (hangs_at, "lifespan ran out of time" in caplog.text) == ([], True)


async def test_a_server_whose_lifespan_has_broken_is_not_ready(start, connect, http, caplog):
    agent, breaks, has_ended = telling_its_resources(), asyncio.Event(), asyncio.Event()

    async def refresh():
        await breaks.wait()
        raise OSError("The refresher broke")

    @agent.lifespan
    async def resources():
        asyncio.current_task().add_done_callback(lambda _: has_ended.set())
        async with asyncio.TaskGroup() as group:
            group.create_task(refresh())
            yield

    server = await start(agent)
    breaks.set()
    await has_ended.wait()
    health = await http.get(f"{server.url}/health")
    assert (health.status_code, "lifespan has ended" in health.text, "refresher broke" in caplog.text) == (
        503,
        True,
        True,
    )
    with pytest.raises(envoi.HTTPError, match="stopping"):
        await connect(server.url, retries=0).send("go")


async def test_a_test_replaces_the_resources_of_a_child_too():
    child = telling_its_resources()

    @child.lifespan
    def real():
        yield "real"

    @envoi.agent
    async def parent(ctx):
        return f"{ctx.resources} {(await ctx.call(child, 'go')).text}"

    async def told():
        async with TestServer(parent) as server:
            return (await server.send("go")).text

    with replace_resources(child, "fake"):
        assert await told() == "None 'fake'"
    assert await told() == "None 'real'"


def test_what_cannot_be_a_lifespan_or_a_hook_is_refused():
    agent = telling_its_resources()
    agent.lifespan(lambda: (yield))
    for mistake, complaint in [
        (lambda: agent.lifespan(lambda: (yield)), "has a lifespan already"),
        (lambda: telling_its_resources().lifespan(lambda app: (yield)), "takes no arguments"),
        (lambda: telling_its_resources().lifespan(lambda: 1), "must yield once"),
        (lambda: agent.before_task(lambda ctx: (yield)), "cannot yield"),
        (lambda: agent.before_task(lambda: None), "one argument"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            mistake()


async def test_a_hook_refuses_with_its_own_error_and_nothing_is_made_or_interrupted(start, connect, dialect):
    puppet = Puppet(when_busy="interrupt")

    @puppet.agent.before_task
    async def one_for_each_context(ctx):
        if await ctx.conversation():
            raise envoi.UnsupportedOperationError(f"Not {[each.text for each in await ctx.messages()]}")

    server = await start(puppet.agent, grpc=dialect.binding == "GRPC")
    client, onlooker = connect(server.url, **dialect.options), connect(server.url)
    await onlooker.send("one", context_id="c", wait=False)
    with pytest.raises(envoi.UnsupportedOperationError, match=r"Not \['one', 'two'\]"):
        await client.send("two", context_id="c")
    assert [each.status.state for each in await collect(onlooker.list_tasks())] == [TaskState.WORKING]


async def test_hooks_run_in_order_once_for_a_task_and_may_give_it_state(start, connect, sqlite):
    seen = []

    @envoi.agent
    async def agent(ctx):
        return f"{ctx.state} {await ctx.ask('And?')}"

    @agent.before_task
    async def first(ctx):
        seen.append((ctx.task_id, ctx.caller.id, ctx.headers["x-plan"]))
        ctx.state["plan"] = ctx.headers["x-plan"]

    agent.before_task(lambda ctx: ctx.state.update(second=ctx.state["plan"]))
    urls = [
        (await start(agent, store=sqlite, auth=lambda request: "me", role=role)).url for role in ("requests", "both")
    ]
    one, other = (connect(url, headers={"X-Plan": "gold"}) for url in urls)
    task = (await one.send("go", idempotency_key="k")).task
    await other.send("go", idempotency_key="k")
    assert (await other.send("so", task_id=task.id)).text == "{'plan': 'gold', 'second': 'gold'} so"
    assert seen == [(task.id, "me", "gold")]


@pytest.mark.parametrize(
    ("mistake", "logged"),
    [
        (lambda ctx: {}["s3cret"], "s3cret"),
        (lambda ctx: sys.exit(), "SystemExit"),
        (lambda ctx: ctx.sync.step("a", print), "cannot make durable calls"),
        (lambda ctx: ctx.state.update(a=object()), "ctx.state['a']"),
    ],
)
async def test_any_other_error_of_a_hook_is_only_for_the_log(connect, caplog, mistake, logged):
    agent = telling_its_resources()
    agent.before_task(mistake)
    client = connect(agent)
    with pytest.raises(envoi.InternalError, match=r"^Internal error\. Reference: \w+$"):
        await client.send("go")
    assert (logged in caplog.text, await collect(client.list_tasks())) == (True, [])


async def test_a_stop_keeps_the_resources_for_a_hook_and_refuses_its_message(connect):
    agent, events, is_in_hook, may_go_on = telling_its_resources(), [], asyncio.Event(), asyncio.Event()

    @agent.lifespan
    async def resources():
        yield
        events.append("closed")

    @agent.before_task
    async def slow(ctx):
        is_in_hook.set()
        await may_go_on.wait()
        events.append("hook")

    server = envoi.Server(agent)
    sending = asyncio.ensure_future(connect(server, retries=0).send("go"))
    await is_in_hook.wait()
    stopping = asyncio.ensure_future(server.stop())
    assert (await asyncio.wait([stopping], timeout=0.1))[1]
    may_go_on.set()
    with pytest.raises(envoi.HTTPError, match="stopping"):
        await sending
    await stopping
    assert events == ["hook", "closed"]


async def test_a_repeat_that_a_hook_refuses_because_of_its_first_send_gets_that_task(connect):
    agent, arrivals, is_answered = telling_its_resources(), asyncio.Barrier(2), asyncio.Event()

    @agent.before_task
    async def only_one(ctx):
        if await arrivals.wait():
            await is_answered.wait()
            raise envoi.A2AError("Over the quota")

    client = connect(agent)
    sends = [asyncio.ensure_future(client.send("go", idempotency_key="k")) for _ in range(2)]
    await asyncio.wait(sends, return_when=asyncio.FIRST_COMPLETED)
    is_answered.set()
    assert len({(await each).task.id for each in sends}) == 1
