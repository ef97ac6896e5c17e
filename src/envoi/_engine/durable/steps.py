"""`ctx.step`: calling an author's function once."""

import asyncio
import collections.abc
import contextlib
import functools
import typing
from collections.abc import Callable, Coroutine, Sequence
from types import FunctionType, MethodType
from typing import Any

from msgspec import Raw

from ..._agents.errors import MisuseError
from ..._agents.threads import in_spare_thread, result_of
from ..._logs import logger, task_extra
from ..._protocol.annotations import resolve_annotation, return_annotation_of
from ..._protocol.typed import Shape, shape_of
from ..._protocol.values import to_json_text
from ..branches import NoDurableCalls
from . import digests
from .dispatch import Call
from .records import Failure, label_of
from .run import Outcome, Run

_LONGEST_BACKOFF = 30.0
_NO_LIMIT = contextlib.nullcontext()
_AWAITABLES = (collections.abc.Awaitable, collections.abc.Coroutine)


def step(
    run: Run,
    name: str,
    function: Callable[..., Any],
    args: Sequence[Any],
    retries: int,
    timeout: float | None,
    annotation: Any,
) -> Coroutine[Any, Any, Any]:
    """See `Context.step`. An `annotation` of `...` stands for the function's own."""
    shape = checked_shape("step", name, lambda: returned_by(function) if annotation is ... else annotation)
    call = run.open("step", name, digests.of_arguments(function, args), digests.of_surroundings(function))

    async def work(call: Call) -> Outcome:
        pause = run.attempt.services.settings.step_backoff
        for tries_left in reversed(range(retries + 1)):
            outcome = await _try(run, call, function, args, timeout)
            if not isinstance(outcome, Failure) or outcome.kind == "misuse" or not tries_left:
                break
            head = run.attempt.log.head
            why = "A step of task %s will be tried again: %r"
            logger.warning(why, head.id, outcome.message, extra=task_extra(head.id, head.context_id))
            await asyncio.sleep(pause)
            call.record.tries += 1
            pause = min(2 * pause, _LONGEST_BACKOFF)
        return outcome

    async def perform() -> Any:
        return read_as(shape, await run.perform(call, work), call)

    return perform()


def checked_shape(method: str, name: str, annotation: Callable[[], Any]) -> Shape:
    """The reader for a call's type. It is made before the call has any effect, and raises if JSON cannot fill it."""
    try:
        return shape_of(annotation())
    except (TypeError, NameError) as error:
        raise MisuseError(
            f"{label_of(method, name)} has a type that cannot be read from JSON ({error}). Give it another.", name
        ) from None


def read_as(shape: Shape, value: Raw, call: Call, *, lax: bool = False) -> Any:
    """A recorded value as its type.

    If it does not fit, the record stays as it is, so a deploy that corrects the type can read it. Only the error's
    cause may quote the value.
    """
    try:
        return shape.read(value, lax=lax)
    except ValueError as error:
        raise MisuseError(
            f"The value of {call.record.label} does not fit its type. Correct the type, or the value.",
            call.record.name,
        ) from error


async def _try(
    run: Run, call: Call, function: Callable[..., Any], args: Sequence[Any], timeout: float | None
) -> Outcome:
    """Call the step's function once, and return its result as JSON or its failure."""
    label, limit = call.record.label, None if timeout is None else asyncio.timeout(timeout)
    try:
        with NoDurableCalls(label):
            async with limit or _NO_LIMIT:
                result = await result_of(function, *args, in_thread=in_spare_thread)
        value = as_json(run, call, result)
        run.check_room(call, len(value))
        return value
    except Exception as error:
        if limit is not None and limit.expired():
            return Failure("timeout", f"{label} took longer than {timeout:g} seconds")
        return Failure.of(error, label)


def as_json(run: Run, call: Call, value: Any) -> bytes:
    """A result as it is recorded."""
    try:
        return to_json_text(value, "it", run.attempt.services.settings.max_json_depth)
    except (TypeError, ValueError) as error:
        raise MisuseError(
            f"The result of {call.record.label} cannot be recorded, since it is not JSON or nests too deeply. Return "
            "JSON, or a dataclass, msgspec or Pydantic object."
        ) from error


def returned_by(function: Any) -> Any:
    """The function's return annotation, or Any."""
    while isinstance(function, functools.partial):
        function = function.func
    if isinstance(function, type):
        return function
    if not isinstance(function, (FunctionType, MethodType)) and not hasattr(function, "__wrapped__"):
        function = type(function).__call__
    returned = return_annotation_of(function)
    if isinstance(returned, type):
        return returned
    returned = _resolved_return(getattr(function, "__func__", function))
    return typing.get_args(returned)[-1] if typing.get_origin(returned) in _AWAITABLES else returned


@functools.lru_cache(maxsize=1024)
def _resolved_return(function: Any) -> Any:
    return resolve_annotation(return_annotation_of(function), function)
