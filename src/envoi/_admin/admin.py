"""The public face of operating."""

import contextlib
import os
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple, Self, Unpack, overload

from .._engine import signals
from .._engine.records import task_of
from .._files.blobs import ObjectStore, blobs_for, folder_beside
from .._protocol.errors import TaskNotCancelableError
from .._protocol.tasks import Task, TaskState, in_words
from .._stores.base import Store
from .._stores.custom.protocol import TaskStore
from .._stores.maintenance import Criteria
from .._stores.urls import sqlite_file_of, store_for
from . import copying, erasing
from .family import Family, Found
from .files import StoredFiles
from .filters import TaskFilter, checked_text, criteria_for
from .results import Erasure, Stats, Story, TaskSummary, summary_of
from .retrying import MAY_BE_RETRIED, Retrier
from .story import story_of

_SIGNAL_DEPTH = 100  # The default `max_json_depth`.


class Site(NamedTuple):
    """Where an agent's tasks and files are."""

    family: Family
    files: StoredFiles
    knows_files: bool = False  # A server does, even if it keeps none.


class Admin:
    """Works on an agent's store directly, across callers, whether or not replicas serve it. Use it with `async with`.

    It never creates or migrates the store, and raises StoreError if there is no such store or namespace. A task's id
    may also be that of a child which the agent has called in its own process.

    Args:
        store: As for a Server, but not one in memory. A folder or a TaskStore must not be served meanwhile. For those,
            use `server.admin`.
        namespace: The agent's name, unless its Server has a `namespace`. It may be left out if the store has one agent.
        files: As for a Server. For SQLite it is by default the folder that `envoi serve` uses.
    """

    def __init__(
        self,
        store: str | TaskStore,
        *,
        namespace: str | None = None,
        files: str | os.PathLike[str] | ObjectStore | None = None,
    ) -> None:
        self._store = _durable_store(store)
        self._namespace = None if namespace is None else checked_text("namespace", namespace)
        if files is None and (database := sqlite_file_of(self._store)):
            files = folder_beside(database)
        self._blobs = None if files is None else blobs_for(files, 1)  # It writes no file, so the size does not matter.
        self._site: Site | None = None

    async def __aenter__(self) -> Self:
        if self._site is not None:
            raise RuntimeError("This Admin is open already")
        family = Family(self._store, self._namespace)
        await family.open()
        self._site = Site(family, StoredFiles(self._blobs, family.root))
        return self

    async def __aexit__(self, *_: object) -> None:
        site, self._site = self._site, None
        if site is not None:
            await site.family.aclose()

    async def list_tasks(
        self, *, after: str | None = None, **filters: Unpack[TaskFilter]
    ) -> AsyncGenerator[TaskSummary, None]:
        """The agent's tasks, the most recently updated first. Pages are read as they are needed.

        Args:
            after: The `cursor` of the last task of an earlier list, to go on from there.
            **filters: See `TaskFilter`.
        """
        criteria = criteria_for(filters, after)
        async with self._opened() as site:
            own = await site.family.own()
            async with contextlib.aclosing(own.store.maintenance.search(criteria)) as heads:
                async for head in heads:
                    yield summary_of(head)

    async def inspect(self, task_id: str) -> Story:
        """All that is known of a task, with what its caller cannot see. It raises TaskNotFoundError."""
        async with self._opened() as site:
            return await story_of(site.family, await site.family.find(task_id))

    async def cancel(self, task_id: str) -> Task:
        """Cancel a task as its caller could. It raises TaskNotCancelableError if that has ended."""
        async with self._opened() as site:
            found = await site.family.find(task_id)
            is_canceled = await found.cancel()
            task = task_of(await found.load())
        if not is_canceled:
            raise TaskNotCancelableError(f"Task {task.id} is already {in_words(task.status.state)}")
        return task

    async def signal(self, task_id: str, name: str, value: Any = None) -> None:
        """As `Server.signal`."""
        body = signals.body_of(name, value, _SIGNAL_DEPTH)
        async with self._opened() as site:
            member, head = await site.family.find(task_id)
            await site.files.hold([body], head.caller, member.scope, head.id)
            await signals.append(member.store, head.id, name, body)
            member.announce(head)

    @overload
    async def retry(self, task_id: str, *, repeat: Sequence[str] = ()) -> Task: ...

    @overload
    async def retry(self, *, repeat: Sequence[str] = (), **filters: Unpack[TaskFilter]) -> list[Task]: ...

    async def retry(
        self, task_id: str | None = None, *, repeat: Sequence[str] = (), **filters: Unpack[TaskFilter]
    ) -> Task | list[Task]:
        """Make a new task that goes on from the recorded steps and answers of one that has failed or was canceled.

        It has the same caller, context and webhooks. A task is retried once, so asking again gives the same retry, or
        a retry of that one if it has ended badly too. For any other task it raises UnsupportedOperationError.

        Args:
            task_id: The task. Its retry is returned.
            repeat: The names of failed calls to make again even though the handler had gone on from them.
            **filters: In place of an id, every task that matches and has no retry yet, the oldest first. The `state`
                is "failed" by default. A list of the retries is returned, without their history and artifacts. A
                task whose handler may have undone its work is passed over, with a warning in the log.
        """
        criteria = _criteria_unless(task_id, filters)
        if task_id is None and criteria == Criteria():
            raise TypeError('retry() needs a task_id or a filter, such as state="failed"')
        if criteria.state not in (None, *MAY_BE_RETRIED):
            raise ValueError("Only tasks that have failed or were canceled can be retried")
        async with self._opened() as site:
            retrier = Retrier(site.family, site.files, {repeat} if isinstance(repeat, str) else set(repeat))
            if task_id is not None:
                return await retrier.retry(await site.family.find(task_id))
            return await retrier.retry_all(criteria._replace(state=criteria.state or TaskState.FAILED))

    async def retry_webhooks(self, task_id: str | None = None, **filters: Unpack[TaskFilter]) -> int:
        """Send again what webhooks have lost, and try those now that are failing. Returns how many there are.

        Args:
            task_id: Only this task's.
            **filters: Only those of the tasks that match. With neither, all of them.
        """
        criteria = _criteria_unless(task_id, filters)._replace(has_failed_webhook=True)
        count = 0
        async with self._opened() as site:
            own = await site.family.own()
            if task_id is None:
                tasks = [Found(own, head) async for head in own.store.maintenance.search(criteria)]
            else:
                tasks = [await site.family.find(task_id)]
            for member, head in reversed(tasks):
                count += sum(webhook.is_in_trouble for webhook in await member.store.webhooks(head.id))
                await member.store.maintenance.rewind_webhooks(head.id)
        return count

    async def erase(
        self,
        task_id: str | None = None,
        *,
        context_id: str | None = None,
        caller: str | None = None,
        tenant: str | None = None,
        keep_files: bool = False,
        dry_run: bool = False,
    ) -> Erasure:
        """Delete tasks for good, with their children, records, keys, webhooks and files. What is running is canceled.

        A SQLite file is then rewritten, and other processes' writes wait for that.

        Args:
            task_id: One task, with those that are a retry of it or it of them. It raises TaskNotFoundError.
            context_id: In place of that, the tasks of a context. Two callers may have chosen the same id.
            caller: A caller's tasks and uploads or, with `context_id`, their tasks in that context.
            tenant: Only the tasks under this tenant.
            keep_files: Leave stored files to their retention. Without it, nothing is erased if they cannot be found.
            dry_run: Only count.
        """
        criteria = _criteria_unless(task_id, TaskFilter(context_id=context_id, caller=caller, tenant=tenant))
        if task_id is None and context_id is None and caller is None:
            raise TypeError("erase() needs a task_id, a context_id or a caller")
        async with self._opened() as site:
            has_none = site.knows_files and not await site.files.exist()
            files = None if keep_files or has_none else site.files
            eraser = erasing.Eraser(site.family, criteria if task_id is None else task_id, files)
            return await (eraser.prepare() if dry_run else eraser.erase())

    async def stats(self) -> Stats:
        """Count the agent's tasks and webhooks. It looks at every task, so for alerts use the metrics."""
        async with self._opened() as site:
            return await _stats_of((await site.family.own()).store)

    async def copy_to(self, store: str | TaskStore, *, progress: Callable[[int, int], object] | None = None) -> int:
        """Copy the tasks of the agent and of its children to another store. Returns how many it has written there.

        It raises StoreError while the source is being served. If it is cut short, call it again.

        Args:
            store: The target, which is made or migrated if need be.
            progress: It is called with how many tasks have been dealt with, and how many there are.
        """
        target = _durable_store(store)
        async with self._opened(may_start=False) as site:
            return await copying.copy(site.family, target, progress)

    @contextlib.asynccontextmanager
    async def _opened(self, *, may_start: bool = True) -> AsyncIterator[Site]:
        """For the length of one call. A server's own Admin starts that server if need be, unless it is told not to."""
        if self._site is None:
            raise RuntimeError("This Admin is not open. Use it with `async with`.")
        yield self._site


