"""The asyncio tasks of one handler, and what each of them is waiting for.

A handler that uses `gather` or a TaskGroup runs in several branches. Durable calls need two things of them:

- A name that is the same in every replay, so that each branch gets its own records. It is made of the names of the
  functions that lead to the branch, each counted among those that its parent started.
- Whether any is *busy*: running, or waiting for something that Envoi does not know, such as a socket. A run is paused
  only when none is, or the work of that branch would be cut off for as long as the pause lasts.

asyncio has no public way to tell what a task waits for. What is not recognised here counts as busy, which keeps the
run in its process and loses nothing.
"""

import asyncio
import contextvars
import gc
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

# How many turns of the loop it may take for a task that has ended to wake whoever waits for it through `gather`.
_QUIET_TICKS = 3
_LONGEST_SETTLING = 100
# The functions in which a task only waits for other tasks.
_JOINS = {
    ("asyncio.tasks", "wait"),
    ("asyncio.tasks", "_wait_for_one"),
    ("asyncio.taskgroups", "__aexit__"),
    ("anyio._backends._asyncio", "__aexit__"),
}


class NoDurableCalls:
    """Code that may make no durable call, and whose tasks are no branches. It can mark a `with` block."""

    __slots__ = ("_outside", "where")

    def __init__(self, where: str) -> None:
        self.where = where  # It ends the sentence "It was called in ...".

    def __enter__(self) -> None:
        self._outside = scope.get()
        scope.set(self)

    def __exit__(self, *_: object) -> None:
        if scope.get() is self:  # The garbage collector closes a coroutine in another context.
            scope.set(self._outside)


class Branch:
    """One task of a handler."""

    __slots__ = ("_started", "_tree", "calls", "joins_in", "path", "task")

    def __init__(self, task: Any, path: str = "", tree: "Branches | None" = None) -> None:
        self.task = task
        self.path = path
        self.calls = 0  # How many durable calls it is waiting in. Its threads can make that more than one.
        self.joins_in: object = None  # A future in which it has been found to wait only for other branches.
        self._tree = tree
        self._started: Counter[str] | None = None  # Its children, by function.

    @property
    def tree(self) -> "Branches":
        """All the branches of this handler.

        They are tracked from when that is first needed, which for most is never.
        """
        self._tree = self._tree or Branches(self)
        return self._tree

    def end(self) -> None:
        """Let go of the handler's task, which has returned.

        The cycles would leave every finished turn to the garbage collector.
        """
        self.task = self.joins_in = None
        if self._tree is not None:
            self._tree.enter(self)

    def child(self, coroutine: object) -> "Branch":
        """A branch for a task that this one is about to start."""
        name = getattr(coroutine, "__name__", "task")
        self._started = self._started or Counter()
        self._started[name] += 1
        return Branch(None, f"{self.path}/{name}#{self._started[name]}", self.tree)


# It is None outside of authors' code.
scope: contextvars.ContextVar[Branch | NoDurableCalls | None] = contextvars.ContextVar("envoi.scope", default=None)


class Branches:
    """All the branches of one call of a handler."""

    def __init__(self, root: Branch) -> None:
        self.on_change: Callable[[], None] | None = None
        self._children: dict[asyncio.Task[Any], Branch] = {}
        self._outside = {root}  # Those that are in no durable call. In a wide `gather` they are few.

    @property
    def has_children(self) -> bool:
        """Whether any branch but the first is alive."""
        return bool(self._children)

    @property
    def is_busy(self) -> bool:
        """Whether any branch is running, or waits for something other than a durable call or another branch."""
        return not all(map(self._is_joining, self._outside))

    def paths(self) -> set[str]:
        """The paths of the branches that are alive."""
        return {"", *(branch.path for branch in self._children.values())}

    def add(self, branch: Branch, task: asyncio.Task[Any]) -> None:
        """Track a branch whose task has just been made."""
        branch.task = task
        self._children[task] = branch
        if not branch.calls:  # An eager task may be in one already.
            self._outside.add(branch)
        task.add_done_callback(self._remove)

    def enter(self, branch: Branch) -> None:
        """Note that the branch begins to wait in a durable call."""
        branch.calls += 1
        self._outside.discard(branch)

    def leave(self, branch: Branch) -> None:
        """Note that such a wait is over."""
        branch.calls -= 1
        if not branch.calls and branch.task is not None and not branch.task.done():
            self._outside.add(branch)

    async def settle(self) -> None:
        """Let the branches run until each has come to wait for something."""
        quiet = 0
        for _ in range(_LONGEST_SETTLING):
            await asyncio.sleep(0)
            quiet = 0 if any(_can_run(branch.task) for branch in self._outside) else quiet + 1
            if quiet == _QUIET_TICKS:
                return

    def _remove(self, task: asyncio.Task[Any]) -> None:
        branch = self._children.pop(task)
        self._outside.discard(branch)
        branch.task = branch.joins_in = None  # The cycle would keep the task's result until a garbage collection.
        if self.on_change is not None:
            self.on_change()

    def _is_joining(self, branch: Branch) -> bool:
        """Whether the branch waits for nothing but other branches. A wide `gather` is looked through only once."""
        if _can_run(branch.task):
            return False
        if branch.joins_in is not branch.task._fut_waiter:
            awaited = _awaited_by(branch.task)
            if awaited is None or not all(each.done() or each in self._children for each in awaited):
                return False
            branch.joins_in = branch.task._fut_waiter
        return True


def _awaited_by(task: Any) -> Iterable[asyncio.Future[Any]] | None:
    """The futures that the task waits for, if that is known and it has no timeout. A task group's are all branches."""
    waiter = task._fut_waiter
    if isinstance(waiter, asyncio.Task):
        return [waiter]
    if type(waiter).__name__ == "_GatheringFuture":
        return list(waiter._children)
    for frame in _frames(task.get_coro()):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) in _JOINS:
            return list(frame.f_locals.get("fs", ())) if frame.f_locals.get("timeout") is None else None
    return None


def _can_run(task: Any) -> bool:
    return task is None or task._fut_waiter is None or task._fut_waiter.done()


def _frames(awaited: Any) -> Iterator[FrameType]:
    """The frames from a task's coroutine down to the one that waits."""
    while True:
        if inspect.iscoroutine(awaited) and awaited.cr_frame is not None:
            yield awaited.cr_frame
            awaited = awaited.cr_await
        elif type(awaited).__name__ == "async_generator_asend":  # It has no attribute for its generator.
            awaited = next(filter(inspect.isasyncgen, gc.get_referents(awaited))).ag_await
        else:
            return
