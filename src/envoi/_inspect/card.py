"""The defects of a card as it is published. The client's own reading would have mended many of them."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._client.origins import Origin
from .._protocol import protojson
from .._protocol.card_reading import card_in, read_card
from .._protocol.cards import AgentCard
from .._protocol.errors import A2AError, quoted
from .._wire.operations import CARD_PATHS, GRPC
from .tap import Exchange

_MEDIA_TYPE = re.compile(r"[\w.+*-]+/[\w.+*-]+(\s*;.*)?")
_DEEPEST_FIELD = 3  # As in skills[0].tags.
_REQUIRED = ("name", "description", "version", "capabilities", "defaultInputModes", "defaultOutputModes", "skills")


class Defect(NamedTuple):
    section: str  # of the 1.0 specification
    problem: str
    fix: str
    is_error: bool = True  # a warning otherwise: the specification says only SHOULD
    where: str = "card"


def defects_in_serving(exchange: Exchange, named_a_card: bool) -> Iterator[Defect]:
    if "json" not in exchange.headers.get("content-type", ""):
        yield Defect("8.2", "It is not served as JSON", "Send Content-Type: application/json")
    if not (named_a_card or exchange.request.url.path.endswith(CARD_PATHS[0])):
        yield Defect("8.2", f"It is not at {CARD_PATHS[0]}", "Serve it there too", False)
    if not {"cache-control", "etag"} & exchange.headers.keys():
        yield Defect("8.6.1", "It has no caching headers", "Send Cache-Control with max-age, and an ETag", False)


def defects_in(document: bytes, found_at: str) -> Iterator[Defect]:
    given = protojson.parse(protojson.screened(document))
    for name in given:
        if "_" in name:
            yield Defect("5.5", f"{quoted(name)} is not in camelCase", "Rename it")
    for name in _REQUIRED:
        if given.get(name) is None:
            yield Defect("4.4.1", f"{name} is missing", "Add it: it is required")
        elif given[name] in ("", []):
            yield Defect("5.7", f"{name} is empty", "Fill it in", False)
    yield from _in_skills(_objects(given.get("skills")))
    for holder in given, *_objects(given.get("skills")):
        for name in "defaultInputModes", "defaultOutputModes", "inputModes", "outputModes":
            for mode in holder[name] if isinstance(holder.get(name), list) else ():
                if not _MEDIA_TYPE.fullmatch(str(mode)):
                    yield Defect("4.4.1", f"{name} has {quoted(str(mode))}", "Use a media type, such as text/plain")
    if not (given.get("supportedInterfaces") or given.get("url")):
        yield Defect("8.3.1", "It has no address", "Add supportedInterfaces")
    for interface in _objects(given.get("supportedInterfaces")):
        for name in "url", "protocolBinding", "protocolVersion":
            if not interface.get(name):
                yield Defect("4.4.6", f"An interface has no {name}", "Add it: it is required")
    yield from _in_types(card_in(given))
    card, _ = read_card(protojson.parse(protojson.screened(document)))
    yield from _in_addresses(card, Origin.of(found_at))
    requirements = [
        *card.security_requirements,
        *(each for skill in card.skills for each in skill.security_requirements),
    ]
    for name in {name for each in requirements for name in each.schemes} - card.security_schemes.keys():
        yield Defect("4.4.1", f"A requirement names the unknown scheme {quoted(name)}", "Add it to securitySchemes")


def _in_types(card: dict[str, Any]) -> Iterator[Defect]:
    """Reading a card stops at its first wrong value, so each is then read alone."""
    if not _wrong_type_in(card):
        return
    for path, alone in _values_alone(card, _DEEPEST_FIELD):
        if problem := _wrong_type_in(alone):
            yield Defect("4.4.1", f"{quoted(path.lstrip('.'))} has the wrong type: {problem}", "Correct it")


def _wrong_type_in(card: dict[str, Any]) -> str:
    try:
        protojson.convert(card, AgentCard)
    except A2AError as error:
        return error.message.partition(": ")[2] or error.message
    return ""


def _values_alone(value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """The path of each value within this one, with a copy of this one that has nothing else."""
    if depth and isinstance(value, dict) and value:
        for name, item in value.items():
            yield from ((f".{name}{path}", {name: alone}) for path, alone in _values_alone(item, depth - 1))
    elif depth and _objects(value):
        for at, item in enumerate(value):
            yield from ((f"[{at}]{path}", [alone]) for path, alone in _values_alone(item, depth - 1))
    else:
        yield "", value


def _in_skills(skills: list[dict[str, Any]]) -> Iterator[Defect]:
    for at, skill in enumerate(skills):
        if missing := [name for name in ("id", "name", "description", "tags") if skill.get(name) is None]:
            yield Defect("4.4.5", f"skills[{at}] has no {', '.join(missing)}", "Add what is missing: it is required")
    for name, count in Counter(str(skill["id"]) for skill in skills if skill.get("id")).items():
        if count > 1:
            yield Defect("4.4.5", f"{count} skills have the id {quoted(name)}", "Make each id unique")


def _in_addresses(card: AgentCard, found_at: Origin) -> Iterator[Defect]:
    for url, is_grpc in dict.fromkeys((each.url, each.protocol_binding == GRPC) for each in card.supported_interfaces):
        origin, shown = Origin.of(url), quoted(url.partition("?")[0])
        if not origin.host or not (is_grpc or origin.scheme in ("http", "https")):
            yield Defect("4.4.6", f"{shown} is not an absolute URL", "Give the scheme and the host")
        elif origin.host in ("0.0.0.0", "::") or (origin.is_loopback and found_at.host and not found_at.is_loopback):
            yield Defect("4.4.6", f"Callers cannot reach {shown}", "Publish the public address, not the one bound to")
        elif origin.scheme == "http" and not origin.is_loopback:
            yield Defect("7.1", f"{shown} is not encrypted", "Use HTTPS in production", False)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
