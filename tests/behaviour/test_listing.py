import msgspec
import pytest
from support import Puppet, asker, collect, until

import envoi
from envoi import TaskState, TaskStatus

pytestmark = pytest.mark.needs("listing")


async def ids(tasks):
    return [task.id async for task in tasks]


async def test_tasks_are_listed_by_newest_status_and_filtered(serve):
    client = await serve(asker)
    tasks = [(await client.send(str(number), context_id="ab"[number % 2])).task for number in range(7)]
    finished = (await client.send("green", task_id=tasks[2].id)).task
    order = [tasks[number].id for number in (2, 6, 5, 4, 3, 1, 0)]

    for page_size in None, 1, 3, 7:
        assert await ids(client.list_tasks(page_size=page_size)) == order
    assert await ids(client.list_tasks(context_id="b", page_size=2)) == [tasks[number].id for number in (5, 3, 1)]
    assert await ids(client.list_tasks(state=TaskState.COMPLETED)) == [finished.id]
    assert await ids(client.list_tasks(updated_after=tasks[5].status.timestamp)) == order[:3]
    assert await ids(client.list_tasks(context_id="b", state=TaskState.COMPLETED)) == []

    (brief,) = await collect(client.list_tasks(state=TaskState.COMPLETED, history_length=1))
    assert (brief.artifacts, brief.history) == ([], finished.history[-1:])
    assert await collect(client.list_tasks(state=TaskState.COMPLETED, include_artifacts=True)) == [finished]


async def test_new_tasks_do_not_shift_the_pages(serve):
    client = await serve(asker)
    before = [(await client.send("old")).task.id for _ in range(5)]
    listed = []
    async for task in client.list_tasks(page_size=2):
        listed.append(task.id)
        await client.send("new")
    assert listed == before[::-1]


async def test_a_running_task_is_listed_as_it_stands(serve):
    puppet = Puppet()
    client = await serve(puppet.agent)
    puppet.play("so ", TaskStatus.working("Reading"), "far")
    updates = client.stream("go")
    task = (await until(updates, lambda update: update.text == "far"))[-1].task
    assert await collect(client.list_tasks(state=TaskState.WORKING, include_artifacts=True)) == [task]
    assert [each.status for each in await collect(client.list_tasks())] == [task.status]
    assert await client.get_task(task.id) == task
    await updates.aclose()


async def test_a_page_size_out_of_range_is_refused(serve):
    client = await serve(asker)
    for page_size in -1, 0, 101:
        with pytest.raises(envoi.InvalidParamsError, match="pageSize"):
            await collect(client.list_tasks(page_size=page_size))


async def test_tenants_do_not_see_each_other(serve, connect, dialect):
    client = await serve(asker)
    card = await client.card()
    interfaces = [msgspec.structs.replace(each, tenant="acme/eu") for each in card.supported_interfaces]
    tenant = connect(msgspec.structs.replace(card, supported_interfaces=interfaces), **dialect.options)
    task = (await tenant.send("Tea")).task

    assert (await ids(tenant.list_tasks()), await ids(client.list_tasks())) == ([task.id], [])
    for call in client.get_task(task.id), client.cancel_task(task.id), collect(client.subscribe(task.id)):
        with pytest.raises(envoi.TaskNotFoundError):
            await call
    assert (await tenant.send("green", task_id=task.id)).text == "Tea: green"
