"""The agent that the tests kill, pause and starve. Its settings come from the environment, as JSON."""

import asyncio
import contextlib
import ctypes
import json
import os
import sqlite3
import sys
import threading
import time
from pathlib import Path

import envoi

SETTINGS = json.loads(os.environ["SETTINGS"])


def say(*words):
    print(*words, file=sys.stderr, flush=True)


async def until_exists(path):
    while not Path(path).exists():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def freeze(ctx, _):
    if ctx.attempt == 1:
        time.sleep(600)  # noqa: ASYNC251 (the carelessness under test)


async def hold_the_gil(ctx, seconds):
    ctypes.PyDLL(None).sleep(int(seconds))


async def swallow(ctx, _):
    while True:
        with contextlib.suppress(BaseException):
            await asyncio.sleep(0.05)


async def leave_a_thread(ctx, _):
    await asyncio.to_thread(time.sleep, 600)


async def leave_its_own_thread(ctx, _):
    threading.Thread(target=time.sleep, args=[600]).start()


async def crash(ctx, _):
    await asyncio.sleep(0.1)
    os._exit(9)


async def work_a_while(ctx, _):
    await asyncio.sleep(600 if ctx.attempt == 1 else 0.4)


async def look_at(ctx, path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("SELECT count(*) FROM sqlite_master").fetchall()


MISDEEDS = {
    "freeze": freeze,
    "gil": hold_the_gil,
    "swallow": swallow,
    "thread": leave_a_thread,
    "own-thread": leave_its_own_thread,
    "crash": crash,
    "harmless": work_a_while,
    "look": look_at,
}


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
            await until_exists(argument)
        finally:
            say("left, cancelled:", ctx.is_cancelled)
        yield f"by {os.getpid()}"
    elif command == "drip":
        # Once the file is there, it makes a write that has exactly one event, as a cancel has.
        await ctx.checkpoint()
        say("holding in", os.getpid())
        await until_exists(argument)
        yield "one "
        await ctx.checkpoint()
        yield "two"
    elif command == "block":
        yield "before "
        time.sleep(float(argument))  # noqa: ASYNC251 (the carelessness under test)
        yield "after"
    elif command == "delegate":
        url, _, text = argument.partition(" ")
        await envoi.RemoteAgent(url).delegate(ctx, text)
    elif command == "again":
        yield envoi.TaskStatus.input_required("And then?")
    elif command in MISDEEDS:
        await ctx.checkpoint()
        say("about to", command)
        await MISDEEDS[command](ctx, argument)
        yield f"attempt {ctx.attempt}"
    else:
        yield ctx.state.get("asked", "") + ctx.text


@durable.on_cancel
async def hook(ctx):
    say("hook for", ctx.task_id, "in", os.getpid())
    if ctx.state.get("asked") == "poison":
        await until_exists("answered")  # The caller gets its answer first.
        os._exit(9)


server = envoi.Server(envoi.RemoteAgent(url) if (url := SETTINGS.pop("remote", None)) else durable, **SETTINGS)
