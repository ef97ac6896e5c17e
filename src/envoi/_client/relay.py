"""One turn of ours, done by a remote task."""

import asyncio
import contextlib
import re
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator

from msgspec.structs import replace

from .._agents.context import Context
from .._agents.port import Link, TurnPort
from .._engine.failures import error_in
from .._engine.idempotency import RETRY_PREFIX
from .._logs import logger
from .._protocol.content import Artifact, Message, Part
from .._protocol.conversion import as_message
from .._protocol.drafts import is_draft, mark
from .._protocol.errors import (
    A2AError,
    ContentTypeNotSupportedError,
    ExtensionSupportRequiredError,
    HTTPError,
    InvalidParamsError,
    TaskNotCancelableError,
)
from .._protocol.files import is_same
from .._protocol.protojson import encode
from .._protocol.tasks import ENDS_TURN, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus
from .attempt import Attempt
from .client import Client
from .content import Draft, draft_of
from .forwarding import Forwarder
from .options import SendOptions
from .reply import Reply, Update

_Updates = AsyncGenerator[Update, None]

_CANCEL_SECONDS = 8.0
# What a gateway's caller can put right.
_CALLERS_FAULT = (InvalidParamsError, ContentTypeNotSupportedError, ExtensionSupportRequiredError)

_chores: set[asyncio.Future[None]] = set()


class Relay:
    """`served` is for a gateway, which has no output of its own and passes errors on."""

    def __init__(self, client: Client, key: str, ctx: Context, *, served: bool) -> None:
        self._client = client
        self._key = key
        self._ctx = ctx
        self._turn = ctx._turn
        self._served = served
        self._prefix = "" if served else f"{_derived(key)[:8]}-"
        # Our callers all look alike to the remote agent, so their contexts must not be able to meet there.
        self._context_id = _derived(ctx.caller.id, ctx.tenant, ctx.context_id)
        self._message_id = _derived(ctx.task_id, self._turn.number)
        self._progress: Message | None = None
        self._files = Forwarder(ctx, client, {})

    async def run(self, draft: Draft) -> None:
        try:
            await self._run(draft)
        except _CALLERS_FAULT as error:
            link = self._turn.links.get(self._key)
            if link and link.turn < self._turn.number:  # the remote task still waits, for a better answer
                self._turn.set_status(TaskState.INPUT_REQUIRED, as_message(error.message))
                return
            error._from_client = not self._served
            raise

    async def _run(self, draft: Draft) -> None:
        turn = self._turn
        with _blaming_the_size():
            attempt, updates = await self._start(draft)
        update = await first_of(updates, self._client, lambda: has_ended_badly(turn))
        async with contextlib.aclosing(updates):
            if update.task is not None:
                turn.links[self._key] = Link(task_id=update.task.id, turn=turn.number, exact=attempt.exact)
                await turn.save_links()
            await self._pass_on(update)
            async for update in updates:
                await self._pass_on(update)
        self._end(update.reply)

    async def _start(self, draft: Draft) -> tuple[Attempt, _Updates]:
        ctx, client, link = self._ctx, self._client, self._turn.links.get(self._key)
        options = SendOptions(metadata=ctx.metadata, extensions=ctx.extensions.requested)
        if task_id := await self._to_rejoin(link, draft.message):
            attempt = client._attempt(options, SendOptions)
            attempt.under_way = True
            following = await client._following(attempt, Reply(), ENDS_TURN)
            return attempt, following.updates(following.awaited(task_id, live=bool(link and link.exact)))
        # Ids of our tasks mean nothing there, or somebody else's task.
        message = replace(draft.message, message_id=self._message_id, task_id="", context_id="", reference_task_ids=[])
        await self._files.pass_on(message)
        options["idempotency_key"] = RETRY_PREFIX + self._message_id
        if modes := ctx.configuration.accepted_output_modes:
            options["accepted_output_modes"] = modes
        ids = (link.task_id, "") if link else ("", self._context_id)
        draft = Draft(draft_of([message], *ids).message, draft.unread)
        following, request = await client._prepare(draft, options, first_try=ctx.attempt == 1)
        return following.attempt, following.updates(following.streamed(request))

    async def _to_rejoin(self, link: Link | None, message: Message) -> str:
        """The remote task's id, if there is nothing to send to it."""
        if link and (link.turn == self._turn.number or not message.parts):
            return link.task_id
        tasks = [await self._client.get_task(link.task_id)] if link else []
        if tasks and not tasks[0].status.state.is_interrupted:  # it went on by itself, as after a login
            return tasks[0].id
        # An earlier attempt may have died after sending, and not every agent knows idempotency keys.
        if not link and self._ctx.attempt > 1:
            with contextlib.suppress(A2AError):
                tasks = [
                    task async for task in self._client.list_tasks(context_id=self._context_id, history_length=100)
                ]
        return next((task.id for task in tasks for each in task.history if each.message_id == self._message_id), "")

    async def _pass_on(self, update: Update) -> None:
        await self._files.take_over(update.event)
        event, turn = self._files.with_copies(update.event), self._turn
        if isinstance(event, TaskArtifactUpdateEvent):
            if event.artifact.parts:
                artifact = self._ours(event.artifact)
                draft = is_draft(event) or is_draft(artifact)  # 0.1 streams a task as updates of its artifacts
                turn.add_artifact(artifact, append=event.append, last_chunk=event.last_chunk, draft=draft)
        elif not isinstance(event, Message):
            if isinstance(event, Task):
                self._catch_up(event)
            note = _spoken(event.status.message)
            if event.status.state not in ENDS_TURN and note and not is_same(note, self._progress):
                turn.set_status(TaskState.WORKING, note)
                self._progress = note
        await turn.pace()

    def _catch_up(self, task: Task) -> None:
        turn, ended = self._turn, task.status.state in ENDS_TURN
        theirs = {each.artifact_id: each for each in map(self._ours, task.artifacts) if each.parts}
        for artifact in list(turn.task.artifacts):
            if artifact.artifact_id.startswith(self._prefix) and artifact.artifact_id not in theirs:  # rolled back
                theirs[artifact.artifact_id] = Artifact(artifact_id=artifact.artifact_id, parts=[Part(text="")])
        for artifact in theirs.values():
            self._catch_up_with(artifact, ended=ended)

    def _catch_up_with(self, theirs: Artifact, *, ended: bool) -> None:
        turn, is_open = self._turn, is_draft(theirs)
        mark(theirs, draft=False)  # our own task marks it again
        ours = turn.artifact(theirs.artifact_id)
        closes_draft = ours is not None and is_draft(ours) and not is_open
        last_chunk, draft = closes_draft or (ended and not is_open), is_open or closes_draft
        has_its_files = ours is not None and is_same(_attachments(ours), _attachments(theirs))
        if ours is None or not has_its_files or not theirs.text.startswith(ours.text):
            turn.add_artifact(theirs, append=False, last_chunk=last_chunk, draft=draft)
        elif (news := theirs.text.removeprefix(ours.text)) or closes_draft:
            turn.add_artifact(replace(theirs, parts=[Part(text=news)]), append=True, last_chunk=last_chunk, draft=draft)

    def _end(self, reply: Reply) -> None:
        message = _spoken(reply.message and self._files.with_copies(reply.message))
        if not reply.state.is_interrupted:
            self._turn.links.pop(self._key, None)
        if reply.task is None and message and message.text != reply.text:  # it came in pieces
            message.parts = [Part(text=reply.text), *_attachments(message)]
        if reply.state in ENDS_TURN and reply.task is not None:
            if self._served and (error := error_in(TaskStatus(state=reply.state, message=reply.message))):
                raise error
            self._turn.set_status(reply.state, message)
        elif message:
            self._turn.reply(message)
        else:
            self._turn.set_status(TaskState.COMPLETED, None)

    def _ours(self, artifact: Artifact) -> Artifact:
        return replace(artifact, artifact_id=self._prefix + (artifact.artifact_id or "artifact"))


