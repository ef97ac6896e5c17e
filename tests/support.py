"""Agents and helpers that several test files use."""

import asyncio
import json
from pathlib import Path
from typing import NamedTuple

import envoi
from envoi import TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent

ROOT = Path(__file__).parent.parent


class Dialect(NamedTuple):
    version: str
    binding: str

    def __str__(self):
        return f"{self.version}-{self.binding}"

    @property
    def options(self):
        return self._asdict()

    def shows(self, state):
        """The state that a caller sees when the task is in this one."""
        nearest = {TaskState.REJECTED: TaskState.FAILED, TaskState.AUTH_REQUIRED: TaskState.INPUT_REQUIRED}
        return nearest.get(state, state) if self.version == "0.1" else state


DIALECTS = [
    Dialect("1.0", "JSONRPC"),
    Dialect("1.0", "HTTP+JSON"),
    Dialect("1.0", "GRPC"),
    Dialect("0.3", "JSONRPC"),
    Dialect("0.3", "HTTP+JSON"),
    Dialect("0.1", "JSONRPC"),
]


@envoi.agent
async def echo(ctx):
    """Repeats what you say."""
    return ctx.text


@envoi.agent
async def asker(ctx):
    if "topic" not in ctx.state:
        ctx.state["topic"] = ctx.text
        yield TaskStatus.input_required("Which one?")
    yield f"{ctx.state['topic']}: "
    yield ctx.text


class Puppet:
    """An agent that yields whatever the test hands it, so that the test decides the order of events."""

    END = object()

    def __init__(self, **options):
        self.started = asyncio.Queue()
        self.interrupted = asyncio.Queue()
        self.hooked = asyncio.Queue()
        self._script = asyncio.Queue()

        @envoi.agent(**options)
        async def puppet(ctx):
            self.started.put_nowait(ctx)
            try:
                while (item := await self._script.get()) is not self.END:
                    if isinstance(item, Exception):
                        raise item
                    yield item
            except asyncio.CancelledError:
                self.interrupted.put_nowait(ctx.is_cancelled)
                raise

        @puppet.on_cancel
        async def hook(ctx):
            self.hooked.put_nowait(ctx)

        self.agent = puppet

    def play(self, *items):
        for item in items:
            self._script.put_nowait(item)

    def finish(self, *items):
        self.play(*items, self.END)


class DictStore:
    def __init__(self):
        self.saved = {}
        self.saves = 0

    async def save(self, record):
        await asyncio.sleep(0)
        self.saves += 1
        self.saved[record.id] = record.to_bytes()

    async def get(self, task_id):
        return envoi.TaskRecord.from_bytes(self.saved[task_id]) if task_id in self.saved else None

    async def delete(self, task_id):
        self.saved.pop(task_id, None)

    async def list(self):
        return [envoi.TaskRecord.from_bytes(each) for each in self.saved.values()]


def executor(function, **options):
    """An AgentExecutor agent whose `execute` is `function`."""

    class Executor(envoi.AgentExecutor):
        async def execute(self, ctx, updater):
            await function(ctx, updater)

    return envoi.Agent(Executor(), card=envoi.AgentCard(name="executor"), **options)


async def collect(items):
    return [item async for item in items]


async def until(updates, condition):
    """Reads a stream up to the first update that satisfies `condition`, and returns all that it read."""
    seen = []
    while not seen or not condition(seen[-1]):
        seen.append(await anext(updates))
    return seen


async def opened(updates):
    """Reads the task that a subscription opens with. In 0.1 it comes as its artifacts and then its status."""
    return await until(updates, lambda update: not isinstance(update.event, TaskArtifactUpdateEvent))


def shown(updates):
    text = ""
    for update in updates:
        text = update.text if update.replaced else text + update.text
    return text


def outline(updates):
    """A word for each event: "task", "message", a state, or the text of an artifact's chunk in brackets."""

    def word(event):
        if isinstance(event, TaskStatusUpdateEvent):
            return event.status.state.name.lower()
        if isinstance(event, TaskArtifactUpdateEvent):
            return f"[{event.artifact.text}]"
        return type(event).__name__.lower()

    return [word(update.event) for update in updates]


def message(text="hello", **fields):
    return {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


def sse_data(text):
    return [json.loads(line.removeprefix("data: ")) for line in text.split("\n") if line.startswith("data: ")]


async def is_held_up(task):
    return not (await asyncio.wait([task], timeout=0.1))[0]


async def eventually(check):
    """For what has no event to wait on. The test's own time limit ends a wait that is in vain."""
    while not (result := await check()):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return result
