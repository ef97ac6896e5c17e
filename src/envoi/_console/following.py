"""Keeping the page up to date with one task, until its turn ends.

Events only make the page lively. The task that the agent has stored is the truth, and it is fetched at the start,
whenever the events pause, and at the end. So output that a crash has rolled back, or a message that another client has
added, cannot stay wrong.

Events are not passed on one by one. A frame shows the task as it stands, and frames come less often when they take
longer to make, so a flood of chunks costs the page no more than a trickle.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncGenerator
from typing import Any

from msgspec.structs import replace

from .._client.reply import Reply, Update
from .._protocol.answers import message_text
from .._protocol.content import Message, Part
from .._protocol.errors import A2AError, UnsupportedOperationError
from .._protocol.machine import copy_task
from .._protocol.tasks import ENDS_TURN, Task, TaskState, TaskStatus, TaskStatusUpdateEvent, state_label
from .frames import Frames, version_of
from .session import Session, error_kind
from .traffic import routine
from .transcript import has_answer

_SHORTEST_PAUSE = 0.05
_PAUSE_PER_COST = 3
_QUIET_SECONDS = 3
_LONGEST_QUIET_SECONDS = 60
_MAX_STATUSES = 100  # No more than these are kept between two frames.


class Follower:
    """Follows one task for one call from the page."""

    def __init__(self, session: Session, *, is_envoi: bool) -> None:
        self._session = session
        self._frames = Frames(is_envoi=is_envoi)
        self._reply: Reply | None = None
        self._ends_with_a_message = False
        self._history: list[Message] = []  # This is as last fetched, since no event tells of a caller's message.
        self._statuses: deque[dict[str, Any]] = deque(maxlen=_MAX_STATUSES)
        self._has_changed = asyncio.Event()
        self._quiet_seconds = _QUIET_SECONDS

    async def follow(self, task: Task, known_version: str = "") -> None:
        """Show a task that was just fetched, unless the page has that version, and follow it if it is running."""
        if task.status.state in ENDS_TURN:
            if version_of(task) != known_version:
                await self._show_stored(task)
            return
        await self._show(task)
        # It has ended meanwhile, or the agent has no subscriptions. If it is still running, the page asks again.
        with contextlib.suppress(UnsupportedOperationError), routine(False):
            await self._relay(self._session.client.subscribe(task.id, until=ENDS_TURN))
        with routine():
            await self._show_stored(await self._session.get_task(task.id))

    async def follow_send(self, updates: AsyncGenerator[Update, None]) -> None:
        """Show what comes of a message. The page is told if the agent does not keep that, and then keeps it itself."""
        await self._relay(updates)
        streamed = self._streamed()
        stored = await self._stored_after(streamed) if streamed.id else None
        if stored is None:
            await self._show(streamed, isKept=False)
        else:
            await self._show_stored(stored)

    async def _stored_after(self, streamed: Task) -> Task | None:
        """The stored task after a stream. None if the agent keeps no tasks, or keeps them without its answer."""
        try:
            with routine():
                stored = await self._session.get_task(streamed.id)
        except A2AError as error:
            if error_kind(error) in ("unreachable", "credentials"):
                raise
            return None
        is_lost = streamed.status.state.is_terminal and not has_answer(stored) and has_answer(streamed)
        return None if is_lost else stored

    async def _relay(self, updates: AsyncGenerator[Update, None]) -> None:
        """Show frames until the updates end, or until the stored task shows that they should have."""
        reading = asyncio.ensure_future(self._read(updates))
        reading.add_done_callback(lambda _: self._has_changed.set())
        try:
            while not reading.done():
                try:
                    async with asyncio.timeout(self._quiet_seconds):
                        await self._has_changed.wait()
                except TimeoutError:
                    if await self._has_ended_silently():
                        return
                    continue
                self._has_changed.clear()
                began = time.monotonic()
                if self._reply is not None and self._reply.task is not None:
                    await self._show(_before_its_question(self._streamed()))
                elif self._reply is not None:
                    await self._show(self._streamed(), isKept=False)
                pause = max(_SHORTEST_PAUSE, _PAUSE_PER_COST * (time.monotonic() - began))
                await asyncio.wait([reading], timeout=pause)
            reading.result()
        finally:
            reading.cancel()
            await asyncio.wait([reading])

    async def _read(self, updates: AsyncGenerator[Update, None]) -> None:
        async with contextlib.aclosing(updates):
            async for update in updates:
                self._reply = update.reply
                event = update.event
                self._ends_with_a_message = isinstance(event, Message)
                if isinstance(event, TaskStatusUpdateEvent):
                    note = event.status.message.text if event.status.message else ""
                    state = state_label(event.status.state)
                    self._statuses.append({"state": state, "time": event.status.timestamp, "note": note})
                self._has_changed.set()

    async def _has_ended_silently(self) -> bool:
        """Whether the stored task has ended its turn although no event has said so. It also refreshes the history."""
        reply = self._reply
        if reply is None or (live := reply.task) is None:
            return False
        try:
            with routine():
                stored = await self._session.get_task(live.id)
        except A2AError:
            # The stream may well be sound, and the page has its own check on the agent. It may have had too many.
            self._quiet_seconds = min(2 * self._quiet_seconds, _LONGEST_QUIET_SECONDS)
            return False
        if len(stored.history) > max(len(live.history), len(self._history)):
            self._history = stored.history
            self._has_changed.set()
        # Some servers go on showing the last question for a while after it was answered.
        return (
            stored.status.state in ENDS_TURN and stored.status != reply._old_question and not self._has_changed.is_set()
        )

    def _streamed(self) -> Task:
        """A copy of the task as its events have made it. A bare message stands in a task without an id."""
        reply = self._reply
        assert reply is not None
        if reply.task is None:
            assert reply.message is not None
            status = TaskStatus(state=TaskState.COMPLETED, message=_with_text(reply.message, reply.text))
            return Task(id="", context_id=reply.message.context_id, status=status)
        task = copy_task(reply.task)
        if len(self._history) > len(task.history):
            task.history = self._history
        if reply.message is not None and task.status.message is None:
            state = TaskState.COMPLETED if self._ends_with_a_message else task.status.state
            task.status = replace(task.status, state=state, message=reply.message)
        return task

    async def _show_stored(self, task: Task) -> None:
        await self._show(task, version=version_of(task))

    async def _show(self, task: Task, **more: object) -> None:
        statuses = list(self._statuses)
        self._statuses.clear()
        # It is made in a thread, since the console may share its event loop with the agent.
        frame = await asyncio.to_thread(self._frames.next, task)
        await self._session.emit({"task": {**frame, "statuses": statuses, **more}})


def _before_its_question(streamed: Task) -> Task:
    """The task as it was while it still ran, since the page is only ever asked a question by the stored task.

    An answer names its question by the task's history, and servers differ on what they put there. So the events could
    give a question another name than the stored task does, and the answer to it would be refused.
    """
    status = streamed.status
    if not status.state.is_interrupted:
        return streamed
    history = [message for message in streamed.history if message is not status.message]
    return replace(streamed, status=replace(status, state=TaskState.WORKING, message=None), history=history)


def _with_text(message: Message, text: str) -> Message:
    """The message with the reply's whole text, since some servers stream that as a message for each piece."""
    if message_text(message) == text:
        return message
    return replace(message, parts=[Part(text=text), *(part for part in message.parts if part.text is None)])
