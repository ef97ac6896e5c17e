"""The smallest agent, in both styles, and its client.

envoi serve examples/hello.py:hello      # or :greeter
python examples/hello.py http://127.0.0.1:8000
"""

import asyncio
import sys

import envoi


@envoi.agent
async def hello(ctx: envoi.Context) -> str:
    """Greets you."""
    return f"Hello, {ctx.text}!"


class Greeter(envoi.AgentExecutor):
    async def execute(self, ctx: envoi.Context, updater: envoi.TaskUpdater) -> None:
        await updater.add_artifact(f"Hello, {ctx.text}!")
        await updater.complete()


greeter = envoi.Agent(Greeter(), card=envoi.AgentCard(name="Greeter", description="Greets you."))


async def main(url: str) -> None:
    async with envoi.Client(url) as client:
        print((await client.send("world")).text)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
