"""The extension by which a message picks a skill and a card gives the skills' schemas. The protocol has neither."""

from typing import Any

from .cards import AgentCard
from .content import Message
from .schema_writing import Schema

EXTENSION = "urn:envoi:skills:v1"
# The key in a message's metadata that names its skill.
SKILL_ID = "skillId"

# On a card, the extension's `params["skills"]` maps each skill's id to an object with these keys.
INPUT = "inputSchema"
OUTPUT = "outputSchema"
SCOPES = "scopes"


def skill_named_in(message: Message) -> Any:
    """Return the id of the skill that the message names, or None. A caller wrote it, so it may be of any type."""
    return message.metadata.get(SKILL_ID) if message.metadata else None


def set_skill(message: Message, skill_id: str) -> None:
    """Make the message name this skill, and list the extension."""
    message.metadata = {**(message.metadata or {}), SKILL_ID: skill_id}
    message.extensions = list(dict.fromkeys([*message.extensions, EXTENSION]))


def clear_skill(message: Message) -> None:
    """Remove the skill's id and the extension from the message."""
    metadata = dict(message.metadata or {})
    metadata.pop(SKILL_ID, None)
    message.metadata = metadata or None
    message.extensions = [uri for uri in message.extensions if uri != EXTENSION]


def typed_skills(card: AgentCard) -> dict[str, dict[str, Any]]:
    """Return the extension's entry for each skill that has an input schema, by the skill's id.

    The card may be another agent's, so whatever has the wrong shape is passed over.
    """
    entries = _extension_params(card).get("skills")
    if not isinstance(entries, dict):
        return {}
    return {skill_id: entry for skill_id, entry in entries.items() if _has_input_schema(entry)}


def input_schemas(card: AgentCard) -> dict[str, Schema]:
    """Return the input schema of each skill that has one, by the skill's id."""
    return {skill_id: entry[INPUT] for skill_id, entry in typed_skills(card).items()}


def _extension_params(card: AgentCard) -> dict[str, Any]:
    for extension in card.capabilities.extensions:
        if extension.uri == EXTENSION:
            return extension.params or {}
    return {}


def _has_input_schema(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get(INPUT), dict)
