"""The one rule by which a Python value becomes content, whether it is yielded, given to an updater or sent."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import msgspec

from .content import Message, Part
from .protojson import Model


class _Dataclass(Protocol):
    """An instance of any dataclass, for type checkers."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


class _PydanticModel(Protocol):
    """An instance of any Pydantic model, for type checkers. Naming the real class would need Pydantic."""

    def model_dump(self) -> Any: ...


Content = (
    str | Part | os.PathLike[str] | Mapping[str, Any] | Sequence[Any] | msgspec.Struct | _Dataclass | _PydanticModel
)
"""Anything that Envoi turns into parts, whether a handler yields it or a client sends it.

- A `str` becomes a text part, and a path becomes a file part. A `Part` stays as it is.
- A mapping, a dataclass, a msgspec struct or a Pydantic model becomes a data part.
- A list or a tuple that holds a `Part` or a path stands for several parts. Any other list is data when it is yielded.
  Given to an updater, a status or a client, a list of nothing but strings is a part for each, and for a client so is a
  list of strings and dicts.

For bytes use `Part(raw=...)`, and for a lone number `Part(data=...)`.
"""

WHAT_CONTENT_IS = (
    "a str (text); a dict, list, dataclass, msgspec or Pydantic object (data); a Path (a file); or an envoi.Part. "
    "For bytes use Part(raw=...), and for a lone number Part(data=...)."
)


def as_parts(
    value: object, *, split_lists_of: tuple[type, ...] = (str,), from_path: Callable[[Any], Part] = Part.from_path
) -> list[Part]:
    """Convert content to parts.

    Args:
        value: The content. Anything else raises TypeError.
        split_lists_of: A list is one data part, unless it holds a Part or a path, or nothing but these types. Then
            each of its items is converted on its own.
        from_path: Makes the part for a path.
    """
    if isinstance(value, str):
        return [Part(text=value)]
    if isinstance(value, list | tuple) and _should_split(value, split_lists_of):
        parts = []
        for item in value:
            parts += as_parts(item, split_lists_of=split_lists_of, from_path=from_path)
        return parts
    if isinstance(value, Part):
        return [value]
    if isinstance(value, os.PathLike):
        return [from_path(value)]
    if not is_content(value):
        raise TypeError(f"Expected content, not {type(value).__name__}. Pass {WHAT_CONTENT_IS}")
    if isinstance(value, Mapping):
        return [Part(data=dict(value))]
    return [Part(data=value)]


def as_message(content: Content | Message) -> Message:
    """Wrap content in a message. A message is returned as it is."""
    return content if isinstance(content, Message) else Message(parts=as_parts(content))


def is_content(value: object) -> bool:
    """Whether `as_parts` accepts the value."""
    # The checks below would let in every protocol type, as a struct, and the class of a dataclass or a Pydantic model.
    if isinstance(value, Model | type):
        return isinstance(value, Part)
    if isinstance(value, str | os.PathLike | Mapping | list | tuple | msgspec.Struct):
        return True
    return dataclasses.is_dataclass(value) or hasattr(value, "model_dump")


def _should_split(items: Sequence[object], split_lists_of: tuple[type, ...]) -> bool:
    """Whether a list stands for several parts, and not for one data part."""
    if any(isinstance(item, Model | os.PathLike) for item in items):
        return True
    if not split_lists_of:
        return False
    if not all(isinstance(item, split_lists_of) for item in items):
        return False
    nested_lists = [item for item in items if isinstance(item, list | tuple)]
    return all(_should_split(nested, split_lists_of) for nested in nested_lists)
