"""What is written and read grows no faster than the job. It is counted in bytes here, and timed in the benchmarks."""

import asyncio
import contextlib
import gc
import weakref

import apsw
import pytest
from support import DictStore, Puppet, collect, eventually, message, until

import envoi
from envoi import TaskStatus


class Counting(DictStore):
    def __init__(self):
        super().__init__()
        self.sizes, self.gets = [], 0

    async def save(self, record):
        self.sizes.append(len(record.to_bytes()))
        await super().save(record)

    async def get(self, task_id):
        self.gets += 1
        return await super().get(task_id)


def ask(url, statement):
    with contextlib.closing(apsw.Connection(url.removeprefix("sqlite:///"))) as db:
        db.set_busy_timeout(10_000)
        return db.execute(statement).get


@envoi.agent(retries=1)
async def insatiable(ctx):
    return TaskStatus.input_required(f"After {len(ctx.task.history)}?")


async def test_all_turns_of_a_task_together_write_a_few_times_its_size(start, connect, sqlite):
    client = connect((await start(insatiable, store=sqlite)).url)
    ask(
        sqlite,
        "CREATE TABLE sizes (n);"
        "CREATE TRIGGER t AFTER INSERT ON snapshots BEGIN INSERT INTO sizes VALUES (length(new.body)); END",
    )
    task_id = (await client.send("start")).task.id
    for _ in range(100):
        await client.send("x" * 4000, task_id=task_id, history_length=0)
    assert ask(sqlite, "SELECT sum(n) FROM sizes") < 12 * 100 * 4000  # One for each turn would be 100 times.


async def test_a_long_task_is_whole_after_its_log_is_trimmed_a_restart_and_a_cancel(start, connect, store):
    server = await start(insatiable, store=store, keep_finished=0.6)
    client, texts = connect(server), ["x" * 40_000, "one", "two", "three"]
    chat = client.conversation()
    for text in texts:
        task = (await chat.send(text)).task
    assert [each.text for each in task.history] == [
        each for at, text in enumerate(texts) for each in (text, f"After {2 * at + 1}?")
    ]

    async def is_trimmed():
        return not store.startswith("sqlite") or ask(store, "SELECT log_until IS NULL FROM tasks")

    await eventually(is_trimmed)
    await server.stop()
    await server.start(port=0)
    assert await collect(client.list_tasks()) == [task]
    assert (await client.cancel_task(task.id)).history == task.history


async def test_a_long_stream_is_read_from_an_interim_snapshot_and_still_rolls_back(start, connect, store):
    @envoi.agent(retries=1)
    async def agent(ctx):
        if ctx.attempt == 1:
            yield "kept "
            await ctx.checkpoint()
            for _ in range(300):
                yield "x" * 10_000
            await puppet.started.get()
        yield "again"

    puppet = Puppet()
    server = await start(agent, store=store)
    client = connect(server)
    seen = await until(updates := client.stream("go"), lambda update: len(update.reply.text) > 3_000_000)
    await updates.aclose()
    task = seen[-1].task
    assert await collect(client.list_tasks(include_artifacts=True)) == [task]
    if store.startswith("sqlite"):
        assert ask(store, "SELECT seq FROM interim_snapshots") > 150
    await server.stop()
    await server.start(port=0)
    expected = task.artifacts[0].text if store == "memory:" else "kept again"
    assert (await client.wait(task.id)).text == expected


async def test_a_late_note_saves_no_more_than_an_early_one(start, connect):
    @envoi.agent
    async def chatty(ctx):
        for number in range(100):
            yield TaskStatus.working(f"Note {number:03}")
            while f"Note {number:03}".encode() not in store.saved.get(ctx.task_id, b""):  # noqa: ASYNC110
                await asyncio.sleep(0)

    store = Counting()
    await connect((await start(chatty, store=store)).url).send("go")
    assert (len(store.sizes) > 100, max(store.sizes) < 1.2 * store.sizes[3]) == (True, True)


async def test_a_page_ends_early_if_its_tasks_are_large_and_the_next_goes_on(start, connect, http, store):
    url = (await start(envoi.agent(lambda ctx: "x" * 3_000_000), store=store)).url
    client = connect(url)
    ids = [(await client.send("go")).task.id for _ in range(4)]
    page = (await http.get(f"{url}/tasks?includeArtifacts=true")).json()
    assert (len(page["tasks"]), page["totalSize"]) == (3, 4)
    assert [task.id async for task in client.list_tasks(include_artifacts=True)] == ids[::-1]
    assert len((await http.get(f"{url}/tasks")).json()["tasks"]) == 4


async def test_a_conversation_reads_only_as_many_tasks_as_are_asked_for(start, connect):
    @envoi.agent
    def agent(ctx):
        limit = {"all": None, "none": 0, "bad": -1}.get(ctx.text, 2)
        return {"earlier": [task.history[0].text for task in ctx.sync.conversation(limit=limit)]}

    store = Counting()
    chat = connect((await start(agent, store=store)).url).conversation()
    for number in range(105):
        reply = await chat.send(str(number))
    assert (reply.data["earlier"], store.gets < 2 * 105) == (["102", "103"], True)
    assert (await chat.send("all")).data["earlier"] == list(map(str, range(105)))
    assert ((await chat.send("none")).data["earlier"], (await chat.send("bad")).state) == ([], envoi.TaskState.FAILED)


@pytest.mark.slow
async def test_a_restart_takes_up_large_tasks_a_few_at_a_time(start, connect, http, sqlite):
    puppet = Puppet(retries=5)
    first = await start(puppet.agent, store=sqlite)
    for _ in range(5):
        body = {"message": message("x" * 25_000_000), "configuration": {"returnImmediately": True, "historyLength": 0}}
        await http.post(f"{first.url}/message:send", json=body)
        await puppet.started.get()
    await first.stop()

    client = connect((await start(puppet.agent, store=sqlite, lease=1000)).url)
    for _ in range(2):
        await puppet.started.get()
    for left in 3, 2, 1:
        await collect(client.list_tasks(history_length=0))
        assert puppet.started.empty(), f"more than two are running, with {left} to come"
        puppet.finish()
        await puppet.started.get()


async def test_the_result_of_a_handlers_task_is_freed_without_a_garbage_collection(connect):
    class Chunk:
        pass

    async def fetch():
        return Chunk()

    @envoi.agent
    async def reader(ctx):
        chunk = weakref.ref(await asyncio.create_task(fetch()))
        await asyncio.sleep(0)
        return str(chunk())

    gc.disable()
    try:
        assert (await connect(reader).send("go")).text == "None"
    finally:
        gc.enable()
