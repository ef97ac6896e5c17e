"""Inside FastAPI: an agent that takes a file, asks back, streams, persists, needs a token and calls webhooks.

TOKEN=s3cret uvicorn --app-dir examples mounted:app
TOKEN=s3cret python examples/mounted_client.py http://127.0.0.1:8000/grep README.md http://127.0.0.1:9000/
"""

import os

from fastapi import FastAPI

import envoi


@envoi.agent
async def grep(ctx: envoi.Context):
    """Finds the lines of a text file that have a word in them."""
    if ctx.files:
        ctx.state["lines"] = (ctx.files[0].raw or b"").decode("utf-8-sig", "replace").splitlines()
    if ctx.files or "lines" not in ctx.state:
        yield envoi.TaskStatus.input_required("Which word?" if ctx.files else "Please attach a text file.")
    for line in ctx.state["lines"]:
        if ctx.text in line:
            yield line + "\n"


auth = envoi.auth.Bearer({os.environ["TOKEN"]: "me"})
server = envoi.Server(grep, store="sqlite:///tasks.db", auth=auth, allow_webhooks_to=["127.0.0.1"])
app = FastAPI(lifespan=server.lifespan)
app.mount("/grep", server)
