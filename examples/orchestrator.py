"""An agent that asks two others at once, and says so if one of them fails.

python examples/orchestrator.py
"""

import asyncio

import envoi


@envoi.agent
async def words(ctx: envoi.Context) -> str:
    return f"{len(ctx.text.split())} words"


@envoi.agent
async def longest(ctx: envoi.Context) -> str:
    return f"the longest is {max(ctx.text.split(), key=len)!r}"


async def ask(agent, text: str) -> str:
    async with envoi.Client(agent) as client:  # or its URL
        try:
            return (await client.send(text, timeout=30)).raise_for_state().text
        except envoi.A2AError:
            return "(one specialist could not help)"


@envoi.agent
async def editor(ctx: envoi.Context):
    yield envoi.TaskStatus.working("Asking two specialists")
    yield "; ".join(await asyncio.gather(ask(words, ctx.text), ask(longest, ctx.text)))


if __name__ == "__main__":
    print(asyncio.run(ask(editor, "Agents talk to other agents politely")))
