"""Sends a file and downloads the answer, in a process that does nothing else: URL FILE COPY."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

from harness import megabytes

import envoi


async def main(url, file, copy):
    async with envoi.Client(url) as client:
        before = megabytes(os.getpid(), "VmRSS")
        (part,) = (await client.send(Path(file))).raise_for_state().files
        began = time.perf_counter()
        await client.download(part, copy)
        seconds = time.perf_counter() - began
    growth = megabytes(os.getpid(), "VmHWM") - before
    print(json.dumps({"url": part.url, "growth": growth, "download_seconds": seconds}))


asyncio.run(main(*sys.argv[1:]))
