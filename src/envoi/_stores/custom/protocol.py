"""What a user's store must do, and a check that it does."""

import asyncio
import inspect
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Iterable
from typing import Any, Protocol, runtime_checkable

from ..._protocol.content import Message, Part
from ..._protocol.protojson import encode
from ..._protocol.stamps import clock, new_id, now
from ..._protocol.tasks import Task, TaskState, TaskStatus
from ..records import Head
from ..rows import Row
from .record import TaskRecord, record_of

PROBE_NAMESPACE = "envoi.check_task_store"


@runtime_checkable
class TaskStore(Protocol):
    """Keeps tasks in a database of your own, for one process. Pass an instance as `Server(store=...)`.

    Calls for different tasks may overlap; calls for one task never do. Ids are UUIDs.
    """

    async def save(self, record: TaskRecord) -> None:
        """Insert or replace, all or nothing. Return only once the record is safe."""

    async def get(self, task_id: str) -> TaskRecord | None:
        """The record as last saved, or None."""

    async def delete(self, task_id: str) -> None:
        """Remove the record. It is no error if there is none."""

    def list(self) -> AsyncIterable[TaskRecord] | Awaitable[Iterable[TaskRecord]]:
        """Yield or return every record, in any order. It is called when the server starts, and seldom after."""


async def every_record(store: TaskStore) -> AsyncIterator[TaskRecord]:
    """What `list` gives, in either of its forms."""
    records = store.list()
    if inspect.isawaitable(records):
        for record in await records:
            yield record
    else:
        async for record in records:
            yield record


async def check_task_store(store: TaskStore) -> None:
    """Raise AssertionError, saying what is wrong, unless the store behaves as Envoi needs.

    It saves about 120 records of its own and deletes them again. Other records are left alone.
    """
    awkward = "NUL \x00, quotes '\", 你好 🫖, \r\n"
    first = _sample(new_id(), Part(data={awkward: [5, 5.0, 9007199254740993, None]}))
    second = _sample(first.id, Part(raw=bytes(range(256)) * 8192))
    # More than the usual page of a database's listing.
    others = [_sample(new_id(), Part(text=str(number))) for number in range(120)]
    try:
        _expect(await store.get(first.id) is None, "get must return None for an id that was never saved")
        await store.save(first)
        _expect(await store.get(first.id) == first, "get must return the saved record, with every value exact")
        await store.save(second)
        _expect(await store.get(first.id) == second, "save must replace the record with that id, even by one of 3 MB")

        await asyncio.gather(*map(store.save, others))
        ours = {record.id: record for record in (second, *others)}
        listed = [record async for record in every_record(store) if record.id in ours]
        _expect(sorted(each.id for each in listed) == sorted(ours), "list must give every saved record, once")
        _expect(all(each == ours[each.id] for each in listed), "list must give each record as it was last saved")

        await store.delete(first.id)
        _expect(await store.get(first.id) is None, "get must return None for a deleted record")
        left = {record.id async for record in every_record(store)} & ours.keys()
        _expect(left == ours.keys() - {first.id}, "delete must remove that record from the list, and no other")
        try:
            await store.delete(first.id)
        except Exception as error:
            raise AssertionError("delete must accept an id that has no record") from error
    finally:
        await asyncio.gather(*(store.delete(record.id) for record in (first, *others)), return_exceptions=True)


def probe_record(namespace: str) -> TaskRecord:
    """A record that is saved and deleted to see whether a store works. It is as large as a small task's."""
    return _sample(str(uuid.uuid5(uuid.NAMESPACE_OID, namespace)), Part(text="probe " * 100))


def _expect(holds: bool, requirement: str) -> None:
    if not holds:
        raise AssertionError(requirement)


def _sample(task_id: str, part: Part) -> TaskRecord:
    status = TaskStatus(state=TaskState.COMPLETED, timestamp=now())
    task = Task(id=task_id, context_id=task_id, status=status, history=[Message(parts=[part])])
    times: dict[str, Any] = {"created": clock(), "updated": clock(), "seq": 0, "turn": 1, "epoch": 1}
    head = Head(
        id=task_id, caller="", tenant="", context_id=task_id, state=status.state, holder=None, hidden=False, **times
    )
    return record_of(Row(head, encode(task)), PROBE_NAMESPACE)
