"""`inspect`."""

import asyncio
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from bank import TOKENS, story_when, waiting_for

import envoi
from envoi import TaskState, TaskStatus
from envoi._admin.family import Found  # Only to hold a story between two of its reads.


def outline(story):
    return [(each.kind, each.name, each.value) for each in story.timeline]


def turn(number, attempt=1, cause="message"):
    return "turn", "", {"turn": number, "attempt": attempt, "cause": cause}


async def test_a_story_has_all_that_has_happened_in_order_and_the_caller_sees_none_of_it(serve, bank, store):
    server, client = await serve(store)
    bank.down.add("pay")
    task = (await client.send("refund A-17")).task
    await client.send("many", task_id=task.id)
    failed = (await client.send("12", task_id=task.id)).task
    reference = failed.status.message.metadata["reference"]
    story = await server.admin.inspect(task.id)
    assert outline(story) == [
        ("message", "caller", "refund A-17"),
        turn(1),
        ("step", "load", "load A-17"),
        ("ask", "", "12"),
        ("message", "agent", "How much?"),
        ("status", "input-required", None),
        ("message", "caller", "many"),
        turn(2),
        ("message", "agent", "That answer does not fit. Answer with a whole number. How much?"),
        ("status", "input-required", None),
        ("message", "caller", "12"),
        turn(3),
        ("step", "pay", None),
        ("error", reference, None),
        ("status", "failed", f"The agent failed. Reference: {reference}"),
    ]
    times = [each.time for each in story.timeline]
    assert times == sorted(times)
    step, error = story.timeline[-3:-1]
    assert step.error == "ctx.step('pay') failed: ConnectionError: pay is down"
    assert step.time + timedelta(seconds=step.seconds) < error.time
    assert 'raise ConnectionError(f"{name} is down")' in step.traceback
    assert error.error.startswith("envoi.StepError: ")
    assert 'await self.step(ctx, "pay", amount)' in error.traceback
    assert (story.task, story.caller, story.waits) == (failed, "ada", [])
    assert "is down" not in repr(await client.get_task(task.id))


async def test_a_story_says_what_a_task_waits_for_and_until_when(serve, bank, store):
    server, client = await serve(store, max_running_turns=2)
    an_hour_on = datetime.now(UTC) + timedelta(hours=1)
    for text, kind, name in ("refund", "answer", "How much?"), ("wait", "signal", "go"), ("sleep 3600", "sleep", ""):
        task = (await client.send(text, wait=False)).task
        (wait,) = (await waiting_for(server.admin, task.id, kind)).waits
        assert wait.name == name
        assert an_hour_on < wait.until < datetime.now(UTC) + timedelta(hours=1)
    asking = (await client.send("ask")).task
    assert (await server.admin.inspect(asking.id)).waits == [envoi.admin.Wait(kind="answer", name="And?")]
    for _ in range(2):
        await client.send("hold", wait=False)
        await bank.holding.get()
    queued = (await client.send("hello", wait=False)).task
    assert (await server.admin.inspect(queued.id)).waits == [envoi.admin.Wait(kind="slot")]


async def test_a_question_that_is_asked_while_its_story_is_read_has_its_deadline(serve, store, monkeypatch):
    may_ask, load = asyncio.Event(), Found.load

    @envoi.agent
    async def agent(ctx):
        await may_ask.wait()
        await ctx.ask("How much?", timeout=3600)

    async def load_once_it_has_asked(found):
        may_ask.set()
        await client.wait(task)
        return await load(found)

    server, client = await serve(store, agent)
    task = (await client.send("go", wait=False)).task
    monkeypatch.setattr(Found, "load", load_once_it_has_asked)
    (wait,) = (await server.admin.inspect(task.id)).waits
    assert (wait.kind, wait.until is not None) == ("answer", True)


async def test_a_task_in_a_line_names_the_one_before_it(serve, bank):
    server, client = await serve(agent=envoi.agent(when_busy="queue")(bank.hold))
    first, second = [(await client.send("hi", context_id="c", wait=False)).task for _ in range(2)]
    assert (await server.admin.inspect(second.id)).waits == [envoi.admin.Wait(kind="line", name=first.id)]


async def test_children_are_shown_with_their_states(serve, start, bank, store):
    remote = envoi.RemoteAgent((await start(bank.clerk)).url, name="far")

    @envoi.agent
    async def parent(ctx):
        await ctx.call(remote, "it")
        await ctx.call(bank.clerk, "wait", name="second")

    server, client = await serve(store, parent)
    task = (await client.send("go", wait=False)).task
    story = await story_when(server.admin, task.id, lambda story: len(story.children) == 2 and story.waits[0].name)
    far, near = story.children
    assert (far.agent, far.state, near.agent, near.state.is_terminal) == ("far", TaskState.COMPLETED, "clerk", False)
    assert story.waits == [envoi.admin.Wait(kind="child", name=near.task_id)]
    assert ("call", "far", "stamped it") in outline(story)


