"""Rounds of posts to a webhook."""

import pytest
from support import Puppet, echo

from envoi import TaskState, TaskStatus


@pytest.mark.parametrize(("size", "connections"), [(100, 1), (1_000_000, 3)])
async def test_a_short_answer_keeps_the_connection_and_a_long_one_is_not_read(
    start, connect, receiver, size, connections
):
    receiver.body = "x" * size
    await connect((await start(echo, allow_webhooks_to="127.0.0.1")).url).send("hi", webhook=receiver.url)
    posts = await receiver.accepted_until(TaskState.COMPLETED)
    assert (len(posts), receiver.connections) == (3, connections)


async def test_a_webhook_that_is_deleted_during_a_round_gets_no_more_of_it(start, connect, receiver):
    puppet = Puppet()
    client = connect((await start(puppet.agent, allow_webhooks_to="127.0.0.1")).url)
    receiver.answering.clear()
    puppet.play("one", TaskStatus.input_required("Which?"))
    task_id = (await client.send("go", webhook=receiver.url)).task.id
    await receiver.posts.get()
    (webhook,) = await client.list_webhooks(task_id)
    await client.delete_webhook(task_id, webhook.id)
    receiver.answering.set()

    puppet.finish("two")
    other = (await client.send("go", webhook=receiver.url)).task
    assert {post.event.task_id for post in await receiver.accepted_until(TaskState.COMPLETED)} == {other.id}
