"""Parsing words such as `amount=12.50` as a skill's arguments.

The skill's schema says what type each has, so `id=007` stays text if the skill takes it as text.
"""

import re
from collections.abc import Sequence
from typing import Any

from .._protocol.schema_reading import is_file, json_or_text, parse_typed_text, schema_at, schema_options
from .._protocol.schema_writing import Schema
from .files import parse_attachment

_ARGUMENT = re.compile(r"(?P<name>[^\W\d][\w-]*)=(?P<value>.*)", re.DOTALL)


def parse_arguments(words: Sequence[str], schema: Schema) -> tuple[dict[str, Any], list[str]]:
    """The arguments, and the words that are plain text. A name that is repeated makes a list. A file is a Path."""
    values_by_name: dict[str, list[str]] = {}
    texts = []
    for word in words:
        if match := _ARGUMENT.fullmatch(word):
            values_by_name.setdefault(match["name"], []).append(match["value"])
        else:
            texts.append(word)
    arguments = {name: _parse_argument(name, values, schema) for name, values in values_by_name.items()}
    return arguments, texts


def _parse_argument(name: str, values: list[str], root: Schema) -> Any:
    """One argument, from each value that was given for it. A list may also be given whole, as JSON."""
    options = schema_options(schema_at(f".{name}", root), root)
    is_list = any(option.get("type") == "array" for option in options)
    if not is_list:
        if len(values) > 1:
            raise ValueError(f"{name} is given {len(values)} times, and is no list.")
        return _parse_value(values[0], options)
    if len(values) == 1:
        whole = json_or_text(values[0])
        if isinstance(whole, list):
            return whole
    item_options = schema_options(schema_at(f".{name}[0]", root), root)
    return [_parse_value(value, item_options) for value in values]


def _parse_value(text: str, options: list[Schema]) -> Any:
    """The value that `text` stands for. `options` are the schemas of which it may fit any."""
    if any(is_file(option) for option in options):
        return parse_attachment(text.removeprefix("@"))
    return parse_typed_text(text, options)
