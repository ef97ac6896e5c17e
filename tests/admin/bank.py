"""An agent whose steps a test can break, and helpers for the tests here. `envoi serve` can run it too."""

import asyncio
import os
from collections import Counter
from pathlib import Path

import envoi
from envoi import TaskStatus

TOKENS = {"token-of-ada": envoi.Caller(id="ada", scopes=["refunds"]), "token-of-bob": "bob"}


class Bank:
    """The first word of a message says what to do. A step fails while its name is in `down`, or is a file's."""

    def __init__(self):
        self.down = set()
        self.calls = Counter()
        self.holding = asyncio.Queue()
        self.stopped = asyncio.Queue()
        self.hooked = asyncio.Queue()

        @envoi.agent(name="clerk")
        async def clerk(ctx):
            await self.step(ctx, "file")
            if ctx.text.startswith("wait"):
                await ctx.wait_for("stamp")
            await self.step(ctx, "stamp")
            return f"stamped {ctx.text}"

        @envoi.agent(name="bank", retries=1)
        async def bank(ctx):
            command, _, rest = ctx.text.partition(" ")
            if command == "refund":
                await self.step(ctx, "load", rest)
                yield "Checked. "
                amount = await ctx.ask("How much?", int, timeout=3600)
                await self.step(ctx, "pay", amount)
                yield f"Refunded {amount} to {ctx.caller.id} {ctx.caller.scopes}."
            elif command == "pay":
                yield await self.step(ctx, "pay", rest)
            elif command == "call":
                yield (await ctx.call(clerk, rest)).raise_for_state().text
            elif command == "wait":
                yield f"got {await ctx.wait_for('go', timeout=3600)}"
            elif command == "sleep":
                await self.step(ctx, "load", rest)
                await ctx.sleep(float(rest))
                yield "slept"
            elif command == "hold":
                await self.hold(ctx)
            elif command == "raise":
                raise RuntimeError(rest)
            elif command == "ask":
                yield TaskStatus.input_required("And?")
            else:
                yield ctx.text

        @bank.skill
        async def audit(ctx: envoi.Context, year: int) -> str:
            """Audits a year."""
            return await self.step(ctx, "audit", year)

        @bank.on_cancel
        async def hook(ctx):
            self.hooked.put_nowait(ctx.task_id)

        self.agent, self.clerk = bank, clerk

    def step(self, ctx, name, argument=""):
        return ctx.step(name, self.work, name, argument)

    async def work(self, name, argument):
        self.calls[name] += 1
        if name in self.down or Path(f"{name}-is-down").exists():
            raise ConnectionError(f"{name} is down")
        return f"{name} {argument}".strip()

    async def hold(self, ctx):
        await ctx.checkpoint()
        self.holding.put_nowait(ctx.task_id)
        try:
            await asyncio.Event().wait()
        finally:
            self.stopped.put_nowait(ctx.task_id)


def under(tenant):
    """A client's options for that tenant."""

    def name_it(call):
        if call.request is not None:
            call.request.tenant = tenant

    return {"interceptors": [name_it]}


async def ids(tasks):
    return [task.id async for task in tasks]


async def story_when(admin, task_id, condition):
    """For what has no event to wait on. The test's own time limit ends a wait that is in vain."""
    while not condition(story := await admin.inspect(task_id)):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    return story


async def waiting_for(admin, task_id, kind):
    return await story_when(admin, task_id, lambda story: kind in [wait.kind for wait in story.waits])


async def until_paused(admin, count):
    while (stats := await admin.stats()).paused < count or stats.running:  # noqa: ASYNC110
        await asyncio.sleep(0.02)


if "BANK_IS_SERVED" in os.environ:
    server = envoi.Server(
        Bank().agent, auth=envoi.auth.Bearer(TOKENS), allow_webhooks_to=["127.0.0.1"], webhook_retry_period=0.1, lease=1
    )
