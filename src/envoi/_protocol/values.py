"""JSON values: how deep they may nest, and which Python objects count as one."""

import math
from typing import Any

import msgspec

# Python, msgspec and most peers recurse once per level, so no setting may allow more than this.
DEEPEST = 256

_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def nests_deeper(document: bytes, limit: int) -> bool:
    """Whether JSON text nests beyond `limit`, found without recursion and before a parser sees it."""
    if len(document) <= limit or document.count(b"{") + document.count(b"[") <= limit:
        return False
    unescaped = document.replace(b"\\\\", b"").replace(b'\\"', b"")
    skeleton = unescaped.translate(_BRACES_AS_BRACKETS, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(skeleton.split(b'"')[::2])
    if b"[" * (limit + 1) in brackets:
        return True
    depth = 0
    while depth <= limit and b"[]" in brackets:
        brackets = brackets.replace(b"[]", b"")  # each pass peels off the innermost level
        depth += 1
    return depth + brackets.count(b"[") > limit


def check_json(value: Any, name: str, limit: int = DEEPEST) -> None:
    """Raise ValueError, naming the place, unless `value` would come back from JSON unchanged."""
    problem = _flaw(value, limit)
    if problem:
        raise ValueError(f"{name}{problem}")


def _flaw(value: Any, levels: int) -> str:
    if value is None or isinstance(value, str | int):
        return ""
    if isinstance(value, float):
        return "" if math.isfinite(value) else f" is {value}, which JSON cannot carry"
    if not isinstance(value, dict | list | tuple):
        return f" is of type {type(value).__name__}, which is not JSON"
    if not levels:
        return " nests too deeply (max_json_depth)"
    keyed = isinstance(value, dict)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if keyed and not isinstance(key, str):
            return f" has the key {key!r}, but JSON keys are strings"
        if problem := _flaw(item, levels - 1):
            return f"[{key!r}]{problem}"
    return ""


def to_json_text(value: Any, name: str, limit: int = DEEPEST) -> bytes:
    """Encode a user's value, which may hold dataclasses, msgspec and Pydantic objects, dates and so on."""
    try:
        document = _encode(value)
    except RecursionError:
        raise ValueError(f"{name} nests too deeply, or contains itself") from None
    # The encoder writes NaN and the infinities as null, so only a value with a null needs the slow look.
    if b"null" in document or nests_deeper(document, limit):
        check_json(msgspec.to_builtins(value, str_keys=True, enc_hook=_simpler), name, limit)
    return document


def to_json_value(value: Any, name: str, limit: int = DEEPEST) -> Any:
    return msgspec.json.decode(to_json_text(value, name, limit))


def _simpler(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    for kind, plain in (str, str.__str__), (int, int.__int__), (float, float.__float__):
        if isinstance(value, kind):  # msgspec refuses their subclasses, which NumPy and LLM libraries hand out
            return plain(value)  # type: ignore[arg-type]
    raise TypeError(f"an object of type {type(value).__name__} cannot be sent as JSON")


_encode = msgspec.json.Encoder(enc_hook=_simpler).encode
