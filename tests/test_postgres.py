"""What is particular to PostgreSQL: its schema, a pooler, and a database or a network that fails."""

import asyncio
import contextlib
from collections import Counter
from urllib.parse import urlsplit

import pytest
from proxy import Proxy
from services import HAProxy, PgBouncer, Postgres, free_port, sql
from support import Puppet, asker, collect, echo, eventually, shown, until

import envoi
from envoi import TaskState, TaskStatus


async def test_replicas_that_start_together_migrate_once_and_agents_stay_apart(start, connect, postgres):
    servers = await asyncio.gather(*(start(agent, store=postgres) for agent in [echo, asker] * 3))
    task = (await connect(servers[0].url).send("mine", idempotency_key="k")).task
    assert await connect(servers[2].url).get_task(task.id) == task
    other = connect(servers[1].url)
    assert await collect(other.list_tasks()) == []
    assert (await other.send("mine", idempotency_key="k")).task.id != task.id
    for call in other.get_task, other.cancel_task, other.list_webhooks, lambda _: other.get_task("nul \x00"):
        with pytest.raises(envoi.TaskNotFoundError):
            await call(task.id)


async def test_a_database_that_cannot_be_used_is_refused_without_its_password(start, postgres, closed_port):
    with pytest.raises(envoi.StoreError, match=f"Cannot open PostgreSQL at 127.0.0.1:{closed_port}/db") as raised:
        await start(echo, store=f"postgresql://me:hunter2@127.0.0.1:{closed_port}/db")
    assert "hunter2" not in str(raised.value)
    await (await start(echo, store=postgres)).stop()
    sql(postgres, "UPDATE envoi.format SET version = 999")
    with pytest.raises(envoi.StoreError, match="newer Envoi"):
        await start(echo, store=postgres)
    sql(postgres, "DROP TABLE envoi.format")
    with pytest.raises(envoi.StoreError, match="another program's"):
        await start(echo, store=postgres)


async def question_answer_and_cancel(first, second, puppet, receiver):
    """Each step has to cross from one replica to the other."""
    puppet.play("Tea")
    task_id = (await first.send("go", wait=False, webhook=receiver.url)).task.id
    updates = second.subscribe(task_id)
    seen = await until(updates, lambda update: update.text)
    puppet.play(TaskStatus.input_required("Which?"), "pot")
    seen += await until(updates, lambda update: update.reply.state.is_interrupted)
    await first.send("this", task_id=task_id, wait=False)
    seen += await until(updates, lambda update: update.text)
    await second.cancel_task(task_id)
    assert (await puppet.interrupted.get(), shown(seen + await collect(updates))) == (True, "Teapot")
    await receiver.accepted_until(TaskState.CANCELED)


@pytest.mark.slow
async def test_it_works_through_pgbouncer_in_transaction_mode(start, connect, cleanup, postgres, receiver):
    puppet, url = Puppet(), cleanup.enter_context(PgBouncer(postgres)).url
    servers = await asyncio.gather(*(start(puppet.agent, store=url, allow_webhooks_to="127.0.0.1") for _ in range(2)))
    await question_answer_and_cancel(*(connect(server.url) for server in servers), puppet, receiver)
    client = connect((await start(echo, store=url)).url)
    replies = await asyncio.gather(*(client.send(str(number)) for number in range(100)))
    assert [(await client.wait(reply.task.id)).text for reply in replies] == list(map(str, range(100)))


async def test_polling_stands_in_for_a_listening_connection_that_is_dropped(start, connect, postgres, receiver):
    puppet = Puppet()
    servers = [await start(puppet.agent, store=postgres, allow_webhooks_to="127.0.0.1") for _ in range(2)]
    listening = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"

    async def keep_dropping():
        while True:
            await asyncio.to_thread(sql, postgres, f"SELECT pg_terminate_backend(pid) {listening}")

    async def listens_again():
        return len(sql(postgres, f"SELECT pid {listening}")) == 2

    assert await listens_again()
    dropping = asyncio.create_task(keep_dropping())
    try:
        await question_answer_and_cancel(*(connect(server.url) for server in servers), puppet, receiver)
    finally:
        dropping.cancel()
    await eventually(listens_again)


