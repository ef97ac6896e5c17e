"""Two servers on one SQLite file or PostgreSQL database: either does everything for any task."""

import asyncio

import pytest
from support import Puppet, collect, outline, until

import envoi
from envoi import TaskState, TaskStatus


@pytest.fixture
def pair(start, connect, shared):
    async def pair(first, second, **settings):
        servers = [await start(each.agent, store=shared, **settings) for each in (first, second)]
        return [connect(server.url) for server in servers]

    return pair


async def test_a_task_is_followed_answered_and_canceled_through_the_other_server(pair):
    here, there = Puppet(), Puppet()
    first, second = await pair(here, there)
    task_id = (await first.send("go", wait=False)).task.id
    updates = second.subscribe(task_id)
    seen = [await anext(updates)]
    here.play("Tea", TaskStatus.input_required("Which?"))
    seen += await until(updates, lambda update: update.reply.state.is_interrupted)

    there.play("green")
    answering = asyncio.create_task(second.send("this one", task_id=task_id))
    seen += await until(updates, lambda update: update.text == "green")
    with pytest.raises(envoi.UnsupportedOperationError, match="still running"):
        await first.send("no, that one", task_id=task_id)
    canceled = await first.cancel_task(task_id)

    assert await second.get_task(task_id) == canceled == (await answering).task
    assert await there.interrupted.get() is True
    assert (await there.hooked.get()).task_id == task_id
    assert here.hooked.empty()
    expected = ["task", "[Tea]", "[]", "input_required", "working", "[green]", "canceled"]
    assert outline(seen + await collect(updates)) == expected


async def test_an_answer_or_a_key_sent_to_both_at_once_runs_once(pair):
    puppet = Puppet()
    clients = await pair(puppet, puppet)
    for number in range(10):
        puppet.play(TaskStatus.input_required("Which?"))
        asked = await asyncio.gather(*(each.send("go", idempotency_key=str(number)) for each in clients * 2))
        (task_id,) = {reply.task.id for reply in asked}
        answers = [each.send("this", task_id=task_id, wait=False) for each in clients * 2]
        outcomes = [type(each) for each in await asyncio.gather(*answers, return_exceptions=True)]
        assert (outcomes.count(envoi.Reply), outcomes.count(envoi.UnsupportedOperationError)) == (1, 3)
        puppet.finish()
        await clients[0].wait(task_id)
    assert puppet.started.qsize() == 20


async def test_each_notification_is_posted_once_and_in_order(pair, receiver):
    puppet = Puppet()
    first, _ = await pair(puppet, puppet, allow_webhooks_to=["127.0.0.1"])
    await first.send("go", webhook=receiver.url, wait=False)
    await receiver.posts.get()
    for number in range(20):
        puppet.play(TaskStatus.working(str(number)))
        assert (await receiver.posts.get()).event.status.message.text == str(number)


async def test_a_rerun_rolls_output_back_to_the_checkpoint(start, connect, shared):
    attempts = []

    @envoi.agent(retries=1)
    async def writer(ctx):
        attempts.append((ctx.attempt, dict(ctx.state), ctx.text, ctx.headers["x-trace"], ctx.metadata))
        if not ctx.state:
            yield "kept "
            yield {"kept": True}
            ctx.state["step"] = 1
            await ctx.checkpoint()
            ctx.state["step"] = "never saved"
            yield "undone"
            yield {"again": 1}
            yield {"only once": True}
            await asyncio.Event().wait()
        yield "redone"
        yield {"again": 2}

    first, second = await start(writer, store=shared), await start(writer, store=shared, lease=1)
    task_id = (await connect(first.url).send("go", wait=False, headers={"x-trace": "7"}, metadata={"m": 1})).task.id
    updates = connect(second.url).subscribe(task_id)
    seen = await until(updates, lambda update: len(update.task.artifacts) == 4)
    await first.stop()
    later = await collect(updates)

    rollback = [(update.event.artifact, update.event.append, update.replaced) for update in later[1:4]]
    assert [(artifact.artifact_id, artifact.parts, append, replaced) for artifact, append, replaced in rollback] == [
        ("text-1", [envoi.Part(text="kept ")], False, True),
        ("artifact-1-2", [envoi.Part(text="")], False, True),
        ("artifact-1-3", [envoi.Part(text="")], False, True),
    ]
    assert (seen[-1].reply.state, seen[-1].reply.text) == (TaskState.COMPLETED, "kept redone")
    stored = await connect(second.url).get_task(task_id)
    assert [each.text or each.parts[0].data for each in stored.artifacts] == [
        "kept redone",
        {"kept": True},
        {"again": 2},
    ]
    assert attempts == [(1, {}, "go", "7", {"m": 1}), (2, {"step": 1}, "go", "7", {"m": 1})]


