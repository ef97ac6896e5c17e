"""Writing the JSON Schema of Python types, so that what it accepts can be read as those types.

msgspec's own schemas accept more than its decoders do: any string for a datetime or a Decimal, and any key for a
`dict[int, str]`. So this writes from msgspec's description of a type. Pydantic writes the schemas of its own types.

Classes are written in place, where a simple client or a model looks for their fields. Only one that contains itself
goes into `$defs`.
"""

import contextlib
import functools
import inspect
import itertools
import typing
from collections.abc import Callable, Hashable
from typing import Any, Literal

import msgspec
from msgspec import inspect as info

from . import annotations
from .content import Part
from .values import to_json_value

Schema = dict[str, Any]

_DECIMAL = r"^-?[0-9]+(\.[0-9]+)?([Ee][-+]?[0-9]{1,3})?$"
_WHOLE_NUMBER = "^(0|-?[1-9][0-9]*)$"
_BASE64 = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_UUID = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
# A timedelta has no months or years, which the format "duration" would allow.
_DAYS, _HOURS, _MINUTES, _SECONDS = "[0-9]{1,8}D", "[0-9]{1,8}H", "[0-9]{1,8}M", r"[0-9]{1,8}(\.[0-9]+)?S"
_DURATION = f"^-?P({_DAYS}|({_DAYS})?T({_HOURS}({_MINUTES})?({_SECONDS})?|{_MINUTES}({_SECONDS})?|{_SECONDS}))$"
_LOCAL_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]+)?$"

_BYTES = {"type": "string", "contentEncoding": "base64", "pattern": _BASE64}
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
_SIMPLE: dict[type, Schema] = {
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
_CLASSES = info.StructType, info.DataclassType, info.TypedDictType, info.NamedTupleType
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}
# The keywords of Pydantic's schemas whose values are schemas, lists of them, and objects of them.
_ONE = {"items", "additionalProperties", "propertyNames", "not", "contains", "contentSchema"}
_LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_OBJECTS = {"properties", "patternProperties"}


class SchemaWriter:
    """Writes the parts of one schema, which `finish` then completes. It raises TypeError for a type that has none."""

    def __init__(self, mode: Literal["validation", "serialization"] = "validation") -> None:
        self._mode = mode
        self._open: set[Hashable] = set()  # The classes that are being written.
        self._names: dict[Hashable, str] = {}  # Of those that contain themselves.
        self._definitions: dict[str, Schema] = {}

    def write(self, annotation: Any) -> Schema:
        """The schema of one type, with the description that it is annotated with."""
        if annotations.needs_pydantic(annotation):
            schema = self._from_pydantic(annotation)
        else:
            schema = self._from_info(info.type_info(annotation))
        return schema | _present(description=annotations.description_in(annotation))

    def finish(self, schema: Schema) -> Schema:
        """Add the definitions that its parts refer to."""
        return schema | _present(**{"$defs": self._definitions or None})

    def _from_info(self, kind: info.Type) -> Schema:
        match kind:
            case info.Metadata():
                return self._from_info(kind.type) | (kind.extra_json_schema or {})
            case info.IntType() | info.FloatType():
                bounds = _present(minimum=kind.ge, exclusiveMinimum=kind.gt, maximum=kind.le, exclusiveMaximum=kind.lt)
                name = "integer" if isinstance(kind, info.IntType) else "number"
                return {"type": name} | bounds | _present(multipleOf=kind.multiple_of)
            case info.StrType():
                return _present(
                    type="string", minLength=kind.min_length, maxLength=kind.max_length, pattern=kind.pattern
                )
            case info.DateTimeType(tz=False):
                return {"type": "string", "pattern": "^[0-9]{4}-[0-9]{2}-[0-9]{2}T" + _LOCAL_TIME}
            case info.TimeType(tz=False):
                return {"type": "string", "pattern": "^" + _LOCAL_TIME}
            case info.DateTimeType() | info.TimeType():
                return {"type": "string", "format": "time" if isinstance(kind, info.TimeType) else "date-time"}
            case info.LiteralType():
                return _choice_of(list(kind.values))
            case info.EnumType():
                return _choice_of([member.value for member in kind.cls])
            case info.UnionType():
                return {"anyOf": [self._from_info(each) for each in kind.types]}
            case info.CollectionType():
                is_set = isinstance(kind, info.SetType | info.FrozenSetType)
                limits = _present(minItems=kind.min_length, maxItems=kind.max_length, uniqueItems=is_set or None)
                return {"type": "array", "items": self._from_info(kind.item_type)} | limits
            case info.TupleType():
                return _tuple_of([self._from_info(each) for each in kind.item_types], len(kind.item_types))
            case info.DictType():
                limits = _present(minProperties=kind.min_length, maxProperties=kind.max_length)
                keys = _present(propertyNames=_as_key(self._from_info(kind.key_type)))
                return {"type": "object", "additionalProperties": self._from_info(kind.value_type)} | keys | limits
            case info.StructType() if kind.cls is Part:
                return dict(_FILE)
            case info.CustomType() if annotations.needs_pydantic(kind.cls):
                return self._from_pydantic(kind.cls)
        if isinstance(kind, _CLASSES):
            cls = typing.get_origin(kind.cls) or kind.cls
            return self._once(kind.cls, cls.__name__, lambda: self._from_class(kind, cls))
        if type(kind) not in _SIMPLE:
            raise TypeError(f"{getattr(kind, 'cls', type(kind)).__name__} cannot be read from JSON")
        return dict(_SIMPLE[type(kind)])

    def _from_class(self, kind: Any, cls: type) -> Schema:
        """`kind` is one of `_CLASSES`."""
        properties, required, hints = {}, [], typing.get_type_hints(cls, include_extras=True)
        if getattr(kind, "tag_field", None) is not None:
            properties[kind.tag_field] = _choice_of([kind.tag])
            required.append(kind.tag_field)
        for field in kind.fields:
            description = _present(description=annotations.description_in(hints.get(field.name)))
            properties[field.encode_name] = self._from_info(field.type) | description | default_of(field.default)
            required += [field.encode_name] if field.required else []
        if isinstance(kind, info.NamedTupleType) or getattr(kind, "array_like", False):
            return _tuple_of(list(properties.values()), len(required))
        schema: Schema = {"title": cls.__name__, "type": "object", "properties": properties, "required": required}
        if cls.__doc__ and not cls.__doc__.startswith(f"{cls.__name__}("):  # A dataclass makes one up.
            schema["description"] = annotations.summary_of(inspect.cleandoc(cls.__doc__))
        return schema | ({"additionalProperties": False} if getattr(kind, "forbid_unknown_fields", False) else {})

    def _from_pydantic(self, annotation: Any) -> Schema:
        from pydantic import TypeAdapter  # Whoever has such a type has Pydantic.

        try:
            whole = TypeAdapter(annotation).json_schema(mode=self._mode, schema_generator=_pydantics_generator())
        except Exception as error:  # Its errors have no common base.
            raise TypeError(str(error).partition("\n")[0]) from None
        definitions, source = whole.pop("$defs", {}), object()

        def in_place(schema: Any) -> Any:
            if not isinstance(schema, dict):
                return schema
            result: Schema = {}
            if name := schema.get("$ref", "").partition("#/$defs/")[2]:
                result = self._once((source, name), name, lambda: in_place(definitions[name]))
            for keyword, value in schema.items():
                if keyword in _ONE:
                    result[keyword] = in_place(value)
                elif keyword in _LISTS:
                    result[keyword] = list(map(in_place, value))
                elif keyword in _OBJECTS:
                    result[keyword] = {key: in_place(each) for key, each in value.items()}
                elif keyword not in ("$ref", "discriminator"):  # The second has references too, and is only a hint.
                    result[keyword] = value
            return result

        return typing.cast(Schema, in_place(whole))

    def _once(self, key: Hashable, name: str, write: Callable[[], Schema]) -> Schema:
        """The schema of a class, or a reference if it contains itself."""
        if key in self._open and key not in self._names:
            names = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
            self._names[key] = next(each for each in names if each not in self._names.values())
        if key in self._names:
            return {"$ref": f"#/$defs/{self._names[key]}"}
        self._open.add(key)
        schema = write()
        self._open.remove(key)
        if key in self._names:
            self._definitions[self._names[key]] = schema
        return dict(schema)


