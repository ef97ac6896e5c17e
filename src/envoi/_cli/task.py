"""`envoi task`, which gets, lists, follows and cancels an agent's tasks, and saves their output."""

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
from .._protocol.tasks import Task, TaskState, state_label
from .._terminal import note, one_line
from .files import save_file
from .options import fail_option
from .output import format_time, print_json, print_table, write
from .progress import Spinner
from .remote import Remote, remote_command
from .replies import exit_if_failed, finish_reply, print_stream

_MAX_PAGE_SIZE = 100
_PREVIEW_CHARACTERS = 60


@click.group()
def task() -> None:
    """Look at an agent's tasks, and cancel them."""


@task.command()
@remote_command
@click.argument("task_id")
@click.option("--wait", is_flag=True, help="Wait until it has ended or needs input.")
@fail_option
async def get(remote: Remote, task_id: str, wait: bool, fail: bool) -> None:
    """Print a task's output, and its state unless it has completed."""
    async with remote.client() as client:
        until = None if wait else list(TaskState)  # If any state will do, there is nothing to wait for.
        with Spinner():
            reply = await client.wait(task_id, until=until)
        await _print_task(reply, remote, client)
    if fail:
        exit_if_failed(reply)


@task.command("list")
@remote_command
@click.option("--context-id", default="", help="Only this conversation's.")
@click.option("--state", "--status", type=click.Choice(list(STATES)), help="Only those in this state.")
@click.option("--limit", type=click.IntRange(1), default=50, show_default=True, help="How many at most.")
async def list_(remote: Remote, context_id: str, state: str | None, limit: int) -> None:
    """List tasks, the most recently updated first."""
    async with remote.client() as client:
        page_size = min(limit, _MAX_PAGE_SIZE)
        tasks = client.list_tasks(context_id=context_id, state=STATES.get(state or ""), page_size=page_size)
        found: list[Task] = []
        async with contextlib.aclosing(tasks):
            async for each in tasks:
                if len(found) == limit:
                    note(f"There are more than {limit}. Raise --limit to see them.")
                    break
                found.append(each)
    if remote.as_json:
        print_json({"tasks": found})
    else:
        print_table(["Id", "State", "Updated", "Message"], map(_task_row, found))


@task.command()
@remote_command
@click.argument("task_id")
async def cancel(remote: Remote, task_id: str) -> None:
    """Cancel a task."""
    async with remote.client() as client:
        canceled = await client.cancel_task(task_id)
    if remote.as_json:
        print_json(canceled)
    else:
        write(state_label(canceled.status.state) + "\n")


@task.command()
@remote_command
@click.argument("task_id")
@click.option("--stream", is_flag=True, help="With -o json, print every event and not only the last task.")
@fail_option
async def subscribe(remote: Remote, task_id: str, stream: bool, fail: bool) -> None:
    """Follow a task until it has ended or needs input."""
    async with remote.client() as client:
        reply = None
        if stream or not remote.as_json:
            with contextlib.suppress(UnsupportedOperationError):  # The task has ended already.
                until = [state for state in TaskState if state.is_interrupted]
                reply = await print_stream(client.subscribe(task_id, until=until), as_json=remote.as_json)
                await finish_reply(reply, remote, client)
        if reply is None:
            reply = await client.wait(task_id)
            await _print_task(reply, remote, client, as_event=stream)
    if fail:
        exit_if_failed(reply)


@task.command()
@remote_command
@click.argument("task_id")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path), default=".")
async def download(remote: Remote, task_id: str, folder: Path) -> None:
    """Save a task's artifacts in FOLDER and print their paths. No file is overwritten."""
    paths = []
    async with remote.client() as client:
        found = await client.get_task(task_id)
        for artifact in found.artifacts:
            for part in _as_files(artifact):
                if path := await save_file(client, part, folder):
                    paths.append(str(path))
                else:
                    note(f"File {part.filename!r} is at {part.url!r}, and was not fetched")
    if remote.as_json:
        print_json({"files": paths})
    else:
        write("".join(f"{path}\n" for path in paths))


def _as_files(artifact: Artifact) -> Iterator[Part]:
    """An artifact as file parts: one for all of its text, one for each data part, and its own files."""
    name = artifact.name or artifact.artifact_id
    if artifact.text:
        filenames = [part.filename for part in artifact.parts if part.text and part.filename]
        filename = filenames[0] if filenames else f"{name}.txt"
        yield Part(raw=artifact.text.encode(), filename=filename)
    for part in artifact.parts:
        if part.kind == "data":
            yield Part(raw=encode(part.data), filename=part.filename or f"{name}.json")
        elif part.text is None:
            yield part


async def _print_task(reply: Reply, remote: Remote, client: Client, *, as_event: bool = False) -> None:
    """Print a task that was not streamed. With `as_event`, its JSON is wrapped as that of a stream's event is."""
    if not remote.as_json:
        write(reply.text)
    elif as_event:
        print_json({"task": reply.task})
    else:
        print_json(reply.task)
    await finish_reply(reply, remote, client)


def _task_row(found: Task) -> list[str]:
    first_message = found.history[0].text if found.history else ""
    preview = one_line(first_message[:_PREVIEW_CHARACTERS])
    return [found.id, state_label(found.status.state), format_time(found.status.timestamp), preview]
