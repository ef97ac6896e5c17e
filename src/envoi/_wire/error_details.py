"""An error's `details` on the wire: a list of typed objects, of which the first is a google.rpc.ErrorInfo."""

from typing import Any, NamedTuple

from .._protocol.errors import BY_CODE, BY_REASON, A2AError, error_for

_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
_VALUE = "type.googleapis.com/google.protobuf.Value"
_DOMAIN = "a2a-protocol.org"
_MAX_CODE_LENGTH = 11  # That is a 32-bit integer with its sign.


class Unpacked(NamedTuple):
    """What a list of typed objects says about an error.

    Attributes:
        reason: The ErrorInfo's name for the error, such as TASK_NOT_FOUND. It may be empty.
        code: The agent's own error code, if it raised one.
        details: The details as they were raised.
    """

    reason: str
    code: int | None
    details: Any

    def as_error(self, message: str) -> A2AError | None:
        """Return the error that the code or the reason names, or None if they name none."""
        if self.code is not None:
            return error_for(self.code, message, self.details)
        if self.reason in BY_REASON:
            return BY_REASON[self.reason](message, self.details)
        return None


def pack(error: A2AError) -> list[Any]:
    """Return the typed objects that describe an error."""
    info: dict[str, Any] = {"@type": _ERROR_INFO, "reason": error._reason, "domain": _DOMAIN}
    if error.code not in BY_CODE:
        # Only JSON-RPC has a field for an agent's own code.
        info["metadata"] = {"code": str(error.code)}
    details = error.details
    if details is None:
        return [info]
    is_typed_already = isinstance(details, list) and details and all(_type_of(item) for item in details)
    if is_typed_already:
        return [info, *details]
    return [info, as_value(details)]


def as_value(details: Any) -> dict[str, Any]:
    """Wrap any JSON value in a google.protobuf.Value."""
    return {"@type": _VALUE, "value": details}


def unpack(packed: Any) -> Unpacked:
    """The inverse of `pack`. Anything but a list is another server's own kind of details, and is kept as it is."""
    if not isinstance(packed, list):
        return Unpacked("", None, packed)
    info: dict[str, Any] = next((item for item in packed if _type_of(item) == _ERROR_INFO), {})
    reason = str(info.get("reason", ""))
    code = _code_in(info)
    # An ErrorInfo with other metadata than our code is a detail itself, which the caller may want to see.
    keeps_info = code is None and info.get("metadata")
    details = [item for item in packed if item is not info or keeps_info]
    if len(details) == 1 and _type_of(details[0]) == _VALUE:
        return Unpacked(reason, code, details[0].get("value"))
    return Unpacked(reason, code, details or None)


def _code_in(info: dict[str, Any]) -> int | None:
    match info.get("metadata"):
        case {"code": str(text)} if len(text) <= _MAX_CODE_LENGTH and text.removeprefix("-").isdecimal():
            return int(text)
    return None


def _type_of(item: Any) -> Any:
    return item.get("@type") if isinstance(item, dict) else None
