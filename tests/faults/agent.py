"""The agent under fire. Each chunk names its step and the run of the handler that made it."""

import asyncio
import os
import sys
import time
import uuid

import envoi


async def work(ctx):
    job, run = ctx.data, uuid.uuid4().hex[:12]
    if job.get("replies"):
        await asyncio.sleep(job["pause"])
        yield envoi.Message(parts=[envoi.Part(text="Hello")])
    for step in range(ctx.state.get("done", 0), job["steps"]):
        yield f"{step}@{run} "
        if job["pause"]:
            await asyncio.sleep(job["pause"])
        ctx.state["done"] = step + 1
        if step % 3 == 2:
            await ctx.checkpoint()
    if "poison" in job:
        await ctx.checkpoint()
        await _misbehave(job, ctx.attempt)
    if job["asks"]:
        await ctx.checkpoint()  # A first turn that ends before any commit leaves no log to compare with.
        ctx.state = {}
        yield envoi.TaskStatus.input_required("And then?")


async def _misbehave(job, attempt):
    async def tool():
        sys.exit(2)

    if job["poison"] == "exit":
        await asyncio.gather(tool())
    elif job["poison"] == "crash" and attempt <= 2:
        os._exit(9)
    elif job["poison"] == "freeze" and attempt == 1:
        time.sleep(job["seconds"])  # noqa: ASYNC251 (the fault under test)


async def crash_if_poisoned(ctx):
    if ctx.data.get("poison") == "hook":
        os._exit(9)


def make(handler=work, **options):
    return envoi.agent(name="faults", retries=1000, **options)(handler)
