"""Data that each released version stored must open, whole, for ever. The samples never change.

Each format has a SQLite file, a dump of PostgreSQL and the folder of a FileStore. From format 2 on, each of those has
the tasks of a second agent too, whose large files are in `samples/files`.
"""

import asyncio
import contextlib
import shutil
from decimal import Decimal

import apsw
import pytest
from msgspec.structs import replace
from services import sql
from support import ROOT, collect

import envoi
from envoi import TaskState

SAMPLES = sorted((ROOT / "tests/samples").glob("format-*"))
VALUES = {"n": 9007199254740993, "nothing": None, "text": "NUL \x00 你好"}


@envoi.agent(name="sample", retries=1)
async def sample(ctx):
    """The agent that made the samples. Its process was killed while "orphan" slept."""
    if ctx.text == "waiting":
        ctx.state["values"] = VALUES
        yield envoi.TaskStatus.input_required("Which one?")
    elif ctx.text == "orphan" and ctx.attempt == 1:
        yield "kept "
        ctx.state["step"] = "two"
        await ctx.checkpoint()
        yield "undone"
        yield envoi.TaskStatus.working("Sleeping")
        await asyncio.Event().wait()
    elif ctx.text == "orphan":
        yield f"{ctx.state['step']} {ctx.headers['x-trace']} {ctx.metadata['from']}"
    else:
        yield ctx.text
        yield ctx.state.get("values") or ctx.data
        yield ctx.files or None


@envoi.agent(name="helper")
async def helper(ctx):
    return f"{ctx.text} and {await ctx.ask('And?')}"


def durable_sample(when):
    """The second agent. Its steps gave "then" when the samples were made, and "broken" failed its task."""
    agent = envoi.Agent(card=envoi.AgentCard(name="durable sample"), retries=1, inbox=True, when_busy="queue")

    @agent.skill
    async def paused(ctx: envoi.Context, amount: Decimal):
        yield await ctx.step("step", lambda: f"{when} ")
        async for chunk in ctx.stream("stream", lambda: iter([when, " "])):
            yield chunk
        file = await ctx.step("file", lambda: ctx.save_file(when.encode(), name="when.txt"), type=envoi.Part)
        child = await ctx.call(helper, when)
        answer = await ctx.ask("How many?", int)
        yield f"{(await ctx.call(helper, when, task_id=child.task.id)).text} {answer * amount}"
        yield file

    @agent.skill
    async def signalled(ctx: envoi.Context):
        signals = [await ctx.wait_for("late"), await ctx.wait_for("early")]
        return {"signals": signals, "inbox": [message.text for message in await ctx.inbox()]}

    @agent.skill
    async def broken(ctx: envoi.Context):
        first = await ctx.step("first", lambda: when)
        if when == "then":
            raise RuntimeError("It broke")
        return f"{first} {when}"

    @agent.skill
    async def queued():
        return when

    return agent


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def restored(request, tmp_path):
    """A store that holds a sample."""
    original = request.param
    if original.suffix == ".sql":
        sql(url := request.getfixturevalue("postgres"), original.read_text())
        return url
    if original.is_dir():
        return f"file://{shutil.copytree(original, tmp_path / 'copy')}"
    return f"sqlite:///{shutil.copy(original, tmp_path / 'copy')}"


async def test_a_sample_opens_and_each_of_its_tasks_goes_on(start, connect, receiver, restored):
    server = await start(
        sample,
        store=restored,
        keep_finished=None,
        keep_waiting=None,
        webhook_retry_period=1e11,
        allow_webhooks_to=[f"127.0.0.1:{receiver.port}"],
    )
    client = connect(server.url)
    ids = {task.history[0].text: task.id for task in await collect(client.list_tasks())}
    assert ids.keys() == {"finished", "waiting", "orphan", "notifying", "keyed", "aliased"}

    finished = await client.wait(ids["finished"])
    assert (finished.text, finished.data, finished.files[0].raw) == ("finished", VALUES, b"\x00\xff")
    assert (await client.send("answer", task_id=ids["waiting"])).data == VALUES
    assert (await client.wait(ids["orphan"])).text == "kept two 7 the caller"
    assert (await client.send("keyed", idempotency_key="key")).task.id == ids["keyed"]
    assert (await client.get_task("alias")).id == ids["aliased"]

    (webhook,) = await client.list_webhooks(ids["notifying"])
    webhook.url = receiver.url
    await client.create_webhook(ids["notifying"], webhook)
    posts = await receiver.accepted_until(TaskState.COMPLETED)
    assert (posts[1].event.artifact.text, posts[1].headers["x-a2a-notification-token"]) == ("notifying", "token")


