"""Starting the servers, and reading what their processes use."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from services import sql

HERE = Path(__file__).parent
ROOT = HERE.parent

SDK, JS, BARE = "a2a-sdk, memory", "JavaScript SDK, memory", "Bare ASGI"
MEMORY, SQLITE, POSTGRES = "Envoi, memory", "Envoi, SQLite", "Envoi, PostgreSQL"
SDK_POSTGRES, GUARDED = "a2a-sdk, PostgreSQL", "Envoi, memory, with an API key"
GRANIAN, HYPERCORN = "Envoi, SQLite, on Granian", "Envoi, SQLite, on Hypercorn"
MEASURED = "Envoi, SQLite, with `--metrics-port`"

# a2a-sdk traces by default. It is measured without, at its best.
ENVIRONMENT = {**os.environ, "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}
ENVIRONMENT |= {"NODE_ENV": "production", "NODE_PATH": str(ROOT / ".venv/peers/node/node_modules")}
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)  # Otherwise an import would be timed with its compiling.


class Running(NamedTuple):
    port: int
    pid: int


@contextlib.contextmanager
def scratch():
    # It is beside the code, since /tmp may be a RAM disk, where fsync costs nothing.
    with tempfile.TemporaryDirectory(dir=HERE, prefix=".run-") as folder:
        yield folder


@contextlib.contextmanager
def serving(name, *options, folder=None, database=None, source=None):
    """A server that runs in `folder`, where the default store is. `source` is a folder with another copy of Envoi."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with contextlib.nullcontext(folder) if folder else scratch() as folder, tempfile.TemporaryFile("w+") as log:
        environment = ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, [source, HERE])))}
        command = [*_command(name, str(port), database), *options]
        process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, env=environment, process_group=0)
        try:
            if not _comes_up(port, process):
                log.seek(0)
                sys.exit(f"{name} did not start:\n{log.read()}")
            yield Running(port, process.pid)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Its workers are in its group.
            process.wait()


def _command(name, port, database):
    python = sys.executable
    envoi = python, "-m", "envoi", "serve", "--port", port
    hosted = "serve_hosted:server"
    return {
        SDK: (python, HERE / "serve_a2a_sdk.py", port),
        SDK_POSTGRES: (python, HERE / "serve_a2a_sdk.py", port, database),
        JS: ("node", HERE / "serve_js.cjs", port),
        BARE: (python, HERE / "serve_asgi.py", port),
        MEMORY: (*envoi, "serve_envoi:agent", "--store", "memory:"),
        GUARDED: (*envoi, "serve_envoi:guarded", "--store", "memory:"),
        SQLITE: (*envoi, "serve_envoi:agent"),
        MEASURED: (*envoi, "serve_envoi:agent", "--metrics-port", "0"),
        POSTGRES: (*envoi, "serve_envoi:agent", "--store", database),
        GRANIAN: (python, "-m", "granian", "--interface=asgi", "--loop=uvloop", "--port", port, hosted),
        HYPERCORN: (python, "-m", "hypercorn", "--worker-class=uvloop", f"--bind=127.0.0.1:{port}", hosted),
    }[name]


def _comes_up(port, process):
    """Some servers listen before they can answer, so it waits for an answer."""
    for _ in range(600):
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port), 30) as connection:
            connection.sendall(b"GET /health HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
            return bool(connection.recv(1))
        if process.poll() is not None:
            break
        time.sleep(0.05)
    return False


def megabytes(pid, field="VmRSS"):
    (line,) = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def cpu_seconds(*pids):
    """What these processes and their children have used so far, in all their threads."""
    ticks = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            fields = path.read_text().rpartition(")")[2].split()
            if int(path.parent.name) in pids or int(fields[1]) in pids:
                ticks += sum(map(int, fields[11:15]))  # The last two count the children that have ended.
    return ticks / os.sysconf("SC_CLK_TCK")


def python_seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=ENVIRONMENT)
    return time.perf_counter() - began


def new_database(postgres, name):
    """The URL of another database in that PostgreSQL."""
    sql(postgres.url, f"CREATE DATABASE {name}")
    return f"{postgres.url.rpartition('/')[0]}/{name}"