async def test_a_stop_hands_over_queued_turns_and_tells_blocked_callers_the_id(start, connect, shared):
    puppet = Puppet(retries=1)
    server = await start(puppet.agent, store=shared, max_running_turns=1)
    blocked = asyncio.create_task(connect(server.url).send("first"))
    task_id = (await puppet.started.get()).task_id
    queued = (await connect(server.url).send("second", wait=False)).task.id
    await server.stop()
    with pytest.raises(envoi.HTTPError, match="stopping") as cut:
        await blocked
    assert (cut.value.status_code, cut.value.details) == (503, {"taskId": task_id, "resubscribe": True})

    await start(puppet.agent, store=shared, lease=1000)
    contexts = [await puppet.started.get() for _ in range(2)]
    assert {ctx.task_id: ctx.attempt for ctx in contexts} == {task_id: 2, queued: 1}


async def test_waiting_work_goes_to_whichever_server_has_room_in_its_order(start, connect, shared):
    here, there = Puppet(), Puppet()
    client = connect((await start(here.agent, store=shared, max_running_turns=1)).url)
    await client.send("first", wait=False)
    queued = [(await client.send(text, wait=False)).task for text in ("second", "third")]
    assert {task.status.state for task in queued} == {TaskState.SUBMITTED}
    await start(there.agent, store=shared, max_running_turns=1)
    for text, task in zip(("second", "third"), queued, strict=True):
        ctx = await there.started.get()
        assert (ctx.text, ctx.attempt) == (text, 1)
        there.finish(text)
        assert (await client.wait(task)).text == text
    assert here.started.qsize() == 1


async def test_requests_and_turns_can_be_served_apart(start, connect, shared, http):
    never, runner = Puppet(direct_replies=True), Puppet(direct_replies=True)
    client = connect((await start(never.agent, store=shared, role="requests")).url)
    back = await start(runner.agent, store=shared, role="turns")
    runner.play("Tea", TaskStatus.input_required("Which?"))
    asked = await collect(client.stream("go"))
    assert (asked[-1].reply.text, asked[-1].reply.message.text) == ("Tea", "Which?")
    runner.play(TaskStatus.input_required("Sure?"))
    assert outline(await collect(client.stream("green", task_id=asked[0].task.id))) == ["task", "input_required"]
    await client.cancel_task(asked[0].task.id)
    assert (await runner.hooked.get()).task_id == asked[0].task.id

    for call in client.send, lambda text: collect(client.stream(text)):
        runner.play(envoi.Message(parts=[envoi.Part(text="bare")]))
        reply = await call("go")
        assert ((reply[0] if isinstance(reply, list) else reply).task, len(await collect(client.list_tasks()))) == (
            None,
            1,
        )
    assert (never.started.empty(), never.hooked.empty()) == (True, True)
    with pytest.raises(envoi.HTTPError, match="only runs turns"):
        await connect(back.url, retries=0).send("go")
    assert (await http.get(f"{back.url}/health")).status_code == 200


async def test_the_shared_queue_has_a_limit_and_a_role_needs_a_shared_store(start, connect, shared):
    client = connect((await start(Puppet().agent, store=shared, role="requests", max_waiting_turns=2)).url, retries=0)
    for _ in range(2):
        await client.send("go", wait=False)
    with pytest.raises(envoi.HTTPError, match="2 are waiting"):
        await client.send("go", wait=False)
    with pytest.raises(ValueError, match="needs a store that processes share"):
        await start(Puppet().agent, role="turns")
