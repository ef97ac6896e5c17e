"""One POST to a webhook, over a connection that can only reach allowed addresses."""

import asyncio
import socket
from functools import cached_property
from ipaddress import ip_address
from typing import Any, cast

import httpcore2
import httpx2

from ..._protocol.requests import TaskPushNotificationConfig
from ..._wire.versions import V10
from ..._wire.webhook import SEQUENCE_HEADER, TOKEN_HEADER
from .targets import Targets

_CONNECT_SECONDS = 3
_ANSWER_BYTES = 16 * 1024


class Poster:
    """Built on httpcore, which follows no redirects and reads no proxy settings."""

    def __init__(self, targets: Targets, timeout: float) -> None:
        self._targets = targets
        self._timeout = timeout

    @cached_property
    def _pool(self) -> httpcore2.AsyncConnectionPool:
        return httpcore2.AsyncConnectionPool(
            ssl_context=httpx2.create_ssl_context(),
            max_connections=None,
            max_keepalive_connections=32,
            keepalive_expiry=4,
            network_backend=_GuardedNetwork(self._targets),
        )

    async def post(self, config: TaskPushNotificationConfig, version: str, seq: int, body: bytes) -> int:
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
        target = httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        request = self._pool.stream("POST", target, headers=list(headers.items()), content=body)
        async with asyncio.timeout(self._timeout), request as response:
            size = 0
            async for chunk in response.aiter_stream():  # only so that the connection can be used again
                size += len(chunk)
                if size > _ANSWER_BYTES:
                    break
        return response.status

    async def close(self) -> None:
        if "_pool" in vars(self):
            await self._pool.aclose()


class _GuardedNetwork(httpcore2.AsyncNetworkBackend):
    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self._network = cast(httpcore2.AsyncNetworkBackend, httpcore2.AnyIOBackend())

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore2.AsyncNetworkStream:
        """Connects to the very address that was checked, so a name cannot resolve differently in between."""
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = dict.fromkeys(ip_address(each[4][0]) for each in found)
        failure: Exception = PermissionError("its address is private, and not in allow_webhooks_to")
        for address in addresses:
            if self._targets.allows(host, port, address):
                try:
                    return await self._network.connect_tcp(str(address), port, timeout=_CONNECT_SECONDS)
                except (httpcore2.ConnectError, httpcore2.ConnectTimeout) as error:
                    failure = error
        raise failure
