import pytest
from support import Puppet, asker, echo, outline

import envoi
from envoi import AuthenticationInfo, TaskPushNotificationConfig, TaskState, TaskStatus

LOOPBACK = {"allow_webhooks_to": ["127.0.0.1"]}


@pytest.mark.needs("several webhooks")
async def test_configs_are_created_read_listed_and_deleted(serve):
    client = await serve(echo, max_webhooks_per_task=2)
    task_id = (await client.send("done")).task.id  # finished, so nothing is ever posted
    first = await client.create_webhook(task_id, "https://hooks.invalid/a")
    second = await client.create_webhook(task_id, TaskPushNotificationConfig(id="my/id", url="https://hooks.invalid/b"))
    assert (first.task_id, second.id) == (task_id, "my/id")
    assert await client.create_webhook(task_id, "https://hooks.invalid/a") == first
    with pytest.raises(envoi.InvalidParamsError, match="max_webhooks_per_task"):
        await client.create_webhook(task_id, "https://hooks.invalid/c")
    assert await client.get_webhook(task_id, "my/id") == second
    assert await client.list_webhooks(task_id) == [first, second]

    for _ in range(2):
        await client.delete_webhook(task_id, "my/id")
    assert await client.list_webhooks(task_id) == [first]
    for call in (
        client.get_webhook(task_id, "my/id"),
        client.list_webhooks("gone"),
        client.create_webhook("gone", first),
    ):
        with pytest.raises(envoi.TaskNotFoundError):
            await call


async def test_a_webhook_gets_every_turn_with_its_credentials(serve, dialect, receiver):
    config = TaskPushNotificationConfig(
        url=f"{receiver.url}?a=%2F",
        token="t0ken",
        authentication=AuthenticationInfo(scheme="Bearer", credentials="s3cret"),
    )
    chat = (await serve(asker, **LOOPBACK)).conversation()
    await chat.send("Tea", webhook=config)
    reply = await chat.send("green", webhook=config)

    posts = await receiver.accepted_until(TaskState.COMPLETED)
    sequence = [int(post.headers["envoi-sequence"]) for post in posts]
    if dialect.version == "1.0":
        assert outline(posts) == ["working", "input_required", "working", "[Tea: green]", "completed"]
        assert (sequence, posts[0].headers["content-type"]) == ([1, 2, 3, 6, 7], "application/a2a+json")
    else:
        states = [post.event.status.state.name.lower() for post in posts]
        assert (states, posts[-1].event) == (["working", "input_required", "working", "completed"], reply.task)
        assert (sequence, posts[0].headers["content-type"]) == ([1, 2, 3, 7], "application/json")
    for post in posts:
        assert post.target == "/hook?a=%2F"
        assert (post.headers["authorization"], post.headers["x-a2a-notification-token"]) == ("Bearer s3cret", "t0ken")
        assert envoi.read_webhook(post.headers, post.body, token="t0ken") == post.event


@pytest.mark.needs("chunks in webhooks")
async def test_a_receiver_that_hangs_slows_nothing_and_then_gets_the_chunks_merged(serve, receiver):
    puppet = Puppet()
    client = await serve(puppet.agent, **LOOPBACK)
    receiver.answering.clear()
    started = await client.send("go", webhook=receiver.url, wait=False)
    await receiver.posts.get()
    puppet.finish(*[f"{number} " for number in range(1000)], {"between": 1}, "end")
    text = (await client.wait(started)).text

    receiver.answering.set()
    first, data, last, _ = await receiver.accepted_until(TaskState.COMPLETED)
    assert (first.event.artifact.text + last.event.artifact.text, data.event.artifact.parts[0].data) == (
        text,
        {"between": 1},
    )
    assert [(each.event.append, each.event.last_chunk) for each in (first, last)] == [(False, False), (True, True)]


@pytest.mark.needs("several webhooks")
async def test_a_webhook_added_later_hears_of_what_follows_until_it_is_deleted(serve, receiver):
    puppet = Puppet()
    client = await serve(puppet.agent, **LOOPBACK)
    task_id = (await client.send("go", wait=False)).task.id
    for name in "kept", "deleted":
        await client.create_webhook(task_id, TaskPushNotificationConfig(id=name, url=f"{receiver.url}/{name}"))
    puppet.play(TaskStatus.working("note"))
    assert {(await receiver.posts.get()).event.status.message.text for _ in range(2)} == {"note"}
    await client.delete_webhook(task_id, "deleted")
    await client.cancel_task(task_id)
    await client.server.stop()
    assert [post.target for post in await receiver.accepted_until(TaskState.CANCELED)] == ["/hook/kept"]
    assert receiver.posts.empty()


async def test_a_failed_post_is_repeated_exactly_and_holds_back_the_later_ones(serve, dialect, receiver):
    receiver.status = 500
    await (await serve(echo, **LOOPBACK)).send("hi", webhook=receiver.url)
    failed = [await receiver.posts.get() for _ in range(2)]
    receiver.status = 200
    posts = await receiver.accepted_until(TaskState.COMPLETED)
    assert outline(posts) == (["working", "[hi]", "completed"] if dialect.version == "1.0" else ["task", "task"])
    assert {(post.body, post.headers["envoi-sequence"]) for post in failed} == {(posts[0].body, "1")}
