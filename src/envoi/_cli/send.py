"""`envoi send` and `envoi chat`, which send messages to an agent."""

import asyncio
import contextlib
import re
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import click

from .._client.client import Client
from .._client.reply import Reply
from .._protocol import protojson
from .._protocol.content import Part
from .._protocol.errors import A2AError
from .._protocol.skills import input_schemas
from .._terminal import note, one_line
from .arguments import parse_arguments
from .files import Attachment, parse_attachment, upload_file_arguments, with_upload_progress
from .options import fail_option, save_option
from .output import print_json, write
from .progress import Spinner
from .remote import Remote, explain, remote_command
from .replies import exit_if_failed, finish_reply, print_stream

_CHAT_COMMANDS = "/file PATH, /new, /quit"
_BYTE_ORDER_MARK = "\ufeff"


@click.command()
@remote_command
@click.argument("text", nargs=-1, metavar="[TEXT] [NAME=VALUE]...")
@click.option("--skill", metavar="ID", help="Call this skill, with each NAME=VALUE as an argument.")
@click.option("--text", "texts", multiple=True, help="More text. May be repeated.")
@click.option(
    "--file", "files", multiple=True, type=click.Path(), help="A file, or its URL, to attach. May be repeated."
)
@click.option("--data", multiple=True, metavar="JSON", help="JSON, or a file with it, to attach. May be repeated.")
@click.option("--metadata", metavar="JSON", help="An object to send as the request's metadata.")
@click.option("--task-id", default="", help="Answer this task's question.")
@click.option("--context-id", default="", help="Continue this conversation.")
@click.option("--stream", is_flag=True, help="Print the answer as it is produced, as is done in a terminal anyway.")
@click.option("--async", "detach", is_flag=True, help="Print the task's id at once instead of waiting.")
@save_option
@fail_option
async def send(
    remote: Remote,
    text: tuple[str, ...],
    skill: str | None,
    texts: tuple[str, ...],
    files: tuple[str, ...],
    data: tuple[str, ...],
    metadata: str | None,
    task_id: str,
    context_id: str,
    stream: bool,
    detach: bool,
    save: Path | None,
    fail: bool,
) -> None:
    """Send TEXT to the agent at URL and print its answer. A TEXT of - is read from standard input."""
    if skill is None and len(text) > 1:
        raise ValueError("Give one TEXT, in quotes. NAME=VALUE needs --skill.")
    attachments = [parse_attachment(file) for file in files]
    attachments += [Part(data=_read_json(value, "--data")) for value in data]
    if not (text or texts or attachments or skill):
        raise ValueError("Give TEXT, --file or --data.")
    if stream and detach:
        raise ValueError("Give either --stream or --async.")
    options: dict[str, Any] = {"task_id": task_id, "context_id": context_id}
    if metadata is not None:
        options["metadata"] = _read_metadata(metadata)
    if sys.stdout.isatty() and not detach and not remote.as_json:
        stream = True

    async with with_upload_progress(remote.client()) as client:
        words = list(text)
        if skill is not None:
            options["skill"] = skill
            arguments, words = await _skill_arguments(client, skill, words)
            attachments = _with_arguments(attachments, arguments)
        parts = [*map(_text_part, [*words, *texts]), *attachments]

        if stream:
            reply = await print_stream(client.stream(parts, **options), as_json=remote.as_json)
        else:
            with Spinner():
                reply = await client.send(parts, wait=not detach, **options)
            if detach and reply.task and not remote.as_json:
                write(one_line(reply.task.id) + "\n")
                return
            _print_reply(reply, as_json=remote.as_json)
        await finish_reply(reply, remote, client, save)
    if fail:
        exit_if_failed(reply)


