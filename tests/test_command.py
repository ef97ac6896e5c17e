import json
import os
import pty
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from processes import ENVOI, Process, run, running

AGENTS = """
import asyncio, dataclasses, msgspec
from decimal import Decimal
from typing import Annotated, Literal
import envoi

@envoi.agent
async def clerk(ctx):
    if ctx.text == "hang":
        await asyncio.Event().wait()
    if ctx.text == "slow":
        await asyncio.sleep(0.5)
    if ctx.text == "fail":
        yield envoi.TaskStatus.failed("No")
    if ctx.text == "escape":
        yield envoi.Part(raw=b"x", filename="../../\\x1b[2Jout.txt")
    if ctx.text == "ask":
        yield envoi.TaskStatus.input_required("Which one?")
    yield envoi.TaskStatus.working("Thinking")
    yield ctx.text
    if ctx.data is not None:
        yield {"got": ctx.data}
    for file in ctx.files:
        yield file

@dataclasses.dataclass
class Parcel:
    size: Literal["small", "\\x1b[2Jlarge"]
    weight: Decimal
    note: Annotated[str | None, msgspec.Meta(description="For the driver")] = None

@envoi.agent
async def forms(ctx):
    answers = [await ctx.ask("Well?", kind) for kind in (str, bool, Literal["red", "blue"], Parcel)]
    return repr(answers[:3] + [answers[3].size])

server = envoi.Server(clerk, base_path="/desk")
in_memory = envoi.Server(clerk, store="memory:")

locked = envoi.Server(clerk, store="memory:", auth=envoi.auth.Bearer({"s3cret": "me"}))

def undecorated(ctx): ...
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "agents.py").write_text(AGENTS, encoding="utf-8-sig", newline="\r\n")
    return tmp_path


def serving(folder, name, *options):
    return running(*ENVOI, "serve", f"agents.py:{name}", "--port", 0, *options, cwd=folder)


def test_serve_keeps_tasks_in_sqlite_and_send_answers_a_question_after_a_restart(folder):
    with serving(folder, "clerk") as server:
        asked = run(*ENVOI, "send", server.url, "ask")
        server.popen.send_signal(signal.SIGTERM)
        assert server.wait() == 0
    assert (asked.returncode, asked.stdout) == (0, "Which one?\n")
    assert [path.name for path in (folder / ".envoi").iterdir()] == ["tasks.db"]

    with serving(folder, "server") as server:
        assert server.url.endswith("/desk")
        task_id = re.search(r"--task-id (\S+)", asked.stderr)[1]
        answered = run(*ENVOI, "send", server.url, "green", "--task-id", task_id, "--stream")
    assert (answered.stdout, answered.stderr) == ("green\n", "[Thinking]\n")


def test_chat_and_send_show_what_a_question_takes(folder):
    with serving(folder, "forms") as server:
        chat = run(*ENVOI, "chat", server.url, input='go\nany\nyes\nblue\n{"size": "small", "weight": 1}\n')
        task_id = re.search(r"--task-id (\S+)", run(*ENVOI, "send", server.url, "go").stderr)[1]
        sent = run(*ENVOI, "send", server.url, "any", "--task-id", task_id)
    assert chat.stdout.splitlines()[-1] == "['any', True, 'blue', 'small']"
    assert chat.stderr.splitlines()[1:] == [
        "Answer with yes or no.",
        "Answer with one of: red, blue.",
        "Answer with a JSON object that has these fields:",
        "  size: one of: \\x1b[2Jlarge, small",
        "  weight: a number",
        "  note: text or null (optional). For the driver",
    ]
    assert (sent.stdout, sent.stderr.splitlines()[0]) == ("Well?\n", "Answer with yes or no.")


def test_send_takes_files_data_and_standard_input(folder):
    (folder / "photo.png").write_bytes(b"\x89PNG")
    with serving(folder, "in_memory") as server:
        options = "--file", "photo.png", "--data", "[9007199254740993]", "--save", "out"
        result = run(*ENVOI, "send", server.url, "-", *options, cwd=folder, input="\ufeffCafé")
        missing = run(*ENVOI, "send", server.url, "hi", "--task-id", "gone")
    assert result.stdout == 'Café\n{"got":[9007199254740993]}\n'
    assert (folder / "out/photo.png").read_bytes() == b"\x89PNG"
    assert (missing.returncode, missing.stderr) == (1, "Error: Task 'gone' was not found\n")
    assert not (folder / ".envoi").exists()


def in_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    subprocess.run([*ENVOI, *arguments], stdout=theirs, stderr=theirs, check=True, timeout=60)
    shown = os.read(ours, 65536).decode()
    os.close(ours)
    os.close(theirs)
    return shown


@pytest.mark.slow
def test_a_terminal_gets_a_spinner_and_tables_and_no_agent_can_drive_it(folder):
    with serving(folder, "in_memory") as server:
        assert re.search(r"(submitted|working) \ds.*slow", in_a_terminal("send", server.url, "slow"), re.S)
        texts = in_a_terminal("send", server.url, "\x1b[2Jgone"), in_a_terminal("send", server.url, "escape")
        table = in_a_terminal("task", "list", server.url)
    assert ("\\x1b[2Jgone" in texts[0], "State" in table, table.count("completed")) == (True, True, 3)
    assert "\x1b[2J" not in "".join([*texts, table])


@pytest.mark.slow
def test_tasks_are_started_listed_canceled_and_followed(folder):
    with serving(folder, "locked") as server:

        def envoi(command, *arguments, **options):
            return run(*ENVOI, *command.split(), server.url, *arguments, env=os.environ | secret, **options)

        secret = {}
        refused = envoi("send", "hi", "-o", "json")
        assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (4, "A2ACLI_ERR_AUTH_FAILED")
        secret = {"ENVOI_BEARER": "s3cret"}
        task_id = envoi("send", "hang", "--async").stdout.strip()
        assert envoi("task list", "--state", "working").stdout.split("\t")[::3] == [task_id, "hang\n"]
        assert envoi("task cancel", task_id).stdout == "canceled\n"
        assert json.loads(envoi("task get", task_id, "-o", "json").stdout)["status"]["state"] == "TASK_STATE_CANCELED"
        assert envoi("task subscribe", task_id, "--fail").returncode == 1
        assert [envoi("send", "fail", *flag).returncode for flag in ([], ["--fail"])] == [0, 1]
        lines = envoi("send", "hi", "--stream", "-o", "json").stdout.splitlines()
        assert [next(iter(json.loads(line))) for line in (lines[0], lines[-1])] == ["task", "statusUpdate"]
        assert envoi("chat", input="ask\n/help\n/file ~nobody9/a\ngreen\n/quit\n").stdout == "Which one?\ngreen\n"


def test_download_stays_in_its_folder_and_overwrites_nothing(folder):
    with serving(folder, "in_memory") as server:
        task_id = json.loads(run(*ENVOI, "send", server.url, "escape", "-o", "json").stdout)["task"]["id"]
        printed = [run(*ENVOI, "task", "download", server.url, task_id, "a/b/c", cwd=folder).stdout for _ in range(2)]
    saved = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*.txt")}
    assert set(saved) == set("".join(printed).splitlines())
    assert all(name.startswith("a/b/c/") and name.isprintable() for name in saved)
    assert sorted(saved.values()) == [b"escape", b"escape", b"x", b"x"]


def test_files_as_windows_saves_them_give_the_same_result(folder):
    with serving(folder, "in_memory") as server:
        clean = run(*ENVOI, "card", "get", server.url, "-o", "json").stdout
        for name, value in ("card", json.loads(clean)), ("data", {"städte": ["東京"]}):
            text = json.dumps(value, indent=1, ensure_ascii=False)
            (folder / f"{name}.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
        assert run(*ENVOI, "card", "get", "card.json", "-o", "json", cwd=folder).stdout == clean
        sent = run(*ENVOI, "send", "card.json", "--data", "@data.json", cwd=folder)
    assert json.loads(sent.stdout) == {"got": {"städte": ["東京"]}}


@pytest.mark.slow
def test_reload_serves_the_changed_file_and_outlasts_a_broken_one(folder):
    source = folder / "agents.py"
    with serving(folder, "in_memory", "--reload") as server:
        source.write_text("def broken(")
        server.wait_for("SyntaxError")
        source.write_text(AGENTS.replace("yield ctx.text", "yield ctx.text.upper()"))
        assert run(*ENVOI, "send", server.url, "hi").stdout == "HI\n"


@pytest.mark.slow
def test_reload_notices_a_package_that_is_moved_in(folder, tmp_path_factory):
    package = tmp_path_factory.mktemp("elsewhere") / "helpers"
    package.mkdir()
    (package / "__init__.py").touch()
    with serving(folder, "in_memory", "--reload") as server:
        package.rename(folder / "helpers")
        assert server.wait_for("Reloading")


HOLDS_A_WORKER = """
import os, sys, time