class Forgetful(Proxy):
    """Lets each statement that `loses` picks reach the database, and then drops the connection with its answer."""

    loses = staticmethod(lambda request: False)
    _doomed = ()

    async def _copy(self, reader, writer, budget):
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                if reader in self._doomed and data.endswith(b"Z\0\0\0\5I"):  # the transaction is over
                    self.cuts += 1
                    break
                runs_a_statement = data.endswith(b"E\0\0\0\t\0\0\0\0\0S\0\0\0\4")  # Execute, and then Sync.
                if runs_a_statement and self.loses(data):
                    self._doomed = (*self._doomed, self.answers_to[writer])
                writer.write(data)
        writer.close()
        return False


@pytest.fixture
async def forgetful(postgres, cleanup):
    proxy = await cleanup.enter_async_context(Forgetful(postgres, iter(int, 1)))
    parts = urlsplit(postgres)
    proxy.store = parts._replace(
        netloc=f"{parts.netloc.rpartition('@')[0]}@{proxy.address}", query="sslmode=disable"
    ).geturl()
    return proxy


async def test_a_commit_whose_answer_is_lost_counts_once(start, connect, forgetful):
    puppet, seen = Puppet(), set()
    client = connect((await start(puppet.agent, store=forgetful.store)).url, retries=0)
    forgetful.loses = lambda request: b"envoi.commit_" in request and not (request in seen or seen.add(request))
    chat = client.conversation()
    updates = chat.stream("go", idempotency_key="k")
    shown_so_far = []
    for text in "abc":
        puppet.play(text)
        shown_so_far += await until(updates, lambda update: update.text)
    puppet.play(TaskStatus.input_required("Which?"))
    assert shown(shown_so_far + await collect(updates)) == "abc"
    puppet.finish("d")
    task = (await chat.send("this")).task
    assert ([each.text for each in task.artifacts], await client.get_task(task.id)) == (["abc", "d"], task)
    assert (puppet.started.qsize(), forgetful.cuts >= 6) == (2, True)


async def test_a_lost_answer_counts_once_even_if_another_replica_has_run_the_turn_since(
    start, connect, postgres, forgetful
):
    puppet, seen = Puppet(), set()
    chat = connect((await start(puppet.agent, store=forgetful.store, role="requests")).url, retries=0).conversation()
    await start(puppet.agent, store=postgres, role="turns")
    puppet.play(TaskStatus.input_required("Which?"))
    await chat.send("go")
    forgetful.loses = lambda request: b"commit_writes" in request and forgetful.cuts < 15 and not seen.add(request)
    puppet.finish("done")
    assert ((await chat.send("this")).text, puppet.started.qsize(), len(seen)) == ("done", 2, 1)


def test_a_password_that_needs_encoding_is_not_echoed():
    with pytest.raises(ValueError, match="percent-encode") as caught:
        envoi.Server(echo, store="postgresql://me:hunter2/xyz@localhost/tasks")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("statement", [b"envoi.holders(", b"envoi.cancel"], ids=["claim", "cancel"])
async def test_a_task_that_was_taken_with_an_answer_that_got_lost_is_not_stuck(
    start, connect, postgres, forgetful, statement
):
    puppet = Puppet()
    front = connect((await start(puppet.agent, store=postgres, role="requests")).url)
    task_id = (await front.send("go", wait=False)).task.id
    forgetful.loses = lambda request: statement in request and not forgetful.cuts
    back = connect((await start(puppet.agent, store=forgetful.store)).url)
    puppet.play(TaskStatus.input_required("Which?"))
    assert (await front.wait(task_id)).text == "Which?"
    assert (await back.cancel_task(task_id)).status.state is TaskState.CANCELED
    assert ((await puppet.hooked.get()).task_id, puppet.started.qsize(), forgetful.cuts) == (task_id, 1, 1)


