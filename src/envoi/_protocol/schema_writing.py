"""Writing the JSON Schema of Python types, so that what it accepts can be read as those types.

msgspec's own schemas accept more than its decoders do: any string for a datetime or a Decimal, and any key for a
`dict[int, str]`. So this writes from msgspec's description of a type. Pydantic writes the schemas of its own types.

Classes are written in place, where a simple client or a model looks for their fields. Only one that contains itself
goes into `$defs`.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Hashable
from typing import Any, Literal

import msgspec
from msgspec import inspect as info

from . import annotations
from .content import Part
from .values import to_json_value
from .walk import without_none

Schema = dict[str, Any]

# The patterns of the strings that stand for other types.
_DECIMAL = r"^-?[0-9]+(\.[0-9]+)?([Ee][-+]?[0-9]{1,3})?$"
_WHOLE_NUMBER = "^(0|-?[1-9][0-9]*)$"
_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_UUID = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
# A timedelta has no months or years, which the format "duration" would allow.
_DAYS = "[0-9]{1,8}D"
_HOURS = "[0-9]{1,8}H"
_MINUTES = "[0-9]{1,8}M"
_SECONDS = r"[0-9]{1,8}(\.[0-9]+)?S"
_PART_OF_DAY = f"{_HOURS}({_MINUTES})?({_SECONDS})?|{_MINUTES}({_SECONDS})?|{_SECONDS}"
_DURATION = f"^-?P({_DAYS}|({_DAYS})?T({_PART_OF_DAY}))$"
# The formats "time" and "date-time" demand a zone, so a time without one needs a pattern.
_LOCAL_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?$"

_BYTES = {"type": "string", "contentEncoding": "base64", "pattern": _BASE64}
# A parameter of the type Part takes a file, either by its address or inline.
_FILE = {
    "title": "File",
    "type": "object",
    "properties": {
        "url": {"type": "string"},
        "raw": _BYTES,
        "filename": {"type": "string"},
        "mediaType": {"type": "string"},
    },
    "oneOf": [{"required": ["url"]}, {"required": ["raw"]}],
    "additionalProperties": False,
}
# The types whose schema is always the same.
_FIXED_SCHEMAS: dict[type, Schema] = {
    info.AnyType: {},
    info.RawType: {},
    info.NoneType: {"type": "null"},
    info.BoolType: {"type": "boolean"},
    info.BytesType: _BYTES,
    info.ByteArrayType: _BYTES,
    info.DateType: {"type": "string", "format": "date"},
    info.TimeDeltaType: {"type": "string", "pattern": _DURATION},
    info.UUIDType: {"type": "string", "format": "uuid", "pattern": _UUID},
    info.DecimalType: {"format": "decimal", "anyOf": [{"type": "string", "pattern": _DECIMAL}, {"type": "number"}]},
}
_CLASS_KINDS = (info.StructType, info.DataclassType, info.TypedDictType, info.NamedTupleType)
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}

# The keywords under which one of Pydantic's schemas holds others: a single one, a list of them, or an object of them.
_KEYWORDS_WITH_SCHEMA = {"items", "additionalProperties", "propertyNames", "not", "contains", "contentSchema"}
_KEYWORDS_WITH_LIST = {"anyOf", "oneOf", "allOf", "prefixItems"}
_KEYWORDS_WITH_OBJECT = {"properties", "patternProperties"}
# The names that Pydantic's core schemas have for the bounds of a number.
_PYDANTIC_BOUNDS = {"ge", "gt", "le", "lt", "multiple_of"}


class SchemaWriter:
    """Writes one schema: call `write` for each type in it, put the results together, and pass the whole to `finish`.

    Args:
        mode: Whether Pydantic's types are described as they are read or as they are written.
    """

    def __init__(self, mode: Literal["validation", "serialization"] = "validation") -> None:
        self._mode = mode
        self._in_progress: set[Hashable] = set()  # The classes that are being written.
        self._definition_names: dict[Hashable, str] = {}  # The name in `$defs` of each class that contains itself.
        self._definitions: dict[str, Schema] = {}

    def write(self, annotation: Any) -> Schema:
        """Return the schema of one type, with the description that it is annotated with.

        Raises:
            TypeError: The type cannot be read from JSON.
        """
        if annotations.needs_pydantic(annotation):
            schema = self._from_pydantic(annotation)
        else:
            schema = self._from_info(info.type_info(annotation))
        return schema | without_none(description=annotations.description_in(annotation))

    def finish(self, schema: Schema) -> Schema:
        """Return the whole schema with the definitions that its parts refer to."""
        if not self._definitions:
            return dict(schema)
        return schema | {"$defs": self._definitions}

    def _from_info(self, kind: info.Type) -> Schema:
        """Return the schema for msgspec's description of a type."""
        match kind:
            case info.Metadata():
                return self._from_info(kind.type) | (kind.extra_json_schema or {})
            case info.IntType():
                return {"type": "integer"} | _number_constraints(kind)
            case info.FloatType():
                return {"type": "number"} | _number_constraints(kind)
            case info.StrType():
                constraints = without_none(minLength=kind.min_length, maxLength=kind.max_length, pattern=kind.pattern)
                return {"type": "string"} | constraints
            case info.DateTimeType(tz=False):
                return {"type": "string", "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}T" + _LOCAL_TIME}
            case info.DateTimeType():
                return {"type": "string", "format": "date-time"}
            case info.TimeType(tz=False):
                return {"type": "string", "pattern": "^" + _LOCAL_TIME}
            case info.TimeType():
                return {"type": "string", "format": "time"}
            case info.LiteralType():
                return _enum_schema(list(kind.values))
            case info.EnumType():
                return _enum_schema([member.value for member in kind.cls])
            case info.UnionType():
                return {"anyOf": [self._from_info(member) for member in kind.types]}
            case info.CollectionType():
                constraints = without_none(minItems=kind.min_length, maxItems=kind.max_length)
                if isinstance(kind, info.SetType | info.FrozenSetType):
                    constraints["uniqueItems"] = True
                return {"type": "array", "items": self._from_info(kind.item_type)} | constraints
            case info.TupleType():
                items = [self._from_info(item) for item in kind.item_types]
                return _tuple_schema(items, required=len(items))
            case info.DictType():
                constraints = without_none(
                    propertyNames=_key_schema(self._from_info(kind.key_type)),
                    minProperties=kind.min_length,
                    maxProperties=kind.max_length,
                )
                return {"type": "object", "additionalProperties": self._from_info(kind.value_type)} | constraints
            case info.StructType() if kind.cls is Part:
                return dict(_FILE)
            case info.CustomType() if annotations.needs_pydantic(kind.cls):
                return self._from_pydantic(kind.cls)
        if isinstance(kind, _CLASS_KINDS):
            cls = typing.get_origin(kind.cls) or kind.cls
            return self._inline_or_reference(kind.cls, cls.__name__, lambda: self._from_class(kind, cls))
        if type(kind) not in _FIXED_SCHEMAS:
            unreadable = getattr(kind, "cls", type(kind))
            raise TypeError(f"{unreadable.__name__} cannot be read from JSON")
        return dict(_FIXED_SCHEMAS[type(kind)])

    def _from_class(self, kind: Any, cls: type) -> Schema:
        """Return the schema of a class with fields. `kind` is one of `_CLASS_KINDS`."""
        hints = typing.get_type_hints(cls, include_extras=True)
        properties = {}
        required = []
        if getattr(kind, "tag_field", None) is not None:
            properties[kind.tag_field] = _enum_schema([kind.tag])
            required.append(kind.tag_field)
        for field in kind.fields:
            description = without_none(description=annotations.description_in(hints.get(field.name)))
            properties[field.encode_name] = self._from_info(field.type) | description | default_of(field.default)
            if field.required:
                required.append(field.encode_name)
        if isinstance(kind, info.NamedTupleType) or getattr(kind, "array_like", False):
            return _tuple_schema(list(properties.values()), required=len(required))
        schema: Schema = {"title": cls.__name__, "type": "object", "properties": properties, "required": required}
        # A dataclass without a docstring makes one up from its signature.
        if cls.__doc__ and not cls.__doc__.startswith(f"{cls.__name__}("):
            schema["description"] = annotations.summary_of(inspect.cleandoc(cls.__doc__))
        if getattr(kind, "forbid_unknown_fields", False):
            schema["additionalProperties"] = False
        return schema

    def _from_pydantic(self, annotation: Any) -> Schema:
        """Return Pydantic's schema for a type, with its classes moved out of `$defs` to where they are used."""
        from pydantic import TypeAdapter  # Whoever has such a type has Pydantic.

        try:
            whole = TypeAdapter(annotation).json_schema(mode=self._mode, schema_generator=_pydantic_generator())
        except Exception as error:  # Its errors have no common base.
            first_line, _, _ = str(error).partition("\n")
            raise TypeError(first_line) from None
        definitions = whole.pop("$defs", {})
        namespace = object()  # Another of Pydantic's schemas may use the same name for another class.

        def inline(schema: Any) -> Any:
            if not isinstance(schema, dict):
                return schema
            result: Schema = {}
            _, _, name = schema.get("$ref", "").partition("#/$defs/")
            if name:
                result = self._inline_or_reference((namespace, name), name, lambda: inline(definitions[name]))
            for keyword, value in schema.items():
                if keyword in ("$ref", "discriminator"):  # A discriminator has references too, and is only a hint.
                    continue
                if keyword in _KEYWORDS_WITH_SCHEMA:
                    result[keyword] = inline(value)
                elif keyword in _KEYWORDS_WITH_LIST:
                    result[keyword] = [inline(item) for item in value]
                elif keyword in _KEYWORDS_WITH_OBJECT:
                    result[keyword] = {key: inline(item) for key, item in value.items()}
                else:
                    result[keyword] = value
            return result

        return typing.cast(Schema, inline(whole))

    def _inline_or_reference(self, key: Hashable, name: str, write: Callable[[], Schema]) -> Schema:
        """Return the schema that `write` makes for a class, or a reference if the class contains itself.

        That shows when the class is met again while it is being written. Its outermost use is then still written in
        place, and is also kept as the definition that the inner and the later uses refer to.
        """
        if key in self._in_progress and key not in self._definition_names:
            self._definition_names[key] = self._unused_name(name)
        if key in self._definition_names:
            return {"$ref": f"#/$defs/{self._definition_names[key]}"}
        self._in_progress.add(key)
        schema = write()
        self._in_progress.remove(key)
        if key in self._definition_names:
            self._definitions[self._definition_names[key]] = schema
        return dict(schema)

    def _unused_name(self, name: str) -> str:
        """Return the first of `Name`, `Name2`, `Name3` and so on that no definition has."""
        candidate = name
        number = 1
        while candidate in self._definition_names.values():
            number += 1
            candidate = f"{name}{number}"
        return candidate


