"""`/health` says what a caller would get."""

import asyncio
import contextlib
import resource
import sys
import time

import apsw
import httpx2
import pytest
from support import DictStore, Puppet, echo, eventually

import envoi


@pytest.fixture
def health(http):
    async def health(server):
        response = await http.get(f"{server.url}/health")
        assert response.status_code == (503 if "reason" in response.json() else 200)
        return response.json().get("reason")

    return health


class Picky(DictStore):
    limit = 5000

    async def save(self, record):
        if len(record.to_bytes()) > self.limit:
            raise ValueError("too large")
        await super().save(record)


async def test_one_refused_task_is_no_outage_and_an_outage_lasts_until_it_is_over(start, connect, health):
    store = Picky()
    server = await start(echo, store=store)
    client = connect(server.url, retries=0)
    with pytest.raises(envoi.HTTPError):
        await client.send("x" * 10_000)
    assert (await health(server), store.saved) == (None, {})

    store.limit = 0
    with pytest.raises(envoi.HTTPError):
        await client.send("hello")
    assert [await health(server) for _ in range(2)] == ["the store cannot be written"] * 2
    store.limit = 5000
    assert (await health(server), store.saved) == (None, {})


async def test_a_store_that_hangs_shows_before_its_first_call_has_timed_out(start, connect, health):
    answering = asyncio.Event()

    class Hanging(DictStore):
        async def save(self, record):
            await answering.wait()
            await super().save(record)

    server = await start(echo, store=Hanging())
    sending = asyncio.create_task(connect(server.url).send("hello"))
    assert await eventually(lambda: health(server)) == "the store does not answer"
    answering.set()
    assert ((await sending).text, await health(server)) == ("hello", None)


async def test_a_locked_database_shows_although_no_caller_has_come(start, health, sqlite):
    server = await start(echo, store=sqlite)
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as db:
        db.set_busy_timeout(10_000)
        db.execute("BEGIN IMMEDIATE")
        assert await health(server) == "the store does not answer"
    assert await health(server) is None


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's file size with prlimit")
async def test_so_does_a_full_disk(launch, health, sqlite):
    process = await launch(sqlite)
    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert await health(process) == "the store cannot be written"
    resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert await health(process) is None


async def test_a_loop_that_keeps_failing_shows_while_it_does(start, connect, health, sqlite, caplog):
    server = await start(echo, store=sqlite, keep_finished=0.1)
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as db:
        db.set_busy_timeout(10_000)
        db.execute("CREATE TRIGGER clinging BEFORE DELETE ON tasks BEGIN SELECT RAISE(ABORT, 'no'); END")
        await connect(server.url).send("hello")
        assert await eventually(lambda: health(server)) == "sweeping fails"
        db.execute("DROP TRIGGER clinging")

    async def has_recovered():
        return not await health(server)

    await eventually(has_recovered)
    assert caplog.text.count("Sweeping failed") == 1


async def test_a_mounted_server_is_not_ready_while_it_stops(connect):
    puppet = Puppet()
    server = envoi.Server(puppet.agent, grace_period=60)
    await connect(server).send("go", wait=False)
    stopping = asyncio.create_task(server.stop())
    await asyncio.sleep(0)
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(server)) as http:
        response = await http.get("http://localhost/health")
    puppet.finish()
    await stopping
    assert (response.status_code, response.json()["reason"]) == (503, "stopping")


async def test_a_loop_that_was_frozen_says_so_once_and_is_ready_again(start, connect, health, sqlite, caplog):
    @envoi.agent
    async def blocking(ctx):
        while "The event loop is blocked" not in caplog.text:
            time.sleep(0.01)  # noqa: ASYNC251 (the fault under test)
        time.sleep(0.2)  # noqa: ASYNC251 (many more beats come meanwhile)
        return "thawed"

    server = await start(blocking, store=sqlite, lease=0.1)
    assert (await connect(server.url).send("go")).text == "thawed"
    assert (caplog.text.count("The event loop is blocked"), await health(server)) == (1, None)


async def test_a_file_that_is_deleted_under_the_server_takes_no_more_tasks(start, connect, health, sqlite, tmp_path):
    server = await start(echo, store=sqlite)
    (tmp_path / "tasks.db").unlink()
    assert await health(server) == "the store cannot be reached"
    with pytest.raises(envoi.HTTPError, match="not accepted"):
        await connect(server.url, retries=0).send("hello")


@pytest.mark.slow
async def test_a_stop_does_not_wait_for_ever_for_a_store_that_never_opens(connect):
    listing = asyncio.Event()

    class Silent(DictStore):
        async def list(self):
            listing.set()
            await asyncio.Event().wait()

    server = envoi.Server(echo, store=Silent())
    sending = asyncio.create_task(connect(server, retries=0).send("hello"))
    await listing.wait()
    await server.stop()
    with pytest.raises(envoi.HTTPError, match="has stopped"):
        await sending
