"""Making a retry: a new task in the queue, which any replica takes up. `rewinding.py` decides what it has.

A task has one retry at most. The new task is written with an idempotency key that is made from the old one's id, so
two operators who retry at once make one task between them.
"""

import asyncio
import contextlib
from collections.abc import Collection, Sequence

import msgspec
from msgspec.structs import replace

from .._agents.port import Link
from .._engine import audit
from .._engine.durable.item_order import stream_ordered_by
from .._engine.durable.records import CallRecord, ChildProgress, children_in, records_with_entries
from .._engine.records import decoding, first_head, task_of, work_of
from .._engine.retries import find_retry, retry_key_digest
from .._logs import logger, task_extra
from .._protocol.errors import TaskNotFoundError, UnsupportedOperationError
from .._protocol.ids_and_times import now
from .._protocol.protojson import encode
from .._protocol.tasks import INTERRUPTED, TERMINAL, Task, TaskState, state_label
from .._stores.base import Store, UnreadableError
from .._stores.maintenance import Criteria
from .._stores.records import NEVER, QUEUED, Entry, Head, Key, Kind, Snapshot, Webhook, Write
from .._stores.work import Restart, Work
from . import rewinding
from .children import child_id_in, local_child
from .family import Family, Found, Member
from .files import StoredFiles
from .rewinding import Past

MAY_BE_RETRIED = TaskState.FAILED, TaskState.CANCELED
_HELD_BACK = 10_000_000  # For how long a new task waits for its other webhooks, in microseconds.


class _NeedsALookError(Exception):
    """The task must not be retried along with others."""


class Retrier:
    """One operator's request. `repeat` has the names of failed calls to make again in any case."""

    def __init__(self, family: Family, files: StoredFiles, repeat: Collection[str]) -> None:
        self._repeat = repeat
        self._is_one_of_many = False
        self._family = family
        self._files = files

    async def retry(self, found: Found) -> Task:
        """The task's retry, which is made if there is none. If that has ended badly too, it is retried in turn."""
        member, head = found
        if head.state not in MAY_BE_RETRIED:
            raise UnsupportedOperationError(
                f"Task {head.id} is {state_label(head.state)}. Only one that has failed or was canceled can be retried."
            )
        while head.state in MAY_BE_RETRIED:
            following = await find_retry(member.store, head.id)
            if following is None:
                return await self._make(Found(member, head)) or await _made_by_another(member, head)
            head = following
        return task_of(await Found(member, head).load())

    async def retry_all(self, criteria: Criteria) -> list[Task]:
        """Retry each match that has no retry yet. One that cannot be retried is logged and passed over."""
        self._is_one_of_many = True
        member, retries = await self._family.own(), []
        async with contextlib.aclosing(member.store.maintenance.search(criteria)) as search:
            heads = [head async for head in search]
        for head in reversed(heads):
            try:
                if not await find_retry(member.store, head.id) and (task := await self._make(Found(member, head))):
                    retries.append(replace(task, history=[], artifacts=[]))
            except (TaskNotFoundError, UnreadableError, UnsupportedOperationError, _NeedsALookError) as error:
                logger.warning(
                    "Task %s was not retried: %s", head.id, error, extra=task_extra(head.id, head.context_id)
                )
        return retries

    async def _make(self, found: Found) -> Task | None:
        """Write the task's retry to the queue, and return it. None if someone else has just made it."""
        member, old = found
        past = await _past_of(found)
        with decoding():
            task = rewinding.next_task(past)
            work = rewinding.next_work(past, task)
            signals = rewinding.unread_signals(past)
        head = first_head(task, old.owner, task.status.timestamp or now(), holder=QUEUED, hidden=False)
        head = replace(
            head, turn=past.head.turn, skill=old.skill, queue_key=past.restart.queue_key, inputs=len(signals)
        )
        entries = [*await self._records(past, work), *signals]
        task_json, work_json = encode(task), encode(work)
        first = Write(head, None, 0, snapshot=Snapshot(0, task_json, head.inputs), work=work_json, entries=entries)
        first.key = Key(retry_key_digest(old.id), "", head.id, head.turn, NEVER, keeps_task=False)
        documents = [task_json, work_json, *(entry.body for entry in entries)]
        await self._files.hold(documents, head.caller, member.scope, head.id)
        if not await _commit(member.store, first, await member.store.webhooks(old.id)):
            return None
        member.announce(head)
        return task

    async def _records(self, past: Past, work: Work) -> list[Entry]:
        """The records of the new task. `work` gets a link to each child that it rejoins."""
        calls, run = records_with_entries(past.entries), past.restart.work.run
        last_run = 1 + max((record.run for record, _ in calls), default=0) if run is None else run.id
        current = [(record, entry) for record, entry in calls if record.run == last_run]
        with decoding():
            repeated, kept_failures, doubtful = rewinding.choose(current, past.restart.causes, self._repeat)
        if doubtful and self._is_one_of_many:
            raise _NeedsALookError(
                f"its handler went on after {doubtful[0].label} had failed, and may have undone earlier steps. "
                "If that is no matter, retry it by its id, or name that call as one to repeat."
            )
        if kept_failures and not repeated:
            why = "The retry of task %s gets the failure of %s again, unless that call is named as one to repeat"
            logger.warning(
                why, past.head.id, kept_failures[-1].label, extra=task_extra(past.head.id, past.head.context_id)
            )
        rejoined = await self._children(past, [record for record, _ in current], repeated, work)
        entries = []
        for record, entry in calls:
            if record.run == last_run and stream_ordered_by(record) in repeated:
                continue
            if record.run == last_run and record.number in repeated:
                record = rewinding.rewound(record)
                if record.number in rejoined:
                    record.progress = msgspec.Raw(encode(rejoined[record.number]))
            entries.append(replace(entry, seq=0, body=encode(rewinding.renumbered(record, last_run))))
        return entries

    async def _children(
        self, past: Past, records: Sequence[CallRecord], repeated: set[int], work: Work
    ) -> dict[int, ChildProgress]:
        """How the calls that are made again rejoin their children. Where one cannot, `repeated` gets all its calls."""
        progress = children_in(past.entries)
        by_child: dict[str, list[CallRecord]] = {}
        for record in sorted(records, key=lambda record: record.number):
            if call := progress.get((record.run, record.number)):
                by_child.setdefault(child_id_in(call) or call.message_id, []).append(record)
        rejoined = {}
        for *earlier, last in by_child.values():
            # A child whose question was never answered has been canceled with its parent.
            if last.number not in repeated and rewinding.child_state_in(last) not in INTERRUPTED:
                continue
            repeated.add(last.number)
            if call := await self._rejoin(past.head, progress[last.run, last.number]):
                rejoined[last.number] = call
                link = Link(task_id=call.task_id, turn=past.head.turn, agent=call.agent, is_local=True)
                work.links[call.message_id] = link
            else:
                repeated.update(record.number for record in earlier)
        return rejoined

    async def _rejoin(self, parent: Head, call: ChildProgress) -> ChildProgress | None:
        """The progress with which a repeated call finds its child again, or None if it is to call anew.

        Only a child in this store goes on from its own records.
        """
        child = await local_child(self._family, parent, call)
        if child is None or child.head.hidden:
            return None
        if child.head.state not in TERMINAL:  # Its parent's cleanup is about to cancel it.
            await child.cancel()
            child = await self._family.find(child.head.id)
        began = child.member.store.now()
        deadline = None if call.deadline is None else min(NEVER, began + call.deadline - call.began)
        call = replace(call, task_id=child.head.id, began=began, deadline=deadline)
        if child.head.state not in MAY_BE_RETRIED:
            return call
        try:
            return replace(call, task_id=(await self.retry(child)).id, before=None, stale=None)
        except UnsupportedOperationError:
            return None


