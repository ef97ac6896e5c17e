"""From words such as `amount=12.50` to a skill's arguments. The schema says which are text, so `id=007` stays so."""

import re
from collections.abc import Sequence
from typing import Any

from .._protocol.schema_reading import is_file, json_or_text, options_in, schema_at, value_typed_as
from .._protocol.schema_writing import Schema
from .files import attachment

_ARGUMENT = re.compile(r"([^\W\d][\w-]*)=(.*)", re.DOTALL)


def split_arguments(words: Sequence[str], schema: Schema) -> tuple[dict[str, Any], list[str]]:
    """The arguments, and the words that are plain text. A name that is repeated makes a list. A file is a Path."""
    given: dict[str, list[str]] = {}
    texts = []
    for word in words:
        if match := _ARGUMENT.fullmatch(word):
            given.setdefault(match[1], []).append(match[2])
        else:
            texts.append(word)
    return {name: _argument(name, values, schema) for name, values in given.items()}, texts


def _argument(name: str, values: list[str], root: Schema) -> Any:
    options = options_in(schema_at(f".{name}", root), root)
    if not any(each.get("type") == "array" for each in options):
        if len(values) > 1:
            raise ValueError(f"{name} is given {len(values)} times, and is no list.")
        return _value(values[0], options)
    if len(values) == 1 and isinstance(whole := json_or_text(values[0]), list):
        return whole
    return [_value(each, options_in(schema_at(f".{name}[0]", root), root)) for each in values]


def _value(text: str, options: list[Schema]) -> Any:
    if any(map(is_file, options)):
        return attachment(text.removeprefix("@"))
    return value_typed_as(text, options)
