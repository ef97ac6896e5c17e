import asyncio
import dataclasses
import sys
import threading

import msgspec
import pydantic
import pytest
from support import asker, collect, echo, executor, outline

import envoi
from envoi import Artifact, Message, Part, TaskState, TaskStatus


async def test_every_kind_of_function_completes_its_task(serve):
    threads = set()

    def plain(ctx):
        threads.add(threading.current_thread())
        return "Teapot"

    def plain_generator(ctx):
        threads.add(threading.current_thread())
        yield "Tea"
        return "pot"

    async def coroutine(ctx):
        return "Teapot"

    async def generator(ctx):
        yield "Tea"
        yield ""
        yield None
        yield "pot"

    async def delegating(ctx):
        return generator(ctx)

    for handler in plain, plain_generator, coroutine, generator, delegating, lambda ctx: coroutine(ctx):
        client = await serve(envoi.agent(handler))
        reply = await client.send("go")
        assert (reply.state, reply.text) == (TaskState.COMPLETED, "Teapot")
        await client.server.stop()
    assert len(threads) == 2
    assert threading.current_thread() not in threads


async def test_an_executor_that_says_nothing_completes(serve):
    async def silent(ctx, updater):
        pass

    reply = await (await serve(executor(silent))).send("go")
    assert (reply.state, reply.text, reply.task.artifacts) == (TaskState.COMPLETED, "", [])


async def test_objects_become_artifacts(serve):
    @dataclasses.dataclass
    class Point:
        x: int

    class Struct(msgspec.Struct):
        y: int

    class Model(pydantic.BaseModel):
        z: int

    @envoi.agent
    async def many(ctx):
        for item in {"a": Model(z=0)}, [1, 2], Point(1), Struct(2), Model(z=3), Part(data=4):
            yield item
        yield [Part(raw=b"\x00\xff", filename="a.bin"), Part(url="https://example.com/b.png")]
        yield Artifact(artifact_id="mine", name="findings", parts=[Part(data={"risks": 3})])

    client = await serve(many)
    reply = await client.send("go")
    artifacts = reply.task.artifacts
    assert [each.parts[0].data for each in artifacts[:6]] == [{"a": {"z": 0}}, [1, 2], {"x": 1}, {"y": 2}, {"z": 3}, 4]
    assert [part.raw or part.url for part in reply.files] == [b"\x00\xff", "https://example.com/b.png"]
    assert (artifacts[-1].name, reply.data) == ("findings", {"risks": 3})
    assert (await client.onlooker.get_task(reply.task.id)).artifacts[-1].artifact_id == "mine"
    assert len({each.artifact_id for each in artifacts}) == 8


async def test_an_exception_fails_the_task_and_stays_in_the_log(serve, caplog):
    failures = {
        "error": RuntimeError("the password is hunter2"),
        "exit": SystemExit("hunter2"),
        "cancelled": asyncio.CancelledError("hunter2"),
    }

    @envoi.agent
    async def broken(ctx):
        yield "so far"
        raise failures[ctx.text]

    client = await serve(broken)
    for kind in failures:
        caplog.clear()
        reply = await client.send(kind)
        assert (reply.state, reply.text) == (TaskState.FAILED, "so far")
        assert "hunter2" not in reply.task.to_json()
        assert reply.message.metadata["reference"] in reply.message.text
        assert reply.message.metadata["reference"] in caplog.text
        assert "Traceback" in caplog.text
        assert "hunter2" in caplog.text
        with pytest.raises(envoi.TaskFailedError, match="ended as failed"):
            reply.raise_for_state()


async def test_a_plain_handler_cannot_hang_its_task_by_what_it_raises(serve):
    @envoi.agent
    def broken(ctx):
        return sys.exit(3) if ctx.text == "exit" else next(iter([]))

    client = await serve(broken)
    assert [(await client.send(text)).state for text in ("exit", "stop")] == [TaskState.FAILED] * 2


