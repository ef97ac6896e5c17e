"""`ctx.stream`: a step whose function gives an iterator.

The iterator is read in a task of its own, so that it can be finished and recorded while the handler waits to pause.

While other calls are under way, each item waits for its turn with the dispatcher, and that order is recorded beside the
stream. So a replay sees the same items before and after a signal, or between those of another stream.

No checkpoint is taken while a stream is open, since one that a crash cuts off may come out differently the next time.
"""

import asyncio
import contextvars
import typing
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Raw

from ..._agents.errors import MisuseError
from ..._agents.threads import in_thread, on_loop, result_of
from ..._protocol.typed import Shape
from .. import measuring
from ..branches import NoDurableCalls, scope
from . import digests
from .dispatch import Call
from .records import Failure
from .run import Run
from .steps import as_json, checked_shape, read_as, returned_by

_LEAD = 64  # How many items the iterator may be ahead of its reader.
_MARGIN_SECONDS = 1.0


def stream(run: Run, name: str, function: Callable[..., Any], args: Sequence[Any]) -> AsyncGenerator[Any, None]:
    """See `Context.stream`."""
    shape = checked_shape("stream", name, lambda: next(iter(typing.get_args(returned_by(function))), Any))
    call = run.open("stream", name, digests.of_arguments(function, args), digests.of_surroundings(function))
    return Stream(run, call).items(shape, function, args)


