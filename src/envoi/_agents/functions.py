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
    """The executor that `@envoi.agent` makes of a handler."""

    def __init__(self, handler: Handler) -> None:
        check_handler(handler)
        self._handler = handler
        self._is_async = is_async(handler)

    async def execute(self, ctx: Context, updater: TaskUpdater) -> None:
        await run_function(self._handler, (ctx,), ctx._turn, is_async=self._is_async)


async def run_function(
    function: Callable[..., Any], args: tuple[Any, ...], turn: TurnPort, *, is_async: bool, takes_scalars: bool = False
) -> None:
    """Call a handler or a skill, and make an update of whatever it yields or returns.

    A plain function, and a plain generator, run in a thread. With `takes_scalars`, a lone number, date or the like is
    data and no mistake.
    """
    emit = _emit_allowing_scalars if takes_scalars else _emit
    if is_async:
        result = function(*args)
    else:
        result = await in_thread(function, *args)
    if inspect.isawaitable(result):
        result = await result
    if isinstance(result, AsyncIterator):
        await _emit_all(result, turn, emit)
        return
    if isinstance(result, Generator):
        result = await in_thread(_emit_all_blocking, result, turn, emit)
    if result is not None:
        emit(result, turn, last=True)


def check_handler(handler: Handler) -> None:
    """Raise TypeError unless the function can be called with one argument."""
    try:
        signature_of(handler).bind(None)
    except TypeError:
        name = getattr(handler, "__name__", repr(handler))
        raise TypeError(f"{name} must be a function of one argument, an envoi.Context") from None


def is_generator_function(function: Callable[..., Any]) -> bool:
    """Whether the function yields, be it async or plain."""
    return inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)


async def _emit_all(items: AsyncIterator[Any], turn: TurnPort, emit: Callable[..., None]) -> None:
    """Emit the items of an async iterator until it or the turn ends, and then close it."""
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


def _emit_all_blocking(items: Generator[Any, None, Any], turn: TurnPort, emit: Callable[..., None]) -> Any:
    """Emit the items of a plain generator until it or the turn ends, and return what it returns.

    This runs in a thread. The whole generator stays in that one, so thread-bound objects keep working.
    """

    async def emit_and_pace(item: Any) -> None:
        emit(item, turn)
        await turn.pace()

    with contextlib.closing(items):
        while not turn.ended:
            try:
                item = next(items)
            except StopIteration as stop:
                return stop.value
            if not turn.ended:
                asyncio.run_coroutine_threadsafe(emit_and_pace(item), turn.loop).result()
    return None


def _emit(item: Any, turn: TurnPort, *, last: bool = False) -> None:
    """Make the update that a yielded or returned value stands for. `last` says that no more text will follow."""
    if isinstance(item, str):
        turn.add_text(item, last=last)
    elif isinstance(item, TaskStatus):
        turn.set_status(item.state, item.message)
    elif isinstance(item, Message):
        turn.reply(item)
    elif item is not None:
        turn.add_artifact(_as_artifact(item, turn), append=False, last_chunk=True)


def _emit_allowing_scalars(item: Any, turn: TurnPort, *, last: bool = False) -> None:
    """As `_emit`, but a lone number, date or the like becomes a data part."""
    if isinstance(item, _SCALARS) and not isinstance(item, str):  # A member of a StrEnum is text.
        item = Part(data=item)
    _emit(item, turn, last=last)


def _as_artifact(item: Any, turn: TurnPort) -> Artifact:
    """An artifact with this content. It raises TypeError, saying what to yield instead, for what is no content."""
    if isinstance(item, Artifact):
        return item
    if not is_content(item):
        raise TypeError(
            f"A handler cannot yield or return an object of type {type(item).__name__}. Yield {WHAT_CONTENT_IS} "
            "An Artifact, a TaskStatus or a Message will do too."
        )
    return Artifact(parts=as_parts(item, split_lists_of=(), from_path=turn.inline))
