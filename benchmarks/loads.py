"""Sends and single streams. Every reply is checked."""

import contextlib
import http.client
import json
import random
import subprocess
import sys
import time
from typing import NamedTuple

from harness import HERE, cpu_seconds

CONNECTIONS = 32


class Load(NamedTuple):
    sends: int
    rate: float
    p99_ms: float
    cpu_us: float  # What the servers use for each send.


def load(servers, seconds, *, keyed=False, version="1.0"):
    """Blocking sends from wrk, over so many connections to each server."""
    pids = [server.pid for server in servers]
    cpu_before, runs = cpu_seconds(*pids), []
    for server in servers:
        command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=10s", "-s", HERE / "send.lua"]
        command += [f"http://127.0.0.1:{server.port}/", "--", version, str(random.getrandbits(48)), *["keyed"] * keyed]
        runs.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    counts = [json.loads(run.communicate()[0].splitlines()[-1]) for run in runs]
    if any(each["bad"] or not each["good"] for each in counts):
        sys.exit(f"Wrong or missing replies: {counts}")
    sends = sum(each["good"] for each in counts)
    return Load(
        sends,
        sum(each["good"] / each["seconds"] for each in counts),
        max(each["p99_ms"] for each in counts),
        1e6 * (cpu_seconds(*pids) - cpu_before) / sends,
    )


@contextlib.contextmanager
def call(port, method, params):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    headers = {"Content-Type": "application/json", "A2A-Version": "1.0", "X-API-Key": "bench-key"}
    with contextlib.closing(connection):
        connection.request("POST", "/", body, headers)
        yield connection.getresponse()


def result(port, method, **params):
    with call(port, method, params) as response:
        answer = json.load(response)
    return answer["result"] if "result" in answer else sys.exit(f"{method} failed: {answer}")


def message(text):
    return {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]}


def started(port, text):
    """The id of a task that is not waited for."""
    return result(port, "SendMessage", message=message(text), configuration={"returnImmediately": True})["task"]["id"]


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
