"""What the server does with the bytes of a request, right and wrong."""

import json

import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format
from support import Puppet, asker, echo, message, rpc, sse_data

import envoi

JSON = {"content-type": "application/json"}


@pytest.fixture
async def url(start):
    return (await start(asker)).url


def rest_error(response):
    error = response.json()["error"]
    info = error["details"][0]
    assert (error["code"], info["domain"]) == (response.status_code, "a2a-protocol.org")
    return response.status_code, info["reason"], error["message"]


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        (b"", -32700, "Invalid JSON"),
        (b'{"jsonrpc": "2.0", "method": ', -32700, "truncated"),
        (b'{"id": [], oops', -32700, "Invalid JSON"),
        (b'{"jsonrpc":"2.0","method":"GetTask","params":{"id":"\xff"}}', -32700, "UTF-8"),
        (b'{"jsonrpc":"2.0","method":"GetTask","params":{"id":NaN}}', -32700, "invalid character"),
        (b"[]", -32600, "Not a single JSON-RPC request"),
        (b'{"jsonrpc":"2.0","id":{},"method":"GetTask"}', -32600, "$.id"),
        (b'{"jsonrpc":"1.0","method":"GetTask"}', -32600, "jsonrpc"),
        (b'{"jsonrpc":"2.0"}', -32600, "method"),
        (b'{"jsonrpc":"2.0","method":"Dance"}', -32601, "'Dance'"),
        (b'{"jsonrpc":"2.0","method":"GetTask"}', -32602, "`id`"),
        (b'{"jsonrpc":"2.0","method":"GetTask","params":[1]}', -32602, "Expected `object`"),
        (b'{"jsonrpc":"2.0","method":"GetTask","params":{"id":"nope"}}', -32001, "'nope'"),
        (b'{"jsonrpc":"2.0","method":"ListTasks","params":{"pageToken":"x"}}', -32602, "pageToken"),
        (b'{"jsonrpc":"2.0","method":"ListTasks","params":{"status":"busy"}}', -32602, "status"),
        (b'{"jsonrpc":"2.0","method":"GetExtendedAgentCard"}', -32004, "no extended card"),
        (b"[" * 100_000 + b"]" * 100_000, -32600, "max_json_depth"),
        (b"[[]," * 100_000, -32600, "max_json_depth"),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_a_bad_json_rpc_request_gets_the_specified_error(url, http, body, code, cause):
    response = await http.post(url, content=body, headers=JSON)
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (200, code)
    assert cause in error["message"]
    assert error["data"][0]["@type"] == "type.googleapis.com/google.rpc.ErrorInfo"


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"parts": []}, "message.parts"),
        ({"parts": [{}]}, "message.parts[0]"),
        ({"parts": [{"text": "a"}, {"text": "a", "url": "b"}]}, "message.parts[1]"),
        ({"parts": [{"text": 5}]}, "message.parts[0].text"),
        ({"parts": [{"raw": "not base64!"}]}, "message.parts[0].raw"),
        ({"messageId": None}, "message.messageId"),
        ({"role": None}, "message.role"),
        ({"role": "boss"}, "message.role"),
        ({"contextId": "x" * 257}, "message.contextId"),
        ({"taskId": "a", "task_id": "b"}, "taskId"),
    ],
)
async def test_a_wrong_field_is_named_on_both_bindings(url, http, fields, named):
    for method in "SendMessage", "SendStreamingMessage":
        answer = (await http.post(url, json=rpc(method, message=message(**fields)))).json()
        assert (answer["id"], answer["error"]["code"]) == (7, -32602)
        assert answer["error"]["data"][1]["fieldViolations"][0]["field"] == named
    status, reason, said = rest_error(await http.post(f"{url}/message:send", json={"message": message(**fields)}))
    assert (status, reason, said.partition(":")[0]) == (400, "INVALID_PARAMS", named)


