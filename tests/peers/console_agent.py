"""The agent behind test_console.py."""

import asyncio

import envoi

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
released = asyncio.Event()


@envoi.agent(description=MARKUP)
async def clerk(ctx):
    if ctx.text == "ask":
        yield envoi.TaskStatus.input_required("Which one?")
    elif ctx.text == "hang":
        yield "Waiting"
        await asyncio.Event().wait()
    elif ctx.text == "flood":
        for number in range(20_000):
            yield f"{number} "
            await (released.wait() if number == 10_000 else asyncio.sleep(0))
    elif ctx.text == "release":
        released.set()
    elif ctx.text == "markup":
        yield envoi.TaskStatus.working(MARKUP)
        yield MARKUP
        yield envoi.Part(raw=b"x", filename=MARKUP, media_type="text/html")
        yield envoi.Part(url="javascript:alert(3)")
        yield {MARKUP: MARKUP}
    else:
        yield f"You said {ctx.text}"
        for file in ctx.files:
            yield file


server = envoi.Server(clerk, store="memory:", auth=envoi.auth.Bearer({"s3cret": "me"}), cors_origins="*")
