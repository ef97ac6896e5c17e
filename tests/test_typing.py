"""The public API as an editor, a type checker and FastAPI see it."""

import dataclasses
import importlib
import inspect
import sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import fastapi
import httpx2
import msgspec
import pydantic
import pytest
from processes import run
from support import executor
from test_frozen import MODULES

import envoi
from envoi import Part, Task, TaskStatus

CHECKED = """
from decimal import Decimal
import dataclasses, envoi

agent = envoi.Agent(card=envoi.AgentCard(name="A"))

@dataclasses.dataclass
class Receipt:
    amount: Decimal

@agent.skill(scopes=["a"])
async def refund(ctx: envoi.Context, amount: Decimal) -> Receipt:
    return await refund(ctx, "wrong")  # error

@agent.skill
def plain(count: int) -> int:
    return plain(count).upper()  # error

async def call(client: envoi.Client, options: envoi.SendOptions) -> Decimal:
    await client.send(3)  # error
    await client.send("a", skil="a")  # error
    envoi.SyncClient("url", tokn="a")  # error
    envoi.RemoteAgent("url", token=lambda ctx: "a", timeout="long")  # error
    return (await client.send(Receipt(Decimal(1)), {"a": 1}, "text", **options)).parse(Receipt).amount
"""


def public_functions():
    for module in map(importlib.import_module, MODULES):
        for thing in (getattr(module, name) for name in module.__all__):
            members = vars(thing).items() if isinstance(thing, type) else [("", thing)]
            public = (getattr(each, "fget", each) for name, each in members if name[:1] != "_" or name == "__init__")
            yield from (each for each in public if inspect.isfunction(each) and each.__module__ != "typing")


def test_every_parameter_has_a_type_and_every_set_of_options_is_an_exported_one():
    for function in public_functions():
        for each in inspect.signature(function).parameters.values():
            assert each.name == "self" or each.annotation is not each.empty, function
            if each.kind is each.VAR_KEYWORD:
                (options,) = each.annotation.__args__
                assert getattr(options, "__forward_arg__", None) in envoi.__all__ or options.__name__ in envoi.__all__


@pytest.mark.parametrize(
    ("options", "function", "left_out"),
    [
        (envoi.ClientOptions, envoi.Client, set()),
        (envoi.RemoteOptions, envoi.Client, {"retries"}),
        (envoi.ServerOptions, envoi.Server, set()),
        (envoi.AgentOptions, envoi.agent, {"retries"}),
    ],
)
def test_an_option_type_has_the_keywords_of_its_function(options, function, left_out):
    keywords = {name for name, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY}
    assert options.__annotations__.keys() == keywords - left_out


@pytest.mark.slow
def test_a_type_checker_sees_through_the_decorators_and_options(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(CHECKED)
    result = run(sys.executable, "-m", "mypy", "--strict", "user.py", cwd=tmp_path)
    found = {int(line.split(":")[1]) for line in result.stdout.splitlines() if ": error:" in line}
    assert found == {at for at, line in enumerate(CHECKED.splitlines(), 1) if line.endswith("# error")}, result.stdout


def test_a_part_without_data_has_none_and_one_with_null_is_still_data():
    text, null = Part(text="a"), Part.from_json('{"data": null}')
    assert [(each.data, each.kind, each.to_json()) for each in (text, null)] == [
        (None, "text", '{"text":"a"}'),
        (None, "data", '{"data":null}'),
    ]
    null.data = 1
    assert (null, msgspec.structs.replace(text, filename="b").kind) == (Part(data=1), "text")


async def test_a_fastapi_route_takes_and_returns_protocol_types():
    app = fastapi.FastAPI()
    task = Task(id="t", context_id="c", status=TaskStatus.completed([Part(raw=b"\xff"), Part(data=None)]))

    @app.get("/bare")
    def bare():
        return {"task": task}

    @app.post("/typed")
    def typed(given: Annotated[Task, fastapi.Body()]) -> list[Task]:
        return [given, task]

    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://app") as http:
        as_json = (await http.get("/bare")).json()["task"]
        assert (Task.from_json(as_json), as_json["contextId"]) == (task, "c")
        assert (await http.post("/typed", json=as_json)).json() == [as_json] * 2
        assert (await http.post("/typed", json={"id": 1})).status_code == 422
        assert "/typed" in (await http.get("/openapi.json")).json()["paths"]


@dataclasses.dataclass
class Price:
    amount: Decimal


class Tag(msgspec.Struct):
    name: str


class Person(pydantic.BaseModel):
    first_name: str = pydantic.Field(alias="firstName")


FILE = Part(raw=Path(__file__).read_bytes(), filename="test_typing.py", media_type="text/x-python")


@pytest.mark.parametrize(
    ("value", "parts"),
    [
        ("a", [Part(text="a")]),
        ({"a": Decimal("1.0")}, [Part(data={"a": "1.0"})]),
        (Price(Decimal(2)), [Part(data={"amount": "2"})]),
        (Tag("a"), [Part(data={"name": "a"})]),
        (Person(firstName="Ada"), [Part(data={"firstName": "Ada"})]),
        ([1, "a"], [Part(data=[1, "a"])]),
        (([1], [2]), [Part(data=[[1], [2]])]),
        ([Tag("a")], [Part(data=[{"name": "a"}])]),
        (Path(__file__), [FILE]),
        (["a", Tag("b"), Path(__file__)], [Part(text="a"), Part(data={"name": "b"}), FILE]),
    ],
    ids=lambda each: type(each).__name__,
)
async def test_a_value_is_the_same_content_however_it_is_passed(connect, value, parts):
    async def update(ctx, updater):
        await updater.add_artifact(value)
        await updater.complete(value)

    yielded = (await connect(envoi.agent(lambda ctx: value)).send(value)).task
    updated = (await connect(executor(update)).send("go")).task
    holders = yielded.history[0], yielded.artifacts[0], updated.artifacts[0], updated.status.message
    assert [each.parts for each in holders] == [parts] * 4


async def test_a_list_of_strings_is_data_only_when_it_is_yielded(connect):
    task = (await connect(envoi.agent(lambda ctx: ["a", "b"])).send(["a", "b"], [{"c": 1}, {"d": 2}])).task
    assert ([each.kind for each in task.history[0].parts], task.artifacts[0].parts) == (
        ["text", "text", "data", "data"],
        [Part(data=["a", "b"])],
    )
