import asyncio

import pytest
from support import Puppet, collect, echo, shown

import envoi
from envoi import Message, Part, TaskState, TaskStatus


async def test_a_repeated_send_gets_the_first_ones_task_however_it_is_asked(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    key = {"idempotency_key": "order-17"}
    racing = asyncio.gather(*(client.send("go", {"a": 1, "b": 2}, **key) for _ in range(5)))
    ctx = await puppet.started.get()
    task_id = (await client.send("go", {"b": 2, "a": 1}, wait=False, **key)).task.id
    assert await client.real_id(task_id) == ctx.task_id
    updates = client.stream("go", {"a": 1, "b": 2}, **key)
    seen = [await anext(updates)]
    puppet.finish("once")

    assert {(reply.task.id, reply.text) for reply in await racing} == {(task_id, "once")}
    assert shown(seen + await collect(updates)) == "once"
    assert shown(await collect(client.stream("go", {"a": 1, "b": 2}, **key))) == "once"
    assert puppet.started.empty()
    assert len(await collect(client.onlooker.list_tasks())) == 1


async def test_a_key_with_other_content_is_refused(serve):
    client = await serve(echo)
    await client.send("one", idempotency_key="k")
    for content, options in ("two", {}), ("one", {"context_id": "c"}), ("one", {"metadata": {"x": 1}}):
        with pytest.raises(envoi.InvalidParamsError, match="already used for a different message"):
            await client.send(content, idempotency_key="k", **options)
    assert len(await collect(client.onlooker.list_tasks())) == 1


async def test_a_repeat_is_answered_by_a_server_that_has_no_room_for_a_new_task(serve):
    puppet = Puppet()
    client = await serve(puppet.agent, max_running_turns=1, max_waiting_turns=0)
    puppet.finish("once")
    first = await client.send("go", idempotency_key="k")
    await client.send("This one takes the slot", wait=False)
    with pytest.raises(envoi.A2AError, match="busy"):
        await client.send("go", idempotency_key="new")
    repeat = await client.send("go", idempotency_key="k")
    assert (repeat.task.id, repeat.text) == (first.task.id, "once")


async def test_repeats_take_no_slot_that_a_new_task_needs(serve):
    client = await serve(echo, max_running_turns=1, max_waiting_turns=0)
    first = await client.send("go", idempotency_key="k")
    for _ in range(5):
        repeats = [client.send("go", idempotency_key="k") for _ in range(4)]
        *again, new = await asyncio.gather(*repeats, client.send("new"))
        assert ({reply.task.id for reply in again}, new.text) == ({first.task.id}, "new")


async def test_a_repeated_answer_is_not_taken_for_the_next_one(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    puppet.play(TaskStatus.input_required("First?"), TaskStatus.input_required("Second?"))
    task_id = (await client.send("go")).task.id
    answers = [client.send("yes", task_id=task_id, idempotency_key="k") for _ in range(4)]
    replies = [*await asyncio.gather(*answers), await client.send("yes", task_id=task_id, idempotency_key="k")]
    assert {(reply.text, len(reply.task.history)) for reply in replies} == {("Second?", 4)}


async def test_a_repeat_is_not_given_a_later_turns_error(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    puppet.play(TaskStatus.input_required("Which?"), envoi.InvalidParamsError("Not that one"))
    task_id = (await client.send("go", idempotency_key="k")).task.id
    with pytest.raises(envoi.InvalidParamsError):
        await client.send("that one", task_id=task_id)
    repeat = await client.send("go", idempotency_key="k")
    assert (repeat.task.id, repeat.state) == (task_id, TaskState.FAILED)


@pytest.mark.needs("bare messages")
async def test_a_repeat_gets_the_first_ones_error_or_bare_message(serve):
    runs, go_on = [], asyncio.Event()

    @envoi.agent(direct_replies=True)
    async def counted(ctx):
        runs.append(ctx.text)
        if ctx.text == "fail":
            raise envoi.InvalidParamsError("No", {"why": 1})
        await go_on.wait()
        return Message(parts=[Part(text="Hi")])

    client = await serve(counted)
    sends = asyncio.gather(*(client.send("hi", idempotency_key="a") for _ in range(3)))
    streams = asyncio.gather(*(collect(client.stream("hi", idempotency_key="a")) for _ in range(3)))
    for _ in range(2):
        with pytest.raises(envoi.InvalidParamsError, match="No") as raised:
            await client.send("fail", idempotency_key="b")
        assert raised.value.details == {"why": 1}
    go_on.set()
    replies = [
        *await sends,
        *(update.reply for (update,) in await streams),
        await client.send("hi", idempotency_key="a"),
    ]
    assert {(reply.task, reply.message.to_json()) for reply in replies} == {(None, replies[0].message.to_json())}
    assert sorted(runs) == ["fail", "hi"]
    assert [task.status.state async for task in client.onlooker.list_tasks()] == [TaskState.FAILED]


@pytest.mark.needs("message ids")
async def test_a_message_id_is_a_key_only_if_the_server_says_so(serve):
    message = Message(message_id="same", parts=[Part(text="hi")])
    for dedupe, tasks in (False, 2), (True, 1):
        client = await serve(echo, dedupe_messages=dedupe)
        assert len({(await client.send(message)).task.id for _ in range(2)}) == tasks
        await client.server.stop()


async def test_the_card_declares_keys_where_they_last(serve, store):
    extensions = (await (await serve(echo)).card()).capabilities.extensions
    expected = [] if store == "memory:" else [("urn:envoi:idempotency-key:v1", False)]
    assert [(each.uri, each.required) for each in extensions] == expected
