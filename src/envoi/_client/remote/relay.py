"""One turn of our task, done by a remote task whose output and statuses are copied into ours.

The remote task's id is saved as a `Link` as soon as it is known. After a crash, the rerun rejoins that task instead of
sending again. If the crash came before the id did, the rerun looks for its message among the remote's tasks, and else
sends it again under the same idempotency key. For that, the ids of the message and its context are derived from ours.
"""

import asyncio
import contextlib
import re
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator

from msgspec.structs import replace

from ..._agents.context import Context
from ..._agents.port import Link, TurnPort
from ..._engine.failures import error_in
from ..._engine.idempotency import RETRY_PREFIX
from ..._logs import logger
from ..._protocol.content import Artifact, Message, Part
from ..._protocol.conversion import as_message
from ..._protocol.drafts import is_draft, set_draft_mark
from ..._protocol.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    ExtensionSupportRequiredError,
    HTTPError,
    InvalidParamsError,
    TaskNotCancelableError,
)
from ..._protocol.files import equal_but_for_addresses
from ..._protocol.protojson import encode
from ..._protocol.tasks import ENDS_TURN, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus
from ..client import Client
from ..invocation import Invocation
from ..messages import OutgoingMessage, build_message
from ..options import SendOptions
from ..reply import Reply, Update
from .file_forwarding import FileForwarder

_Updates = AsyncGenerator[Update, None]

_CANCEL_SECONDS = 8.0
# What a gateway's caller can put right.
_CALLERS_FAULT = (InvalidParamsError, ContentTypeNotSupportedError, ExtensionSupportRequiredError)

_background_tasks: set[asyncio.Future[None]] = set()