def default_of(value: object) -> Schema:
    """Return the `default` keyword for a value. It is left out for one that is not JSON, such as a sentinel."""
    if value is msgspec.NODEFAULT:
        return {}
    try:
        return {"default": to_json_value(value, "The default")}
    except (TypeError, ValueError):
        return {}


@functools.cache
def _pydantic_generator() -> Any:
    """Return a schema generator for Pydantic, whose own schemas also accept too much, in the same few places."""
    from pydantic.json_schema import GenerateJsonSchema

    class Exact(GenerateJsonSchema):
        """Narrows the schemas of Decimals, timedeltas and integer keys to what Pydantic can read."""

        def decimal_schema(self, schema: Any) -> Schema:
            written = super().decimal_schema(schema)
            has_bounds = bool(schema.keys() & _PYDANTIC_BOUNDS)
            if has_bounds and "anyOf" in written:
                as_number = written["anyOf"][0]  # The other member is a string, which cannot be given bounds.
                return {"format": "decimal", **as_number}
            return dict(_FIXED_SCHEMAS[info.DecimalType])

        def timedelta_schema(self, schema: Any) -> Schema:
            written = super().timedelta_schema(schema)
            if written.get("type") == "string":
                return dict(_FIXED_SCHEMAS[info.TimeDeltaType])
            return written

        def dict_schema(self, schema: Any) -> Schema:
            written = super().dict_schema(schema)
            if schema.get("keys_schema", {}).get("type") == "int":
                return written | {"propertyNames": {"pattern": _WHOLE_NUMBER}}
            return written

    return Exact


