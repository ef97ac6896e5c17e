"""One endpoint in three versions: which version a request is in, and the bytes that each version gets."""

import pytest
from support import DIALECTS, Puppet, asker, collect, echo, message, opened, rpc, sse_data, until

import envoi
from envoi import Part, TaskState


def message03(text="hello", **fields):
    return {"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": text}], **fields}


def message01(text="hello"):
    return {"role": "user", "parts": [{"type": "text", "text": text}]}


@envoi.agent
async def mirror(ctx):
    return ctx.message.parts


@pytest.fixture
async def ask(start, http):
    """Posts a JSON-RPC request to a server for `mirror`, and returns its result or its error."""
    url = (await start(mirror)).url

    async def ask(method, headers=None, **params):
        answer = (await http.post(url, json=rpc(method, **params), headers=headers)).json()
        return answer["result"] if "result" in answer else answer["error"]

    ask.url = url
    return ask


async def test_without_a_header_the_method_or_the_path_tells_the_version(ask, http):
    task = await ask("message/send", message=message03())
    assert (task["kind"], task["status"]["state"]) == ("task", "completed")
    assert await ask("tasks/get", id=task["id"]) == task
    assert (await ask("GetTask", id=task["id"]))["status"]["state"] == "TASK_STATE_COMPLETED"
    first = await ask("tasks/send", id="mine", message=message01())
    assert first["artifacts"] == [{"parts": [{"type": "text", "text": "hello"}], "index": 0}]
    for prefix, field in ("/v1", "content"), ("", "parts"):
        assert (await http.get(f"{ask.url}{prefix}/tasks/{task['id']}")).json()["history"][0][field]


async def test_a_header_that_contradicts_the_method_is_named(ask):
    error = await ask("message/send", {"A2A-Version": "1.0"}, message=message03())
    assert (error["code"], error["message"]) == (
        -32601,
        "message/send is a method of A2A 0.3, but A2A-Version says 1.0",
    )
    for spelling in "0.3", "0.3.0", "0.2", "0.2.5":
        assert (await ask("message/send", {"A2A-Version": spelling}, message=message03()))["kind"] == "task"


async def test_a_version_that_is_not_on_offer_gets_the_list_of_those_that_are(ask, start, http):
    error = await ask("SendMessage", {"A2A-Version": "2.0"}, message=message())
    assert (error["code"], error["data"][1]["value"]) == (-32009, {"supportedVersions": ["1.0", "0.3", "0.1"]})
    url = (await start(echo, versions="1.0")).url
    for request in rpc("message/send", message=message03()), rpc("tasks/send", id="a", message=message01()):
        error = (await http.post(url, json=request)).json()["error"]
        assert (error["code"], error["message"].endswith("This agent speaks 1.0.")) == (-32009, True)
    assert (await http.get(f"{url}/v1/tasks/a")).status_code == 400
    with pytest.raises(ValueError, match=r"versions takes one or more of '1\.0'"):
        envoi.Server(echo, versions=["0.4"])


@pytest.mark.parametrize("method", ["tasks/get", "tasks/cancel", "tasks/resubscribe", "tasks/pushNotification/get"])
async def test_an_unknown_id_is_not_found(ask, method):
    assert (await ask(method, id="nope"))["code"] == -32001


async def test_a_refused_stream_is_an_event_before_10_and_plain_json_since(ask, http):
    def subscribe(method):
        return http.post(ask.url, json=rpc(method, id="nope"), headers={"accept": "text/event-stream"})

    assert sse_data((await subscribe("tasks/resubscribe")).text)[0]["error"]["code"] == -32001
    assert (await subscribe("SubscribeToTask")).json()["error"]["code"] == -32001


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"parts": []}, "message.parts"),
        ({"parts": [{"kind": "text"}]}, "message.parts[0].text"),
        ({"parts": [{"kind": "video", "text": "a"}]}, "message.parts[0]"),
        ({"parts": [{"kind": "file", "file": {"name": "a"}}]}, "message.parts[0].file"),
        ({"parts": ["text"]}, "message.parts[0]"),
        ({"messageId": None}, "message.messageId"),
        ({"role": "boss"}, "message.role"),
    ],
)
async def test_a_wrong_field_is_named_in_03(ask, fields, named):
    error = await ask("message/send", message=message03(**fields))
    assert (error["code"], error["message"].partition(":")[0]) == (-32602, named)


async def test_data_that_is_no_object_is_wrapped_as_the_official_sdks_do(ask, connect):
    wrapped = {"kind": "data", "data": {"value": [3, 4]}, "metadata": {"data_part_compat": True}}
    task = await ask("message/send", message=message03(parts=[wrapped]))
    assert task["artifacts"][0]["parts"] == [wrapped]
    assert (await connect(ask.url).get_task(task["id"])).artifacts[0].parts == [Part(data=[3, 4])]


