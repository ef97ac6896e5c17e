"""Opening a store, listing its tasks, counting them, and the two verbs that a server has too."""

import asyncio
import random
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from bank import ids, under, until_paused, waiting_for
from services import run_sql
from support import ROOT, collect, echo, eventually

import envoi
from envoi import Admin, StoreError, TaskState


async def test_tasks_are_found_across_callers_by_each_filter(serve, connect, bank, store):
    server, ada = await serve(store)
    bob = connect(server.url, token="token-of-bob", **under("eu"))
    plain = (await ada.send("hello", context_id="chat")).task
    failed = (await bob.send("raise boom", context_id="chat")).task
    audit = (await ada.send({"year": 2026}, skill="audit")).task
    asking = (await bob.send("ask")).task
    running = (await ada.send("hold", wait=False)).task
    await bank.holding.get()

    async def found(**filters):
        return await ids(server.admin.list_tasks(**filters))

    assert await found() == [running.id, asking.id, audit.id, failed.id, plain.id]
    assert await found(state=TaskState.FAILED) == await found(state="failed") == [failed.id]
    assert await found(state="completed") == [audit.id, plain.id]
    assert await found(state="input-required") == [asking.id]
    assert await found(state="working", caller="ada") == await found(state="working") == [running.id]
    assert await found(caller="bob") == await found(tenant="eu") == [asking.id, failed.id]
    assert await found(context_id="chat") == [failed.id, plain.id]
    assert await found(context_id="chat", caller="ada") == [plain.id]
    assert await found(skill="audit") == [audit.id]
    assert await found(since=failed.status.timestamp, until=asking.status.timestamp) == [audit.id, failed.id]
    assert await found(reference=failed.status.message.metadata["reference"]) == [failed.id]
    for nothing in {"caller": ""}, {"caller": "a\0'%"}, {"skill": "\0"}, {"reference": "0"}, {"failed_webhook": True}:
        assert await found(**nothing) == []
    (summary,) = await collect(server.admin.list_tasks(state="failed"))
    assert (summary.caller, summary.tenant, summary.context_id) == ("bob", "eu", "chat")
    assert summary.created < summary.updated == failed.status.timestamp


@pytest.mark.parametrize("store", ["memory", "sqlite", "postgres"], indirect=True)
async def test_a_long_list_has_each_task_once_in_order_and_goes_on_from_a_cursor(serve, connect, store):
    server, _ = await serve(store)
    clients = [connect(server, token="token-of-ada", **under(tenant)) for tenant in ("", "a", "b")]
    chance = random.Random(1)
    sends = [chance.choice(clients).send(chance.choice(["hi", "hi", "ask", "raise it"])) for _ in range(200)]
    tasks = [reply.task for reply in await asyncio.gather(*sends)]
    expected = [task.id for task in sorted(tasks, key=lambda task: (task.status.timestamp, task.id), reverse=True)]
    for filters in {}, {"caller": "ada"}:
        listed = await collect(server.admin.list_tasks(**filters))
        assert [task.id for task in listed] == expected
        assert await ids(server.admin.list_tasks(after=listed[69].cursor, **filters)) == expected[70:]


async def test_a_direct_reply_that_is_kept_for_its_key_is_listed(serve, shared):
    @envoi.agent(direct_replies=True)
    async def brief(ctx):
        return envoi.Message(parts=[envoi.Part(text="hi")])

    server, client = await serve(shared, brief)
    assert (await client.send("hello", idempotency_key="k")).task is None
    assert len(await ids(server.admin.list_tasks(caller="ada"))) == len(await ids(server.admin.list_tasks())) == 1


@pytest.mark.parametrize(
    ("filters", "error", "text"),
    [
        ({"state": "broken"}, ValueError, "no state 'broken'. There are: submitted"),
        ({"user": "ada"}, TypeError, "no filter 'user'"),
        ({"caller": 7}, TypeError, "caller must be a str"),
        ({"caller": "\udcff"}, ValueError, "caller is not valid Unicode"),
        ({"since": "today"}, TypeError, "since must be a datetime"),
        ({"after": "x"}, ValueError, "after must be the cursor"),
    ],
)
async def test_a_wrong_filter_is_named(serve, filters, error, text):
    server, _ = await serve()
    with pytest.raises(error, match=text):
        await ids(server.admin.list_tasks(**filters))


