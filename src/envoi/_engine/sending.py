"""The operations that send a message, and what their callers are told."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from .._protocol.content import Message, Role
from .._protocol.conversion import Content, as_message
from .._protocol.errors import A2AError, UnavailableError, task_named_by
from .._protocol.ids_and_times import new_id
from .._protocol.protojson import decode, encode, validated
from .._protocol.requests import SendMessageConfiguration, SendMessageRequest
from .._protocol.tasks import ENDS_TURN, Task, TaskStatus
from .._stores.base import StoreError, UnreadableError
from .._stores.records import Head, Key, Owner, Record
from .._wire.versions import V10
from . import busy, failures, idempotency
from .admission import Admission, Started, Submission
from .appending import Appending
from .call import RequestInfo
from .checks import Checks, owner_of
from .feeds import Cursor
from .reading import owned
from .records import task_json, task_of, trimmed, work_of
from .screening import Screening
from .services import Services
from .webhooks.configs import Configs

T = TypeVar("T")

_DEFAULTS = SendMessageConfiguration()


class Sending:
    """SendMessage, SendStreamingMessage and `Server.resume`. A caller is told nothing that is not committed."""

    def __init__(
        self,
        services: Services,
        admission: Admission,
        appending: Appending,
        checks: Checks,
        screening: Screening,
        webhooks: Configs,
    ) -> None:
        self._has_inbox = services.agent.inbox
        self._settings = services.settings
        self._store = services.store
        self._feeds = services.feeds
        self._library = services.library
        self._admission = admission
        self._appending = appending
        self._checks = checks
        self._screening = screening
        self._webhooks = webhooks

    def send(self, request: SendMessageRequest, call: RequestInfo) -> Awaitable[bytes]:
        """SendMessage: return the task or the bare message, as ProtoJSON."""
        submission = self._checked(request, call)
        if submission.key is None:
            return self._send(submission, call)
        return self._once(submission.key, submission, call, self._send, self._send_again)

    def stream(self, request: SendMessageRequest, call: RequestInfo) -> Awaitable[Cursor]:
        """SendStreamingMessage: return a cursor over the turn's events."""
        self._checks.streaming()
        submission = self._checked(request, call)
        if submission.key is None:
            return self._stream(submission, call)
        return self._once(submission.key, submission, call, self._stream, self._stream_again)

    async def resume(self, task_id: str, content: Content | Message | None) -> Task:
        """See `Server.resume`."""
        message = None
        if content is not None:
            message = validated(as_message(content), "message", self._settings.max_json_depth)
            message.message_id, message.role = message.message_id or new_id(), Role.USER
            self._checks.message(message)
            if self._library is not None:
                await self._library.attach(
                    message, owned(await self._store.head(task_id), task_id, None).caller, task_id
                )
        record = await self._admission.waiting_task(task_id, None)
        submission = Submission(record.head.owner, V10, message, work_of(record).request, _DEFAULTS, None, None, None)
        started = self._admission.next_turn(record, submission)
        await self._accepted(started)
        task = started.task if self._library is None else await self._library.renewed(started.task, record.head.caller)
        return decode(task, Task)

    def _checked(self, request: SendMessageRequest, call: RequestInfo) -> Submission:
        self._checks.message(request.message)
        self._checks.extensions(call)
        owner, configuration = owner_of(call, request.tenant), request.configuration or _DEFAULTS
        webhook, settings = configuration.task_push_notification_config, self._settings
        return Submission(
            owner,
            call.version,
            request.message,
            call.for_turn(request, settings.secret_headers, settings.vault if settings.pass_token else None),
            configuration,
            idempotency.key_of(request, call, owner, by_message_id=settings.dedupe_messages),
            webhook and self._webhooks.checked(webhook, "configuration.taskPushNotificationConfig."),
            call,
        )

    async def _send(self, submission: Submission, call: RequestInfo) -> bytes:
        configuration = submission.configuration
        if head := await self._to_running_task(submission, call):
            return await self._send_again(head.id, head.turn, submission)
        started = await self._admission.admit(submission, may_be_bare=not configuration.return_immediately)
        origin, log = started.origin, started.log
        call.activated = origin.activated
        if configuration.return_immediately:
            await self._accepted(started)
            return _wrapped(started.task, configuration)
        await origin.answered
        if origin.result is not None:
            return _outcome(origin.result, log.live.task.status, configuration, bare=log.head.hidden)
        if origin.error is not None or not log.is_accepted:
            raise await self._refusal(started)
        # It was queued or canceled, or is carried on by another process.
        task_id, turn = log.head.id, log.head.turn
        del started, log  # A task that waits in the store must take no memory here.
        return await self._send_again(task_id, turn, submission)

    async def _stream(self, submission: Submission, call: RequestInfo) -> Cursor:
        self._feeds.check_room(submission.owner.caller)
        if head := await self._to_running_task(submission, call):
            return await self._stream_again(head.id, head.turn, submission)
        started = await self._admission.admit(submission, may_be_bare=True)
        origin, log = started.origin, started.log
        call.activated = origin.activated
        # The handler has not run yet, since nothing has been awaited after the turn was submitted.
        cursor = self._feeds.follow(log.head.id, ENDS_TURN, submission.owner.caller)
        with cursor.closed_on_error():
            await self._accepted(started)
            if not log.head.hidden:
                cursor.start(_wrapped(started.task, submission.configuration), started.seq)
                cursor.fresh = True
            elif origin.result is not None:
                cursor.start(_bare(log.live.task.status), started.seq, last=True)
            else:
                cursor.close()
                return await self._stream_again(log.head.id, log.head.turn, submission)
        return cursor

    async def _to_running_task(self, submission: Submission, call: RequestInfo) -> Head | None:
        """Screen a message to a task. If that is running and has an inbox, put it there and return the task."""
        message = submission.message
        if message is None or not message.task_id:
            return None
        await self._screening.later_message(message, submission.owner, call)
        return await self._appending.message(message, submission) if self._has_inbox else None

    async def _accepted(self, started: Started) -> None:
        """Wait until there is something committed to show."""
        origin, log = started.origin, started.log
        origin.is_waiting_to_show = True
        if log.head.hidden:
            await origin.decided
        if not await log.flush() and origin.result is None and not log.is_accepted:
            raise await self._refusal(started)

    async def _refusal(self, started: Started) -> A2AError:
        if started.origin.error is None and started.had_to_be_first:
            return busy.refusal(started.log.head)
        return started.origin.error or await self._admission.why_refused(started.log.head.id, webhook=started.webhook)

    async def _once(
        self,
        key: Key,
        submission: Submission,
        call: RequestInfo,
        first: Callable[[Submission, RequestInfo], Awaitable[T]],
        again: Callable[[str, int, Submission], Awaitable[T]],
    ) -> T:
        """Send a message that has an idempotency key: with `first` if that is new, and with `again` if it is a repeat.

        Most keys are new, and the first write refuses one that is not. So it is looked up only if need be.
        """
        is_harmless = self._admission.is_harmless_to_try(submission)
        used = None if is_harmless else await idempotency.first_use(self._store, key)
        if used is None:
            try:
                return await first(submission, call)
            except A2AError as error:
                used = await self._use_despite(error, key)
                if used is None:
                    raise
        return await again(used.task_id, used.turn, submission)

    async def _use_despite(self, error: A2AError, key: Key) -> Key | None:
        """The earlier use of a refused message's key, if there is one.

        Whatever has stood in a message's way, an earlier try may have got through. That may even be the cause.
        """
        if task_named_by(error):
            return None
        try:
            return await idempotency.first_use(self._store, key)
        except StoreError:
            if isinstance(error, UnavailableError):  # It asks for another try too, and says more.
                return None
            raise

    async def _send_again(self, task_id: str, turn: int, submission: Submission) -> bytes:
        """Answer a send from the store, for a turn that is not running on this request's behalf."""
        record = await self._showable(
            task_id, turn, submission.owner, blocking=not submission.configuration.return_immediately
        )
        # A later turn's error is not this send's.
        if record.head.turn > turn or (submission.configuration.return_immediately and not record.head.hidden):
            return _wrapped(task_json(record), submission.configuration)
        return _outcome(task_json(record), task_of(record).status, submission.configuration, bare=record.head.hidden)

    async def _stream_again(self, task_id: str, turn: int, submission: Submission) -> Cursor:
        """Answer a streaming send from the store, for a turn that is not running on this request's behalf."""
        self._feeds.check_room(submission.owner.caller)
        cursor = self._feeds.follow(task_id, ENDS_TURN, submission.owner.caller)
        with cursor.closed_on_error():
            record = await self._showable(task_id, turn, submission.owner, blocking=False)
            head = record.head
            opening = (
                _bare(task_of(record).status) if head.hidden else _wrapped(task_json(record), submission.configuration)
            )
            cursor.start(opening, head.seq, last=head.state in ENDS_TURN)
        return cursor

    async def _showable(self, task_id: str, turn: int, owner: Owner, *, blocking: bool) -> Record:
        """Wait, on whichever process the task runs, until this turn ends or, if that is enough, it is not hidden."""
        with contextlib.closing(self._feeds.follow(task_id, ENDS_TURN)) as cursor:
            try:
                while (head := await self._store.head(task_id)) and head.state not in ENDS_TURN:
                    if head.turn > turn or not (blocking or head.hidden):
                        break
                    await cursor.skip(head.seq, hidden=head.hidden)
                record = await self._store.load(task_id)
            except UnreadableError:
                raise
            except (UnavailableError, StoreError) as error:
                # The message was accepted, so its caller must come back for the task and not send it again.
                why = error.message if isinstance(error, A2AError) else "The task store is not available."
                raise UnavailableError.about(task_id, f"{why} Its id is {task_id}.") from None
        owned(replace(record.head, hidden=False) if record else None, task_id, owner)
        assert record is not None
        return record


def _wrapped(task: bytes, configuration: SendMessageConfiguration) -> bytes:
    return b'{"task":' + trimmed(task, configuration.history_length) + b"}"


def _bare(status: TaskStatus) -> bytes:
    assert status.message is not None
    return b'{"message":' + encode(replace(status.message, task_id="")) + b"}"


def _outcome(task: bytes, status: TaskStatus, configuration: SendMessageConfiguration, *, bare: bool) -> bytes:
    if error := failures.error_in(status):
        raise error
    return _bare(status) if bare else _wrapped(task, configuration)
