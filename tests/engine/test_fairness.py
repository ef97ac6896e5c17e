"""One caller, reader or webhook receiver must not use up what the others need."""

import asyncio
import contextvars
import socket
from urllib.parse import urlsplit

import pytest
from support import DictStore, Puppet, asker, collect, echo, eventually, message

import envoi
from envoi import TaskState
from envoi._engine.webhooks import delivery  # Its limit has no setting, and is too high to reach in a quick test.

AUTH = envoi.auth.Bearer({"a": "alice", "b": "bob", "c": "carol"})


async def accepted(client, texts):
    """The texts that were not refused."""
    outcomes = []
    for text in texts:
        outcomes += await asyncio.gather(client.send(text, wait=False), return_exceptions=True)
    assert {each.status_code for each in outcomes if isinstance(each, Exception)} <= {503}
    return [text for text, each in zip(texts, outcomes, strict=True) if not isinstance(each, Exception)]


async def test_a_flood_leaves_room_for_others_and_callers_are_served_in_turn(start, connect, store):
    puppet = Puppet()
    url = (await start(puppet.agent, store=store, auth=AUTH, max_running_turns=1, max_waiting_turns=4)).url
    alice, bob, carol = (connect(url, token=token, retries=0) for token in "abc")
    assert await accepted(alice, [f"a{number}" for number in range(9)]) == ["a0", "a1", "a2", "a3", "a4"]
    assert await accepted(bob, ["b1", "b2", "b3"]) + await accepted(carol, ["c1"]) == ["b1", "b2", "c1"]
    order = []
    for _ in range(8):
        order.append((await puppet.started.get()).text)
        puppet.finish()
    assert order == ["a0", "a1", "b1", "c1", "a2", "b2", "a3", "a4"]


async def test_a_tenant_does_not_make_a_caller_another(start, http):
    url = (await start(Puppet().agent, max_running_turns=1, max_waiting_turns=1)).url
    body = {"message": message(), "configuration": {"returnImmediately": True}}
    assert [(await http.post(f"{url}/{name}/message:send", json=body)).status_code for name in "abc"] == [200, 200, 503]


async def test_one_callers_streams_leave_room_for_another_callers(start, connect):
    url = (await start(asker, auth=AUTH, max_open_streams=2)).url
    alice, bob = (connect(url, token=token, retries=0) for token in "ab")
    streams = [alice.subscribe((await alice.send("Tea")).task.id) for _ in range(3)]
    streams.append(bob.subscribe((await bob.send("Tea")).task.id))
    outcomes = [(await asyncio.gather(anext(each), return_exceptions=True))[0] for each in streams]
    assert [type(each) for each in outcomes] == [envoi.Update, envoi.Update, envoi.HTTPError, envoi.Update]
    for each in streams:
        await each.aclose()


async def test_queued_turns_keep_their_order_across_a_restart(start, connect, durable):
    puppet = Puppet()
    first = await start(puppet.agent, store=durable, max_running_turns=1)
    await accepted(connect(first.url), "012345")
    await first.stop()
    await start(puppet.agent, store=durable, max_running_turns=1)
    for number in "012345":
        assert (await puppet.started.get()).text == number
        if number != "0":
            puppet.finish()


async def test_a_caller_who_waits_for_each_answer_is_never_refused(start, connect, shared):
    client = connect((await start(echo, store=shared, role="requests", max_waiting_turns=1)).url, retries=0)
    await start(echo, store=shared, role="turns")
    assert [(await client.send(text)).text for text in "abcdefgh"] == list("abcdefgh")


async def test_in_memory_a_stop_fails_the_queued_turns_too(start, connect):
    puppet = Puppet()
    server = await start(puppet.agent, max_running_turns=1)
    client = connect(server.url)
    streams = [client.stream(text) for text in "abc"]
    for each in streams:
        await anext(each)
    await server.stop()
    assert ["The server stopped" in (await collect(each))[-1].reply.text for each in streams] == [True] * 3
    assert puppet.started.qsize() == 1


async def test_a_queued_turn_in_the_only_process_keeps_its_requests_context(start, connect):
    name, go_on = contextvars.ContextVar("name"), asyncio.Event()

    @envoi.agent
    async def agent(ctx):
        await go_on.wait()
        return name.get()

    client, started = connect(await start(agent, max_running_turns=1)), []
    for text in "ab":
        name.set(text)
        started.append(await client.send(text, wait=False))
    go_on.set()
    assert [(await client.wait(each)).text for each in started] == ["a", "b"]


async def test_racing_requests_cannot_pass_the_webhook_limit(start, connect, store, closed_port):
    client = connect((await start(asker, store=store, max_webhooks_per_task=2, allow_webhooks_to="127.0.0.1")).url)
    url = f"http://127.0.0.1:{closed_port}"
    task_id = (await client.send("Tea")).task.id
    calls = [client.create_webhook(task_id, f"{url}/{number}") for number in range(12)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(each) for each in outcomes].count(envoi.InvalidParamsError) == 10
    with pytest.raises(envoi.InvalidParamsError, match="max_webhooks_per_task"):
        await client.send("green", task_id=task_id, webhook=url)
    assert len(await client.list_webhooks(task_id)) == 2
    assert (await client.get_task(task_id)).status.state is TaskState.INPUT_REQUIRED


