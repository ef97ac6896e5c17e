"""Reading and writing ProtoJSON, protobuf's JSON form, in which A2A's objects travel.

Writing is msgspec's alone: `Model` is set up so that it gives the canonical form, with names in camel case and without
default values.

Reading must also accept names in snake case, enums as numbers, integers as strings, URL-safe base64, nulls and unknown
fields, but msgspec knows one spelling for each field. So there are two passes. Canonical input is decoded by msgspec
alone. The types forbid unknown fields, so every other spelling fails that first pass instead of being dropped, and is
rewritten into the canonical one for a second.
"""

import binascii
import codecs
import functools
from collections.abc import Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec
from msgspec import inspect as schema

from .errors import A2AError, InvalidRequestError, JSONParseError, invalid_field
from .values import MAX_JSON_DEPTH, nests_deeper, to_json_text

T = TypeVar("T")

encode = msgspec.json.Encoder().encode

# A whole document needs room for the envelope and the task around the deepest value that a server accepts.
DOCUMENT_DEPTH = MAX_JSON_DEPTH + 16
_MAX_PROBLEM_LENGTH = 300  # msgspec's message may quote the value, which can be of any size.
_URL_SAFE_AS_STANDARD = str.maketrans("-_", "+/")
# The fields through which a part can be reached. The others may hold a user's own JSON, which must not be touched.
_FIELDS_LEADING_TO_PARTS = frozenset(
    {
        "task",
        "tasks",
        "statusUpdate",
        "artifactUpdate",
        "status",
        "history",
        "message",
        "artifact",
        "artifacts",
        "parts",
    }
)


class Model(msgspec.Struct, rename="camel", omit_defaults=True, repr_omit_defaults=True, forbid_unknown_fields=True):
    """Base of every protocol type."""

    # msgspec defines `__copy__`, and calling it directly is several times quicker than `copy.copy`.
    if TYPE_CHECKING:

        def __copy__(self) -> Self: ...

    def to_json(self) -> str:
        """Return this object as canonical ProtoJSON."""
        return to_json_text(self, type(self).__name__, DOCUMENT_DEPTH).decode()

    @classmethod
    def from_json(cls, source: bytes | str | Mapping[str, Any]) -> Self:
        """Read an object in any spelling that ProtoJSON allows. Unknown fields are ignored.

        Args:
            source: JSON text, or an object that is already parsed.

        Raises:
            JSONParseError: The text is not JSON.
            InvalidRequestError: The text nests too deeply.
            InvalidParamsError: A field is missing or has a wrong value.
        """
        if isinstance(source, Mapping):
            return convert(dict(source), cls)
        if isinstance(source, str):
            source = source.encode()
        return decode(screen_json(source), cls)

    def keys(self) -> list[str]:
        """Return the field names in this object's ProtoJSON.

        With `model[name]`, this makes `dict(model)` work, which is how FastAPI writes what a route returns.
        """
        return list(_as_dict(self))

    def __getitem__(self, name: str) -> Any:
        return _as_dict(self)[name]

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Tell Pydantic, and so FastAPI, to read and write this type as ProtoJSON."""
        from pydantic_core import core_schema

        def validate(value: object) -> Model:
            if isinstance(value, cls):
                return value
            try:
                return convert(value, cls)
            except A2AError as error:
                raise ValueError(error.message) from None

        as_object = core_schema.dict_schema()
        return core_schema.no_info_plain_validator_function(
            validate,
            json_schema_input_schema=as_object,
            serialization=core_schema.plain_serializer_function_ser_schema(_as_dict, return_schema=as_object),
        )


def _as_dict(model: Model) -> dict[str, Any]:
    return msgspec.json.decode(model.to_json(), type=dict)


def required_list() -> list[Any]:
    """Return the default of a required list, which must be written even when empty.

    msgspec omits an empty list if the default factory is `list` itself, but not if it is another function.
    """
    return []


def required_dict() -> dict[str, Any]:
    """Return the default of a required map, for the same reason as `required_list`."""
    return {}


def check_oneof(model: Model) -> None:
    """Raise ValueError if more than one field is set, for a type that is a single protobuf `oneof`."""
    values = msgspec.structs.astuple(model)
    if len(values) - values.count(None) > 1:
        raise ValueError(f"only one of {', '.join(model.__struct_encode_fields__)} may be set")


def screen_json(document: bytes, max_depth: int = DOCUMENT_DEPTH) -> bytes:
    """Make JSON from outside safe to decode: refuse it if it nests too deeply, and remove any byte order mark."""
    if nests_deeper(document, max_depth):
        raise InvalidRequestError(f"The JSON nests more than {max_depth} levels deep (max_json_depth)")
    return document.removeprefix(codecs.BOM_UTF8)


def parse(document: bytes | msgspec.Raw) -> Any:
    """Parse JSON into plain Python values, or raise JSONParseError."""
    try:
        return msgspec.json.decode(document)
    except msgspec.DecodeError as error:
        raise JSONParseError(f"Invalid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None


def decode(document: bytes | msgspec.Raw, kind: type[T]) -> T:
    """Decode ProtoJSON in any spelling as `kind`."""
    result = decode_canonical(document, kind)
    if result is None:
        return convert(parse(document), kind)
    return result


def decode_canonical(document: bytes | msgspec.Raw, kind: type[T]) -> T | None:
    """Decode canonical ProtoJSON as `kind`, and return None for anything else. This is the quick first pass."""
    try:
        result: T = _decoder(kind).decode(document)
    except msgspec.DecodeError:
        return None
    return result


def convert(value: Any, kind: type[T]) -> T:
    """Convert parsed ProtoJSON in any spelling to `kind`, or raise InvalidParamsError with the wrong field's path."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        pass
    try:
        return msgspec.convert(_canonicalize(value, _type_info(kind)), kind)
    except msgspec.ValidationError as error:
        # The message has the form "Expected `str | null`, got `int` - at `$.parts[0].text`".
        problem, _, path = str(error).partition(" - at `$")
        problem = problem[:_MAX_PROBLEM_LENGTH].replace(" | null", "")
        raise invalid_field(path.strip(".`"), problem) from None


