"""Three questions about a request that a proxy in front makes hard.

- Is its Host header one of this server's names? See `Addresses.accepts_host`.
- At which URL has the caller reached the server? Cards and the addresses of files are built on `Addresses.base_url`.
- Which address has it come from? The rate limit goes by `Addresses.client_address` if there is no `auth`.

Anyone can send Forwarded and X-Forwarded headers, so they are believed only from `trusted_proxies`.
"""

import functools
import re
from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import Any
from urllib.parse import quote, urlsplit

from .._agents.card import is_http_url
from .._settings import as_list
from .asgi import Scope

HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?", re.ASCII)
_PATH_PREFIX = re.compile(r"(/[\w.~%-]+)*", re.ASCII)
_FORWARDED_PAIR = re.compile(r'(\w+)="?([^";,]*)')
_EVERY_NETWORK = ("0.0.0.0/0", "::/0")
_MAX_ADDRESS_LENGTH = 64


class Addresses:
    """A server's settings about its own address and its proxies.

    Attributes:
        public_url: The fixed address of the server, or the empty string.
        checks_host: Whether requests with a foreign Host header are refused.
    """

    def __init__(self, public_url: str | None, trusted_proxies: Sequence[str], allowed_hosts: Sequence[str]) -> None:
        self.public_url = ""
        if public_url is not None:
            self.set_public_url(public_url)
        self.checks_host = bool(allowed_hosts)
        self._allowed_hosts = {host.lower() for host in as_list(allowed_hosts)}
        self._proxies = _parse_networks(trusted_proxies)
        self._trusts_any_peer = "*" in as_list(trusted_proxies)
        self._last_accepted_host = ""  # Nearly all requests have the same one.

    def set_public_url(self, url: str) -> None:
        if not is_http_url(url):
            raise ValueError(f"public_url must start with http:// or https://, not {url!r}")
        self.public_url = url.rstrip("/")

    def accepts_host(self, host: str) -> bool:
        """Whether a Host header names this server.

        This guards against DNS rebinding: a web page can make a name of its own resolve to loopback. It cannot do that
        with an IP address or with `localhost`, so those are always accepted.
        """
        if not host or host == self._last_accepted_host:
            return True
        match = HOST_AND_PORT.fullmatch(host)
        name = match[1].lower().rstrip(".") if match else ""
        own_names = {"localhost", urlsplit(self.public_url).hostname, *self._allowed_hosts}
        is_listed = not own_names.isdisjoint({name, host.lower(), "*"})
        if is_listed or name.endswith(".localhost") or _is_ip_address(name.strip("[]")):
            self._last_accepted_host = host
            return True
        return False

    def base_url(self, scope: Scope, headers: dict[str, str], prefix: str) -> str:
        """Return the URL at which the caller has reached the server, whose routes are below the path `prefix`."""
        if self.public_url:
            return self.public_url
        peer = _peer_of(scope)
        forwarded = _forwarded_by_nearest_proxy(headers) if self._is_proxy(peer) else {}
        if not forwarded and is_loopback(peer):
            # A proxy on this machine that ends TLS needs no setting.
            forwarded = {"proto": headers.get("x-forwarded-proto", "")}
        scheme = forwarded.get("proto")
        if scheme not in ("http", "https"):
            scheme = scope.get("scheme", "http")
        hosts = forwarded.get("host", ""), headers.get("host", "")
        return _build_url(scheme, hosts, tuple(scope.get("server") or ()), forwarded.get("prefix", ""), prefix)

    def client_address(self, scope: Scope, headers: dict[str, str]) -> str:
        """Return the nearest hop that is not a proxy of ours. A caller can write anything in front of that."""
        hops = [*_forwarded_hops(headers), _peer_of(scope)]
        if not self._trusts_any_peer:
            for hop in reversed(hops):
                if not self._is_proxy(hop):
                    return hop[:_MAX_ADDRESS_LENGTH]
        # Every hop counts as a proxy, so the one that the nearest proxy has added is taken for the caller.
        address = hops[-2] if len(hops) > 1 and self._is_proxy(hops[-1]) else hops[-1]
        return address[:_MAX_ADDRESS_LENGTH]

    def _is_proxy(self, peer: str) -> bool:
        if not self._proxies or not _is_ip_address(peer):
            return False
        return any(ip_address(peer) in network for network in self._proxies)


def authority(host: str, port: int | None) -> str:
    """Write a host and a port as a URL has them."""
    if ":" in host:
        host = f"[{host}]"
    return f"{host}:{port}" if port else host


@functools.lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    return _is_ip_address(host) and ip_address(host).is_loopback


def _parse_networks(trusted_proxies: Sequence[str]) -> list[IPv4Network | IPv6Network]:
    entries: list[str] = []
    for entry in as_list(trusted_proxies):
        entries += _EVERY_NETWORK if entry == "*" else [entry]
    try:
        return [ip_network(entry) for entry in entries]
    except ValueError:
        raise ValueError(f'trusted_proxies takes addresses, networks or "*", not {trusted_proxies!r}') from None


def _peer_of(scope: Scope) -> str:
    client = scope.get("client")
    return str(client[0]) if client else ""


def _forwarded_by_nearest_proxy(headers: dict[str, str]) -> dict[str, str]:
    """Return the `proto`, `host` and `prefix` that the last proxy has added, as far as it has."""
    forwarded = {name.lower(): value for name, value in _FORWARDED_PAIR.findall(_last_item(headers, "forwarded"))}
    for name in "proto", "host", "prefix":
        if value := _last_item(headers, f"x-forwarded-{name}").strip():
            forwarded[name] = value
    return forwarded


def _last_item(headers: dict[str, str], name: str) -> str:
    return headers.get(name, "").rpartition(",")[2]


def _forwarded_hops(headers: dict[str, str]) -> list[str]:
    """Return the addresses that the request is said to have come through, the farthest first."""
    hops = headers.get("x-forwarded-for", "").replace(",", " ").split()
    if not hops:
        hops = [value for name, value in _FORWARDED_PAIR.findall(headers.get("forwarded", "")) if name.lower() == "for"]
    return [_without_port(hop) for hop in hops]


@functools.lru_cache(maxsize=64)  # With `files`, every request needs its URL.
def _build_url(scheme: str, hosts: tuple[str, ...], server: tuple[Any, ...], proxy_prefix: str, prefix: str) -> str:
    """Use the first of the `hosts` that is well formed, or else the address of the server's own socket."""
    host = next((host for host in hosts if HOST_AND_PORT.fullmatch(host)), None)
    if host is None:
        host = authority(*server) if server else "localhost"
    proxy_prefix = proxy_prefix.rstrip("/")
    if not _PATH_PREFIX.fullmatch(proxy_prefix):
        proxy_prefix = ""
    return f"{scheme}://{host}{proxy_prefix}{quote(prefix)}"


def _without_port(hop: str) -> str:
    match = HOST_AND_PORT.fullmatch(hop)
    return match[1].strip("[]") if match else hop


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
