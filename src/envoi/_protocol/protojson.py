"""Reading and writing ProtoJSON.

Canonical input is decoded by msgspec alone. The types forbid unknown fields, so every other spelling fails that
first pass instead of being dropped, and is rewritten into the canonical one for a second.
"""

import binascii
import codecs
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar

import msgspec
from msgspec import inspect as schema

from .errors import A2AError, InvalidRequestError, JSONParseError, invalid_field
from .values import DEEPEST, nests_deeper, to_json_text

T = TypeVar("T")

encode = msgspec.json.Encoder().encode

# Room for the envelope and the task around the deepest value that a server accepts.
DOCUMENT_DEPTH = DEEPEST + 16
_URL_SAFE_AS_STANDARD = str.maketrans("-_", "+/")
_LEAD_TO_PARTS = frozenset(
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

    if TYPE_CHECKING:  # msgspec has it, and calling it directly is several times quicker than `copy.copy`

        def __copy__(self) -> Self: ...

    def to_json(self) -> str:
        """This object as canonical ProtoJSON."""
        return to_json_text(self, type(self).__name__, DOCUMENT_DEPTH).decode()

    @classmethod
    def from_json(cls, source: bytes | str | Mapping[str, Any]) -> Self:
        """Read any spelling that ProtoJSON allows, from text or from an already parsed object."""
        if isinstance(source, Mapping):
            return convert(dict(source), cls)
        return decode(screened(source.encode() if isinstance(source, str) else source), cls)

    def keys(self) -> list[str]:
        """The names in its ProtoJSON. They make `dict(model)` work, by which FastAPI writes what a route returns."""
        return list(_as_dict(self))

    def __getitem__(self, name: str) -> Any:
        return _as_dict(self)[name]

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """Pydantic, and so FastAPI, reads and writes it as ProtoJSON."""
        from pydantic_core import core_schema

        def read(value: object) -> Model:
            if isinstance(value, cls):
                return value
            try:
                return convert(value, cls)
            except A2AError as error:
                raise ValueError(error.message) from None

        as_object = core_schema.dict_schema()
        return core_schema.no_info_plain_validator_function(
            read,
            json_schema_input_schema=as_object,
            serialization=core_schema.plain_serializer_function_ser_schema(_as_dict, return_schema=as_object),
        )


def _as_dict(model: Model) -> dict[str, Any]:
    return msgspec.json.decode(model.to_json(), type=dict)


def always_list() -> list[Any]:
    """Default for a required list, which is written even when empty: msgspec omits `list`'s own default."""
    return []


def always_dict() -> dict[str, Any]:
    return {}


def at_most_one(model: Model) -> None:
    """Enforce a message that is a single `oneof`."""
    values = msgspec.structs.astuple(model)
    if len(values) - values.count(None) > 1:
        raise ValueError(f"only one of {', '.join(model.__struct_encode_fields__)} may be set")


def screened(document: bytes, max_depth: int = DOCUMENT_DEPTH) -> bytes:
    """Text from outside, made safe for `decode`."""
    if nests_deeper(document, max_depth):
        raise InvalidRequestError(f"The JSON nests more than {max_depth} levels deep (max_json_depth)")
    return document.removeprefix(codecs.BOM_UTF8)


def parse(document: bytes | msgspec.Raw) -> Any:
    try:
        return msgspec.json.decode(document)
    except msgspec.DecodeError as error:
        raise JSONParseError(f"Invalid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None


def decode(document: bytes | msgspec.Raw, kind: type[T]) -> T:
    result = decode_canonical(document, kind)
    return convert(parse(document), kind) if result is None else result


def decode_canonical(document: bytes | msgspec.Raw, kind: type[T]) -> T | None:
    try:
        result: T = _decoder(kind).decode(document)
    except msgspec.DecodeError:
        return None
    return result


def convert(value: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        pass
    try:
        return msgspec.convert(_canonical(value, _schema(kind)), kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$")
        raise invalid_field(place.strip(".`"), problem[:300].replace(" | null", "")) from None


def with_url_safe_files(value: Any) -> Any:
    """Respells parsed ProtoJSON in place, for protobuf's parser, which makes Python 3.15 warn of standard base64."""
    if isinstance(value, list):
        for item in value:
            with_url_safe_files(item)
    elif isinstance(value, dict):
        if isinstance(value.get("raw"), str):
            value["raw"] = value["raw"].replace("+", "-").replace("/", "_")
        for name in value.keys() & _LEAD_TO_PARTS:
            with_url_safe_files(value[name])
    return value


def copied(model: T) -> T:
    return decode(encode(model), type(model))


def validated(model: T, name: str, max_depth: int = DEEPEST) -> T:
    """A checked copy of an object that a user built: msgspec checks no types in constructors."""
    return validated_with_size(model, name, max_depth)[0]


def validated_with_size(model: T, name: str, max_depth: int) -> tuple[T, int]:
    document = to_json_text(model, name, max_depth)
    try:
        return _decoder(type(model)).decode(document), len(document)
    except msgspec.DecodeError as error:
        raise ValueError(f"{name} is not valid: {error}") from None


_decoder: Any = functools.cache(msgspec.json.Decoder)
_schema: Any = functools.cache(schema.type_info)


def _canonical(value: Any, expected: schema.Type) -> Any:
    """Respell what can be respelled. What is plainly wrong stays, for msgspec to report with its path."""
    match expected, value:
        case schema.UnionType(types=options), _:
            return _canonical(value, options[0])
        case schema.StructType(fields=fields), dict():
            return _canonical_fields(value, fields)
        case schema.ListType(item_type=item_type), list():
            return [_canonical(item, item_type) for item in value]
        case schema.DictType(value_type=value_type), dict():
            return {key: _canonical(item, value_type) for key, item in value.items()}
        case schema.EnumType(cls=members), int() | float() | str():
            number = _integer(value)
            return list(members)[number].value if type(number) is int and 0 <= number < len(members) else value
        case schema.IntType(), float() | str():
            return _integer(value)
        case schema.BytesType(), str():
            return _base64(value)
    return value


def _canonical_fields(source: dict[str, Any], fields: tuple[schema.Field, ...]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for field in fields:
        # null means unset, except where the field is a JSON value and null is one of its values.
        nullable = isinstance(field.type, schema.AnyType)
        for name in {field.encode_name, field.name}:
            if name in source and (source[name] is not None or nullable):
                value = _canonical(source[name], field.type)
                if result.setdefault(field.encode_name, value) != value:
                    raise invalid_field(field.encode_name, f"is also given as {field.name}, with another value")
    return result


def _integer(value: float | str) -> Any:
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return value
    return int(number) if number.is_integer() and not isinstance(value, bool) else value


def _base64(text: str) -> bytes | str:
    digits = text.translate(_URL_SAFE_AS_STANDARD).replace("\n", "").replace("\r", "").rstrip("=")
    try:
        return binascii.a2b_base64(digits + "=" * (-len(digits) % 4), strict_mode=True)
    except ValueError:
        return text
