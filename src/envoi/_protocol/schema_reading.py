"""Telling a person or a program what a JSON Schema asks for. It may be another agent's, so it may be anything."""

import re
from typing import Any, NamedTuple

from . import protojson
from .errors import A2AError
from .questions import choices_in
from .schema_writing import Schema

_TYPES_IN_WORDS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
_FORMATS_IN_WORDS = {
    "decimal": "a number",
    "date": "a date such as 2030-01-31",
    "date-time": "a time such as 2030-01-31T09:00:00Z",
    "uuid": "a UUID",
}
_YES_OR_NO = {"yes": True, "no": False, "true": True, "false": False}
_DEEPEST = 4
_MOST_OPTIONS = 32


class Field(NamedTuple):
    """One property of an object's schema."""

    name: str
    schema: Schema
    is_required: bool


def fields_of(schema: Schema) -> list[Field]:
    """In their order."""
    properties, required = schema.get("properties"), schema.get("required")
    return [
        Field(name, each if isinstance(each, dict) else {}, isinstance(required, list) and name in required)
        for name, each in (properties.items() if isinstance(properties, dict) else ())
    ]


def options_in(schema: Any, root: Schema, depth: int = _DEEPEST) -> list[Schema]:
    """The schemas of which a value must fit one, with references followed."""
    if not isinstance(schema, dict) or not depth:
        return []
    if isinstance(reference := schema.get("$ref"), str) and isinstance(root.get("$defs"), dict):
        return options_in(root["$defs"].get(reference.rpartition("/")[2]), root, depth - 1)
    listed = schema.get("anyOf", schema.get("oneOf"))
    if not isinstance(listed, list) or "type" in schema or schema.get("format") == "decimal":
        return [schema]
    options = [option for each in listed[:_MOST_OPTIONS] for option in options_in(each, root, depth - 1)]
    return options[:_MOST_OPTIONS]


def is_file(schema: Schema) -> bool:
    """Whether it is the schema of a Part."""
    return {"url", "raw", "mediaType"} <= {field.name for field in fields_of(schema)}


def in_words(schema: Any, root: Schema) -> str:
    """Such as "a whole number or null". It is empty if anything will do."""
    return " or ".join(dict.fromkeys(filter(None, map(_option_in_words, options_in(schema, root)))))


def field_in_words(field: Field, root: Schema) -> str:
    """A line with its name, its kind and its description."""
    line = f"{field.name}: {in_words(field.schema, root) or 'anything'}{'' if field.is_required else ' (optional)'}"
    description = field.schema.get("description")
    return f"{line}. {description}" if description else line


def schema_at(path: str, root: Schema) -> Schema:
    """The part of a schema for a path such as ".items[0].name". It is empty if there is none."""
    schema = root
    for name, index in re.findall(r"\.([^.\[]+)|(\[[^]]*\])", path):
        options = options_in(schema, root)
        found: list[Any] = [field.schema for option in options for field in fields_of(option) if field.name == name]
        found += [option.get("items", option.get("additionalProperties")) for option in options if index]
        schema = next((each for each in found if isinstance(each, dict)), {})
    return schema


def value_typed_as(text: str, options: list[Schema]) -> Any:
    """What a person means by the text. One that fits no option stays as it is, so that the agent says what it wants."""
    kinds = {str(each.get("type")) for each in options}
    if "string" in kinds or any(each.get("format") == "decimal" for each in options):
        return None if text == "null" and "null" in kinds else text
    if "boolean" in kinds and text.lower() in _YES_OR_NO:
        return _YES_OR_NO[text.lower()]
    return json_or_text(text)


def json_or_text(text: str) -> Any:
    """The value that the text has as JSON, or else the text."""
    try:
        return protojson.parse(protojson.screened(text.encode()))
    except A2AError:
        return text


def as_typed(choice: Any) -> str:
    """One of a schema's choices, as a person would type it. gRPC turns whole numbers into doubles."""
    return str(int(choice) if isinstance(choice, float) and choice.is_integer() else choice)


def _option_in_words(schema: Schema) -> str:
    if choices := choices_in(schema):
        return f"one of: {', '.join(map(as_typed, choices))}"
    if is_file(schema):
        return "a file"
    if names := [field.name for field in fields_of(schema)]:
        return f"an object with {', '.join(names)}"
    if isinstance(items := schema.get("items"), dict) and "items" not in items and (each := _option_in_words(items)):
        return f"a list, each {each}"
    return _FORMATS_IN_WORDS.get(str(schema.get("format"))) or _TYPES_IN_WORDS.get(str(schema.get("type")), "")