if "--as-worker" in sys.argv:
    print("importing", file=sys.stderr, flush=True)
    while not os.path.exists("go"):
        time.sleep(0.01)
"""


@pytest.mark.slow
def test_a_change_while_the_first_worker_starts_is_reloaded_too(folder):
    source = folder / "agents.py"
    source.write_text(AGENTS + HOLDS_A_WORKER)
    server = Process([*ENVOI, "serve", "agents.py:in_memory", "--port", 0, "--reload"], cwd=folder)
    try:
        server.wait_for("importing")
        source.write_text(AGENTS.replace("yield ctx.text", "yield ctx.text.upper()"))
        server.wait_for("Reloading")
        (folder / "go").touch()
        assert run(*ENVOI, "send", server.ready().url, "hi").stdout == "HI\n"
    finally:
        server.kill()


def test_a_shell_completes_commands():
    script = run(*ENVOI, "completion", "bash").stdout
    path = f"{Path(ENVOI[0]).parent}:{os.environ['PATH']}"
    asking = 'COMP_WORDS=(envoi task d); COMP_CWORD=2; _envoi_completion envoi; echo "${COMPREPLY[@]}"'
    assert run("bash", "-c", f"{script}\n{asking}", env=os.environ | {"PATH": path}).stdout == "download\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "exit_code", "said"),
    [
        ("serve missing.py:clerk", 2, "There is no file missing.py"),
        ("serve no.such.module:clerk", 2, "There is no module 'no.such.module'"),
        ("serve agents.py:clark", 2, "Name one of the agents in agents.py: agents.py:clerk"),
        ("serve agents:undecorated", 2, "Decorate it with @envoi.agent"),
        ("serve agents.py:clerk --store tasks.db", 2, "Unknown store 'tasks.db'"),
        ("serve agents.py:clerk --port 0 --store sqlite:///agents.py", 1, "not a database"),
        ("serve agents.py:clerk --port {taken}", 1, "the port is already in use"),
        ("serve agents.py:in_memory --workers 2", 2, "--workers needs a store that processes can share"),
        ("serve agents.py:clerk --port 0 --workers 3 --store sqlite:///agents.py", 1, "not a database"),
        ("send http://127.0.0.1:{closed} --file nowhere.csv", 2, "There is no file nowhere.csv"),
        ("card get nowhere.json", 2, "nowhere.json"),
        ("send ftp://host hi", 2, "takes a URL"),
        ("send http://127.0.0.1:{closed} hi", 3, "Cannot connect"),
        ("send http://127.0.0.1:{taken} hi --timeout 0.1", 5, "within 0.1 seconds"),
    ],
)
def test_a_mistake_gets_one_line(folder, arguments, exit_code, said):
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = {"taken": taken.getsockname()[1], "closed": closed.getsockname()[1]}
        result = run(*ENVOI, *arguments.format(**ports).split(), cwd=folder)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (exit_code, "", 1)
    assert said in result.stderr


def test_output_is_utf_8_in_any_locale(tmp_path):
    (tmp_path / "card.json").write_text('{"name": "Zo\\u00eb"}')
    result = run(
        *ENVOI, "card", "get", tmp_path / "card.json", "-o", "json", env={**os.environ, "PYTHONIOENCODING": "ascii"}
    )
    assert json.loads(result.stdout)["name"] == "Zoë"
