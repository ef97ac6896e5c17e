"""What slow readers, idle tasks and crashes cost."""

import json
import sys
import time

from figures import Goal, table
from harness import MEMORY, SQLITE, megabytes, scratch, serving
from loads import check_stream, message, open_stream, result, started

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
        started(server.port, str(CHUNKS))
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
            sizes.append(megabytes(server.pid))
    return sizes[1] - sizes[0]


def takeover_seconds():
    """From a kill -9, with the lease just renewed, until a second process has dealt with the task."""
    with scratch() as folder, serving(SQLITE, folder=folder) as survivor:
        with serving(SQLITE, folder=folder) as victim:
            started(victim.port, "hang")
        killed = time.perf_counter()
        wait_until_in("TASK_STATE_FAILED", survivor.port)
        return time.perf_counter() - killed


def measure():
    stalling = f"Memory that a reader adds by stalling during {CHUNKS:,} chunks"
    goals = [
        Goal(f"{stalling}, SQLite, MB", stalled_reader_megabytes(SQLITE), at_most=10),
        Goal(f"{stalling}, in memory, MB", stalled_reader_megabytes(MEMORY), at_most=10),
        Goal("Memory that 5,000 waiting tasks with 10 KB of state add, MB", waiting_tasks_megabytes(5_000), at_most=5),
        Goal("From kill -9 until another process has taken up the task, s", takeover_seconds(), at_most=15),
    ]
    yield table("resilience", ["Figure", "Measured"], [goal[:2] for goal in goals])
    yield from goals
