"""JSON values: how deep they may nest, and which Python objects count as one."""

import math
from typing import Any

import msgspec

# Python, msgspec and most peers recurse once per level, so no setting may allow more than this.
MAX_JSON_DEPTH = 256

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_QUOTES_AND_BRACKETS = bytes(set(range(256)) - set(b'"[]{}'))


def nests_deeper(document: bytes, limit: int) -> bool:
    """Whether JSON text nests beyond `limit`, found without recursion and before a parser sees it.

    The text is reduced to its brackets by methods of `bytes`, so that no Python loop runs over its characters.
    """
    if len(document) <= limit or document.count(b"{") + document.count(b"[") <= limit:
        return False
    # Once the escaped backslashes and quotes are gone, each quote that is left opens or closes a string.
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    skeleton = unescaped.translate(_BRACES_AS_BRACKETS, _ALL_BUT_QUOTES_AND_BRACKETS).replace(b'""', b"")
    # Between the quotes, every second piece is inside a string, where brackets do not count.
    brackets = b"".join(skeleton.split(b'"')[::2])
    if b"[" * (limit + 1) in brackets:
        return True
    depth = 0
    while depth <= limit and b"[]" in brackets:
        brackets = brackets.replace(b"[]", b"")  # Each pass peels off the innermost level.
        depth += 1
    # A parser would also descend into the brackets that are never closed.
    return depth + brackets.count(b"[") > limit


def check_json(value: Any, name: str, limit: int = MAX_JSON_DEPTH) -> None:
    """Raise ValueError, naming the place, unless `value` would come back from JSON unchanged."""
    problem = _find_problem(value, limit)
    if problem:
        raise ValueError(f"{name}{problem}")


def _find_problem(value: Any, levels_left: int) -> str:
    """Return the path to the first thing that is not JSON and what is wrong with it, or "" if there is none."""
    if value is None or isinstance(value, str | int):
        return ""
    if isinstance(value, float):
        return "" if math.isfinite(value) else f" is {value}, which JSON cannot carry"
    if not isinstance(value, dict | list | tuple):
        return f" is of type {type(value).__name__}, which is not JSON"
    if not levels_left:
        return " nests too deeply (max_json_depth)"
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                return f" has the key {key!r}, but JSON keys are strings"
            if problem := _find_problem(item, levels_left - 1):
                return f"[{key!r}]{problem}"
    else:
        for index, item in enumerate(value):
            if problem := _find_problem(item, levels_left - 1):
                return f"[{index}]{problem}"
    return ""


def to_json_text(value: Any, name: str, limit: int = MAX_JSON_DEPTH) -> bytes:
    """Encode a user's value, which may hold dataclasses, msgspec and Pydantic objects, dates and so on.

    Raises:
        TypeError: It holds an object that has no JSON form.
        ValueError: It holds NaN or an infinity, or nests beyond `limit`. The message calls the value `name`.
    """
    try:
        document = _encode(value)
    except RecursionError:
        raise ValueError(f"{name} nests too deeply, or contains itself") from None
    # The encoder writes NaN and the infinities as null, so only a value with a null needs the slow look.
    if b"null" in document or nests_deeper(document, limit):
        check_json(msgspec.to_builtins(value, str_keys=True, enc_hook=_to_builtin), name, limit)
    return document


def to_json_value(value: Any, name: str, limit: int = MAX_JSON_DEPTH) -> Any:
    """Return a copy of a user's value that is made of JSON's own types. It raises what `to_json_text` does."""
    return msgspec.json.decode(to_json_text(value, name, limit))


def _to_builtin(value: Any) -> Any:
    """Convert an object that msgspec cannot encode to one that it can."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    # msgspec refuses the subclasses of these types, which NumPy and LLM libraries hand out. The base's own method gives
    # the plain value, whatever the subclass overrides.
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    raise TypeError(f"an object of type {type(value).__name__} cannot be sent as JSON")


_encode = msgspec.json.Encoder(enc_hook=_to_builtin).encode
