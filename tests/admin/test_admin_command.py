"""`envoi admin`."""

import asyncio
import contextlib
import json
import os
import pty
import re
import subprocess

import pytest
from bank import story_when, until_paused
from click.testing import CliRunner
from processes import ENVOI

from envoi import TaskState
from envoi._cli.main import main  # A process for each of so many calls would take too long.

NASTY = "\x1b]0;title\x07 [bold red]\x9b31m\rover\nnext"


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def command(*words, store=None, typed=None):
        arguments = ["admin", *map(str, words), *(["--store", store] if store else [])]
        return await asyncio.to_thread(CliRunner().invoke, main, arguments, typed, catch_exceptions=False)

    return command


async def test_an_operators_morning_while_replicas_serve(
    open_bank, connect, command, visit, shared, receiver, tmp_path
):
    first = await asyncio.to_thread(open_bank("--store", shared).ready)
    await asyncio.to_thread(open_bank("--store", shared).ready)
    client, admin = connect(first.url, token="token-of-ada"), await visit(shared)

    async def says(*words, **options):
        result = await command(*words, store=shared, **options)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in words else result.stdout

    (tmp_path / "pay-is-down").touch()
    receiver.status = 503
    failed, other = [(await client.send(text)).task for text in ("pay 1", "pay 2")]
    hooked = (await client.send("hello", webhook=receiver.url)).task
    waiting, sleeping = [(await client.send(text, wait=False)).task for text in ("wait", "sleep 600")]
    await until_paused(admin, 2)
    await story_when(admin, hooked.id, lambda story: not story.webhooks[0].next_try)
    reference = failed.status.message.metadata["reference"]

    assert re.fullmatch(rf"{failed.id}\tfailed\t\S+Z\tada\t\t\n", await says("list", "--reference", reference))
    page = await says("list", "--state", "failed", "--since", "1h", "--limit", 1, "--json")
    rest = await says("list", "--state", "failed", "--after", page["next"], "--json")
    assert ([each["id"] for each in page["tasks"] + rest["tasks"]], rest["next"]) == ([other.id, failed.id], None)
    assert await says("list", "--until", "2020-01-01T08:00") == ""
    told = await says("inspect", failed.id)
    assert re.search(r"\tstep pay\t[\d.]+ s\tctx.step\('pay'\) failed: ConnectionError: pay is down\n", told)
    assert f"The traceback of error {reference}:\n    Traceback" in told
    assert re.search(r"Waits for +the signal \(go\) until 2", await says("inspect", waiting.id))
    assert re.search(r"Webhook .*given up\. Last error at .*HTTP 503", await says("inspect", hooked.id))
    assert (await says("inspect", failed.id, "--json"))["timeline"][-2]["name"] == reference
    assert re.search(r"\tfailed\t2\n.*Paused +2\n.*1 given up\nReplicas +2\n", await says("stats"), re.DOTALL)
    assert (await says("stats", "--json"))["states"] == {"working": 2, "completed": 1, "failed": 2}

    (tmp_path / "pay-is-down").unlink()
    receiver.status = 200
    assert (await client.wait((await says("retry", failed.id)).strip())).text == "pay 1"
    new_id, old_id = (await says("retry", "--since", "1h")).split()
    assert ((await client.wait(new_id)).text, old_id) == ("pay 2", other.id)
    assert await says("retry", "--since", "1h", "--json") == {"tasks": []}
    assert await says("retry", "--webhooks") == "1 webhook will be tried again.\n"
    await receiver.accepted_until(TaskState.COMPLETED)
    await says("signal", waiting.id, "go", '{"n": 1}')
    assert (await client.wait(waiting)).text == "got {'n': 1}"
    assert await says("cancel", sleeping.id) == "canceled\n"
    assert (await client.wait(sleeping)).state is TaskState.CANCELED

    refused = await command("copy", "sqlite:///target.db", store=shared)
    assert (refused.exit_code, "is being served" in refused.stderr) == (1, True)
    for typed in "n\n", "":
        declined = await command("erase", "--caller", "ada", store=shared, typed=typed)
        assert (declined.exit_code, declined.stdout.strip()) == (1, "")
        assert declined.stderr.startswith("This erases 7 tasks and 0 files for good. Go on?")
    assert (await says("erase", failed.id, typed="y\n")).endswith("Erased 2 tasks and 0 files.\n")
    assert await says("erase", "--caller", "ada", "--yes", "--json") == {"tasks": 5, "unfinished": 0, "files": 0}
    assert (await client.send("still here")).text == "still here"


