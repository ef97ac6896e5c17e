"""Settings and requests that are refused before they reach a task."""

import pytest
from support import asker, echo, rpc

import envoi


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"role": "all"}, ValueError, "role must be one of"),
        ({"role": "requests", "max_waiting_turns": 0}, ValueError, "max_waiting_turns cannot be 0"),
        ({"store": object()}, TypeError, "store must be a URL"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_by_its_name(settings, error, cause):
    with pytest.raises(error, match=cause):
        envoi.Server(echo, **settings)


@pytest.mark.parametrize(
    ("method", "field"),
    [("GetTask", "id"), ("ListTaskPushNotificationConfigs", "taskId")],
)
async def test_a_request_that_names_no_task_is_told_which_field_is_missing(start, http, method, field):
    error = (await http.post((await start(echo)).url, json=rpc(method, **{field: ""}))).json()["error"]
    assert (error["code"], error["message"]) == (-32602, f"{field}: is required")


async def test_a_webhook_that_is_too_large_is_refused_with_the_limits(connect):
    client = connect(asker)
    task_id = (await client.send("Tea")).task.id
    with pytest.raises(envoi.InvalidParamsError, match="may have 16384 bytes"):
        await client.create_webhook(task_id, f"https://hooks.test/{'x' * 20_000}")
    assert await client.list_webhooks(task_id) == []


async def test_an_answer_is_refused_while_the_queue_is_full_and_its_task_goes_on_waiting(start, connect, sqlite):
    worker = await start(asker, store=sqlite)
    waiting = (await connect(worker.url).send("Tea")).task
    await worker.stop()
    client = connect((await start(asker, store=sqlite, role="requests", max_waiting_turns=1)).url, retries=0)
    await client.send("fills the queue", wait=False)
    with pytest.raises(envoi.HTTPError, match="max_waiting_turns"):
        await client.send("green", task_id=waiting.id)
    assert await client.get_task(waiting.id) == waiting
