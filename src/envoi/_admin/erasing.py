"""Erasing tasks for good.

What is running is canceled first, and given time to clean up, since its remote tasks are canceled from its record. The
files go before the tasks and the children before their parents, so an erasure that is cut short can find the rest.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterable

from .._engine.chat_history import retry_of
from .._engine.durable.records import children_in
from .._engine.records import task_json, task_of
from .._engine.retries import find_retry
from .._protocol.errors import TaskNotFoundError
from .._protocol.files import addresses_in
from .._protocol.tasks import TERMINAL
from .._stores.base import StoreError, UnreadableError
from .._stores.maintenance import Criteria
from .children import local_child
from .family import Family, Found
from .files import StoredFiles
from .results import Erasure

_CLEANUP_SECONDS = 15  # A little more than the default `cleanup_timeout`.
_LOOK_SECONDS = 0.05


class Eraser:
    """One erasure, of the task with an id or of all that meet the criteria. Without `files`, none is touched."""

    def __init__(self, family: Family, meant: str | Criteria, files: StoredFiles | None) -> None:
        self._family = family
        self._meant = meant
        self._files = files
        self._tasks: dict[str, Found] = {}  # Each parent comes before its children.
        # It is set if all that is this caller's is to go.
        self._caller = None if isinstance(meant, str) or meant != Criteria(caller=meant.caller) else meant.caller

    async def prepare(self) -> Erasure:
        """Find out what there is to erase, and change nothing."""
        self._family.refuse_if_a_child("erase")
        await self._look()
        if self._files is not None and not await self._files.exist():
            await self._refuse_if_they_name_files()
        files = 0 if self._files is None else (await self._files.held_by(self._tasks, self._caller)).files
        unfinished = sum(head.state not in TERMINAL for _, head in self._tasks.values())
        return Erasure(tasks=len(self._tasks), unfinished=unfinished, files=files)

    async def erase(self) -> Erasure:
        """Cancel and delete all that is meant, and return how much that was."""
        # The files are listed twice, so that nothing is canceled if they cannot be listed at all.
        unfinished = (await self.prepare()).unfinished
        await _stop(self._tasks.values())
        with contextlib.suppress(TaskNotFoundError):  # Another operator has been quicker.
            await _stop(await self._look())  # Those that were running may have called other agents in the meantime.
        files = 0
        if self._files is not None:
            holds, files = await self._files.held_by(self._tasks, self._caller)
            await self._files.release(holds, self._caller)
        own = await self._family.own()
        for member in [*await self._family.others(), own]:
            task_ids = [head.id for where, head in reversed(self._tasks.values()) if where.name == member.name]
            await member.store.maintenance.erase(task_ids)
        try:
            await own.store.maintenance.scrub()
        except StoreError as error:
            raise StoreError(
                f"The tasks are deleted, but the store's files may still have their text: {error}. "
                "Erase any context, even an empty one, to finish."
            ) from error
        return Erasure(tasks=len(self._tasks), unfinished=unfinished, files=files)

    async def _look(self) -> list[Found]:
        """Add the tasks that are meant, and return those that are new."""
        tasks = [found async for found in self._named()]
        seen = {head.id for _, head in tasks}
        # A child has its parent's caller, so then it has been found already.
        needs_children = self._caller is None and await self._family.others()
        for member, head in tasks if needs_children else ():  # The list grows as it is walked.
            with contextlib.suppress(UnreadableError):  # A damaged task must go too.
                for call in children_in(await member.store.entries(head.id)).values():
                    child = await local_child(self._family, head, call)
                    if child is not None and child.head.id not in seen:
                        relatives = [each for each in await _with_retries(child) if each.head.id not in seen]
                        seen.update(each.head.id for each in relatives)
                        tasks += relatives
        new = [found for found in tasks if found.head.id not in self._tasks]
        self._tasks |= {found.head.id: found for found in new}
        return new

    async def _named(self) -> AsyncIterator[Found]:
        """The tasks that the operator has named, before any child is looked for."""
        if isinstance(self._meant, str):
            for found in await _with_retries(await self._family.find(self._meant)):
                yield found
            return
        for member in [await self._family.own(), *await self._family.others()]:
            async with contextlib.aclosing(member.store.maintenance.search(self._meant)) as heads:
                async for head in heads:
                    yield Found(member, head)

    async def _refuse_if_they_name_files(self) -> None:
        """Raise ValueError if any of the tasks names a stored file.

        Once a task is gone, nothing says which files were its own.
        """
        for member, head in self._tasks.values():
            with contextlib.suppress(UnreadableError):
                record = await member.store.load(head.id)
                bodies = [entry.body for entry in await member.store.entries(head.id)]
                if record is not None and any(map(addresses_in, [task_json(record), record.work or b"", *bodies])):
                    raise ValueError(
                        f"Nothing was erased, since task {head.id} has a stored file and the agent's files were not "
                        "found. Give their place as files=, or leave them with keep_files=True."
                    )


async def _with_retries(found: Found) -> list[Found]:
    """The task with all its retries and the tasks that it is a retry of, the oldest first.

    A task and its retries have the same content. Nor must an earlier one be left, to be retried a second time.
    """
    member, chain = found.member, deque([found])
    with contextlib.suppress(UnreadableError):
        while following := await find_retry(member.store, chain[-1].head.id):
            chain.append(Found(member, following))
    with contextlib.suppress(UnreadableError):
        while earlier := await member.store.head(retry_of(task_of(await chain[0].load()))):
            chain.appendleft(Found(member, earlier))
    return list(chain)


async def _stop(tasks: Iterable[Found]) -> None:
    """Cancel the tasks that are not over, and wait a while for their replicas to clean up.

    A replica that is too slow loses its tasks all the same, and stops their handlers when it finds them gone.
    """
    busy = [found for found in tasks if not found.head.is_over]
    for found in busy:
        with contextlib.suppress(UnreadableError):
            await found.cancel()
    members = {member.name: member for member, _ in busy}
    served = {name for name, member in members.items() if await member.store.maintenance.replicas()}
    give_up = asyncio.get_running_loop().time() + _CLEANUP_SECONDS
    for member, head in busy:
        while member.name in served and asyncio.get_running_loop().time() < give_up:
            current = await member.store.head(head.id)
            if current is None or current.holder is None:
                break
            await asyncio.sleep(_LOOK_SECONDS)
