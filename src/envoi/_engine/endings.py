"""Ending a task from outside its log: a caller's cancel, or a failure that its turn cannot write."""

from .._protocol.content import Role
from .._protocol.events import write_event
from .._protocol.ids_and_times import new_id, now, to_micros
from .._protocol.tasks import TaskState, TaskStatus, TaskStatusUpdateEvent
from .._stores.base import Store
from .._stores.records import QUEUED, Head
from . import failures
from .services import Services


async def cancel(services: Services, head: Head) -> Head | None:
    """Cancel the task. Returns its new head, or None if it had ended already."""
    return await _end(services, head, TaskStatus(state=TaskState.CANCELED), None)


async def fail(services: Services, head: Head, why: str) -> Head | None:
    """Fail the task. Returns its new head, or None if it had ended or has changed hands since `head`."""
    message = failures.notice(why)
    message.message_id, message.role = new_id(), Role.AGENT
    message.task_id, message.context_id = head.id, head.context_id
    return await _end(services, head, TaskStatus(state=TaskState.FAILED, message=message), head.epoch)


async def write(
    store: Store, head: Head, status: TaskStatus, adopter: str, epoch: int | None
) -> tuple[Head | None, bytes]:
    """Append a terminal status with `Store.end`, and return the new head and the event."""
    status.timestamp = now()
    event = write_event(TaskStatusUpdateEvent(task_id=head.id, context_id=head.context_id, status=status))
    ended = await store.end(head.id, status.state, event, to_micros(status.timestamp), adopter=adopter, epoch=epoch)
    return ended, event


async def _end(services: Services, head: Head, status: TaskStatus, epoch: int | None) -> Head | None:
    adopter = QUEUED if services.settings.role == "requests" else services.store.holder
    ended, event = await write(services.store, head, status, adopter, epoch)
    if ended is not None:
        services.feeds.publish(ended.id, ended.seq, [event], hidden=False)
    return ended