async def test_a_protocol_error_is_meant_for_the_caller(serve):
    @envoi.agent
    async def picky(ctx):
        if ctx.text == "own code":
            raise envoi.A2AError("Out of credit", code=-32050)
        raise envoi.InvalidParamsError("No such city", {"city": "Atlantis"})

    client = await serve(picky)
    with pytest.raises(envoi.InvalidParamsError) as raised:
        await client.send("go")
    assert (raised.value.code, raised.value.message) == (-32602, "No such city")
    assert raised.value.details == {"city": "Atlantis"}

    reply = (await collect(client.stream("go")))[-1].reply
    assert (reply.state, reply.text) == (TaskState.FAILED, "No such city")
    assert reply.message.metadata == {"error": "INVALID_PARAMS", "code": -32602, "details": {"city": "Atlantis"}}

    with pytest.raises(envoi.A2AError, match="Out of credit") as raised:
        await client.send("own code")
    assert (raised.value.code, raised.value.details) == (-32050, None)


async def test_an_error_from_a_client_is_an_ordinary_exception(serve, caplog):
    @envoi.agent
    async def delegating(ctx):
        async with envoi.Client(echo) as inner:
            await inner.get_task("secret-id")

    reply = await (await serve(delegating)).send("go")
    assert reply.state is TaskState.FAILED
    assert "secret-id" not in reply.task.to_json()
    assert "secret-id" in caplog.text


async def test_unusable_output_fails_the_task_and_the_log_says_why(serve, caplog):
    loop = []
    loop.append(loop)
    cases = [
        (42, "Yield a str (text); a dict"),
        (b"bytes", "Part(raw=...)"),
        (envoi.Task(id="t", status=TaskStatus()), "object of type Task"),
        ({"when": object()}, "object of type object"),
        ({"score": float("nan")}, "['score'] is nan"),
        (loop, "contains itself"),
        ("half a pair: \ud800", "surrogates"),
        (Artifact(), "at least one part"),
        (Message(), "at least one part"),
        (Artifact(parts=["text"]), "$.parts[0]"),
        (TaskStatus(state=TaskState.SUBMITTED), "cannot set the state submitted"),
    ]

    @envoi.agent
    async def careless(ctx):
        yield cases[int(ctx.text)][0]

    client = await serve(careless)
    for number, (_, explanation) in enumerate(cases):
        caplog.clear()
        reply = await client.send(str(number))
        assert reply.state is TaskState.FAILED
        assert explanation in caplog.text
        assert await client.get_task(reply.task.id) == reply.task


async def test_endless_output_ends_at_the_limit(serve):
    @envoi.agent
    async def endless(ctx):
        while True:
            yield "x" * 1000

    reply = (await collect((await serve(endless, max_output_bytes=50_000)).stream("go")))[-1].reply
    assert reply.state is TaskState.FAILED
    assert "max_output_bytes" in reply.message.text
    assert 40_000 < len(reply.text) <= 50_000


async def test_a_final_status_closes_the_generator(serve, dialect):
    closed, went_on = asyncio.Event(), []

    @envoi.agent
    async def rejecting(ctx):
        try:
            yield TaskStatus.rejected("Not my field")
            went_on.append(True)
        finally:
            closed.set()

    reply = await (await serve(rejecting)).send("go")
    await closed.wait()
    assert (reply.state, reply.text, went_on) == (dialect.shows(TaskState.REJECTED), "Not my field", [])


async def test_an_update_after_the_end_raises_and_changes_nothing(serve, dialect):
    errors = asyncio.Queue()

    async def chatty(ctx, updater):
        await getattr(updater, ctx.text)("the end")
        for late in updater.start_work(), updater.add_artifact("more"), updater.fail(), ctx.checkpoint():
            try:
                await late
            except RuntimeError as error:
                errors.put_nowait(str(error))

    client = await serve(executor(chatty))
    endings = {
        "complete": TaskState.COMPLETED,
        "reply": TaskState.COMPLETED,
        "fail": TaskState.FAILED,
        "reject": TaskState.REJECTED,
        "cancel": TaskState.CANCELED,
        "requires_input": TaskState.INPUT_REQUIRED,
        "requires_auth": TaskState.AUTH_REQUIRED,
    }
    for method, state in endings.items():
        reply = await client.send(method)
        for _ in range(4):
            assert "This turn ended" in await errors.get()
        assert (reply.state, reply.text, reply.task.artifacts) == (dialect.shows(state), "the end", [])
        assert await client.get_task(reply.task.id) == reply.task


