"""Every public class, function, method, field and parameter is described where an editor looks for it."""

import importlib

import griffe
import pytest
from support import ROOT
from test_frozen import MADE_BY_ENVOI, MODULES

PACKAGE = griffe.load("envoi", search_paths=[ROOT / "src"], docstring_parser="google")
PUBLIC = [f"{module}.{name}" for module in MODULES for name in importlib.import_module(module).__all__]
PUBLIC.append("envoi.integrations.oxygent.A2AClientAgent")  # It cannot be imported beside the MCP library.
DESCRIBED_ELSEWHERE = "ServerOptions", "ClientOptions"  # Their keys are the arguments of Server and Client.


def described_in(*things):
    """The names that these docstrings list under `Args:` or `Attributes:`."""
    sections = [section for thing in things if thing.docstring for section in thing.docstring.parsed]
    listed = [section.value for section in sections if section.kind.value in ("parameters", "attributes")]
    return {item.name.lstrip("*") for items in listed for item in items if item.description}


def gaps_in_parameters(function, *docstring_owners):
    names = {parameter.name for parameter in function.parameters} - {"self", "cls"}
    return [f"{function.path}({name})" for name in sorted(names - described_in(*docstring_owners))]


def gaps_in_class(kind):
    gaps = []
    for name, member in kind.members.items():
        if name == "__init__" and kind.name not in MADE_BY_ENVOI:
            gaps += gaps_in_parameters(member, kind, member)
        elif name.startswith("_"):
            continue
        elif member.is_attribute and (name in described_in(kind) or "class-attribute" in member.labels):
            is_inherited = name in {inherited for base in kind.mro() for inherited in base.members}
            if not (member.docstring or is_inherited or name in described_in(kind)):
                gaps.append(member.path)
        else:
            gaps += gaps_in(member)
    return gaps


def gaps_in(thing):
    gaps = [] if thing.docstring else [thing.path]
    if thing.is_function:
        gaps += gaps_in_parameters(thing, thing)
    elif thing.is_class and thing.name not in DESCRIBED_ELSEWHERE:
        gaps += gaps_in_class(thing)
    return gaps


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_is_described_with_all_its_members_and_parameters(name):
    gaps = gaps_in(PACKAGE[name.removeprefix("envoi.")])
    assert not gaps, f"Not described: {gaps}"
