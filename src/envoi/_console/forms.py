"""Forms for a skill's arguments and for a typed question. There is no I/O here.

The page shows the fields and sends back the text of each. That is read here, by the same schema, so that a number
keeps all its digits. The agent has the last word on what fits.
"""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from .._protocol.content import Part
from .._protocol.protojson import encode
from .._protocol.questions import choices_in
from .._protocol.schema_reading import Field as Property
from .._protocol.schema_reading import (
    describe_schema,
    fields_of,
    format_choice,
    is_file,
    json_or_text,
    parse_typed_text,
    schema_options,
)
from .._protocol.schema_writing import Schema

Kind = Literal["text", "number", "date", "choice", "lines", "json", "files", "group"]

_DEEPEST_GROUP = 2  # An object within one within the arguments is typed as JSON.
_MAX_FIELDS = 50  # A group with more fields is typed as JSON too.
_ONE_LINE = "text", "number", "date", "choice"


class Field(msgspec.Struct, rename="camel", kw_only=True):
    """One input, or a group of them for an object. `key` is what the page sends its text under."""

    key: str
    name: str
    kind: Kind
    is_required: bool
    description: str = ""
    hint: str = ""
    default: str = ""
    choices: list[str] = []
    fields: list["Field"] = []


def for_skill(schema: Schema) -> Field:
    """The form for a skill's arguments."""
    return _Form(schema).field(schema)


def for_question(schema: Schema) -> Field | None:
    """The form for a question's answer, or None if that is just a message."""
    field = _Form(schema).field(schema)
    return None if field.kind == "text" or not field.hint else field


def arguments_from(schema: Schema, texts: Mapping[str, str]) -> Part:
    """The data part for a skill."""
    return Part(data=_Form(schema).value(schema, texts) or {})


def answer_from(schema: Schema, texts: Mapping[str, str]) -> Part:
    """The part that answers a question. A lone value goes as typed text, which reads best in the history."""
    form = _Form(schema)
    field = form.field(schema)
    if field.kind in _ONE_LINE:
        return Part(text=texts.get(field.key, ""))
    value = form.value(schema, texts)
    if value is msgspec.UNSET:
        return Part(data=[] if field.kind == "lines" else None)
    return Part(data=value)


class _Form:
    """Maps a schema to fields and back. A `path` is the names that lead from the root to a part of the schema."""

    def __init__(self, root: Schema) -> None:
        self._root = root

    def field(self, schema: Schema, path: tuple[str, ...] = (), *, is_required: bool = True) -> Field:
        kind, option = self._kind_of(schema, len(path))
        return Field(
            key=_key_of(path),
            name=path[-1] if path else "",
            kind=kind,
            is_required=is_required,
            description=str(schema.get("description") or option.get("description") or ""),
            hint=describe_schema(schema, self._root),
            default=_as_text(schema.get("default")),
            choices=list(_choices_in(option)),
            fields=[
                self.field(each.schema, (*path, each.name), is_required=is_required and self._must_fill(each))
                for each in (fields_of(option) if kind == "group" else ())
            ],
        )

    def value(self, schema: Schema, texts: Mapping[str, str], path: tuple[str, ...] = ()) -> Any:
        """The value that the texts give this part of the schema, or UNSET if nothing is filled in."""
        kind, option = self._kind_of(schema, len(path))
        if kind == "group":
            return self._object(option, texts, path)
        text = texts.get(_key_of(path), "")
        if not text:
            return msgspec.UNSET
        if kind == "choice":
            return _choices_in(option).get(text, text)
        if kind == "lines":
            item = schema_options(option["items"], self._root)
            return [parse_typed_text(line.strip(), item) for line in text.splitlines() if line.strip()]
        if kind == "json":
            return json_or_text(text)
        return text if kind == "text" else parse_typed_text(text.strip(), [option])

    def _object(self, schema: Schema, texts: Mapping[str, str], path: tuple[str, ...]) -> Any:
        fields = fields_of(schema)
        values = {each.name: self.value(each.schema, texts, (*path, each.name)) for each in fields}
        if path and all(value is msgspec.UNSET for value in values.values()):
            return msgspec.UNSET
        for each in fields:
            if each.is_required and values[each.name] is msgspec.UNSET:
                values[each.name] = self._empty_value(each.schema, len(path) + 1)
        return {name: value for name, value in values.items() if value is not msgspec.UNSET}

    def _must_fill(self, field: Property) -> bool:
        return field.is_required and not self._allows_null(field.schema)

    def _empty_value(self, schema: Schema, depth: int) -> Any:
        """What stands for a required field that was left empty."""
        if self._allows_null(schema):
            return None
        empty: dict[str, Any] = {"group": {}, "lines": []}
        kind, _ = self._kind_of(schema, depth)
        return empty.get(kind, msgspec.UNSET)

    def _allows_null(self, schema: Schema) -> bool:
        return any(each.get("type") == "null" for each in schema_options(schema, self._root))

    def _kind_of(self, schema: Schema, depth: int) -> tuple[Kind, Schema]:
        """The kind of input for a schema, and the option of the schema that it is for."""
        options = [each for each in schema_options(schema, self._root) if each.get("type") != "null"]
        if len(options) != 1:
            return "json", {}
        (option,) = options
        items = schema_options(option.get("items"), self._root)
        if is_file(option) or any(map(is_file, items)):
            kind: Kind = "files" if depth == 1 else "json"
            return kind, option
        if 0 < len(fields_of(option)) <= _MAX_FIELDS and depth < _DEEPEST_GROUP:
            return "group", option
        if option.get("properties") == {} and not depth:
            return "group", option
        if len(items) == 1 and _scalar_kind_of(items[0]):
            return "lines", option
        return _scalar_kind_of(option) or "json", option


def _scalar_kind_of(schema: Schema) -> Kind | None:
    if _choices_in(schema):
        return "choice"
    if schema.get("type") in ("integer", "number") or schema.get("format") == "decimal":
        return "number"
    if schema.get("type") == "string":
        return "date" if schema.get("format") == "date" else "text"
    return None


def _choices_in(schema: Schema) -> dict[str, Any]:
    """The values that a schema allows, by the text that each is shown as."""
    if schema.get("type") == "boolean" and not choices_in(schema):
        return {"yes": True, "no": False}
    return {"none" if choice is None else format_choice(choice): choice for choice in choices_in(schema)}


def _as_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else encode(value).decode()


def _key_of(path: tuple[str, ...]) -> str:
    return encode(path).decode()
