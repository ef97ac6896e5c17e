"""The agent behind the console's tests. A message's first word picks what it does.

A gate is a file in the working directory, so that a test can open it whichever process has the task.
"""

import asyncio
import dataclasses
import datetime
import json
import os
import signal
import sys
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import envoi

SETTINGS = json.loads(os.environ.get("SETTINGS", "{}"))
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
REPORT = """# Totals

- **Travel** is over
- Meals are not

| Item | Euros |
|---|--:|
| Hotel | 340 |

```python
print("<b>")
```

![chart](http://remote.test/chart.png) [more](https://remote.test/more) [run](javascript:alert(4))
"""


@dataclasses.dataclass
class Address:
    city: str
    floor: int | None = None


async def gate(name):
    while not Path(name).exists():  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def ask(ctx):
    yield f"You said {await ctx.ask('Which one?')}"


async def interview(ctx):
    yield "Before"
    first = await ctx.ask("First?")
    yield envoi.TaskStatus.working("Thinking")
    yield f"Got {first}"
    second = await ctx.ask("Second?")
    yield f"Got {second}"
    if second == "boom":
        raise envoi.InvalidParamsError("No such order", {"order": "A-17"})


async def typed(ctx):
    is_sure = await ctx.ask("Sure?", bool)
    count = await ctx.ask("How many?", int)
    if count == 7:
        count += await ctx.ask("How many more?", int)
    yield f"{is_sure} {count} {await ctx.ask('Where?', Address)}"


async def hang(ctx):
    yield "Waiting"
    await asyncio.Event().wait()


async def listen(ctx):
    yield "Listening"
    await gate("listened")
    yield f" and heard {[each.text for each in await ctx.inbox()]}"


async def items(ctx):
    """It kills its own process between an artifact and its checkpoint. A rerun leaves out the one called "extra"."""
    for number in range(ctx.state.get("done", 0), 3):
        yield envoi.Artifact(parts=[envoi.Part(text=f"item {number}")])
        if number == 2 and ctx.attempt == 1:
            yield envoi.Artifact(parts=[envoi.Part(text="extra")])
            await gate("crash")
            os.kill(os.getpid(), signal.SIGKILL)
        ctx.state["done"] = number + 1
        await ctx.checkpoint()


async def count(ctx):
    """It takes a while, and keeps its place through crashes."""
    for number in range(ctx.state.get("done", 0), 12):
        yield f"{number} "
        yield {"n": number} if number % 5 == 4 else None
        await asyncio.sleep(0.04)
        if number % 3 == 2:
            ctx.state["done"] = number + 1
            await ctx.checkpoint()


async def flood(ctx):
    total = int(ctx.text.split()[1])
    for number in range(total):
        yield f"{number} "
        await (gate("half") if number == total // 2 else asyncio.sleep(0))


async def direct(ctx):
    if "slowly" in ctx.text:
        print("Holding back", file=sys.stderr, flush=True)
        await gate("reply")
    with Path("runs").open("a") as runs:  # noqa: ASYNC230
        runs.write("x")
    yield envoi.Message(parts=[envoi.Part(text=f"Re: {ctx.text}")])


async def report(ctx):
    before, after = REPORT.split("Hotel")
    yield before + "Hotel"
    await gate("report")
    yield after


async def markup(ctx):
    yield envoi.TaskStatus.working(MARKUP)
    yield MARKUP
    yield envoi.Part(raw=b"x", filename=MARKUP, media_type="text/html")
    yield envoi.Part(url="javascript:alert(3)")
    yield {MARKUP: MARKUP}


async def exact(ctx):
    yield [envoi.Part(text="Hello"), envoi.Part(text="World")]
    yield {"2024": 9007199254740993, "2021": 0.1}
    yield envoi.Part(raw=b"%PDF", media_type="application/pdf")


async def echo(ctx):
    yield f"You said {ctx.text}"
    for file in ctx.files:
        yield file


HANDLERS = ask, interview, typed, hang, listen, items, count, flood, direct, report, markup, exact


@envoi.agent(description=MARKUP, retries=20, **SETTINGS.pop("agent", {}))
async def clerk(ctx):
    handler = next((each for each in HANDLERS if ctx.text.split()[:1] == [each.__name__]), echo)
    async for item in handler(ctx):
        yield item


@clerk.skill
async def ship(
    order: Annotated[int, "The order's number"],
    price: Decimal,
    to: Address,
    speed: Literal["slow", "fast"] = "slow",
    day: datetime.date | None = None,
    tags: list[str] = (),
) -> str:
    """Ships an order."""
    return f"{order} {price} {to} {speed} {day} {list(tags)}"


if keys := SETTINGS.pop("keys", None):
    SETTINGS["auth"] = envoi.auth.ApiKey(keys)
if issuer := SETTINGS.pop("issuer", None):
    SETTINGS["auth"] = envoi.auth.JWT(issuer=issuer, audience="agent")
server = envoi.Server(clerk, **{"lease": 1, "cors_origins": "*", **SETTINGS})
