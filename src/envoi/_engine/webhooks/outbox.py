"""A stretch of a task's log as notifications, with the chunks of an artifact merged."""

from collections.abc import AsyncIterator

from msgspec.structs import replace

from ..._protocol.drafts import is_draft
from ..._protocol.events import is_status, read_event, write_event
from ..._protocol.machine import extend_artifact
from ..._protocol.protojson import encode
from ..._protocol.tasks import ENDS_TURN, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from ..._stores.base import Store
from ..._stores.records import Webhook
from ..._wire.versions import V10
from ..._wire.webhook import legacy_notification
from ..records import task_of

# Many receivers take 1 MB at most. This counts the chunks as they are logged, so their merged notification is smaller.
_MAX_MERGED_BYTES = 512 * 1024


def notifications(store: Store, webhook: Webhook) -> AsyncIterator[tuple[int, bytes]]:
    """The bodies to post in the webhook's current round, each after the number of its last event."""
    if webhook.version == V10:
        return _as_events(store, webhook.task_id, webhook.cursor, webhook.until)
    return _as_tasks(store, webhook)


async def _as_tasks(store: Store, webhook: Webhook) -> AsyncIterator[tuple[int, bytes]]:
    """The notifications of the versions before 1.0: a Task for each status.

    Only the end of a turn brings the output, or a long task would cost its square.
    """
    async for seq, event in _logged_events(store, webhook.task_id, webhook.cursor, webhook.until):
        if is_status(event) and isinstance(update := read_event(event), TaskStatusUpdateEvent):
            record = await store.load(webhook.task_id) if update.status.state in ENDS_TURN else None
            if record is None:
                task = Task(id=update.task_id, context_id=update.context_id, status=update.status)
            else:
                task = task_of(record)
                task.status = update.status  # The stored task may have gone on since this event.
            task.artifacts = [each for each in task.artifacts if not is_draft(each)]
            yield seq, legacy_notification(webhook.version, encode(task), webhook.id)


async def _as_events(store: Store, task_id: str, after: int, until: int) -> AsyncIterator[tuple[int, bytes]]:
    """The notifications of 1.0: each event, with the successive chunks of one artifact merged into one.

    The same stretch of the log always gives the same notifications.
    """
    merged: TaskArtifactUpdateEvent | None = None  # The chunks that are held back, since the next may continue them.
    size = 0
    seq = after
    async for seq, event in _logged_events(store, task_id, after, until):
        chunk = None if is_status(event) else read_event(event)
        # A replica of format 1 knows no drafts. If it had the next round, it would not post what this one left out.
        if isinstance(chunk, TaskArtifactUpdateEvent) and is_draft(chunk) and not store.has_old_replicas:
            chunk = await _final_version(store, chunk)
            if chunk is None:
                continue
        size += len(event)
        if merged is not None:
            if isinstance(chunk, TaskArtifactUpdateEvent) and size <= _MAX_MERGED_BYTES and _continues(merged, chunk):
                extend_artifact(merged.artifact, chunk.artifact)
                merged.last_chunk = chunk.last_chunk
                continue
            yield seq - 1, write_event(merged)
        size = len(event)
        if isinstance(chunk, TaskArtifactUpdateEvent):
            merged = chunk
        else:
            merged = None
            yield seq, event
    if merged is not None:
        yield seq, write_event(merged)


async def _final_version(store: Store, draft: TaskArtifactUpdateEvent) -> TaskArtifactUpdateEvent | None:
    """The event to post for a draft's chunk: the whole artifact for its last chunk, and otherwise None.

    A notification cannot be taken back, so a draft is posted only once it is closed.
    """
    if not draft.last_chunk:
        return None
    record = await store.load(draft.task_id)
    artifacts = task_of(record).artifacts if record else []
    for artifact in artifacts:
        if artifact.artifact_id == draft.artifact.artifact_id:
            return replace(draft, artifact=artifact, append=False, metadata=None)
    return None


def _continues(merged: TaskArtifactUpdateEvent, chunk: TaskArtifactUpdateEvent) -> bool:
    """Whether the chunk appends to the artifact that is being merged."""
    return chunk.append and not merged.last_chunk and chunk.artifact.artifact_id == merged.artifact.artifact_id


async def _logged_events(store: Store, task_id: str, after: int, until: int) -> AsyncIterator[tuple[int, bytes]]:
    """Each event beyond number `after` and up to `until`, after its number."""
    while after < until and (batches := await store.read(task_id, after)):
        for last, lines in batches:
            events = lines.split(b"\n")
            first = last - len(events) + 1
            for seq, event in enumerate(events, first):
                if after < seq <= until:
                    yield seq, event
            after = last
