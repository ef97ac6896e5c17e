"""Envoi on systems other than Linux, as far as one can be simulated: by its name, and by the modules that it lacks."""

import sys
import tomllib

import pytest
from processes import run
from support import ROOT

# Other packages are imported first, because they would look for what the simulated system really has.
PRETEND = """
import asyncio, os, socket, sys
import anyio, apsw, click, httpx2, starlette.requests, uvicorn.protocols.http.httptools_impl

asyncio.run(asyncio.sleep(0))  # This makes asyncio choose the real system's event loop.
sys.platform = sys.argv.pop(1)
for name in "fcntl", "grp", "pwd", "readline", "resource", "termios", "uvloop":
    if sys.platform != "darwin":
        sys.modules[name] = None
if sys.platform == "darwin":
    import fcntl
    for name in [name for name in vars(fcntl) if name.startswith("F_OFD_")]:
        delattr(fcntl, name)
else:
    del os.register_at_fork, socket.SO_REUSEPORT
"""
SERVE_AND_CALL = """
import envoi

@envoi.agent
async def agent(ctx):
    yield await ctx.step("shout", str.upper, await ctx.ask("What?"))
    yield await ctx.save_file(b"file", name="out.txt")

async def main():
    for number, store in enumerate(["memory:", "sqlite:///tasks.db", "file:tasks"]):
        server = envoi.Server(agent, store, files=f"files-{number}")
        async with envoi.Client(await server.start(port=0)) as client:
            chat = client.conversation()
            await chat.send("Hello")
            reply = await chat.send("quiet")
            print(reply.text, (await client.download(reply.files[0])).read_text())
        await server.stop()

asyncio.run(main())
"""
COMMAND = "from envoi._cli.main import main; main()"


@pytest.mark.parametrize("system", ["darwin", "win32"])
def test_an_agent_is_served_and_called_without_what_only_linux_has(system, tmp_path):
    result = run(sys.executable, "-c", PRETEND + SERVE_AND_CALL, system, cwd=tmp_path)
    assert result.stdout == "QUIET file\n" * 3, result.stderr


@pytest.mark.parametrize(
    ("system", "options", "said"),
    [
        ("win32", ["--workers", "2"], "--workers runs on Linux and macOS, and not on Windows"),
        ("win32", ["--reload"], "--reload runs on Linux and macOS, and not on Windows"),
        ("wasi", [], "Envoi's server runs on Linux, macOS and Windows, and cannot listen on wasi"),
    ],
)
def test_what_a_system_cannot_do_is_refused_at_the_start(system, options, said, tmp_path):
    (tmp_path / "agent.py").write_text("import envoi\nagent = envoi.agent(lambda ctx: None)")
    arguments = system, "serve", "agent.py", "--port", "0", *options
    result = run(sys.executable, "-c", PRETEND + COMMAND, *arguments, cwd=tmp_path)
    assert result.returncode != 0
    assert result.stderr.startswith(f"Error: {said}")
    assert not (tmp_path / ".envoi").exists()


def test_the_metadata_names_the_systems():
    classifiers = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
    systems = [each.rpartition(" :: ")[2] for each in classifiers if each.startswith("Operating System")]
    assert systems == ["MacOS", "Windows", "Linux"]
