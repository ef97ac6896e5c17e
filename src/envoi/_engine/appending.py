"""Adding an input to a task, on whichever process it runs: a signal, or a message for its inbox."""

import asyncio
from typing import Any

from msgspec.structs import replace

from .._files import catalog
from .._protocol.content import Message
from .._protocol.errors import UnavailableError, UnsupportedOperationError
from .._protocol.protojson import encode
from .._protocol.tasks import ENDS_TURN, as_stream_response
from .._stores.records import Head, Kind
from .._wire.versions import V01
from . import signals
from .admission import Submission, join
from .aliases import head_named
from .inputs import note_new_messages
from .reading import Reading
from .records import live_task_of, work_of
from .retries import find_retry
from .scheduler import Scheduler
from .services import Services
from .supervisor import backoff
from .webhooks.configs import Configs

MAX_UNREAD = 100
_PATIENCE_SECONDS = 10


class Appending:
    """Adds signals and inbox messages to tasks. The store decides between an input and the end of its task."""

    def __init__(self, services: Services, scheduler: Scheduler, reading: Reading, webhooks: Configs) -> None:
        self._store = services.store
        self._settings = services.settings
        self._library = services.library
        self._scheduler = scheduler
        self._reading = reading
        self._webhooks = webhooks

    async def signal(self, task_id: str, name: str, value: Any) -> None:
        """See `Server.signal`."""
        body = signals.body_of(name, value, self._settings.max_json_depth)
        while True:
            try:
                return await self._append_signal(task_id, name, body)
            except UnsupportedOperationError:
                # A retry does not repeat the step that gave the task's id out, so a callback comes with the old one.
                retry = await find_retry(self._store, task_id)
                if retry is None:
                    raise
                task_id = retry.id

    async def _append_signal(self, task_id: str, name: str, body: bytes) -> None:
        turn = self._scheduler.turns.get(task_id)
        if turn is not None and turn.log is not None and not turn.log.is_accepted:
            await turn.log.flush()  # A handler can pass its id on before the store has it.
        await self._keep_files_in(body, task_id)
        await signals.append(self._store, task_id, name, body)
        if turn := self._scheduler.turns.get(task_id):
            turn.notice_inputs(None)
        self._scheduler.claiming.wake()

    async def message(self, message: Message, submission: Submission) -> Head | None:
        """Put the message into the inbox of its task, and return that. None if the task is not running."""
        key = submission.key
        head = await head_named(self._store, message.task_id, submission.owner, submission.version)
        give_up, pauses = asyncio.get_running_loop().time() + _PATIENCE_SECONDS, backoff()
        while head is not None and head.state not in ENDS_TURN:
            record = await self._reading.record(head.id, submission.owner)
            head = record.head
            if head.state in ENDS_TURN:
                break
            work = work_of(record)
            if work.run is not None and work.run.question is not None and work.run.answer is None:
                return None  # It does other work for a moment while its question is open, so this may be the answer.
            note_new_messages(work, live_task_of(record).task, head)
            room = _room_in(head, len(work.unread))
            # Some 0.1 clients make up a new session with every request.
            placed = replace(message, context_id="" if submission.version == V01 else message.context_id)
            join(placed, head)
            if self._library is not None:
                await self._library.attach(message, head.caller, head.id)
            await self._add_webhook(head, submission)
            own_key = key and replace(key, task_id=head.id, turn=head.turn)
            limit = min(head.inputs + room, signals.MAX_INPUTS)
            if await self._store.append(
                head.id, Kind.MESSAGE, encode(as_stream_response(placed)), limit=limit, key=own_key
            ):
                return head
            if key is not None and await self._store.find_key(key.digest):
                raise UnsupportedOperationError(f"Task {head.id} has taken this message already")
            # The task is about to complete or has just asked something, or other messages have taken the room.
            if asyncio.get_running_loop().time() > give_up:
                raise UnavailableError(f"Task {head.id} is ending its turn, so the message was not accepted")
            await asyncio.sleep(next(pauses))
        return None

    async def _keep_files_in(self, signal: bytes, task_id: str) -> None:
        file_ids = set() if self._library is None else await self._library.ids_in(signal)
        if self._library is not None and file_ids and (head := await self._store.head(task_id)):
            await self._library.keep(file_ids, catalog.Kind.SENT, head.caller, task_id)

    async def _add_webhook(self, head: Head, submission: Submission) -> None:
        if submission.webhook is not None:
            webhook = self._webhooks.stored_form(submission.webhook, head.id, submission.version)
            if not await self._store.put_webhook(webhook):
                await self._webhooks.check_room(webhook)


def _room_in(head: Head, unread: int) -> int:
    """How many more messages the task's inbox can take. It raises if that is none."""
    if unread >= MAX_UNREAD:
        raise UnsupportedOperationError(
            f"The inbox of task {head.id} is full: it has {MAX_UNREAD} unread messages. Send this one again later."
        )
    if head.inputs >= signals.MAX_INPUTS:
        raise signals.too_many_inputs(head)
    return MAX_UNREAD - unread
