"""The ceiling: a bare ASGI app on uvicorn that echoes a send or streams chunks, with no task. Argument: PORT"""

import asyncio
import gc
import sys
import time

import msgspec
import uvicorn

COMPLETED = {"state": "TASK_STATE_COMPLETED"}


async def app(scope, receive, send):
    if scope["method"] == "GET":
        return await answer({}, send)
    request = msgspec.json.decode((await receive())["body"])
    text = request["params"]["message"]["parts"][0]["text"]
    if text.startswith("pace "):
        return await stream(request["id"], int(text[5:]), send)
    task = {"id": "t", "status": COMPLETED, "artifacts": [{"artifactId": "a", "parts": [{"text": "echo: " + text}]}]}
    await answer({"jsonrpc": "2.0", "id": request["id"], "result": {"task": task}}, send)


async def answer(document, send):
    body = msgspec.json.encode(document)
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


async def stream(request_id, chunks, send):
    def event(result, more):
        data = msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "result": result})
        return {"type": "http.response.body", "body": b"data: " + data + b"\n\n", "more_body": more}

    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
    start = time.monotonic()
    for number in range(chunks):
        await asyncio.sleep(start + number / 50 - time.monotonic())
        artifact = {"artifactId": "answer", "parts": [{"text": f"{number} {time.monotonic()} "}]}
        await send(event({"artifactUpdate": {"taskId": "t", "artifact": artifact, "append": number > 0}}, True))
    await send(event({"statusUpdate": {"taskId": "t", "status": COMPLETED}}, False))


def serve(app, port):
    """With the settings that Envoi's `run` gives uvicorn and the garbage collector."""
    gc.set_threshold(10_000)
    quiet = {"access_log": False, "log_level": "warning", "proxy_headers": False, "server_header": False}
    uvicorn.run(app, port=port, loop="uvloop", http="httptools", lifespan="off", **quiet)


if __name__ == "__main__":
    serve(app, int(sys.argv[1]))
