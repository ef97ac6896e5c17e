"""Calling an author's plain code, which may block, beside the event loop."""

import asyncio
import contextvars
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from types import FunctionType
from typing import Any, TypeVar

T = TypeVar("T")
_Job = Callable[[], None]

_IDLE_SECONDS = 2.0  # How long a thread waits for another job before it ends.
_idle_queues: list[SimpleQueue[_Job]] = []  # The job queue of each thread that is waiting.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle_queues.clear)  # A forked child has none of those threads.


def is_async(function: Callable[..., Any]) -> bool:
    """Whether calling it only makes a coroutine or an async generator."""
    if type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE:  # This is the usual case.
        return True
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return True
    method = type(function).__call__
    return inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)


def in_thread(function: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
    """Call a function in a new thread, and return a future of its result.

    There is no pool, since that would let slow handlers starve others, and hold the process open at exit.
    """
    job, outcome = _job_for(function, args)
    threading.Thread(target=job, name="envoi-handler", daemon=True).start()
    return outcome


def in_spare_thread(function: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
    """As `in_thread`, but reuse a thread that has just finished such a call, since starting one takes long."""
    job, outcome = _job_for(function, args)
    try:
        _idle_queues.pop().put(job)
    except IndexError:
        threading.Thread(target=_worker, args=([job],), name="envoi-step", daemon=True).start()
    return outcome


async def result_of(
    function: Callable[..., Any], *args: Any, in_thread: Callable[..., asyncio.Future[Any]] = in_thread
) -> Any:
    """Call an async or a plain function. If a plain one returns something to await, that is awaited."""
    if is_async(function):
        result = function(*args)
    else:
        result = await in_thread(function, *args)
    if inspect.isawaitable(result):
        return await result
    return result


def on_loop(loop: asyncio.AbstractEventLoop, call: Coroutine[Any, Any, T]) -> T:
    """From a thread, wait for a coroutine as if the thread's own task had awaited it.

    `run_coroutine_threadsafe` differs in two ways. Its task would count as a new branch of the handler, and it turns a
    cancellation into an error that `except Exception` catches.
    """
    finished: Future[asyncio.Task[T]] = Future()

    def start() -> None:
        asyncio.Task(call, loop=loop).add_done_callback(finished.set_result)

    loop.call_soon_threadsafe(start)
    task = finished.result()
    return task.result()


def _job_for(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[_Job, asyncio.Future[Any]]:
    """A job that calls the function in a copy of the current context, and the future that gets its outcome."""
    outcome: Future[Any] = Future()
    context = contextvars.copy_context()

    def job() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(function, *args))
            except StopIteration as error:  # An asyncio future refuses this one, and would never finish.
                outcome.set_exception(
                    RuntimeError("The handler raised StopIteration").with_traceback(error.__traceback__)
                )
            except BaseException as error:
                outcome.set_exception(error)

    return job, asyncio.wrap_future(outcome)


def _worker(first: list[_Job]) -> None:
    """Run the first job, and then any others that come, until the thread has been idle for too long.

    The first job comes in a list, so that the thread's arguments do not keep it alive.
    """
    first.pop()()
    jobs: SimpleQueue[_Job] = SimpleQueue()
    while True:
        _idle_queues.append(jobs)
        try:
            job = jobs.get(timeout=_IDLE_SECONDS)
        except Empty:
            try:
                _idle_queues.remove(jobs)
                return
            except ValueError:  # The queue has just been taken, so a job is on its way.
                job = jobs.get()
        job()
        del job  # An idle thread must not keep its last job's arguments and result alive.
