"""RemoteAgent, as a gateway and as a delegate."""

import asyncio
import itertools

import pytest
from proxy import Proxy
from support import Puppet, asker, collect, echo, eventually, shown, until

import envoi
from envoi import Part, RemoteAgent, TaskState, TaskStatus


def delegating(url, **options):
    remote = RemoteAgent(url)

    @envoi.agent(**options)
    async def front(ctx):
        await remote.delegate(ctx)

    return front


@pytest.fixture
def chain(start, connect):
    """A handler that delegates to a gateway, which stands for the given agent."""

    async def chain(last, **options):
        gateway = RemoteAgent((await start(last, grpc=True)).url, **options)
        return connect((await start(delegating((await start(gateway)).url))).url)

    return chain


async def test_a_chain_of_three_passes_a_question_up_the_answer_down_and_output_back(chain, dialect):
    puppet = Puppet()
    chat = (await chain(puppet.agent, **dialect.options)).conversation()
    puppet.play("Hm. ", TaskStatus.input_required("Which one?"))
    asked = await chat.send("Tea", Part(raw=b"\xff"), metadata={"m": 1})
    assert (asked.state, asked.text, asked.message.text) == (TaskState.INPUT_REQUIRED, "Hm. ", "Which one?")
    first = await puppet.started.get()
    assert (first.text, first.files[0].raw, first.metadata) == ("Tea", b"\xff", {"m": 1})

    updates = chat.stream("green")
    puppet.play(TaskStatus.working("Brewing"), "Green ")
    seen = await until(updates, lambda update: update.text)
    assert seen[-1].task.status.message.text == "Brewing"
    puppet.finish("tea", {"cups": 2})
    seen += await collect(updates)
    assert (shown(seen), seen[-1].reply.data, seen[-1].reply.state) == ("Green tea", {"cups": 2}, TaskState.COMPLETED)
    second = await puppet.started.get()
    assert (second.task_id, second.text) == (first.task_id, "green")

    puppet.finish()
    await chat.send("More")
    third = await puppet.started.get()
    assert (third.task_id != first.task_id, third.context_id) == (True, first.context_id)


@pytest.mark.parametrize("script", [["Working"], [TaskStatus.input_required("Which?")]], ids=["running", "waiting"])
async def test_a_cancel_reaches_the_last_of_three(chain, script):
    puppet = Puppet()
    client = await chain(puppet.agent)
    puppet.play(*script)
    updates = client.stream("go")
    await client.cancel_task((await until(updates, lambda update: update.text))[0].task.id)
    assert (await puppet.hooked.get()).is_cancelled
    await collect(updates)


async def test_a_cancel_that_comes_before_the_remote_id_still_reaches_it(start, connect):
    puppet, sending, go_on = Puppet(), asyncio.Event(), asyncio.Event()

    async def holding(call):
        if call.operation == "SendStreamingMessage":
            sending.set()
            await go_on.wait()

    client = connect(RemoteAgent((await start(puppet.agent)).url, interceptors=[holding]))
    task = (await client.send("go", wait=False)).task
    await sending.wait()
    await client.cancel_task(task.id)
    go_on.set()
    assert (await puppet.hooked.get()).text == "go"


async def test_a_turn_that_times_out_cancels_its_remote_task(start, connect):
    puppet = Puppet()
    server = await start(delegating((await start(puppet.agent)).url), turn_timeout=1)
    assert (await connect(server.url).send("go")).state is TaskState.FAILED
    assert (await puppet.hooked.get()).text == "go"


async def test_a_gateway_shows_the_remotes_card_and_passes_replies_and_errors_on(start, connect, dialect):
    @envoi.agent(name="Till", input_modes=["text/plain"], direct_replies=True)
    async def till(ctx):
        """Takes payments."""
        if ctx.text == "pay":
            raise envoi.A2AError("Out of credit", {"balance": 0}, code=-32050)
        return envoi.Message(parts=[Part(text="Hello")])

    remote = RemoteAgent((await start(till, versions="0.3")).url)
    client = connect((await start(remote, grpc=True)).url, **dialect.options)
    card = await client.card()
    assert (card.name, card.description, card.default_input_modes) == ("Till", "Takes payments.", ["text/plain"])
    reply = await client.send("hi")
    assert (reply.text, reply.task is None) == ("Hello", dialect.version != "0.1")
    with pytest.raises(envoi.A2AError, match="Out of credit") as raised:
        await client.send("pay")
    assert (raised.value.code, raised.value.details) == (-32050, {"balance": 0})
    with pytest.raises(envoi.ContentTypeNotSupportedError):
        await client.send(Part(raw=b"", media_type="audio/wav"))


async def test_a_remote_that_is_down_fails_the_task_and_keeps_its_address_private(start, connect, closed_port):
    client = connect((await start(RemoteAgent(f"127.0.0.1:{closed_port}"))).url)
    reply = await client.send("hi")
    assert reply.state is TaskState.FAILED
    assert str(closed_port) not in reply.task.to_json() + (await client.card()).to_json()


async def test_a_handler_can_speak_first_choose_the_message_and_be_plain(start, connect):
    remote = RemoteAgent((await start(echo)).url)

    @envoi.agent
    async def chatty(ctx):
        yield "It says: "
        await remote.delegate(ctx, ctx.text.upper())

    assert (await connect(chatty).send("hi")).text == "It says: HI"
    assert (await connect(envoi.agent(lambda ctx: remote.delegate(ctx))).send("hi")).text == "hi"


