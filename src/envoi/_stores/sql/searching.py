"""Finding tasks across callers.

An index for every filter would slow down every send. So a search picks the one index that is likely to have the fewest
other tasks in between, walks it from the newest task back, and drops what does not match. Where no single index has all
the candidates, several are walked side by side and merged.
"""

import heapq
from collections import deque
from collections.abc import AsyncGenerator, Callable
from typing import Any

from ..._protocol.tasks import TaskState
from ..maintenance import Criteria
from ..records import Head
from . import columns
from .database import Database

_FIRST_PAGE, _LARGEST_PAGE = 64, 2048


class _Walk:
    """A place in one index. Walks are ordered by their next head, the newest first."""

    def __init__(self, statement: str, **values: Any) -> None:
        self.heads: deque[Head] = deque()
        self._statement = statement
        self._values = values
        self._limit = _FIRST_PAGE
        self._last: Head | None = None
        self._is_at_the_end = False

    def __lt__(self, other: "_Walk") -> bool:
        ours, theirs = self.heads[0], other.heads[0]
        return (ours.updated, ours.id) > (theirs.updated, theirs.id)

    async def has_more(self, database: Database, criteria: Criteria) -> bool:
        """Read the next page, if the last one is used up."""
        if not (self.heads or self._is_at_the_end):
            updated, task_id = criteria.before if self._last is None else (self._last.updated, self._last.id)
            page = {"before_updated": updated, "before_id": task_id, "since": criteria.since, "limit": self._limit}
            self.heads += map(columns.head_of, await database.run(self._statement, **page, **self._values))
            self._last = self.heads[-1] if self.heads else None
            self._is_at_the_end = len(self.heads) < self._limit
            self._limit = min(2 * self._limit, _LARGEST_PAGE)
        return bool(self.heads)


async def search(database: Database, text: Callable[[str], Any], criteria: Criteria) -> AsyncGenerator[Head, None]:
    """See `Maintenance.search`. `text` is `Dialect.text`."""
    if "\0" in f"{criteria.reference}{criteria.skill}":  # PostgreSQL refuses it there, and no task has it.
        return
    walks = [walk for walk in await _walks_for(database, text, criteria) if await walk.has_more(database, criteria)]
    heapq.heapify(walks)
    # Two indexes may have one task. It then comes twice in a row, unless it has changed in the meantime.
    last_id, unfinished = "", set[str]()
    while walks:
        walk = heapq.heappop(walks)
        head = walk.heads.popleft()
        is_new = head.id != last_id and head.id not in unfinished
        if is_new and criteria.matches(head) and await _has_the_webhook(database, criteria, head):
            last_id = head.id
            if not head.is_over:
                unfinished.add(head.id)
            yield head
        if await walk.has_more(database, criteria):
            heapq.heappush(walks, walk)


async def _walks_for(database: Database, text: Callable[[str], Any], criteria: Criteria) -> list[_Walk]:
    is_rare_state = criteria.state not in (None, TaskState.COMPLETED)
    if criteria.reference is not None:
        return [_Walk("search_by_reference", reference=criteria.reference)]
    if criteria.has_failed_webhook:
        return [_Walk("search_by_failed_webhook")]
    if criteria.context_id is not None:
        return [_Walk("search_by_context", context_id=text(criteria.context_id))]
    # On a server without `auth` every task is the anonymous caller's, so any other filter is the better guide.
    if criteria.caller or (criteria.caller == "" and not (is_rare_state or criteria.skill)):
        caller = text(criteria.caller)
        tenants = await database.run("tenants_of_caller", caller=caller)
        shown = [_Walk("search_by_owner", caller=caller, tenant=tenant) for (tenant,) in tenants]
        return [_Walk("search_hidden", caller=caller), *shown]
    if criteria.skill and not is_rare_state:
        return [_Walk("search_by_skill", skill=criteria.skill)]
    states = list(TaskState) if criteria.state is None else [criteria.state]
    walks = [_Walk("search_running"), *(_Walk("search_by_state", state=state) for state in states)]
    return walks if is_rare_state else [*walks, _Walk("search_resting")]


async def _has_the_webhook(database: Database, criteria: Criteria, head: Head) -> bool:
    """Only a search by reference has not gone by that already."""
    if not criteria.has_failed_webhook or criteria.reference is None:
        return True
    return any(columns.webhook_of(row).is_in_trouble for row in await database.run("webhooks", id=head.id))
