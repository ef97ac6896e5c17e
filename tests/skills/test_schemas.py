"""What a function becomes on the card."""

import dataclasses
import enum
import functools
import json
import socket
import sys
import uuid
from collections.abc import AsyncIterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar

import annotated_types
import msgspec
import pydantic
import pytest
import shop
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from jsonschema import Draft202012Validator
from typing_extensions import TypeAliasType

import envoi
from envoi import AgentCard, AgentSkill, Part, TaskStatus

T = TypeVar("T")


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Cat(msgspec.Struct, tag=True, forbid_unknown_fields=True, rename="camel"):
    whisker_count: Annotated[int, msgspec.Meta(ge=0, le=99)]
    home: shop.Address | None = None


class Dog(msgspec.Struct, tag=True):
    born: date


class Invoice(pydantic.BaseModel):
    to: shop.Address
    total: Decimal
    sent: datetime
    level: Level = Level.LOW
    fee: Decimal = pydantic.Field(1, gt=0)
    delays: dict[int, timedelta] = {}


@dataclasses.dataclass
class Box(Generic[T]):
    content: T


@dataclasses.dataclass
class Limited:
    count: Annotated[int, pydantic.Field(gt=5, description="Over five.")]


class Point(NamedTuple):
    x: int
    y: float = 0


class Options(TypedDict, total=False):
    depth: Annotated[int, "How deep."]


@dataclasses.dataclass
class Tree:
    children: "list[Tree]"


def another_tree():
    class Tree(pydantic.BaseModel):
        left: "Tree | None"

    return Tree


TYPES = [
    *(str, int, float, bool, Any, bytes, Decimal, date, datetime, time, timedelta, uuid.UUID, Part, list[Part]),
    *(shop.Speed, Level, Literal["a", 1, None], int | str | None, Decimal | None),
    *(list[int], set[Level], tuple[int, date], dict[str, Decimal], dict[int, bool], dict[Level, int]),
    *(shop.Line, Cat | Dog, Invoice, list[shop.Address], Box[Decimal], Limited, Point, Options),
    Annotated[str, msgspec.Meta(min_length=2, pattern="^[a-c]+$")],
    Annotated[list[int], annotated_types.MinLen(1)],
]


def agent_for(function, **options):
    agent = envoi.Agent(card=AgentCard(name="Agent"))
    agent.skill(**{"id": "it", **options})(function)
    return agent


def published(agent):
    (extension,) = agent.card.capabilities.extensions
    assert (extension.uri, extension.required) == ("urn:envoi:skills:v1", False)
    return extension.params["skills"]["it"]


def in_draft_7(schema):
    """The generator knows no later one. What it makes is checked against the real schema."""
    return json.loads(json.dumps(schema).replace('"prefixItems"', '"items"'))


def as_doubles(value):
    if isinstance(value, dict):
        return {key: as_doubles(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_doubles, value))
    return float(value) if type(value) is int and abs(value) < 2**53 else value


@pytest.mark.slow
@pytest.mark.parametrize("kind", TYPES, ids=lambda kind: getattr(kind, "__name__", "union"))
def test_the_server_accepts_what_a_published_schema_accepts(kind):
    def skill(value: kind) -> list[kind]:
        return "taken"

    with envoi.SyncClient(agent_for(skill)) as client:
        entry = client.card().capabilities.extensions[0].params["skills"]["it"]
        for schema in entry.values():
            Draft202012Validator.check_schema(schema)
        validator = Draft202012Validator(entry["inputSchema"], format_checker=Draft202012Validator.FORMAT_CHECKER)
        formats = {"uuid": st.uuids().map(str), "decimal": st.decimals(allow_nan=False, allow_infinity=False).map(str)}

        @settings(max_examples=25)
        @given(from_schema(in_draft_7(entry["inputSchema"]), custom_formats=formats), st.booleans())
        def check(arguments, by_protobuf):
            arguments = as_doubles(arguments) if by_protobuf else arguments
            validator.validate(arguments)
            assert client.send(arguments).text == "taken"

        check()


