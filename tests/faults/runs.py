"""The two runs: one with faults, and a long one without."""

import asyncio
import contextlib
import itertools
import random
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path

from receiver import Receiver

from . import checker
from .databases import DATABASES
from .fleet import FAULTS, Fleet
from .sabotage import sabotaged
from .traffic import Caller, Witness, receive_webhooks, stored_tasks

CALLERS = 32
SETTLE_SECONDS = 30
SOAK_JOBS_A_SECOND = 20


@contextlib.asynccontextmanager
async def _stage(store, seed, without=None, **settings):
    async with contextlib.AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        database = DATABASES[store](stack, folder)
        fleet = stack.enter_context(Fleet(database, without and sabotaged(without, folder), **settings))
        fleet.start(*fleet.ports)
        receiver, witness = await stack.enter_async_context(Receiver()), Witness()
        stack.callback(asyncio.create_task(receive_webhooks(receiver, witness, random.Random(seed))).cancel)
        callers = [Caller(f"{seed}-{number}", fleet.ports, receiver.url, witness) for number in range(CALLERS)]
        for caller in callers:
            stack.push_async_callback(caller.http.aclose)
        yield database, fleet, witness, callers


async def under_faults(store, *, seed, faults, tasks, without=None):
    """Returns some counts, and the violations. The seed fixes what is done, but not how it interleaves."""
    chance, inflicted = random.Random(seed), Counter()
    async with _stage(store, seed, without) as (database, fleet, witness, callers):
        database.audit()

        async def keep_calling(caller):
            while inflicted.total() < faults or len(witness.tasks) < tasks:
                await caller.do_a_job()

        async with asyncio.timeout(60 + 10 * faults + tasks / 20), asyncio.TaskGroup() as group:
            for caller in callers:
                group.create_task(keep_calling(caller))
            for fault in itertools.islice(itertools.cycle(FAULTS), faults):
                await asyncio.sleep(chance.uniform(0.2, 1))
                while len(witness.tasks) < tasks * inflicted.total() / faults:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
                await asyncio.to_thread(fleet.inflict, fault, chance)
                inflicted[fault] += 1

        http, port = callers[0].http, fleet.ports[0]
        with contextlib.suppress(TimeoutError):  # then the checker says what is stuck
            async with asyncio.timeout(SETTLE_SECONDS):
                while database.unsettled():  # noqa: ASYNC110
                    await asyncio.sleep(0.2)
        stored, batches = await stored_tasks(http, port), database.batches()

    reruns = sum(
        len({token[-12:] for token in each["parts"][0]["text"].split()}) > 1
        for task in stored
        for each in task.get("artifacts", ())
    )
    seen = witness.tasks.values()
    counts = {
        "faults": dict(inflicted),
        "tasks": dict(Counter(task["status"]["state"].removeprefix("TASK_STATE_").lower() for task in stored)),
        "events": sum(body.count(b"\n") + 1 for _, _, body in batches),
        "turns resumed from a checkpoint": reruns,
        "streams": sum(len(each.streams) for each in seen),
        "webhook posts": sum(len(each.posts) for each in seen),
    }
    return counts, checker.violations(witness, stored, batches)


async def soak(store, *, seed, seconds):
    """Steady traffic with a short retention. Returns each resource's peak in each third of the run."""
    keep, samples = seconds / 30, []
    async with _stage(store, seed, keep_finished=keep, keep_waiting=keep, lease=10) as (
        database,
        fleet,
        witness,
        callers,
    ):
        began = time.monotonic()

        async def keep_calling(caller, number):
            for job in range(number, int(seconds * SOAK_JOBS_A_SECOND), CALLERS):
                await asyncio.sleep(began + job / SOAK_JOBS_A_SECOND - time.monotonic())
                await caller.do_a_job()

        async with asyncio.timeout(2 * seconds), asyncio.TaskGroup() as group:
            for number, caller in enumerate(callers):
                group.create_task(keep_calling(caller, number))
            for _ in range(90):
                await asyncio.sleep(seconds / 90)
                samples.append((*map(sum, zip(*map(_use, fleet.pids), strict=True)), database.size() / 1e6))
    names = "memory, MB", "file descriptors", "database, MB"
    peaks = {
        name: [round(max(values[at : at + 30]), 1) for at in (0, 30, 60)]
        for name, values in zip(names, zip(*samples, strict=True), strict=True)
    }
    growing = [("still growing", name) for name, (_, middle, last) in peaks.items() if last > 1.1 * middle]
    return {"tasks": len(witness.tasks), **peaks}, growing + [("unexpected answer", each) for each in witness.surprises]


def _use(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e6, len(list(Path(f"/proc/{pid}/fd").iterdir()))
