"""Finding what a replay does differently."""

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
from .._protocol.tasks import Task, TaskState, in_words
from .._server.options import ServerOptions
from .._stores.records import Write
from ._server import TestServer, crash

Conversation = Callable[[TestServer], Awaitable[Any]]


async def check_replays(agent: Agent, conversation: Conversation, **settings: Unpack[ServerOptions]) -> None:
    """Hold a conversation undisturbed, and then again for each of its durable calls, with a crash right after that.

    It raises AssertionError if any crash changes the tasks, or what the conversation returns. A crash is let off the
    agent's `retries`, and waits for steps that run beside the call, since one that it cut off would rightly run again.

    Args:
        agent: What to check.
        conversation: An async function of a TestServer. To have side effects compared, such as the mails that a fake
            has sent, it resets the fake and returns what that has seen.
        **settings: For each TestServer.
    """
    agent = copy.copy(agent)
    agent.retries = max(1, agent.retries)
    undisturbed = _Trial(None)
    expected = await undisturbed.run(agent, conversation, settings)
    if (again := await _Trial(None).run(agent, conversation, settings)) != expected:
        raise AssertionError(
            "Two undisturbed runs differ, so there is nothing to compare a crash with. Give the steps fakes with fixed "
            f"results, and reset them in the conversation.\n{_difference(expected, again, 'the second')}"
        )
    reports = []
    for number, label in enumerate(undisturbed.calls):
        found: Any
        try:
            found = await _Trial(number).run(agent, conversation, settings)
        except Exception as error:
            found = {"raised": repr(error)}
        if found != expected:
            difference = _difference(expected, found, "with the crash")
            reports.append(f"A crash after durable call {number + 1}, {label}, made a difference:\n{difference}")
    if reports:
        advice = "A replay runs all the code outside of steps again. Move what has an effect, or varies, into a step."
        raise AssertionError("\n\n".join([*reports, advice]))


class _Trial:
    """One holding of the conversation, with a crash after the durable call of this number, if there is one."""

    def __init__(self, crash_after: int | None) -> None:
        self.calls: list[str] = []
        self._crash_after = crash_after

    async def run(self, agent: Agent, conversation: Conversation, settings: ServerOptions) -> dict[str, Any]:
        async with TestServer(agent, **settings) as server:
            server._store.on_write = lambda write: self._see(server, write)
            returned = await conversation(server)
            await server._settle()
            records = [await server._store.load(task_id) for task_id in server._store.task_ids()]
            tasks = [_outline(task_of(record)) for record in records if record]
            return {
                "tasks": tasks,
                "returned": returned.text if isinstance(returned, Reply) else copy.deepcopy(returned),
            }

    def _see(self, server: TestServer, write: Write) -> None:
        self.calls += [record.label for record in records_in(write.entries) if record.has_outcome]
        if self._crash_after is None or len(self.calls) <= self._crash_after:
            return
        engine, _ = next(server._engines())
        runs = [turn.run for turn in engine.scheduler.turns.values() if turn.run]
        if not any(run.is_in_a_step for run in runs):
            self._crash_after = None
            crash(engine)


def _outline(task: Task) -> dict[str, Any]:
    """Without ids and times, which differ from run to run. A stored file is known by its name."""
    task = decode(with_addresses(encode(task), lambda address: address.name), Task)
    message = task.status.message
    is_failed = message is not None and task.status.state is TaskState.FAILED
    return {
        "state": in_words(task.status.state),
        "failure": message.text.partition(" Reference: ")[0] if message and is_failed else None,
        "history": [[each.role.name.lower(), *map(_content, each.parts)] for each in task.history],
        "artifacts": [list(map(_content, each.parts)) for each in task.artifacts],
    }


def _content(part: Part) -> Any:
    return getattr(part, part.kind)


def _difference(expected: Any, found: Any, name: str) -> str:
    lines = [pprint.pformat(each, width=100, sort_dicts=False).splitlines() for each in (expected, found)]
    return "\n".join(unified_diff(lines[0], lines[1], "undisturbed", name, lineterm="", n=2))
