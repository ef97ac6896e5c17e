"""`copy_to`."""

import asyncio
import contextlib
import itertools

import apsw
import pytest
from bank import ids, until_paused
from support import collect

import envoi
from envoi import StoreError, TaskState

KINDS = "sqlite", "postgres", "files"


@pytest.fixture
def target(request, tmp_path):
    kind = request.param
    if kind in ("postgres", "own"):
        return request.getfixturevalue(kind)
    return f"sqlite:///{tmp_path}/new/target.db" if kind == "sqlite" else f"file://{tmp_path}/target"


@pytest.mark.measured
@pytest.mark.parametrize(
    ("store", "target"),
    [*itertools.permutations(KINDS, 2), ("sqlite", "sqlite"), ("memory", "sqlite"), ("sqlite", "own")],
    indirect=True,
)
async def test_everything_goes_on_in_the_target(serve, connect, bank, receiver, tmp_path, store, target):
    settings = {"files": tmp_path / "stored", "encryption_key": "k" * 32}
    server, client = await serve(store, max_running_turns=2, **settings)
    old_client = connect(server.url, token="token-of-ada", version="0.1")
    receiver.status = 503
    done = (await client.send("hello", webhook=receiver.url, idempotency_key="k")).task
    await client.create_webhook(done.id, f"{receiver.url}/second")
    with_file = (await client.send("hello", await client.upload(b"content"))).task
    bank.down.add("pay")
    failed = (await client.send("pay 1")).task
    bank.down.clear()
    asking = (await client.send("refund A")).task
    aliased = (await old_client.send("ask")).task
    waiting, sleeping, parent = [(await client.send(t, wait=False)).task for t in ("wait", "sleep 2", "call wait")]
    await server.admin.signal(waiting.id, "early", 1)
    await until_paused(server.admin, 3)
    await server.stop()
    queued = await server.admin.retry(failed.id)
    stories = {task.id: await server.admin.inspect(task.id) for task in await collect(server.admin.list_tasks())}
    steps = []

    assert await server.admin.copy_to(target, progress=lambda *step: steps.append(step)) == 10
    assert steps == [(1, 10), (10, 10)]
    assert await server.admin.copy_to(target) == 0
    async with envoi.Admin(target) as admin:
        assert {task.id: await admin.inspect(task.id) async for task in admin.list_tasks()} == stories

    receiver.status = 200
    server, client = await serve(target, **settings)
    assert (await client.send("hello", webhook=receiver.url, idempotency_key="k")).task.id == done.id
    assert (await receiver.accepted_until(TaskState.COMPLETED))[-1].event.task_id == done.id
    assert len(await client.list_webhooks(done.id)) == 2
    assert (await client.wait(queued)).text == "pay 1"
    assert (await client.send("4", task_id=asking.id)).text.startswith("Refunded 4 to ada")
    assert (await connect(server.url, token="token-of-ada", version="0.1").send("x", task_id=aliased.id)).text == "x"
    await server.signal(waiting.id, "go", 2)
    await server.signal(stories[parent.id].children[0].task_id, "stamp")
    texts = [(await client.wait(task)).text for task in (waiting, sleeping, parent)]
    assert texts == ["got 2", "slept", "stamped wait"]
    assert bank.calls == {"load": 2, "pay": 3, "file": 1, "stamp": 1}
    await client.download((await client.get_task(with_file.id)).history[0].parts[1], tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == b"content"


@pytest.mark.parametrize(("durable", "target"), [("sqlite", "files"), ("files", "sqlite")], indirect=True)
async def test_a_turn_that_was_cut_off_goes_on_from_its_checkpoint_and_a_line_keeps_its_order(serve, durable, target):
    held, order = asyncio.Event(), []

    @envoi.agent(retries=1, when_busy="queue")
    async def agent(ctx):
        if not ctx.state:
            yield "kept "
            ctx.state["is_past"] = True
            await ctx.checkpoint()
        yield f"attempt {ctx.attempt}"
        if not held.is_set():
            yield envoi.TaskStatus.working("Holding")
            held.set()
            await asyncio.Event().wait()
        order.append(ctx.text)

    server, client = await serve(durable, agent)
    tasks = [(await client.send(text, context_id="c", wait=False)).task for text in "abc"]
    await held.wait()
    await server.stop()
    await server.admin.copy_to(target)
    _, client = await serve(target, agent)
    assert [(await client.wait(task)).text for task in tasks] == ["kept attempt 2", "kept attempt 1", "kept attempt 1"]
    assert order == list("abc")


async def test_a_source_that_is_served_is_refused_before_the_target_is_made(serve, store, tmp_path):
    server, _ = await serve(store)
    with pytest.raises(StoreError, match="'bank' is being served"):
        await server.admin.copy_to(f"sqlite:///{tmp_path}/target.db")
    assert not (tmp_path / "target.db").exists()


async def test_a_server_that_was_killed_is_waited_out_and_another_agents_does_not_count(
    launch, connect, serve, visit, shared, tmp_path
):
    process = await launch(shared, retries=1)
    task = (await connect(process.url).send("hold go", wait=False)).task
    await process.says("holding in")
    await serve(shared)
    process.kill()
    target = f"sqlite:///{tmp_path}/target.db"
    assert await (await visit(shared, namespace="durable")).copy_to(target) == 1
    (tmp_path / "go").touch()
    assert (await connect((await launch(target, retries=1)).url).wait(task)).text.startswith("attempt 2 by")


@pytest.mark.parametrize("target", ["sqlite", "postgres"], indirect=True)
async def test_a_copy_is_repeated_after_an_interruption_and_undoes_nothing(serve, sqlite, target, monkeypatch):
    monkeypatch.setattr("envoi._admin.copying._PAGE", 2)
    source, client = await serve(sqlite)
    tasks = [(await client.send("ask")).task for _ in range(5)]
    await source.stop()

    def interrupt(done, total):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        await source.admin.copy_to(target, progress=interrupt)
    for store, task, text in (sqlite, tasks[4], "in the source"), (target, tasks[3], "in the target"):
        server, client = await serve(store)
        await client.send(text, task_id=task.id)
        await server.stop()
    assert await source.admin.copy_to(target) == 4
    _, client = await serve(target)
    texts = [(await client.get_task(task.id)).history[-1].text for task in tasks]
    assert texts == ["And?", "And?", "And?", "in the target", "in the source"]


@pytest.mark.parametrize("target", ["sqlite", "postgres"], indirect=True)
async def test_a_task_with_more_records_than_one_transaction_takes_is_copied_whole(serve, bank, sqlite, target):
    @envoi.agent
    async def agent(ctx):
        await asyncio.gather(*(ctx.step(f"step {number}", bank.work, "work", number) for number in range(600)))
        return await ctx.ask("And?")

    server, client = await serve(sqlite, agent)
    task = (await client.send("go")).task
    await server.stop()
    await server.admin.copy_to(target)
    _, client = await serve(target, agent)
    assert ((await client.send("done", task_id=task.id)).text, bank.calls["work"]) == ("done", 600)


@pytest.mark.parametrize("target", ["files"], indirect=True)
async def test_a_damaged_task_is_named_and_keeps_no_other_back(serve, visit, sqlite, target):
    server, client = await serve(sqlite)
    missing, garbled, whole = [(await client.send("hello")).task for _ in range(3)]
    await server.stop()
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as database:
        database.execute("DELETE FROM snapshots WHERE task_id = ?", [missing.id])
        database.execute("UPDATE snapshots SET body = x'00' WHERE task_id = ?", [garbled.id])
    with pytest.raises(StoreError, match="2 damaged tasks"):
        await server.admin.copy_to(target)
    assert await ids((await visit(target)).list_tasks()) == [whole.id]
