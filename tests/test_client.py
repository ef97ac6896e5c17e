import asyncio

import pytest
from support import Puppet, asker, collect, echo, executor, outline, shown

import envoi


async def test_an_agent_is_called_in_process_and_streams_live(binding):
    puppet = Puppet()
    async with envoi.Client(puppet.agent, binding=binding) as client:
        updates = client.stream("go")
        puppet.play("Tea")
        assert outline([await anext(updates) for _ in range(3)]) == ["task", "working", "[Tea]"]
        puppet.finish("pot")
        assert (await collect(updates))[-1].reply.text == "Teapot"


async def test_a_client_starts_from_a_card_or_its_url(start, connect):
    url = (await start(echo)).url
    card = await connect(f"{url}/.well-known/agent.json").card()
    assert (await connect(card).send("hi")).text == "hi"


async def test_text_files_and_data_are_sent_together(connect, tmp_path):
    @envoi.agent
    async def counting(ctx):
        return {"text": ctx.text, "data": ctx.data, "files": [[part.filename, len(part.raw)] for part in ctx.files]}

    (tmp_path / "a.txt").write_text("four")
    client = connect(counting)
    reply = await client.send("look", tmp_path / "a.txt", {"n": 1})
    assert reply.data == {"text": "look", "data": {"n": 1}, "files": [["a.txt", 4]]}
    for mistake, complaint in ([], "nothing to send"), ([b"raw"], r"Part\(raw"), ([{"n": float("inf")}], "inf"):
        with pytest.raises((TypeError, ValueError), match=complaint):
            await client.send(*mistake)
    with pytest.raises(TypeError, match="'taskid'"):
        await client.send("hi", taskid="x")


async def test_a_timeout_names_the_task_even_while_keep_alives_flow(start, connect):
    puppet = Puppet()
    client = connect((await start(puppet.agent, keep_alive=0.01)).url)
    started = await client.send("go", wait=False)
    for call in collect(client.subscribe(started.task.id, timeout=0.3)), client.wait(started, timeout=0.3):
        with pytest.raises(envoi.RequestTimeoutError, match=started.task.id) as raised:
            await call
        assert (raised.value.code, raised.value.details) == (-32101, {"taskId": started.task.id})


async def test_a_conversation_notices_a_question_that_it_did_not_wait_for(connect):
    client = connect(asker)
    chat = client.conversation()
    await client.wait(await chat.send("Tea", wait=False))
    assert (await chat.send("green")).text == "Tea: green"


async def test_a_conversation_goes_on_after_its_task_was_canceled(connect):
    client = connect(asker)
    chat = client.conversation()
    await client.cancel_task((await chat.send("Tea")).task.id)
    with pytest.raises(envoi.UnsupportedOperationError, match="is canceled"):
        await chat.send("green")
    assert (await chat.send("Coffee")).text == "Which one?"


async def test_a_conversation_goes_on_after_an_answer_that_failed_its_task(connect):
    @envoi.agent
    async def picky(ctx):
        if ctx.text == "wrong":
            raise envoi.InvalidParamsError("Not that")
        return envoi.TaskStatus.input_required(f"Message {len(ctx.task.history)}")

    chat = connect(picky).conversation()
    await chat.send("first")
    with pytest.raises(envoi.InvalidParamsError):
        await chat.send("wrong")
    assert (await chat.send("afresh")).text == "Message 1"
    with pytest.raises(ValueError, match="nothing to send"):
        await chat.send()
    assert (await chat.send("the question still stands")).text == "Message 3"


async def test_an_artifact_that_grows_over_two_turns_reads_the_same_sent_or_streamed(connect):
    async def growing(ctx, updater):
        await updater.add_artifact(ctx.text, artifact_id="log", append=True)
        await updater.requires_input()

    chat = connect(executor(growing)).conversation()
    await chat.send("one")
    assert (await chat.send("two")).text == "two"
    updates = await collect(chat.stream("three"))
    assert (shown(updates), updates[-1].task.artifacts[0].text) == ("three", "onetwothree")
    assert updates[0].event.artifacts[0].text == "onetwo"


async def test_options_are_taken_as_they_are_meant(connect):
    @envoi.agent
    async def telling(ctx):
        return [ctx.extensions.requested, ctx.configuration.accepted_output_modes]

    client = connect(telling, extensions="urn:a")
    reply = await client.send("hi", extensions="urn:b", accepted_output_modes="text/plain", webhook=None, headers=None)
    assert reply.data == (await client.wait(reply.task)).data == [["urn:a", "urn:b"], ["text/plain"]]
    with pytest.raises(ValueError, match="must not be empty"):
        await client.send("hi", idempotency_key="")
    with pytest.raises(TypeError, match="'webhook'"):
        await client.get_task(reply.task.id, webhook="https://hooks.test")


async def test_in_process_a_server_is_reached_whatever_address_it_publishes(connect, cleanup):
    server = envoi.Server(echo, public_url="https://proxy.test/agents/echo", base_path="/a2a")
    cleanup.push_async_callback(server.stop)
    assert (await connect(server).send("hi")).text == "hi"


@pytest.fixture
def canned(cleanup, connect):
    """A client of a peer that answers every request with the same bytes."""

    async def canned(status, content_type, body, **options):
        async def answer(reader, writer):
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.lower().split(b"content-length: ")[1].split()[0]))
            writer.write(
                f"HTTP/1.1 {status} X\r\ncontent-type: {content_type}\r\nconnection: close\r\n\r\n{body}".encode()
            )
            writer.close()

        server = await cleanup.enter_async_context(await asyncio.start_server(answer, "127.0.0.1", 0))
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/?key=hunter2"
        interface = envoi.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
        return connect(envoi.AgentCard(supported_interfaces=[interface]), **options)

    return canned


@pytest.mark.parametrize(
    ("status", "body", "error", "code", "said"),
    [
        (502, "<h1>Bad gateway</h1>", envoi.HTTPError, -32102, "HTTP 502 .*Bad gateway"),
        (200, "<html>", envoi.InvalidResponseError, -32106, "It begins '<html>'"),
        (200, '{"result": {}}', envoi.InvalidResponseError, -32106, "neither a task nor a message"),
        (200, '{"result": {"task": {"id": 5}}}', envoi.InvalidResponseError, -32106, r"task\.id"),
        (200, "[" * 5000, envoi.InvalidResponseError, -32106, "nests"),
        (200, " " * 20_000, envoi.InvalidResponseError, -32106, "max_reply_bytes"),
        (400, '{"error": {"code": -32001, "message": "gone"}}', envoi.TaskNotFoundError, -32001, "gone"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_each_failure_has_its_own_class(canned, status, body, error, code, said):
    client = await canned(status, "application/json", body, max_reply_bytes=10_000)
    with pytest.raises(error, match=said) as raised:
        await client.send("hi")
    assert (type(raised.value), raised.value.code, getattr(raised.value, "status_code", status)) == (
        error,
        code,
        status,
    )
    assert "hunter2" not in str(raised.value)


async def test_a_stream_that_stops_early_is_not_taken_for_success(canned):
    event = 'data: {"result": {"task": {"id": "t1", "status": {"state": "TASK_STATE_WORKING"}}}}\n\n'
    client = await canned(200, "text/event-stream", event)
    with pytest.raises(envoi.TransportError, match="ended before task t1 did"):
        await collect(client.stream("hi"))
