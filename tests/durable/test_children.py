"""`ctx.call`."""

import asyncio

import pytest
from support import collect, eventually

import envoi
from envoi import TaskState
from envoi._client.remote import children  # Only to shorten the time for which a child is followed live.
from envoi.auth import ApiKey, Bearer


@pytest.fixture(autouse=True)
def pause_at_once(monkeypatch):
    monkeypatch.setattr(children, "_LIVE_SECONDS", 0.02)
    monkeypatch.setattr(children, "_FOREIGN_LIVE_SECONDS", 0.02)


class Child:
    """It waits for its gate if it is told to hold."""

    def __init__(self, name):
        self.started, self.canceled, self.gate = asyncio.Queue(), asyncio.Queue(), asyncio.Event()

        @envoi.agent(name=name, retries=1)
        async def child(ctx):
            self.started.put_nowait(ctx)
            if ctx.text == "ask":
                yield "Let me see. "
                yield await ctx.ask("Which one?")
            elif ctx.text == "fail":
                yield envoi.TaskStatus.failed("No")
            else:
                await (self.gate.wait() if ctx.text == "hold" else asyncio.sleep(0))
                yield ctx.text.upper()
                yield {"caller": ctx.caller.id, "tenant": ctx.tenant, "metadata": ctx.metadata}

        child.on_cancel(lambda ctx: self.loop.call_soon_threadsafe(self.canceled.put_nowait, ctx.task_id))
        self.agent, self.loop = child, asyncio.get_running_loop()


@pytest.fixture(params=["local", "remote"])
async def child(request, start):
    child = Child(request.node.name)
    child.target = child.agent if request.param == "local" else envoi.RemoteAgent((await start(child.agent)).url)
    return child


async def test_a_replay_gets_the_same_reply_and_a_childs_question_can_be_passed_on(start, connect, child, store):
    replies = []

    @envoi.agent
    async def parent(ctx):
        done, failed = await asyncio.gather(
            ctx.call(child.target, "a", metadata={"m": 1}), ctx.call(child.target, "fail")
        )
        asked = await ctx.call(child.target, "ask")
        replies.append(
            [(each.state, each.text, each.data, each.schema, each.task.id) for each in (done, failed, asked)]
        )
        answer = await ctx.ask(asked.message.text)
        return (await ctx.call(child.target, answer, task_id=asked.task.id)).text

    chat = connect(await start(parent, store=store)).conversation()
    assert (await chat.send("go")).text == "Which one?"
    assert (await chat.send("green")).text == "green"
    assert replies[1] == replies[0]
    assert [each[:4] for each in replies[0]] == [
        (TaskState.COMPLETED, "A", {"caller": "", "tenant": "", "metadata": {"m": 1}}, None),
        (TaskState.FAILED, "No", None, None),
        (TaskState.INPUT_REQUIRED, "Let me see. ", None, {"type": "string"}),
    ]
    assert (len({child.started.get_nowait().task_id for _ in range(4)}), child.canceled.empty()) == (3, True)


async def test_a_parent_holds_no_slot_and_rejoins_its_child_after_a_restart(start, connect, child, durable):
    @envoi.agent
    async def parent(ctx):
        return (await ctx.call(child.target, ctx.text)).text

    first = await start(parent, store=durable, max_running_turns=1)
    reply = await connect(first).send("hold", wait=False)
    child_id = (await child.started.get()).task_id
    if isinstance(child.target, envoi.RemoteAgent):  # One in this process has only one slot too.
        assert (await connect(first).send("other")).text == "OTHER"
        await child.started.get()
    await first.stop()
    child.gate.set()
    assert (await connect(await start(parent, store=durable)).wait(reply)).text == "HOLD"
    assert {child.started.get_nowait().task_id for _ in range(child.started.qsize())} <= {child_id}


