"""An agent's namespace and those of the agents that it calls in its own process."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple

from .._engine import endings
from .._engine.files.library import scope_of
from .._engine.supervisor import Supervisor
from .._protocol.errors import TaskNotFoundError, quoted
from .._protocol.tasks import TaskState, TaskStatus
from .._stores.base import Listener, Store, StoreError, StoreOptions
from .._stores.custom.protocol import PROBE_NAMESPACE
from .._stores.records import QUEUED, Head, Record
from .filters import checked_text

_NAMES_SHOWN = 10


class Member(NamedTuple):
    """One namespace, with its store open."""

    name: str
    store: Store
    scope: str  # What marks the holds that its tasks have on files.
    engine: Listener | None = None  # One that has this very store object, and so hears nothing from it.

    def announce(self, head: Head) -> None:
        """Tell the engine, if there is one, that the task has changed or has come into the queue."""
        if self.engine is not None:
            self.engine.changed(head.id, head.seq)
            self.engine.work_due()


class Found(NamedTuple):
    """A task, and where it is."""

    member: Member
    head: Head

    async def load(self) -> Record:
        """Its record as it is now."""
        record = await self.member.store.load(self.head.id)
        if record is None:
            raise TaskNotFoundError(f"Task {self.head.id} has just been deleted")
        return record

    async def cancel(self) -> bool:
        """Cancel the task, or return False if it had ended.

        Its cleanup is left to a replica that holds or claims it.
        """
        ended, _ = await endings.write(self.member.store, self.head, TaskStatus(state=TaskState.CANCELED), QUEUED, None)
        if ended is not None:
            self.member.announce(ended)
        return ended is not None


class Family:
    """The namespaces of one agent and of its children.

    Each member's store is opened when it is first needed. Only the target of a copy `may_migrate`.
    """

    def __init__(self, store: Store, name: str | None, *, may_migrate: bool = False) -> None:
        self.name = name or ""
        self.root = self.name  # The served agent's namespace. It differs if an operator has named a child's.
        self._is_named = name is not None
        self._store = store
        self._may_migrate = may_migrate
        self._members: dict[str, Member] = {}
        self._opening = asyncio.Lock()
        self._resources = contextlib.AsyncExitStack()
        self._is_closed = False

    async def open(self) -> None:
        """Raise StoreError unless there is such a store, and such a namespace in it."""
        await self._visit(self._store, self.name)
        try:
            roots = await self._store.maintenance.namespaces()
            roots.pop(PROBE_NAMESPACE, None)
            if not self._is_named:
                self.name = _only_one_of(sorted(set(roots.values())))
            elif roots and self.name not in roots and not self._may_migrate:
                raise StoreError(f"The store has no namespace {quoted(self.name)}. It has {_listed(sorted(roots))}.")
            self.root = roots.get(self.name, self.name)
        except BaseException:
            await self.aclose()
            raise

    async def aclose(self) -> None:
        """Close the stores that were opened here."""
        async with self._opening:
            self._is_closed = True
            await self._resources.aclose()

    def refuse_if_a_child(self, verb: str) -> None:
        """Raise StoreError for a child's namespace, whose files and own children are filed under its parent."""
        if self.root != self.name:
            raise StoreError(f"{quoted(self.name)} is a child's namespace. To {verb}, name {quoted(self.root)}.")

    async def own(self) -> Member:
        """The agent's own namespace."""
        return await self.member(self.name)

    async def member(self, name: str) -> Member:
        """The namespace of this name, whether or not it has tasks."""
        async with self._opening:
            if self._is_closed:
                raise StoreError("The store is closed")
            return self._members.get(name) or await self._visit(self._store.sibling(), name)

    async def others(self) -> list[Member]:
        """The rest of the family."""
        return [await self.member(name) for name in await self._names() if name != self.name]

    async def of_agent(self, agent: str) -> Member | None:
        """The namespace of an agent that is called in the process, if the store has one."""
        name = f"{self.root}/{agent}"
        return await self.member(name) if name == self.name or name in await self._names() else None

    async def find(self, task_id: str) -> Found:
        """The task, in whichever of them it is."""
        own = await self.own()
        if head := await own.store.head(checked_text("task_id", task_id)):
            return Found(own, head)
        for member in await self.others():
            if head := await member.store.head(task_id):
                return Found(member, head)
        raise TaskNotFoundError(f"Task {quoted(task_id)} was not found in the namespace {quoted(self.name)}")

    async def _names(self) -> list[str]:
        return sorted(name for name, root in (await self._store.maintenance.namespaces()).items() if root == self.root)

    async def _visit(self, store: Store, name: str) -> Member:
        """Open a store as an operator does, with no lease and no retention, and add it as a member."""
        options = StoreOptions(
            namespace=name,
            lease=0,
            freeze_limit=0,
            keep_finished=None,
            keep_waiting=None,
            max_tasks_in_memory=sys.maxsize,
            max_webhooks_per_task=1_000_000,  # The server has kept its own limit on those that are copied.
            root=self.root,
            is_visit=True,
            may_migrate=self._may_migrate,
        )
        visitor = _Visitor()
        await store.open(options, visitor)
        visitor.supervisor.start()
        self._resources.push_async_callback(store.close)
        self._resources.push_async_callback(visitor.supervisor.stop)
        self._members[name] = Member(name, store, scope_of(name, ""))
        return self._members[name]


class _Visitor:
    """A `Listener` that has no use for hints. It only runs the loop by which its store gives them to others."""

    def __init__(self) -> None:
        self.supervisor = Supervisor()

    def changed(self, task_id: str, seq: int) -> None:
        pass

    def work_due(self) -> None:
        pass

    def webhooks_due(self) -> None:
        pass

    def followed(self) -> Collection[str]:
        return ()

    def supervise(self, name: str, step: Callable[[], Awaitable[None]], interval: float) -> None:
        self.supervisor.add(name, step, lambda: interval)


def _only_one_of(agents: Sequence[str]) -> str:
    if len(agents) > 1:
        raise StoreError(f"The store has several agents, so name a namespace: {_listed(agents)}")
    return agents[0] if agents else ""


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + more
