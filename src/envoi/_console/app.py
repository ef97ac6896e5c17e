"""The console's server side. It calls one agent, chosen at start, with the credentials that the page sends."""

import contextlib
from collections.abc import AsyncIterator, Callable
from importlib.resources import files
from typing import Any

import httpx2
import msgspec
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from .._client.client import Client
from .._client.gate import Call
from .._engine.call import looks_secret
from .._inspect.checking import card_defects
from .._inspect.tap import Exchange, Tap
from .._protocol import protojson
from .._protocol.content import Message, Part
from .._protocol.errors import A2AError, UnsupportedOperationError
from .._protocol.stamps import new_id
from .._protocol.tasks import ENDS_TURN, TaskState, wrapped
from .._server.addresses import Addresses
from .._server.asgi import Receive, Scope, Send
from .._wire.operations import GRPC

_FILES = {"": "text/html", "console.css": "text/css", "console.js": "text/javascript", "view.js": "text/javascript"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
}
_MAX_BODY_BYTES = 48 * 1024 * 1024
_SHOWN_BYTES = 32 * 1024
_LISTED_TASKS = 100

# From the console's own base URL: the agent's, an HTTP client that reaches it, and options for the Client.
Reach = Callable[[str], tuple[str, httpx2.AsyncClient, dict[str, Any]]]


class _Order(msgspec.Struct, rename="camel"):
    bearer: str = ""
    api_key: str = ""
    task_id: str = ""
    context_id: str = ""
    state: TaskState | None = None
    parts: list[Part] = []


class Console:
    """An ASGI app for the paths below `prefix`, which ends in a slash."""

    def __init__(self, prefix: str, reach: Reach, addresses: Addresses) -> None:
        self.prefix = prefix
        self._reach = reach
        self._addresses = addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope, receive), scope["path"].removeprefix(self.prefix))
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _answer(self, request: Request, name: str) -> Response:
        if self._addresses.checks_host and not self._addresses.accepts(request.headers.get("host", "")):
            return PlainTextResponse("This console does not go by that name", 421)
        if name == self.prefix.rstrip("/") and name:
            return Response(status_code=307, headers={"location": f"{name.rpartition('/')[2]}/"})
        if request.method == "GET" and name in _FILES:
            return Response((files(__package__) / (name or "index.html")).read_bytes(), media_type=_FILES[name])
        if request.method != "POST" or name not in ("card", "send", "follow", "get", "cancel", "list"):
            return PlainTextResponse("Not found", 404)
        # A browser lets only this very page set such a header, since no other origin is ever granted it.
        if "envoi-console" not in request.headers:
            return PlainTextResponse("Only the console's own page may call this", 403)
        length = request.headers.get("content-length", "")
        if not length.isdecimal() or int(length) > _MAX_BODY_BYTES:
            return PlainTextResponse(f"A message may have {_MAX_BODY_BYTES} bytes", 413)
        try:
            order = protojson.decode(protojson.screened(await request.body()), _Order)
        except A2AError as error:
            return PlainTextResponse(error.message, 400)
        return StreamingResponse(self._lines(name, order, str(request.base_url)), media_type="application/x-ndjson")

    async def _lines(self, name: str, order: _Order, base_url: str) -> AsyncIterator[bytes]:
        target, http, options = self._reach(base_url)
        tap, calls = Tap(http), list[Call]()
        credentials: dict[str, Any] = {"token": order.bearer or None, "api_key": order.api_key or None}
        call_id, is_first = new_id(), True

        def wire() -> bytes:
            secrets = [each for each in (order.bearer, order.api_key) if each]
            shown = [
                _described(each, secrets) | {"id": f"{call_id}.{id(each)}"}
                for each in tap.exchanges[-20:]
                if name == "card" or not _is_card(each, calls)
            ]
            shown += [
                _described_grpc(each) | {"id": f"{call_id}.{id(each)}"} for each in calls[-20:] if each.binding == GRPC
            ]
            return protojson.encode({"wire": shown}) + b"\n"

        async with http:
            try:
                async with Client(
                    target, http_client=http, interceptors=[calls.append], **credentials, **options
                ) as client:
                    async for line in _carry_out(name, order, client, target, tap):
                        yield protojson.encode(line) + b"\n"
                        if is_first and name in ("send", "follow"):  # a stream may never end
                            is_first = False
                            yield wire()
            except (A2AError, ValueError) as error:
                yield protojson.encode({"error": str(error), "status": getattr(error, "status_code", 0)}) + b"\n"
        yield wire()


async def _carry_out(name: str, order: _Order, client: Client, target: str, tap: Tap) -> AsyncIterator[dict[str, Any]]:
    if name == "card":
        card = await client.card()
        yield {"card": card, "defects": [each._asdict() for each in card_defects(target, tap)]}
    elif name == "list":
        tasks = client.list_tasks(context_id=order.context_id, state=order.state)
        async with contextlib.aclosing(tasks):
            found = [task for _ in range(_LISTED_TASKS) if (task := await anext(tasks, None))]
        for task in found:
            task.history = [Message(parts=[Part(text=each.text[:200])]) for each in task.history[:1]]
        yield {"tasks": found}
    elif name in ("get", "cancel"):
        yield {"task": await (client.get_task if name == "get" else client.cancel_task)(order.task_id)}
    else:
        if name == "send":
            updates = client.stream(order.parts, task_id=order.task_id, context_id=order.context_id)
        else:
            updates = client.subscribe(order.task_id, until=ENDS_TURN)
        try:
            async with contextlib.aclosing(updates):
                async for update in updates:
                    yield wrapped(update.event)
        except UnsupportedOperationError:
            if name == "send":
                raise
            yield {"task": await client.get_task(order.task_id)}  # it has just ended


def _is_card(exchange: Exchange, calls: list[Call]) -> bool:
    paths = {httpx2.URL(each.url).path for each in calls if each.request is None}
    return exchange.request.method == "GET" and exchange.request.url.path in paths


def _described_grpc(call: Call) -> dict[str, Any]:
    return {"method": "gRPC", "url": f"{call.url} {call.operation}", "body": call.request.to_json()[:_SHOWN_BYTES]}


def _described(exchange: Exchange, secrets: list[str]) -> dict[str, Any]:
    def masked(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, "***")
        return text

    request = exchange.request
    ours = ("host", "content-length", "connection", "accept-encoding", "user-agent", "idempotency-key")
    headers = {
        name: masked(value) if masked(value) != value or not looks_secret(name) else "***"
        for name, value in request.headers.items()
        if name not in ours
    }
    query = "&".join(
        f"{name}=***" if looks_secret(name.lower()) or value in secrets else f"{name}={value}"
        for name, value in request.url.params.multi_items()
    )
    return {
        "method": request.method,
        "url": str(request.url.copy_with(query=None)) + (query and f"?{query}"),
        "headers": headers,
        "body": request.content[:_SHOWN_BYTES].decode(errors="replace"),
        "isCut": len(request.content) > _SHOWN_BYTES,
        "status": exchange.status,
        "answer": exchange.body[:_SHOWN_BYTES].decode(errors="replace"),
        "size": exchange.size,
    }
