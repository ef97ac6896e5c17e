"""Following a task to its outcome: by a stream where that works, across cuts, and otherwise by polling.

A call has a source of events: `send`, `stream`, `subscribe` or `wait`. It passes that to `updates`, which applies each
event to the `Reply` before the source is asked for the next. So a source can look at the reply to see what the user has
been shown, and ends once the reply has its outcome.

When a stream is cut, the call subscribes again only if the agent promises exact streams, as Envoi's do. Other agents
may open a subscription with a task that already holds the events which follow, so those are polled.
"""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Sequence
from typing import Any

from msgspec.structs import replace

from .._protocol.content import Message
from .._protocol.errors import (
    A2AError,
    InvalidResponseError,
    MethodNotFoundError,
    TransportError,
    UnsupportedOperationError,
    task_named_by,
)
from .._protocol.files import equal_but_for_addresses
from .._protocol.requests import GetTaskRequest, SendMessageRequest, SendMessageResponse, SubscribeToTaskRequest
from .._protocol.tasks import ENDS_TURN, Event, Task, TaskArtifactUpdateEvent, TaskState
from .._wire import operations as op
from .._wire.versions import V03
from .endpoints import EventStream
from .invocation import Invocation, mark_from_client
from .reply import Reply, Update
from .retries import is_transient
from .router import OpenStream, Router

Listener = Callable[[Update], Any]
_Events = AsyncGenerator[Event, None]

_MIN_POLL_SECONDS = 0.05
_MAX_POLL_SECONDS = 2.0
_POLL_GROWTH = 1.5
# How long to wait for what a server may never send: the end of a stream after a bare message, or the task at the start
# of a subscription in 0.3.
_GRACE_SECONDS = 1.0
# A question without a timestamp that is still there this long after it was answered is taken for a new one.
_OLD_QUESTION_SECONDS = 5.0
# The timeout for reading the task while its stream is silent.
_CHECK_SECONDS = 20.0


