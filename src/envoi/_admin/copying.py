"""Copying an agent's tasks from one store to another.

Each task is copied whole. One that the target has already is replaced only if the source has gone further with it. So a
copy can be repeated after an interruption, and does not set back a task that a server has since run on the target.
"""

import contextlib
from collections.abc import AsyncGenerator, Callable, Sequence

from msgspec import DecodeError

from .._logs import logger, task_extra
from .._protocol.errors import A2AError, quoted
from .._stores.base import Store, StoreError, UnreadableError
from .._stores.maintenance import Criteria
from .._stores.records import Head, Position
from .._stores.rows import let_go
from .._stores.urls import is_same_database
from .family import Family, Member

_PAGE = 500
_DAMAGE = UnreadableError, A2AError, DecodeError


async def copy(source: Family, store: Store, progress: Callable[[int, int], object] | None) -> int:
    """See `Admin.copy_to`."""
    source.refuse_if_a_child("copy")
    if is_same_database((await source.own()).store, store):
        raise ValueError("The target is the source itself")
    members = [*await source.others(), await source.own()]  # No parent must be there before its children.
    for member in members:
        await _refuse_if_served(member)
    total = sum([count.tasks for member in members for count in await member.store.maintenance.count_tasks()])
    seen, copied, damaged = 0, 0, list[str]()
    target = Family(store, source.name, may_migrate=True)
    await target.open()
    async with contextlib.aclosing(target), contextlib.AsyncExitStack() as stack:
        for member in members:
            there = (await target.member(member.name)).store
            async for heads in await stack.enter_async_context(contextlib.aclosing(_pages(member.store))):
                wanted = _missing_or_behind(heads, await there.positions([head.id for head in heads]))
                failed = await _copy_or_blame(member.store, there, wanted)
                await _refuse_if_served(member)  # A server may have started since.
                damaged += failed
                seen += len(heads)
                copied += len(wanted) - len(failed)
                if progress is not None:
                    progress(seen, max(seen, total))
    if damaged:
        raise StoreError(f"{len(damaged):,} damaged tasks, such as {damaged[0]}, were left out. All others are copied.")
    return copied


async def _refuse_if_served(member: Member) -> None:
    if await member.store.maintenance.is_served():
        raise StoreError(
            f"The namespace {quoted(member.name)} is being served, so a copy would miss what its tasks do next. "
            "Stop its servers, and copy again."
        )


async def _pages(store: Store) -> AsyncGenerator[list[Head], None]:
    page: list[Head] = []
    async with contextlib.aclosing(store.maintenance.search(Criteria())) as heads:
        async for head in heads:
            page.append(head)
            if len(page) == _PAGE:
                yield page
                page = []
    if page:
        yield page


def _missing_or_behind(heads: Sequence[Head], positions: Sequence[Position]) -> list[str]:
    there = {position.id: position for position in positions}
    return [head.id for head in heads if head.id not in there or _is_behind(there[head.id], head)]


def _is_behind(copy: Position, head: Head) -> bool:
    """Whether the source has gone further with the task than its copy, and the copy in no way further."""
    pairs = (copy.epoch, head.epoch), (copy.seq, head.seq), (copy.inputs, head.inputs)
    return all(theirs <= ours for theirs, ours in pairs) and any(theirs < ours for theirs, ours in pairs)


async def _copy_or_blame(source: Store, target: Store, task_ids: list[str]) -> list[str]:
    """Copy these tasks, and return the ids of the damaged ones, which must not keep the others from being copied."""
    try:
        async with contextlib.aclosing(source.maintenance.export(task_ids)) as batches:
            async for rows in batches:
                await target.maintenance.insert([let_go(row) for row in rows])
    except _DAMAGE as error:
        if len(task_ids) == 1:
            logger.error("Task %s cannot be copied: %s", task_ids[0], error, extra=task_extra(task_ids[0]))
            return task_ids
        return [damaged for task_id in task_ids for damaged in await _copy_or_blame(source, target, [task_id])]
    return []