async def _made_by_another(member: Member, old: Head) -> Task:
    retry = await find_retry(member.store, old.id)
    if retry is None:
        raise TaskNotFoundError(f"The retry of task {old.id} has just been deleted")
    return task_of(await Found(member, retry).load())


async def _past_of(found: Found) -> Past:
    """Read what a retry needs of the old task. It raises UnsupportedOperationError if there is no turn to run again."""
    store, task_id = found.member.store, found.head.id
    record = await found.load()
    entries, task = await store.entries(task_id), task_of(record)
    noted = [entry.body for entry in entries if entry.kind is Kind.RESTART]
    if noted:
        with decoding():
            restart = msgspec.json.decode(noted[-1], type=Restart)
    elif record.work is not None:  # No replica has cleaned up after it yet.
        restart = Restart(work=audit.without_token(work_of(record)), queue_key=record.head.queue_key)
    elif any(entry.kind is Kind.STEP for entry in entries):
        raise UnsupportedOperationError(f"Task {task_id} cannot be retried, since it has not kept where to go on")
    else:
        return rewinding.from_the_start(record.head, task)
    if restart.work.is_waiting:
        raise UnsupportedOperationError(
            f"Task {task_id} was canceled while it waited for its caller, so it has no turn to run again"
        )
    return Past(record.head, task, restart, entries)


async def _commit(store: Store, first: Write, old_webhooks: Sequence[Webhook]) -> bool:
    """Write the new task with the old one's webhooks. False if its key was taken.

    A write takes one webhook. So a task with several is held back until the last, or for a while if that fails.
    """
    head = first.head
    webhooks = [Webhook(head.id, each.id, each.config, each.version) for each in old_webhooks]
    writes = [first, *(Write(head, (head.epoch, head.seq), 0) for _ in webhooks[1:])]
    for write, webhook in zip(writes, webhooks, strict=False):
        write.webhook = webhook
    for write in writes[:-1]:
        write.head = replace(head, wake_at=store.now() + _HELD_BACK)
    # The numbers stay below those of an engine that has the same store in memory.
    for number, write in enumerate(writes, -len(writes)):
        write.number = number
        (outcome,) = await store.commit([write])
        if isinstance(outcome, asyncio.Future):
            outcome = await outcome
        if isinstance(outcome, Exception):
            raise outcome
        if not outcome and write is first:
            return False
        if not outcome and write.webhook is not None:  # The task has been canceled or woken meanwhile.
            await store.put_webhook(write.webhook)
    return True
