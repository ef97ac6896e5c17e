"""Helpers that rewrite parsed JSON in place, with which one version of A2A is translated to another.

The JSON may have any shape. Each helper passes over a value that is missing or plainly wrong, and leaves it for msgspec
to report.
"""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
# A function that takes a JSON object and returns the value to put in its place.
Rewrite = Callable[[Json], Any]


class RewriteError(Exception):
    """A rewrite has met a value that has no form in 1.0. The error collects the value's path on its way up."""

    def __init__(self, problem: str, path: str = "") -> None:
        self.problem = problem
        self.path = path

    def inside(self, place: str) -> "RewriteError":
        """Return the same error with `place` in front of its path."""
        return RewriteError(self.problem, f"{place}.{self.path}".rstrip("."))


def rewrite_object(holder: Json, key: str, rewrite: Rewrite) -> None:
    """Rewrite the object at `holder[key]`."""
    value = holder.get(key)
    if isinstance(value, dict):
        try:
            holder[key] = rewrite(value)
        except RewriteError as error:
            raise error.inside(key) from None


def rewrite_each(holder: Json, key: str, rewrite: Rewrite) -> None:
    """Rewrite each object in the list at `holder[key]`."""
    items = holder.get(key)
    if not isinstance(items, list):
        return
    for index, item in enumerate(items):
        if isinstance(item, dict):
            try:
                items[index] = rewrite(item)
            except RewriteError as error:
                raise error.inside(f"{key}[{index}]") from None


def rename(holder: Json, new: str, *old: str) -> None:
    """Move the value under any of the `old` keys to the key `new`. A null is dropped, and of several the last wins."""
    for name in old:
        if (value := holder.pop(name, None)) is not None:
            holder[new] = value


def replace_string(holder: Json, key: str, spellings: dict[str, str]) -> None:
    """Replace the string at `holder[key]` with its entry in `spellings`, if it has one."""
    if isinstance(value := holder.get(key), str):
        holder[key] = spellings.get(value, value)


def without_none(**fields: Any) -> Json:
    """Return an object of those fields that are not None."""
    return {name: value for name, value in fields.items() if value is not None}
