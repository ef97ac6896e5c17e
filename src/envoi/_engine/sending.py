"""The operations that send a message, and what their callers are told."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from .._protocol.content import Content, Message, Role, as_message
from .._protocol.errors import A2AError, UnavailableError, UnsupportedOperationError
from .._protocol.protojson import decode, encode, validated
from .._protocol.requests import SendMessageConfiguration, SendMessageRequest
from .._protocol.stamps import new_id
from .._protocol.tasks import ENDS_TURN, Task, TaskStatus
from .._stores.base import Key, Owner, Record
from .._wire.versions import V10
from . import failures, repeats
from .admission import Admission, Errand
from .call import Call
from .checks import Checks, owner_of
from .feeds import Cursor
from .reading import Reading, owned
from .records import task_json, task_of, trimmed, work_of
from .turn import Shared, Turn
from .webhooks.configs import Configs

T = TypeVar("T")

_DEFAULTS = SendMessageConfiguration()


class Sending:
    def __init__(
        self, shared: Shared, admission: Admission, reading: Reading, checks: Checks, webhooks: Configs
    ) -> None:
        self._shared = shared
        self._store = shared.journal.store
        self._feeds = shared.journal.feeds
        self._admission = admission
        self._reading = reading
        self._checks = checks
        self._webhooks = webhooks

    def send(self, request: SendMessageRequest, call: Call) -> Awaitable[bytes]:
        errand = self._errand(request, call)
        if errand.key is None:
            return self._send(errand, call)
        return self._once(errand.key, errand, call, self._send, self._send_again)

    def stream(self, request: SendMessageRequest, call: Call) -> Awaitable[Cursor]:
        self._checks.streaming()
        errand = self._errand(request, call)
        if errand.key is None:
            return self._stream(errand, call)
        return self._once(errand.key, errand, call, self._stream, self._stream_again)

    async def resume(self, task_id: str, content: Content | Message | None) -> Task:
        message = None
        if content is not None:
            message = validated(as_message(content), "message", self._shared.settings.max_json_depth)
            message.message_id, message.role = message.message_id or new_id(), Role.USER
            self._checks.message(message)
        record = await self._admission.waiting_task(task_id, None)
        errand = Errand(record.head.owner, V10, message, work_of(record).request, _DEFAULTS, None, None)
        turn, _, task = self._admission.next_turn(record, errand)
        await self._accepted(turn)
        return decode(task, Task)

    def _errand(self, request: SendMessageRequest, call: Call) -> Errand:
        self._checks.message(request.message)
        self._checks.extensions(call)
        owner, wishes = owner_of(call, request.tenant), request.configuration or _DEFAULTS
        webhook, settings = wishes.task_push_notification_config, self._shared.settings
        return Errand(
            owner,
            call.version,
            request.message,
            call.for_turn(request, settings.secret_headers, settings.vault if settings.pass_token else None),
            wishes,
            repeats.key_of(request, call, owner, by_message_id=settings.dedupe_messages),
            webhook and self._webhooks.checked(webhook, "configuration.taskPushNotificationConfig."),
        )

    async def _send(self, errand: Errand, call: Call) -> bytes:
        wishes = errand.wishes
        turn, _, task = await self._admission.admit(errand, may_be_bare=not wishes.return_immediately)
        call.activated = turn.activated
        if wishes.return_immediately:
            await self._accepted(turn)
            return _wrapped(task, wishes)
        await turn.answered
        if turn.result is not None:
            return _outcome(turn.result, turn.task.status, wishes, bare=turn.log.head.hidden)
        if turn.error is not None or not turn.log.held:
            raise await self._refusal(turn)
        # It was canceled, or is carried on by another process.
        return await self._send_again(turn.task.id, turn.log.head.turn, errand)

    async def _stream(self, errand: Errand, call: Call) -> Cursor:
        self._feeds.check_room()
        turn, seq, task = await self._admission.admit(errand, may_be_bare=True)
        call.activated = turn.activated
        # The handler has not run yet: nothing has been awaited since the turn was submitted.
        cursor = self._feeds.follow(turn.task.id, ENDS_TURN)
        with cursor.closed_on_error():
            await self._accepted(turn)
            if not turn.log.head.hidden:
                cursor.start(_wrapped(task, errand.wishes), seq)
                cursor.fresh = True
            elif turn.result is not None:
                cursor.start(_bare(turn.task.status), seq, last=True)
            else:
                cursor.close()
                return await self._stream_again(turn.task.id, turn.log.head.turn, errand)
        return cursor

    async def _accepted(self, turn: Turn) -> None:
        """Wait until there is something committed to show."""
        turn.watched = True
        if turn.log.head.hidden:
            await turn.decided
        if not await turn.log.flush() and turn.result is None and not turn.log.held:
            raise await self._refusal(turn)

    async def _refusal(self, turn: Turn) -> A2AError:
        return turn.error or await self._admission.why_outrun(turn.task.id)

    async def _once(
        self,
        key: Key,
        errand: Errand,
        call: Call,
        first: Callable[[Errand, Call], Awaitable[T]],
        again: Callable[[str, int, Errand], Awaitable[T]],
    ) -> T:
        used = await repeats.first_use(self._store, key)
        if used is None:
            try:
                return await first(errand, call)
            except UnsupportedOperationError:
                # The message that got there first may be this very one, from another connection.
                used = await repeats.first_use(self._store, key)
                if used is None:
                    raise
        return await again(used.task_id, used.turn, errand)

    async def _send_again(self, task_id: str, turn: int, errand: Errand) -> bytes:
        record = await self._showable(task_id, turn, errand.owner, blocking=not errand.wishes.return_immediately)
        # A later turn's error is not this send's.
        if record.head.turn > turn or (errand.wishes.return_immediately and not record.head.hidden):
            return _wrapped(task_json(record), errand.wishes)
        return _outcome(task_json(record), task_of(record).status, errand.wishes, bare=record.head.hidden)

    async def _stream_again(self, task_id: str, turn: int, errand: Errand) -> Cursor:
        self._feeds.check_room()
        cursor = self._feeds.follow(task_id, ENDS_TURN)
        with cursor.closed_on_error():
            record = await self._showable(task_id, turn, errand.owner, blocking=False)
            head = record.head
            opening = _bare(task_of(record).status) if head.hidden else _wrapped(task_json(record), errand.wishes)
            cursor.start(opening, head.seq, last=head.state in ENDS_TURN)
        return cursor

    async def _showable(self, task_id: str, turn: int, owner: Owner, *, blocking: bool) -> Record:
        """Wait, on whichever process the task runs, until this turn ends or, if that is enough, it is not hidden."""
        with contextlib.closing(self._feeds.follow(task_id, ENDS_TURN)) as cursor:
            while (head := await self._store.head(task_id)) and head.state not in ENDS_TURN:
                if head.turn > turn or not (blocking or head.hidden):
                    break
                try:
                    await cursor.skip(head.seq, to_the_end=not head.hidden)
                except UnavailableError as error:
                    raise UnavailableError.about(task_id, f"{error.message} Its id is {task_id}.") from None
            record = await self._store.load(task_id)
        owned(replace(record.head, hidden=False) if record else None, task_id, owner)
        assert record is not None
        return record


def _wrapped(task: bytes, wishes: SendMessageConfiguration) -> bytes:
    return b'{"task":' + trimmed(task, wishes.history_length) + b"}"


def _bare(status: TaskStatus) -> bytes:
    assert status.message is not None
    return b'{"message":' + encode(replace(status.message, task_id="")) + b"}"


def _outcome(task: bytes, status: TaskStatus, wishes: SendMessageConfiguration, *, bare: bool) -> bytes:
    if error := failures.error_in(status):
        raise error
    return _bare(status) if bare else _wrapped(task, wishes)