class Relay:
    """Relays one turn. `key` names the remote agent. A gateway has no output of its own, and passes errors on."""

    def __init__(self, client: Client, key: str, ctx: Context, *, is_gateway: bool) -> None:
        self._client = client
        self._key = key
        self._ctx = ctx
        self._turn = ctx._turn
        self._is_gateway = is_gateway
        # The remote's artifacts get this prefix in our task, so that they cannot replace the handler's own.
        self._prefix = "" if is_gateway else f"{_derive_id(key)[:8]}-"
        # Our callers all look alike to the remote agent, so their contexts must not be able to meet there.
        self._context_id = _derive_id(ctx.caller.id, ctx.tenant, ctx.context_id)
        self._message_id = _derive_id(ctx.task_id, self._turn.number)
        self._last_note: Message | None = None
        self._files = FileForwarder(ctx, client, {})

    async def run(self, outgoing: OutgoingMessage) -> None:
        try:
            await self._run(outgoing)
        except _CALLERS_FAULT as error:
            link = self._turn.links.get(self._key)
            if link and link.turn < self._turn.number:  # The remote task still waits, for a better answer.
                self._turn.set_status(TaskState.INPUT_REQUIRED, as_message(error.message))
                return
            error._from_client = not self._is_gateway
            raise

    async def _run(self, outgoing: OutgoingMessage) -> None:
        turn = self._turn
        with _too_large_as_invalid_params():
            invocation, updates = await self._start(outgoing)
        update = await first_update(updates, self._client, lambda: has_ended_badly(turn))
        async with contextlib.aclosing(updates):
            if update.task is not None:
                turn.links[self._key] = Link(
                    task_id=update.task.id, turn=turn.number, exact=invocation.has_exact_streams
                )
                await turn.save_links()
            await self._copy_event(update)
            async for update in updates:
                await self._copy_event(update)
        self._end(update.reply)

    async def _start(self, outgoing: OutgoingMessage) -> tuple[Invocation, _Updates]:
        """Rejoin the remote task or send the message, and return the updates to come."""
        ctx = self._ctx
        client = self._client
        link = self._turn.links.get(self._key)
        options = SendOptions(metadata=ctx.metadata, extensions=ctx.extensions.requested)
        if task_id := await self._find_task_to_rejoin(link, outgoing.message):
            invocation = client._invocation(options, SendOptions)
            invocation.is_under_way = True
            follower = await client._follower(invocation, Reply(), ENDS_TURN)
            return invocation, follower.updates(follower.wait(task_id, live=bool(link and link.exact)))
        # Ids of our tasks mean nothing there, or somebody else's task.
        message = replace(
            outgoing.message, message_id=self._message_id, task_id="", context_id="", reference_task_ids=[]
        )
        await self._files.upload_ours(message)
        options["idempotency_key"] = RETRY_PREFIX + self._message_id
        if modes := ctx.configuration.accepted_output_modes:
            options["accepted_output_modes"] = modes
        task_id = link.task_id if link else ""
        context_id = "" if link else self._context_id
        outgoing = OutgoingMessage(build_message([message], task_id, context_id).message, outgoing.unread)
        follower, request = await client._prepare_send(outgoing, options, first_try=ctx.attempt == 1)
        return follower.invocation, follower.updates(follower.stream(request))

    async def _find_task_to_rejoin(self, link: Link | None, message: Message) -> str:
        """Return the remote task's id if there is nothing to send to it, and otherwise the empty string."""
        if link and (link.turn == self._turn.number or not message.parts):
            return link.task_id
        tasks = [await self._client.get_task(link.task_id)] if link else []
        if tasks and not tasks[0].status.state.is_interrupted:  # It has gone on by itself, as after a login.
            return tasks[0].id
        # An earlier attempt may have died after sending, and not every agent knows idempotency keys.
        if not link and self._ctx.attempt > 1:
            with contextlib.suppress(A2AError):
                tasks = [
                    task async for task in self._client.list_tasks(context_id=self._context_id, history_length=100)
                ]
        return task_with_message(tasks, self._message_id)

    async def _copy_event(self, update: Update) -> None:
        await self._files.copy_theirs(update.event)
        event = self._files.with_copies(update.event)
        turn = self._turn
        if isinstance(event, TaskArtifactUpdateEvent):
            if event.artifact.parts:
                artifact = self._with_our_id(event.artifact)
                draft = is_draft(event) or is_draft(artifact)  # 0.1 streams a task as updates of its artifacts.
                turn.add_artifact(artifact, append=event.append, last_chunk=event.last_chunk, draft=draft)
        elif not isinstance(event, Message):
            if isinstance(event, Task):
                self._copy_snapshot(event)
            note = _for_our_task(event.status.message)
            if event.status.state not in ENDS_TURN and note and not equal_but_for_addresses(note, self._last_note):
                turn.set_status(TaskState.WORKING, note)
                self._last_note = note
        await turn.pace()

    def _copy_snapshot(self, task: Task) -> None:
        """Bring our artifacts up to date with those of a whole remote task."""
        turn = self._turn
        ended = task.status.state in ENDS_TURN
        theirs = {each.artifact_id: each for each in map(self._with_our_id, task.artifacts) if each.parts}
        for artifact in list(turn.task.artifacts):
            # An artifact that the remote has rolled back is emptied here.
            if artifact.artifact_id.startswith(self._prefix) and artifact.artifact_id not in theirs:
                theirs[artifact.artifact_id] = Artifact(artifact_id=artifact.artifact_id, parts=[Part(text="")])
        for artifact in theirs.values():
            self._copy_artifact(artifact, ended=ended)

    def _copy_artifact(self, theirs: Artifact, *, ended: bool) -> None:
        """Append what is new in an artifact, or replace ours if the two disagree."""
        turn = self._turn
        is_open = is_draft(theirs)
        set_draft_mark(theirs, draft=False)  # Our own task marks it again.
        ours = turn.artifact(theirs.artifact_id)
        closes_draft = ours is not None and is_draft(ours) and not is_open
        last_chunk = closes_draft or (ended and not is_open)
        draft = is_open or closes_draft
        has_its_files = ours is not None and equal_but_for_addresses(_attachments(ours), _attachments(theirs))
        if ours is None or not has_its_files or not theirs.text.startswith(ours.text):
            turn.add_artifact(theirs, append=False, last_chunk=last_chunk, draft=draft)
        elif (new_text := theirs.text.removeprefix(ours.text)) or closes_draft:
            turn.add_artifact(
                replace(theirs, parts=[Part(text=new_text)]), append=True, last_chunk=last_chunk, draft=draft
            )

    def _end(self, reply: Reply) -> None:
        """End our turn as the remote one has ended."""
        message = _for_our_task(self._files.with_copies(reply.message)) if reply.message else None
        if not reply.state.is_interrupted:
            self._turn.links.pop(self._key, None)
        if reply.task is None and message and message.text != reply.text:  # The message has come in pieces.
            message.parts = [Part(text=reply.text), *_attachments(message)]
        if reply.state in ENDS_TURN and reply.task is not None:
            if self._is_gateway and (error := error_in(TaskStatus(state=reply.state, message=reply.message))):
                raise error
            self._turn.set_status(reply.state, message)
        elif message:
            self._turn.reply(message)
        else:
            self._turn.set_status(TaskState.COMPLETED, None)

    def _with_our_id(self, artifact: Artifact) -> Artifact:
        return replace(artifact, artifact_id=self._prefix + (artifact.artifact_id or "artifact"))


