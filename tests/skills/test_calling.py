"""Picking a skill and filling its arguments, in every version and binding."""

import asyncio
from decimal import Decimal

import pytest
import shop
from shop import Receipt
from support import collect

import envoi
from envoi import AgentSkill, InvalidParamsError, Message, Part, TaskState, TaskStatus
from envoi.testing import TestServer, check_replays

PARCEL = {"lines": [{"sku": "tea", "quantity": 2}], "to": {"street": "Main", "floor": 3}}


@pytest.fixture
def serve(start, connect, dialect):
    async def serve(agent):
        server = await start(agent, grpc=dialect.binding == "GRPC")
        client = connect(server.url, **dialect.options)
        client.tasks = lambda: collect(connect(server.url).list_tasks())
        return client

    return serve


def agent_with(*functions, **options):
    agent = envoi.Agent(card=envoi.AgentCard(name="Agent"), **options)
    for function in functions:
        agent.skill(function)
    return agent


async def test_arguments_arrive_as_their_types_and_a_result_is_parsed(serve):
    client = await serve(shop.make())
    reply = await client.send({"order": "A-17", "amount": "12.50", "times": 2}, skill="quote")
    assert (reply.parse(Receipt), str(reply.parse(Receipt).amount)) == (Receipt("A-17", Decimal(25)), "25.00")
    updates = await collect(client.stream(PARCEL | {"on": "2030-01-31"}, skill="ship"))
    assert updates[-1].reply.text == (
        "([Line(sku='tea', quantity=2, speed=<Speed.SLOW: 'slow'>)], Address(street='Main', floor=3), "
        "datetime.date(2030, 1, 31), False)"
    )


@pytest.mark.parametrize(
    ("skill", "content", "told"),
    [
        ("nope", "hi", "message.metadata.skillId: There is no skill 'nope'. The skills are: quote(order: text; "),
        (
            None,
            "hi",
            "ship(lines: a list, each an object with sku, quantity, speed; to: an object with street, floor; on?",
        ),
        ("quote", {"order": "A"}, "amount: is required. Expected a number"),
        ("quote", {"ordr": "A"}, "ordr: is an unknown argument. Expected one of: order, amount, times; order: is req"),
        ("quote", {"order": "A", "amount": "NaN"}, "amount: Expected a finite number"),
        ("quote", {"order": "A", "amount": "lots"}, "amount: Invalid decimal string. Expected a number"),
        ("quote", {"order": "A", "amount": 1, "times": "2"}, "times: Expected `int`, got `str`"),
        ("quote", {"order": "A", "amount": 1, "times": 2.5}, "times: Expected `int`, got `float`"),
        ("quote", {"order": "A", "amount": 1, "times": True}, "times: Expected `int`, got `bool`"),
        ("quote", Part(data=["A"]), "message.parts[0].data: Expected an object"),
        (
            "ship",
            PARCEL | {"lines": [{"sku": "a"}]},
            "lines[0].quantity: Object missing required field `quantity`. Expected a whole",
        ),
        (
            "ship",
            PARCEL | {"lines": [{"sku": "a", "quantity": 1, "speed": "warp"}]},
            "lines[0].speed: Invalid enum value 'warp'. Expected one of: slow, fast",
        ),
        ("ship", PARCEL | {"to": {"street": "a", "floor": -1}}, "to.floor: Input should be greater than or equal to 0"),
        ("ship", PARCEL | {"to": {}}, "to.street: Field required. Expected text"),
        ("ship", PARCEL | {"on": "2030-02-30"}, "on: Invalid RFC3339 encoded date. Expected a date"),
        (
            "quote",
            ["A", {"amount": 1}, Part(raw=b"")],
            "message.parts: has more files than the 0 that this skill takes",
        ),
        ("scan", "hi", "page: is required. Expected a file"),
        ("scan", {"page": {"text": "a"}}, "page: Expected a file"),
    ],
)
async def test_bad_input_names_its_place_and_makes_no_task(serve, skill, content, told):
    client = await serve(shop.make())
    with pytest.raises(InvalidParamsError) as caught:
        await client.send(content, skill=skill)
    assert told in caught.value.message
    assert await client.tasks() == []


async def test_every_problem_is_in_the_details_and_none_is_long(connect):
    arguments = {"order": 1, **{f"\n{at}" + "x" * 9000: 0 for at in range(100)}}
    with pytest.raises(InvalidParamsError) as caught:
        await connect(shop.make()).send(arguments, skill="quote")
    assert [each["field"] for each in caught.value.details[0]["fieldViolations"]][-2:] == ["order", "amount"]
    assert ("\n" in caught.value.message, len(caught.value.message) < 3000) == (False, True)