async def test_a_delegation_is_a_child_too(serve, start, bank):
    server, client = await serve(agent=envoi.RemoteAgent((await start(bank.agent)).url, name="far"))
    (child,) = (await server.admin.inspect((await client.send("ask")).task.id)).children
    assert (child.agent, bool(child.task_id)) == ("far", True)


async def test_attempts_say_why_they_were_made(serve, bank, durable):
    server, client = await serve(durable)
    task = (await client.send("hold", wait=False)).task
    await bank.holding.get()
    await server.stop()
    server, _ = await serve(durable)
    await bank.holding.get()
    assert [each for each in outline(await server.admin.inspect(task.id)) if each[0] == "turn"] == [
        turn(1),
        turn(1, 2, "stop"),
    ]


async def test_signals_tries_streams_and_the_inbox_are_in_the_timeline(serve, bank):
    tries = []

    def flaky():
        tries.append(1)
        return 1 / (len(tries) - 1)

    @envoi.agent(inbox=True)
    async def agent(ctx):
        await ctx.step("flaky", flaky, retries=1)
        assert [each async for each in ctx.stream("words", iter, ["a", "b"])]
        await ctx.wait_for("go")
        await ctx.inbox()
        yield TaskStatus.auth_required("Log in")

    server, client = await serve(agent=agent)
    task = (await client.send({"n": 1}, envoi.Part(raw=b"x", filename="a.txt"), wait=False)).task
    await waiting_for(server.admin, task.id, "signal")
    await client.send("also", task_id=task.id, wait=False)
    await server.admin.signal(task.id, "go", 7)
    story = await waiting_for(server.admin, task.id, "authorization")
    assert outline(story) == [
        ("message", "caller", '{"n":1} [file a.txt]'),
        turn(1),
        ("step", "flaky", 1.0),
        ("stream", "words", ["a", "b"]),
        ("wait_for", "go", 7),
        ("signal", "go", 7),
        ("message", "caller", "also"),
        ("inbox", "", ["also"]),
        ("message", "agent", "Log in"),
        ("status", "auth-required", None),
    ]
    assert story.timeline[2].tries == 2
    await server.resume(task.id)
    assert turn(2, cause="wake") in outline(await waiting_for(server.admin, task.id, "signal"))


@pytest.mark.parametrize("encryption_key", [None, "k" * 32])
async def test_a_story_has_no_credentials(serve, receiver, tmp_path, encryption_key):
    @envoi.agent
    async def leaky(ctx):
        yield await ctx.step("save", ctx.save_file, b"x")
        raise RuntimeError(f"{ctx.text} with Bearer {next(iter(TOKENS))}")

    settings = {"encryption_key": encryption_key, "pass_token": bool(encryption_key), "files": tmp_path / "files"}
    server, client = await serve(agent=leaky, **settings)
    receiver.status = 500
    hook = envoi.TaskPushNotificationConfig(url=f"{receiver.url}/s3cret", token="s3cret")
    reply = await client.send("https://ada:pa55@db/?api_key=pa55", webhook=hook, headers={"x-thing": "s3cret"})
    story = await story_when(server.admin, reply.task.id, lambda story: story.webhooks[0].last_error)
    shown = msgspec.json.encode(story).decode()
    for secret in "s3cret", "token-of-ada", reply.files[0].url[-32:]:
        assert secret not in shown
    assert story.timeline[-2].error == "RuntimeError: https://***@db/?api_key=*** with Bearer ***"
    (webhook,) = story.webhooks
    assert (webhook.state, webhook.host) == ("failing", "" if encryption_key else f"127.0.0.1:{receiver.port}")
    assert webhook.last_error.endswith("answered HTTP 500")
    assert webhook.last_error_at < webhook.next_try


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("{'api_key': 'sk A', \"password\":\"B\", 'n': 1}", "{'api_key': ***, \"password\":***, 'n': 1}"),
        ("X-Api-Key: CCC was refused", "X-Api-Key: *** was refused"),
        ("postgresql://ada:D@D@host/db is away", "postgresql://***@host/db is away"),
        ("KeyError: 'token' at https://host/a@b", "KeyError: 'token' at https://host/a@b"),
    ],
)
async def test_what_looks_like_a_credential_in_an_error_is_masked(serve, text, shown):
    server, client = await serve()
    error = (await server.admin.inspect((await client.send(f"raise {text}")).task.id)).timeline[-2]
    assert error.error == error.traceback.splitlines()[-1] == f"RuntimeError: {shown}"


async def test_a_question_that_got_no_answer_comes_after_what_led_to_it(serve, store):
    server, client = await serve(store)
    task = (await client.send("refund A-17")).task
    await client.cancel_task(task.id)
    kinds = [(each.kind, each.name) for each in (await server.admin.inspect(task.id)).timeline]
    assert kinds[-3:] == [("ask", ""), ("message", "agent"), ("status", "canceled")]
