"""The agent under fire. Each chunk names its step and the run of the handler that made it."""

import asyncio
import json
import os
import uuid

import envoi


@envoi.agent(name="faults", retries=1000)
async def worker(ctx):
    job, run = ctx.data, uuid.uuid4().hex[:12]
    for step in range(ctx.state.get("done", 0), job["steps"]):
        yield f"{step}@{run} "
        if job["pause"]:
            await asyncio.sleep(job["pause"])
        ctx.state["done"] = step + 1
        if step % 3 == 2:
            await ctx.checkpoint()
    if job["asks"]:
        await ctx.checkpoint()  # a first turn that ends before any commit leaves no log to compare with
        ctx.state = {}
        yield envoi.TaskStatus.input_required("And then?")


server = envoi.Server(worker, allow_webhooks_to=["127.0.0.1"], **json.loads(os.environ["SETTINGS"]))
