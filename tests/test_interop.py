"""Envoi and the official SDKs, in both directions, over real sockets."""

import asyncio
import itertools
import json
import uuid
from typing import Literal

import grpc
import pytest
from a2a import types as official
from a2a.client import ClientConfig, create_client
from a2a.utils.errors import TaskNotCancelableError, TaskNotFoundError
from processes import run
from sdks import ENVIRONMENT, program
from support import collect, shown, until

import envoi
from envoi import TaskState

BINARY = bytes(range(256))


@envoi.agent
async def peer_agent(ctx):
    if ctx.text == "ask":
        yield envoi.TaskStatus.input_required("Which one?")
    if ctx.text == "hang":
        await asyncio.Event().wait()
    yield "You said "
    yield ctx.text
    for part in ctx.files:
        yield envoi.Part(raw=part.raw[::-1])  # an echo would hide an encoding that is wrong both ways


@envoi.agent
async def in_straight_lines(ctx):
    """To a caller it is `peer_agent`, but it is written with durable calls."""
    text = await ctx.step("read", str, ctx.text)
    if text == "ask":
        text = await ctx.ask("Which one?", Literal["green", "red"], timeout=600)
    if text == "hang":
        await ctx.wait_for("never")
    async for words in ctx.stream("words", iter, ["You said ", text]):
        yield words
    await ctx.sleep(0.12)
    for part in ctx.files:
        yield envoi.Part(raw=await ctx.step("reverse", bytes, part.raw[::-1]))


both_styles = pytest.mark.parametrize("agent", [peer_agent, in_straight_lines], ids=["turns", "durable"])


def request(text, *parts, task_id="", **configuration):
    parts = [official.Part(text=text), *parts]
    message = official.Message(message_id=str(uuid.uuid4()), role=official.Role.ROLE_USER, parts=parts, task_id=task_id)
    return official.SendMessageRequest(message=message, configuration=configuration)


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])
@both_styles
async def test_the_official_client_calls_envoi(start, cleanup, binding, store, agent):
    url = (await start(agent, store=store, grpc=True, keep_alive=0.005)).url
    settings = {"supported_protocol_bindings": [binding], "grpc_channel_factory": grpc.aio.insecure_channel}
    blocking, streaming = [
        await cleanup.enter_async_context(await create_client(url, ClientConfig(streaming=streams, **settings)))
        for streams in (False, True)
    ]
    states = official.TaskState

    (sent,) = await collect(blocking.send_message(request("hi", official.Part(raw=BINARY))))
    assert sent.task.status.state == states.TASK_STATE_COMPLETED
    assert (sent.task.artifacts[0].parts[0].text, sent.task.artifacts[1].parts[0].raw) == ("You said hi", BINARY[::-1])
    assert await blocking.get_task(official.GetTaskRequest(id=sent.task.id)) == sent.task

    asked = await collect(streaming.send_message(request("ask")))
    assert asked[-1].status_update.status.message.parts[0].text == "Which one?"
    answered = await collect(streaming.send_message(request("green", task_id=asked[0].task.id)))
    assert "".join(part.text for each in answered for part in each.artifact_update.artifact.parts) == "You said green"
    assert answered[-1].status_update.status.state == states.TASK_STATE_COMPLETED

    (hanging,) = await collect(blocking.send_message(request("hang", return_immediately=True)))
    events = streaming.subscribe(official.SubscribeToTaskRequest(id=hanging.task.id))
    assert (await anext(events)).task.status.state == states.TASK_STATE_WORKING
    cancel = official.CancelTaskRequest(id=hanging.task.id)
    assert (await blocking.cancel_task(cancel)).status.state == states.TASK_STATE_CANCELED
    assert [each.status_update.status.state for each in await collect(events)] == [states.TASK_STATE_CANCELED]

    first = await blocking.list_tasks(official.ListTasksRequest(page_size=2))
    second = await blocking.list_tasks(official.ListTasksRequest(page_size=2, page_token=first.next_page_token))
    assert [task.id for task in (*first.tasks, *second.tasks)] == [hanging.task.id, asked[0].task.id, sent.task.id]
    assert (first.total_size, second.next_page_token) == (3, "")

    with pytest.raises(TaskNotCancelableError):
        await blocking.cancel_task(cancel)
    with pytest.raises(TaskNotFoundError):
        await blocking.get_task(official.GetTaskRequest(id="missing"))


def carries_files(sdk, binding):
    """On HTTP+JSON, a2a-sdk 0.3 puts a file's base64 through base64 again, against its own proto file."""
    return (sdk, binding) != ("a2a-sdk 0.3", "HTTP+JSON")


@pytest.mark.slow
@pytest.mark.parametrize("sdk", ["a2a-sdk 0.3", "@a2a-js/sdk"])
@both_styles
async def test_the_other_official_clients_call_envoi(start, sdk, binding, agent):
    url = (await start(agent, keep_alive=0.005)).url
    file = BINARY if carries_files(sdk, binding) else b""
    done = await asyncio.to_thread(run, *program(sdk, "client"), url, binding, file.hex(), env=ENVIRONMENT)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "sent": ["completed", "You said hi", file[::-1].hex()],
        "asked": ["input-required", "Which one?"],
        "answered": ["completed", "You said green"],
        "canceled": "canceled",
        "subscription ended": "canceled",
    }


@pytest.mark.parametrize(
    ("sdk", "binding"),
    [*itertools.product(["a2a-sdk 1", "a2a-sdk 0.3", "@a2a-js/sdk"], ["JSONRPC", "HTTP+JSON"]), ("a2a-sdk 1", "GRPC")],
)
async def test_envoi_calls_the_official_servers(official_server, connect, sdk, binding):
    client = connect(official_server(sdk), binding=binding)
    chat = client.conversation()

    files = [BINARY] if carries_files(sdk, binding) else []
    sent = await chat.send("hi", [envoi.Part(raw=file) for file in files])
    assert (sent.state, sent.text) == (TaskState.COMPLETED, "You said hi")
    assert [part.raw[::-1] for part in sent.files] == files
    assert await client.get_task(sent.task.id) == sent.task

    assert shown(await collect(chat.stream("ask"))) == "Which one?"
    asked = chat.task_id
    answered = await collect(chat.stream("green"))
    assert (shown(answered), answered[-1].task.id) == ("You said green", asked)
    question = await chat.send("ask")
    assert (await chat.send("black")).text == "You said black"

    hanging = await chat.send("hang", wait=False)
    updates = client.subscribe(hanging.task.id)
    await until(updates, lambda update: update.reply.state is TaskState.WORKING)
    assert (await client.cancel_task(hanging.task.id)).status.state is TaskState.CANCELED
    assert (await collect(updates))[-1].reply.state is TaskState.CANCELED

    if sdk != "a2a-sdk 0.3":
        listed = [task.id async for task in client.list_tasks(context_id=chat.context_id, page_size=3)]
        assert listed == [hanging.task.id, question.task.id, asked, sent.task.id]
    with pytest.raises(envoi.TaskNotFoundError):
        await client.get_task("missing")
    with pytest.raises(envoi.TaskNotCancelableError):
        await client.cancel_task(sent.task.id)
