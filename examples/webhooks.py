"""Start a task, hang up, and hear of its end by webhook.

python examples/webhooks.py
"""

import asyncio
import secrets
import socket

import uvicorn
from fastapi import FastAPI, HTTPException, Request

import envoi

TOKEN = secrets.token_urlsafe()
app, ended = FastAPI(), asyncio.Queue()


@envoi.agent
async def baker(ctx: envoi.Context) -> str:
    await asyncio.sleep(0.2)
    return f"Your {ctx.text} is ready"


@app.post("/")
async def notified(request: Request) -> None:
    try:
        event = envoi.read_webhook(request.headers, await request.body(), token=TOKEN)
    except envoi.HTTPError as error:
        raise HTTPException(error.status_code, error.message) from None
    if isinstance(event, envoi.TaskStatusUpdateEvent) and event.status.state.is_terminal:
        ended.put_nowait(event.task_id)


async def main() -> None:
    sock, receiver = socket.create_server(("127.0.0.1", 0)), uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    receiving = asyncio.create_task(receiver.serve([sock]))
    hook = envoi.TaskPushNotificationConfig(url=f"http://127.0.0.1:{sock.getsockname()[1]}/", token=TOKEN)
    server = envoi.Server(baker, allow_webhooks_to=["127.0.0.1"])
    async with server.lifespan(), envoi.Client(server) as client:
        await client.send("bread", webhook=hook, wait=False)
        print((await client.wait(await ended.get())).text)
    receiver.should_exit = True
    await receiving


if __name__ == "__main__":
    asyncio.run(main())
