import pytest
from support import asker, collect, eventually

import envoi


async def listed(client):
    return {task.id async for task in client.onlooker.list_tasks()}


async def gone(client, task_id):
    return task_id not in await listed(client)


async def test_finished_tasks_expire_unless_a_key_still_points_to_them(serve, tmp_path):
    client = await serve(asker, keep_finished=0.1, keep_waiting=None)
    waiting = (await client.send("Tea")).task.id
    keyed = (await client.send("Tea", idempotency_key="k")).task.id
    await client.send("green", task_id=keyed)
    finished = (await client.send("Tea")).task.id
    real_id = await client.real_id(finished)
    await client.send("green", task_id=finished)

    await eventually(lambda: gone(client, real_id))
    assert await listed(client) == {await client.real_id(waiting), await client.real_id(keyed)}
    with pytest.raises(envoi.TaskNotFoundError):
        await client.get_task(finished)
    assert not list(tmp_path.glob(f"tasks/{real_id}*"))


async def test_abandoned_tasks_expire_unless_someone_follows_them(serve):
    client = await serve(asker, keep_finished=None, keep_waiting=0.5)
    followed = (await client.send("Tea")).task.id
    updates = client.subscribe(followed)
    await anext(updates)
    abandoned = (await client.onlooker.send("Tea")).task.id

    await eventually(lambda: gone(client, abandoned))
    await client.send("green", task_id=followed)
    assert (await collect(updates))[-1].reply.state is envoi.TaskState.COMPLETED
