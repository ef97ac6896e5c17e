"""From an operator's filter to a store's criteria. There is no I/O here."""

import re
from datetime import datetime
from typing import Any, TypedDict

from .._protocol.errors import quoted
from .._protocol.ids_and_times import in_utc, to_micros
from .._protocol.tasks import TaskState, state_label
from .._stores.maintenance import Criteria

STATES = {state_label(state): state for state in TaskState if state is not TaskState.UNSPECIFIED}

_CURSOR = re.compile(r"(\d{1,18})\.([\w-]+)", re.ASCII)


class TaskFilter(TypedDict, total=False):
    """The keyword arguments by which `Admin` picks tasks. A task must match all of them, and None matches any."""

    state: TaskState | str | None
    """Only tasks in this state: a TaskState, or its name such as "failed" or "input-required"."""
    caller: str | None
    """Only the tasks of the caller with this id, as `auth` gave it. The anonymous caller's is the empty string."""
    tenant: str | None
    """Only the tasks under this tenant, as their request named it."""
    context_id: str | None
    """Only the tasks of this context."""
    skill: str | None
    """Only the tasks that were made for the skill with this id."""
    since: datetime | None
    """Only tasks whose status is from this time or later. A time without a zone is read as UTC."""
    until: datetime | None
    """Only tasks whose status is from before this time. A time without a zone is read as UTC."""
    reference: str | None
    """Only the task whose caller was shown this reference when its handler raised."""
    failed_webhook: bool
    """Only tasks with a webhook that is failing or has been given up on."""


def criteria_for(given: TaskFilter, after: str | None = None) -> Criteria:
    """The store's criteria for a filter. `after` is the cursor of a task, behind which a list goes on."""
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
        bounds.append((_read_time("until", values["until"]), ""))
    if after is not None:
        bounds.append(_read_cursor(after))
    return Criteria(
        state=_read_state(values["state"]) if "state" in values else None,
        since=_read_time("since", values["since"]) if "since" in values else 0,
        before=min(bounds),
        has_failed_webhook=bool(values.get("failed_webhook")),
        **texts,
    )


def checked_text(name: str, value: object) -> str:
    """Return the value if it is valid text.

    A command line may give a lone surrogate, which no store can even be asked for.
    """
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if value.encode(errors="replace").decode() != value:
        raise ValueError(f"{name} is not valid Unicode: {quoted(value)}")
    return value


def _read_state(value: object) -> TaskState:
    name = str(value).lower().removeprefix("task_state_").replace("_", "-")
    if name not in STATES:
        raise ValueError(f"There is no state {quoted(str(value))}. There are: {', '.join(STATES)}")
    return STATES[name]


def _read_time(name: str, value: object) -> int:
    if not isinstance(value, datetime):
        raise TypeError(f"{name} must be a datetime, not {type(value).__name__}")
    return to_micros(in_utc(value))


def _read_cursor(cursor: str) -> tuple[int, str]:
    """The `updated` and `id` in a cursor that `summary_of` has made."""
    match = _CURSOR.fullmatch(cursor)
    if match is None:
        raise ValueError(f"after must be the cursor of a task in a list, not {quoted(cursor)}")
    return int(match[1]), match[2]