@functools.cache
def _pydantics_generator() -> Any:
    """Pydantic's schemas too accept more than it does, in the same few places."""
    from pydantic.json_schema import GenerateJsonSchema

    class Exact(GenerateJsonSchema):
        def decimal_schema(self, schema: Any) -> Schema:
            written = super().decimal_schema(schema)
            if not schema.keys() & {"ge", "gt", "le", "lt", "multiple_of"} or "anyOf" not in written:
                return dict(_SIMPLE[info.DecimalType])
            return {"format": "decimal", **written["anyOf"][0]}  # Only a number can be given bounds.

        def timedelta_schema(self, schema: Any) -> Schema:
            written = super().timedelta_schema(schema)
            return dict(_SIMPLE[info.TimeDeltaType]) if written.get("type") == "string" else written

        def dict_schema(self, schema: Any) -> Schema:
            has_numbers = schema.get("keys_schema", {}).get("type") == "int"
            return super().dict_schema(schema) | ({"propertyNames": {"pattern": _WHOLE_NUMBER}} if has_numbers else {})

    return Exact


def default_of(value: object) -> Schema:
    """The keyword for a default value. One that is no JSON, such as a sentinel, is not published."""
    if value is not msgspec.NODEFAULT:
        with contextlib.suppress(TypeError, ValueError):
            return {"default": to_json_value(value, "The default")}
    return {}


def _choice_of(values: list[Any]) -> Schema:
    kinds = {_JSON_TYPES.get(type(value)) for value in values}
    return _present(type=kinds.pop() if len(kinds) == 1 else None, enum=values)


def _tuple_of(items: list[Schema], required: int) -> Schema:
    return _present(type="array", prefixItems=items or None, minItems=required, maxItems=len(items))


def _as_key(schema: Schema) -> Schema | None:
    """Whatever a dict's keys are, JSON has them as strings."""
    if "enum" in schema:
        return {"enum": list(map(str, schema["enum"]))}
    if schema.get("type") == "integer":
        return {"pattern": _WHOLE_NUMBER}
    if schema.get("type") == "number" or schema.get("format") == "decimal":
        return {"pattern": _DECIMAL}
    return None if schema in ({}, {"type": "string"}) else schema


def _present(**keywords: object) -> Schema:
    return {name: value for name, value in keywords.items() if value is not None}