async def test_http_json_errors(url, http):
    assert rest_error(await http.post(f"{url}/message:send", content=b"{", headers=JSON))[:2] == (400, "JSON_PARSE")
    assert rest_error(await http.post(f"{url}/message:send", json=[1]))[:2] == (400, "INVALID_REQUEST")
    assert rest_error(await http.get(f"{url}/tasks/a%2Fb")) == (404, "TASK_NOT_FOUND", "Task 'a/b' was not found")
    assert rest_error(await http.get(f"{url}/tasks?pageSize=many"))[:2] == (400, "INVALID_PARAMS")
    assert rest_error(await http.get(f"{url}/a/b/tasks"))[:2] == (404, "METHOD_NOT_FOUND")
    wrong_verb = await http.get(f"{url}/message:send")
    assert (wrong_verb.status_code, wrong_verb.headers["allow"]) == (405, "POST")

    task_id = (await http.post(f"{url}/message:send", json={"message": message()})).json()["task"]["id"]
    assert (await http.post(f"{url}/tasks/{task_id}:cancel", headers=JSON)).status_code == 200
    late = await http.post(f"{url}/message:send", json={"message": message(taskId=task_id)})
    assert rest_error(late)[:2] == (400, "UNSUPPORTED_OPERATION")
    assert rest_error(await http.get(f"{url}/tasks/{task_id}:subscribe"))[:2] == (400, "UNSUPPORTED_OPERATION")


async def test_a_caller_cannot_speak_as_the_agent(url, http):
    answer = (await http.post(url, json=rpc("SendMessage", message=message(role="ROLE_AGENT")))).json()
    assert [each["role"] for each in answer["result"]["task"]["history"]] == ["ROLE_USER", "ROLE_AGENT"]


async def test_any_spelling_continues_the_same_task(url, http):
    task = (await http.post(url, json=rpc("SendMessage", message=message("Tea")))).json()["result"]["task"]
    follow_up = {"message_id": "m", "task_id": task["id"], "role": 1, "parts": [{"text": "green", "new": 1}]}
    body = json.dumps(rpc("SendMessage", message=follow_up, configuration={"history_length": "0"}, metadata=None))
    done = (await http.post(f"{url}/", content=body.encode("utf-8-sig"))).json()["result"]["task"]
    assert (done["id"], done["contextId"], "history" in done) == (task["id"], task["contextId"], False)
    assert done["artifacts"][0]["parts"] == [{"text": "Tea: green"}]
    listed = (await http.get(f"{url}/tasks/?page_size=1&include_artifacts=true&status=3&history_length=0")).json()
    assert listed == {"tasks": [done], "nextPageToken": "", "pageSize": 1, "totalSize": 1}


async def test_what_the_server_sends_is_what_the_official_printer_would(url, http):
    response = await http.post(f"{url}/message:stream", json={"message": message()})
    task_id = sse_data(response.text)[0]["task"]["id"]
    second = await http.post(f"{url}/message:stream", json={"message": message(taskId=task_id)})
    events = [
        *sse_data(response.text),
        *sse_data(second.text),
        {"task": (await http.get(f"{url}/tasks/{task_id}")).json()},
    ]
    assert len(events) == 9
    for event in events:
        assert json_format.MessageToDict(json_format.ParseDict(event, a2a_pb2.StreamResponse())) == event


@pytest.mark.parametrize("request_id", ["abc", 0, 2**70, 1.5, None])
async def test_the_request_id_comes_back_as_it_was(url, http, request_id):
    response = await http.post(url, json={**rpc("SendStreamingMessage", message=message()), "id": request_id})
    assert [event["id"] for event in sse_data(response.text)] == [request_id] * 3


async def test_versions(url, http):
    for headers in {}, {"A2A-Version": ""}, {"A2A-Version": "1.0"}, {"A2A-Version": "1.0.1"}:
        assert "result" in (await http.post(url, json=rpc("ListTasks"), headers=headers)).json()
    answer = (await http.post(url, json=rpc("FutureMethod"), headers={"A2A-Version": "99.0"})).json()
    assert (answer["id"], answer["error"]["code"]) == (7, -32009)
    assert "1.0" in answer["error"]["message"]
    assert rest_error(await http.get(f"{url}/tasks?A2A-Version=1.01"))[:2] == (400, "VERSION_NOT_SUPPORTED")


