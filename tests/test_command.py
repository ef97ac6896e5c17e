import os
import pty
import re
import signal
import socket
import subprocess

import pytest
from processes import ENVOI, run, running

AGENTS = """
import envoi

@envoi.agent
async def clerk(ctx):
    if ctx.text == "ask":
        yield envoi.TaskStatus.input_required("Which one?")
    yield envoi.TaskStatus.working("Thinking")
    yield ctx.text
    if ctx.data is not None:
        yield {"got": ctx.data}
    for file in ctx.files:
        yield file

server = envoi.Server(clerk, base_path="/desk")
in_memory = envoi.Server(clerk, store="memory:")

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


def test_an_agent_cannot_drive_the_terminal(folder):
    ours, theirs = pty.openpty()
    with serving(folder, "in_memory") as server:
        subprocess.run([*ENVOI, "send", server.url, "\x1b[2Jgone"], stdout=theirs, check=True, timeout=60)
    assert os.read(ours, 100) == b"\\x1b[2Jgone\r\n"
    os.close(ours)
    os.close(theirs)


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
