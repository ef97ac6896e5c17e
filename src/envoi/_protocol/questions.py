"""The two keys that Envoi adds to the metadata of a question. The protocol has no field for either."""

from typing import Any

from .content import Message

# The JSON Schema that the answer must fit.
SCHEMA = "envoiSchema"
# The question is shown again after the task did other work, and the history has it already.
REPEATED = "envoiRepeated"


def schema_in(message: Message | None) -> dict[str, Any] | None:
    """Return the schema of the answer to this message, or None if it has none."""
    if message is None or not message.metadata:
        return None
    schema = message.metadata.get(SCHEMA)
    return schema if isinstance(schema, dict) else None


def is_repeated(message: Message) -> bool:
    """Whether the question is only shown again."""
    return bool(message.metadata and message.metadata.get(REPEATED))


def choices_in(schema: dict[str, Any]) -> list[Any]:
    """Return the values that the schema allows, or an empty list if it does not list them."""
    if "const" in schema:
        return [schema["const"]]
    choices = schema.get("enum")
    return choices if isinstance(choices, list) else []
