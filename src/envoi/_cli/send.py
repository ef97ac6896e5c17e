"""envoi send"""

import asyncio
import shlex
import sys
from pathlib import Path

import click

from .._client.client import Client
from .._client.reply import Reply
from .._protocol import protojson
from .._protocol.content import Part
from .._protocol.errors import A2AError, HTTPError, InvalidResponseError, RequestTimeoutError, TransportError
from .._protocol.tasks import TaskState, TaskStatusUpdateEvent, in_words
from .terminal import fail, inert, note


@click.command()
@click.argument("url")
@click.argument("text", required=False)
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file to attach. May be repeated.",
)
@click.option("--data", multiple=True, metavar="JSON", help="A JSON value to attach. May be repeated.")
@click.option("--task-id", default="", help="Answer this task's question.")
@click.option("--context-id", default="", help="Continue this conversation.")
@click.option("--stream", is_flag=True, help="Print the answer as it is produced.")
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="A folder for the files returned.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=3600.0, help="Seconds to wait.")
def send(
    url: str,
    text: str | None,
    files: tuple[Path, ...],
    data: tuple[str, ...],
    task_id: str,
    context_id: str,
    stream: bool,
    save: Path | None,
    timeout: float,
) -> None:
    """Send TEXT to the agent at URL and print its answer. A TEXT of - is read from standard input."""

    async def call(parts: list[Part]) -> Reply:
        async with Client(url, timeout=timeout) as client:
            if stream:
                return await _print_stream(client, parts, task_id, context_id)
            reply = await client.send(parts, task_id=task_id, context_id=context_id)
            _write(reply.text)
            return reply

    try:
        _finish(asyncio.run(call(_parts(text, files, data))), url, save)
    except A2AError as error:
        fail(error.message, _exit_code(error))
    except ValueError as error:
        fail(str(error), 2)
    except BrokenPipeError:
        raise  # click ends quietly
    except OSError as error:
        fail(str(error))


def _parts(text: str | None, files: tuple[Path, ...], data: tuple[str, ...]) -> list[Part]:
    if text == "-":
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    parts = [] if text is None else [Part(text=text)]
    parts += map(Part.from_path, files)
    try:
        parts += [Part(data=protojson.parse(protojson.screened(each.encode()))) for each in data]
    except A2AError as error:
        raise click.BadParameter(error.message, param_hint="--data") from None
    if not parts:
        raise click.UsageError("Give TEXT, --file or --data.")
    return parts


async def _print_stream(client: Client, parts: list[Part], task_id: str, context_id: str) -> Reply:
    async for update in client.stream(parts, task_id=task_id, context_id=context_id):
        status = update.event.status if isinstance(update.event, TaskStatusUpdateEvent) else None
        if status and status.state is TaskState.WORKING and status.message:
            note(f"[{status.message.text}]")
        if update.replaced:
            note("\n[the agent took its output back and starts again]")
        _write(update.text)
    return update.reply


def _finish(reply: Reply, url: str, save: Path | None) -> None:
    if reply.text and not reply.text.endswith("\n"):
        _write("\n")
    for part in reply._attachments():
        if part.kind == "data":
            _write(protojson.encode(part.data).decode() + "\n")
    for part in reply.files:
        if part.url is not None:
            note(f"File {part.filename!r} is at {part.url!r}")
        elif save is not None:
            note(f"Saved {part.save(f'{save}/')}")
        else:
            note(f"File {part.filename!r} ({len(part.raw or b'')} bytes) was not saved. Use --save FOLDER.")
    if reply.message and reply.message.text not in ("", reply.text):
        note(reply.message.text)
    if reply.task is None or reply.state is TaskState.COMPLETED:
        return
    note(f"Task {reply.task.id} is {in_words(reply.state)}.")
    if reply.state.is_interrupted:
        note(f"Answer with: {shlex.join(['envoi', 'send', url, '--task-id', reply.task.id, 'your answer'])}")


def _write(text: str) -> None:
    # A pipe gets the text exactly as it is.
    sys.stdout.write(inert(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def _exit_code(error: A2AError) -> int:
    if isinstance(error, RequestTimeoutError):
        return 5
    if isinstance(error, HTTPError):
        return 4 if error.status_code in (401, 403) else 1
    return 3 if isinstance(error, TransportError) and not isinstance(error, InvalidResponseError) else 1
