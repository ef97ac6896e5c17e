"""Adapting an author's lifespan, which may be async or plain, to an async context manager."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Any

from .._protocol.annotations import signature_of

Lifespan = Callable[[], AbstractAsyncContextManager[Any]]


def as_lifespan(function: Callable[..., Any]) -> Lifespan:
    """Adapt a generator function, also one that `contextlib` has decorated already. It raises TypeError for others."""
    generator = inspect.unwrap(function)
    try:
        signature_of(function).bind()
    except TypeError:
        raise TypeError("A lifespan takes no arguments") from None
    if not (inspect.isasyncgenfunction(generator) or inspect.isgeneratorfunction(generator)):
        raise TypeError("A lifespan must yield once. What it yields is ctx.resources.")

    def lifespan() -> AbstractAsyncContextManager[Any]:
        made = function()
        if inspect.isasyncgen(made):
            return contextlib.asynccontextmanager(lambda: made)()
        if inspect.isgenerator(made):
            return _in_a_thread(contextlib.contextmanager(lambda: made)())
        # `contextlib` has decorated the function already, so it has given a context manager.
        if isinstance(made, AbstractAsyncContextManager):
            return made
        return _in_a_thread(made)

    return lifespan


@contextlib.asynccontextmanager
async def _in_a_thread(manager: AbstractContextManager[Any]) -> AsyncIterator[Any]:
    """Enter and leave a blocking context manager in a thread.

    It is the same thread for both, since some objects must be closed by the thread that opened them.
    """
    loop = asyncio.get_running_loop()
    thread = ThreadPoolExecutor(1, "envoi-lifespan")
    stack = contextlib.ExitStack()
    try:
        yield await loop.run_in_executor(thread, stack.enter_context, manager)
    finally:
        closing = loop.run_in_executor(thread, stack.close)
        thread.shutdown(wait=False)
        await closing
