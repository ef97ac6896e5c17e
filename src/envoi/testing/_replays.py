"""Finding what a replay does differently.

A *trial* holds the conversation once, on a fresh TestServer. Two undisturbed trials show what is to be expected, and
which durable calls there are. Then each of those calls gets a trial in which the server crashes as soon as the call's
outcome is committed, and what comes of it must be the same.
"""

import copy
import pprint
from collections.abc import Awaitable, Callable
from difflib import unified_diff
from typing import Any, Unpack

from .._agents.agent import Agent
from .._client.reply import Reply
from .._engine.durable.records import records_in
from .._engine.records import task_of
from .._protocol.content import Part
from .._protocol.files import with_addresses
from .._protocol.protojson import decode, encode
from .._protocol.tasks import Task, TaskState, state_label
from .._server.options import ServerOptions
from .._stores.records import Write
from ._server import TestServer, crash

Conversation = Callable[[TestServer], Awaitable[Any]]


async def check_replays(agent: Agent, conversation: Conversation, **settings: Unpack[ServerOptions]) -> None:
    """Check that a crash after any durable call leaves the outcome of a conversation as it is.

    The conversation is held undisturbed, and then again for each of its durable calls, with a crash right after that.
    A crash is let off the agent's `retries`. It waits for steps that run beside the call, since one that it cut off
    would rightly run again.

    Args:
        agent: What to check.
        conversation: An async function of a TestServer. To have side effects compared, such as the mails that a fake
            has sent, it resets the fake and returns what that has seen.
        **settings: For each TestServer.

    Raises:
        AssertionError: A crash changes the tasks or what the conversation returns, or two undisturbed runs differ.
            The message shows the difference.

    Example:
        ```python
        import asyncio

        import envoi
        from envoi.testing import TestServer, check_replays

        mails = []


        @envoi.agent
        async def welcome(ctx: envoi.Context):
            await ctx.step("greet", mails.append, "Hello")
            mails.append("Here is your voucher")  # A bug: outside a step, each replay sends it again.
            await ctx.step("log", len, mails)


        async def conversation(server: TestServer):
            mails.clear()
            await server.send("Ada")
            return mails


        async def main():
            try:
                await check_replays(welcome, conversation)
            except AssertionError as error:
                print(str(error).partition(",")[0])  # prints: A crash after durable call 2


        asyncio.run(main())
        ```
    """
    agent = copy.copy(agent)
    agent.retries = max(1, agent.retries)
    undisturbed = _Trial(crash_after=None)
    expected = await undisturbed.run(agent, conversation, settings)
    again = await _Trial(crash_after=None).run(agent, conversation, settings)
    if again != expected:
        raise AssertionError(
            "Two undisturbed runs differ, so there is nothing to compare a crash with. Give the steps fakes with fixed "
            f"results, and reset them in the conversation.\n{_difference(expected, again, 'the second')}"
        )
    reports = []
    for index, label in enumerate(undisturbed.calls):
        try:
            found = await _Trial(crash_after=index).run(agent, conversation, settings)
        except Exception as error:
            found = {"raised": repr(error)}
        if found != expected:
            difference = _difference(expected, found, "with the crash")
            reports.append(f"A crash after durable call {index + 1}, {label}, made a difference:\n{difference}")
    if reports:
        advice = "A replay runs all the code outside of steps again. Move what has an effect, or varies, into a step."
        raise AssertionError("\n\n".join([*reports, advice]))


class _Trial:
    """One run of the conversation, with a crash after the durable call of the index `crash_after`, if there is one.

    Attributes:
        calls: The label of each durable call whose outcome has been committed, in order.
    """

    def __init__(self, crash_after: int | None) -> None:
        self.calls: list[str] = []
        self._crash_after = crash_after

    async def run(self, agent: Agent, conversation: Conversation, settings: ServerOptions) -> dict[str, Any]:
        """Hold the conversation, and return what there is to compare."""
        async with TestServer(agent, **settings) as server:
            server._store.on_write = lambda write: self._on_write(server, write)
            returned = await conversation(server)
            await server._settle()
            records = [await server._store.load(task_id) for task_id in server._store.task_ids()]
            tasks = [_outline(task_of(record)) for record in records if record]
            returned = returned.text if isinstance(returned, Reply) else copy.deepcopy(returned)
            return {"tasks": tasks, "returned": returned}

    def _on_write(self, server: TestServer, write: Write) -> None:
        """Note the calls that a write has ended, and crash if it is time and no step is running."""
        self.calls += [record.label for record in records_in(write.entries) if record.has_outcome]
        if self._crash_after is None or len(self.calls) <= self._crash_after:
            return
        engine, _ = next(server._engines())
        runs = [turn.run for turn in engine.scheduler.turns.values() if turn.run]
        if not any(run.is_in_a_step for run in runs):
            self._crash_after = None
            crash(engine)


def _outline(task: Task) -> dict[str, Any]:
    """A task without its ids and times, which differ from run to run. A stored file is known by its name."""
    task = decode(with_addresses(encode(task), lambda address: address.name), Task)
    failure = None
    if task.status.state is TaskState.FAILED and task.status.message is not None:
        failure, _, _ = task.status.message.text.partition(" Reference: ")
    return {
        "state": state_label(task.status.state),
        "failure": failure,
        "history": [[each.role.name.lower(), *map(_content_of, each.parts)] for each in task.history],
        "artifacts": [list(map(_content_of, each.parts)) for each in task.artifacts],
    }


def _content_of(part: Part) -> Any:
    return getattr(part, part.kind)


def _difference(expected: Any, found: Any, name: str) -> str:
    """A unified diff of two trials' outcomes. `name` is what the second is called."""
    expected_lines = pprint.pformat(expected, width=100, sort_dicts=False).splitlines()
    found_lines = pprint.pformat(found, width=100, sort_dicts=False).splitlines()
    return "\n".join(unified_diff(expected_lines, found_lines, "undisturbed", name, lineterm="", n=2))
