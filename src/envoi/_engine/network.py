"""Connections to addresses that a caller has chosen, for webhooks and for files. Only allowed ones can be reached."""

import asyncio
import socket
from functools import cached_property
from ipaddress import ip_address
from typing import Any, cast

import httpcore2
import httpx2

from .targets import AddressPolicy

_CONNECT_SECONDS = 3


class GuardedPool:
    """HTTP connections that reach only the addresses which `targets` allows.

    It is built on httpcore, which follows no redirects and reads no proxy settings.
    """

    def __init__(self, targets: AddressPolicy) -> None:
        self._targets = targets

    @cached_property
    def connections(self) -> httpcore2.AsyncConnectionPool:
        """The pool itself. It is made when first needed, since reading the certificates is slow."""
        return httpcore2.AsyncConnectionPool(
            ssl_context=httpx2.create_ssl_context(),
            max_connections=None,
            max_keepalive_connections=32,
            keepalive_expiry=4,
            network_backend=_GuardedNetwork(self._targets),
        )

    async def close(self) -> None:
        """Close the connections, if there have been any."""
        if "connections" in vars(self):
            await self.connections.aclose()


def http_url(text: str, base: httpx2.URL | None = None) -> httpx2.URL | None:
    """The URL, or None unless it is an http or https one that a pool could connect to.

    With `base`, it may be relative.
    """
    try:
        url = httpx2.URL(text) if base is None else base.join(text)
        return url if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 65536 else None
    except (httpx2.InvalidURL, ValueError):
        return None


def target_of(url: httpx2.URL) -> httpcore2.URL:
    """The URL as a pool takes it."""
    return httpcore2.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)


class _GuardedNetwork(httpcore2.AsyncNetworkBackend):
    def __init__(self, targets: AddressPolicy) -> None:
        self._targets = targets
        self._network = cast(httpcore2.AsyncNetworkBackend, httpcore2.AnyIOBackend())

    async def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore2.AsyncNetworkStream:
        """Connects to the very address that was checked, so a name cannot resolve differently in between."""
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = dict.fromkeys(ip_address(each[4][0]) for each in found)
        failure: Exception = PermissionError(f"its address is private, and not in {self._targets.setting}")
        for address in addresses:
            if self._targets.allows(host, port, address):
                try:
                    return await self._network.connect_tcp(str(address), port, timeout=_CONNECT_SECONDS)
                except (httpcore2.ConnectError, httpcore2.ConnectTimeout) as error:
                    failure = error
        raise failure
