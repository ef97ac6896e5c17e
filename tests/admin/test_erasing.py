"""`erase`."""

import asyncio
import contextlib

import apsw
import pytest
from bank import ids, under, until_paused, waiting_for
from services import run_sql

import envoi
from envoi import TaskState
from envoi.admin import Erasure

MARKER = "zq-marker-7f3"


async def places_with(text, store, folder):
    """Each file below the folder, and each table in PostgreSQL, that has the text."""
    found = [path.name for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
    if store.startswith("postgres"):
        for (table,) in await run_sql(store, "SELECT tablename FROM pg_tables WHERE schemaname = 'envoi'"):
            values = [value for row in await run_sql(store, f"SELECT * FROM envoi.{table}") for value in row]
            found += [table] * any(text in str(value) for value in values)
    return found


@pytest.mark.parametrize("by", ["task_id", "context_id", "caller"])
async def test_nothing_of_an_erased_task_is_left_in_any_table_or_file(serve, connect, durable, receiver, tmp_path, by):
    @envoi.agent(name="scribe")
    async def scribe(ctx):
        return await ctx.step("note", str, ctx.text)

    @envoi.agent
    async def agent(ctx):
        if MARKER not in ctx.text:
            return
        ctx.state["kept"] = ctx.text
        for _ in range(20):
            yield ctx.text * 50
        yield await ctx.step("save", ctx.save_file, ctx.text.encode())
        await ctx.call(scribe, ctx.text)
        await ctx.ask("Sure?")
        raise RuntimeError(await ctx.wait_for("go"))

    server, ada = await serve(durable, agent, files=tmp_path / "files")
    bob = connect(server.url, token="token-of-bob")
    receiver.status = 503
    options = {"context_id": MARKER, "webhook": f"{receiver.url}/{MARKER}", "metadata": {"note": MARKER}}
    upload = await ada.upload(MARKER.encode())
    first, *others = await asyncio.gather(
        ada.send(f"{MARKER} " * 10, upload, idempotency_key=MARKER, **options), *(bob.send("hi") for _ in range(20))
    )
    await server.admin.signal(first.task.id, "go", MARKER)
    assert (await ada.send(MARKER, task_id=first.task.id)).state is TaskState.FAILED
    assert await places_with(MARKER, durable, tmp_path)

    meant = {by: {"task_id": first.task.id, "context_id": MARKER, "caller": "ada"}[by]}
    expected = Erasure(tasks=2, unfinished=0, files=2)
    assert await server.admin.erase(**meant, dry_run=True) == expected
    assert await server.admin.erase(**meant) == expected
    assert await places_with(MARKER, durable, tmp_path) == []
    assert await places_with(first.task.id, durable, tmp_path) == []
    assert sorted(await ids(server.admin.list_tasks())) == sorted(reply.task.id for reply in others)
    assert (await ada.send("hi", idempotency_key=MARKER)).state is TaskState.COMPLETED


async def test_what_runs_is_stopped_and_cleaned_up_after_first(serve, start, bank, store):
    far = await start(bank.clerk)
    remote = envoi.RemoteAgent(far.url)

    @envoi.agent
    async def agent(ctx):
        await asyncio.gather(ctx.call(remote, "wait"), ctx.call(bank.clerk, "wait"), ctx.step("hold", hold))

    async def hold():
        try:
            await asyncio.Event().wait()
        finally:
            bank.stopped.put_nowait(True)

    server, client = await serve(store, agent)
    updates = client.stream("go")
    task = (await anext(updates)).task
    await until_paused(far.admin, 1)
    while bank.calls["file"] < 2:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert await server.admin.erase(task.id) == Erasure(tasks=2, unfinished=2, files=0)
    assert await bank.stopped.get()
    assert (await far.admin.stats()).states == {"canceled": 1}
    assert (await server.admin.stats()).tasks == 0
    assert [update.reply.state async for update in updates][-1] is TaskState.CANCELED
    with pytest.raises(envoi.TaskNotFoundError):
        await client.get_task(task.id)


async def test_a_replica_that_has_missed_the_cancel_stops_the_handler_of_a_task_that_is_gone(serve, bank, sqlite):
    _, client = await serve(sqlite)
    task = (await client.send("hold", wait=False)).task
    await bank.holding.get()
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as database, database:
        database.execute("DELETE FROM tasks")
    assert await bank.stopped.get() == task.id


async def test_a_context_can_be_narrowed_to_a_caller_and_a_caller_to_a_tenant(serve, connect, store):
    server, ada = await serve(store)
    clients = ada, connect(server.url, token="token-of-bob"), connect(server.url, token="token-of-ada", **under("eu"))
    _, bobs, _ = [(await client.send("hi", context_id="c")).task for client in clients]
    kept = (await ada.send("hi")).task
    assert (await server.admin.erase(caller="ada", tenant="eu")).tasks == 1
    assert (await server.admin.erase(context_id="c", caller="ada")).tasks == 1
    assert (await server.admin.erase(caller="nobody")).tasks == 0
    assert await ids(server.admin.list_tasks()) == [kept.id, bobs.id]
    for too_much in {}, {"tenant": ""}:
        with pytest.raises(TypeError, match="needs a task_id, a context_id or a caller"):
            await server.admin.erase(**too_much)


async def test_a_callers_unused_uploads_go_too_and_nobody_elses(serve, connect, http, tmp_path):
    server, ada = await serve(files=tmp_path / "files", max_unused_upload_bytes=10)
    ours = await ada.upload(b"123456")
    theirs = await connect(server.url, token="token-of-bob").upload(b"123456")
    assert await server.admin.erase(caller="ada") == Erasure(tasks=0, unfinished=0, files=1)
    assert [(await http.get(part.url)).status_code for part in (ours, theirs)] == [404, 200]
    assert await ada.upload(b"123456")


async def test_nothing_is_erased_while_a_tasks_files_cannot_be_found(serve, visit, sqlite, tmp_path):
    _, client = await serve(sqlite, files=tmp_path / "files")
    first, second = [(await client.send("hi", await client.upload(b"x"))).task for _ in range(2)]
    for admin in await visit(sqlite), await visit(sqlite, files=tmp_path / "typo"):
        with pytest.raises(ValueError, match=r"Nothing was erased.*files=.*keep_files=True"):
            await admin.erase(first.id)
    assert not (tmp_path / "typo").exists()
    assert (await admin.erase(first.id, keep_files=True)).files == 0
    assert (await (await visit(sqlite, files=tmp_path / "files")).erase(second.id)).files == 1


async def test_tasks_are_erased_while_no_server_runs_and_stay_gone(serve, visit, durable, tmp_path):
    server, client = await serve(durable)
    task = (await client.send(f"call wait {MARKER}", wait=False)).task
    await waiting_for(server.admin, task.id, "child")
    await until_paused(server.admin, 1)
    await server.stop()
    async with envoi.Admin(durable) as admin:
        assert await admin.erase(task.id) == Erasure(tasks=2, unfinished=2, files=0)
    server, _ = await serve(durable)
    assert (await server.admin.stats()).tasks == 0
    assert await places_with(MARKER, durable, tmp_path) == []


async def test_a_child_that_gave_a_direct_reply_is_found_by_its_message(serve, sqlite, tmp_path):
    @envoi.agent(direct_replies=True)
    async def brief(ctx):
        return envoi.Message(parts=[envoi.Part(text=ctx.text)])

    @envoi.agent
    async def agent(ctx):
        return (await ctx.call(brief, ctx.text, context_id="shared")).text

    server, client = await serve(sqlite, agent)
    first, _ = [(await client.send(text)).task for text in (MARKER, "other")]
    assert (await server.admin.erase(first.id)).tasks == 2
    assert await places_with(MARKER, sqlite, tmp_path) == []
    assert (await server.admin.erase(caller="ada")).tasks == 2


async def test_a_damaged_task_can_be_erased(serve, visit, sqlite):
    _, client = await serve(sqlite)
    task = (await client.send("call it")).task
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as database, database:
        database.execute("UPDATE snapshots SET body = x'00'")
        database.execute("UPDATE entries SET body = x'00'")
    admin = await visit(sqlite)
    with pytest.raises(envoi.StoreError, match="damaged"):
        await admin.inspect(task.id)
    assert (await admin.erase(task.id)).tasks == 1


async def test_an_erasure_says_so_if_a_reader_keeps_the_text_in_the_log(serve, sqlite, tmp_path, monkeypatch):
    monkeypatch.setattr("envoi._stores.sqlite.dialect._READERS_SECONDS", 0.05)
    server, client = await serve(sqlite)
    task = (await client.send(MARKER)).task
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as reader, reader:
        reader.execute("SELECT count(*) FROM tasks").fetchall()
        with pytest.raises(envoi.StoreError, match=r"may still have their text: Another program is reading"):
            await server.admin.erase(task.id)
    await server.admin.erase(context_id="none")
    assert await places_with(MARKER, sqlite, tmp_path) == []


@pytest.mark.parametrize("named", [0, 1, 2])
async def test_a_task_and_its_retries_go_together(serve, sqlite, tmp_path, named):
    server, client = await serve(sqlite)
    tasks = [(await client.send(f"raise {MARKER}")).task]
    for _ in range(2):
        tasks.append((await client.wait(await server.admin.retry(tasks[-1].id))).task)
    assert (await server.admin.erase(tasks[named].id)).tasks == 3
    assert await places_with(MARKER, sqlite, tmp_path) == []


async def test_a_childs_namespace_is_told_from_an_agent_with_a_slash_in_its_name(serve, visit, shared, tmp_path):
    server, client = await serve(shared)
    neighbour, its_client = await serve(shared, namespace="bank/eu")
    await client.send("call it")
    await its_client.send("hello")
    child = await visit(shared, namespace="bank/clerk")
    for refused in child.erase(caller="ada"), child.copy_to(f"sqlite:///{tmp_path}/target.db"):
        with pytest.raises(envoi.StoreError, match=r"is a child's namespace\. To \w+, name 'bank'"):
            await refused
    assert (await server.admin.erase(caller="ada")).tasks == 2
    assert (await neighbour.admin.erase(caller="ada")).tasks == 1


async def test_a_child_that_was_retried_by_itself_goes_with_its_parent(serve, bank, sqlite, tmp_path):
    server, client = await serve(sqlite)
    bank.down.add("stamp")
    parent = (await client.send(f"call {MARKER}")).task
    await server.admin.retry((await server.admin.inspect(parent.id)).children[0].task_id)
    assert (await server.admin.erase(parent.id)).tasks == 3
    assert await places_with(MARKER, sqlite, tmp_path) == []