@pytest.mark.parametrize("ending", ["cancel", "cancel elsewhere", "return", "raise"])
async def test_unfinished_children_are_canceled_with_their_parent(start, connect, child, sqlite, ending):
    @envoi.agent
    async def parent(ctx):
        await ctx.call(child.target, "done")
        await ctx.call(child.target, "ask")
        held = asyncio.ensure_future(ctx.call(child.target, "hold"))
        await ctx.wait_for("end")
        held.cancel()
        if ending == "raise":
            raise ValueError

    server = await start(parent, store=sqlite)
    task_id = (await connect(server).send("go", wait=False)).task.id
    _, *unfinished = [(await child.started.get()).task_id for _ in range(3)]
    if ending == "cancel elsewhere":
        await server.stop()
        server = await start(parent, store=sqlite)
    await (connect(server).cancel_task(task_id) if "cancel" in ending else server.signal(task_id, "end"))
    assert {await child.canceled.get() for _ in range(2)} == set(unfinished)


@pytest.mark.parametrize("seconds", [0.01, 0.4])
async def test_a_timeout_cancels_the_child(start, connect, child, seconds):
    @envoi.agent
    async def parent(ctx):
        await ctx.call(child.target, "warm")
        try:
            await ctx.call(child.target, "hold", name="slow", timeout=seconds)
        except TimeoutError as error:
            await ctx.ask(str(error))

    assert (await connect(await start(parent)).send("go")).text == "ctx.call('slow') had no reply in time"
    await child.started.get()
    if seconds > 0.1:  # Otherwise the message may never have been sent.
        assert await child.canceled.get() == (await child.started.get()).task_id


async def test_a_call_that_the_handler_cancels_has_its_child_canceled_at_once(start, connect, child):
    @envoi.agent
    async def parent(ctx):
        held = asyncio.ensure_future(ctx.call(child.target, "hold"))
        await ctx.wait_for("enough")
        held.cancel()
        await ctx.ask("Anything else?")

    server = await start(parent)
    task_id = (await connect(server).send("go", wait=False)).task.id
    child_id = (await child.started.get()).task_id
    await server.signal(task_id, "enough")
    assert await child.canceled.get() == child_id


async def test_a_child_in_this_process_takes_signals_and_goes_on_after_a_restart(start, connect, durable):
    ids, has_finished = asyncio.Queue(), asyncio.Event()

    @envoi.agent(name=f"helper on {durable}", retries=1)  # A stop may come before it has paused.
    async def helper(ctx):
        await ctx.step("tell", ids.put_nowait, ctx.task_id)
        value = await ctx.wait_for("go")
        await ctx.sleep(0.3)
        has_finished.set()
        return value

    @envoi.agent
    async def parent(ctx):
        answer, reply = await asyncio.gather(ctx.ask("Well?"), ctx.call(helper, "hi"))
        return answer + reply.text

    first = await start(parent, store=durable)
    task_id = (await connect(first).send("go")).task.id
    await first.stop()
    second = await start(parent, store=durable)
    await second.signal(await ids.get(), "go", "b")
    with pytest.raises(envoi.TaskNotFoundError):
        await second.signal("unknown", "go")
    await second.stop()
    third = await start(parent, store=durable)
    await has_finished.wait()
    assert (await connect(third).send("a", task_id=task_id)).text == "ab"


async def test_what_a_function_for_credentials_raises_is_recorded(start, served):
    tokens = iter([])
    remote = envoi.RemoteAgent((await start(Child("guarded").agent)).url, token=lambda ctx: tokens.pop())

    async def handler(ctx):
        with pytest.raises(envoi.StepError, match="AttributeError"):
            await ctx.call(remote, "pay")
        await ctx.sleep(1)

    server = await served(handler)
    await server.send("go")
    tokens = ["valid"] * 9
    assert (await server.advance(1)).state is TaskState.COMPLETED


async def test_an_error_keeps_its_class_and_is_not_the_callers(served, closed_port):
    remote, seen = envoi.RemoteAgent(f"http://127.0.0.1:{closed_port}"), []

    async def handler(ctx):
        try:
            await ctx.call(remote, "hi", retries=0)
        except envoi.TransportError as error:
            seen.append((type(error), error.message))
            await ctx.sleep(1)
            raise

    server = await served(handler)
    await server.send("go")
    assert (await server.advance(1)).text.startswith("The agent failed.")
    assert seen[0] == seen[1]


