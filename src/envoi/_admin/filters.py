"""From an operator's filter to a store's criteria. There is no I/O here."""

import re
from datetime import datetime
from typing import Any, TypedDict

from .._protocol.errors import quoted
from .._protocol.stamps import in_utc, micros
from .._protocol.tasks import TaskState, in_words
from .._stores.maintenance import Criteria

STATES = {in_words(state): state for state in TaskState if state is not TaskState.UNSPECIFIED}

_CURSOR = re.compile(r"(\d{1,18})\.([\w-]+)", re.ASCII)


class TaskFilter(TypedDict, total=False):
    """Which tasks are meant. A task must match all that is given, and None matches any.

    Attributes:
        state: A TaskState, or its name such as "failed" or "input-required".
        caller: The id that `auth` gave. The anonymous caller's is "".
        tenant: As the request named it.
        context_id: Of the conversation.
        skill: The id of the skill that the task was made for.
        since: The earliest time of its status. A time without a zone is read as UTC.
        until: Its status must be before this time.
        reference: What its caller was shown when its handler raised.
        failed_webhook: Only tasks with a webhook that is failing or has been given up on.
    """

    state: TaskState | str | None
    caller: str | None
    tenant: str | None
    context_id: str | None
    skill: str | None
    since: datetime | None
    until: datetime | None
    reference: str | None
    failed_webhook: bool


def criteria_for(given: TaskFilter, after: str | None = None) -> Criteria:
    """`after` is a task's cursor."""
    if unknown := given.keys() - TaskFilter.__annotations__.keys():
        raise TypeError(f"There is no filter {min(unknown)!r}. There are: {', '.join(TaskFilter.__annotations__)}")
    values: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    texts: dict[str, Any] = {
        name: checked_text(name, values[name])
        for name in ("caller", "tenant", "context_id", "skill", "reference")
        if name in values
    }
    bounds = [Criteria().before]
    if "until" in values:
        bounds.append((_time("until", values["until"]), ""))
    if after is not None:
        bounds.append(_place(after))
    return Criteria(
        state=_state(values["state"]) if "state" in values else None,
        since=_time("since", values["since"]) if "since" in values else 0,
        before=min(bounds),
        has_failed_webhook=bool(values.get("failed_webhook")),
        **texts,
    )


def checked_text(name: str, value: object) -> str:
    """A command line may give a lone surrogate, which no store can even be asked for."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if value.encode(errors="replace").decode() != value:
        raise ValueError(f"{name} is not valid Unicode: {quoted(value)}")
    return value


def _state(value: object) -> TaskState:
    name = str(value).lower().removeprefix("task_state_").replace("_", "-")
    if name not in STATES:
        raise ValueError(f"There is no state {quoted(str(value))}. There are: {', '.join(STATES)}")
    return STATES[name]


def _time(name: str, value: object) -> int:
    if not isinstance(value, datetime):
        raise TypeError(f"{name} must be a datetime, not {type(value).__name__}")
    return micros(in_utc(value))


def _place(cursor: str) -> tuple[int, str]:
    match = _CURSOR.fullmatch(cursor)
    if match is None:
        raise ValueError(f"after must be the cursor of a task in a list, not {quoted(cursor)}")
    return int(match[1]), match[2]
