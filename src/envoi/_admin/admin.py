"""`Admin`: the operator's public class. Each method checks its arguments, and leaves the work to a sibling module."""

import contextlib
import os
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple, Self, Unpack, overload

from .._engine import signals
from .._engine.records import task_of
from .._engine.retries import find_retry
from .._files.blobs import ObjectStore, blobs_for, folder_beside
from .._protocol.errors import TaskNotCancelableError
from .._protocol.tasks import Task, TaskState, state_label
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

_SIGNAL_DEPTH = 100  # This is a server's default `max_json_depth`.


class AdminTarget(NamedTuple):
    """Where an agent's tasks and files are."""

    family: Family
    files: StoredFiles
    knows_files: bool = False  # It is certain where the files are. A server is, even if it keeps none.


class Admin:
    """Finds, explains, retries, erases and copies an agent's tasks, across callers. Use it with `async with`.

    It works on the store directly, whether or not replicas serve it, and never creates or migrates that. A task's id
    may also be that of a child which the agent has called in its own process. In a server's own process, use
    `server.admin`, which works on every store and needs no `async with`.

    Args:
        store: As for a Server, but not one in memory. A folder or a TaskStore must not be served meanwhile. For those,
            use `server.admin`.
        namespace: The agent's name, unless its Server has a `namespace`. It may be left out if the store has one agent.
        files: As for a Server. For SQLite it is by default the folder that `envoi serve` uses.

    Raises:
        StoreError: On entering, there is no such store or namespace. Any method raises it too if the store fails.
        ValueError: `store` is in memory, or is no store's URL.

    Example:
        ```python
        import asyncio
        import tempfile

        import envoi


        @envoi.agent
        async def refunds(ctx: envoi.Context):
            return envoi.TaskStatus.failed("The bank is down")


        async def main(store: str):
            server = envoi.Server(refunds, store=store)
            async with server.lifespan(), envoi.Client(server) as client:
                await client.send("A-17")

            async with envoi.Admin(store) as admin:
                async for task in admin.list_tasks(state="failed"):
                    story = await admin.inspect(task.id)
                    print(story.timeline[-1].value)  # prints: The bank is down


        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(main(f"sqlite:///{folder}/tasks.db"))
        ```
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
        self._target: AdminTarget | None = None

    async def __aenter__(self) -> Self:
        if self._target is not None:
            raise RuntimeError("This Admin is open already")
        family = Family(self._store, self._namespace)
        await family.open()
        self._target = AdminTarget(family, StoredFiles(self._blobs, family.root))
        return self

    async def __aexit__(self, *_: object) -> None:
        opened, self._target = self._target, None
        if opened is not None:
            await opened.family.aclose()

    async def list_tasks(
        self, *, after: str | None = None, **filters: Unpack[TaskFilter]
    ) -> AsyncGenerator[TaskSummary, None]:
        """List the agent's tasks, the most recently updated first. Use it with `async for`.

        Pages are read as they are needed. A task that changes meanwhile may be left out.

        Args:
            after: The `cursor` of the last task of an earlier list, to go on from there.
            **filters: Which tasks to list. See `TaskFilter`.

        Yields:
            A summary of each task that matches.
        """
        criteria = criteria_for(filters, after)
        async with self._opened() as opened:
            own = await opened.family.own()
            async with contextlib.aclosing(own.store.maintenance.search(criteria)) as heads:
                async for head in heads:
                    yield summary_of(head)

    async def inspect(self, task_id: str) -> Story:
        """Tell a task's whole story, with what its caller cannot see: its steps, tracebacks, waits and webhooks.

        Args:
            task_id: The id of the task.

        Returns:
            All that is known of the task, except the headers, claims and token that came with it.

        Raises:
            TaskNotFoundError: There is no such task.
        """
        async with self._opened() as opened:
            return await story_of(opened.family, await opened.family.find(task_id))

    async def cancel(self, task_id: str) -> Task:
        """Cancel a task as its caller could. A replica runs its cancel hooks, now or when one starts.

        Args:
            task_id: The id of the task.

        Returns:
            The canceled task.

        Raises:
            TaskNotFoundError: There is no such task.
            TaskNotCancelableError: The task has ended already.
        """
        async with self._opened() as opened:
            found = await opened.family.find(task_id)
            is_canceled = await found.cancel()
            task = task_of(await found.load())
        if not is_canceled:
            raise TaskNotCancelableError(f"Task {task.id} is already {state_label(task.status.state)}")
        return task

    async def signal(self, task_id: str, name: str, value: Any = None) -> None:
        """Give a value to a task's `ctx.wait_for(name)`, as `Server.signal` does. It returns once that is committed.

        Args:
            task_id: The id of the task. If that has been retried, the signal goes to its retry.
            name: What the handler waits for.
            value: JSON, or a dataclass, msgspec or Pydantic object, of up to 1 MiB.

        Raises:
            TaskNotFoundError: There is no such task.
            UnsupportedOperationError: The task has ended, or has taken as many signals as a task may.
        """
        body = signals.body_of(name, value, _SIGNAL_DEPTH)
        async with self._opened() as opened:
            member, head = await opened.family.find(task_id)
            while retry := await find_retry(member.store, head.id):
                head = retry
            await opened.files.hold([body], head.caller, member.scope, head.id)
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

        It has the same caller, context and webhooks, and any replica takes it from the queue. A task is retried once,
        so asking again gives the same retry, or a retry of that one if it has ended badly too.

        Args:
            task_id: The task to retry.
            repeat: The names of failed calls to make again even though the handler had gone on from them.
            **filters: In place of an id, every task that matches and has no retry yet, the oldest first. The `state` is
                "failed" by default. A task whose handler may have undone its work is passed over, with a warning in the
                log.

        Returns:
            For an id, its retry. For filters, a list of the retries, without their history and artifacts.

        Raises:
            TaskNotFoundError: There is no task with this id.
            UnsupportedOperationError: That task has neither failed nor been canceled, or has no turn to run again.
            TypeError: Both an id and a filter were given, or neither.
        """
        criteria = _criteria_without_id(task_id, filters)
        if task_id is None and criteria == Criteria():
            raise TypeError('retry() needs a task_id or a filter, such as state="failed"')
        if criteria.state not in (None, *MAY_BE_RETRIED):
            raise ValueError("Only tasks that have failed or were canceled can be retried")
        async with self._opened() as opened:
            names = {repeat} if isinstance(repeat, str) else set(repeat)
            retrier = Retrier(opened.family, opened.files, names)
            if task_id is not None:
                return await retrier.retry(await opened.family.find(task_id))
            return await retrier.retry_all(criteria._replace(state=criteria.state or TaskState.FAILED))

    async def retry_webhooks(self, task_id: str | None = None, **filters: Unpack[TaskFilter]) -> int:
        """Send again the events that webhooks have lost, and have those that are failing tried now.

        Args:
            task_id: Only this task's webhooks.
            **filters: Only those of the tasks that match. With neither an id nor a filter, all of them.

        Returns:
            How many webhooks were failing or had lost events.

        Raises:
            TaskNotFoundError: There is no task with this id.
        """
        criteria = _criteria_without_id(task_id, filters)._replace(has_failed_webhook=True)
        count = 0
        async with self._opened() as opened:
            own = await opened.family.own()
            if task_id is None:
                tasks = [Found(own, head) async for head in own.store.maintenance.search(criteria)]
            else:
                tasks = [await opened.family.find(task_id)]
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
            task_id: One task, with its retries and the tasks that it is a retry of.
            context_id: In place of that, the tasks of a context. Two callers may have chosen the same id.
            caller: A caller's tasks and uploads or, with `context_id`, their tasks in that context.
            tenant: Only the tasks under this tenant.
            keep_files: Leave stored files to their retention.
            dry_run: Only count, and change nothing.

        Returns:
            How many tasks and files are deleted.

        Raises:
            TaskNotFoundError: There is no task with this id.
            ValueError: A task names a stored file, and the agent's files were not found. Nothing is erased then. Give
                the Admin `files`, or pass `keep_files`.
            TypeError: None of `task_id`, `context_id` and `caller` was given, or an id together with another.
        """
        criteria = _criteria_without_id(task_id, TaskFilter(context_id=context_id, caller=caller, tenant=tenant))
        if task_id is None and context_id is None and caller is None:
            raise TypeError("erase() needs a task_id, a context_id or a caller")
        async with self._opened() as opened:
            has_no_files = opened.knows_files and not await opened.files.exist()
            files = None if keep_files or has_no_files else opened.files
            eraser = erasing.Eraser(opened.family, criteria if task_id is None else task_id, files)
            if dry_run:
                return await eraser.prepare()
            return await eraser.erase()

    async def stats(self) -> Stats:
        """Count the agent's tasks and webhooks. It looks at every task, so for alerts use the metrics.

        Returns:
            The counts as they are now.
        """
        async with self._opened() as opened:
            return await _stats_of((await opened.family.own()).store)

    async def copy_to(self, store: str | TaskStore, *, progress: Callable[[int, int], object] | None = None) -> int:
        """Copy the tasks of the agent and of its children to another store. If it is cut short, call it again.

        Stored files are not copied. A task that the target has is passed over, unless the source has gone further with
        it.

        Args:
            store: The target, which is made or migrated if need be.
            progress: It is called with how many tasks have been dealt with, and how many there are.

        Returns:
            How many tasks it has written to the target.

        Raises:
            StoreError: The source is being served, or some tasks are damaged. In that case all the others are copied.
            ValueError: The target is in memory, or is the source itself.
        """
        target = _durable_store(store)
        async with self._opened(may_start=False) as opened:
            return await copying.copy(opened.family, target, progress)

    @contextlib.asynccontextmanager
    async def _opened(self, *, may_start: bool = True) -> AsyncIterator[AdminTarget]:
        """Yield what is open, for the length of one call.

        A server's own Admin overrides this, and starts that server if need be, unless `may_start` is False.
        """
        if self._target is None:
            raise RuntimeError("This Admin is not open. Use it with `async with`.")
        yield self._target


def _durable_store(setting: str | TaskStore) -> Store:
    """The store that a setting names. It raises ValueError for one in memory."""
    store = store_for(setting)
    if not store.durable:
        raise ValueError("A store in memory belongs to one server. Use its server.admin, or name another store.")
    return store


def _criteria_without_id(task_id: str | None, filters: TaskFilter) -> Criteria:
    """The criteria for the filters, which must all be empty if there is a task's id."""
    criteria = criteria_for(filters)
    if task_id is not None and criteria != Criteria():
        raise TypeError("Give either a task's id or a filter, but not both")
    return criteria


async def _stats_of(store: Store) -> Stats:
    counts = await store.maintenance.count_tasks()
    webhooks = await store.maintenance.count_webhooks()
    states: Counter[str] = Counter()
    skills: dict[str, dict[str, int]] = {}
    for count in sorted(counts, key=lambda count: (count.skill, list(TaskState).index(count.state))):
        states[state_label(count.state)] += count.tasks
        skills.setdefault(count.skill, {})[state_label(count.state)] = count.tasks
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
