"""Programs rely on every line of api.txt. A line may be added, or gain optional parameters, but never go.

Run this file to print today's lines.
"""

import dataclasses
import enum
import importlib
import inspect
import re
import typing

import click
from support import ROOT

import envoi
from envoi._cli.main import main

INTEGRATIONS = "a2a_sdk", "langgraph", "mcp", "pydantic_ai", "temporal", "tools"  # OxyGent's is compared with its own
MODULES = (
    "envoi",
    "envoi.admin",
    "envoi.auth",
    "envoi.testing",
    *(f"envoi.integrations.{each}" for each in INTEGRATIONS),
)
MADE_BY_ENVOI = "Context", "Conversation", "Reply", "SyncConversation", "TaskRecord", "TaskUpdater", "Update"


def signature(function):
    given = inspect.signature(function).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in given if each.name != "self"])
    options = [getattr(each.annotation, "__args__", [None])[0] for each in given if each.kind is each.VAR_KEYWORD]
    keys = "".join(f" with {', '.join(each.__annotations__)}" for each in options if isinstance(each, type))
    return re.sub(r" at 0x\w+", "", str(bare)) + keys


def members(kind):
    """Its own, and those from bases that are not public themselves."""
    for base in kind.__mro__:
        if base.__module__.startswith("envoi") and (base is kind or base.__name__ not in envoi.__all__):
            yield from (name for name in vars(base) if name[0] != "_")


def describe(name, thing):
    if not isinstance(thing, type):
        yield f"{name}{signature(thing) if callable(thing) else ''}{' async' * inspect.iscoroutinefunction(thing)}"
    elif typing.is_typeddict(thing):
        yield f"{name} with {', '.join(thing.__annotations__)}"
    elif issubclass(thing, enum.Enum):
        yield from (f"{name}.{each.name} = {each.value}" for each in thing)
        yield from (f"{name}.{member}" for member in sorted(vars(thing)) if member.startswith("is_"))
    elif issubclass(thing, envoi.A2AError):
        bases = [base.__name__ for base in thing.__mro__[1:] if base.__name__ in envoi.__all__]
        yield f"{name}{signature(thing)} is {', '.join([str(thing.code), *bases])}"
        yield f"{name} has {', '.join(sorted(each for each in vars(thing()) if each[0] != '_' and each != 'code'))}"
    else:
        is_made = thing.__name__ in MADE_BY_ENVOI or issubclass(thing, Exception) or inspect.isabstract(thing)
        yield name + ("" if is_made or thing is envoi.TaskStore else signature(thing))
        fields = {*getattr(thing, "__struct_fields__", ()), *getattr(thing, "_fields", ())}
        fields |= {each.name for each in dataclasses.fields(thing)} if dataclasses.is_dataclass(thing) else set()
        for member in sorted(set(members(thing)) - fields):
            yield from describe(f"{name}.{member}", getattr(thing, member))


def commands(name, command):
    context = click.Context(command)
    shown = [each for each in command.params if not getattr(each, "hidden", False)]
    yield " ".join([name, *(flag for each in shown for flag in (*each.opts, *each.secondary_opts))])
    for below in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from commands(f"{name} {below}", command.get_command(context, below))


def todays_lines():
    for module in MODULES:
        for name in (loaded := importlib.import_module(module)).__all__:
            yield from describe(f"{module}.{name}", getattr(loaded, name))
    for member in "extensions", "sync":
        kind = type(getattr(envoi.Context(None), member))
        for name in sorted(members(kind)):
            yield from describe(f"envoi.Context.{member}.{name}", getattr(kind, name))
    yield from commands("$ envoi", main)


def test_the_public_names_signatures_and_flags_are_the_pinned_ones():
    assert list(todays_lines()) == (ROOT / "tests/api.txt").read_text().splitlines()


if __name__ == "__main__":
    print(*todays_lines(), sep="\n")
