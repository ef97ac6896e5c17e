"""The other tasks that a handler can ask for."""

import contextlib
from collections.abc import Sequence

from msgspec import Raw

from .._protocol.errors import UnavailableError
from .._protocol.tasks import Task
from .._stores.base import Store, UnreadableError
from .._stores.records import Head
from .._wire.versions import V10
from .aliases import head_named
from .durable.records import records_in
from .journal import Journal
from .records import completed, task_of

_PAGE = 100


async def named(store: Store, head: Head, names: Sequence[str]) -> list[Task]:
    """The tasks of the same owner that have these ids or aliases. One that cannot be read is left out."""
    tasks = []
    for name in dict.fromkeys(names):
        with contextlib.suppress(UnreadableError):
            found = await head_named(store, name, head.owner, V10)
            if found is not None and (record := await store.load(found.id)):
                tasks.append(task_of(record))
    return tasks


async def earlier(journal: Journal, head: Head, limit: int | None) -> list[Task]:
    """The last `limit` tasks before this one in its context, oldest first."""
    # A new task's handler starts before its first commit, so an earlier one may not be in the store yet.
    for log in [each for each in journal.pending() if not each.is_accepted and _precedes(each.head, head)]:
        with contextlib.suppress(UnavailableError):
            await log.flush()
    tasks: list[Task] = []
    while size := _PAGE if limit is None else min(_PAGE, limit - len(tasks)):
        page = await journal.store.earlier(head, size)
        tasks += [task for listed in page if (task := await completed(journal.store, listed, task_of))]
        if len(page) < size:
            break
        head = page[-1].head
    return tasks[::-1]


async def step_results(store: Store, task_id: str, name: str) -> list[Raw]:
    """The values of a task's steps of this name, in order."""
    records = records_in(await store.entries(task_id))
    return [each.value for each in records if (each.method, each.name) == ("step", name) and each.value]


def _precedes(other: Head, head: Head) -> bool:
    is_related = (other.context_id, other.owner) == (head.context_id, head.owner)
    return is_related and (other.created, other.id) < (head.created, head.id)
