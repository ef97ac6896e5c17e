"""The whole story of one task, for an operator. It leaves out the headers, claims and token that came with it."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import asdict, replace

from .._auth.vault import is_sealed
from .._engine.chat_history import retry_of
from .._engine.durable.records import CallRecord, ChildProgress, children_in, records_in
from .._engine.records import decoding, task_json, work_of
from .._engine.retries import find_retry
from .._protocol.ids_and_times import from_micros
from .._protocol.protojson import decode
from .._protocol.requests import TaskPushNotificationConfig
from .._protocol.tasks import INTERRUPTED, TERMINAL, Task, TaskState
from .._stores.base import Store
from .._stores.records import NEVER, QUEUED, Entry, Head, Kind, Record
from .._stores.records import Webhook as StoredWebhook
from .._stores.work import Restart, Work
from .children import child_id_in, local_child
from .family import Family, Found
from .results import Child, Story, Wait, Webhook, summary_of
from .rewinding import child_state_in
from .timeline import masked, text_of, timeline_of

_SIGNATURE = re.compile(rb"(?<=&signature=)[0-9a-f]{32}")  # Whoever has a file's signed address can fetch it.


async def story_of(family: Family, found: Found) -> Story:
    """See `Admin.inspect`."""
    member, task_id = found.member, found.head.id
    stored, record = await _entries_and_record(found)
    entries = [replace(entry, body=_SIGNATURE.sub(b"***", entry.body)) for entry in stored]
    head, work = record.head, None if record.work is None else work_of(record)
    records, calls = records_in(entries), children_in(entries)
    with decoding():
        task = decode(_SIGNATURE.sub(b"***", task_json(record)), Task)
        timeline = timeline_of(head, task, entries)
        waits = [] if work is None or head.state in TERMINAL else [*_waits(head, task, work, records, calls)]
        delegations = _delegations(work, entries)
    if head.holder == QUEUED and head.wake_at is None:
        waits.append(await _place_in_the_queue(member.store, head))
    retry = await find_retry(member.store, task_id)
    return Story(
        **asdict(summary_of(head)),
        namespace=member.name,
        task=task,
        timeline=timeline,
        waits=waits,
        children=await _children(family, head, records, calls) + delegations,
        webhooks=[_webhook(webhook) for webhook in await member.store.webhooks(task_id)],
        retry_of=retry_of(task) or None,
        retried_as=None if retry is None else retry.id,
    )


async def _entries_and_record(found: Found) -> tuple[list[Entry], Record]:
    """Read the task's entries and its record so that they fit together.

    The entries come first, so that the task has every message that they speak of. If it has changed its turn or state
    meanwhile, they may lack the call that it waits in, and are read again.
    """
    before = found.head
    while True:
        entries, record = await found.member.store.entries(before.id), await found.load()
        if (record.head.turn, record.head.state) == (before.turn, before.state):
            return entries, record
        before = record.head


def _waits(
    head: Head, task: Task, work: Work, records: Sequence[CallRecord], calls: dict[tuple[int, int], ChildProgress]
) -> Iterator[Wait]:
    """What the task's handler is waiting for.

    A call that the handler has cancelled has no outcome either, so each is checked against the run's pause.
    """
    run, answer_by = work.run, None
    for record in records:
        if run is None or record.run != run.id or record.has_outcome or not record.progress:
            continue
        if record.method not in ("ask", "sleep", "wait_for", "call"):
            continue
        deadline = msgspec.json.decode(record.progress, type=_Timeout).deadline
        until = None if deadline is None or deadline >= NEVER else from_micros(deadline)
        may_end_the_pause = not run.is_paused or (deadline or NEVER) >= (run.wake_at or NEVER)
        if record.method == "ask" and record.number == run.question:
            answer_by = until
        elif record.method == "sleep" and may_end_the_pause:
            yield Wait(kind="sleep", name=record.name, until=until)
        elif record.method == "wait_for" and (record.name in run.signals or not run.is_paused):
            yield Wait(kind="signal", name=record.name, until=until)
        elif record.method == "call" and (call := calls[record.run, record.number]).message_id in work.links:
            yield Wait(kind="child", name=child_id_in(call), until=until)
    if head.state in INTERRUPTED:
        question = "" if task.status.message is None else text_of(task.status.message.parts)
        if head.state is TaskState.AUTH_REQUIRED:
            yield Wait(kind="authorization", name=question)
        else:
            yield Wait(kind="answer", name=question, until=answer_by)


class _Timeout(msgspec.Struct):
    """What the progress of every call that waits has in common."""

    deadline: int | None = None


async def _place_in_the_queue(store: Store, head: Head) -> Wait:
    line = [] if head.queue_key is None else await store.line(head.queue_key)
    if line and line[0].id != head.id:
        return Wait(kind="line", name=line[0].id)
    return Wait(kind="slot")


async def _children(
    family: Family, parent: Head, records: Sequence[CallRecord], calls: dict[tuple[int, int], ChildProgress]
) -> list[Child]:
    """The tasks that this one has called.

    One that has asked questions has had several calls, of which the last counts.
    """
    children = {}
    for record in sorted(records, key=lambda record: (record.run, record.number)):
        if call := calls.get((record.run, record.number)):
            if found := await local_child(family, parent, call):
                child = Child(agent=call.agent, task_id=found.head.id, state=found.head.state)
            else:
                child = Child(agent=masked(call.agent), task_id=child_id_in(call), state=child_state_in(record))
            children[child.task_id or call.message_id] = child
    return list(children.values())


def _delegations(work: Work | None, entries: Sequence[Entry]) -> list[Child]:
    """The remote tasks that this one has delegated to.

    A delegation has no record, but only a link. That is gone once its task has completed.
    """
    for entry in entries:
        if work is None and entry.kind is Kind.RESTART:
            work = msgspec.json.decode(entry.body, type=Restart).work
    links = {} if work is None else work.links
    return [
        Child(agent=masked(name), task_id=link.task_id, state=None) for name, link in links.items() if not link.agent
    ]


def _webhook(webhook: StoredWebhook) -> Webhook:
    host = ""
    if not is_sealed(webhook.config):
        with decoding():
            host = urlsplit(decode(webhook.config, TaskPushNotificationConfig).url).netloc
    return Webhook(
        id=webhook.id,
        host=host,
        state=_state_of(webhook),
        next_try=None if webhook.due is None else from_micros(webhook.due),
        last_error=masked(webhook.error),
        last_error_at=None if webhook.failed_at is None else from_micros(webhook.failed_at),
    )


def _state_of(webhook: StoredWebhook) -> Literal["delivered", "pending", "failing", "given_up"]:
    if webhook.lost_after is not None:
        return "given_up"
    if webhook.failing_since is not None:
        return "failing"
    return "delivered" if webhook.due is None else "pending"
