"""An agent in straight lines, as its callers see it."""

import asyncio
import dataclasses
from typing import Literal

from support import collect, outline, shown

import envoi
from envoi import TaskState, TaskStatus


@dataclasses.dataclass
class Address:
    street: str
    floor: int


async def test_each_turn_has_only_what_is_new_and_records_stay_private(serve):
    @envoi.agent
    async def agent(ctx):
        yield TaskStatus.working("Loading")
        yield str(len(await ctx.step("load", lambda: "private")))
        await ctx.sleep(0.12)
        async for word in ctx.stream("words", iter, "ab"):
            yield word
        yield await ctx.ask("Which?", Literal["red", "blue"])
        address = await ctx.ask("Where?", Address)
        await ctx.wait_for("settled")
        yield f"floor {address.floor}"

    client = await serve(agent)
    chat = client.conversation()
    updates = await collect(chat.stream("go"))
    assert (shown(updates), updates[-1].reply.schema) == ("7ab", {"type": "string", "enum": ["red", "blue"]})
    assert outline(updates)[-6:] == ["working", "[7]", "[a]", "[b]", "[]", "input_required"]
    assert "Choose one of: red, blue." in (await chat.send("green")).text
    updates = await collect(chat.stream("Blue"))
    assert (shown(updates), {*updates[-1].reply.schema["properties"]}) == ("blue", {"street", "floor"})
    await client.server.signal(await client.real_id(chat.task_id), "settled", "private")
    reply = await chat.send({"street": "High", "floor": 2})
    assert (reply.state, reply.text) == (TaskState.COMPLETED, "floor 2")
    task = await client.onlooker.get_task(reply.task.id)
    assert ([each.text for each in task.artifacts], "private" in task.to_json()) == (["7ab", "blue", "floor 2"], False)


async def test_a_running_task_takes_a_message_if_it_has_an_inbox(serve):
    has_message = asyncio.Event()

    @envoi.agent(inbox=True)
    async def agent(ctx):
        yield "began "
        await has_message.wait()
        yield " ".join(each.text for each in await ctx.inbox())

    client = await serve(agent)
    first = client.stream("go")
    task_id = (await anext(first)).task.id
    second = client.stream("a correction", task_id=task_id)
    await anext(second)
    has_message.set()
    for updates in first, second:
        assert (await collect(updates))[-1].reply.text == "began a correction"