def _number_constraints(kind: info.IntType | info.FloatType) -> Schema:
    return without_none(
        minimum=kind.ge,
        exclusiveMinimum=kind.gt,
        maximum=kind.le,
        exclusiveMaximum=kind.lt,
        multipleOf=kind.multiple_of,
    )


def _enum_schema(values: list[Any]) -> Schema:
    """Return the schema that allows just these values. It names their type if they all have the same."""
    json_types = {_JSON_TYPES.get(type(value)) for value in values}
    common_type = json_types.pop() if len(json_types) == 1 else None
    return without_none(type=common_type, enum=values)


def _tuple_schema(items: list[Schema], required: int) -> Schema:
    """Return the schema of an array with these items, of which the first `required` must be there."""
    return without_none(type="array", prefixItems=items or None, minItems=required, maxItems=len(items))


def _key_schema(schema: Schema) -> Schema | None:
    """Return the schema of a dict's keys as the strings that JSON makes of them, or None if any string will do."""
    if "enum" in schema:
        return {"enum": list(map(str, schema["enum"]))}
    if schema.get("type") == "integer":
        return {"pattern": _WHOLE_NUMBER}
    if schema.get("type") == "number" or schema.get("format") == "decimal":
        return {"pattern": _DECIMAL}
    if schema in ({}, {"type": "string"}):
        return None
    return schema
