"""The project as a user meets it: the demo, the benchmark, the wheel and the list of names."""

import json
import re
import shutil
import sys
import venv

import pytest
from manual import blocks_in
from processes import run, running
from support import ROOT

import envoi


def test_the_demo_does_its_work_and_exits():
    result = run(sys.executable, ROOT / "examples/demo.py")
    assert (result.returncode, result.stderr) == (0, "")
    assert "I have read 8 expenses" in result.stdout
    assert "That answer does not fit. Answer with a number." in result.stdout
    before, after = result.stdout.split("killed with SIGKILL")
    assert "Sales spent 301.40; over the limit: Client dinner." in before
    assert "Office spent 38.50; all within the limit." in after
    assert result.stdout.count(" spent ") == 5
    assert '{"who": "Research", "what": "Conference ticket", "amount": "450.00"}' in result.stdout
    assert "Try it yourself" in result.stdout


def test_only_the_listed_names_are_public():
    assert sorted(name for name in vars(envoi) if name[0] != "_" and name not in ("integrations", "testing")) == sorted(
        envoi.__all__
    )
    assert [name for name in envoi.__all__ if not getattr(envoi, name).__doc__] == []


def test_importing_envoi_loads_no_server_database_or_other_sdk():
    result = run(sys.executable, "-c", "import envoi, sys; print(*sys.modules)")
    assert "envoi" in result.stdout.split()
    assert not {"a2a", "apsw", "joserfc", "opentelemetry", "google", "pydantic", "starlette", "uvicorn"} & set(
        result.stdout.split()
    )


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("wrk") and shutil.which("npm")), reason="wrk or npm is not installed")
def test_the_benchmarks_loads_get_right_replies_from_every_server(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import clients
    import crowds
    import harness
    import loads

    for name in harness.BARE, harness.SDK, harness.JS, harness.MEMORY, harness.SQLITE:
        with harness.serving(name) as server:
            assert loads.load([server], 1, keyed=name == harness.SQLITE).rate > 0
            assert crowds.paced(server, 2, 3).median_ms > 0
            if name != harness.BARE:
                with loads.open_stream(server.port, 5) as response:
                    body = response.read()
            if name in (harness.MEMORY, harness.SQLITE):
                assert loads.load([server], 1, version="0.3").rate > 0
            for client in ("Envoi", "a2a-sdk") if name == harness.MEMORY else ():
                with clients.calling(client, server) as cost:
                    assert cost("chunks", 5).cpu_us > 0
    loads.check_stream(body, 5)
    with pytest.raises(SystemExit, match="A wrong stream"):
        loads.check_stream(body.replace(b"token 3", b"token 4"), 5)


def test_the_benchmark_renews_the_marked_figures_and_nothing_else(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from figures import table, with_blocks

    page = "Before\n<!-- figures: a-b -->\nold\n<!-- end -->\nAfter"
    blocks = [table("a-b", ["Work", "ms"], [["One", 1234.5], ["Two", 0.1234], ["Three", None]])]
    renewed = with_blocks(page, blocks)
    rows = "| Work | ms |\n|---|--:|\n| One | 1,234 |\n| Two | 0.12 |\n| Three |  |"
    assert renewed == with_blocks(renewed, blocks) == page.replace("old", f"\n{rows}\n")


HAS_ITS_DATA_FILES = """
import importlib.resources, envoi

shipped = "py.typed", "_console/static/console/index.html", "_console/static/common/dom.js", "_stores/postgres/001.sql"
print(all((importlib.resources.files(envoi) / name).is_file() for name in shipped))
"""


def check_the_readmes_agent(command, folder):
    """Serve it with this `envoi`, and kill the server between its question and the answer."""
    folder.mkdir()
    example = blocks_in(ROOT / "README.md")[0]
    (folder / example.file_name).write_text(example.text)
    serve = command, "serve", example.file_name, "--port", 0
    with running(*serve, cwd=folder) as server:
        asked = run(command, "send", server.url, "A-17")
    assert asked.stdout.splitlines() == ["Order A-17 arrived damaged."]
    assert "Refund it?" in asked.stderr
    task_id = re.search(r"--task-id (\S+)", asked.stderr)[1]
    with running(*serve, cwd=folder) as server:
        assert run(command, "send", server.url, "--task-id", task_id, "yes").stdout == "Refunded A-17.\n"


@pytest.mark.slow
def test_installed_from_git_and_from_a_wheel_it_runs_the_readmes_agent(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    identity = "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"
    for command in ["init"], ["add", "."], ["commit", "-m", "test"]:
        run("git", *identity, *command, cwd=source, check=True)
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env/bin/python"
    pip = sys.executable, "-m", "pip", "--python", python

    def check(how):
        assert run(python, "-c", HAS_ITS_DATA_FILES, cwd=tmp_path).stdout == "True\n"
        check_the_readmes_agent(tmp_path / "env/bin/envoi", tmp_path / how)

    run(*pip, "install", "--no-compile", f"git+{source.as_uri()}", check=True)
    check("from-git")
    assert len(json.loads(run(*pip, "list", "--format=json").stdout)) <= 20

    run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, source, check=True)
    run(*pip, "uninstall", "--yes", "envoi", check=True)
    run(*pip, "install", *tmp_path.glob("*.whl"), check=True)
    check("from-wheel")
