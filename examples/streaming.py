"""An agent that streams, in both styles, and a client that prints as it reads.

envoi serve examples/streaming.py:countdown      # or :counter
python examples/streaming.py http://127.0.0.1:8000
"""

import asyncio
import sys

import envoi


@envoi.agent
async def countdown(ctx: envoi.Context):
    """Counts down from three."""
    for word in "3 ", "2 ", "1 ", ctx.text:
        await asyncio.sleep(0.1)
        yield word


class Counter(envoi.AgentExecutor):
    async def execute(self, ctx: envoi.Context, updater: envoi.TaskUpdater) -> None:
        for word in "3 ", "2 ", "1 ", ctx.text:
            await asyncio.sleep(0.1)
            await updater.add_artifact(word, artifact_id="count", append=True)


counter = envoi.Agent(Counter(), card=envoi.AgentCard(name="Counter", description="Counts down from three."))


async def main(url: str) -> None:
    async with envoi.Client(url) as client:
        async for update in client.stream("lift-off"):
            print(update.text, end="", flush=True)
    print()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
