"""What callers do. Each scenario goes on as a real caller would if a request is refused or its connection breaks."""

import asyncio
import contextlib

from faults.traffic import BARE_MESSAGE, ENDS_TURN, Unanswered

SCENARIOS = {}


def scenario(**settings):
    def register(function):
        SCENARIOS[function.__name__.replace("_", "-")] = function, settings
        return function

    return register


def job(steps=4, pause=0.01, **extras):
    return {"steps": steps, "pause": pause, "asks": False, "webhook": False, **extras}


async def accepted(run, task_id, work, **options):
    """Sends until the caller has a task. Without a key each try is a new message."""
    for _ in range(60):
        if found := await run.caller.send(task_id, work, **options):
            return found
        await asyncio.sleep(1)
    raise AssertionError("no message was ever accepted")


async def watch(run, task_id, condition):
    for _ in range(600):
        with contextlib.suppress(Unanswered):
            await run.caller.call("GetTask", {"id": task_id})
            if condition(task := run.witness.tasks[task_id].snapshots[-1]):
                return task
        await asyncio.sleep(0.2)
    raise AssertionError("the task never came as far as it should")


async def cancel_until_ended(run, task_id):
    for _ in range(60):
        with contextlib.suppress(Unanswered):
            return await run.caller.call("CancelTask", {"id": task_id})
        await asyncio.sleep(1)
    raise AssertionError("no cancel was ever answered")


def has_rested(task):
    return task["status"]["state"] in ENDS_TURN


@scenario()
async def send(run):
    await accepted(run, None, job(steps=1, pause=0))
    await accepted(run, None, job())


@scenario()
async def stream(run):
    await accepted(run, None, job(), streams=True)
    task_id = await accepted(run, None, job(pause=0.1), waits=False)
    with contextlib.suppress(Unanswered):
        await run.caller.call("SubscribeToTask", {"id": task_id})


@scenario()
async def question(run):
    """The first message is long, so that the answer is an entry and no snapshot is written for it."""
    task_id = await accepted(run, None, job(steps=1, asks=True, padding="x" * 20_000))
    for _ in range(60):
        if (await watch(run, task_id, has_rested))["status"]["state"] != "TASK_STATE_INPUT_REQUIRED":
            return
        await asyncio.gather(*(run.caller.send(task_id, job(), streams=streams) for streams in (False, True)))
        await asyncio.sleep(0.5)
    raise AssertionError("no answer was ever accepted")


@scenario()
async def cancel(run):
    running = await accepted(run, None, job(pause=1000), waits=False, keyed=True)
    waiting = await accepted(run, None, job(steps=1, asks=True), keyed=True)
    for task_id in running, waiting:
        await cancel_until_ended(run, task_id)
    await run.settle()
    for task_id in running, waiting:
        assert run.hooks[task_id] >= 1, "a cancel hook never ran"
        assert run.hooks[task_id] == 1 or run.deaths, "a cancel hook ran twice in one life"


@scenario(direct_replies=True)
async def direct_reply(run):
    for keyed, streams in (False, False), (True, False), (True, True):
        reply = await accepted(run, None, job(steps=0, replies=True), keyed=keyed, streams=streams)
        assert reply == BARE_MESSAGE, "a direct reply became a task"
    await accepted(run, None, job(), streams=True)


@scenario()
async def keyed_repeat(run):
    repeats = [accepted(run, None, job(), keyed=True, name="same", streams=streams) for streams in (False, True, False)]
    task_ids = {*await asyncio.gather(*repeats), await accepted(run, None, job(), keyed=True, name="same")}
    assert len(task_ids) == 1, "one key made two tasks"


@scenario()
async def webhook(run):
    task_id = await accepted(run, None, job(pause=0.1, webhook=True), waits=False)
    for _ in range(300):  # Then the checker says what is missing.
        if any("TASK_STATE_COMPLETED" in str(event) for _, event in run.witness.tasks[task_id].posts):
            return
        await asyncio.sleep(0.2)


@scenario(delegates=True)
async def delegation(run):
    await accepted(run, None, job(delegates=True), streams=True, keyed=True)
    task_id = await accepted(run, None, job(pause=1000, delegates=True), waits=False, keyed=True)
    await watch(run, task_id, lambda task: task.get("artifacts"))
    await cancel_until_ended(run, task_id)
    await run.settle()
    states = sorted(task["status"]["state"] for task in await run.remote_tasks())
    assert states == ["TASK_STATE_CANCELED", "TASK_STATE_COMPLETED"], "a remote task was doubled or left running"


@scenario(max_running_turns=1)
async def hand_over(run):
    """With one slot, the second and third are queued. Then each server is stopped and started in turn."""
    for _ in range(3):
        await accepted(run, None, job(pause=0.1), waits=False)
    for port in run.ports:
        await run.restart(port)