class Stream:
    """One call of `ctx.stream`."""

    def __init__(self, run: Run, call: Call) -> None:
        self._run = run
        self._call = call
        self._items: list[Any] = []  # As JSON.
        self._bytes = 0
        self._taken = 0
        self._reached = run.reached  # As of the last item. The next needs no rank if nothing has come between.
        self._began = run.attempt.loop.time()
        self._task: asyncio.Task[None] | None = None  # It reads the iterator, unless the stream is recorded.
        self._is_reader_waiting = False
        self._waits_for_reader = True
        self._has_more = asyncio.Event()
        self._has_room = asyncio.Event()

    @property
    def is_due(self) -> bool:
        """Whether its reader is about to go on, although it still waits in the call."""
        return self._is_reader_waiting and self._has_more.is_set()

    def run_to_end(self) -> None:
        """Stop waiting for the reader."""
        self._waits_for_reader = False
        self._has_room.set()

    def cancel(self) -> None:
        """Stop reading the iterator."""
        if self._task is not None:
            self._task.cancel()
            self._has_room.set()  # A thread may be waiting for that.

    async def items(self, shape: Shape, function: Callable[..., Any], args: Sequence[Any]) -> AsyncGenerator[Any, None]:
        """What the handler loops over."""
        run, call = self._run, self._call
        run.streams[call] = self
        try:
            with run.waiting_in(call):
                await run.begin(call)
            self._open(function, args)
            while await self._has_next():
                self._taken += 1
                yield read_as(shape, self._items[self._taken - 1], call)
            del run.streams[call]
            with run.waiting_in(call):
                await self._end()
        finally:
            self._leave()
            run.streams.pop(call, None)
            run.save_item_order(call)
            run.close_call(call)

    # The reader's side.

    def _open(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        record = self._call.record
        if record.has_outcome:
            self._items = msgspec.json.decode(record.value, type=list[Raw])
            return
        self._run.give_new_number(self._call)
        context = contextvars.copy_context()
        context.run(scope.set, NoDurableCalls(record.label))
        self._task = asyncio.Task(self._read(function, args), loop=self._run.attempt.loop, context=context)

    async def _has_next(self) -> bool:
        run, call = self._run, self._call
        if self._taken < len(self._items) and run.is_alone:
            await self._take_turn()
            return True
        with run.waiting_in(call):
            if self._taken == len(self._items) and not call.record.has_outcome:
                self._has_more.clear()
                self._has_room.set()
                self._is_reader_waiting = True
                try:
                    await self._has_more.wait()
                finally:
                    self._is_reader_waiting = False
            if self._taken == len(self._items):
                return False
            await self._take_turn()
        return True

    async def _take_turn(self) -> None:
        """Wait for the turn of the next item, or of the end."""
        run, record, dispatcher = self._run, self._call.record, self._run.dispatcher
        rank = run.item_orders.rank_of(record, self._taken)
        if not run.is_alone:
            with dispatcher.delivering():
                rank = await dispatcher.item_delivery(rank)
        elif rank is not None or run.reached != self._reached:
            rank = dispatcher.hand_over_item(rank)
        self._reached = run.reached
        is_repeated = self._task is None and (dispatcher.is_replaying or run.output.is_muted)
        if rank is not None and not is_repeated:
            run.item_orders.note(record, self._taken, rank)

    async def _end(self) -> None:
        run, call, record = self._run, self._call, self._call.record
        if record.left_after is not None:
            # Whatever stopped the reader here the first time will do so again, even if it is a timeout of its own.
            run.dispatcher.working.add(call)
            await asyncio.sleep(record.left_after + _MARGIN_SECONDS)
            raise MisuseError(
                f"{record.label} was left before its end, and this replay reads on. Give the stream a new name, or "
                "let only durable calls decide when to leave it.",
                record.name,
            )
        if self._task is not None:
            run.checkpoint_before(call)
            with run.dispatcher.delivering():
                await run.attempt.commit()
        await self._take_turn()
        run.output.reach(record, call.position)
        if record.failure is not None:
            raise record.as_error()

    def _leave(self) -> None:
        """Record a stream that its reader has left early.

        A reader who leaves early will do so again in a replay, so what it has read is all that it needs.
        """
        if self._task is not None and not self._call.record.has_outcome:
            self.cancel()
            del self._items[self._taken :]
            self._call.record.left_after = round(self._run.attempt.loop.time() - self._began, 3)
            self._conclude(None)

    # The iterator's side.

    async def _read(self, function: Callable[..., Any], args: Sequence[Any]) -> None:
        failure = await measuring.observed(self._run.attempt.services, self._call, lambda _: self._try(function, args))
        if not self._is_cancelled:
            self._conclude(failure)

    async def _try(self, function: Callable[..., Any], args: Sequence[Any]) -> Failure | None:
        label = self._call.record.label
        try:
            items = await result_of(function, *args)
            if isinstance(items, AsyncIterable):
                await self._read_async(items)
            elif isinstance(items, Iterable) and not isinstance(items, str | bytes | dict):
                await in_thread(self._read_blocking, items)
            else:
                raise MisuseError(f"The function of {label} returns no iterator. Use ctx.step.")
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A CancelledError that we did not cause is a failure like any other, or the reader would hang.
            if not self._is_cancelled:
                return Failure.of(error, label)
        return None

    async def _read_async(self, items: AsyncIterable[Any]) -> None:
        try:
            async for item in items:
                await self._add(item)
        finally:
            if close := getattr(items, "aclose", None):
                await close()

    def _read_blocking(self, items: Iterable[Any]) -> None:
        try:
            for item in items:
                on_loop(self._run.attempt.loop, self._add(item))
        finally:
            if close := getattr(items, "close", None):
                close()

    async def _add(self, item: Any) -> None:
        if self._is_cancelled:  # A thread cannot be cancelled, so it learns of that here.
            raise asyncio.CancelledError
        value = as_json(self._run, self._call, item)
        self._bytes += len(value) + 1
        self._run.check_room(self._call, self._bytes)
        self._items.append(value)
        self._has_more.set()
        if self._waits_for_reader and len(self._items) - self._taken >= _LEAD:
            self._has_room.clear()
            await self._has_room.wait()
        elif not len(self._items) % _LEAD:
            await asyncio.sleep(0)  # An iterator that never waits must not hold the loop.

    @property
    def _is_cancelled(self) -> bool:
        """Whether we have stopped reading the iterator.

        The author's iterator may cancel its task for a timeout of its own, so the task itself cannot tell.
        """
        return self._call.record.has_outcome or self._run.is_over

    def _conclude(self, failure: Failure | None) -> None:
        self._run.conclude(self._call, b"[" + b",".join(self._items) + b"]", failure)
        self._run.dispatcher.notify()
        self._has_more.set()