async def test_cancel_and_signal_reach_a_task_wherever_it_runs(serve, bank, store):
    server, client = await serve(store)
    waiting, running = [(await client.send(text, wait=False)).task for text in ("wait", "hold")]
    await server.admin.signal(waiting.id, "go", {"n": 1})
    assert (await client.wait(waiting)).text == "got {'n': 1}"
    await bank.holding.get()
    assert (await server.admin.cancel(running.id)).status.state is TaskState.CANCELED
    assert await bank.stopped.get() == await bank.hooked.get() == running.id
    with pytest.raises(envoi.TaskNotCancelableError, match="already canceled"):
        await server.admin.cancel(running.id)
    with pytest.raises(envoi.UnsupportedOperationError, match="already completed"):
        await server.admin.signal(waiting.id, "go")
    for verb in server.admin.cancel, server.admin.inspect, server.admin.retry, server.admin.erase:
        with pytest.raises(envoi.TaskNotFoundError, match="'nope' was not found in the namespace 'bank'"):
            await verb("nope")


async def test_a_child_is_reached_by_its_own_id(serve, store):
    server, client = await serve(store)
    parent = (await client.send("call wait", wait=False)).task
    story = await eventually(lambda: _with_a_child(server.admin, parent.id))
    child = await waiting_for(server.admin, story.children[0].task_id, "signal")
    assert (child.namespace, child.caller) == ("bank/clerk", "ada")
    await server.admin.signal(child.id, "stamp")
    assert (await client.wait(parent)).text == "stamped wait"
    assert await ids(server.admin.list_tasks()) == [parent.id]


async def _with_a_child(admin, task_id):
    story = await admin.inspect(task_id)
    return story if story.children and story.children[0].task_id else None


async def test_what_is_done_while_no_server_runs_takes_effect_at_the_next_start(serve, bank, store):
    server, client = await serve(store)
    canceled, signalled = [(await client.send("wait", wait=False)).task for _ in range(2)]
    await until_paused(server.admin, 2)
    await server.stop()
    await server.admin.cancel(canceled.id)
    await server.admin.signal(signalled.id, "go", 1)
    assert (await server.admin.stats()).replicas == 0
    async with server.lifespan(), envoi.Client(server, token="token-of-ada") as client:
        assert await bank.hooked.get() == canceled.id
        assert (await client.wait(signalled)).text == "got 1"


async def test_stats_count_tasks_by_skill_state_and_stage(serve, bank, store, receiver):
    server, client = await serve(store, max_running_turns=1)
    receiver.status = 503
    await client.send("hello", webhook=receiver.url)
    await client.send("raise it")
    await client.send({"year": 1}, skill="audit")
    await client.send("wait", wait=False)
    await until_paused(server.admin, 1)
    await client.send("hold", wait=False)
    await bank.holding.get()
    before = datetime.now(UTC)
    await client.send("hello", wait=False)
    await eventually(lambda: ids(server.admin.list_tasks(failed_webhook=True)))
    stats = await server.admin.stats()
    assert stats.states == {"submitted": 1, "working": 2, "completed": 2, "failed": 1}
    assert stats.skills["audit"] == {"completed": 1}
    assert (stats.tasks, stats.running, stats.queued, stats.paused, stats.replicas) == (6, 1, 1, 1, 1)
    assert (stats.webhooks_pending, stats.webhooks_failing, stats.webhooks_given_up) == (1, 1, 0)
    assert timedelta(0) < timedelta(seconds=stats.longest_wait) < datetime.now(UTC) - before


async def test_a_task_that_has_slept_has_waited_only_since_it_was_woken(serve, bank, store):
    server, client = await serve(store, max_running_turns=1)
    sleeper = (await client.send("wait", wait=False)).task
    await until_paused(server.admin, 1)
    await client.send("hold", wait=False)
    await bank.holding.get()
    woken = datetime.now(UTC)
    await server.admin.signal(sleeper.id, "go")
    stats = await server.admin.stats()
    assert stats.queued == 1
    assert timedelta(seconds=stats.longest_wait) < datetime.now(UTC) - woken


