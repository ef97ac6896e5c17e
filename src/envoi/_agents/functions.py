"""Functions and generators as executors: whatever they yield or return becomes an update."""

import asyncio
import contextlib
import enum
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from .._protocol.annotations import signature_of
from .._protocol.content import Artifact, Message, Part
from .._protocol.conversion import WHAT_CONTENT_IS, as_parts, is_content
from .._protocol.tasks import TaskStatus
from .context import Context
from .executor import AgentExecutor, TaskUpdater
from .port import TurnPort
from .threads import in_thread, is_async

Handler = Callable[[Context], Any]

_SCALARS = int, float, Decimal, date, time, timedelta, UUID, enum.Enum, bytes, set, frozenset


class FunctionExecutor(AgentExecutor):
    def __init__(self, handler: Handler) -> None:
        check_handler(handler)
        self._handler = handler
        self._is_async = is_async(handler)

    async def execute(self, ctx: Context, updater: TaskUpdater) -> None:
        await run_function(self._handler, (ctx,), ctx._turn, is_async=self._is_async)


async def run_function(
    function: Callable[..., Any], args: tuple[Any, ...], turn: TurnPort, *, is_async: bool, takes_scalars: bool = False
) -> None:
    """Call a handler or a skill. With `takes_scalars`, a lone number, date or the like is data and no mistake."""
    emit = _emit_scalar if takes_scalars else _emit
    result = function(*args) if is_async else await in_thread(function, *args)
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, AsyncIterator):
        await _drain(result, turn, emit)
        return
    if isinstance(result, Generator):
        result = await in_thread(_drain_blocking, result, turn, emit)
    if result is not None:
        emit(result, turn, last=True)


def check_handler(handler: Handler) -> None:
    try:
        signature_of(handler).bind(None)
    except TypeError:
        name = getattr(handler, "__name__", repr(handler))
        raise TypeError(f"{name} must be a function of one argument, an envoi.Context") from None


def yields(function: Callable[..., Any]) -> bool:
    return inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)


async def _drain(items: AsyncIterator[Any], turn: TurnPort, emit: Callable[..., None]) -> None:
    try:
        async for item in items:
            emit(item, turn)
            try:
                await turn.pace()
            except asyncio.CancelledError as interruption:
                # The generator sees the same exception, whether it stood at a `yield` or at an `await`.
                if isinstance(items, AsyncGenerator):
                    with contextlib.suppress(StopAsyncIteration):
                        await items.athrow(interruption)
                raise
            if turn.ended:
                break
    finally:
        if close := getattr(items, "aclose", None):
            await close()


def _drain_blocking(items: Generator[Any, None, Any], turn: TurnPort, emit: Callable[..., None]) -> Any:
    """Runs in a thread. The whole generator stays in it, so thread-bound objects keep working."""

    async def pass_on(item: Any) -> None:
        emit(item, turn)
        await turn.pace()

    with contextlib.closing(items):
        while not turn.ended:
            try:
                item = next(items)
            except StopIteration as stop:
                return stop.value
            if not turn.ended:
                asyncio.run_coroutine_threadsafe(pass_on(item), turn.loop).result()
    return None


def _emit(item: Any, turn: TurnPort, *, last: bool = False) -> None:
    if isinstance(item, str):
        turn.add_text(item, last=last)
    elif isinstance(item, TaskStatus):
        turn.set_status(item.state, item.message)
    elif isinstance(item, Message):
        turn.reply(item)
    elif item is not None:
        turn.add_artifact(_as_artifact(item, turn), append=False, last_chunk=True)


def _emit_scalar(item: Any, turn: TurnPort, *, last: bool = False) -> None:
    is_scalar = isinstance(item, _SCALARS) and not isinstance(item, str)
    _emit(Part(data=item) if is_scalar else item, turn, last=last)


def _as_artifact(item: Any, turn: TurnPort) -> Artifact:
    if isinstance(item, Artifact):
        return item
    if not is_content(item):
        raise TypeError(
            f"A handler cannot yield or return an object of type {type(item).__name__}. Yield {WHAT_CONTENT_IS} "
            "An Artifact, a TaskStatus or a Message will do too."
        )
    return Artifact(parts=as_parts(item, split_lists_of=(), from_path=turn.inline))
