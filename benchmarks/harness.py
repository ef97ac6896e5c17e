"""Starting the servers, and the loads that are put on them. Every reply is checked."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
SDK, MEMORY, SQLITE = "a2a-sdk, memory", "Envoi, memory", "Envoi, SQLite"
JS, BARE, KEYED = "JS SDK, memory", "Bare ASGI", "Envoi, memory, key"
SDK_CLUSTER, POSTGRES = "a2a-sdk, PostgreSQL", "Envoi, PostgreSQL"
# a2a-sdk traces by default. It is measured without, at its best.
_ENV = {**os.environ, "OTEL_INSTRUMENTATION_A2A_SDK_ENABLED": "false"}
_ENV |= {"NODE_ENV": "production", "NODE_PATH": str(HERE.parent / ".venv/peers/node/node_modules")}
_ENV.pop("PYTHONDONTWRITEBYTECODE", None)  # or an import would be timed with its compiling


class Running(NamedTuple):
    port: int
    pid: int


class Load(NamedTuple):
    sends: int
    rate: float
    p99_ms: float


@contextlib.contextmanager
def scratch():
    # Beside the code, not in /tmp, which may be a RAM disk where fsync costs nothing.
    with tempfile.TemporaryDirectory(dir=HERE, prefix=".run-") as folder:
        yield folder


@contextlib.contextmanager
def serving(name, folder=None, database=None, source=None):
    """`source` is a folder with another copy of Envoi."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with contextlib.nullcontext(folder) if folder else scratch() as folder, Path(folder, "log").open("w+") as log:
        script, *arguments = {
            SDK: ["serve_a2a_sdk.py"],
            JS: ["serve_js.cjs"],
            BARE: ["serve_asgi.py"],
            MEMORY: ["serve_envoi.py", "memory:"],
            SQLITE: ["serve_envoi.py", f"sqlite:///{folder}/tasks.db"],
            KEYED: ["serve_envoi.py", "memory:", "bench-key"],
            SDK_CLUSTER: ["serve_a2a_sdk.py", database],
            POSTGRES: ["serve_envoi.py", database],
        }[name]
        program = "node" if name == JS else sys.executable
        environment = _ENV | ({"PYTHONPATH": str(source)} if source else {})
        process = subprocess.Popen([program, HERE / script, str(port), *arguments], stderr=log, env=environment)
        try:
            if not _comes_up(port, process):
                log.seek(0)
                sys.exit(f"{name} did not start:\n{log.read()}")
            yield Running(port, process.pid)
        finally:
            process.kill()
            process.wait()


def _comes_up(port, process):
    for _ in range(600):
        with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
            return True
        if process.poll() is not None:
            break
        time.sleep(0.05)
    return False


def megabytes(pid, field):
    (line,) = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def python_seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=_ENV)
    return time.perf_counter() - began


def sends_per_second(port, seconds, version="1.0"):
    return load(port, seconds, version).rate


def load(port, seconds, version="1.0"):
    command = ["wrk", "-t1", "-c32", f"-d{seconds}s", "--timeout=10s", "-s", HERE / "send.lua"]
    command += [f"http://127.0.0.1:{port}/", "--", version]
    output = subprocess.run(command, capture_output=True, text=True, check=True)
    counts = json.loads(output.stdout.splitlines()[-1])
    if counts["bad"] or not counts["good"]:
        sys.exit(f"Wrong or missing replies: {counts}")
    return Load(counts["good"], counts["good"] / counts["seconds"], counts["p99_ms"])


@contextlib.contextmanager
def call(port, method, params):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    headers = {"Content-Type": "application/json", "A2A-Version": "1.0"}
    with contextlib.closing(connection):
        connection.request("POST", "/", body, headers)
        yield connection.getresponse()


def result(port, method, **params):
    with call(port, method, params) as response:
        answer = json.load(response)
    return answer["result"] if "result" in answer else sys.exit(f"{method} failed: {answer}")


def message(text):
    return {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]}


def open_stream(port, chunks):
    return call(port, "SendStreamingMessage", {"message": message(str(chunks))})


def check_stream(body, chunks):
    events = [json.loads(line[5:])["result"] for line in body.splitlines() if line.startswith(b"data:")]
    texts = [event["artifactUpdate"]["artifact"]["parts"][0]["text"] for event in events if "artifactUpdate" in event]
    ending = events[-1].get("statusUpdate", {}).get("status", {}).get("state")
    if texts != [f"token {number} " for number in range(chunks)] or ending != "TASK_STATE_COMPLETED":
        sys.exit(f"A wrong stream: {len(texts)} of {chunks} chunks, ending in {ending}")


def stream_seconds(port, chunks):
    """From the request to the last byte. The checking comes after the clock has stopped."""
    start = time.perf_counter()
    with open_stream(port, chunks) as response:
        body = response.read()
    seconds = time.perf_counter() - start
    check_stream(body, chunks)
    return seconds


def client_microseconds(client, port, work, count):
    """CPU time for each call or chunk, in a process that does nothing else."""
    command = [sys.executable, HERE / "call.py", client, str(port), work, str(count)]
    return float(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=_ENV).stdout) / count * 1e6


def verdict(label, value, at_least=None, at_most=None):
    met = value >= at_least if at_most is None else value <= at_most
    target = f"at least {at_least}" if at_most is None else f"at most {at_most}"
    print(f"{label:52}{value:7.1f}   {'meets' if met else 'MISSES'} {target}")
    return met
