import asyncio

import pytest
from support import Puppet, collect, executor, outline, shown, until

import envoi
from envoi import Part, TaskState, TaskStatus


async def test_a_stream_shows_the_task_at_once_and_each_event_as_it_happens(serve):
    puppet = Puppet()
    updates = (await serve(puppet.agent)).stream("go")
    seen = [await anext(updates), await anext(updates)]
    for item in TaskStatus.working("Reading"), "Tea", "pot":
        puppet.play(item)
        seen.append(await anext(updates))
    puppet.finish()
    seen += await collect(updates)

    assert outline(seen) == ["task", "working", "working", "[Tea]", "[pot]", "[]", "completed"]
    assert [update.text for update in seen] == ["", "", "", "Tea", "pot", "", ""]
    chunks = [(update.event.append, update.event.last_chunk) for update in seen[3:6]]
    assert chunks == [(False, False), (True, False), (True, True)]
    assert seen[0].task is seen[-1].task
    assert seen[-1].task.artifacts[0].parts == [Part(text="Teapot")]


async def test_appended_text_is_stored_as_one_part(serve):
    async def appending(ctx, updater):
        artifact_id = await updater.add_artifact("Tea", name="pot", append=True)
        await updater.add_artifact("pot", append=True)
        await updater.add_artifact([Part(data=1), "s", "!"], artifact_id=artifact_id, append=True)
        await updater.add_artifact(Part(text="?", metadata={"own": 1}), append=True, last_chunk=True)

    client = await serve(executor(appending))
    updates = await collect(client.stream("go"))
    assert [update.event.append for update in updates[2:6]] == [False, True, True, True]
    (artifact,) = (await client.get_task(updates[0].task.id)).artifacts
    assert artifact.name == "pot"
    assert artifact.parts == [Part(text="Teapot"), Part(data=1), Part(text="s!"), Part(text="?", metadata={"own": 1})]


async def test_a_replaced_artifact_takes_its_text_back(serve):
    async def redrafting(ctx, updater):
        await updater.add_artifact("Title. ", artifact_id="title")
        for draft in "First", "First draft", "Second draft":
            await updater.add_artifact(draft, artifact_id="body")

    client = await serve(executor(redrafting))
    updates = await collect(client.stream("go"))
    texts = [(update.text, update.replaced) for update in updates if update.text]
    assert texts == [("Title. ", False), ("First", False), (" draft", False), ("Title. Second draft", True)]
    assert updates[-1].reply.text == (await client.send("go")).text == "Title. Second draft"


async def test_subscribers_that_join_at_any_moment_miss_and_double_nothing(serve):
    joined = asyncio.Event()

    @envoi.agent
    async def counter(ctx):
        number = 0
        while not joined.is_set():
            yield f"{number} "
            number += 1
            await asyncio.sleep(0)

    client = await serve(counter)
    task_id = (await client.send("go", wait=False)).task.id
    streams = []
    for _ in range(6):
        updates = client.subscribe(task_id)
        streams.append(([await anext(updates)], updates))
    joined.set()
    text = (await client.wait(task_id)).text
    assert text.split() == [str(number) for number in range(len(text.split()))]
    assert len({first[0].text for first, _ in streams}) > 1
    for first, updates in streams:
        assert shown(first + await collect(updates)) == text


@pytest.mark.heavy
async def test_a_reader_that_stalls_slows_nobody_and_gets_everything_later(serve):
    chunk, count = "x" * 10_000, 2_000  # far more than the sockets between them can hold

    @envoi.agent
    async def flood(ctx):
        for _ in range(count):
            yield chunk

    client = await serve(flood)
    stalled = client.stream("go")
    task_id = (await anext(stalled)).task.id
    assert len((await client.wait(task_id)).text) == len(chunk) * count
    assert outline(await collect(stalled)) == ["working", *[f"[{chunk}]"] * count, "[]", "completed"]


async def test_a_subscription_outlasts_a_question_and_a_send_stream_does_not(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    sent = client.stream("go")
    task_id = (await until(sent, lambda update: update.reply.state is TaskState.WORKING))[0].task.id
    subscribed = client.subscribe(task_id)
    assert (await anext(subscribed)).reply.state is TaskState.WORKING
    puppet.play(TaskStatus.input_required("Which?"))
    await client.wait(task_id)
    puppet.finish("This one")
    await client.send("answer", task_id=task_id)

    assert outline(await collect(sent)) == ["input_required"]
    assert outline(await collect(subscribed)) == ["input_required", "working", "[This one]", "[]", "completed"]


async def test_a_stream_that_the_server_cuts_short_ends_in_an_error(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    puppet.play(TaskStatus.input_required("Which?"))
    task_id = (await client.send("go")).task.id
    updates, real_id = client.subscribe(task_id), await client.real_id(task_id)
    await anext(updates)
    await client.server.stop()
    with pytest.raises(envoi.A2AError, match="The server is stopping") as raised:
        await anext(updates)
    assert raised.value.details == {"taskId": real_id, "resubscribe": True}
