"""Finding tasks across callers.

An index for every mix of filters would slow down every send. So a search walks an index that has all its matches, from
the newest task back, and drops the others. A *route* is one such way. It may take several statements side by side, such
as one for each of a caller's tenants.

Which route has the fewest other tasks in between depends on the data: a caller may have ten tasks or all of them. So
each step reads the same number of rows along every route, and goes on from where the best one has come to.
"""

from collections.abc import AsyncGenerator, Callable
from typing import Any, NamedTuple

from ..._protocol.tasks import TaskState
from ..maintenance import Criteria
from ..records import Head
from . import columns
from .database import Database

_FIRST_STEP, _LARGEST_STEP = 64, 2048  # In rows of each statement.

_Place = tuple[int, str]  # A task's `updated` and `id`.
_Route = list[tuple[str, dict[str, Any]]]  # Statements, each with its values.
_THE_END: _Place = (-1, "")


class _Stretch(NamedTuple):
    """All the tasks of a route from one place back to `end`, the newest first."""

    end: _Place
    heads: list[Head]


async def search(database: Database, text: Callable[[str], Any], criteria: Criteria) -> AsyncGenerator[Head, None]:
    """See `Maintenance.search`. `text` is `Dialect.text`."""
    if "\0" in f"{criteria.reference}{criteria.skill}":  # PostgreSQL refuses it there, and no task has it.
        return
    routes, limit = await _routes_for(database, text, criteria), _FIRST_STEP
    while criteria.before != _THE_END:
        stretches = [await _next_stretch(database, route, criteria, limit) for route in routes]
        best = min(stretches, key=lambda stretch: stretch.end)
        for head in filter(criteria.matches, best.heads):
            if await _has_the_webhook(database, criteria, head):
                yield head
        criteria, limit = criteria._replace(before=best.end), min(2 * limit, _LARGEST_STEP)


async def _routes_for(database: Database, text: Callable[[str], Any], criteria: Criteria) -> list[_Route]:
    if criteria.reference is not None:
        return [[("search_by_reference", {"reference": criteria.reference})]]
    if criteria.has_failed_webhook:
        return [[("search_by_failed_webhook", {})]]
    if criteria.context_id is not None:
        return [[("search_by_context", {"context_id": text(criteria.context_id)})]]
    states = list(TaskState) if criteria.state is None else [criteria.state]
    is_rare_state = TaskState.COMPLETED not in states
    routes: list[_Route] = []
    if criteria.caller is not None:
        caller = text(criteria.caller)
        if criteria.tenant is None:
            tenants = [tenant for (tenant,) in await database.run("tenants_of_caller", caller=caller)]
        else:
            tenants = [text(criteria.tenant)]
        shown = [("search_by_owner", {"caller": caller, "tenant": tenant}) for tenant in tenants]
        routes.append([("search_hidden", {"caller": caller}), *shown])
    if criteria.skill:
        routes.append([("search_by_skill", {"skill": criteria.skill, "state": state}) for state in states])
    elif is_rare_state or not routes:
        # A task that is taken up or let go meanwhile moves to a later one of these, so it is not missed.
        running: _Route = [("search_running", {})]
        by_state: _Route = [("search_by_state", {"state": state}) for state in states]
        resting: _Route = by_state if is_rare_state else [("search_resting", {})]
        routes.append([*running, *by_state, *running, *resting])
    return routes


async def _next_stretch(database: Database, route: _Route, criteria: Criteria, limit: int) -> _Stretch:
    """Read one step along a route. It ends where the first of the route's statements has run out of rows."""
    updated, task_id = criteria.before
    page = {"before_updated": updated, "before_id": task_id, "since": criteria.since, "limit": limit}
    end, heads = _THE_END, dict[str, Head]()  # Two statements may give one task.
    for statement, values in route:
        found = list(map(columns.head_of, await database.run(statement, **page, **values)))
        heads |= {head.id: head for head in found}
        if len(found) == limit:
            end = max(end, _place_of(found[-1]))
    reached = [head for head in heads.values() if _place_of(head) >= end]
    return _Stretch(end, sorted(reached, key=_place_of, reverse=True))


def _place_of(head: Head) -> _Place:
    return head.updated, head.id


async def _has_the_webhook(database: Database, criteria: Criteria, head: Head) -> bool:
    """Whether the task has a failed webhook, if one is asked for. Only a search by reference has to look."""
    if not criteria.has_failed_webhook or criteria.reference is None:
        return True
    return any(columns.webhook_of(row).is_in_trouble for row in await database.run("webhooks", id=head.id))
