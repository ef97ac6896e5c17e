"""What authors say about their types and functions, in annotations and docstrings."""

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

_PYDANTICS_PACKAGES = "pydantic", "annotated_types"


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Since Python 3.14, an annotation without quotes may name what is imported only for type checkers."""
    if sys.version_info >= (3, 14):
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)
    return inspect.signature(function)


def return_annotation_of(function: Callable[..., Any]) -> Any:
    """As it is written, or Any. It is much quicker than `signature_of`, and as lenient."""
    if sys.version_info >= (3, 14):
        return annotationlib.get_annotations(function, format=annotationlib.Format.FORWARDREF).get("return", Any)
    return getattr(function, "__annotations__", {}).get("return", Any)


def resolved(annotation: Any, function: Callable[..., Any], local_names: dict[str, Any] | None = None) -> Any:
    """One annotation of the function, with its names looked up. Whether the others can be does not matter."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    return unaliased(typing.get_type_hints(holder, names, local_names, include_extras=True)["value"])


def needs_pydantic(annotation: Any, seen: tuple[object, ...] = ()) -> bool:
    """Whether the type has a class or a constraint that only Pydantic understands."""
    if unaliased(annotation) is not annotation:
        return annotation not in seen and needs_pydantic(unaliased(annotation), (*seen, annotation))
    if typing.get_origin(annotation) is None and isinstance(annotation, type):
        return _is_pydantics(annotation) or _has_constrained_field(annotation, seen)
    return _is_constraint(annotation) or any(needs_pydantic(each, seen) for each in typing.get_args(annotation))


def description_in(annotation: Any) -> str | None:
    """From `Annotated[str, "text"]`, or from a `Meta`, a `Field` or a `Doc` in the same place."""
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return next(filter(None, map(description_in, typing.get_args(annotation))), None)
    for note in reversed(getattr(annotation, "__metadata__", ())):
        text = note if isinstance(note, str) else getattr(note, "description", getattr(note, "documentation", None))
        if isinstance(text, str):
            return text
    return None


def options_of(annotation: Any) -> list[Any]:
    """The members of a union, or else the one type, without what `Annotated` adds."""
    annotation = unaliased(annotation)
    origin = typing.get_origin(annotation)
    if isinstance(annotation, typing.NewType):
        return options_of(annotation.__supertype__)
    if origin is typing.Annotated:
        return options_of(annotation.__origin__)
    if origin in (typing.Union, types.UnionType):
        return [option for each in typing.get_args(annotation) for option in options_of(each)]
    return [annotation]


def unaliased(annotation: Any) -> Any:
    """What a `type` statement stands for, with the arguments of a generic one put in."""
    alias = typing.get_origin(annotation) or annotation
    if type(alias).__name__ != "TypeAliasType":
        return annotation
    value, arguments = alias.__value__, dict(zip(alias.__type_params__, typing.get_args(annotation), strict=False))
    if arguments and (parameters := getattr(value, "__parameters__", ())):
        value = value[tuple(arguments.get(each, Any) for each in parameters)]
    return unaliased(value)


def summary_of(docstring: str) -> str:
    """Its first paragraph. The rest is for the code's readers, not for a public card."""
    return " ".join(docstring.partition("\n\n")[0].split())


def _is_pydantics(cls: type) -> bool:
    if issubclass(cls, Model):  # These have the hook too, for FastAPI.
        return False
    return hasattr(cls, "__get_pydantic_core_schema__") or hasattr(cls, "__pydantic_validator__")


def _is_constraint(note: object) -> bool:
    return type(note).__module__.partition(".")[0] in _PYDANTICS_PACKAGES and not isinstance(note, type)


def _has_constrained_field(cls: type, seen: tuple[object, ...]) -> bool:
    """msgspec would pass over Pydantic's constraints in a dataclass without a word."""
    if not dataclasses.is_dataclass(cls) or cls in seen:
        return False
    return any(needs_pydantic(each, (*seen, cls)) for each in typing.get_type_hints(cls, include_extras=True).values())