@click.command()
@remote_command
@click.option("--context-id", default="", help="Continue this conversation.")
@click.option("--skill", metavar="ID", help="Send each line to this skill.")
@save_option
async def chat(remote: Remote, context_id: str, skill: str | None, save: Path | None) -> None:
    """Talk with the agent at URL, a line at a time. /file PATH attaches, /new starts afresh and /quit ends."""
    async with with_upload_progress(remote.client()) as client:
        card = await client.card()
        note(f"{one_line(card.name)}: {_CHAT_COMMANDS}")
        conversation = client.conversation(context_id)
        attachments: list[Attachment] = []
        while True:
            line = await _read_line()
            if line is None or line == "/quit":
                return
            try:
                if line == "/new":
                    conversation = client.conversation()
                    attachments = []
                elif line.startswith("/file "):
                    attachments.append(parse_attachment(line.removeprefix("/file ").strip()))
                elif re.fullmatch(r"/[a-z]+", line):
                    note(f"The commands are {_CHAT_COMMANDS}")
                elif line or attachments:
                    texts = [line] if line else []
                    updates = conversation.stream(texts, attachments, skill=skill)
                    reply = await print_stream(updates, as_json=remote.as_json)
                    attachments = []
                    await finish_reply(reply, remote, client, save, in_chat=True)
            except A2AError as error:
                note(f"Error: {explain(error)}")
            except (OSError, ValueError) as error:
                note(f"Error: {error}")


async def _skill_arguments(client: Client, skill: str, words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The skill's arguments among the words, ready to be sent, and the words that are plain text."""
    schema = input_schemas(await client.card()).get(skill, {})
    arguments, texts = parse_arguments(words, schema)
    return await upload_file_arguments(client, arguments), texts


def _with_arguments(attachments: list[Attachment], arguments: dict[str, Any]) -> list[Attachment]:
    """Add a skill's arguments. A skill reads one data part, so they are merged into an object that --data has given."""
    if not arguments:
        return attachments
    last = attachments[-1] if attachments else None
    if isinstance(last, Part) and isinstance(last.data, dict):
        return [*attachments[:-1], Part(data=last.data | arguments)]
    return [*attachments, Part(data=arguments)]


def _text_part(text: str) -> Part:
    """The part for a TEXT, which is read from standard input if it is `-`."""
    if text == "-":
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    return Part(text=text)


def _read_json(value: str, flag: str) -> Any:
    """Parse the value of a flag: JSON itself, `-` for standard input, or a file as `@PATH` or `NAME.json`."""
    names_a_json_file = value.lower().endswith(".json") and not value.startswith('"')
    if value == "-":
        document = sys.stdin.buffer.read()
    elif value.startswith("@") or names_a_json_file:
        document = Path(value.removeprefix("@")).read_bytes()
    else:
        document = value.encode()
    try:
        return protojson.parse(protojson.screen_json(document))
    except A2AError as error:
        raise ValueError(f"{flag} takes JSON in UTF-8, or @FILE. {error.message}") from None


def _read_metadata(value: str) -> dict[str, Any]:
    metadata = _read_json(value, "--metadata")
    if not isinstance(metadata, dict):
        raise ValueError("--metadata takes a JSON object.")
    return metadata


def _print_reply(reply: Reply, *, as_json: bool) -> None:
    """Print the text of a reply that was not streamed, or else the protocol's response."""
    if not as_json:
        write(reply.text)
    elif reply.task:
        print_json({"task": reply.task})
    else:
        print_json({"message": reply.message})


async def _read_line() -> str | None:
    """The next line of standard input, or None at its end.

    It is read on a daemon thread, since one from `asyncio.to_thread` would hold the process open after Ctrl-C.
    """
    result: Future[str | None] = Future()
    result.set_running_or_notify_cancel()
    prompt = "> " if sys.stdout.isatty() else ""

    def read() -> None:
        try:
            line = input(prompt)
        except (EOFError, UnicodeError):
            result.set_result(None)
        else:
            result.set_result(line.removeprefix(_BYTE_ORDER_MARK).strip())

    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (Loading it gives `input` its editing and history.)
    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(result)
