"""A migration of PostgreSQL that cannot have the tables to itself, beside a running replica of format 1."""

import asyncio
import signal
import sys

import pytest
from processes import Process
from services import run_sql, until_waiting_for_locks
from support import echo

from envoi import StoreError

pytestmark = [pytest.mark.measured, pytest.mark.needs_history]

AS_A_BACKUP_DOES = "LOCK envoi.tasks IN ACCESS SHARE MODE"
FORMAT = "SELECT version FROM envoi.format"
MIGRATING = """SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE datname = current_database() AND mode = 'AccessExclusiveLock' AND granted"""
HOST_APP = """
import contextlib, sys, envoi, fastapi, uvicorn

@envoi.agent
async def greeter(ctx):
    return "Hello"

@contextlib.asynccontextmanager
async def lifespan(app):
    first, second = (envoi.Server(greeter, store=sys.argv[1], namespace=name) for name in "ab")
    async with first.lifespan(), second.lifespan():
        yield

uvicorn.run(fastapi.FastAPI(lifespan=lifespan), port=0)
"""


@pytest.fixture
async def old(launch, connect, postgres, released):
    """A client of the old replica."""
    return connect((await launch(postgres, source=released, lease=30)).url, timeout=20, retries=0)


async def test_it_lets_the_old_replica_through_and_ends_up_saying_why_it_failed(start, postgres, old, lock):
    await lock(AS_A_BACKUP_DOES)
    starting = asyncio.create_task(start(echo, store=postgres))
    await until_waiting_for_locks(postgres)
    assert (await old.send("hi")).text == "hi"
    with pytest.raises(StoreError, match="such as a backup"):
        await starting
    assert await run_sql(postgres, FORMAT) == [(1,)]


async def test_replicas_that_wait_together_all_start_once_the_lock_is_gone(start, connect, postgres, old, lock, caplog):
    backup = await lock(AS_A_BACKUP_DOES)
    starting = asyncio.gather(*(start(echo, store=postgres) for _ in range(3)))
    await until_waiting_for_locks(postgres, sessions=3)
    assert (await old.send("hi")).text == "hi"
    await backup.close()
    assert [(await connect(server.url).send("hi")).text for server in await starting] == ["hi"] * 3
    assert caplog.text.count("Waiting to migrate") == 1


@pytest.mark.parametrize("workers", [1, 2])
async def test_a_stop_signal_ends_the_wait_and_nothing_is_migrated(spawn, postgres, old, lock, workers):
    await lock(AS_A_BACKUP_DOES)
    process = spawn(postgres, "--workers", workers)
    await until_waiting_for_locks(postgres)
    process.popen.terminate()
    assert await asyncio.to_thread(process.wait) == 0
    assert ("Cannot migrate" in process.log, "Traceback" in process.log) == (False, False)
    assert await run_sql(postgres, FORMAT) == [(1,)]


async def test_a_stop_signal_ends_the_wait_in_a_host_app_too(cleanup, postgres, old, lock):
    backup = await lock(AS_A_BACKUP_DOES)
    process = Process([sys.executable, "-c", HOST_APP, postgres])
    cleanup.callback(process.kill)
    await until_waiting_for_locks(postgres)
    process.popen.terminate()
    await process.says("has given up its start")
    await backup.close()
    await asyncio.to_thread(process.wait)
    assert "startup complete" not in process.log
    assert await run_sql(postgres, FORMAT) == [(1,)]


async def test_a_process_that_freezes_with_the_tables_locked_loses_them(spawn, postgres, old, lock):
    backup = await lock(AS_A_BACKUP_DOES)
    process = spawn(postgres)
    while True:  # The freeze must come during a try, and not in the pause between two.
        await until_waiting_for_locks(postgres)
        process.popen.send_signal(signal.SIGSTOP)
        await backup.execute("ROLLBACK")
        if await run_sql(postgres, MIGRATING):
            break
        backup = await lock(AS_A_BACKUP_DOES)
        process.popen.send_signal(signal.SIGCONT)

    assert (await old.send("hi")).text == "hi"
    assert await run_sql(postgres, FORMAT) == [(1,)]
    process.popen.send_signal(signal.SIGCONT)
    await process.says("the connection was lost")
