"""Seeded, mutated requests to every codec. Whatever is accepted must then be stored, and readable in every version."""

import contextlib
import json
import random

import grpc
import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format
from support import DIALECTS, collect

import envoi

ODD = [
    None,
    True,
    0,
    -1,
    2**31,
    2**64,
    1.5,
    1e308,
    "",
    "\x00",
    "é" * 300,
    "AA==",
    "user",
    "text",
    "file",
    [],
    [[]],
    [None],
    {},
]
ODD += [{"": None}, {"data": []}, {"kind": "data", "data": {}}, "9999-12-31T23:59:59-23:59", "tasks/x", "http://["]
PARTS = [
    envoi.Part(text="a"),
    envoi.Part(raw=b"\xff", filename="f"),
    envoi.Part(data=[1]),
    envoi.Part(url="u", metadata={"a": 1}),
]


@envoi.agent
async def mirror(ctx):
    yield envoi.Artifact(parts=ctx.message.parts, metadata=ctx.metadata)
    yield envoi.TaskStatus.input_required(ctx.message)


def mutated(value, rng):
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        value, place = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.12:
            del value[place]
        else:
            value[place] = mutated(value[place], rng)
        return value
    return rng.choice(ODD)


def with_odd_bytes(data, rng):
    at = rng.randrange(len(data) + 1)
    return (
        data[:at]
        + rng.choice([b"", b"\xff", b"\\ud800", b"1e999", b"9" * 5000, rng.randbytes(2)])
        + data[at + rng.randrange(3) :]
    )


async def exercise(client):
    """One of each request. Its webhooks are for a port that the server will not connect to."""
    hook = envoi.TaskPushNotificationConfig(url="http://localhost:1/", id="h", token="t")
    task = (await client.send(PARTS, metadata={"m": 1}, history_length=3)).task
    calls = [
        lambda: collect(client.stream(envoi.Message(parts=PARTS, reference_task_ids=[task.id]), task_id=task.id)),
        lambda: client.send("x", webhook=hook),
        lambda: client.create_webhook(task.id, hook),
        lambda: client.list_webhooks(task.id),
        lambda: client.delete_webhook(task.id, "h"),
        lambda: collect(
            client.list_tasks(state=envoi.TaskState.WORKING, page_size=1, updated_after=task.status.timestamp)
        ),
        lambda: client.cancel_task(task.id),
    ]
    for call in calls:
        with contextlib.suppress(envoi.A2AError):
            await call()


async def check_all_is_readable(url, connect, caplog):
    tasks = await collect(connect(url).list_tasks())
    assert len(tasks) > 5
    for dialect in DIALECTS:
        client = connect(url, **dialect.options)
        for task in tasks[::7]:
            await client.get_task(task.id)
    assert [record.getMessage() for record in caplog.records if record.levelname == "ERROR"] == []


@pytest.mark.slow
@pytest.mark.parametrize("spoken", [each for each in DIALECTS if each.binding != "GRPC"], ids=str)
async def test_no_mutation_of_a_request_causes_an_internal_error(start, connect, http, shared, spoken, caplog):
    url, requests, rng = (await start(mirror, store=shared, grpc=True)).url, [], random.Random(str(spoken))

    async def keep(request):
        requests.append(request)

    http.event_hooks["request"] = [keep]
    await exercise(connect(url, http_client=http, retries=0, **spoken.options))
    http.event_hooks["request"] = []
    for request in rng.choices(requests[1:], k=300):
        target, body = request.url, request.content
        if body and rng.random() < 0.85:
            body = json.dumps(mutated(json.loads(body), rng)).encode()
        elif body:
            body = with_odd_bytes(body, rng)
        else:
            target = target.copy_set_param(
                rng.choice(["pageSize", "pageToken", "status", "historyLength", "contextId"]), str(rng.choice(ODD))
            )
        response = await http.request(request.method, target, content=body, headers={"a2a-version": spoken.version})
        assert (response.status_code < 500, "-32603" in response.text) == (True, False), body
    await check_all_is_readable(url, connect, caplog)


async def test_nor_does_one_of_a_protobuf_message(start, connect, cleanup, caplog):
    url, rng = (await start(mirror, grpc=True)).url, random.Random(0)
    address = (await connect(url).card()).supported_interfaces[-1].url
    send = (await cleanup.enter_async_context(grpc.aio.insecure_channel(address))).unary_unary(
        "/lf.a2a.v1.A2AService/SendMessage"
    )
    given = envoi.SendMessageRequest(
        message=envoi.Message(message_id="m", role=envoi.Role.USER, parts=PARTS), metadata={"n": 1.5}
    )
    valid = json_format.Parse(given.to_json(), a2a_pb2.SendMessageRequest()).SerializeToString()
    outcomes = set()
    for _ in range(500):
        data = bytearray(valid)
        data[rng.randrange(len(data))] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
        call = send(bytes(data))
        outcomes.add((await call.code()).name)
    assert {"OK", "INVALID_ARGUMENT"} <= outcomes <= {"OK", "INVALID_ARGUMENT", "NOT_FOUND"}
    await check_all_is_readable(url, connect, caplog)
