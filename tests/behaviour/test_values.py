import json
import random

import pytest
from support import collect

import envoi
from envoi import Message, Part, TaskStatus

TEXT = 'NUL \x00, line\nbreaks\r\n\u2028\x85, \\" 你好 مرحبا नमस्ते 🫖 data: {['
VALUES = {"five": 5, "float": 5.0, "big": 9007199254740993, "huge": -(10**30), "null": None, "tiny": 5e-324, TEXT: TEXT}


def exact(value, dialect):
    """As text, in which 5 and 5.0 differ."""
    return json.dumps(value, sort_keys=dialect.binding == "GRPC")


def over(dialect, values):
    """Protobuf has only doubles, and its maps have no order."""
    if dialect.binding != "GRPC":
        return values
    return values | {"float": 5, "big": 9007199254740992, "huge": -1e30}


async def test_values_survive_messages_artifacts_state_and_the_store(serve, dialect):
    @envoi.agent
    async def mirror(ctx):
        if not ctx.state:
            ctx.state = {"data": ctx.data, "metadata": ctx.metadata}
            yield TaskStatus.input_required(ctx.text)
        yield ctx.text
        yield Part(data=None)
        yield ctx.state

    client = await serve(mirror)
    chat = client.conversation(context_id=TEXT)
    assert (await chat.send(TEXT, VALUES, metadata=VALUES)).text == TEXT
    reply = (await collect(chat.stream(TEXT)))[-1].reply
    assert reply.text == TEXT
    values = over(dialect, VALUES)
    assert exact(reply.data, dialect) == exact({"data": values, "metadata": values}, dialect)

    stored = await client.get_task(reply.task.id)
    assert (stored.context_id, stored.artifacts) == (TEXT, reply.task.artifacts)
    assert len(await collect(client.onlooker.list_tasks(context_id=TEXT))) == 1
    assert exact(stored.history[0].parts[1].data, dialect) == exact(values, dialect)
    assert (stored.artifacts[1].parts[0].kind, stored.artifacts[1].parts[0].data) == ("data", None)


@pytest.mark.heavy
@pytest.mark.filterwarnings("error")
async def test_a_large_file_arrives_whole_both_ways(serve):
    content = random.Random(1).randbytes(5_000_000)  # above the 4 MiB that gRPC takes by default

    @envoi.agent
    async def mirror(ctx):
        return ctx.files[0]

    client = await serve(mirror)
    part = Part(raw=content, filename="noise.bin", media_type="application/octet-stream")
    assert (await client.send(part, history_length=0)).files == [part]
    assert (await collect(client.stream(part)))[-1].reply.files == [part]


async def test_a_handler_cannot_change_what_is_already_said(serve):
    @envoi.agent
    async def meddling(ctx):
        ctx.data["list"].append(object())
        ctx.task.history.clear()
        result = {"count": 1}
        yield result
        result["count"] = 2

    reply = await (await serve(meddling)).send({"list": []})
    assert (reply.data, reply.task.history[0].parts[0].data) == ({"count": 1}, {"list": []})


async def test_the_context_describes_the_request_without_its_credentials(serve, dialect):
    @envoi.agent
    async def nosy(ctx):
        return {
            "text": ctx.text,
            "files": [part.url for part in ctx.files],
            "ids": [ctx.task_id, ctx.context_id, ctx.message.message_id],
            "modes": ctx.configuration.accepted_output_modes,
            "trace": ctx.headers["X-Trace"],
            "secrets": [name for name, value in ctx.headers.items() if "hunter2" in value],
            "rest": [ctx.caller.id, ctx.tenant, ctx.attempt, ctx.is_cancelled, list(ctx.extensions)],
        }

    secrets = dict.fromkeys(["Authorization", "Cookie", "X-API-Key", "X-Amz-Security-Token", "apikey"], "hunter2")
    client = await serve(nosy)
    reply = await client.send(
        Message(message_id="mine", parts=[Part(text="a"), Part(url="https://example.com/f"), Part(text="b")]),
        headers={"x-trace": "7", **secrets},
        extensions=["urn:a", "urn:b"],
        accepted_output_modes=["text/html"],
    )
    task = await client.onlooker.get_task(reply.task.id)
    assert task.history[0].message_id == "mine" or dialect.version == "0.1"
    assert reply.data == {
        "text": "a\nb",
        "files": ["https://example.com/f"],
        "ids": [task.id, reply.task.context_id, task.history[0].message_id],
        "modes": ["text/html"],
        "trace": "7",
        "secrets": [],
        "rest": ["", "", 1, False, ["urn:a", "urn:b"]],
    }


@pytest.mark.needs("references")
async def test_a_handler_can_look_back(serve):
    @envoi.agent
    def remembering(ctx):
        ctx.sync.checkpoint()
        return {
            "earlier": [task.history[0].text for task in ctx.sync.conversation()],
            "related": [task.history[0].text for task in ctx.sync.related_tasks()],
        }

    client = await serve(remembering)
    elsewhere = (await client.send("elsewhere")).task.id
    chat = client.conversation()
    await chat.send("one")
    await chat.send("two")
    reply = await chat.send(Message(parts=[Part(text="three")], reference_task_ids=["gone", elsewhere]))
    assert reply.data == {"earlier": ["one", "two"], "related": ["elsewhere"]}