async def test_with_no_options_it_finds_the_store_and_files_of_envoi_serve(open_bank, connect, command, tmp_path):
    process = await asyncio.to_thread(open_bank().ready)
    client = connect(process.url, token="token-of-ada")
    task = (await client.send("hello", await client.upload(b"content"))).task
    await client.send("hello")
    process.popen.terminate()
    await asyncio.to_thread(process.wait)
    copied = await command("copy", "file:copy")
    assert (copied.stdout, copied.stderr) == ("Copied 2 tasks.\n", "2 of 2 tasks\n")
    refused = await command("erase", task.id, "--yes", store="file:copy")
    assert "as --files, or leave them with --keep-files" in refused.stderr
    assert (await command("erase", task.id, "--yes")).stdout == "Erased 1 task and 1 file.\n"


@pytest.mark.parametrize(
    ("words", "exit_code", "text"),
    [
        (["list", "--store", "sqlite:///typo.db"], 1, "There is no Envoi store in"),
        (["list", "--store", "postgresql://ada:s3cret@127.0.0.1:{port}/db"], 1, "Cannot open PostgreSQL at 127.0.0.1"),
        (["list", "--store", "postgresql://ada:s3cret@127.0.0.1:port/db"], 1, "Cannot open PostgreSQL"),
        (["list", "--store", "mysql://ada:s3cret@host"], 2, "Unknown store 'mysql'"),
        (["list", "--namespace", "bnak"], 1, "no namespace 'bnak'. It has 'bank'"),
        (["list", "--after", "x"], 2, "after must be the cursor"),
        (["inspect", "\x1b[2Jnope"], 1, r"Task '\x1b[2Jnope' was not found"),
        (["erase", "nope"], 1, "Task 'nope' was not found"),
        (["erase", "--tenant", "eu"], 2, "Give a task's id, --context-id or --caller"),
        (["retry"], 2, "Give a task's id, or a filter"),
        (["retry", "x", "--caller", ""], 2, "either a task's id or --caller"),
        (["signal", "x", "go", "yes"], 2, "VALUE must be JSON"),
        (["copy", "sqlite:///tasks.db"], 2, "The target is the source itself"),
        (["copy", "memory:"], 2, "A store in memory"),
    ],
)
async def test_a_mistake_gets_one_line(serve, command, sqlite, closed_port, monkeypatch, words, exit_code, text):
    await serve(sqlite)
    monkeypatch.setenv("ENVOI_STORE", sqlite)
    result = await command(*(word.format(port=closed_port) for word in words), "--json")
    assert (result.exit_code, result.stderr.count("\n")) == (exit_code, 1)
    assert text in result.stderr
    assert text in json.loads(result.stdout)["error"]["message"]
    assert "s3cret" not in result.output


async def test_stored_text_stays_text_in_a_pipe_and_in_a_terminal(serve, connect, command, sqlite):
    _, client = await serve(sqlite, auth=lambda request: NASTY)
    task = (await client.send(f"raise {NASTY}", context_id=NASTY)).task
    piped = [(await command(*words, store=sqlite)).stdout for words in (["list"], ["inspect", task.id])]
    on_screen = await asyncio.to_thread(in_a_terminal, "inspect", task.id, "--store", sqlite)
    for output in *piped, re.sub(r"\x1b\[[01]m|\r(?=\n)", "", on_screen):
        assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", output)
        assert r"\x1b]0;title\x07 [bold red]\x9b31m" in output
    assert piped[0].count("\n") == 1
    assert json.loads((await command("inspect", task.id, "--json", store=sqlite)).stdout)["caller"] == NASTY


def in_a_terminal(*words):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*ENVOI, "admin", *words], stdout=theirs, env=os.environ | {"COLUMNS": "200"}):
        os.close(theirs)
        output = b""
        with os.fdopen(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):  # Linux ends it with an error.
            while chunk := screen.read(65536):
                output += chunk
    return output.decode()
