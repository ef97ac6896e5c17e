"""What others can do to a SQLite file, its name and its clock."""

import asyncio
import contextlib
import sys
import time

import apsw
import pytest
from processes import run
from support import Puppet, collect, echo

LOOK = "import sqlite3; db = sqlite3.connect('tasks.db'); db.execute('SELECT * FROM sqlite_master'); db.close()"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs locks that belong to a descriptor")


@linux_only
async def test_tasks_survive_a_kill_after_a_handler_has_read_the_file_with_sqlite3(launch, connect, sqlite, tmp_path):
    process = await launch(sqlite)
    client = connect(process.url)
    ids = [(await client.send(text)).task.id for text in ("one", "look tasks.db")]
    run(sys.executable, "-c", LOOK, cwd=tmp_path, check=True)
    ids += [(await client.send("later")).task.id for _ in range(5)]
    process.kill()
    assert [task.id for task in await collect(connect((await launch(sqlite)).url).list_tasks())] == ids[::-1]


@linux_only
@pytest.mark.slow
async def test_workers_whose_handlers_keep_doing_so_do_not_write_over_each_other(launch, connect, sqlite, tmp_path):
    clients = [connect((await launch(sqlite, lease=10)).url) for _ in range(2)]

    async def call(client):
        return [(await client.send("look tasks.db")).task.id for _ in range(60)]

    ids = {task_id for each in await asyncio.gather(*map(call, clients * 6)) for task_id in each}
    assert {task.id async for task in clients[0].list_tasks()} == ids
    with contextlib.closing(apsw.Connection(str(tmp_path / "tasks.db"))) as db:
        assert db.execute("PRAGMA integrity_check").get == "ok"


@pytest.mark.parametrize("scheme", ["sqlite:///", "file://"])
async def test_a_query_is_no_part_of_the_name_unless_a_store_has_it(start, connect, tmp_path, caplog, scheme):
    url = f"{scheme}{tmp_path}/tasks?timeout=30"
    server = await start(echo, store=url)
    task = (await connect(server.url).send("hello")).task
    await server.stop()
    assert ([path.name for path in tmp_path.iterdir()], "'?timeout=30' is ignored" in caplog.text) == (["tasks"], True)
    (tmp_path / "tasks").rename(tmp_path / "tasks?timeout=30")
    assert await connect((await start(echo, store=url)).url).get_task(task.id) == task


async def test_a_step_of_the_clock_costs_no_live_process_its_task(start, connect, sqlite, monkeypatch):
    puppet, real = Puppet(), time.time_ns
    servers = [await start(puppet.agent, store=sqlite, lease=lease) for lease in (2, 0.2)]
    task_id = (await connect(servers[0].url).send("go", wait=False)).task.id
    for hours in 1, -1:
        monkeypatch.setattr(time, "time_ns", lambda hours=hours: real() + hours * 3600 * 10**9)
        await asyncio.sleep(0.5)  # The other server looks at the leases many times meanwhile.
    puppet.finish("done")
    assert (await connect(servers[1].url).wait(task_id)).text == "done"


async def test_a_dead_processs_task_is_taken_up_although_the_clock_was_set_back(launch, connect, sqlite):
    process = await launch(sqlite)
    task_id = (await connect(process.url).send("hold go", wait=False)).task.id
    process.kill()
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as db:
        db.execute("UPDATE leases SET expires = expires + 3600000000")
    assert "died" in (await connect((await launch(sqlite)).url).wait(task_id)).message.text


async def test_a_start_waits_for_another_program_that_is_reading_the_new_file(start, connect, sqlite):
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as db:
        db.execute("VACUUM; BEGIN; SELECT * FROM sqlite_schema").fetchall()
        starting = asyncio.create_task(start(echo, store=sqlite))
        assert not (await asyncio.wait([starting], timeout=0.2))[0]
    assert (await connect((await starting).url).send("hi")).text == "hi"
