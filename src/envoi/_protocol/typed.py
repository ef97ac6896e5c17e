"""Reading JSON as Python values of a given type, such as a skill's arguments or the answer to a question.

msgspec does the reading, unless the type names Pydantic's classes or constraints, in which case Pydantic's own rules
apply. The errors of both become a `MismatchError`, which has the problem and its path apart.
"""

import functools
import re
from decimal import Decimal
from typing import Any

import msgspec

from .annotations import needs_pydantic
from .protojson import encode
from .schema_writing import Schema, SchemaWriter

# These match msgspec's messages, such as "Object missing required field `name` - at `$.items[0]`".
_NAMED_FIELD = re.compile(r"Object (?:missing required|contains unknown) field `(.*)`", re.DOTALL)
_BEFORE_PATH = re.compile(r" - at (?:`key` in )?`\$")


class MismatchError(ValueError):
    """A value does not fit its type. `path` is where, such as ".items[0].name", and is empty for the whole."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"{problem} - at `${path}`" if path else problem)
        self.problem = problem
        self.path = path


class Shape:
    """A reader of JSON for one Python type. Making one raises TypeError if the type cannot be read from JSON."""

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
        """Decode JSON text as the type, or raise MismatchError.

        `lax` is for what people and other programs send: it takes "12" or 12.0 for an int.
        """
        try:
            if self._adapter is not None:
                return self._adapter.validate_json(bytes(document))
            decoder = self._lax if lax else self._strict
            return decoder.decode(document)
        except (ValueError, msgspec.DecodeError) as error:
            raise _as_mismatch(error, document) from None

    def convert(self, value: Any, *, lax: bool = False) -> Any:
        """Convert the value of a data part to the type, as `read` does with text."""
        try:
            result = self.read(encode(value), lax=lax)
        except MismatchError:
            # Protobuf makes a double of every number, so 12.0 has to fit an int even without `lax`.
            result = self.read(encode(_with_whole_numbers(value)), lax=lax)
        if self._adapter is None:  # Pydantic checks Decimals itself.
            plain = msgspec.to_builtins(result, builtin_types=(Decimal, bytes), enc_hook=lambda _: None)
            _check_decimals(plain, "")
        return result

    def schema(self) -> Schema:
        """Return the JSON Schema of what can be read."""
        writer = SchemaWriter()
        return writer.finish(writer.write(self._annotation))


def shape_of(annotation: Any) -> Shape:
    """Return the Shape of a type. It is cached, since making one takes long."""
    try:
        return _cached_shape(annotation)
    except TypeError:  # What is in an `Annotated` need not be hashable.
        return Shape(annotation)


_cached_shape = functools.lru_cache(maxsize=1024)(Shape)


def _read_nested(kind: Any, value: Any) -> Any:
    """Read a value whose class msgspec does not know, such as a Pydantic one in a Struct. This is its `dec_hook`."""
    if not needs_pydantic(kind):
        raise ValueError(f"{kind.__name__} cannot be read from JSON")
    return shape_of(kind).read(encode(value))


def field_named_in(error: MismatchError) -> str:
    """Return the error's path, down to the field that is missing or unknown if that is the problem."""
    named = _NAMED_FIELD.fullmatch(error.problem)
    return f"{error.path}.{named[1]}" if named else error.path


def _as_mismatch(error: Any, document: bytes | msgspec.Raw) -> MismatchError:
    """Convert an error of msgspec's or of Pydantic's."""
    if hasattr(error, "errors"):
        return _from_pydantic_errors(error.errors(), document)
    # There are two paths if the error is from a nested Pydantic class, and the inner one comes first.
    problem, *paths = _BEFORE_PATH.split(str(error))
    return MismatchError(problem, "".join(path.removesuffix("`") for path in reversed(paths)))


def _from_pydantic_errors(errors: list[Any], document: bytes | msgspec.Raw) -> MismatchError:
    """Report one of Pydantic's errors. Its own text will not do, since it has several lines and quotes the input."""
    # Each member of a union has its errors, and one that lacks no field is more likely to be the one meant.
    not_missing = [error for error in errors if error["type"] != "missing"]
    chosen = not_missing[0] if not_missing else errors[0]
    if chosen["type"] == "json_invalid":
        return MismatchError(chosen["msg"])
    return MismatchError(chosen["msg"], _pydantic_path(chosen, document))


def _pydantic_path(error: Any, document: bytes | msgspec.Raw) -> str:
    """Return the path of one of Pydantic's errors.

    Its location also names the members of unions, so only the steps that exist in the document are kept.
    """
    path = ""
    value = msgspec.json.decode(document)
    for step in error["loc"]:
        if isinstance(value, dict) and step in value:
            path += f".{step}"
            value = value[step]
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            path += f"[{step}]"
            value = value[step]
    if error["type"] == "missing":
        path += f".{error['loc'][-1]}"
    return path


def _with_whole_numbers(value: Any) -> Any:
    """Return a copy of a JSON value in which each float such as 12.0 is an int."""
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_whole_numbers, value))
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def _check_decimals(value: Any, path: str) -> None:
    """Refuse a Decimal that is not finite. msgspec reads "NaN" and "Infinity" as such, and no amount is either."""
    if isinstance(value, Decimal) and not value.is_finite():
        raise MismatchError("Expected a finite number", path)
    if isinstance(value, dict):
        for key, item in value.items():
            _check_decimals(item, f"{path}.{key}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check_decimals(item, f"{path}[{index}]")
