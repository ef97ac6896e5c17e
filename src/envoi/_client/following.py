"""Following a task to its outcome: by stream where that works, across cuts, and otherwise by polling."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Sequence
from typing import Any

from msgspec.structs import replace

from .._protocol import requests as r
from .._protocol.content import Message
from .._protocol.errors import (
    A2AError,
    InvalidResponseError,
    MethodNotFoundError,
    TransportError,
    UnsupportedOperationError,
    task_named_by,
)
from .._protocol.files import is_same
from .._protocol.tasks import ENDS_TURN, Event, Task, TaskArtifactUpdateEvent, TaskState
from .._wire import operations as op
from .._wire.versions import V03
from .attempt import Attempt
from .reply import Reply, Update
from .retrying import is_passing
from .routing import Router, Stream

Listener = Callable[[Update], Any]
_Events = AsyncGenerator[Event, None]

_QUICKEST_POLL, _SLOWEST_POLL = 0.05, 2.0
# How long to wait for what a server may never send: the end of a stream after a bare message, the task at the
# start of a 0.3 subscription, a change in a status that has no timestamp.
_GRACE_SECONDS = 1.0
_STALE_SECONDS = 5.0
_ASKING_SECONDS = 20.0  # for the task, while its stream is silent


class Following:
    """One call's way to its outcome. Each source of events below ends once `reply`, which takes them, has one."""

    def __init__(
        self,
        router: Router,
        attempt: Attempt,
        reply: Reply,
        until: Collection[TaskState],
        listeners: Sequence[Listener],
    ) -> None:
        self._router = router
        self.attempt = attempt
        self._reply = reply
        self.until = frozenset(until)
        self._listeners = listeners
        self._answered = False  # by a bare message
        self._note: Message | None = None  # the last message that came in mid-task, and so is not the answer
        self._pause = 0.0

    async def updates(self, events: _Events) -> AsyncGenerator[Update, None]:
        reply, attempt = self._reply, self.attempt
        async with contextlib.aclosing(events), self._naming_the_task():
            async for event in events:
                is_note = event is self._note if isinstance(event, Message) else not attempt.is_envoi
                update = reply._take(event, is_note=is_note)
                if isinstance(event, Message):
                    self._answered = not is_note
                elif not attempt.under_way or not attempt.task_id:
                    attempt.task_id, attempt.under_way = reply.task.id if reply.task else "", True
                for listener in self._listeners:
                    if inspect.isawaitable(pending := listener(update)):
                        await pending
                if reply._ended and reply.task is not None and self._is_over():
                    await anext(events, None)  # lets a stream end in peace, in case the caller stops here
                yield update

    async def outcome(self, events: _Events) -> Reply:
        async for _ in self.updates(events):
            pass
        return self._reply

    async def sent(self, request: r.SendMessageRequest, *, wait: bool) -> _Events:
        try:
            response: r.SendMessageResponse = await self._router.call(op.SEND, request, self.attempt)
        except A2AError as error:
            self._take_over(error)
            yield await self._get()
        else:
            if (answer := response.task or response.message) is None:
                raise self._own(InvalidResponseError("The answer to SendMessage has neither a task nor a message"))
            stale = self._reply._stale
            if stale and stale.timestamp is None and wait:  # the server has waited, so this is a new question
                self._reply._stale = None
            yield answer
        if wait and not self._is_over():
            async for task in self._polled():
                yield task

    async def streamed(self, request: r.SendMessageRequest) -> _Events:
        stream = await self._open(op.STREAM, request)
        if stream is None and not self.attempt.under_way:
            assert request.configuration is not None
            request.configuration.return_immediately = True
            async for event in self.sent(request, wait=False):
                yield event
        async with contextlib.aclosing(self._onward(stream)) as events:
            async for event in events:
                yield event

    async def subscribed(self, task_id: str) -> _Events:
        self.attempt.task_id, stream = task_id, None
        # a2a-sdk 0.3 opens with whatever happens next, if anything does, and that cannot be placed in the task.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS if self._router.interface.protocol_version == V03 else None):
                stream = await self._open(op.SUBSCRIBE, r.SubscribeToTaskRequest(id=task_id))
        if stream and not isinstance(stream[0], Task) and self._router.interface.protocol_version == V03:
            await stream[1].aclose()
            stream = None
        if stream is None:
            yield await self._get()
        async with contextlib.aclosing(self._onward(stream)) as events:
            async for event in events:
                yield event

    async def awaited(self, task_id: str, *, live: bool = False) -> _Events:
        """`live` says that the agent's streams were found to be exact, so that one can be used."""
        self.attempt.task_id, self.attempt.exact = task_id, live
        yield await self._get()
        async with contextlib.aclosing(self._onward(None)) as events:
            async for event in events:
                yield event

    @contextlib.asynccontextmanager
    async def _naming_the_task(self) -> AsyncIterator[None]:
        """So that the caller can come back for it."""
        try:
            yield
        except A2AError as error:
            if self._reply.task and isinstance(error.details, dict | None):
                error.details = {"taskId": self._reply.task.id, **(error.details or {})}
            raise

    def _is_over(self) -> bool:
        reply = self._reply
        if self._answered or reply.task is None:
            return self._answered
        return reply.state in self.until and (reply._ended or reply.state not in ENDS_TURN)

    async def _open(self, operation: op.Operation, request: Any) -> Stream | None:
        """None if the agent cannot stream, or has taken the message and then cut the call short."""
        streams = self._router.card.capabilities.streaming
        self._watch_for_silence()
        try:
            return None if streams is False else await self._router.open(operation, request, self.attempt)
        except (UnsupportedOperationError, MethodNotFoundError) as error:
            # Such a refusal comes before any work is done.
            if streams and not ("stream" in error.message.lower() and "support" in error.message.lower()):
                raise
        except A2AError as error:
            self._take_over(error)
        return None

    def _watch_for_silence(self) -> None:
        self.attempt.has_moved_on = self._has_moved_on if self._may_resume() else None

    async def _has_moved_on(self) -> bool:
        aside = Attempt(self.attempt.options | {"timeout": _ASKING_SECONDS, "retries": 0})
        request = r.GetTaskRequest(id=self.attempt.task_id, history_length=0)
        return self._reply._has_missed_some_of(await self._router.call(op.GET, request, aside))

    def _take_over(self, error: A2AError) -> None:
        if not (task_named_by(error) and self._may_resume()):
            raise error
        self.attempt.task_id, self.attempt.under_way = task_named_by(error), True

    def _may_resume(self) -> bool:
        return bool(self.attempt.options["retries"] and self.attempt.options["resume_timeout"])

    async def _onward(self, stream: Stream | None) -> _Events:
        attempt = self.attempt
        while stream is not None or not self._is_over():
            if stream is None:
                stream = await self._subscribe_again() if attempt.exact else None
            if stream is None:
                async for task in self._polled():
                    yield task
                return
            event: Event | None
            (event, rest), stream = stream, None
            try:
                async with contextlib.aclosing(rest):
                    while event is not None:
                        if isinstance(event, Message) and self._reply.task is not None and not self._reply._ended:
                            # It is the answer only if the stream ends with it.
                            try:
                                following = await anext(rest, None)
                            except A2AError:
                                self._note = event
                                yield event
                                raise
                            self._note = None if following is None else event
                            yield event
                            event = following
                            continue
                        yield self._with_output(event) if isinstance(event, Task) else event
                        if isinstance(event, TaskArtifactUpdateEvent):
                            event = await anext(rest, None)
                        else:
                            event = await self._next_if_wanted(event, rest)
                if not self._is_over() and not self._may_resume() and self._reply.state not in ENDS_TURN:
                    message = f"The stream ended before task {attempt.task_id} did"
                    raise self._own(TransportError(message, attempt.details()))
            except A2AError as error:
                if self._answered or not (is_passing(error) and attempt.task_id and self._may_resume()):
                    raise

    def _with_output(self, task: Task) -> Task:
        """Some servers close a stream with a task that leaves out what they have streamed."""
        known = self._reply.task
        return task if task.artifacts or self.attempt.exact or not known else replace(task, artifacts=known.artifacts)

    async def _next_if_wanted(self, last: Event, rest: AsyncGenerator[Event, bool]) -> Event | None:
        if not self._is_over():
            return await anext(rest, None)
        if isinstance(last, Message) and self._reply.task is None:
            # One that names a task is a piece of a longer answer, as OxyGent streams it.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if last.task_id else _GRACE_SECONDS):
                    following = await anext(rest, None)
                    self._answered = following is None or isinstance(following, Message)
                    return following
        with contextlib.suppress(StopAsyncIteration):
            await rest.asend(True)
        return None

    async def _subscribe_again(self) -> Stream | None:
        """Only an exact subscription will do: a2a-sdk's may open with a task that holds the events which follow."""
        attempt = self.attempt
        await attempt.sleep(_QUICKEST_POLL, self._router.interface.url)
        self._watch_for_silence()
        try:
            first, rest = await self._router.open(op.SUBSCRIBE, r.SubscribeToTaskRequest(id=attempt.task_id), attempt)
        except A2AError as error:
            if is_passing(error):
                raise
            return None  # it has ended, most likely
        if attempt.exact and isinstance(first, Task):
            return first, rest
        await rest.aclose()
        return None

    async def _polled(self) -> AsyncGenerator[Task, None]:
        loop, reply = asyncio.get_running_loop(), self._reply
        began, cost, last, changed = loop.time(), 0.0, reply.task, True
        while not self._is_over():
            await self._wait(changed=changed, at_least=cost)
            asked = loop.time()
            task = await self._get()
            cost = min((loop.time() - asked) * 2, _SLOWEST_POLL)  # a large task is fetched less often
            changed = not is_same(task, last) and not reply._is_behind(task)
            if reply._stale and reply._stale.timestamp is None and loop.time() - began > _STALE_SECONDS:
                reply._stale, changed = None, True
            if changed:
                last = task
                yield task

    async def _wait(self, *, changed: bool, at_least: float = 0.0) -> None:
        """Briefly at first and after each change, then longer and longer."""
        self._pause = _QUICKEST_POLL if changed else min(max(self._pause * 1.5, _QUICKEST_POLL), _SLOWEST_POLL)
        pause = self.attempt.options.get("poll_interval") or max(self._pause, at_least)
        await self.attempt.sleep(pause, self._router.interface.url)

    async def _get(self) -> Task:
        task: Task = await self._router.call(op.GET, r.GetTaskRequest(id=self.attempt.task_id), self.attempt)
        return task

    def _own(self, error: A2AError) -> A2AError:
        error._from_client = True
        return error