async def test_history_is_the_dialogue_in_order(serve):
    async def talker(ctx, updater):
        await updater.start_work("thinking")
        await (updater.requires_input("Which one?") if len(ctx.task.history) == 1 else updater.reply("Done"))

    client = await serve(executor(talker))
    chat = client.conversation()
    await chat.send("Book a flight")
    task = (await chat.send("The early one")).task
    assert [(each.role.name, each.text) for each in task.history] == [
        ("USER", "Book a flight"),
        ("AGENT", "Which one?"),
        ("USER", "The early one"),
        ("AGENT", "Done"),
    ]
    whole = await client.onlooker.get_task(task.id)
    assert {(each.task_id, each.context_id) for each in whole.history} == {(whole.id, task.context_id)}
    assert len({each.message_id for each in whole.history}) == 4
    for length, expected in (0, []), (1, task.history[-1:]), (9, task.history):
        assert (await client.get_task(task.id, history_length=length)).history == expected
    assert (await client.send("Another", history_length=0)).task.history == []


@pytest.mark.needs("ids of the server's")
async def test_a_finished_task_takes_nothing_more(serve):
    client = await serve(asker)
    chat = client.conversation()
    await chat.send("Tea")
    task = (await chat.send("green")).task
    with pytest.raises(envoi.UnsupportedOperationError, match="is completed and takes no more messages"):
        await client.send("more", task_id=task.id)
    with pytest.raises(envoi.TaskNotCancelableError, match="already completed"):
        await client.cancel_task(task.id)
    with pytest.raises(envoi.UnsupportedOperationError, match="is completed"):
        await collect(client.subscribe(task.id))
    assert await client.get_task(task.id) == task


async def test_a_reply_completes_the_task(serve):
    @envoi.agent
    async def replying(ctx):
        return Message(parts=[Part(text="Hi")])

    client = await serve(replying)
    reply = await client.send("go")
    assert (reply.state, reply.text, reply.task.status.message.text) == (TaskState.COMPLETED, "Hi", "Hi")
    updates = await collect(client.stream("go"))
    assert outline(updates) == ["task", "working", "completed"]
    assert [update.text for update in updates] == ["", "", "Hi"]


@pytest.mark.needs("bare messages")
async def test_a_direct_reply_leaves_no_task_however_long_it_takes(serve):
    thinking, go_on = asyncio.Event(), asyncio.Event()

    @envoi.agent(direct_replies=True)
    async def direct(ctx):
        thinking.set()
        await go_on.wait()
        if ctx.text == "work":
            yield TaskStatus.working()
        yield Message(parts=[Part(text="Hi")])

    client = await serve(direct)
    streaming = asyncio.create_task(collect(client.stream("go")))
    await thinking.wait()
    assert await collect(client.onlooker.list_tasks()) == []
    go_on.set()
    (update,) = await streaming
    assert (update.text, update.task, update.event.role, update.event.task_id) == ("Hi", None, envoi.Role.AGENT, "")
    reply = await client.send("go", context_id="ours")
    assert (reply.text, reply.task, reply.message.context_id) == ("Hi", None, "ours")
    assert await collect(client.onlooker.list_tasks()) == []

    assert outline(await collect(client.stream("work"))) == ["task", "working", "completed"]
    assert (await client.send("work")).task.status.message.text == "Hi"
    started = await client.send("go", wait=False)
    assert started.state is TaskState.SUBMITTED
    assert (await client.wait(started)).task.status.message.text == "Hi"
