"""An HTTP server on loopback whose every answer the test decides."""

import json
from typing import NamedTuple

from loopback import Loopback


class Request(NamedTuple):
    verb: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Answer(NamedTuple):
    """`body` is JSON or bytes. It has no length, so the connection's end is the body's."""

    body: object = b""
    status: int = 200
    headers: dict = {}


class Peer(Loopback):
    """Serves `card` at `card_path`. Other requests are kept, and get `answers` in turn: Answers or functions."""

    def __init__(self):
        self.card = None
        self.card_path = "/.well-known/agent-card.json"
        self.answers = []
        self.answers_anything = False  # also a GET that is looking for a card
        self.requests = []

    async def serve(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        request = Request(*first.split()[:2], headers, await reader.readexactly(int(headers.get("content-length", 0))))
        if answer := await self._answer(request):
            fields = {"content-type": "application/json", "connection": "close", **answer.headers}
            head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
            body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
            writer.write(f"HTTP/1.1 {answer.status} X\r\n{head}\r\n".encode() + body)
            await writer.drain()

    async def _answer(self, request):
        if request.target == self.card_path:
            return Answer(self.card)
        self.requests.append(request)
        if not self.answers or (request.verb == "GET" and "/tasks" not in request.target and not self.answers_anything):
            return Answer(status=404)
        answer = self.answers.pop(0)
        return await answer(request) if callable(answer) else answer


def result(value):
    return Answer({"jsonrpc": "2.0", "id": "1", "result": value})


def error(code, message="refused"):
    return Answer({"jsonrpc": "2.0", "id": "1", "error": {"code": code, "message": message}})


def events(*results):
    lines = "".join(f"data: {json.dumps(result(each).body)}\n\n" for each in results)
    return Answer(lines.encode(), headers={"content-type": "text/event-stream"})


def task(state="COMPLETED", text=None, **fields):
    artifacts = [] if text is None else [{"artifactId": "a", "parts": [{"text": text}]}]
    return {"id": "t1", "contextId": "c1", "status": {"state": f"TASK_STATE_{state}"}, "artifacts": artifacts, **fields}


def card(*interfaces, streaming=True, **fields):
    """Each interface is a URL, a binding and a version."""
    listed = [dict(zip(("url", "protocolBinding", "protocolVersion"), each, strict=True)) for each in interfaces]
    return {"name": "peer", "supportedInterfaces": listed, "capabilities": {"streaming": streaming}, **fields}