@pytest.mark.parametrize("version", ["0.3", "0.1"])
async def test_a_child_may_speak_an_older_version(start, connect, version):
    child = Child("older")
    remote = envoi.RemoteAgent((await start(child.agent)).url, version=version)

    @envoi.agent
    async def parent(ctx):
        asked = await ctx.call(remote, "ask")
        yield (await ctx.call(remote, "green ", task_id=asked.task.id)).text
        asyncio.get_running_loop().call_later(0.1, child.gate.set)
        yield (await ctx.call(remote, "hold")).text

    assert (await connect(await start(parent)).send("go")).text == "green HOLD"


async def test_a_child_may_answer_with_a_bare_message(served):
    @envoi.agent(direct_replies=True)
    async def curt(ctx):
        return envoi.Message(parts=[envoi.Part(text="No")])

    async def handler(ctx):
        reply = await ctx.call(curt, "Well?")
        await ctx.sleep(1)
        return f"{reply.task} {reply.text}"

    server = await served(handler)
    await server.send("go")
    assert (await server.advance(1)).text == "None No"


async def test_an_agent_may_call_itself_but_not_two_of_one_name(served):
    @envoi.agent
    async def countdown(ctx):
        await ctx.sleep(1)
        if ctx.text == "twin":
            await ctx.call(countdown, "0")
            await ctx.call(envoi.agent(name="countdown")(print), "hi")
        return ctx.text + ((await ctx.call(countdown, str(int(ctx.text) - 1))).text if int(ctx.text) else "")

    server = await served(countdown)
    await server.send("3")
    assert (await server.advance(4)).text == "3210"
    await server.send("twin")
    assert "two agents with the name 'countdown'" in (await server.advance(2)).text


async def test_a_child_in_this_process_works_for_the_parents_caller_and_is_hidden_from_it(start, connect, http):
    child = Child("helper")

    @envoi.agent
    async def parent(ctx):
        return (await ctx.call(child.agent, "hi")).data

    server = await start(parent, auth=Bearer({"s3cret": "ada"}))

    def for_a_tenant(call):
        if call.request is not None:
            call.request.tenant = "acme"

    client = connect(server.url, token="s3cret", interceptors=[for_a_tenant])
    assert (await client.send("go")).data == {"caller": "ada", "tenant": "acme", "metadata": {}}
    assert len(await collect(client.list_tasks())) == 1


async def key_of(ctx):
    return f"key-of-{ctx.caller.id}"


@pytest.mark.parametrize(
    "credentials",
    [{"token": key_of}, {"api_key": key_of}, {"headers": lambda ctx: {"X-API-Key": f"key-of-{ctx.caller.id}"}}],
    ids=lambda each: next(iter(each)),
)
async def test_credentials_may_be_a_function_of_the_context(start, connect, credentials):
    child, keys = Child("guarded"), {"key-of-ada": "Ada", "key-of-bob": "Bob"}
    guarded = await start(child.agent, auth=[ApiKey(keys), Bearer(keys)])
    remote = envoi.RemoteAgent(guarded.url, **credentials)

    @envoi.agent
    async def parent(ctx):
        yield (await ctx.call(remote, ctx.text)).data["caller"]
        await remote.delegate(ctx, "hi")

    server = await start(parent, auth=Bearer({"ada": "ada", "bob": "bob"}))
    clients = [connect(server.url, token=name) for name in ("ada", "bob")]
    replies = await asyncio.gather(*(client.send("hi") for client in clients * 3))
    assert [(each.text, each.data["caller"]) for each in replies] == [("Ada\nHI", "Ada"), ("Bob\nHI", "Bob")] * 3

    task_id = (await clients[1].send("hold", wait=False)).task.id
    await eventually(lambda: collect(connect(guarded.url, token="key-of-bob").list_tasks(state=TaskState.WORKING)))
    await clients[1].cancel_task(task_id)
    assert await child.canceled.get()


async def test_a_token_function_without_an_argument_is_still_called_so(start, connect):
    guarded = await start(Child("guarded").agent, auth=Bearer({"s3cret": "gateway"}))
    gateway = envoi.RemoteAgent(guarded.url, token=lambda prefix="s3": f"{prefix}cret")
    assert (await connect(gateway).send("hi")).data["caller"] == "gateway"
