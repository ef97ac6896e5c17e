import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from processes import run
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


async def test_a_conversation_is_saved_and_restored(start, connect):
    url = (await start(asker)).url
    chat = connect(url).conversation()
    await chat.send("Tea", wait=False)
    saved = json.loads(json.dumps(chat.save()))
    await connect(url).wait(saved["task_id"])

    restored = connect(url).conversation(**saved)
    assert (await restored.send("green")).text == "Tea: green"
    assert restored.save() == {"context_id": chat.context_id, "task_id": ""}
    outdated = await connect(url).conversation(**saved).send("Coffee")
    assert (outdated.text, outdated.task.context_id) == ("Which one?", chat.context_id)


async def test_a_wait_can_go_on_through_a_question(start, connect):
    server = await start(asker)
    client = connect(server.url)
    asked = await client.send("Tea")
    waiting = asyncio.create_task(client.wait(asked, until=envoi.TaskState.COMPLETED, poll_interval=0.01))
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    await server.resume(asked.task.id, "green")
    assert (await waiting).text == "Tea: green"


async def test_listeners_hear_every_event(start, connect, dialect):
    heard, also = [], []

    async def slowly(update):
        await asyncio.sleep(0)
        also.append(update)

    client = connect((await start(asker, grpc=True)).url, listeners=[heard.append, slowly], **dialect.options)
    chat = client.conversation()
    await chat.send("Tea")
    updates = await collect(chat.stream("green"))
    assert (heard[0].text, heard[1:], also) == ("Which one?", updates, heard)


def test_the_sync_client_does_the_same_without_await():
    assert {name for name in dir(envoi.Client) if name[0] != "_"} <= set(dir(envoi.SyncClient))
    with envoi.SyncClient(asker) as client:
        chat = client.conversation()
        assert chat.send("Tea").text == "Which one?"
        assert shown(client.conversation(**chat.save()).stream("green")) == "Tea: green"
        with ThreadPoolExecutor(4) as pool:
            waiting = list(pool.map(client.send, "abcd"))
        assert len(list(client.list_tasks(page_size=2))) == 5
        left_early = client.subscribe(waiting[0].task.id)
        assert next(left_early).text == "Which one?"
        with pytest.raises(envoi.TaskNotFoundError):
            client.get_task("missing")
    left_early.close()
    assert "envoi-client" not in [thread.name for thread in threading.enumerate()]
    with pytest.raises(RuntimeError, match="closed"):
        client.send("late")


async def test_the_sync_client_works_where_a_loop_is_running_as_in_a_notebook():
    with envoi.SyncClient(echo) as client:
        assert client.send("hi").text == "hi"


def test_a_script_that_leaves_a_stream_open_or_exits_from_a_listener_still_ends():
    script = (
        "import envoi, sys\n"
        "agent = envoi.agent(lambda ctx: 'hi')\n"
        "updates = envoi.SyncClient(agent).stream('go'); next(updates)\n"
        "envoi.SyncClient(agent, listeners=[lambda update: sys.exit(7)]).send('go')"
    )
    assert run(sys.executable, "-c", script).returncode == 7


async def test_a_send_can_return_once_its_task_is_working(connect):
    assert (await connect(Puppet().agent).send("go", until=envoi.TaskState.WORKING)).state is envoi.TaskState.WORKING
