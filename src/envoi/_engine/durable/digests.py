"""Digests of what a call is given. They are stored, and are the same in any process. There is no I/O here."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

_SCALARS = (str, int, float)
_FIELDS_LOOKED_AT = 16


def of_arguments(function: Callable[..., Any], args: Sequence[Any]) -> str:
    """A digest of a step's arguments, with those that a `partial` has bound and the plain values that a lambda uses."""
    if isinstance(function, functools.partial):
        args = *function.args, function.keywords, *args
    elif getattr(function, "__name__", "") == "<lambda>":
        args = *(each for each in _bound_by(function) if isinstance(each, _SCALARS)), *args
    return of_values(args) if args else ""


def of_surroundings(function: Callable[..., Any]) -> str:
    """A digest of a method's object and a closure's variables.

    They may change as the handler goes on, so it is only a hint.
    """
    if isinstance(function, functools.partial):
        function = function.func
    outlines = [outline for each in _bound_by(function) if (outline := _outline(each))]
    return of_values(outlines) if outlines else ""


def of_values(values: Sequence[Any]) -> str:
    """A digest of these values. What is not JSON, such as a database client, counts only by its type."""
    digest = hashlib.blake2b(digest_size=8)
    for value in values:
        try:
            digest.update(_canonical(value) + b",")
        except (TypeError, ValueError, AttributeError, RecursionError):
            digest.update(type(value).__name__.encode())
    return digest.hexdigest()


def _bound_by(function: Any) -> Iterator[Any]:
    if (owner := getattr(function, "__self__", None)) is not None:
        yield owner
    yield from getattr(function, "__defaults__", None) or ()
    for cell in getattr(function, "__closure__", None) or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue


def _outline(value: Any) -> list[Any]:
    """The value's first plain fields, which are quick to get however large it is."""
    if isinstance(value, _SCALARS):
        return [value]
    fields: Any
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.astuple(value)
    else:
        fields = (value if isinstance(value, dict) else getattr(value, "__dict__", {})).values()
    return [each for each in islice(fields, _FIELDS_LOOKED_AT) if isinstance(each, _SCALARS)]


def _simpler(value: Any) -> Any:
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else type(value).__name__


_canonical = msgspec.json.Encoder(enc_hook=_simpler, order="deterministic").encode
