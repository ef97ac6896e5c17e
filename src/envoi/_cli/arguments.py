"""From words such as `amount=12.50` to a skill's arguments. The schema says which are text, so `id=007` stays so."""

import re
from collections.abc import Sequence
from typing import Any

from .._protocol import protojson
from .._protocol.errors import A2AError
from .._protocol.schema_reading import is_file, options_in, schema_at
from .._protocol.schema_writing import Schema
from .files import attachment

_ARGUMENT = re.compile(r"([^\W\d][\w-]*)=(.*)", re.DOTALL)
_YES_OR_NO = {"yes": True, "no": False, "true": True, "false": False}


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
    if len(values) == 1 and isinstance(whole := _json_or_text(values[0]), list):
        return whole
    return [_value(each, options_in(schema_at(f".{name}[0]", root), root)) for each in values]


def _value(text: str, options: list[Schema]) -> Any:
    """One that fits nothing is sent as it is, so that the agent says what it expected."""
    kinds = {str(each.get("type")) for each in options}
    if any(map(is_file, options)):
        return attachment(text.removeprefix("@"))
    if "string" in kinds or any(each.get("format") == "decimal" for each in options):
        return None if text == "null" and "null" in kinds else text
    if "boolean" in kinds and text.lower() in _YES_OR_NO:
        return _YES_OR_NO[text.lower()]
    return _json_or_text(text)


def _json_or_text(text: str) -> Any:
    try:
        return protojson.parse(protojson.screened(text.encode()))
    except A2AError:
        return text
