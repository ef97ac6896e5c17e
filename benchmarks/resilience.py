"""What slow readers, idle tasks and crashes cost."""

import json
import sys
import time

from harness import SQLITE, check_stream, megabytes, message, open_stream, result, scratch, serving

CHUNKS = 100_000


def wait_until_in(state, port):
    for _ in range(1200):
        if result(port, "ListTasks", status=state)["totalSize"]:
            return
        time.sleep(0.05)
    sys.exit(f"No task reached {state}")


def stalled_reader_megabytes(name):
    """Peak memory with a reader that stops after its first event, less that of the same task with no reader."""
    with serving(name) as server:
        result(server.port, "SendMessage", message=message(str(CHUNKS)), configuration={"returnImmediately": True})
        wait_until_in("TASK_STATE_COMPLETED", server.port)
        alone = megabytes(server.pid, "VmHWM")
    with serving(name) as server, open_stream(server.port, CHUNKS) as response:
        first = response.readline()
        wait_until_in("TASK_STATE_COMPLETED", server.port)
        check_stream(first + response.read(), CHUNKS)
        return megabytes(server.pid, "VmHWM") - alone


def waiting_tasks_megabytes(count):
    """Each has 10 KB of state. The first batch fills SQLite's page cache and is not counted."""
    with serving(SQLITE) as server:
        sizes = []
        for batch in 1_000, count:
            for _ in range(batch):
                task = result(server.port, "SendMessage", message=message("ask"))["task"]
                if task["status"]["state"] != "TASK_STATE_INPUT_REQUIRED":
                    sys.exit(f"A wrong reply: {json.dumps(task)}")
            sizes.append(megabytes(server.pid, "VmRSS"))
    return sizes[1] - sizes[0]


def takeover_seconds():
    """From a kill -9, with the lease just renewed, until a second process has dealt with the task."""
    with scratch() as folder, serving(SQLITE, folder) as survivor:
        with serving(SQLITE, folder) as victim:
            result(victim.port, "SendMessage", message=message("hang"), configuration={"returnImmediately": True})
        killed = time.perf_counter()
        wait_until_in("TASK_STATE_FAILED", survivor.port)
        return time.perf_counter() - killed
