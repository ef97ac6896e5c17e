"""The ceiling: a bare ASGI app on uvicorn that reads a send and echoes it, with no task behind it. Argument: PORT"""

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


if __name__ == "__main__":
    quiet = {"access_log": False, "log_level": "warning", "proxy_headers": False, "server_header": False}
    uvicorn.run(app, port=int(sys.argv[1]), loop="uvloop", http="httptools", lifespan="off", **quiet)
