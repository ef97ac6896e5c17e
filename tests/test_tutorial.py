"""The tutorial, followed from top to bottom in one folder: its files are saved, and its commands are run.

A block of text after a command has lines that the command must print, in which "…" stands for anything. A line that
begins with "> " is typed. Only what differs between machines is replaced: the ports, the database, the model and a
task's id.
"""

import asyncio
import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest
from manual import blocks_in
from peer import Answer
from processes import Process, run
from services import free_port
from support import ROOT

PAGES = "first-agent", "model", "approval", "testing", "production"
# These make the environment that this test is already in. test_project.py installs Envoi for real.
INSTALLING = "mkdir shop", "python3 -m venv", "source .venv", "pip install"


class Reader:
    """Someone with a folder and two terminals."""

    def __init__(self, folder, replacements):
        self.folder = folder
        self.replacements = replacements
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = os.environ | {"PATH": path, "PORT": replacements["8000"]}
        self.servers = []
        self.output = ""
        self.checked_lines = 0

    def follow(self, blocks):
        for block, following in zip(blocks, [*blocks[1:], None], strict=True):
            if block.language == "python":
                self.save(block)
            elif block.language == "sh":
                typed = re.findall(r"(?m)^> (.*\n)", following.text) if following else []
                for command in self.localize(block.text).splitlines():
                    self.enter(command, "".join(typed))
            else:
                self.expect(self.localize(block.text))

    def localize(self, text):
        return re.sub("|".join(map(re.escape, self.replacements)), lambda match: self.replacements[match[0]], text)

    def save(self, block):
        (self.folder / block.file_name).write_text(block.text)
        for server in self.servers:
            server.wait_for("Reloading")
            server.wait_for("is ready")

    def enter(self, command, typed):
        if command.startswith("export "):
            self.environment |= dict(assignment.split("=", 1) for assignment in shlex.split(command)[1:])
        elif command.startswith("envoi serve "):
            self.serve(command)
        elif not command.startswith(INSTALLING):
            result = run("bash", "-c", command, input=typed, cwd=self.folder, env=self.environment)
            self.output = result.stdout + result.stderr
            assert result.returncode == 0 or self.output.startswith("Error: HTTP 403"), self.output
            if task := re.search(r"--task-id (\S+)", self.output):
                self.replacements["TASK_ID"] = task[1]

    def serve(self, command):
        """A server in the foreground has the first terminal, so it is stopped before the next starts."""
        self.stop([server for server in self.servers if not server.is_in_background])
        server = Process(shlex.split(command.removesuffix("&")), cwd=self.folder, env=self.environment)
        server.is_in_background = command.endswith("&")
        self.servers.append(server)
        self.output = server.ready().log

    def stop(self, servers):
        for server in list(servers):
            self.servers.remove(server)
            server.popen.terminate()
            server.wait()
            server.kill()

    def expect(self, text):
        printed = [" ".join(line.split()) for line in self.output.splitlines()]
        for line in text.splitlines():
            if not line.startswith("> "):
                pattern = ".*".join(re.escape(" ".join(piece.split())) for piece in line.split("…"))
                assert any(re.fullmatch(pattern, each) for each in printed), f"{line!r} is not in:\n{self.output}"
                self.checked_lines += 1


def completion(text):
    chunk = {"choices": [{"index": 0, "delta": {"content": text}}]}
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    return Answer(body.encode(), headers={"content-type": "text/event-stream"})


@pytest.mark.slow
async def test_the_tutorial_works_as_it_is_written(tmp_path, peer, postgres):
    peer.answers = [completion("Rooibos."), completion("Five minutes.")]
    replacements = {port: str(free_port()) for port in ("8000", "8001", "8002")}
    replacements["http://127.0.0.1:11434"] = peer.url
    replacements["postgresql://postgres:tea@127.0.0.1:5432/postgres"] = postgres
    reader = Reader(tmp_path, replacements)
    try:
        for page in PAGES:
            await asyncio.to_thread(reader.follow, blocks_in(ROOT / f"docs/tutorial/{page}.md"))
    finally:
        await asyncio.to_thread(reader.stop, reader.servers)
    told = [message["content"] for message in peer.requests[1].json["messages"][1:]]
    assert told == ["Which tea is good in the evening?", "Rooibos.", "How long should I steep it?"]
    assert reader.checked_lines > 20
    assert sorted(PAGES) == sorted(page.stem for page in ROOT.glob("docs/tutorial/*.md"))