async def test_text_fills_the_only_required_str_and_files_fill_parts_in_order(serve):
    client = await serve(shop.make())
    assert (await client.send("A-1", {"amount": 2}, skill="quote")).parse(Receipt).order == "A-1"
    files = [Part(raw=b"a"), Part(url="https://example.com/b"), Part(raw=b"c")]
    assert (await client.send("no label", files, skill="scan")).text == "a https://example.com/b c"
    assert (await client.send({"page": files[2], "label": "+"}, files[0], skill="scan")).text == "+c a"


async def test_a_file_in_the_data_is_held_to_the_input_modes(connect):
    client = connect(shop.make(lambda ctx: "", input_modes=["text/plain", "application/json"]))
    with pytest.raises(envoi.ContentTypeNotSupportedError, match="image/png"):
        await client.send({"page": Part(raw=b"a", media_type="image/png")}, skill="scan")


async def test_a_message_that_names_none_goes_to_the_handler_or_else_to_the_only_skill(serve):
    def greet(name: str, greeting: str = "Hello"):
        return f"{greeting}, {name}"

    assert (await (await serve(shop.make(lambda ctx: f"[{ctx.skill}]"))).send("hi")).text == "[]"
    assert (await (await serve(agent_with(greet))).send("Ada")).text == "Hello, Ada"


async def test_a_skill_of_the_card_is_refused_if_there_is_no_handler_for_it(connect):
    agent = envoi.Agent(card=envoi.AgentCard(name="A", skills=[AgentSkill(id="listed")]))
    agent.skill(id="typed")(lambda: None)
    with pytest.raises(InvalidParamsError, match=r"'listed' has no function\. The skills are: typed\(\)$"):
        await connect(agent).send("a", skill="listed")


async def test_a_message_that_continues_a_finished_task_is_checked_as_a_first_one(start, connect):
    agent = envoi.Agent(card=envoi.AgentCard(name="A"))
    agent.skill(id="open")(lambda: "done")
    agent.skill(id="guarded", scopes=["all"])(lambda: "secret")
    client = connect(await start(agent, continue_finished=True))
    task_id = (await client.send(skill="open")).task.id
    with pytest.raises(envoi.HTTPError, match="needs the scopes all"):
        await client.send(skill="guarded", task_id=task_id)
    assert (await client.send(skill="open", task_id=task_id)).text == "done"


async def test_an_agent_without_typed_skills_may_read_the_key_in_its_own_way(connect):
    client = connect(envoi.agent(skills=[AgentSkill(id="own")])(lambda ctx: f"{ctx.skill}{ctx.message.metadata}"))
    assert (await client.send(Message(parts=[Part(text="a")], metadata={"skillId": 7}))).text == "{'skillId': 7}"
    assert (await client.send("a", skill="own")).text == "own{'skillId': 'own'}"
    with pytest.raises(InvalidParamsError, match=r"There is no skill 'other'\. The skills are: own"):
        await client.send("a", skill="other")


async def test_a_task_keeps_its_skill_and_its_arguments_across_turns(serve):
    async def order(ctx, drink: str):
        yield f"{ctx.text} {drink}" if ctx.state else None
        ctx.state["asked"] = True
        yield TaskStatus.input_required("Which?")

    def other():
        return "other"

    client = await serve(agent_with(order, other))
    chat = client.conversation()
    await chat.send("tea", skill="order")
    with pytest.raises(InvalidParamsError, match=r"has the skill 'order'\. Start a new task"):
        await chat.send("green", skill="other")
    assert [(await chat.send("green", **options)).text for options in ({}, {"skill": "order"})] == ["green tea"] * 2


async def test_every_kind_of_function_is_a_skill_and_stays_what_it_was(connect):
    async def a(number: int, /) -> int:
        return number + 1

    def b(ctx: envoi.Context, *, number: int):
        return ctx.sync.step("add", sum, [number, 1])

    async def c(number: int, ctx: "envoi.Context"):
        yield await ctx.step("add", sum, [number, 1])

    def d(number: int):
        yield number + 1

    class Adder:
        def e(self, number: int):
            return number + 1

    agent = agent_with(a, b, c, Adder().e)
    assert (agent.skill(d), agent.skill(id="f")(d), await a(1)) == (d, d, 2)
    client = connect(agent)
    assert [(await client.send({"number": 1}, skill=each)).parse(int) for each in "abcdef"] == [2] * 6


