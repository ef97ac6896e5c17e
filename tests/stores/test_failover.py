"""A PostgreSQL that goes silent or read-only, and the URLs and settings that real ones come with."""

import asyncio
import contextlib
import socket
from urllib.parse import urlsplit

import pytest
from proxy import Proxy
from services import PgBouncer, Postgres, free_port, run_sql, until_found
from support import Puppet, collect, echo, eventually

import envoi
from envoi import TaskStatus


class Silenceable(Proxy):
    """While `passing` is clear, connections stay open and nothing gets through."""

    def __init__(self, url):
        super().__init__(url, iter(int, 1))
        self.passing = asyncio.Event()
        self.passing.set()

    async def _copy(self, reader, writer, budget):
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                await self.passing.wait()
                writer.write(data)
        writer.close()
        return False


@pytest.fixture
async def proxy(postgres, cleanup):
    proxy, parts = await cleanup.enter_async_context(Silenceable(postgres)), urlsplit(postgres)
    proxy.store = parts._replace(netloc=f"{parts.netloc.rpartition('@')[0]}@{proxy.address}").geturl()
    return proxy


@pytest.mark.measured
async def test_while_the_database_is_silent_callers_are_answered_and_then_tasks_go_on(start, connect, http, proxy):
    puppet = Puppet()
    url = (await start(puppet.agent, store=proxy.store)).url
    client = connect(url, retries=0)
    task_id = (await client.send("go", wait=False)).task.id
    proxy.passing.clear()
    puppet.finish("done")
    calls = client.send("more", idempotency_key="k"), client.get_task(task_id), client.cancel_task("any")
    health, *outcomes = await asyncio.gather(http.get(f"{url}/health"), *calls, return_exceptions=True)
    assert [each.status_code for each in (health, *outcomes)] == [503] * 4
    proxy.passing.set()
    assert (await connect(url, resume_timeout=30).wait(task_id)).text == "done"


@pytest.mark.measured
async def test_a_stop_ends_while_the_database_is_silent(launch, connect, proxy):
    # With the default timeout, a write that needs a new connection could fail before the stop gives up on it.
    process = await launch(f"{proxy.store}?connect_timeout=60", grace_period=0)
    blocked = asyncio.create_task(connect(process.url, retries=0).send("hold go"))
    await process.says("holding")
    proxy.passing.clear()
    process.popen.terminate()
    assert (await asyncio.to_thread(process.wait), "will not stop" in process.log) == (0, False)
    with pytest.raises(envoi.HTTPError, match="stopping"):
        await blocked


async def test_after_a_failover_nothing_is_read_from_or_sent_to_the_old_primary(start, connect, cleanup):
    old, port = cleanup.enter_context(Postgres()), free_port()
    url = f"postgresql://tester@127.0.0.1:{old.port},127.0.0.1:{port}/postgres?target_session_attrs=read-write"
    busy, idle = [connect((await start(echo, store=url, lease=lease)).url, retries=5) for lease in (1000, 0.5)]
    before = (await busy.send("before")).task
    assert await idle.get_task(before.id) == before
    new = await asyncio.to_thread(Postgres(port=port, standby_of=old).__enter__)
    cleanup.push(new)
    await asyncio.to_thread(new.take_over)
    after = (await busy.send("after")).task

    async def sees_both():
        return [task.id async for task in idle.list_tasks()] == [after.id, before.id]

    await eventually(sees_both)


@pytest.mark.measured
@pytest.mark.parametrize(
    "then", [[], ["late", Puppet.END], ["late", TaskStatus.canceled()]], ids=["waits", "ends", "cancels"]
)
async def test_a_cancel_that_has_the_seq_of_a_lost_event_stands_and_is_carried_out(start, connect, postgres, then):
    puppet = Puppet()
    holder, other = [connect((await start(puppet.agent, store=postgres)).url) for _ in range(2)]
    task_id = (await holder.send("go", wait=False)).task.id
    streams = [client.subscribe(task_id) for client in (holder, other)]
    await asyncio.gather(*map(anext, streams))
    puppet.play("lost")
    await asyncio.gather(*map(anext, streams))
    await run_sql(postgres, "DELETE FROM envoi.events WHERE seq = 2; UPDATE envoi.tasks SET seq = 1")

    canceled = await other.cancel_task(task_id)
    puppet.play(*then)
    await until_found(postgres, "SELECT 1 FROM envoi.tasks WHERE holder IS NULL")
    assert (await other.get_task(task_id), puppet.hooked.qsize()) == (canceled, 1)
    for stream in streams:
        with pytest.raises(envoi.A2AError, match="no longer has all that was shown"):
            await collect(stream)


@pytest.mark.measured
async def test_a_database_that_never_answers_is_named_with_the_reason(start):
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(envoi.StoreError, match="/tasks: TimeoutError"),
    ):
        await start(echo, store=f"postgresql://me@127.0.0.1:{silent.getsockname()[1]}/tasks?connect_timeout=1")


async def test_a_url_may_have_the_parameters_that_libpq_takes_for_itself(start, connect, postgres):
    query = "connect_timeout=10&keepalives=1&channel_binding=prefer&application_name=my%20agent"
    assert (await connect((await start(echo, store=f"{postgres}?{query}")).url).send("hi")).text == "hi"
    assert await run_sql(postgres, "SELECT 1 FROM pg_stat_activity WHERE application_name = 'my agent'")


@pytest.mark.parametrize("query", ["channel_binding=require", "hostaddr=127.0.0.1", "connect_timeout=soon"])
def test_one_that_cannot_be_kept_is_refused_by_its_name(query):
    with pytest.raises(ValueError, match=query.partition("=")[0]):
        envoi.Server(echo, store=f"postgresql://me@localhost/tasks?{query}")


@pytest.mark.measured
async def test_behind_a_pooler_where_it_cannot_be_set_a_weak_commit_is_warned_of(start, cleanup, postgres, caplog):
    name = urlsplit(postgres).path[1:]
    cleanup.push_async_callback(run_sql, postgres, f"ALTER DATABASE {name} RESET ALL")
    for setting, warnings in ("on", 0), ("off", 1):
        await run_sql(postgres, f"ALTER DATABASE {name} SET synchronous_commit = {setting}")
        with PgBouncer(postgres) as pooler:
            await (await start(echo, store=pooler.url)).stop()
        assert caplog.text.count("can lose acknowledged tasks") == warnings


async def test_a_databases_own_defaults_do_not_weaken_a_commit(start, connect, cleanup, postgres):
    name = urlsplit(postgres).path[1:]
    cleanup.push_async_callback(run_sql, postgres, f"ALTER DATABASE {name} RESET ALL")
    await run_sql(postgres, f"ALTER DATABASE {name} SET synchronous_commit = off")
    await run_sql(postgres, f"ALTER DATABASE {name} SET default_transaction_isolation = serializable")
    client = connect((await start(echo, store=postgres)).url, retries=0)
    settings = "current_setting('synchronous_commit') || current_setting('transaction_isolation')"
    await run_sql(postgres, f"ALTER TABLE envoi.tasks ADD CHECK ({settings} = 'onread committed')")
    assert (await client.send("hi")).text == "hi"
