"""Checking a card, and filling in what its author left out."""

import re
from urllib.parse import urlsplit

from msgspec.structs import replace

from .._protocol.card_reading import is_from_older_card
from .._protocol.cards import AgentCard, AgentSkill
from .._protocol.protojson import validated

# The wildcard says what a handler really accepts. The named types are for clients that compare strings.
_ANY_MODE = ("text/plain", "application/json", "*/*")


def completed_card(given: AgentCard | None, name: str, has_extended: bool) -> AgentCard:
    """A checked copy of an author's card, with defaults for what was left out.

    `name` is what errors call the card, and `has_extended` is whether the agent has an extended card.
    """
    if not isinstance(given, AgentCard):
        raise TypeError(f"{name} must be an envoi.AgentCard. AgentCard.from_json reads a dict or JSON text.")
    card = validated(as_servable(given), name)
    _check_card(card, name)
    card.description = card.description or card.name
    card.version = card.version or "1.0.0"
    card.default_input_modes = card.default_input_modes or list(_ANY_MODE)
    card.default_output_modes = card.default_output_modes or list(_ANY_MODE)
    card.skills = card.skills or [placeholder_skill(card)]
    for skill in card.skills:
        skill.name = skill.name or skill.id
        skill.description = skill.description or skill.name
        skill.tags = skill.tags or [skill.id]  # The protocol requires this list, so it may not be empty.
    capabilities = card.capabilities
    if capabilities.streaming is None:
        capabilities.streaming = True
    if capabilities.push_notifications is None:
        capabilities.push_notifications = True
    if capabilities.extended_agent_card is None and has_extended:
        capabilities.extended_agent_card = True
    return card


def placeholder_skill(card: AgentCard) -> AgentSkill:
    """The skill that stands on a card which has none, since that list may not be empty."""
    slug = re.sub(r"\W+", "-", card.name.lower()).strip("-") or "default"
    return AgentSkill(id=slug, name=card.name, description=card.description, tags=[slug])


def as_servable(card: AgentCard) -> AgentCard:
    """A shallow copy of the card, without the interfaces that came from an older card's `url`.

    Those would limit the server to that card's version and address.
    """
    interfaces = [each for each in card.supported_interfaces if not is_from_older_card(each)]
    return replace(card, supported_interfaces=interfaces)


def _check_card(card: AgentCard, name: str) -> None:
    """Raise ValueError, naming the field, for a card that is well typed and still cannot be served."""
    if not card.name.strip():
        raise ValueError(f"{name}.name must not be empty")
    seen = set()
    for index, skill in enumerate(card.skills):
        if not skill.id:
            raise ValueError(f"{name}.skills[{index}].id must not be empty")
        if skill.id in seen:
            raise ValueError(f"{name}.skills[{index}].id repeats {skill.id!r}")
        seen.add(skill.id)
    for index, extension in enumerate(card.capabilities.extensions):
        if not extension.uri:
            raise ValueError(f"{name}.capabilities.extensions[{index}].uri must not be empty")
    for index, interface in enumerate(card.supported_interfaces):
        path = f"{name}.supported_interfaces[{index}]"
        if not (interface.url and interface.protocol_binding and interface.protocol_version):
            raise ValueError(f"{path} needs a url, a protocol_binding and a protocol_version")
        if interface.protocol_binding in ("JSONRPC", "HTTP+JSON") and not is_http_url(interface.url):
            raise ValueError(f"{path}.url must start with http:// or https://, not {interface.url!r}")
    for requirement in card.security_requirements:
        for scheme in requirement.schemes:
            if scheme not in card.security_schemes:
                raise ValueError(f"{name}.security_requirements names {scheme!r}, which is not in security_schemes")


def is_http_url(url: str) -> bool:
    """Whether it is an http or https URL, with a host and a usable port."""
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