async def test_what_a_handler_said_before_delegating_is_not_doubled_by_a_rerun(start, connect, sqlite):
    puppet = Puppet()
    remote = RemoteAgent((await start(puppet.agent)).url)

    @envoi.agent(retries=1)
    async def chatty(ctx):
        yield "It says: "
        await remote.delegate(ctx)

    first = await start(chatty, store=sqlite)
    updates = connect(first.url).stream("go")
    puppet.play("one ")
    task_id = (await until(updates, lambda update: "one" in update.text))[0].task.id
    await updates.aclose()
    await first.stop()
    puppet.finish("two")
    assert (await connect((await start(chatty, store=sqlite)).url).wait(task_id)).text == "It says: one two"


async def test_a_refused_answer_can_be_put_right_and_a_task_that_went_on_is_rejoined(start, connect):
    puppet = Puppet(input_modes=["text/plain"])
    remote = await start(puppet.agent)
    chat = connect(RemoteAgent(remote.url)).conversation()
    puppet.play(TaskStatus.input_required("Which?"), TaskStatus.auth_required("Sign in"))
    await chat.send("go")
    assert "audio/wav" in (await chat.send(Part(raw=b"", media_type="audio/wav"))).text
    assert (await chat.send("this")).state is TaskState.AUTH_REQUIRED
    puppet.finish("Welcome")
    await remote.resume((await puppet.started.get()).task_id)
    assert (await chat.send("I did")).text == "Welcome"


async def test_a_task_that_fails_later_cancels_its_remote_with_that_remotes_own_credentials(start, connect):
    puppet, calls = Puppet(), []
    url = (await start(puppet.agent)).url
    remotes = [RemoteAgent(url, name=name, interceptors=[lambda _, name=name: calls.append(name)]) for name in "ab"]

    @envoi.agent
    async def fickle(ctx):
        await remotes[0].delegate(ctx) if ctx.text == "go" else 1 / 0

    chat = connect(fickle).conversation()
    puppet.play(TaskStatus.input_required("Which?"))
    await chat.send("go")
    assert (await chat.send("this")).state is TaskState.FAILED
    assert ((await puppet.hooked.get()).text, set(calls)) == ("go", {"a"})


async def test_two_tenants_with_one_context_id_do_not_meet_at_the_remote(start, http):
    url = (await start(RemoteAgent((await start(envoi.agent(lambda ctx: ctx.context_id))).url))).url
    body = {"message": {"messageId": "m", "role": "ROLE_USER", "contextId": "c", "parts": [{"text": "hi"}]}}
    tasks = [(await http.post(f"{url}/{tenant}/message:send", json=body)).json()["task"] for tenant in "aab"]
    first, again, other = (task["artifacts"][0]["parts"][0]["text"] for task in tasks)
    assert first == again != other


@pytest.mark.parametrize("remote_ends_meanwhile", [False, True])
async def test_after_kill_9_a_gateway_rejoins_its_remote_task(start, launch, connect, sqlite, remote_ends_meanwhile):
    puppet = Puppet()
    settings = {"remote": (await start(puppet.agent)).url}
    process = await launch(sqlite, **settings)
    updates = connect(process.url, resume_timeout=60).stream("go")
    puppet.play("one ")
    seen = await until(updates, lambda update: update.text)
    process.kill()
    puppet.play("two ", *["three", Puppet.END] * remote_ends_meanwhile)
    await launch(sqlite, port=process.url.rpartition(":")[2], **settings)
    if not remote_ends_meanwhile:
        seen += await until(updates, lambda update: "two" in update.text)
        puppet.finish("three")
    seen += await collect(updates)
    assert (shown(seen), seen[-1].reply.state, puppet.started.qsize()) == ("one two three", TaskState.COMPLETED, 1)


async def test_a_waiting_task_is_answered_or_canceled_after_a_restart(start, launch, connect, sqlite):
    remote = await start(asker)
    process = await launch(sqlite, remote=remote.url)
    answered, canceled = [(await connect(process.url).send(text)).task.id for text in ("Tea", "Coffee")]
    process.kill()
    client = connect((await launch(sqlite, remote=remote.url)).url)
    assert (await client.send("green", task_id=answered)).text == "Tea: green"
    await client.cancel_task(canceled)
    await eventually(lambda: collect(connect(remote.url).list_tasks(state=TaskState.CANCELED)))


async def test_a_rerun_finds_a_task_whose_id_never_arrived_even_without_idempotency_keys(
    official_server, start, connect, sqlite
):
    url = official_server("a2a-sdk 1")

    async def hanging():
        tasks = await collect(connect(url).list_tasks(state=TaskState.WORKING))
        return [task for task in tasks if task.history[0].metadata == {"test": "rerun"}]

    async with Proxy(url, itertools.repeat(10**9), holds_answers=True) as proxy:
        first = await start(RemoteAgent(url, name="gateway", endpoint=f"{proxy.url}/rpc"), store=sqlite)
        message = envoi.Message(parts=[Part(text="hang")], metadata={"test": "rerun"})
        task_id = (await connect(first.url).send(message, wait=False)).task.id
        (remote_task,) = await eventually(hanging)
        await first.stop()
    polled = asyncio.Event()
    gateway = RemoteAgent(url, name="gateway", listeners=[lambda update: polled.set()])
    client = connect((await start(gateway, store=sqlite)).url)
    await polled.wait()
    await connect(url).cancel_task(remote_task.id)
    assert ((await client.wait(task_id)).state, await hanging()) == (TaskState.CANCELED, [])
