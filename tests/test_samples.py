"""Data that each released version stored must open, whole, for ever. The samples never change."""

import asyncio
import contextlib
import shutil

import apsw
import pytest
from msgspec.structs import replace
from services import sql
from support import ROOT, collect

import envoi
from envoi import TaskState

SAMPLES = sorted((ROOT / "tests/samples").iterdir())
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


async def test_a_sample_can_be_told_and_copied(start, restored, tmp_path, caplog):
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
    assert ("without the id that its A2A 0.1 caller chose" in caplog.text) == restored.startswith("postgres")
