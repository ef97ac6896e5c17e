"""Calling the author's code, so that whatever it does stays its own task's business."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from .._agents.context import Context
from .._agents.executor import TaskUpdater
from .._agents.port import ClientHooks
from .._logs import logger, task_extra
from .._protocol.tasks import TaskState
from . import measuring
from .attempt import Attempt
from .branches import Branch, NoDurableCalls, scope
from .services import Services

# How long a handler whose turn is over may hold up what comes after it, before and again after it is cancelled.
UNWIND_SECONDS = 1.0

_IN_A_HOOK = NoDurableCalls("a cancel hook")


def execute(services: Services, attempt: Attempt) -> Awaitable[None]:
    """Run the handler, and end its turn if it has not."""
    attempt.has_run = True
    # Each coroutine between the task and the handler is resumed whenever the handler is, so there is no needless one.
    call = _call_until_all_is_read if services.agent.inbox else _call_handler
    if services.telemetry is None:
        return call(services, attempt)
    return measuring.measure_turn(attempt, services.telemetry, lambda: call(services, attempt))


async def _call_until_all_is_read(services: Services, attempt: Attempt) -> None:
    await _call_handler(services, attempt)
    while attempt.is_completing:
        try:
            if await attempt.complete_unless_unread():
                return None
        except Exception as error:
            return attempt.fail_with(error)
        await _call_handler(services, attempt)


async def _call_handler(services: Services, attempt: Attempt) -> None:
    root = attempt.root = Branch(asyncio.current_task())
    scope.set(root)
    try:
        if attempt.work.run is not None:
            await attempt.prepare_replay()
        await services.agent._execute(Context(attempt), TaskUpdater(attempt))
        if not attempt.ended:
            attempt.set_status(TaskState.COMPLETED, None)
    except BaseException as error:  # This includes SystemExit, since one handler must not end the server.
        if attempt.loop.is_closed():  # It is only the garbage collector, and the task is left as after a crash.
            raise
        if not attempt.ended:
            attempt.fail_with(error)
        elif not isinstance(error, asyncio.CancelledError):
            task = attempt.task
            ids = task_extra(task.id, task.context_id)
            logger.error("The handler of task %s raised after its turn had ended", task.id, exc_info=error, extra=ids)
    finally:
        root.end()
        if attempt.run is not None and not attempt.loop.is_closed():
            attempt.run.close()
            attempt.run = None


async def clean_up(services: Services, attempt: Attempt) -> None:
    """Cancel the remote tasks of a task that has ended and, if a caller canceled it, run each cancel hook."""

    async def run_hooks() -> None:
        for hook in services.agent._after_cancel(Context(attempt), TaskUpdater(attempt)):
            await _limited(services, attempt, hook)

    # They go side by side, so that a hook which hangs leaves no remote task running.
    await asyncio.gather(cancel_remote_tasks(services, attempt), *([run_hooks()] if attempt.cancelled else []))


async def cancel_remote_tasks(services: Services, attempt: Attempt) -> None:
    """Cancel the tasks that this one has delegated to."""
    if attempt.links:
        await _limited(services, attempt, lambda: ClientHooks.cancel_links(Context(attempt)))


async def outlast(handler: asyncio.Task[None]) -> None:
    """Wait a moment for a handler whose turn is over, then cancel it and wait another."""
    if (await asyncio.wait([handler], timeout=UNWIND_SECONDS))[1]:
        handler.cancel()
        await asyncio.wait([handler], timeout=UNWIND_SECONDS)


async def _limited(services: Services, attempt: Attempt, hook: Callable[[], Awaitable[object]]) -> None:
    """Run a hook for `cleanup_timeout` at most, and log whatever goes wrong.

    It has a task of its own, since it may swallow its cancellation.
    """
    task = attempt.task
    ids = task_extra(task.id, task.context_id)

    async def run() -> None:
        scope.set(_IN_A_HOOK)
        try:
            await hook()
        except (Exception, SystemExit, KeyboardInterrupt):
            logger.exception("The cancel hook of task %s failed", task.id, extra=ids)

    running = services.supervisor.spawn(run())
    try:
        if (await asyncio.wait([running], timeout=services.settings.cleanup_timeout))[1]:
            logger.warning("The cancel hook of task %s ran out of time (cleanup_timeout)", task.id, extra=ids)
    finally:
        running.cancel()


def watch_tasks(loop: asyncio.AbstractEventLoop) -> None:
    """Make each task that a handler starts a `Branch`, in which `sys.exit()` is an error and does not end the loop."""
    previous: Any = loop.get_task_factory()
    if hasattr(previous, "watches_tasks"):
        return

    def create_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> Any:
        """It leaves every other task as it is, and to the factory that the loop had."""
        parent = scope.get()
        is_detached = options.get("context") is not None and options["context"].get(scope) is None
        branch = parent.child(coroutine) if isinstance(parent, Branch) and not is_detached else None
        guarded = coroutine if parent is None else _without_exit(coroutine, branch)
        task = previous(loop, guarded, **options) if previous else asyncio.Task(guarded, loop=loop, **options)
        if guarded is not coroutine:
            task.add_done_callback(lambda _: coroutine.close())  # It may have been cancelled before it began.
        if branch is not None:
            branch.tree.add(branch, task)
        return task

    create_task.watches_tasks = True  # type: ignore[attr-defined]
    loop.set_task_factory(create_task)


async def _without_exit(coroutine: Coroutine[Any, Any, Any], branch: Branch | None) -> Any:
    if branch is not None:
        scope.set(branch)
    try:
        return await coroutine
    except (SystemExit, KeyboardInterrupt) as error:
        raise RuntimeError(f"A task that the handler started raised {error!r}") from error
