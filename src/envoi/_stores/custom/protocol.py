"""What a user's store must do, and a check that it does."""

import asyncio
import inspect
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Iterable
from typing import Protocol, runtime_checkable

from ..._protocol.content import Message, Part
from ..._protocol.ids_and_times import new_id, now, now_micros
from ..._protocol.protojson import encode
from ..._protocol.tasks import Task, TaskState, TaskStatus
from ..records import Head
from ..rows import Row
from .record import TaskRecord, record_of

# The namespace of the records that Envoi saves only to test a store.
PROBE_NAMESPACE = "envoi.check_task_store"


@runtime_checkable
class TaskStore(Protocol):
    """The four methods by which Envoi keeps tasks in a database of your own, for one process.

    Any object that has them will do. Test it with `check_task_store`, and pass it as `Server(store=...)`.

    Envoi saves a task's whole record at each status, checkpoint and webhook delivery, and never for a chunk. Calls for
    different tasks may overlap; calls for one task never do. Ids are UUIDs. Any call but `list` is cancelled if it
    takes too long.

    Example:
        ```python
        import asyncio

        import envoi


        class DictStore:
            def __init__(self):
                self.rows: dict[str, bytes] = {}  # It stands in for your database.

            async def save(self, record: envoi.TaskRecord) -> None:
                self.rows[record.id] = record.to_bytes()

            async def get(self, task_id: str) -> envoi.TaskRecord | None:
                data = self.rows.get(task_id)
                return None if data is None else envoi.TaskRecord.from_bytes(data)

            async def delete(self, task_id: str) -> None:
                self.rows.pop(task_id, None)

            async def list(self):
                return [envoi.TaskRecord.from_bytes(data) for data in self.rows.values()]


        asyncio.run(envoi.check_task_store(DictStore()))
        ```
    """

    async def save(self, record: TaskRecord) -> None:
        """Insert or replace a record, all or nothing. Return only once it is safe.

        A save that raises may have taken effect, and Envoi then undoes it. One that is cancelled must not take effect
        later.

        Args:
            record: Keep its `to_bytes()`, exactly as they are, under its `id`.
        """

    async def get(self, task_id: str) -> TaskRecord | None:
        """Read one record.

        Args:
            task_id: The `id` of the record.

        Returns:
            The record as it was last saved, or None if there is none.
        """

    async def delete(self, task_id: str) -> None:
        """Remove a record. It is no error if there is none.

        Args:
            task_id: The `id` of the record.
        """

    def list(self) -> AsyncIterable[TaskRecord] | Awaitable[Iterable[TaskRecord]]:
        """Give every record, in any order. It is called when the server starts, and seldom after.

        It may be an async generator that yields them, or an async method that returns them.
        """


async def every_record(store: TaskStore) -> AsyncIterator[TaskRecord]:
    """Yield what the store's `list` gives, in either of its forms."""
    records = store.list()
    if inspect.isawaitable(records):
        for record in await records:
            yield record
    else:
        async for record in records:
            yield record


async def check_task_store(store: TaskStore) -> None:
    """Check that a store behaves as Envoi needs. Call it in your own tests.

    It saves about 120 records of its own and deletes them again. Other records are left alone.

    Args:
        store: The store to check.

    Raises:
        AssertionError: The store has broken a rule, which the text names.
    """
    awkward = "NUL \x00, quotes '\", 你好 🫖, \r\n"
    first = _sample_record(new_id(), Part(data={awkward: [5, 5.0, 9007199254740993, None]}))
    second = _sample_record(first.id, Part(raw=bytes(range(256)) * 8192))
    # These are more than the usual page of a database's listing.
    others = [_sample_record(new_id(), Part(text=str(number))) for number in range(120)]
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
    return _sample_record(str(uuid.uuid5(uuid.NAMESPACE_OID, namespace)), Part(text="probe " * 100))


def _expect(holds: bool, requirement: str) -> None:
    if not holds:
        raise AssertionError(requirement)


def _sample_record(task_id: str, part: Part) -> TaskRecord:
    """The record of a completed task whose only message has this part."""
    status = TaskStatus(state=TaskState.COMPLETED, timestamp=now())
    task = Task(id=task_id, context_id=task_id, status=status, history=[Message(parts=[part])])
    head = Head(
        id=task_id,
        caller="",
        tenant="",
        context_id=task_id,
        created=now_micros(),
        updated=now_micros(),
        state=status.state,
        seq=0,
        turn=1,
        epoch=1,
        holder=None,
        hidden=False,
    )
    return record_of(Row(head, encode(task)), PROBE_NAMESPACE)