async def test_03_over_http_json_is_a_dialect_of_its_own(start, http):
    url = (await start(asker)).url
    content = [{"text": "Tea"}, {"file": {"fileWithBytes": "AP8=", "mimeType": "a/b"}}, {"data": {"data": {"n": 1}}}]
    sent = {"messageId": "m", "role": "ROLE_USER", "content": content}
    events = sse_data((await http.post(f"{url}/v1/message:stream", json={"message": sent})).text)
    task = events[0]["task"]
    assert task["history"][0]["content"] == content
    assert [event["statusUpdate"]["final"] for event in events[1:]] == [False, True]
    flat = await http.post(f"{url}/v1/message:send", json={"message": sent | {"content": [{"data": {"n": 1}}]}})
    assert (flat.status_code, "A2A-Version: 1.0" in flat.json()["message"]) == (400, True)
    canceled = await http.post(f"{url}/v1/tasks/{task['id']}:cancel")
    assert canceled.json()["status"]["state"] == "TASK_STATE_CANCELLED"
    assert (await http.post(f"{url}/v1/tasks/{task['id']}:cancel")).json()["code"] == -32002


async def test_to_a_caller_that_says_10_v1_is_a_tenant(start, http):
    url = (await start(envoi.agent(lambda ctx: ctx.tenant))).url
    response = await http.post(f"{url}/v1/message:send", json={"message": message()}, headers={"A2A-Version": "1.0"})
    assert response.json()["task"]["artifacts"][0]["parts"] == [{"text": "v1"}]


@pytest.mark.parametrize("prefix", ["", "/v1"])
@pytest.mark.parametrize("verb", ["GET", "POST"])
@pytest.mark.parametrize("slash", ["", "/"])
async def test_a_subscription_is_served_by_either_verb_and_never_redirected(start, connect, http, prefix, verb, slash):
    url = (await start(asker)).url
    task = (await connect(url).send("Tea")).task
    async with http.stream(verb, f"{url}{prefix}/tasks/{task.id}:subscribe{slash}") as response:
        assert sse_data(await anext(response.aiter_lines()))[0]["task"]["id"] == task.id


async def test_03_webhook_configs(ask):
    task_id = (await ask("message/send", message=message03()))["id"]
    config = {"url": "https://hooks.test/a", "authentication": {"schemes": ["Bearer"], "credentials": "c"}}
    stored = {"taskId": task_id, "pushNotificationConfig": {"id": "default", **config}}
    assert await ask("tasks/pushNotificationConfig/set", taskId=task_id, pushNotificationConfig=config) == stored
    assert await ask("tasks/pushNotificationConfig/get", id=task_id) == stored
    assert await ask("tasks/pushNotificationConfig/list", id=task_id) == [stored]
    assert await ask("tasks/pushNotificationConfig/delete", id=task_id, pushNotificationConfigId="default") is None
    assert await ask("tasks/pushNotificationConfig/list", id=task_id) == []


async def test_10_methods_take_the_older_shape_of_a_webhook_config_and_answer_in_it(ask):
    task_id = (await ask("SendMessage", message=message()))["task"]["id"]
    given = {"taskId": task_id, "pushNotificationConfig": {"id": "a", "url": "https://hooks.test/a"}}
    assert await ask("CreateTaskPushNotificationConfig", **given) == given
    assert await ask("GetTaskPushNotificationConfig", id=task_id, pushNotificationConfigId="a") == given
    assert (await ask("GetTaskPushNotificationConfig", taskId=task_id, id="a"))["url"] == "https://hooks.test/a"


async def test_a_01_stream_has_statuses_and_indexed_artifacts_under_the_callers_id(start, http):
    url = (await start(envoi.agent(lambda ctx: (each for each in ("Tea", "pot", {"n": 1}))))).url
    response = await http.post(url, json=rpc("tasks/sendSubscribe", id="mine", sessionId="s", message=message01()))
    events = [event["result"] for event in sse_data(response.text)]
    assert {event["id"] for event in events} == {"mine"}
    statuses = [(event["status"]["state"], event["final"]) for event in events if "status" in event]
    assert statuses == [("submitted", False), ("working", False), ("completed", True)]
    artifacts = [event["artifact"] for event in events if "artifact" in event]
    assert [(each["index"], each["append"]) for each in artifacts] == [(0, False), (0, True), (1, False), (0, True)]


@pytest.mark.parametrize("other", DIALECTS, ids=str)
async def test_a_task_begun_in_one_version_is_read_followed_and_canceled_in_another(start, connect, dialect, other):
    puppet = Puppet()
    url = (await start(puppet.agent, grpc=True)).url
    owner, onlooker = connect(url, **dialect.options), connect(url, **other.options)
    own_updates = owner.stream("go", Part(raw=b"\x00\xff"))
    puppet.play("Tea")
    task_id = (await until(own_updates, lambda update: update.text))[0].task.id

    task = await onlooker.get_task(task_id)
    assert (task.artifacts[0].text, task.history[0].parts[1].raw) == ("Tea", b"\x00\xff")
    updates = onlooker.subscribe(task_id)
    await opened(updates)
    puppet.play("pot")
    await until(updates, lambda update: update.text)
    assert (await onlooker.cancel_task(task_id)).status.state is TaskState.CANCELED
    for stream in own_updates, updates:
        reply = (await collect(stream))[-1].reply
        assert (reply.state, reply.text) == (TaskState.CANCELED, "Teapot")


async def test_a_server_can_let_a_message_to_a_finished_task_start_a_new_one(start, connect, dialect):
    client = connect((await start(echo, grpc=True, continue_finished=True)).url, **dialect.options)
    first = (await client.send("one")).task
    second = await client.send("two", task_id=first.id)
    assert (second.text, second.task.context_id) == ("two", first.context_id)
    assert [each.text for each in second.task.history] == ["two"]
    assert (second.task.id == first.id) == (dialect.version == "0.1")
