"""What load balancers and hosts ask. It needs no credentials, and tells nothing of any task."""

from typing import Any

from .._protocol.protojson import encode
from .asgi import Send, respond
from .errors import presentable
from .lifecycle import Lifecycle

LIVE, PING = "/health/live", "/ping"
PATHS = "/health", LIVE, PING


async def answer(path: str, lifecycle: Lifecycle, send: Send) -> None:
    status, body = (200, {"status": "ok"}) if path == LIVE else await _readiness(path, lifecycle)
    await respond(send, status, b"application/json", encode(body), [(b"cache-control", b"no-store")])


async def _readiness(path: str, lifecycle: Lifecycle) -> tuple[int, dict[str, Any]]:
    try:
        engine = await lifecycle.engine()
    except Exception as error:
        return 503, {"status": "unavailable", "reason": presentable(error).message}
    if path == PING:  # as Bedrock AgentCore wants it, which ends a session that is not busy
        busy, since = engine.activity
        return 200, {"status": "HealthyBusy" if busy else "Healthy", "time_of_last_update": int(since)}
    if trouble := await engine.trouble():
        return 503, {"status": "unavailable", "reason": trouble}
    return 200, {"status": "ok"}