async def test_a_skill_without_arguments_needs_no_content_on_any_way_to_send(start, connect):
    def ping():
        return "pong"

    inner = agent_with(ping)
    inner.skill(id="second")(ping)
    remote = envoi.RemoteAgent((await start(inner)).url)

    async def calls(ctx):
        return "".join(
            each.text for each in await asyncio.gather(*(ctx.call(to, skill="ping") for to in (inner, remote)))
        )

    async def delegates(ctx):
        await remote.delegate(ctx, skill="ping")

    def blocking():
        with envoi.SyncClient(inner) as client:
            return client.conversation().send(skill="ping").text

    outer = connect(agent_with(calls, delegates))
    replies = [
        await outer.send(skill="calls"),
        await outer.send(skill="delegates"),
        await connect(remote).send(skill="ping"),
    ]
    assert [*(each.text for each in replies), await asyncio.to_thread(blocking)] == ["pongpong", "pong", "pong", "pong"]


async def test_a_skill_that_delegates_does_not_pass_its_own_id_on(start, connect):
    remote = envoi.RemoteAgent((await start(envoi.agent(lambda ctx: repr(ctx.message.metadata)))).url)

    async def forward(ctx):
        await remote.delegate(ctx)

    assert (await connect(agent_with(forward)).send("hi", skill="forward")).text == "None"


async def test_a_skill_is_replayed_after_every_crash():
    paid = []

    async def pay(ctx, amount: Decimal):
        await ctx.step("pay", paid.append, str(amount))
        await ctx.sleep(60)
        return amount * await ctx.ask("Times?", int)

    async def conversation(server):
        paid.clear()
        await server.send({"amount": "1.10"})
        await server.advance(60)
        assert ((await server.send("3")).parse(Decimal), paid) == (Decimal("3.30"), ["1.10"])

    await check_replays(agent_with(pay), conversation)


async def test_an_inbox_message_runs_the_same_skill_again():
    async def note(ctx, title: str):
        await ctx.sleep(1)
        return f"{title}:{ctx.text} "

    async with TestServer(agent_with(note, inbox=True)) as server:
        await server.send("more", task_id=(await server.send("list")).task.id)
        await server.advance(2)
        (task,) = await collect(server.client.list_tasks(include_artifacts=True))
    assert "".join(each.text for each in task.artifacts) == "list:list list:more "


async def test_another_replica_goes_on_with_the_skill_or_says_that_a_deploy_took_it(start, connect, durable):
    async def ask(ctx, name: str):
        return name + await ctx.ask("And?")

    def changed(name: int): ...

    def added(): ...

    first = await start(agent_with(ask), store=durable)
    task_ids = [(await connect(first.url).send("a")).task.id for _ in range(3)]
    await first.stop()
    has_changed = agent_with()
    has_changed.skill(id="ask")(changed)
    told = []
    for task_id, agent in zip(task_ids, [agent_with(added, ask), agent_with(added), has_changed], strict=True):
        server = await start(agent, store=durable)
        told.append((await connect(server.url).send("b", task_id=task_id)).text.partition(" Reference")[0])
        await server.stop()
    assert told == [
        "ab",
        "The agent no longer has the skill ask, which this task began with.",
        "The skill ask no longer takes the arguments that this task began with "
        "(name: is required. Expected a whole number).",
    ]


async def test_a_canceled_skill_is_interrupted_and_the_hook_knows_which_it_was(connect):
    seen = asyncio.Queue()

    async def hang():
        seen.put_nowait("begun")
        await asyncio.Event().wait()

    agent = agent_with(hang)

    @agent.on_cancel
    async def hook(ctx):
        seen.put_nowait(ctx.skill)

    client = connect(agent)
    task = (await client.send(skill="hang", wait=False)).task
    await seen.get()
    assert ((await client.cancel_task(task.id)).status.state, await seen.get()) == (TaskState.CANCELED, "hang")


async def test_parse_says_why_there_is_nothing_of_that_type(connect):
    client = connect(envoi.agent(lambda ctx: getattr(TaskStatus, ctx.text)("Why?") if ctx.text else ctx.data["say"]))
    assert (await client.send({"say": '{"order": "A", "amount": 1}'})).parse(Receipt) == Receipt("A", Decimal(1))
    assert (await client.send({"say": "fast"})).parse(shop.Speed) is shop.Speed.FAST
    assert (await client.send({"say": None})).parse(Receipt | None) is None
    with pytest.raises(ValueError, match=r"does not fit Receipt: Expected `str`, got `int` - at `\$.order`"):
        (await client.send({"say": {"order": 1}})).parse(Receipt)
    with pytest.raises(ValueError, match=r"the task is input-required: 'Why\?'"):
        (await client.send("input_required")).parse(Receipt)
    with pytest.raises(envoi.TaskFailedError):
        (await client.send("rejected")).parse(Receipt)
