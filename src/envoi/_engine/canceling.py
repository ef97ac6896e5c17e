"""The operation that cancels a task."""

import asyncio
from functools import partial

from .._protocol.errors import TaskNotCancelableError, UnavailableError
from .._protocol.requests import CancelTaskRequest
from .._protocol.tasks import state_label
from .._stores.base import StoreError
from .._stores.records import Head, Key
from . import endings
from .call import RequestInfo
from .checks import owner_of
from .inputs import patiently
from .log import TaskLog
from .reading import Reading, owned
from .records import task_json
from .scheduler import Scheduler
from .services import Services


class Canceling:
    """Cancels tasks, for callers and for `when_busy`. The store decides between a cancel and whatever races with it."""

    def __init__(self, services: Services, scheduler: Scheduler, reading: Reading) -> None:
        self._services = services
        self._scheduler = scheduler
        self._reading = reading

    async def cancel(self, request: CancelTaskRequest, call: RequestInfo) -> bytes:
        """CancelTask: return the canceled task as ProtoJSON."""
        store, owner = self._services.store, owner_of(call, request.tenant)
        turn = self._scheduler.turns.get(request.id)
        if turn is not None and turn.log is not None and turn.log.is_open and not turn.log.is_accepted:
            await turn.log.flush()  # A handler can pass its id on before the store has it.
        head = owned(await store.head(request.id), request.id, owner)
        # It has a task of its own, since a cancel that is committed must be carried out even if its request is dropped.
        committing = self._services.supervisor.spawn(self._commit(head))
        await asyncio.wait([committing])
        if committing.cancelled():
            raise UnavailableError("The server is stopping, and may not have canceled the task. Ask again.")
        outcome = committing.result()
        if isinstance(outcome, StoreError):
            raise outcome
        if not outcome:
            head = owned(await store.head(request.id), request.id, owner)
            raise TaskNotCancelableError(f"Task {head.id} is already {state_label(head.state)}")
        return task_json(await self._reading.record(request.id, owner))

    async def cancel_line(self, queue_key: str | None, key: Key | None) -> None:
        """Cancel every task in a line, for `when_busy="interrupt"`, before a new task with this `key` is made."""
        assert queue_key is not None
        line = await self._services.store.line(queue_key)
        if key is not None and await self._services.store.find_key(key.digest):
            return  # This is a repeat whose first send has just got in, and must not cancel its own task.
        for head in reversed(line):
            await self._cancel_or_raise(head)

    async def cancel_those_ahead(self, log: TaskLog) -> None:
        """Cancel the tasks ahead of the log's new one, for `when_busy="interrupt"`, once that has its place in line."""
        task_id, queue_key = log.head.id, log.head.queue_key
        assert queue_key is not None
        await log.drain()
        line = await patiently(partial(self._services.store.line, queue_key))
        ids = [head.id for head in line]
        # The last goes first, or each would begin to run as the one before it ends.
        for head in reversed(line[: ids.index(task_id)] if task_id in ids else []):
            await patiently(partial(self._cancel_or_raise, head))

    async def _cancel_or_raise(self, head: Head) -> None:
        outcome = await asyncio.shield(self._services.supervisor.spawn(self._commit(head)))
        if isinstance(outcome, StoreError):
            raise outcome

    async def _commit(self, head: Head) -> bool | StoreError:
        """Write the cancel and tell the scheduler. Returns whether it has ended the task, or else the store's error."""
        try:
            ended = await endings.cancel(self._services, head)
        except StoreError as error:
            self._scheduler.look_for_strays()  # It may have taken effect, and have made the task ours.
            return error
        if ended is not None:
            await self._scheduler.ended(ended)
        return ended is not None
