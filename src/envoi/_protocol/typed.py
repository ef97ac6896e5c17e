"""JSON as Python values of a given type. Pydantic's own rules apply where its classes or constraints are named."""

import functools
import re
from decimal import Decimal
from typing import Any

import msgspec

from .annotations import needs_pydantic
from .protojson import encode
from .schema_writing import Schema, SchemaWriter

_NAMED_FIELD = re.compile(r"Object (?:missing required|contains unknown) field `(.*)`", re.DOTALL)


class MismatchError(ValueError):
    """A value does not fit its type. `path` is where, such as ".items[0].name", and is empty for the whole."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"{problem} - at `${path}`" if path else problem)
        self.problem = problem
        self.path = path


class Shape:
    """One type. Making it raises TypeError if the type cannot be read from JSON."""

    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._adapter: Any = None
        if needs_pydantic(annotation):
            from pydantic import TypeAdapter  # Whoever has such a class has Pydantic.

            self._adapter = TypeAdapter(annotation)
        else:
            self._strict = msgspec.json.Decoder(annotation, dec_hook=_read_nested)
            self._lax = msgspec.json.Decoder(annotation, dec_hook=_read_nested, strict=False)

    def read(self, document: bytes | msgspec.Raw, *, lax: bool = False) -> Any:
        """The value in a JSON text. It raises MismatchError.

        `lax` is for what people and other programs send: it takes "12" or 12.0 for an int.
        """
        try:
            if self._adapter is not None:
                return self._adapter.validate_json(bytes(document))
            return (self._lax if lax else self._strict).decode(document)
        except (ValueError, msgspec.DecodeError) as error:
            raise _mismatch(error, document) from None

    def convert(self, value: Any, *, lax: bool = False) -> Any:
        """The same for the value of a data part. Protobuf makes a double of every number, so 12.0 fits an int."""
        try:
            result = self.read(encode(value), lax=lax)
        except MismatchError:
            result = self.read(encode(_with_whole_numbers(value)), lax=lax)
        if self._adapter is None:  # Pydantic sees to this itself.
            _check_decimals(msgspec.to_builtins(result, builtin_types=(Decimal, bytes), enc_hook=lambda _: None), "")
        return result

    def schema(self) -> Schema:
        """The JSON Schema of what can be read."""
        writer = SchemaWriter()
        return writer.finish(writer.write(self._annotation))


def shape_of(annotation: Any) -> Shape:
    """The same object for the same type, since making one takes long."""
    try:
        return _cached_shape(annotation)
    except TypeError:  # What is in an `Annotated` need not be hashable.
        return Shape(annotation)


_cached_shape = functools.lru_cache(maxsize=1024)(Shape)


def _read_nested(kind: Any, value: Any) -> Any:
    """msgspec asks this about every class that it does not know, such as a Pydantic one in a Struct."""
    if not needs_pydantic(kind):
        raise ValueError(f"{kind.__name__} cannot be read from JSON")
    return shape_of(kind).read(encode(value))


def _mismatch(error: Any, document: bytes | msgspec.Raw) -> MismatchError:
    if hasattr(error, "errors"):  # Pydantic's own text has several lines, and quotes the input.
        # Each member of a union has its errors, and one that lacks no field is more likely to be the one meant.
        chosen = min(error.errors(), key=lambda each: each["type"] == "missing")
        return MismatchError(chosen["msg"], "" if chosen["type"] == "json_invalid" else _path_of(chosen, document))
    # There are two places if the error is from a nested Pydantic class, and the inner one comes first.
    problem, *places = re.split(r" - at (?:`key` in )?`\$", str(error))
    return MismatchError(problem, "".join(place.removesuffix("`") for place in reversed(places)))


def _path_of(error: Any, document: bytes | msgspec.Raw) -> str:
    """Pydantic's location also names the members of unions, which are no places in the document."""
    path, value = "", msgspec.json.decode(document)
    for step in error["loc"]:
        if isinstance(value, dict) and step in value:
            path, value = f"{path}.{step}", value[step]
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            path, value = f"{path}[{step}]", value[step]
    return f"{path}.{error['loc'][-1]}" if error["type"] == "missing" else path


def field_named_in(error: MismatchError) -> str:
    """The path, down to the field that is missing or unknown if that is the problem."""
    named = _NAMED_FIELD.fullmatch(error.problem)
    return f"{error.path}.{named[1]}" if named else error.path


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _check_decimals(value: Any, path: str) -> None:
    """msgspec reads "NaN" and "Infinity" as Decimals, and no amount should be either."""
    if isinstance(value, Decimal) and not value.is_finite():
        raise MismatchError("Expected a finite number", path)
    if isinstance(value, dict):
        for key, item in value.items():
            _check_decimals(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for at, item in enumerate(value):
            _check_decimals(item, f"{path}[{at}]")
