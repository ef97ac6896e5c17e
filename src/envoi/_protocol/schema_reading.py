"""Reading a JSON Schema, to say what it asks for and to interpret what a person types in answer.

The schema may be another agent's, so it may have any shape, and may refer to itself. What cannot be understood is
passed over, and the search through references and unions is limited. `root` is always the whole schema, in whose
`$defs` references are looked up.
"""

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
_MAX_DEPTH = 4
_MAX_OPTIONS = 32
# One step of a path: either ".name", or an index such as "[0]".
_PATH_STEP = re.compile(r"\.([^.\[]+)|(\[[^]]*\])")


class Field(NamedTuple):
    """One property of an object's schema."""

    name: str
    schema: Schema
    is_required: bool


def fields_of(schema: Schema) -> list[Field]:
    """Return the properties of an object's schema, in their order."""
    properties = schema.get("properties")
    if not isinstance(properties, dict):
        return []
    required = schema.get("required")
    if not isinstance(required, list):
        required = []
    fields = []
    for name, given in properties.items():
        field_schema = given if isinstance(given, dict) else {}
        fields.append(Field(name, field_schema, name in required))
    return fields


def schema_options(schema: Any, root: Schema, depth: int = _MAX_DEPTH) -> list[Schema]:
    """Return the schemas of which a value must fit one, with references followed and unions flattened."""
    if not isinstance(schema, dict) or not depth:
        return []
    reference = schema.get("$ref")
    definitions = root.get("$defs")
    if isinstance(reference, str) and isinstance(definitions, dict):
        _, _, name = reference.rpartition("/")
        return schema_options(definitions.get(name), root, depth - 1)
    members = schema.get("anyOf", schema.get("oneOf"))
    # A file and a decimal are written with these keywords too, but each is one kind of value.
    if not isinstance(members, list) or "type" in schema or schema.get("format") == "decimal":
        return [schema]
    options = []
    for member in members[:_MAX_OPTIONS]:
        options += schema_options(member, root, depth - 1)
    return options[:_MAX_OPTIONS]


def is_file(schema: Schema) -> bool:
    """Whether it is the schema of a Part."""
    return {"url", "raw", "mediaType"} <= {field.name for field in fields_of(schema)}


def describe_schema(schema: Any, root: Schema) -> str:
    """Describe a schema in a phrase such as "a whole number or null", which is empty if anything will do."""
    phrases = []
    for option in schema_options(schema, root):
        phrase = _describe_option(option)
        if phrase and phrase not in phrases:
            phrases.append(phrase)
    return " or ".join(phrases)


def describe_field(field: Field, root: Schema) -> str:
    """Describe a field in a line with its name, its kind and its description."""
    kind = describe_schema(field.schema, root) or "anything"
    line = f"{field.name}: {kind}"
    if not field.is_required:
        line += " (optional)"
    if description := field.schema.get("description"):
        line += f". {description}"
    return line


def schema_at(path: str, root: Schema) -> Schema:
    """Return the part of a schema for a path such as ".items[0].name", or an empty schema if there is none."""
    schema = root
    for name, index in _PATH_STEP.findall(path):
        options = schema_options(schema, root)
        schema = _item_schema(options) if index else _property_schema(options, name)
    return schema


def parse_typed_text(text: str, options: list[Schema]) -> Any:
    """Return the value that a person means by the text, given the schemas of which it should fit one.

    Text that fits none stays as it is, so that the agent says what it wants.
    """
    types = {str(option.get("type")) for option in options}
    takes_decimal = any(option.get("format") == "decimal" for option in options)
    if "string" in types or takes_decimal:
        if text == "null" and "null" in types:
            return None
        return text
    if "boolean" in types and text.lower() in _YES_OR_NO:
        return _YES_OR_NO[text.lower()]
    return json_or_text(text)


def json_or_text(text: str) -> Any:
    """Return the value that the text has as JSON, or else the text."""
    try:
        return protojson.parse(protojson.screen_json(text.encode()))
    except A2AError:
        return text


def format_choice(choice: Any) -> str:
    """Format one of a schema's choices as a person would type it."""
    if isinstance(choice, float) and choice.is_integer():  # gRPC turns whole numbers into doubles.
        return str(int(choice))
    return str(choice)


def _property_schema(options: list[Schema], name: str) -> Schema:
    """Return the schema of the property `name`, from the first option that has it."""
    for option in options:
        for field in fields_of(option):
            if field.name == name:
                return field.schema
    return {}


def _item_schema(options: list[Schema]) -> Schema:
    """Return the schema of a list's items or of a dict's values, from the first option that has one."""
    for option in options:
        items = option.get("items", option.get("additionalProperties"))
        if isinstance(items, dict):
            return items
    return {}


def _describe_option(schema: Schema) -> str:
    """Describe a schema that is not a union, or return "" if nothing is known of it."""
    if choices := choices_in(schema):
        return f"one of: {', '.join(map(format_choice, choices))}"
    if is_file(schema):
        return "a file"
    if names := [field.name for field in fields_of(schema)]:
        return f"an object with {', '.join(names)}"
    items = schema.get("items")
    is_flat_list = isinstance(items, dict) and "items" not in items
    if is_flat_list and (item_phrase := _describe_option(schema["items"])):
        return f"a list, each {item_phrase}"
    if format_phrase := _FORMATS_IN_WORDS.get(str(schema.get("format"))):
        return format_phrase
    return _TYPES_IN_WORDS.get(str(schema.get("type")), "")
