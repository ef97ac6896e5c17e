"""Finding the defects of a card as it is published, before the client's own reading has repaired any."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

from .._client.origins import Origin
from .._protocol import protojson
from .._protocol.card_reading import read_card, upgrade_card
from .._protocol.cards import AgentCard
from .._protocol.errors import A2AError, quoted
from .._wire.operations import CARD_PATHS, GRPC
from .tap import Exchange

_Object = dict[str, Any]

_MEDIA_TYPE = re.compile(r"[\w.+*-]+/[\w.+*-]+(\s*;.*)?")
_MAX_FIELD_DEPTH = 3  # That is the depth of skills[0].tags.
_REQUIRED = ("name", "description", "version", "capabilities", "defaultInputModes", "defaultOutputModes", "skills")
_REQUIRED_OF_SKILLS = ("id", "name", "description", "tags")
_REQUIRED_OF_INTERFACES = ("url", "protocolBinding", "protocolVersion")
_MODE_FIELDS = ("defaultInputModes", "defaultOutputModes", "inputModes", "outputModes")


class Defect(NamedTuple):
    """One departure from the specification. `envoi check -o json` prints these fields.

    Attributes:
        section: The section of the 1.0 specification that has the rule.
        problem: What was found.
        fix: What to do about it.
        is_error: False for a warning, where the specification says only SHOULD.
        where: What was being checked: the card, or an interface.
    """

    section: str
    problem: str
    fix: str
    is_error: bool = True
    where: str = "card"


def check_response(exchange: Exchange, *, url_was_given: bool) -> Iterator[Defect]:
    """The defects in how a card is served. If the user gave the card's own URL, it need not be the well-known one."""
    well_known_path = CARD_PATHS[0]
    if "json" not in exchange.headers.get("content-type", ""):
        yield Defect("8.2", "It is not served as JSON", "Send Content-Type: application/json")
    if not url_was_given and not exchange.request.url.path.endswith(well_known_path):
        yield Defect("8.2", f"It is not at {well_known_path}", "Serve it there too", is_error=False)
    if "cache-control" not in exchange.headers and "etag" not in exchange.headers:
        fix = "Send Cache-Control with max-age, and an ETag"
        yield Defect("8.6.1", "It has no caching headers", fix, is_error=False)


def check_document(document: bytes, url: str) -> Iterator[Defect]:
    """The defects in a card's JSON. `url` is where it was found, and is empty for a file."""
    published = protojson.parse(protojson.screen_json(document))
    skills = _objects_in(published.get("skills"))
    yield from _check_fields(published)
    yield from _check_skills(skills)
    for card_or_skill in [published, *skills]:
        yield from _check_modes(card_or_skill)
    yield from _check_interfaces(published)
    yield from _check_types(upgrade_card(published))
    # It is parsed again, since reading a card changes the parsed value.
    card, _ = read_card(protojson.parse(protojson.screen_json(document)))
    yield from _check_addresses(card, Origin.of(url))
    yield from _check_security(card)


def _check_fields(card: _Object) -> Iterator[Defect]:
    for name in card:
        if "_" in name:
            yield Defect("5.5", f"{quoted(name)} is not in camelCase", "Rename it")
    for name in _REQUIRED:
        if card.get(name) is None:
            yield Defect("4.4.1", f"{name} is missing", "Add it: it is required")
        elif card[name] in ("", []):
            yield Defect("5.7", f"{name} is empty", "Fill it in", is_error=False)


def _check_skills(skills: list[_Object]) -> Iterator[Defect]:
    for index, skill in enumerate(skills):
        missing = [name for name in _REQUIRED_OF_SKILLS if skill.get(name) is None]
        if missing:
            yield Defect("4.4.5", f"skills[{index}] has no {', '.join(missing)}", "Add what is missing: it is required")
    ids = Counter(str(skill["id"]) for skill in skills if skill.get("id"))
    for skill_id, count in ids.items():
        if count > 1:
            yield Defect("4.4.5", f"{count} skills have the id {quoted(skill_id)}", "Make each id unique")


def _check_modes(card_or_skill: _Object) -> Iterator[Defect]:
    for name in _MODE_FIELDS:
        modes = card_or_skill.get(name)
        if not isinstance(modes, list):
            continue
        for mode in map(str, modes):
            if not _MEDIA_TYPE.fullmatch(mode):
                yield Defect("4.4.1", f"{name} has {quoted(mode)}", "Use a media type, such as text/plain")


def _check_interfaces(card: _Object) -> Iterator[Defect]:
    if not card.get("supportedInterfaces") and not card.get("url"):
        yield Defect("8.3.1", "It has no address", "Add supportedInterfaces")
    for interface in _objects_in(card.get("supportedInterfaces")):
        for name in _REQUIRED_OF_INTERFACES:
            if not interface.get(name):
                yield Defect("4.4.6", f"An interface has no {name}", "Add it: it is required")


def _check_types(card: _Object) -> Iterator[Defect]:
    """The values of the wrong type. Decoding stops at the first, so each value is then decoded in a card of its own."""
    if not _type_error_in(card):
        return
    for path, isolated in _isolate_values(card, _MAX_FIELD_DEPTH):
        if problem := _type_error_in(isolated):
            yield Defect("4.4.1", f"{quoted(path.lstrip('.'))} has the wrong type: {problem}", "Correct it")


def _type_error_in(card: _Object) -> str:
    """Why the card cannot be decoded. It is empty if it can."""
    try:
        protojson.convert(card, AgentCard)
    except A2AError as error:
        _, _, reason = error.message.partition(": ")
        return reason or error.message
    return ""


def _isolate_values(value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """The path of each value within this one, down to `depth`, with a copy of this one that has nothing else."""
    if depth and isinstance(value, dict) and value:
        for name, item in value.items():
            for path, isolated in _isolate_values(item, depth - 1):
                yield f".{name}{path}", {name: isolated}
    elif depth and _objects_in(value):
        for index, item in enumerate(value):
            for path, isolated in _isolate_values(item, depth - 1):
                yield f"[{index}]{path}", [isolated]
    else:
        yield "", value


def _check_addresses(card: AgentCard, card_origin: Origin) -> Iterator[Defect]:
    is_card_public = bool(card_origin.host) and not card_origin.is_loopback
    addresses = [(interface.url, interface.protocol_binding == GRPC) for interface in card.supported_interfaces]
    for url, is_grpc in dict.fromkeys(addresses):
        origin = Origin.of(url)
        shown = quoted(url.partition("?")[0])
        has_scheme = is_grpc or origin.scheme in ("http", "https")
        if not origin.host or not has_scheme:
            yield Defect("4.4.6", f"{shown} is not an absolute URL", "Give the scheme and the host")
        elif origin.host in ("0.0.0.0", "::") or (origin.is_loopback and is_card_public):
            yield Defect("4.4.6", f"Callers cannot reach {shown}", "Publish the public address, not the one bound to")
        elif origin.scheme == "http" and not origin.is_loopback:
            yield Defect("7.1", f"{shown} is not encrypted", "Use HTTPS in production", is_error=False)


def _check_security(card: AgentCard) -> Iterator[Defect]:
    requirements = list(card.security_requirements)
    for skill in card.skills:
        requirements += skill.security_requirements
    named = {name for requirement in requirements for name in requirement.schemes}
    for name in sorted(named - card.security_schemes.keys()):
        yield Defect("4.4.1", f"A requirement names the unknown scheme {quoted(name)}", "Add it to securitySchemes")


def _objects_in(value: Any) -> list[_Object]:
    """The objects in a list. A value that is no list has none."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]