def _durable_store(setting: str | TaskStore) -> Store:
    store = store_for(setting)
    if not store.durable:
        raise ValueError("A store in memory belongs to one server. Use its server.admin, or name another store.")
    return store


def _criteria_unless(task_id: str | None, filters: TaskFilter) -> Criteria:
    criteria = criteria_for(filters)
    if task_id is not None and criteria != Criteria():
        raise TypeError("Give either a task's id or a filter, but not both")
    return criteria


async def _stats_of(store: Store) -> Stats:
    counts, webhooks = await store.maintenance.count_tasks(), await store.maintenance.count_webhooks()
    states, skills = Counter[str](), dict[str, dict[str, int]]()
    for count in sorted(counts, key=lambda count: (count.skill, list(TaskState).index(count.state))):
        states[in_words(count.state)] += count.tasks
        skills.setdefault(count.skill, {})[in_words(count.state)] = count.tasks
    since = await store.queued_since()
    return Stats(
        tasks=states.total(),
        states=dict(states),
        skills=skills,
        running=sum(count.running for count in counts),
        queued=sum(count.queued for count in counts),
        paused=sum(count.paused for count in counts),
        longest_wait=0.0 if since is None else max(0, store.now() - since) / 1e6,
        webhooks_pending=webhooks.pending,
        webhooks_failing=webhooks.failing,
        webhooks_given_up=webhooks.given_up,
        replicas=await store.maintenance.replicas(),
    )
