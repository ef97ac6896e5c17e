"""`ctx.call`: a child task that is made once, followed across pauses, and canceled with its parent.

The id of the message is recorded before it is sent, and the id of the child's task as soon as that is known. A replay
that has only the first looks for the task by it, and else sends the same message with the same idempotency key.

A child is followed live for a short while. After that the parent pauses, and looks again at growing intervals.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any, cast

import msgspec

from ..._agents.agent import Agent
from ..._agents.context import Context
from ..._agents.port import ClientHooks, Link
from ..._engine.attempt import Attempt
from ..._engine.branches import NoDurableCalls
from ..._engine.durable import digests
from ..._engine.durable.dispatch import Call, Wait
from ..._engine.durable.records import ChildOutcome, ChildProgress, Failure
from ..._engine.durable.run import Outcome, Run
from ..._logs import logger
from ..._protocol.errors import A2AError
from ..._protocol.ids_and_times import new_id
from ..._protocol.protojson import encode
from ..._protocol.skills import skill_named_in
from ..._protocol.tasks import ENDS_TURN, TERMINAL
from ..._server.server import Server
from ..._stores.records import NEVER
from .. import interceptors
from ..client import Client
from ..messages import OutgoingMessage, Sendable, build_message
from ..options import ChildOptions, FollowOptions, SendOptions, merge_options, only_call_options
from ..reply import Reply, Update
from ..retries import is_transient
from .agent import RemoteAgent, remotes_named
from .caller_credentials import on_behalf_of
from .file_forwarding import FileForwarder
from .relay import cancel_quietly, first_update, task_with_message

# How long a child is followed live. Some other servers stop a task whose stream is closed, or cannot be asked for it.
_LIVE_SECONDS = 1.0
_FOREIGN_LIVE_SECONDS = 60.0
# The pause between two looks is this share of the child's age, within these bounds.
_POLL_SHARE = 0.1
_MIN_POLL_MICROSECONDS = 250_000
_MAX_POLL_MICROSECONDS = 30_000_000


def call(
    ctx: Context, remote: Agent, content: Sequence[Sendable], name: str | None, options: ChildOptions
) -> Coroutine[Any, Any, Reply]:
    """See `Context.call`."""
    if not isinstance(remote, Agent):
        raise TypeError(f"ctx.call() takes an Agent, not {type(remote).__name__}. For a URL, pass RemoteAgent(url).")
    agent = remote._key if isinstance(remote, RemoteAgent) else remote.card.name
    outgoing = build_message(content, options.get("task_id", ""), options.get("context_id", ""), options.get("skill"))
    given: Any = {key: value for key, value in options.items() if key not in ("task_id", "context_id", "timeout")}
    merge_options({}, given, SendOptions)  # A wrong option is refused before anything is recorded.
    run = cast(Attempt, ctx._turn).run_for("call", name or agent)
    child = _Child(ctx, run, remote, agent, outgoing, given, options.get("timeout"))
    skill = skill_named_in(outgoing.message)
    arguments: list[object] = [
        agent if skill is None else [agent, skill],
        outgoing.message.task_id,
        *outgoing.message.parts,
    ]
    arguments += [source.size for source in outgoing.unread.values()]
    opened = run.open("call", name or agent, digests.of_values(arguments))

    async def perform() -> Reply:
        try:
            outcome = msgspec.json.decode(await run.perform(opened, child.follow), type=ChildOutcome)
        except asyncio.CancelledError:
            child.give_up(opened)
            raise
        return Reply._from_record(outcome.before, outcome.task, outcome.message, outcome.text)

    return perform()


class _Child:
    """One call that has no outcome yet."""

    _call: Call
    _progress: ChildProgress

    def __init__(
        self,
        ctx: Context,
        run: Run,
        remote: Agent,
        agent: str,
        outgoing: OutgoingMessage,
        options: SendOptions,
        timeout: float | None,
    ) -> None:
        self._ctx = ctx
        self._run = run
        self._remote = remote
        self._agent = agent
        self._message, self._unread = outgoing
        self._options = options
        self._timeout = timeout
        self._links = run.attempt.links
        self._is_given_up = False  # It has timed out, or the handler has cancelled it.
        self._is_polled = isinstance(remote, RemoteAgent) or run.attempt.services.settings.polls_children

    async def follow(self, call: Call) -> Outcome:
        """Make the child or rejoin it, and return its outcome once its turn has ended."""
        run = self._run
        self._call = call
        progress = self._progress = self._first_or_recorded_progress()
        while True:
            try:
                with NoDurableCalls(call.record.label):  # The client's tasks are no branches of the handler.
                    async with self._client() as client:
                        if outcome := await self._check_child(client):
                            return outcome
            except Exception as error:  # A function that gives credentials may raise anything.
                return Failure.of(error, call.record.label)
            pause = min(max(_MIN_POLL_MICROSECONDS, (run.now() - progress.began) * _POLL_SHARE), _MAX_POLL_MICROSECONDS)
            poll_at = run.now() + int(pause) if self._is_polled else NEVER
            await run.wait(call, Wait(deadline=progress.deadline, poll_at=poll_at))

    def give_up(self, call: Call) -> None:
        """If the handler has cancelled the call and goes on, the child is canceled now, and not only at the end."""
        if self._run.is_over or not call.record.progress:
            return
        self._is_given_up = True
        key = msgspec.json.decode(call.record.progress, type=ChildProgress).message_id

        async def cancel(link: Link) -> None:
            # If this fails, the link stays, for another try when the parent ends.
            with NoDurableCalls(call.record.label), contextlib.suppress(Exception):
                if await _cancel(self._ctx, key, link):
                    self._links.pop(key, None)

        if key in self._links:
            self._run.attempt.services.supervisor.spawn(cancel(self._links[key]))

    def _first_or_recorded_progress(self) -> ChildProgress:
        if self._call.record.progress:
            return msgspec.json.decode(self._call.record.progress, type=ChildProgress)
        run = self._run
        message = self._message
        # Each child has a context of its own, or those of one `gather` would queue behind or interrupt each other.
        context_id = message.context_id or ("" if message.task_id else new_id())
        deadline = run.deadline_in(self._timeout)
        return ChildProgress(
            agent=self._agent, message_id=new_id(), context_id=context_id, began=run.now(), deadline=deadline
        )

    async def _check_child(self, client: Client) -> Outcome | None:
        """Send the message or read the child's task. Return None if there is no outcome yet."""
        progress = self._progress
        if self._call.record.progress and not progress.task_id:  # An earlier attempt may have sent the message.
            self._record_task_id(
                await _find_task(client, progress.message_id, progress.context_id, self._message.task_id)
            )
        try:
            reply = await self._read(client) if progress.task_id else await self._send(client)
        except A2AError as error:
            if isinstance(self._remote, RemoteAgent) or not is_transient(error):
                raise
            reply = None  # An agent that is served here shares our store, and a handler sits out its outages.
        if reply is not None and (reply.task is None or reply._has_ended):
            if reply.task is None or reply.state in TERMINAL:
                self._unlink()
            outcome = await self._outcome_of(reply, client)
            self._run.check_room(self._call, len(outcome))
            return outcome
        if not self._is_given_up and (progress.deadline is None or self._run.now() < progress.deadline):
            return None
        if progress.task_id and await cancel_quietly(client, progress.task_id):
            self._unlink()
        return Failure("timeout", f"{self._call.record.label} had no reply in time")

    async def _outcome_of(self, reply: Reply, client: Client) -> bytes:
        """Encode the reply, with copies of a remote child's files, whose addresses may expire before this task ends."""
        files = FileForwarder(self._ctx, client, self._options)
        for output in filter(None, [reply.task, reply.message]):
            await files.copy_theirs(output)
        return encode(files.with_copies(ChildOutcome(reply._before, reply.task, reply.message, reply.text)))

    async def _send(self, client: Client) -> Reply | None:
        progress = self._progress
        attempt = self._run.attempt
        message = self._message
        message.message_id = progress.message_id
        options = SendOptions(timeout=None, idempotency_key=progress.message_id) | self._options
        reply = None
        limit = asyncio.timeout(self._seconds_left())
        try:
            async with limit:
                outgoing = OutgoingMessage(build_message([message], "", progress.context_id).message, self._unread)
                if isinstance(self._remote, RemoteAgent):
                    await FileForwarder(self._ctx, client, self._options).upload_ours(outgoing.message)
                follower, request = await client._prepare_send(outgoing, options, first_try=True)
                progress.before = follower.reply._before
                progress.stale = follower.reply._old_question
                self._save_progress()
                await attempt.commit()
                updates = follower.updates(follower.stream(request))
                reply = (await first_update(updates, client, self._is_unwanted)).reply
                live_seconds = _LIVE_SECONDS if follower.invocation.is_envoi else _FOREIGN_LIVE_SECONDS
                await self._follow_live(reply, updates, live_seconds if self._is_polled else 0)
        except TimeoutError:
            if not limit.expired():
                raise
            self._is_given_up = True
        return reply

    async def _follow_live(self, reply: Reply, updates: AsyncGenerator[Update, None], seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with contextlib.aclosing(updates), asyncio.timeout(None) as limit:
                if reply.task is not None:  # Without a task there is nothing to come back for.
                    self._record_task_id(reply.task.id)
                    limit.reschedule(asyncio.get_running_loop().time() + seconds)
                async for _ in updates:
                    pass

    async def _read(self, client: Client) -> Reply:
        progress = self._progress
        invocation = client._invocation({**only_call_options(self._options), "timeout": None}, FollowOptions)
        invocation.is_under_way = True  # The agent is then waited for, for `resume_timeout`.
        follower = await client._follower(invocation, Reply(progress.before, progress.stale), ENDS_TURN)
        async with contextlib.aclosing(follower.updates(follower.wait(progress.task_id))) as updates:
            return (await anext(updates)).reply

    def _record_task_id(self, task_id: str) -> None:
        if task_id:
            self._progress.task_id = task_id
            self._save_progress()

    def _save_progress(self) -> None:
        progress = self._progress
        self._links[progress.message_id] = Link(
            task_id=progress.task_id or self._message.task_id,
            turn=self._run.attempt.number,
            agent=self._agent,
            is_local=not isinstance(self._remote, RemoteAgent),
            context_id=progress.context_id,
        )
        self._run.note(self._call, progress)

    def _unlink(self) -> None:
        """Forget the child, which has ended. If it has asked questions, it has a link from each call."""
        own = self._links.pop(self._progress.message_id, None)
        if own is not None and self._message.task_id:
            for key in [key for key, link in self._links.items() if link.task_id == own.task_id]:
                del self._links[key]

    def _is_unwanted(self) -> bool:
        attempt = self._run.attempt
        return self._is_given_up or attempt.cancelled or attempt.task.status.state in TERMINAL

    def _seconds_left(self) -> float | None:
        deadline = self._progress.deadline
        return None if deadline is None else (deadline - self._run.now()) / 1e6

    def _client(self) -> AbstractAsyncContextManager[Client]:
        if isinstance(self._remote, RemoteAgent):
            return self._remote._client(self._ctx)
        return _local_client(self._run.attempt.services.children.server_for(self._remote), self._ctx)


@contextlib.asynccontextmanager
async def _local_client(server: Server, ctx: Context) -> AsyncIterator[Client]:
    """Lend a client for a child in this process.

    It is never closed, since a send that is abandoned goes on using it.
    """

    def keep_tenant(call: interceptors.Call) -> None:
        if call.request is not None:
            call.request.tenant = ctx.tenant

    with on_behalf_of(ctx):
        yield Client(server, interceptors=[keep_tenant] if ctx.tenant else ())


async def _find_task(client: Client, message_id: str, context_id: str, task_id: str) -> str:
    """Return the id of the task that has taken this message, if there is one and the agent can say so."""
    tasks = []
    with contextlib.suppress(A2AError):
        if task_id:
            tasks = [await client.get_task(task_id)]
        else:
            tasks = [task async for task in client.list_tasks(context_id=context_id, history_length=1000)]
    return task_with_message(tasks, message_id)


async def _cancel_links(ctx: Context) -> None:
    """Cancel each unfinished task that this one has called or delegated to."""
    await asyncio.gather(*(_cancel(ctx, key, link) for key, link in ctx._turn.links.items()))


async def _cancel(ctx: Context, key: str, link: Link) -> bool:
    """Cancel a linked task, and return whether it is known to have ended."""
    if link.is_local:
        server = cast(Attempt, ctx._turn).services.children.named(link.agent)
        clients = [] if server is None else [partial(_local_client, server, ctx)]
    else:
        clients = [partial(remote._client, ctx) for remote in remotes_named(link.agent or key, ctx)]
    for open_client in clients:
        async with open_client() as client:
            task_id = link.task_id or await _find_task(client, key, link.context_id, "")
            if not task_id or await cancel_quietly(client, task_id):
                return bool(task_id)
    logger.warning("The remote task %r of %r could not be canceled", link.task_id, link.agent or key)
    return False


# `Context` lives in a layer below the client, so it cannot import these.
ClientHooks.call = call
ClientHooks.cancel_links = _cancel_links
