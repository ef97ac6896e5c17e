"""What can be set for a client and for each call."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

from .._protocol.requests import TaskPushNotificationConfig
from .._protocol.tasks import TaskState
from .._settings import as_list

_NUMERIC_OPTIONS = frozenset({"timeout", "connect_timeout", "poll_interval", "resume_timeout", "retries"})


class CallOptions(TypedDict, total=False):
    """The options that every call takes. What is left out is as the client has it. Durations are in seconds."""

    headers: Mapping[str, str] | None
    """They add to the client's. On gRPC they travel as metadata."""
    metadata: Mapping[str, Any] | None
    """It adds to the client's, and goes with sends and cancels. Before 1.0, gets and subscriptions have it too."""
    extensions: str | Sequence[str] | None
    """The URIs of the extensions to ask for. They add to the client's."""
    timeout: float | None
    """How long the whole call may take, with its stream, polls and retries, or None for no limit."""
    connect_timeout: float
    """How long connecting may take, to the agent or to an issuer of tokens."""
    retries: int
    """How often a request that is safe to repeat is sent again. With 0, nothing is resumed either."""


class FollowOptions(CallOptions, total=False):
    """The options of the calls that wait for a task, besides `CallOptions`."""

    resume_timeout: float
    """How long the agent may be unreachable while its task is followed."""
    poll_interval: float | None
    """The pause between polls. With None it grows from 0.05 to 2 seconds while nothing changes."""
    until: TaskState | Collection[TaskState] | None
    """The states that end the wait, besides the terminal ones."""


class SendOptions(FollowOptions, total=False):
    """The options of `send` and `stream`, besides `FollowOptions`."""

    skill: str | None
    """The id of the skill that the message is for. Its arguments are the message's data."""
    accepted_output_modes: str | Sequence[str] | None
    """The media types that you can take."""
    history_length: int | None
    """How many of the task's most recent messages the answer is to have."""
    webhook: str | TaskPushNotificationConfig | None
    """A URL or a config that the task's events are posted to."""
    idempotency_key: str | None
    """With an agent that honours keys, as Envoi's do, a repeat runs nothing and gets the first send's task."""


class ChildOptions(SendOptions, total=False):
    """The options of `Context.call`, besides `SendOptions`."""

    task_id: str
    """The child task whose question this call answers."""
    context_id: str
    """The conversation in which to start the child. By default each call has a new one."""


def merge_options(defaults: SendOptions, given: Mapping[str, Any], allowed: type) -> SendOptions:
    """Check a call's options against the TypedDict `allowed`, and return them together with the client's.

    Headers, metadata and extensions add to the client's. Any other option replaces the client's.
    """
    if unknown := given.keys() - allowed.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}")
    options: Any = {**defaults, **given}
    if "headers" in given:
        lowercase = {name.lower(): value for name, value in (given["headers"] or {}).items()}
        options["headers"] = {**(defaults.get("headers") or {}), **lowercase}
    if "metadata" in given:
        options["metadata"] = {**(defaults.get("metadata") or {}), **(given["metadata"] or {})}
    if "extensions" in given:
        options["extensions"] = as_list(defaults.get("extensions")) + as_list(given["extensions"])
    for name in given.keys() & _NUMERIC_OPTIONS:
        _check_number(name, given[name])
    result: SendOptions = options
    return result


def only_call_options(options: SendOptions) -> CallOptions:
    """Return those of a send's options that also apply to a request for its task."""
    kept: Any = {name: value for name, value in options.items() if name in CallOptions.__annotations__}
    result: CallOptions = kept
    return result


def _check_number(name: str, value: object) -> None:
    if value is None and name in ("timeout", "poll_interval"):
        return
    if name in ("resume_timeout", "retries"):
        if not (isinstance(value, int | float) and value >= 0):
            raise ValueError(f"{name} must be 0 or more, not {value!r}")
    elif not (isinstance(value, int | float) and value > 0):
        raise ValueError(f"{name} must be a positive number, not {value!r}")