async def test_classes_that_contain_themselves_and_share_a_name_keep_their_own_definitions(connect):
    def skill(one: Tree, other: another_tree()):
        return "taken"

    agent = agent_for(skill)
    validator = Draft202012Validator(published(agent)["inputSchema"])
    one, other = {"children": [{"children": [{"children": []}]}]}, {"left": {"left": {"left": None}}}
    cases = [
        {"one": one, "other": other},
        {"one": {"children": [other]}, "other": other},
        {"one": one, "other": {"left": one}},
    ]
    assert list(map(validator.is_valid, cases)) == [True, False, False]
    assert (await connect(agent).send(cases[0])).text == "taken"


async def test_defaults_and_descriptions_reach_the_schema_and_the_function(connect):
    def skill(
        a: Annotated[str, "Plain."],
        b: Annotated[int, msgspec.Meta(description="Meta.")] = 1,
        c: Annotated[int, pydantic.Field(description="Field.", le=3)] | None = None,
        d: shop.Speed = shop.Speed.FAST,
        e: int = pydantic.Field(4, ge=1, description="As a default."),
        f: list[int] = pydantic.Field(default_factory=list),  # noqa: B008
        g: Any = socket,
    ):
        """Does
        a thing.

        Not for the card.

        Args:
            a: Loses to the annotation.
            d (Speed): From the
                docstring.
        """
        return repr((b, c, e, f, g is socket))

    agent = agent_for(skill)
    schema = published(agent)["inputSchema"]
    assert [(each.get("description"), each.get("default", "none")) for each in schema["properties"].values()] == [
        *[("Plain.", "none"), ("Meta.", 1), ("Field.", None), ("From the docstring.", "fast")],
        *[("As a default.", 4), (None, "none"), (None, "none")],
    ]
    assert (schema["required"], schema["additionalProperties"], schema["properties"]["e"]["minimum"]) == (
        ["a"],
        False,
        1,
    )
    assert agent.card.skills == [AgentSkill(id="it", name="it", description="Does a thing.", tags=["it"])]
    assert (await connect(agent).send("a")).text == "(1, None, 4, [], True)"


@pytest.mark.parametrize(
    ("returned", "title"),
    [
        (shop.Receipt, "Receipt"),
        (shop.Receipt | TaskStatus | None, "Receipt"),
        (AsyncIterator[str | shop.Address], "Address"),
        *((each, None) for each in (str, None, Any, Part, list[Part], AsyncIterator[str], AsyncIterator)),
    ],
)
def test_only_data_has_an_output_schema(returned, title):
    def skill() -> returned: ...

    assert published(agent_for(skill)).get("outputSchema", {"title": None})["title"] == title


async def test_annotations_in_quotes_aliases_and_unions_are_read_as_their_authors_mean_them(connect):
    @dataclasses.dataclass
    class Context:
        words: int

    def skill(
        order: NewType("Order", str),
        context: "Context",
        ids: TypeAliasType("Ids", list[int]),
        count: Annotated[int, pydantic.Field(default=3)],
        to: shop.Address | Invoice | None = None,
        turn: "envoi.Context | None" = None,
    ):
        return repr((order, context.words, ids, count, turn.skill))

    client, arguments = connect(agent_for(skill)), {"context": {"words": 1}, "ids": [2]}
    assert (await client.send("A", arguments)).text == "('A', 1, [2], 3, 'it')"
    with pytest.raises(envoi.InvalidParamsError, match=r"^to\.total: Input should be a valid decimal"):
        await client.send("A", arguments | {"to": {"total": "much"}})


async def test_a_generic_alias_is_what_it_stands_for(connect):
    maybe = TypeAliasType("Maybe", T | None, type_params=(T,))

    def skill(scan: maybe[Part] = None, to: maybe[shop.Address] = None):
        return scan.raw.decode()

    assert (await connect(agent_for(skill)).send(Part(raw=b"scanned"))).text == "scanned"


