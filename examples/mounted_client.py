"""The client of mounted.py. Its arguments are the agent's URL, a file and a webhook's URL."""

import asyncio
import os
import sys

import envoi


async def main(url: str, path: str, webhook: str) -> None:
    async with envoi.Client(url, token=os.environ["TOKEN"]) as client:
        asked = await client.send(envoi.Part.from_path(path), webhook=webhook)
        async for update in client.stream("agent", task_id=asked.task.id):
            print(update.text, end="")


asyncio.run(main(*sys.argv[1:]))