@pytest.mark.parametrize(
    "restored", [path for path in SAMPLES if path.stem != "format-1"], indirect=True, ids=lambda path: path.name
)
async def test_the_durable_tasks_of_a_sample_go_on_from_their_records(start, connect, restored, request, tmp_path):
    name = request.node.callspec.params["restored"].name
    files = shutil.copytree(ROOT / "tests/samples/files" / name, tmp_path / "files")
    server = await start(durable_sample("now"), store=restored, files=files, keep_finished=None, keep_waiting=None)
    client = connect(server.url)
    ids = {task.skill: task.id async for task in server.admin.list_tasks()}
    assert ids.keys() == {"paused", "signalled", "broken", "queued"}

    paused = await client.send("2", task_id=ids["paused"])
    assert paused.task.artifacts[0].text + paused.text == "then then then and now 25.00"
    assert (await client.download(paused.files[0], tmp_path)).read_text() == "then"

    assert (await client.get_task(ids["queued"])).status.state is TaskState.SUBMITTED
    await server.signal(ids["signalled"], "late", "now")
    assert (await client.wait(ids["signalled"])).data == {"signals": ["now", VALUES], "inbox": ["unread"]}
    assert (await client.wait(ids["queued"])).text == "now"

    assert "It broke" in str((await server.admin.inspect(ids["broken"])).timeline)
    assert (await client.wait(await server.admin.retry(ids["broken"]))).text == "then now"


@pytest.mark.parametrize("original", [path for path in SAMPLES if path.suffix == ".db"], ids=lambda path: path.name)
async def test_a_migrated_file_has_the_schema_of_a_fresh_one(start, tmp_path, original):
    schemas = []
    for path in shutil.copy(original, tmp_path / "old.db"), tmp_path / "new.db":
        await (await start(envoi.agent(lambda ctx: None), store=f"sqlite:///{path}")).stop()
        with contextlib.closing(apsw.Connection(str(path))) as db:
            schemas.append(
                db.execute("SELECT name, sql FROM sqlite_schema ORDER BY name; PRAGMA user_version").fetchall()
            )
    assert schemas[0] == schemas[1]


@pytest.mark.parametrize("original", [path for path in SAMPLES if path.suffix == ".sql"], ids=lambda path: path.name)
async def test_a_migrated_database_has_the_schema_of_a_fresh_one(start, postgres, original):
    described = """SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema = 'envoi'
        UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'envoi'
        UNION SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'envoi'::regnamespace ORDER BY 1"""
    schemas = []
    for before in original.read_text(), "DROP SCHEMA envoi CASCADE":
        sql(postgres, before)
        await (await start(envoi.agent(lambda ctx: None), store=postgres)).stop()
        schemas.append(sql(postgres, described))
    assert schemas[0] == schemas[1]


async def test_a_sample_can_be_told_and_copied(start, restored, request, tmp_path, caplog):
    async def stories(admin):
        """A dead process's task is queued in the target, so it waits for something else there."""
        return [replace(await admin.inspect(task.id), waits=[]) async for task in admin.list_tasks()]

    server = await start(sample, store=restored, keep_finished=None, keep_waiting=None)
    await server.stop()
    target = f"sqlite:///{tmp_path}/target.db"
    copied = await server.admin.copy_to(target)
    async with envoi.Admin(target) as admin:
        assert await stories(admin) == await stories(server.admin)
        assert len(await stories(admin)) == copied > 4
    has_only_digests = request.node.callspec.params["restored"].name == "format-1.sql"
    assert ("without the id that its A2A 0.1 caller chose" in caplog.text) == has_only_digests