FOR_TYPE_CHECKERS = """
import datetime, envoi, typing
if typing.TYPE_CHECKING:
    from collections.abc import Iterator
    from envoi import Context

@envoi.agent
async def agent(ctx: Context): ...

@agent.lifespan
def resources() -> Iterator[int]:
    yield 2

@agent.before_task
def hook(ctx: Context): ...

def find(ctx: Context, year: int) -> datetime.date:
    return datetime.date(year, ctx.resources, 1)

@agent.skill
async def month(ctx: Context, year: int):
    return (await ctx.step("find", find, ctx, year)).strftime("%Y/%m")
"""


async def test_annotations_may_name_what_only_type_checkers_import(connect):
    module = {}
    exec(("" if sys.version_info >= (3, 14) else "from __future__ import annotations") + FOR_TYPE_CHECKERS, module)
    assert (await connect(module["agent"]).send({"year": 2030}, skill="month")).text == "2030/02"


def test_a_handler_stays_on_the_card_beside_the_skills():
    assert [each.id for each in shop.make(lambda ctx: "").card.skills][:2] == ["shop", "quote"]


def test_what_the_card_and_the_decorator_say_comes_before_the_function():
    def skill():
        """From the docstring."""

    listed = [AgentSkill(id="own"), AgentSkill(id="a", examples=["Go"]), AgentSkill(id="b", description="By the card")]
    agent = envoi.Agent(card=AgentCard(name="A", skills=listed), extended_card=AgentCard(name="A"))
    agent.skill(id="a", name="Ay", tags=["x"])(skill)
    agent.skill(id="b")(functools.partial(skill))
    assert agent.card.skills[1:] == [
        AgentSkill(id="a", name="Ay", description="From the docstring.", tags=["x"], examples=["Go"]),
        AgentSkill(id="b", name="b", description="By the card", tags=["b"]),
    ]
    assert [each.id for each in agent.extended_card.skills] == ["a", "b"]


@dataclasses.dataclass
class Holder:
    inner: socket.socket


def a_class(wrong: socket.socket): ...
def in_a_field(wrong: list[Holder]): ...
def beside_pydantic(wrong: tuple[shop.Address, socket.socket]): ...
def no_annotation(ctx, wrong): ...
def any_number(*wrong: int): ...
def any_names(**wrong: int): ...
def unresolved(fine: "int", wrong: "Missing"): ...  # noqa: F821
def ambiguous(wrong: shop.Line | shop.Receipt): ...


@pytest.mark.parametrize(
    "function", [a_class, in_a_field, beside_pydantic, no_annotation, any_number, any_names, unresolved, ambiguous]
)
def test_a_signature_that_cannot_be_described_names_its_parameter(function):
    with pytest.raises(TypeError, match=f"The parameter 'wrong' of the skill {function.__name__} cannot be described"):
        agent_for(function)


async def test_other_mistakes_are_found_before_any_request():
    def returns() -> socket.socket: ...

    agent = agent_for(lambda: None)
    for mistake, complaint in [
        (lambda: agent.skill(returns), "The return type of the skill returns"),
        (lambda: agent.skill(id="it")(lambda: None), "has a skill 'it' already"),
        (lambda: agent.skill(lambda: None), "a function with a name"),
        (lambda: agent.skill("refund"), "a function with a name"),
        (lambda: agent.skill(id="x", scopes=["a b"])(lambda: None), "one word"),
        (lambda: envoi.RemoteAgent("http://127.0.0.1:1").skill(id="x")(lambda: None), "the remote agent's skills"),
    ]:
        with pytest.raises((TypeError, ValueError), match=complaint):
            mistake()
    assert [each.id for each in agent.card.skills] == ["it"]
    with pytest.raises(ValueError, match="has no handler and no skill"):
        await envoi.Server(envoi.Agent(card=AgentCard(name="Empty"))).start(port=0)
