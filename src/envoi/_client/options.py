"""What can be set for a client and for each call."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

from .._protocol.requests import TaskPushNotificationConfig
from .._protocol.tasks import TaskState


class CallOptions(TypedDict, total=False):
    """What every call takes."""

    headers: Mapping[str, str] | None
    metadata: Mapping[str, Any] | None
    extensions: str | Sequence[str] | None
    timeout: float | None
    connect_timeout: float
    retries: int


class FollowOptions(CallOptions, total=False):
    """What the calls that wait for a task take besides."""

    resume_timeout: float
    poll_interval: float | None
    until: TaskState | Collection[TaskState] | None


class SendOptions(FollowOptions, total=False):
    """What `send` and `stream` take besides."""

    skill: str | None
    accepted_output_modes: str | Sequence[str] | None
    history_length: int | None
    webhook: str | TaskPushNotificationConfig | None
    idempotency_key: str | None


class ChildOptions(SendOptions, total=False):
    """What `Context.call` takes besides."""

    task_id: str
    context_id: str


def merged(defaults: SendOptions, given: Mapping[str, Any], allowed: type) -> SendOptions:
    """Headers, metadata and extensions add to the client's. Any other option replaces the client's."""
    if unknown := given.keys() - allowed.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}")
    options: Any = {**defaults, **given}
    if "headers" in given:
        lowercase = {name.lower(): value for name, value in (given["headers"] or {}).items()}
        options["headers"] = {**(defaults.get("headers") or {}), **lowercase}
    if "metadata" in given:
        options["metadata"] = {**(defaults.get("metadata") or {}), **(given["metadata"] or {})}
    if "extensions" in given:
        options["extensions"] = listed(defaults.get("extensions")) + listed(given["extensions"])
    for name in given.keys() & {"timeout", "connect_timeout", "poll_interval", "resume_timeout", "retries"}:
        _check_number(name, given[name])
    result: SendOptions = options
    return result


def listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str) else list(given or ())


def _check_number(name: str, value: object) -> None:
    if value is None and name in ("timeout", "poll_interval"):
        return
    may_be_zero = name in ("resume_timeout", "retries")
    if not isinstance(value, int | float) or not (value > 0 or (may_be_zero and value == 0)):
        raise ValueError(f"{name} must be {'0 or more' if may_be_zero else 'a positive number'}, not {value!r}")
