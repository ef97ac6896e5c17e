"""Reading the annotations and docstrings of an author's types and functions, alike on every version of Python."""

import dataclasses
import inspect
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from .protojson import Model

if sys.version_info >= (3, 14):
    import annotationlib

_PYDANTIC_PACKAGES = ("pydantic", "annotated_types")
_UNION_ORIGINS = (typing.Union, types.UnionType)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return the function's signature, even if its annotations name something that is not defined.

    Since Python 3.14, an annotation without quotes may name what is imported only for type checkers.
    """
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def return_annotation_of(function: Callable[..., Any]) -> Any:
    """Return the return annotation as it is written, or Any. This is as lenient as `signature_of`, and much quicker."""
    if sys.version_info >= (3, 14):
        return annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF).get("return", Any)
    return getattr(function, "__annotations__", {}).get("return", Any)


def resolve_annotation(annotation: Any, function: Callable[..., Any], local_names: dict[str, Any] | None = None) -> Any:
    """Evaluate one annotation of the function, looking up the names in it."""
    # The annotation gets a holder of its own, so that it does not matter whether the function's others can be resolved.
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    global_names = getattr(inspect.unwrap(function), "__globals__", {})
    hints = typing.get_type_hints(holder, global_names, local_names, include_extras=True)
    return _expand_alias(hints["value"])


def needs_pydantic(annotation: Any, seen: tuple[object, ...] = ()) -> bool:
    """Whether the type has a class or a constraint that only Pydantic understands.

    `seen` has the aliases and dataclasses that are being looked into, since they may contain themselves.
    """
    expanded = _expand_alias(annotation)
    if expanded is not annotation:
        if annotation in seen:
            return False
        return needs_pydantic(expanded, (*seen, annotation))
    if typing.get_origin(annotation) is None and isinstance(annotation, type):
        return _is_pydantic_class(annotation) or _has_pydantic_field(annotation, seen)
    if _is_pydantic_constraint(annotation):
        return True
    return any(needs_pydantic(argument, seen) for argument in typing.get_args(annotation))


def description_in(annotation: Any) -> str | None:
    """Return the description in `Annotated[str, "text"]`, or that of a `Meta`, a `Field` or a `Doc` in its place."""
    if typing.get_origin(annotation) in _UNION_ORIGINS:
        for member in typing.get_args(annotation):
            if description := description_in(member):
                return description
        return None
    for note in reversed(getattr(annotation, "__metadata__", ())):
        if isinstance(note, str):
            return note
        attribute = "description" if hasattr(note, "description") else "documentation"
        description = getattr(note, attribute, None)
        if isinstance(description, str):
            return description
    return None


def union_members(annotation: Any) -> list[Any]:
    """Return the members of a union, or else the one type, without what `Annotated` and `NewType` add."""
    annotation = _expand_alias(annotation)
    origin = typing.get_origin(annotation)
    if isinstance(annotation, typing.NewType):
        return union_members(annotation.__supertype__)
    if origin is typing.Annotated:
        return union_members(annotation.__origin__)
    if origin in _UNION_ORIGINS:
        return [option for member in typing.get_args(annotation) for option in union_members(member)]
    return [annotation]


def summary_of(docstring: str) -> str:
    """Return a docstring's first paragraph as one line. The rest is for the code's readers, not for a public card."""
    first_paragraph, _, _ = docstring.partition("\n\n")
    return " ".join(first_paragraph.split())


def _expand_alias(annotation: Any) -> Any:
    """Return what the alias of a `type` statement stands for, with the arguments of a generic one put in."""
    alias = typing.get_origin(annotation) or annotation
    if type(alias).__name__ != "TypeAliasType":  # Python 3.11 has that class only in typing_extensions.
        return annotation
    value = alias.__value__
    arguments = dict(zip(alias.__type_params__, typing.get_args(annotation), strict=False))
    parameters = getattr(value, "__parameters__", ())
    if arguments and parameters:
        value = value[tuple(arguments.get(parameter, Any) for parameter in parameters)]
    return _expand_alias(value)


def _is_pydantic_class(cls: type) -> bool:
    if issubclass(cls, Model):  # Protocol types have Pydantic's hook too, but only for FastAPI's sake.
        return False
    return hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_validator__")


def _is_pydantic_constraint(note: object) -> bool:
    """Whether an argument of `Annotated` is an object of Pydantic's, such as `Field(gt=0)`."""
    package, _, _ = type(note).__module__.partition(".")
    return package in _PYDANTIC_PACKAGES and not isinstance(note, type)


def _has_pydantic_field(cls: type, seen: tuple[object, ...]) -> bool:
    """Whether the class is a dataclass with a field that needs Pydantic. msgspec silently ignores its constraints."""
    if not dataclasses.is_dataclass(cls) or cls in seen:
        return False
    hints = typing.get_type_hints(cls, include_extras=True)
    return any(needs_pydantic(hint, (*seen, cls)) for hint in hints.values())