async def first_update(updates: _Updates, client: Client, is_unwanted: Callable[[], bool]) -> Update:
    """Return the first update of a send, which names the remote task.

    If we are cancelled before it comes, it is still awaited in the background, so that the task can be canceled too.
    """

    async def cancel_if_unwanted() -> None:
        with contextlib.suppress(A2AError, TimeoutError):
            async with contextlib.aclosing(updates), asyncio.timeout(_CANCEL_SECONDS):
                task = (await first).task
                if task and is_unwanted():
                    await cancel_quietly(client, task.id)

    first = asyncio.ensure_future(anext(updates))
    try:
        return await asyncio.shield(first)
    except asyncio.CancelledError:
        _in_background(cancel_if_unwanted())
        raise


@contextlib.contextmanager
def _too_large_as_invalid_params() -> Iterator[None]:
    """A file that the remote agent will not take is for our caller to put right. They are not shown its address."""
    try:
        yield
    except HTTPError as error:
        if error.status_code != 413:
            raise
        raise InvalidParamsError(re.sub(r"HTTP 413 from \S+ ", "", error.message)) from error


def task_with_message(tasks: list[Task], message_id: str) -> str:
    """Return the id of the task whose history has this message, or the empty string."""
    for task in tasks:
        if any(message.message_id == message_id for message in task.history):
            return task.id
    return ""


def has_ended_badly(turn: TurnPort) -> bool:
    """Whether our task was canceled or has failed. After any other interruption, a rerun rejoins the remote task."""
    return turn.cancelled or turn.task.status.state is TaskState.FAILED


async def cancel_quietly(client: Client, task_id: str) -> bool:
    """Cancel a remote task without raising, and return whether it has ended, one way or another."""
    try:
        with contextlib.suppress(TaskNotCancelableError):
            await client.cancel_task(task_id, timeout=_CANCEL_SECONDS)
    except A2AError as error:
        logger.warning("Canceling the remote task %r failed: %s", task_id, error)
        return False
    return True


def _for_our_task(message: Message | None) -> Message | None:
    """Return a remote message without the ids of remote tasks, or None if it has no content."""
    return replace(message, reference_task_ids=[]) if message and message.parts else None


def _attachments(holder: Artifact | Message) -> list[Part]:
    return [part for part in holder.parts if part.text is None]


def _derive_id(*names: str | int) -> str:
    """Return an id that is the same in every attempt and every process."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, encode(names).decode()))


def _in_background(work: Awaitable[None]) -> None:
    task = asyncio.ensure_future(work)
    _background_tasks.add(task)
    task.add_done_callback(_background_tasks.discard)
