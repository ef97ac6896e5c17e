"""Stores of the user's choice, the file store, and the memory store's bound."""

import gc
import json
import weakref

import pytest
from support import DictStore, Puppet, asker, collect, echo, until

import envoi
from envoi import TaskRecord, TaskState


async def test_a_users_store_keeps_tasks_across_servers(start, connect):
    store = DictStore()
    first = await start(asker, store=store)
    task = (await connect(first.url).send("Tea")).task
    await first.stop()
    record = await store.get(task.id)
    assert (record.task, record.owner.caller, record.namespace, record.version) == (task, "", "asker", 1)

    assert (await connect((await start(asker, store=store)).url).send("green", task_id=task.id)).text == "Tea: green"
    with pytest.raises(envoi.TaskNotFoundError):
        await connect((await start(echo, store=store)).url).get_task(task.id)


async def test_chunks_cost_no_writes_even_with_a_webhook(start, connect, receiver):
    puppet, store = Puppet(), DictStore()
    server = await start(puppet.agent, store=store, allow_webhooks_to=["127.0.0.1"])
    updates = connect(server.url).stream("go", webhook=receiver.url)
    await anext(updates)
    for _ in range(200):
        puppet.play("x")
        await until(updates, lambda update: update.text)
    puppet.finish()
    await collect(updates)
    posts = await receiver.accepted_until(TaskState.COMPLETED)
    assert "".join(post.event.artifact.text for post in posts[1:-1]) == "x" * 200
    assert store.saves <= 6  # the start and the end, and two for each of their deliveries


async def test_the_check_passes_good_stores_and_leaves_them_as_they_were(tmp_path):
    store = DictStore()
    await envoi.check_task_store(store)
    await envoi.check_task_store(envoi.FileStore(tmp_path / "new"))
    assert (store.saved, list((tmp_path / "new").iterdir())) == ({}, [])


class NeverReplaces(DictStore):
    async def save(self, record):
        self.saved.setdefault(record.id, record.to_bytes())


class RoundsNumbers(DictStore):
    async def save(self, record):
        self.saved[record.id] = record.to_bytes().replace(b"9007199254740993", b"9007199254740992")


class ListsOnePage(DictStore):
    async def list(self):
        return (await super().list())[:100]


class DeletesOnlyOnce(DictStore):
    async def delete(self, task_id):
        del self.saved[task_id]


@pytest.mark.parametrize(
    ("store", "complaint"),
    [
        (NeverReplaces, "save must replace"),
        (RoundsNumbers, "every value exact"),
        (ListsOnePage, "every saved record"),
        (DeletesOnlyOnce, "delete must accept"),
    ],
)
async def test_the_check_finds_faulty_stores(store, complaint):
    with pytest.raises(AssertionError, match=complaint):
        await envoi.check_task_store(store())


@pytest.fixture
async def folder(start, connect, tmp_path):
    """A folder with two waiting tasks, and their ids."""
    server = await start(asker, store=envoi.FileStore(tmp_path))
    ids = [(await connect(server.url).send(text)).task.id for text in ("Café", "Tea")]
    await server.stop()
    return tmp_path, ids


async def test_each_task_is_one_readable_file_whatever_its_id(folder):
    path, ids = folder
    assert sorted(each.stem for each in path.iterdir()) == sorted(ids)
    text = (path / f"{ids[0]}.json").read_text()
    assert '\n        "parts": [' in text
    assert '"text": "Café"' in text

    store = envoi.FileStore(path / "odd")
    odd_ids = ["../../escape", "a/b", "CON", "con", "Name", "name", ".", "\x00", "é" * 500]
    for odd in odd_ids:
        await store.save(TaskRecord.from_bytes(text.replace(json.dumps(ids[0]), json.dumps(odd)).encode()))
    assert [(await store.get(odd)).id for odd in odd_ids] == odd_ids
    assert len({each.name.lower() for each in (path / "odd").iterdir()}) == len(odd_ids)


async def test_a_file_saved_by_an_editor_reads_the_same(folder, start, connect):
    path, (task_id, _) = folder
    file = path / f"{task_id}.json"
    file.write_text(json.dumps(json.loads(file.read_text()), indent="\t", sort_keys=True), "utf-8-sig", newline="\r\n")
    client = connect((await start(asker, store=f"file://{path}")).url)
    assert (await collect(client.stream("noir", task_id=task_id)))[-1].reply.text == "Café: noir"


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda text: text[:200], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace('"work"', '"worm"'), "engine.work is missing"),
        (lambda text: text.replace('"request"', '"bequest"'), "damaged .*request"),
        (lambda text: text.replace('"version": 1', '"version": 999'), "written by a newer Envoi"),
    ],
)
async def test_a_file_that_cannot_be_read_hides_no_other_and_is_left_untouched(
    folder, start, connect, caplog, spoil, complaint
):
    path, (spoiled, whole) = folder
    file = path / f"{spoiled}.json"
    file.write_text(before := spoil(file.read_text()))
    client = connect((await start(asker, store=f"file://{path}")).url)
    assert str(file) in caplog.text
    assert [task.id async for task in client.list_tasks()] == [whole]
    for call in client.get_task(spoiled), client.cancel_task(spoiled):
        with pytest.raises(envoi.InternalError, match=complaint) as raised:
            await call
        assert str(path) not in raised.value.message
    assert file.read_text() == before


async def test_a_folder_serves_one_server_at_a_time(start, tmp_path):
    await start(echo, store=f"file://{tmp_path}")
    with pytest.raises(envoi.StoreError, match="Another server is using"):
        await start(echo, store=f"file://{tmp_path}")


async def test_memory_keeps_a_bounded_number_and_drops_finished_tasks_first(start, connect):
    client = connect((await start(asker, max_tasks_in_memory=3)).url)
    waiting = (await client.send("Tea")).task.id
    finished = [(await client.send("green", task_id=(await client.send("Tea")).task.id)).task.id for _ in range(4)]
    assert {task.id async for task in client.list_tasks()} == {waiting, *finished[-2:]}
    newer = [(await client.send("Tea")).task.id for _ in range(3)]
    assert {task.id async for task in client.list_tasks()} == set(newer)


async def test_a_waiting_task_keeps_nothing_of_its_turn_alive(start, connect, sqlite):
    class State(dict):
        pass

    states = []

    @envoi.agent
    async def remembering(ctx):
        ctx.state = State(contract="x" * 1000)
        states.append(weakref.ref(ctx.state))
        return envoi.TaskStatus.input_required("And?")

    client = connect((await start(remembering, store=sqlite)).url)
    await client.send("one")
    await collect(client.stream("two"))
    await client.send("three")
    gc.collect()
    assert [state() for state in states] == [None] * 3