async def test_an_admin_needs_a_namespace_only_where_the_store_has_several(serve, start, connect, visit, durable):
    server, client = await serve(durable)
    task = (await client.send("call it")).task
    await server.stop()
    async with Admin(durable) as admin:
        assert await ids(admin.list_tasks()) == [task.id]
    other = await start(echo, store=durable)
    await connect(other).send("hi")
    await other.stop()
    with pytest.raises(StoreError, match="several agents, so name a namespace: 'bank', 'echo'"):
        await visit(durable)
    with pytest.raises(StoreError, match=r"no namespace 'bnak'\. It has 'bank', 'bank/clerk', 'echo'"):
        await visit(durable, namespace="bnak")
    with pytest.raises(envoi.TaskNotFoundError):
        await (await visit(durable, namespace="echo")).inspect(task.id)


async def test_a_wrong_address_makes_nothing(visit, tmp_path):
    (tmp_path / "empty.db").touch()
    (tmp_path / "text.db").write_text("no database" * 20)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for store in f"sqlite:///{tmp_path}/new/a.db", f"sqlite:///{tmp_path}/empty.db", f"file://{tmp_path}/new":
        with pytest.raises(StoreError, match="There is no Envoi store in"):
            await visit(store)
    with pytest.raises(StoreError, match="is not a database"):
        await visit(f"sqlite:///{tmp_path}/text.db")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    with pytest.raises(ValueError, match=r"server\.admin"):
        Admin("memory:")
    for mistyped in "postgres:/ada:s3cret@host/db", "host=db password=s3cret", "ada:s3cret@host":
        with pytest.raises(ValueError, match="Unknown store") as caught:
            Admin(mistyped)
        assert "s3cret" not in str(caught.value)


async def test_a_file_of_an_older_format_is_not_migrated(visit, tmp_path):
    path = Path(shutil.copy(ROOT / "tests/samples/format-1.db", tmp_path))
    with pytest.raises(StoreError, match=r"another version of Envoi\. Start a server of this one on it first"):
        await visit(f"sqlite:///{path}")
    assert path.read_bytes() == (ROOT / "tests/samples/format-1.db").read_bytes()


@pytest.mark.slow
async def test_a_schema_is_neither_made_nor_migrated(visit, postgres):
    with pytest.raises(StoreError, match="There is no Envoi store in PostgreSQL"):
        await visit(postgres)
    assert not await run_sql(postgres, "SELECT 1 FROM pg_namespace WHERE nspname = 'envoi'")
    for statement in "CREATE SCHEMA envoi", "CREATE TABLE envoi.format AS SELECT 1 AS version":
        await run_sql(postgres, statement)
    with pytest.raises(StoreError, match="another version of Envoi"):
        await visit(postgres)
    assert [tuple(row) for row in await run_sql(postgres, "SELECT version FROM envoi.format")] == [(1,)]


async def test_a_folder_that_is_served_is_refused_and_an_admin_must_be_open(serve, visit, files):
    await serve(files)
    with pytest.raises(StoreError, match=r"is being served\. Stop its server, or use server\.admin"):
        await visit(files)
    with pytest.raises(RuntimeError, match="async with"):
        await Admin(files).stats()


async def test_a_reference_and_a_failed_webhook_must_both_match(serve, sqlite, receiver):
    server, client = await serve(sqlite)
    receiver.status = 503
    hooked, plain = [(await client.send("raise it", **options)).task for options in ({"webhook": receiver.url}, {})]
    await eventually(lambda: ids(server.admin.list_tasks(failed_webhook=True)))
    for task, expected in (hooked, [hooked.id]), (plain, []):
        reference = task.status.message.metadata["reference"]
        assert await ids(server.admin.list_tasks(reference=reference, failed_webhook=True)) == expected


async def test_an_admin_can_be_opened_again_but_not_twice_at_once(serve, sqlite):
    server, client = await serve(sqlite)
    await client.send("sleep 1e12", wait=False)
    admin = Admin(sqlite)
    for _ in range(2):
        async with admin, server.admin:
            (task_id,) = await ids(admin.list_tasks())
            assert (await waiting_for(admin, task_id, "sleep")).waits[0].until.year == 9999
            with pytest.raises(RuntimeError, match="open already"):
                await admin.__aenter__()
