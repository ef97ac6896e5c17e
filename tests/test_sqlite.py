import asyncio
import contextlib

import apsw
import pytest
from support import Puppet, asker, collect, echo, message

import envoi


@contextlib.contextmanager
def database(url):
    with contextlib.closing(apsw.Connection(url.removeprefix("sqlite:///"))) as db:
        db.set_busy_timeout(10_000)
        yield db


async def test_nothing_is_shown_before_it_is_committed(start, connect, http, sqlite):
    puppet = Puppet()
    url = (await start(puppet.agent, store=sqlite, keep_alive=0.02)).url
    async with http.stream("POST", f"{url}/message:stream", json={"message": message()}) as response:
        lines = response.aiter_lines()
        while "TASK_STATE_WORKING" not in await anext(lines):
            pass
        with database(sqlite) as db:
            db.execute("BEGIN IMMEDIATE")
            puppet.finish("the answer")
            assert {await anext(lines) for _ in range(8)} == {"", ": keep-alive"}
            (listed,) = await collect(connect(url).list_tasks(include_artifacts=True))
            assert (listed.status.state, listed.artifacts) == (envoi.TaskState.WORKING, [])
        rest = "".join(await collect(lines))
    assert "the answer" in rest
    assert "TASK_STATE_COMPLETED" in rest


async def test_no_answer_and_no_notification_goes_out_before_its_commit(start, connect, sqlite, dialect, receiver):
    puppet = Puppet()
    server = await start(puppet.agent, store=sqlite, grpc=True, allow_webhooks_to=["127.0.0.1"])
    client = connect(server.url, **dialect.options)
    sending = asyncio.create_task(client.send("go", webhook=receiver.url))
    task_id = (await puppet.started.get()).task_id
    await receiver.accepted_until(envoi.TaskState.WORKING)
    with database(sqlite) as db:
        db.execute("BEGIN IMMEDIATE")
        puppet.finish("the answer")
        reading = asyncio.create_task(client.get_task(task_id))
        await asyncio.wait([sending, reading], timeout=0.2)
        assert (sending.done(), receiver.posts.empty()) == (False, True)
        assert not (reading.done() and reading.result().artifacts)
    assert (await sending).text == "the answer"
    await asyncio.gather(reading, receiver.accepted_until(envoi.TaskState.COMPLETED))


async def test_a_write_under_an_old_epoch_is_refused_even_if_the_log_has_not_moved(start, connect, sqlite):
    puppet = Puppet()
    client = connect((await start(puppet.agent, store=sqlite)).url)
    task_id = (await client.send("go", wait=False)).task.id
    with database(sqlite) as db:  # as a successor that has claimed the task, and written nothing yet
        db.execute("INSERT INTO leases VALUES ('successor', 9e18); UPDATE tasks SET epoch = 2, holder = 'successor'")
    puppet.play("too late")
    assert await puppet.interrupted.get() is False
    assert (await client.get_task(task_id)).artifacts == []


async def test_tasks_and_their_state_outlast_a_restart(start, connect, sqlite):
    first = await start(asker, store=sqlite)
    task = (await connect(first.url).send("Tea")).task
    await first.stop()

    client = connect((await start(asker, store=sqlite)).url)
    assert await client.get_task(task.id) == task
    assert (await client.send("green", task_id=task.id)).text == "Tea: green"


async def test_a_renamed_agent_keeps_its_tasks_through_its_namespace(start, connect, sqlite):
    task = (await connect((await start(echo, store=sqlite)).url).send("kept")).task
    assert await connect((await start(asker, store=sqlite, namespace="echo")).url).get_task(task.id) == task


async def test_credentials_never_reach_the_file(start, connect, sqlite, tmp_path):
    server = await start(asker, store=sqlite)
    await connect(server.url).send("Tea", headers={"Authorization": "Bearer hunter2", "X-Trace": "trace-77"})
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"trace-77" in stored
    assert b"hunter2" not in stored
    assert (tmp_path / "tasks.db").stat().st_mode & 0o077 == 0


def from_the_future(path):
    with database(str(path)) as db:
        db.execute("PRAGMA user_version = 999")


def someone_elses(path):
    path.unlink()
    with database(str(path)) as db:
        db.execute("CREATE TABLE users (name)")


def overwritten_inside(path):
    content = bytearray(path.read_bytes())
    content[4096 * 2 : 4096 * 3] = b"\xaa" * 4096
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (from_the_future, "written by a newer Envoi"),
        (someone_elses, "another program's database"),
        (overwritten_inside, "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:10_000]), "is damaged"),
        (lambda path: path.write_text("name,age\n" * 100), "not a database"),
    ],
)
async def test_a_file_that_cannot_be_used_is_refused_and_left_untouched(
    start, connect, sqlite, tmp_path, spoil, complaint
):
    server = await start(echo, store=sqlite)
    await connect(server.url).send("kept")
    await server.stop()
    path = tmp_path / "tasks.db"
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(envoi.StoreError, match=complaint):
        await start(echo, store=sqlite)
    assert path.read_bytes() == before


async def test_a_path_that_cannot_be_opened_is_named(start, tmp_path):
    with pytest.raises(envoi.StoreError, match=f"Cannot open {tmp_path}"):
        await start(echo, store=f"sqlite:///{tmp_path}")
