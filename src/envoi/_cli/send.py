"""envoi send and envoi chat"""

import asyncio
import contextlib
import re
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import click

from .._client.reply import Reply
from .._protocol import protojson
from .._protocol.content import Part
from .._protocol.errors import A2AError
from .._protocol.skills import input_schemas
from .._protocol.tasks import TaskState
from .._terminal import note, one_line
from .arguments import split_arguments
from .calling import Remote, calls_an_agent, explained, print_json
from .files import attachment, showing_uploads, with_file_parts
from .showing import Spinner, show_rest, show_stream, write

_COMMANDS = "/file PATH, /new, /quit"

save_option = click.option(
    "--save", type=click.Path(file_okay=False, path_type=Path), help="A folder for the files returned."
)
fail_option = click.option("--fail", is_flag=True, help="Exit with 1 if the task failed, was rejected or was canceled.")


@click.command()
@calls_an_agent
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
    stream: bool,
    detach: bool,
    save: Path | None,
    fail: bool,
    **ids: Any,
) -> None:
    """Send TEXT to the agent at URL and print its answer. A TEXT of - is read from standard input."""
    if skill is None and len(text) > 1:
        raise ValueError("Give one TEXT, in quotes. NAME=VALUE needs --skill.")
    attached: list[Part | Path] = [*map(attachment, files), *(Part(data=_json(each, "--data")) for each in data)]
    if not (text or texts or attached or skill):
        raise ValueError("Give TEXT, --file or --data.")
    if stream and detach:
        raise ValueError("Give either --stream or --async.")
    if metadata is not None and not isinstance(ids.setdefault("metadata", _json(metadata, "--metadata")), dict):
        raise ValueError("--metadata takes a JSON object.")
    async with showing_uploads(remote.client()) as client:
        plain = list(text)
        if skill is not None:
            ids["skill"] = skill
            arguments, plain = split_arguments(text, input_schemas(await client.card()).get(skill, {}))
            attached = _with_arguments(attached, await with_file_parts(client, arguments))
        parts = [*map(_text, (*plain, *texts)), *attached]
        if stream or (sys.stdout.isatty() and not (detach or remote.as_json)):
            reply = await show_stream(client.stream(parts, **ids), as_json=remote.as_json)
        else:
            with Spinner().turning():
                reply = await client.send(parts, wait=not detach, **ids)
            if remote.as_json:
                print_json({"task": reply.task} if reply.task else {"message": reply.message})
            elif detach and reply.task:
                write(one_line(reply.task.id) + "\n")
                return
            else:
                write(reply.text)
        await show_rest(reply, remote, client, save)
    exit_if_failed(reply, fail)


@click.command()
@calls_an_agent
@click.option("--context-id", default="", help="Continue this conversation.")
@click.option("--skill", metavar="ID", help="Send each line to this skill.")
@save_option
async def chat(remote: Remote, context_id: str, skill: str | None, save: Path | None) -> None:
    """Talk with the agent at URL, a line at a time. /file PATH attaches, /new starts afresh and /quit ends."""
    async with showing_uploads(remote.client()) as client:
        note(f"{one_line((await client.card()).name)}: {_COMMANDS}")
        conversation, parts = client.conversation(context_id), list[Part | Path]()
        while (line := await _next_line()) not in (None, "/quit"):
            assert line is not None
            try:
                if line == "/new":
                    conversation, parts = client.conversation(), []
                elif line.startswith("/file "):
                    parts.append(attachment(line.removeprefix("/file ").strip()))
                elif re.fullmatch(r"/[a-z]+", line):
                    note(f"The commands are {_COMMANDS}")
                elif line or parts:
                    updates = conversation.stream([line] * bool(line), parts, skill=skill)
                    reply = await show_stream(updates, as_json=remote.as_json)
                    parts = []
                    await show_rest(reply, remote, client, save, hint=False)
            except (A2AError, OSError, ValueError) as error:
                note(f"Error: {explained(error) if isinstance(error, A2AError) else error}")


def exit_if_failed(reply: Reply, asked: bool) -> None:
    if asked and reply.state.is_terminal and reply.state is not TaskState.COMPLETED:
        raise SystemExit(1)


async def _next_line() -> str | None:
    """On a thread that cannot hold the process open after Ctrl-C."""
    line: Future[str | None] = Future()
    line.set_running_or_notify_cancel()

    def read() -> None:
        try:
            line.set_result(input("> " if sys.stdout.isatty() else "").removeprefix("\ufeff").strip())
        except (EOFError, UnicodeError):
            line.set_result(None)

    with contextlib.suppress(ImportError):
        import readline  # noqa: F401 (it gives `input` its editing and history)
    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(line)


def _standard_input() -> bytes:
    return sys.stdin.buffer.read()


def _text(given: str) -> Part:
    return Part(text=_standard_input().decode("utf-8-sig") if given == "-" else given)


def _with_arguments(parts: list[Part | Path], arguments: dict[str, Any]) -> list[Part | Path]:
    """A skill reads one data part, so they are added to what --data has given."""
    if not arguments:
        return parts
    if parts and isinstance(parts[-1], Part) and isinstance(parts[-1].data, dict):
        return [*parts[:-1], Part(data=parts[-1].data | arguments)]
    return [*parts, Part(data=arguments)]


def _json(given: str, flag: str) -> Any:
    is_file = given.startswith("@") or (given.lower().endswith(".json") and not given.startswith('"'))
    document = (
        _standard_input() if given == "-" else Path(given.removeprefix("@")).read_bytes() if is_file else given.encode()
    )
    try:
        return protojson.parse(protojson.screened(document))
    except A2AError as error:
        raise ValueError(f"{flag} takes JSON in UTF-8, or @FILE. {error.message}") from None