def with_url_safe_files(value: Any) -> Any:
    """Rewrite the files in parsed ProtoJSON as URL-safe base64, in place, and return it.

    This is for protobuf's parser, which makes Python 3.15 warn of standard base64.
    """
    if isinstance(value, list):
        for item in value:
            with_url_safe_files(item)
    elif isinstance(value, dict):
        if isinstance(value.get("raw"), str):
            value["raw"] = value["raw"].replace("+", "-").replace("/", "_")
        for name in value.keys() & _FIELDS_LEADING_TO_PARTS:
            with_url_safe_files(value[name])
    return value


def deep_copy(model: T) -> T:
    """Return a deep copy of a protocol object, made by encoding and decoding it."""
    return decode(encode(model), type(model))


def validated(model: T, name: str, max_depth: int = MAX_JSON_DEPTH) -> T:
    """Return a checked copy of an object that a user built, since msgspec checks no types in constructors.

    `name` is what an error's message calls the object.
    """
    copy, _ = validated_with_size(model, name, max_depth)
    return copy


def validated_with_size(model: T, name: str, max_depth: int) -> tuple[T, int]:
    """Return what `validated` does, and the number of bytes in its JSON."""
    document = to_json_text(model, name, max_depth)
    try:
        return _decoder(type(model)).decode(document), len(document)
    except msgspec.DecodeError as error:
        raise ValueError(f"{name} is not valid: {error}") from None


_decoder: Any = functools.cache(msgspec.json.Decoder)
_type_info: Any = functools.cache(schema.type_info)


def _canonicalize(value: Any, expected: schema.Type) -> Any:
    """Return the value in its canonical spelling. What is plainly wrong stays, for msgspec to report with its path."""
    match expected, value:
        case schema.UnionType(types=[main_type, *_]), _:  # The only unions in the protocol's types are `X | None`.
            return _canonicalize(value, main_type)
        case schema.StructType(fields=fields), dict():
            return _canonicalize_fields(value, fields)
        case schema.ListType(item_type=item_type), list():
            return [_canonicalize(item, item_type) for item in value]
        case schema.DictType(value_type=value_type), dict():
            return {key: _canonicalize(item, value_type) for key, item in value.items()}
        case schema.EnumType(cls=members), int() | float() | str():
            return _canonicalize_enum(value, members)
        case schema.IntType(), float() | str():
            return _canonicalize_integer(value)
        case schema.BytesType(), str():
            return _decode_base64(value)
    return value


def _canonicalize_fields(source: dict[str, Any], fields: tuple[schema.Field, ...]) -> dict[str, Any]:
    """Return an object's known fields under their camel case names."""
    result: dict[str, Any] = {}
    for field in fields:
        # A null means unset, except where the field is a JSON value and null is one of its values.
        keeps_null = isinstance(field.type, schema.AnyType)
        for name in {field.encode_name, field.name}:
            if name not in source:
                continue
            if source[name] is None and not keeps_null:
                continue
            value = _canonicalize(source[name], field.type)
            first_value = result.setdefault(field.encode_name, value)
            if first_value != value:
                raise invalid_field(field.encode_name, f"is also given as {field.name}, with another value")
    return result


def _canonicalize_enum(value: float | str, members: type[Enum]) -> Any:
    """Return the name of the member that a protobuf number stands for, and any other value as it is."""
    number = _canonicalize_integer(value)
    if type(number) is int and 0 <= number < len(members):
        return list(members)[number].value
    return value


def _canonicalize_integer(value: float | str) -> Any:
    """Return 12 for "12" or 12.0, and anything that is not a whole number as it is."""
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return value
    if number.is_integer() and not isinstance(value, bool):
        return int(number)
    return value


def _decode_base64(text: str) -> bytes | str:
    """Decode standard or URL-safe base64, with or without padding and line breaks. Other text is returned as it is."""
    digits = text.translate(_URL_SAFE_AS_STANDARD).replace("\n", "").replace("\r", "").rstrip("=")
    padding = "=" * (-len(digits) % 4)
    try:
        return binascii.a2b_base64(digits + padding, strict_mode=True)
    except ValueError:
        return text
