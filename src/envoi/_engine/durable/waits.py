"""`ctx.sleep`, `ctx.wait_for` and `ctx.inbox`."""

from collections.abc import Coroutine
from typing import Any

import msgspec

from ..._agents.errors import MisuseError
from ..._protocol.content import Message
from ..._protocol.protojson import deep_copy, encode
from ..records import message_in
from .dispatch import Call, Wait
from .records import Deadline, Failure
from .run import Outcome, Run
from .steps import checked_shape, read_as


def _deadline_of(run: Run, call: Call, seconds: float | None) -> int | None:
    """When the call's wait ends. That is recorded, so that it counts from the first time that the call was made."""
    if call.record.progress:
        return msgspec.json.decode(call.record.progress, type=Deadline).deadline
    deadline = run.deadline_in(seconds)
    run.note(call, Deadline(deadline))
    return deadline


def sleep(run: Run, seconds: float, name: str) -> Coroutine[Any, Any, None]:
    """See `Context.sleep`."""
    call = run.open("sleep", name)

    async def work(call: Call) -> Outcome:
        await run.wait(call, Wait(deadline=_deadline_of(run, call, seconds)))
        return b"null"

    async def perform() -> None:
        await run.perform(call, work)

    return perform()


def wait_for(run: Run, name: str, annotation: Any, timeout: float | None) -> Coroutine[Any, Any, Any]:
    """See `Context.wait_for`."""
    shape = checked_shape("wait_for", name, lambda: annotation)
    call = run.open("wait_for", name)

    async def work(call: Call) -> Outcome:
        deadline = _deadline_of(run, call, timeout)
        while True:
            # A signal that came in time wins, even if no word of it has reached this process yet.
            is_last_look = deadline is not None and run.now() >= deadline
            if is_last_look:
                await run.inputs.refresh()
            await run.wait(call, Wait(deadline=deadline, signal=name))
            if signal := run.inputs.next_signal(name, deadline):
                run.inputs.mark_read(name)
                return signal.value
            if is_last_look:
                return Failure("timeout", f"The signal {name!r} did not come in time")

    async def perform() -> Any:
        value = await run.perform(call, work)
        try:
            return read_as(shape, value, call, lax=True)
        except MisuseError as error:
            call.record.take_blame_for(error)  # A retry then waits for a value that fits.
            raise

    return perform()


def inbox(run: Run) -> Coroutine[Any, Any, list[Message]]:
    """See `Context.inbox`. What is recorded is where the messages are in the history."""
    attempt = run.attempt
    if not attempt.services.agent.inbox:
        raise MisuseError("ctx.inbox() needs an agent that takes messages while it runs. Give it inbox=True.")
    call = run.open("inbox")

    async def work(call: Call) -> Outcome:
        await run.inputs.refresh()
        unread, attempt.work.unread = attempt.work.unread, []
        return encode(unread)

    async def perform() -> list[Message]:
        places = msgspec.json.decode(await run.perform(call, work), type=list[int])
        return [deep_copy(message_in(attempt.task, at)) for at in places]

    return perform()
