"""The extension by which a message picks a skill and a card gives the skills' schemas. The protocol has neither."""

from typing import Any

from .cards import AgentCard
from .content import Message
from .schema_writing import Schema

EXTENSION = "urn:envoi:skills:v1"
SKILL_ID = "skillId"  # In a message's metadata.
# The extension's `params` have an object with these keys for each skill, by its id, under "skills".
INPUT, OUTPUT, SCOPES = "inputSchema", "outputSchema", "scopes"


def skill_named_in(message: Message) -> Any:
    """What the message has in the place of a skill's id, or None."""
    return message.metadata.get(SKILL_ID) if message.metadata else None


def set_skill(message: Message, skill_id: str) -> None:
    """Make the message one for this skill."""
    message.metadata = {**(message.metadata or {}), SKILL_ID: skill_id}
    message.extensions = list(dict.fromkeys([*message.extensions, EXTENSION]))


def clear_skill(message: Message) -> None:
    """Make the message one that names no skill."""
    message.metadata = {key: value for key, value in (message.metadata or {}).items() if key != SKILL_ID} or None
    message.extensions = [uri for uri in message.extensions if uri != EXTENSION]


def typed_skills(card: AgentCard) -> dict[str, dict[str, Any]]:
    """What the extension says of each skill that has an input schema. The card may be another agent's."""
    params = next((each.params for each in card.capabilities.extensions if each.uri == EXTENSION), None)
    listed = (params or {}).get("skills")
    entries = listed.items() if isinstance(listed, dict) else ()
    return {key: entry for key, entry in entries if isinstance(entry, dict) and isinstance(entry.get(INPUT), dict)}


def input_schemas(card: AgentCard) -> dict[str, Schema]:
    """Of the skills that have one, by id."""
    return {skill_id: entry[INPUT] for skill_id, entry in typed_skills(card).items()}
