"""An error's `details` on the wire: a list of typed objects, led by a google.rpc.ErrorInfo."""

from typing import Any

from .._protocol.errors import BY_CODE, A2AError

_ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
_VALUE = "type.googleapis.com/google.protobuf.Value"
_DOMAIN = "a2a-protocol.org"


def pack(error: A2AError) -> list[Any]:
    info: dict[str, Any] = {"@type": _ERROR_INFO, "reason": error._reason, "domain": _DOMAIN}
    if error.code not in BY_CODE:
        info["metadata"] = {"code": str(error.code)}  # only JSON-RPC has a field for an agent's own code
    details = error.details
    if details is None:
        return [info]
    if isinstance(details, list) and details and all(_type_of(item) for item in details):
        return [info, *details]
    return [info, as_value(details)]


def as_value(details: Any) -> dict[str, Any]:
    return {"@type": _VALUE, "value": details}


def unpack(packed: Any) -> tuple[str, int | None, Any]:
    """The reason, the agent's own code if there is one, and the details as they were raised."""
    if not isinstance(packed, list):
        return "", None, packed
    info: dict[str, Any] = next((item for item in packed if _type_of(item) == _ERROR_INFO), {})
    code = None
    match info.get("metadata"):
        case {"code": str(text)} if len(text) < 12 and text.removeprefix("-").isdecimal():
            code = int(text)
    says_more = code is None and info.get("metadata")
    rest = [item for item in packed if item is not info or says_more]
    details = rest[0].get("value") if len(rest) == 1 and _type_of(rest[0]) == _VALUE else rest or None
    return str(info.get("reason", "")), code, details


def _type_of(item: Any) -> Any:
    return item.get("@type") if isinstance(item, dict) else None
