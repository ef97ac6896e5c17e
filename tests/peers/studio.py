"""An agent that works on files, for real processes. Its settings come from the environment, as JSON."""

import asyncio
import json
import os
import resource
import signal
import sys

import envoi

SETTINGS = json.loads(os.environ["SETTINGS"])
if limit := SETTINGS.pop("disk_bytes", None):  # To the process, this is a disk that is full.
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))


async def hang(*words):
    print(*words, file=sys.stderr, flush=True)
    await asyncio.Event().wait()


async def copy(ctx):
    return await ctx.save_file(ctx.read_file(ctx.files[0]), name="copy.bin")


async def half_of_a_file():
    yield b"half" * 2_000_000
    await hang("half saved")


@envoi.agent(retries=2)
async def studio(ctx):
    if ctx.text == "released":  # As a handler that knows only inline files would.
        yield f"{len(ctx.files[0].raw)} bytes"
    elif ctx.text == "huge":
        yield await ctx.save_file(bytes(3_000_000), name="huge.bin")
    elif ctx.text == "roll back":
        yield await ctx.save_file(b"attempt %d" % ctx.attempt, name="out.txt")
        if ctx.attempt == 1:
            await ctx.save_file(half_of_a_file())
    elif ctx.text == "step":
        part = await ctx.step("copy", copy, ctx, type=envoi.Part)
        if ctx.attempt == 1:
            await hang("recorded", part.url)
        yield part
    else:
        yield await copy(ctx)


@studio.skill
async def measure(ctx: envoi.Context, scan: envoi.Part) -> str:
    return f"{scan.kind} {sum([len(chunk) async for chunk in ctx.read_file(scan)])}"


server = envoi.Server(envoi.RemoteAgent(url) if (url := SETTINGS.pop("remote", None)) else studio, **SETTINGS)
