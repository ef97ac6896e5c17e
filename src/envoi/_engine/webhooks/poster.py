"""One POST to a webhook, over a connection that can only reach allowed addresses."""

import asyncio

import httpx2

from ..._protocol.requests import TaskPushNotificationConfig
from ..._wire.versions import V10
from ..._wire.webhook import SEQUENCE_HEADER, TOKEN_HEADER
from ..network import GuardedPool, target_of
from ..targets import AddressPolicy

_MAX_RESPONSE_BYTES = 16 * 1024


class Poster:
    """Posts notifications, each within `timeout` seconds. It follows no redirects."""

    def __init__(self, targets: AddressPolicy, timeout: float) -> None:
        self._pool = GuardedPool(targets)
        self._timeout = timeout

    async def post(self, config: TaskPushNotificationConfig, version: str, seq: int, body: bytes) -> int:
        """Post one notification, and return the HTTP status. It raises if no answer comes."""
        url = httpx2.URL(config.url)
        headers = {
            "host": url.netloc.decode(),
            "content-type": "application/a2a+json" if version == V10 else "application/json",
            "user-agent": "envoi",
            "a2a-version": version,
            SEQUENCE_HEADER: str(seq),
        }
        if config.token:
            headers[TOKEN_HEADER] = config.token
        if config.authentication and config.authentication.credentials:
            headers["authorization"] = f"{config.authentication.scheme} {config.authentication.credentials}"
        request = self._pool.connections.stream("POST", target_of(url), headers=list(headers.items()), content=body)
        async with asyncio.timeout(self._timeout), request as response:
            size = 0
            async for chunk in response.aiter_stream():  # The body is read only so that the connection can be reused.
                size += len(chunk)
                if size > _MAX_RESPONSE_BYTES:
                    break
        return response.status

    async def close(self) -> None:
        """Close the connections."""
        await self._pool.close()