@pytest.mark.measured
@pytest.mark.parametrize("timeout", [600, 0.2], ids=["silent", "timed out"])
async def test_dead_receivers_do_not_hold_up_a_healthy_one(start, connect, cleanup, monkeypatch, receiver, timeout):
    monkeypatch.setattr(delivery, "_ROUNDS_AT_ONCE", 32)
    dead = [cleanup.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
    client = connect((await start(echo, allow_webhooks_to="127.0.0.1", webhook_timeout=timeout)).url)
    for port in dead * 30:
        await client.send("hello", webhook=f"http://127.0.0.1:{port}/")
    await client.send("hello", webhook=receiver.url)
    await receiver.accepted_until(TaskState.COMPLETED)


async def test_nor_do_urls_that_hang_on_the_same_host(start, connect, receiver):
    receiver.answering.clear()
    server = await start(echo, allow_webhooks_to="127.0.0.1", webhook_timeout=600)
    client = connect(server.url)
    for path in [*["hang"] * 40, *map(str, range(20)), "healthy"]:
        await client.send("hello", webhook=f"{receiver.url}/{path}")
    while not (await receiver.posts.get()).target.endswith("healthy"):
        pass
    receiver.answering.set()
    await server.stop()  # Before the receiver, which would leak a connection that comes while it closes.


@pytest.mark.measured
async def test_a_dead_processs_task_goes_ahead_of_a_busy_survivors_backlog(launch, start, connect, shared):
    process = await launch(shared, retries=1)
    task_id = (await connect(process.url).send("hold go", wait=False)).task.id
    puppet = Puppet(name="durable", retries=1)
    client = connect((await start(puppet.agent, store=shared, max_running_turns=1, lease=1)).url)
    await client.send("first", wait=False)
    await puppet.started.get()
    process.kill()
    while True:  # Its one slot is never free for long.
        await client.send("next", wait=False)
        puppet.finish()
        if (await puppet.started.get()).task_id == task_id:
            break


async def test_suspects_that_wait_for_their_probation_keep_no_slot(launch, start, connect, files):
    process = await launch(files, retries=1)
    await accepted(connect(process.url), ["hold go"] * 3)
    process.kill()
    puppet = Puppet(name="durable", retries=1)
    client = connect((await start(puppet.agent, store=files, max_running_turns=3, lease=1000)).url)
    assert (await puppet.started.get()).attempt == 2
    await client.send("new", wait=False)
    assert (await puppet.started.get()).text == "new"


async def test_nor_does_a_queued_task_whose_record_cannot_be_had(start, connect):
    class Forgetful(DictStore):
        refused = None

        async def get(self, task_id):
            if task_id == self.refused:
                raise ValueError("cannot decrypt")
            return await super().get(task_id)

    puppet, store = Puppet(), Forgetful()
    client = connect((await start(puppet.agent, store=store, max_running_turns=1)).url)
    _, store.refused, _ = [(await client.send(text, wait=False)).task.id for text in "abc"]
    for text in "ac":
        assert (await puppet.started.get()).text == text
        puppet.finish()
    store.refused = None
    assert (await puppet.started.get()).text == "b"


@pytest.mark.slow
async def test_a_store_that_is_only_busy_is_given_its_time(start, connect):
    class OneConnection(DictStore):
        connection = asyncio.Lock()

        async def save(self, record):
            async with self.connection:
                await asyncio.sleep(0.2)
                await super().save(record)

    client = connect((await start(echo, store=OneConnection())).url, retries=0)
    assert {reply.text for reply in await asyncio.gather(*(client.send("hi") for _ in range(60)))} == {"hi"}


async def test_a_reader_that_stalls_keeps_its_task_only_for_a_while(start, connect):
    puppet = Puppet()
    client = connect(await start(puppet.agent, keep_finished=0.1, request_timeout=0.1))
    stalled = client.stream("go")
    await anext(stalled)
    puppet.finish(*["x" * 200_000] * 10)

    async def is_gone():
        return not await collect(client.list_tasks())

    await eventually(is_gone)
    with pytest.raises(envoi.A2AError, match="fell behind"):
        await collect(stalled)


@pytest.mark.slow
async def test_callers_who_stop_reading_are_cut_off_once_they_keep_too_much_in_memory(start, connect, cleanup):
    size, url = 30_000_000, (await start(envoi.agent(lambda ctx: "x" * size))).url
    request = f"GET /tasks/{(await connect(url).send('go')).task.id} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close"
    readers = []
    for _ in range(5):
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        cleanup.callback(writer.close)
        writer.write(f"{request}\r\n\r\n".encode())
        readers.append(reader)
    await asyncio.sleep(6)  # This is the stall under test.
    answers = await asyncio.gather(*(reader.read() for reader in readers), return_exceptions=True)
    assert sum(isinstance(each, bytes) and len(each) > size for each in answers) == 2
