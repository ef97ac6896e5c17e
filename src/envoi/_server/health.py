"""The health checks of load balancers and hosts. They need no credentials, and tell nothing of any task."""

from typing import Any

from .._protocol.protojson import encode
from .asgi import JSON, Exchange
from .errors import public_error
from .lifecycle import Lifecycle

_READINESS = "/health"
_LIVENESS = "/health/live"
_PING = "/ping"
PATHS = (_READINESS, _LIVENESS, _PING)


async def serve(exchange: Exchange, path: str, lifecycle: Lifecycle) -> None:
    """Answer a request for one of the `PATHS`."""
    status, body = await _check(path, lifecycle)
    await exchange.respond(status, JSON, encode(body), [(b"cache-control", b"no-store")])


async def _check(path: str, lifecycle: Lifecycle) -> tuple[int, dict[str, Any]]:
    if path == _LIVENESS:
        return 200, {"status": "ok"}
    try:
        engine = await lifecycle.engine()
    except Exception as error:
        return 503, {"status": "unavailable", "reason": public_error(error).message}
    if path == _PING:
        # Bedrock AgentCore wants this shape, and ends a session that is not busy.
        is_busy, since = engine.activity
        return 200, {"status": "HealthyBusy" if is_busy else "Healthy", "time_of_last_update": int(since)}
    if trouble := await engine.trouble():
        return 503, {"status": "unavailable", "reason": trouble}
    return 200, {"status": "ok"}
