"""The one rule by which a Python value becomes content, whether it is yielded, given to an updater or sent."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import msgspec

from .content import Message, Part
from .protojson import Model


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


class _PydanticModel(Protocol):
    def model_dump(self) -> Any: ...


Content = (
    str | Part | os.PathLike[str] | Mapping[str, Any] | Sequence[Any] | msgspec.Struct | _Dataclass | _PydanticModel
)

WHAT_CONTENT_IS = (
    "a str (text); a dict, list, dataclass, msgspec or Pydantic object (data); a Path (a file); or an envoi.Part. "
    "For bytes use Part(raw=...), and for a lone number Part(data=...)."
)


def as_parts(
    value: object, *, split_lists_of: tuple[type, ...] = (str,), from_path: Callable[[Any], Part] = Part.from_path
) -> list[Part]:
    """A list is data, unless it holds a Part or a Path, or nothing but the types in `split_lists_of`."""
    if isinstance(value, str):
        return [Part(text=value)]
    if isinstance(value, list | tuple) and _is_several(value, split_lists_of):
        return [part for item in value for part in as_parts(item, split_lists_of=split_lists_of, from_path=from_path)]
    if isinstance(value, Part):
        return [value]
    if isinstance(value, os.PathLike):
        return [from_path(value)]
    if not is_content(value):
        raise TypeError(f"Expected content, not {type(value).__name__}. Pass {WHAT_CONTENT_IS}")
    return [Part(data=dict(value) if isinstance(value, Mapping) else value)]


def as_message(content: Content | Message) -> Message:
    """A message with this content, unless it is one already."""
    return content if isinstance(content, Message) else Message(parts=as_parts(content))


def is_content(value: object) -> bool:
    """Whether `as_parts` takes it."""
    if isinstance(value, Model | type):
        return isinstance(value, Part)
    if isinstance(value, str | os.PathLike | Mapping | list | tuple | msgspec.Struct):
        return True
    return dataclasses.is_dataclass(value) or hasattr(value, "model_dump")


def _is_several(items: Sequence[object], split_lists_of: tuple[type, ...]) -> bool:
    if any(isinstance(item, Model | os.PathLike) for item in items):
        return True
    if not (split_lists_of and all(isinstance(item, split_lists_of) for item in items)):
        return False
    return all(_is_several(item, split_lists_of) for item in items if isinstance(item, list | tuple))