def counted(name):
    return "".join(f"{name}.{step}.{chunk} " for step in range(4) for chunk in range(3))


class Load:
    """Callers that stream one task after another, and check each one's output."""

    def __init__(self, client):
        self.done = {}
        self._progress = asyncio.Queue()
        self._stopping = False
        self._callers = [asyncio.create_task(self._call(client, caller)) for caller in range(6)]

    async def _call(self, client, caller):
        while not self._stopping:
            name = f"{caller}-{len(self.done)}"
            updates = await collect(client.stream(f"count {name}"))
            assert (shown(updates), updates[-1].reply.state) == (counted(name), TaskState.COMPLETED)
            self.done[updates[0].task.id] = name
            self._progress.put_nowait(None)

    async def some_more(self):
        self._progress = asyncio.Queue()
        for _ in range(8):
            waiting = asyncio.create_task(self._progress.get())
            (first, *_), _ = await asyncio.wait([waiting, *self._callers], return_when=asyncio.FIRST_COMPLETED)
            first.result()

    async def finish(self, client):
        await self.some_more()
        self._stopping = True
        await asyncio.gather(*self._callers)
        stored = {task.id: task.artifacts[0].text async for task in client.list_tasks(include_artifacts=True)}
        assert stored == {task_id: counted(name) for task_id, name in self.done.items()}


@pytest.mark.measured
async def test_a_database_that_crashes_under_load_loses_and_doubles_nothing(launch, connect, cleanup, http, tmp_path):
    database = cleanup.enter_context(Postgres())
    replicas = [await launch(database.url, lease=3) for _ in range(2)]
    load = Load(connect(replicas[0].url, resume_timeout=60, retries=30))

    async def health_is(status):
        return {(await http.get(f"{each.url}/health")).status_code for each in replicas} == {status}

    for _ in range(2):
        await load.some_more()
        database.stop()
        await eventually(lambda: health_is(503))
        refused = await http.get(f"{replicas[1].url}/tasks")
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        await asyncio.to_thread(database.start)
        await eventually(lambda: health_is(200))
    await load.finish(connect(replicas[1].url))
    assert set(Counter((tmp_path / "starts").read_text().split()).values()) == {1}


@pytest.mark.slow
async def test_three_replicas_behind_a_proxy_outlast_a_rolling_restart_and_kill_9(
    launch, connect, cleanup, postgres, receiver
):
    def replica(port):
        return launch(postgres, "--allow-webhooks-to=127.0.0.1", port=port, retries=5, grace_period=0)

    ports = [free_port() for _ in range(3)]
    replicas = list(await asyncio.gather(*map(replica, ports)))
    client = connect(cleanup.enter_context(HAProxy(ports)).url, resume_timeout=60, retries=10)
    load = Load(client)
    for at, ending in (0, "terminate"), (1, "terminate"), (2, "terminate"), (0, "kill"):
        await load.some_more()
        getattr(replicas[at].popen, ending)()
        await asyncio.to_thread(replicas[at].wait)
        replicas[at] = await replica(ports[at])
    await load.finish(client)

    for _ in replicas:  # an uneven number of requests, so that each falls to another replica next time
        task_id = (await client.send("ask Tea:")).task.id
        webhook = await client.create_webhook(task_id, receiver.url)
        assert await client.list_webhooks(task_id) == [webhook]
        updates = client.subscribe(task_id)
        await anext(updates)
        await client.send("hold never", task_id=task_id, wait=False)
        await until(updates, lambda update: update.text)
        await client.cancel_task(task_id)
        assert (await collect(updates))[-1].reply.state is TaskState.CANCELED
        numbers = [int(post.headers["envoi-sequence"]) for post in await receiver.accepted_until(TaskState.CANCELED)]
        assert numbers == sorted(set(numbers))