async def test_content_types(url, http):
    plain = {"content": json.dumps(rpc("ListTasks")), "headers": {"content-type": "text/plain"}}
    assert (await http.post(url, **plain)).json()["error"]["code"] == -32005
    assert (await http.post(f"{url}/message:send", **plain)).status_code == 415
    assert (await http.post(f"{url}/tasks/x:cancel", headers={"origin": "https://page.test"})).status_code == 415
    for accepted in "application/json", "application/a2a+json":
        assert (await http.get(f"{url}/tasks", headers={"accept": accepted})).headers["content-type"] == accepted


async def test_a_body_over_the_limit_is_refused_whether_or_not_it_declares_its_size(start, http):
    url = (await start(echo, max_body_bytes=1000)).url

    async def chunked():
        for _ in range(20):
            yield b" " * 100

    for content in b" " * 1001, chunked():
        response = await http.post(url, content=content)
        assert response.status_code == 413
        assert "max_body_bytes" in response.json()["error"]["message"]
    assert "result" in (await http.post(url, content=json.dumps(rpc("ListTasks")).ljust(1000))).json()


async def test_the_deepest_request_that_is_accepted_can_be_stored_and_sent_back(start, connect, sqlite):
    @envoi.agent
    async def mirror(ctx):
        return envoi.Part(data=ctx.data)

    client = connect((await start(mirror, store=sqlite)).url)
    deep = json.loads("[" * 95 + "]" * 95)  # five more levels are the envelope
    reply = await client.send(envoi.Part(data=deep))
    assert (await client.wait(reply.task.id)).data == deep
    with pytest.raises(envoi.InvalidRequestError, match="100 levels"):
        await client.send(envoi.Part(data=[deep]))


async def test_a_silent_stream_is_kept_alive_by_comments_without_blank_lines(start, http):
    url = (await start(Puppet().agent, keep_alive=0.01)).url
    async with http.stream("POST", f"{url}/message:stream", json={"message": message()}) as response:
        assert response.headers["content-type"] == "text/event-stream"
        text = ""
        async for chunk in response.aiter_text():
            text += chunk
            if text.count("keep-alive") >= 2:
                break
    assert "\n\n: keep-alive\n: keep-alive\n" in text


async def test_capabilities_that_are_off_are_refused(start, connect, http, binding):
    capabilities = envoi.AgentCapabilities(streaming=False, extended_agent_card=True)
    agent = envoi.agent(card=envoi.AgentCard(capabilities=capabilities), input_modes=["text/plain", "image/*"])(
        lambda ctx: "fine"
    )
    url = (await start(agent)).url
    client = connect(url, binding=binding)
    assert "does not stream" in (await http.get(f"{url}/tasks/any:subscribe")).text
    with pytest.raises(envoi.ExtendedAgentCardNotConfiguredError):
        await client.extended_card()
    with pytest.raises(envoi.ContentTypeNotSupportedError, match=r"parts\[1\] is 'audio/wav'"):
        await client.send("listen", envoi.Part(raw=b"", media_type="audio/wav"))
    assert (await client.send(envoi.Part(raw=b"", media_type="Image/PNG; q=1"))).text == "fine"


async def test_extensions_are_required_and_activated(start, connect, http):
    @envoi.agent(extensions=[envoi.AgentExtension(uri="urn:must", required=True), envoi.AgentExtension(uri="urn:may")])
    async def extended(ctx):
        return {"activated": [ctx.extensions.activate(uri) for uri in ("urn:must", "urn:may")]}

    url = (await start(extended)).url
    with pytest.raises(envoi.ExtensionSupportRequiredError, match="urn:must"):
        await connect(url).send("go")
    assert (await connect(url, extensions=["urn:must"]).send("go")).data == {"activated": [True, False]}
    headers = [("A2A-Extensions", "urn:may, urn:unknown"), ("A2A-Extensions", "urn:must")]
    for method in "SendMessage", "SendStreamingMessage":
        response = await http.post(url, json=rpc(method, message=message()), headers=headers)
        assert response.headers["a2a-extensions"] == "urn:must, urn:may"