class Follower:
    """Takes one call to its outcome, which is a bare message or a task in one of the states of `until`."""

    def __init__(
        self,
        router: Router,
        invocation: Invocation,
        reply: Reply,
        until: Collection[TaskState],
        listeners: Sequence[Listener],
    ) -> None:
        self.invocation = invocation
        self.reply = reply
        self.until = frozenset(until)
        self._router = router
        self._listeners = listeners
        self._is_answered_by_message = False
        self._progress_note: Message | None = None  # The last message that came in mid-task, and so is not the answer.
        self._poll_pause = 0.0

    async def updates(self, events: _Events) -> AsyncGenerator[Update, None]:
        """Apply each event of a source to the reply, and give its Update to the listeners and then to the user."""
        reply = self.reply
        invocation = self.invocation
        async with contextlib.aclosing(events), self._adding_task_id_to_errors():
            async for event in events:
                if isinstance(event, Message):
                    is_note = event is self._progress_note
                    update = reply._apply(event, is_note=is_note)
                    self._is_answered_by_message = not is_note
                else:
                    update = reply._apply(event, is_note=not invocation.is_envoi)
                    if not invocation.is_under_way or not invocation.task_id:
                        invocation.task_id = reply.task.id if reply.task else ""
                        invocation.is_under_way = True
                for listener in self._listeners:
                    if inspect.isawaitable(pending := listener(update)):
                        await pending
                if reply._has_ended and reply.task is not None and self._has_outcome():
                    # The user may stop at this update, so the source first gets to end its stream cleanly.
                    await anext(events, None)
                yield update

    async def outcome(self, events: _Events) -> Reply:
        """Read a source to its end, and return the reply."""
        async for _ in self.updates(events):
            pass
        return self.reply

    # The sources of events.

    async def send(self, request: SendMessageRequest, *, wait: bool) -> _Events:
        """Send a message without a stream. With `wait`, poll if the answer is not the outcome yet."""
        try:
            response: SendMessageResponse = await self._router.call(op.SEND, request, self.invocation)
        except A2AError as error:
            self._adopt_task_or_raise(error)
            yield await self._get_task()
        else:
            answer = response.task or response.message
            if answer is None:
                message = "The answer to SendMessage has neither a task nor a message"
                raise mark_from_client(InvalidResponseError(message))
            if wait and self._old_question_has_no_timestamp():
                self.reply._old_question = None  # The server has waited for the turn, so a question now is a new one.
            yield answer
        if wait and not self._has_outcome():
            async for task in self._poll():
                yield task

    async def stream(self, request: SendMessageRequest) -> _Events:
        """Send a message as a stream or, if the agent cannot stream, send it plainly and poll."""
        stream = await self._open_stream(op.STREAM, request)
        if stream is None and not self.invocation.is_under_way:
            assert request.configuration is not None
            request.configuration.return_immediately = True
            async for event in self.send(request, wait=False):
                yield event
        async with contextlib.aclosing(self._follow(stream)) as events:
            async for event in events:
                yield event

    async def subscribe(self, task_id: str) -> _Events:
        """Yield the task as it stands, and then its events."""
        self.invocation.task_id = task_id
        stream = await self._open_subscription(task_id)
        if stream is None:
            yield await self._get_task()
        async with contextlib.aclosing(self._follow(stream)) as events:
            async for event in events:
                yield event

    async def wait(self, task_id: str, *, live: bool = False) -> _Events:
        """Get the task, and then poll it. With `live`, the agent is known to have exact streams, so one is used."""
        self.invocation.task_id = task_id
        self.invocation.has_exact_streams = live
        yield await self._get_task()
        async with contextlib.aclosing(self._follow(None)) as events:
            async for event in events:
                yield event

    # What all sources share.

    def _has_outcome(self) -> bool:
        reply = self.reply
        if self._is_answered_by_message:
            return True
        if reply.task is None or reply.state not in self.until:
            return False
        # The task may still show the question that this call has answered, which does not end the turn.
        return reply._has_ended or reply.state not in ENDS_TURN

    def _may_resume(self) -> bool:
        return bool(self.invocation.options["retries"] and self.invocation.options["resume_timeout"])

    def _adopt_task_or_raise(self, error: A2AError) -> None:
        """Go on with the task that an error names, as that of a server which is stopping does."""
        task_id = task_named_by(error)
        if not task_id or not self._may_resume():
            raise error
        self.invocation.task_id = task_id
        self.invocation.is_under_way = True

    @contextlib.asynccontextmanager
    async def _adding_task_id_to_errors(self) -> AsyncIterator[None]:
        """With the id, the user can come back for the task."""
        try:
            yield
        except A2AError as error:
            if self.reply.task and isinstance(error.details, dict | None):
                error.details = {"taskId": self.reply.task.id, **(error.details or {})}
            raise

    def _old_question_has_no_timestamp(self) -> bool:
        """If so, the question that this call answers cannot be told from the same question asked again."""
        question = self.reply._old_question
        return question is not None and question.timestamp is None

    # Opening streams.

    async def _open_stream(self, operation: op.Operation, request: Any) -> OpenStream | None:
        """Return None if the agent cannot stream, or has taken the message and then cut the call short."""
        claims_streaming = self._router.card.capabilities.streaming
        self._watch_for_stalls()
        if claims_streaming is False:
            return None
        try:
            return await self._router.open_stream(operation, request, self.invocation)
        except (UnsupportedOperationError, MethodNotFoundError) as error:
            # Such a refusal comes before any work is done, so the message can be sent again.
            is_about_streaming = "stream" in error.message.lower() and "support" in error.message.lower()
            if claims_streaming and not is_about_streaming:
                raise
        except A2AError as error:
            self._adopt_task_or_raise(error)
        return None

    async def _open_subscription(self, task_id: str) -> OpenStream | None:
        # a2a-sdk 0.3 opens with whatever happens next, if anything does, and that cannot be placed in the task.
        timeout = _GRACE_SECONDS if self._router.interface.protocol_version == V03 else None
        try:
            async with asyncio.timeout(timeout):
                stream = await self._open_stream(op.SUBSCRIBE, SubscribeToTaskRequest(id=task_id))
        except TimeoutError:
            return None
        if stream and not isinstance(stream.first, Task) and self._router.interface.protocol_version == V03:
            await stream.rest.aclose()
            return None
        return stream

    async def _subscribe_again(self) -> OpenStream | None:
        """Return a subscription that is exact, or None if there is no such thing to be had."""
        invocation = self.invocation
        await invocation.sleep(_MIN_POLL_SECONDS, self._router.interface.url)
        self._watch_for_stalls()
        request = SubscribeToTaskRequest(id=invocation.task_id)
        try:
            stream = await self._router.open_stream(op.SUBSCRIBE, request, invocation)
        except A2AError as error:
            if is_transient(error):
                raise
            return None  # Most likely the task has ended.
        if invocation.has_exact_streams and isinstance(stream.first, Task):
            return stream
        await stream.rest.aclose()
        return None

    def _watch_for_stalls(self) -> None:
        self.invocation.has_missed_events = self._has_missed_events if self._may_resume() else None

    async def _has_missed_events(self) -> bool:
        check = Invocation(self.invocation.options | {"timeout": _CHECK_SECONDS, "retries": 0})
        request = GetTaskRequest(id=self.invocation.task_id, history_length=0)
        return self.reply._is_older_than(await self._router.call(op.GET, request, check))

    # Reading streams.

    async def _follow(self, stream: OpenStream | None) -> _Events:
        """Yield the events of the stream, if there is one, and go on by other means until there is an outcome."""
        while stream is not None or not self._has_outcome():
            if stream is None and self.invocation.has_exact_streams:
                stream = await self._subscribe_again()
            if stream is None:
                async for task in self._poll():
                    yield task
                return
            event: Event | None
            event, rest = stream
            stream = None
            try:
                async with contextlib.aclosing(rest):
                    while event is not None:
                        if isinstance(event, TaskArtifactUpdateEvent):
                            yield event
                            event = await anext(rest, None)
                        elif isinstance(event, Message) and self.reply.task is not None and not self.reply._has_ended:
                            # A message in mid-task is the answer only if the stream ends with it, so we look ahead.
                            self._progress_note = message = event
                            try:
                                event = await anext(rest, None)
                            except A2AError:
                                yield message
                                raise
                            if event is None:
                                self._progress_note = None
                            yield message
                        else:
                            yield self._with_streamed_output(event) if isinstance(event, Task) else event
                            event = await self._next_if_wanted(event, rest)
                self._check_end_of_stream()
            except A2AError as error:
                can_resume = is_transient(error) and self.invocation.task_id and self._may_resume()
                if self._is_answered_by_message or not can_resume:
                    raise

    def _check_end_of_stream(self) -> None:
        """Raise if a stream has ended too early, and the call may not go on without it."""
        if not self._has_outcome() and not self._may_resume() and self.reply.state not in ENDS_TURN:
            message = f"The stream ended before task {self.invocation.task_id} did"
            raise mark_from_client(TransportError(message, self.invocation.details()))

    def _with_streamed_output(self, task: Task) -> Task:
        """Some servers close a stream with a task that leaves out what they have streamed. This puts it back."""
        known = self.reply.task
        if task.artifacts or self.invocation.has_exact_streams or known is None:
            return task
        return replace(task, artifacts=known.artifacts)

    async def _next_if_wanted(self, last: Event, rest: EventStream) -> Event | None:
        """Return the stream's next event, or end the stream and return None if the outcome is there."""
        if not self._has_outcome():
            return await anext(rest, None)
        if isinstance(last, Message) and self.reply.task is None:
            # More messages may follow. One that names a task is a piece of a longer answer, as OxyGent streams it.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if last.task_id else _GRACE_SECONDS):
                    following = await anext(rest, None)
                    self._is_answered_by_message = following is None or isinstance(following, Message)
                    return following
        with contextlib.suppress(StopAsyncIteration):
            await rest.asend(True)
        return None

    # Polling.

    async def _poll(self) -> AsyncGenerator[Task, None]:
        """Yield the task whenever it has changed, until there is an outcome."""
        loop = asyncio.get_running_loop()
        began_at = loop.time()
        last = self.reply.task
        has_changed = True
        shortest_pause = 0.0
        while not self._has_outcome():
            await self._pause_before_poll(has_changed, shortest_pause)
            asked_at = loop.time()
            task = await self._get_task()
            # A large task is fetched less often, so that polling takes at most a third of the time.
            shortest_pause = min((loop.time() - asked_at) * 2, _MAX_POLL_SECONDS)
            has_changed = not equal_but_for_addresses(task, last) and not self.reply._is_newer_than(task)
            if self._old_question_has_no_timestamp() and loop.time() - began_at > _OLD_QUESTION_SECONDS:
                self.reply._old_question = None
                has_changed = True
            if has_changed:
                last = task
                yield task

    async def _pause_before_poll(self, has_changed: bool, shortest: float) -> None:
        """Wait briefly at first and after each change, and then longer and longer."""
        grown = 0.0 if has_changed else self._poll_pause * _POLL_GROWTH
        self._poll_pause = min(max(grown, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)
        pause = self.invocation.options.get("poll_interval") or max(self._poll_pause, shortest)
        await self.invocation.sleep(pause, self._router.interface.url)

    async def _get_task(self) -> Task:
        task: Task = await self._router.call(op.GET, GetTaskRequest(id=self.invocation.task_id), self.invocation)
        return task
