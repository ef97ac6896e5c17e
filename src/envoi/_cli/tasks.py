"""envoi task"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import click

from .._admin.filters import STATES
from .._client.client import Client
from .._client.reply import Reply
from .._protocol.content import Artifact, Part
from .._protocol.errors import UnsupportedOperationError
from .._protocol.protojson import encode
from .._protocol.tasks import Task, TaskState, in_words
from .._terminal import note, one_line
from .calling import Remote, calls_an_agent, print_json
from .files import saved
from .send import exit_if_failed, fail_option
from .showing import Spinner, show_rest, show_stream, show_table, shown_time, write


@click.group()
def task() -> None:
    """Look at an agent's tasks, and cancel them."""


@task.command()
@calls_an_agent
@click.argument("task_id")
@click.option("--wait", is_flag=True, help="Wait until it has ended or needs input.")
@fail_option
async def get(remote: Remote, task_id: str, wait: bool, fail: bool) -> None:
    """Print a task's output, and its state unless it has completed."""
    async with remote.client() as client:
        with Spinner().turning():
            reply = await client.wait(task_id, until=None if wait else list(TaskState))
        await _show(reply, remote, client)
    exit_if_failed(reply, fail)


@task.command("list")
@calls_an_agent
@click.option("--context-id", default="", help="Only this conversation's.")
@click.option("--state", "--status", type=click.Choice(list(STATES)), help="Only those in this state.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="How many at most.")
async def list_(remote: Remote, context_id: str, state: str | None, limit: int) -> None:
    """List tasks, the most recently updated first."""
    async with remote.client() as client:
        tasks = client.list_tasks(context_id=context_id, state=STATES.get(state or ""), page_size=min(limit, 100))
        found: list[Task] = []
        async with contextlib.aclosing(tasks):
            while len(found) < limit and (each := await anext(tasks, None)):
                found.append(each)
            if len(found) == limit and await anext(tasks, None) is not None:
                note(f"There are more than {limit}. Raise --limit to see them.")
    if remote.as_json:
        print_json({"tasks": found})
    else:
        show_table(["Id", "State", "Updated", "Message"], map(_row, found))


@task.command()
@calls_an_agent
@click.argument("task_id")
async def cancel(remote: Remote, task_id: str) -> None:
    """Cancel a task."""
    async with remote.client() as client:
        canceled = await client.cancel_task(task_id)
    print_json(canceled) if remote.as_json else write(in_words(canceled.status.state) + "\n")


@task.command()
@calls_an_agent
@click.argument("task_id")
@click.option("--stream", is_flag=True, help="With -o json, print every event and not only the last task.")
@fail_option
async def subscribe(remote: Remote, task_id: str, stream: bool, fail: bool) -> None:
    """Follow a task until it has ended or needs input."""
    async with remote.client() as client:
        reply = None
        if stream or not remote.as_json:
            with contextlib.suppress(UnsupportedOperationError):  # it has ended already
                until = [state for state in TaskState if state.is_interrupted]
                reply = await show_stream(client.subscribe(task_id, until=until), as_json=remote.as_json)
                await show_rest(reply, remote, client)
        if reply is None:
            await _show(reply := await client.wait(task_id), remote, client, wrap=stream)
    exit_if_failed(reply, fail)


@task.command()
@calls_an_agent
@click.argument("task_id")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
async def download(remote: Remote, task_id: str, folder: Path) -> None:
    """Save a task's artifacts in FOLDER and print their paths. No file is overwritten."""
    paths = []
    async with remote.client() as client:
        for artifact in (await client.get_task(task_id)).artifacts:
            for part in _as_files(artifact):
                if path := await saved(client, part, folder):
                    paths.append(str(path))
                else:
                    note(f"File {part.filename!r} is at {part.url!r}, and was not fetched")
    print_json({"files": paths}) if remote.as_json else write("".join(f"{path}\n" for path in paths))


def _as_files(artifact: Artifact) -> Iterator[Part]:
    name = artifact.name or artifact.artifact_id
    if artifact.text:
        filename = next((part.filename for part in artifact.parts if part.text and part.filename), f"{name}.txt")
        yield Part(raw=artifact.text.encode(), filename=filename)
    for part in artifact.parts:
        if part.kind == "data":
            yield Part(raw=encode(part.data), filename=part.filename or f"{name}.json")
        elif part.text is None:
            yield part


async def _show(reply: Reply, remote: Remote, client: Client, *, wrap: bool = False) -> None:
    print_json({"task": reply.task} if wrap else reply.task) if remote.as_json else write(reply.text)
    await show_rest(reply, remote, client)


def _row(found: Task) -> list[str]:
    opening = found.history[0].text if found.history else ""
    return [found.id, in_words(found.status.state), shown_time(found.status.timestamp), one_line(opening[:60])]
