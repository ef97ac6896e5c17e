"""The benchmark's agent for `envoi serve`."""

import asyncio
import time

import envoi


async def same(number: int) -> int:
    return number


def same_in_a_thread(number: int) -> int:
    return number


async def now() -> float:
    return time.time()


async def durable_work(ctx, command, amount):
    """Gives the sum of the steps' results, or how many seconds late a sleep has ended."""
    if command == "sleep":
        began = await ctx.step("now", now)
        await ctx.sleep(float(amount))
        return str(time.time() - began - float(amount))
    function = same_in_a_thread if command == "plain-steps" else same
    total = sum([await ctx.step("same", function, number) for number in range(int(amount))])
    if command == "replayed-steps":
        await ctx.sleep(0.11)
    return str(total)


class Bench(envoi.AgentExecutor):
    async def execute(self, ctx, updater):
        await updater.start_work()
        text = ctx.text
        if text.isdecimal():
            for number in range(int(text)):
                await updater.add_artifact(f"token {number} ", artifact_id="answer", append=number > 0)
        elif text == "ask":
            ctx.state["notes"] = "x" * 10_000
            await updater.requires_input("And?")
            return
        elif text == "tick":
            for _ in range(30):
                await asyncio.sleep(0.07)
                await updater.add_artifact(repr(time.time()))
        elif text.startswith("pace "):
            start = time.monotonic()
            for number in range(int(text[5:])):
                await asyncio.sleep(start + number / 50 - time.monotonic())
                await updater.add_artifact(f"{number} {time.monotonic()} ", artifact_id="answer", append=number > 0)
        elif "steps " in text or text.startswith("sleep "):
            await updater.add_artifact(await durable_work(ctx, *text.split()))
        elif text == "hang":
            await asyncio.Event().wait()
        else:
            await updater.add_artifact(f"echo: {text}")
        await updater.complete()


agent = envoi.Agent(Bench(), envoi.AgentCard(name="bench"))
guarded = envoi.Server(agent, auth=envoi.auth.ApiKey({"bench-key": "bench"}))