async def first_of(updates: _Updates, client: Client, is_unwanted: Callable[[], bool]) -> Update:
    """The update that names the remote task. If we are interrupted before it comes, that task is still seen to."""

    async def abandon() -> None:
        with contextlib.suppress(A2AError, TimeoutError):
            async with contextlib.aclosing(updates), asyncio.timeout(_CANCEL_SECONDS):
                task = (await opening).task
                if task and is_unwanted():
                    await cancel_quietly(client, task.id)

    opening = asyncio.ensure_future(anext(updates))
    try:
        return await asyncio.shield(opening)
    except asyncio.CancelledError:
        _in_background(abandon())
        raise


@contextlib.contextmanager
def _blaming_the_size() -> Iterator[None]:
    """A file that the remote agent will not take is for our caller to put right. That agent's address is not theirs."""
    try:
        yield
    except HTTPError as error:
        if error.status_code != 413:
            raise
        raise InvalidParamsError(re.sub(r"HTTP 413 from \S+ ", "", error.message)) from error


def has_ended_badly(turn: TurnPort) -> bool:
    """Whether our task was canceled or has failed. After any other interruption, a rerun rejoins the remote task."""
    return turn.cancelled or turn.task.status.state is TaskState.FAILED


async def cancel_quietly(client: Client, task_id: str) -> bool:
    """Whether the task has ended, one way or another."""
    try:
        with contextlib.suppress(TaskNotCancelableError):
            await client.cancel_task(task_id, timeout=_CANCEL_SECONDS)
    except A2AError as error:
        logger.warning("Canceling the remote task %r failed: %s", task_id, error)
        return False
    return True


def _spoken(message: Message | None) -> Message | None:
    return replace(message, reference_task_ids=[]) if message and message.parts else None


def _attachments(holder: Artifact | Message) -> list[Part]:
    return [part for part in holder.parts if part.text is None]


def _derived(*names: str | int) -> str:
    """The same in every attempt and every process."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, encode(names).decode()))


def _in_background(chore: Awaitable[None]) -> None:
    _chores.add(task := asyncio.ensure_future(chore))
    task.add_done_callback(_chores.discard)
