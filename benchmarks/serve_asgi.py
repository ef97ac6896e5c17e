"""The ceiling: a bare ASGI app on uvicorn that reads a send and echoes it, with no task behind it. Argument: PORT"""

import gc
import sys

import msgspec
import uvicorn


async def app(scope, receive, send):
    request = msgspec.json.decode((await receive())["body"])
    parts = [{"text": "echo: " + request["params"]["message"]["parts"][0]["text"]}]
    task = {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [{"artifactId": "a", "parts": parts}]}
    body = msgspec.json.encode({"jsonrpc": "2.0", "id": request["id"], "result": {"task": task}})
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def serve(app, port):
    """With the settings that Envoi's `run` gives uvicorn and the garbage collector."""
    gc.set_threshold(10_000)
    quiet = {"access_log": False, "log_level": "warning", "proxy_headers": False, "server_header": False}
    uvicorn.run(app, port=port, loop="uvloop", http="httptools", lifespan="off", **quiet)


if __name__ == "__main__":
    serve(app, int(sys.argv[1]))
