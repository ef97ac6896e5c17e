"""Printing an agent's reply: live in a terminal, and as plain text in a pipe.

The text comes first, from `print_stream` or from the command itself. `finish_reply` then adds everything else.
"""

import contextlib
import shlex
import sys
from collections.abc import AsyncGenerator
from pathlib import Path

from .._client.client import Client
from .._client.reply import Reply, Update
from .._protocol.content import Part
from .._protocol.schema_reading import describe_field, fields_of
from .._protocol.schema_reading import describe_schema as schema_in_words
from .._protocol.schema_writing import Schema
from .._protocol.tasks import TaskState, TaskStatusUpdateEvent, as_stream_response, state_label
from .._terminal import note, one_line
from .files import save_file
from .output import print_json, write
from .progress import Spinner
from .remote import Remote


async def print_stream(updates: AsyncGenerator[Update, None], *, as_json: bool) -> Reply:
    """Print a turn's text as it arrives, or else each event as JSON. Returns the whole reply."""
    with Spinner() as spinner:
        async with contextlib.aclosing(updates):
            async for update in updates:
                if isinstance(update.event, TaskStatusUpdateEvent) or spinner.label == Spinner.FIRST_LABEL:
                    spinner.label = _spinner_label(update)
                spinner.erase()
                if as_json:
                    print_json(as_stream_response(update.event))
                else:
                    _print_update(update, spinner)
    return update.reply


async def finish_reply(
    reply: Reply, remote: Remote, client: Client, folder: Path | None = None, *, in_chat: bool = False
) -> None:
    """Print what follows a reply's text: its data, its closing message, its files and its task's state.

    Args:
        reply: The reply, whose text or JSON has been printed already.
        remote: The agent that it is from.
        client: Downloads its files.
        folder: Where to save its files. Without one, they are only listed.
        in_chat: Whether the next line that is typed answers a question, so that no command need be suggested.
    """
    if not remote.as_json:
        _print_data_and_message(reply)
    for part in reply.files:
        await _save_or_list(part, remote, client, folder)
    if reply.task is None or reply.state is TaskState.COMPLETED:
        return
    if reply.state.is_interrupted and in_chat:
        return
    task_id = one_line(reply.task.id)
    note(f"Task {task_id} is {state_label(reply.state)}.")
    if reply.state.is_interrupted:
        command = ["envoi", "send", remote.url, *remote.flags(), "--task-id", task_id, "your answer"]
        note(f"Answer with: {shlex.join(command)}")


def exit_if_failed(reply: Reply) -> None:
    """Carry out `--fail`: exit with 1 if the task has ended in any way but completion."""
    if reply.state.is_terminal and reply.state is not TaskState.COMPLETED:
        raise SystemExit(1)


def _progress_note(update: Update) -> str:
    """What the agent says that it is working on. It is empty for any other update."""
    if not isinstance(update.event, TaskStatusUpdateEvent):
        return ""
    status = update.event.status
    if status.state is TaskState.WORKING and status.message:
        return status.message.text
    return ""


def _spinner_label(update: Update) -> str:
    state = state_label(update.reply.state)
    if progress := _progress_note(update):
        return f"{state}: {progress}"
    return state


def _print_update(update: Update, spinner: Spinner) -> None:
    progress = _progress_note(update)
    if progress and not sys.stderr.isatty():  # In a terminal, the spinner shows it.
        note(f"[{progress}]")
    if update.replaced:
        note("\n[the agent took its output back and starts again]")
    if update.text:
        write(update.text)
        spinner.at_line_start = update.text.endswith("\n") or not sys.stdout.isatty()


def _print_data_and_message(reply: Reply) -> None:
    if reply.text and not reply.text.endswith("\n"):
        write("\n")
    for part in reply._attachments():
        if part.kind == "data":
            print_json(part.data)
    if reply.message and reply.message.text not in ("", reply.text):
        note(reply.message.text)
    for line in _describe_answer(reply.schema or {}):
        note(line)


def _describe_answer(schema: Schema) -> list[str]:
    """The lines that tell a person what a question takes for an answer. There are none if any text will do."""
    if fields := fields_of(schema):
        lines = [f"  {one_line(describe_field(field, schema))}" for field in fields]
        return ["Answer with a JSON object that has these fields:", *lines]
    kind = schema_in_words(schema, schema).replace("true or false", "yes or no")
    if kind in ("", "text"):
        return []
    return [one_line(f"Answer with {kind}.")]


async def _save_or_list(part: Part, remote: Remote, client: Client, folder: Path | None) -> None:
    if folder is not None and (path := await save_file(client, part, folder)):
        note(f"Saved {path}")
    elif part.url is not None:
        note(f"File {part.filename!r} is at {part.url!r}")
    elif not remote.as_json:
        note(f"File {part.filename!r} ({len(part.raw or b'')} bytes) was not saved. Use --save FOLDER.")
