"""The agent that the tests kill, pause and starve. Its settings come from the environment, as JSON."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

import envoi

SETTINGS = json.loads(os.environ["SETTINGS"])


def say(*words):
    print(*words, file=sys.stderr, flush=True)


@envoi.agent(name="durable", retries=SETTINGS.pop("retries", 0))
async def durable(ctx):
    # One append is atomic, and survives kill -9.
    with Path("starts").open("a") as starts:  # noqa: ASYNC230
        starts.write(f"{ctx.task_id}\n")
    command, _, argument = ctx.text.partition(" ")
    if command == "ask":
        ctx.state["asked"] = argument
        yield envoi.TaskStatus.input_required("Which one?")
    elif command == "count":
        for step in range(ctx.state.get("done", 0), 4):
            for chunk in range(3):
                yield f"{argument}.{step}.{chunk} "
                await asyncio.sleep(0.005)  # paces the work, so that a kill lands inside it
            yield {"step": step}
            ctx.state["done"] = step + 1
            await ctx.checkpoint()
    elif command == "hold":
        # Until the test makes the file named in the message.
        yield f"attempt {ctx.attempt} "
        say("holding in", os.getpid())
        try:
            while not Path(argument).exists():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        finally:
            say("left, cancelled:", ctx.is_cancelled)
        yield f"by {os.getpid()}"
    elif command == "block":
        yield "before "
        time.sleep(float(argument))  # noqa: ASYNC251 (the carelessness under test)
        yield "after"
    else:
        yield ctx.state.get("asked", "") + ctx.text


@durable.on_cancel
async def hook(ctx):
    say("hook for", ctx.task_id, "in", os.getpid())


server = envoi.Server(envoi.RemoteAgent(url) if (url := SETTINGS.pop("remote", None)) else durable, **SETTINGS)
