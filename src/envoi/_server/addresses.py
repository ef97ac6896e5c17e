"""The address that a caller used, which a proxy may know better than we do, and whether it is ours at all."""

import contextlib
import functools
import re
from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import quote, urlsplit

from .._agents.card import is_http_url
from .asgi import Scope

HOST = re.compile(r"([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?", re.ASCII)
_PREFIX = re.compile(r"(/[\w.~%-]+)*", re.ASCII)
_FORWARDED = re.compile(r'(\w+)="?([^";,]*)')


class Addresses:
    def __init__(self, public_url: str | None, trusted_proxies: Sequence[str], allowed_hosts: Sequence[str]) -> None:
        self.public_url = ""
        if public_url is not None:
            self.publish_at(public_url)
        self.checks_host = bool(allowed_hosts)
        self._hosts = {host.lower() for host in _listed(allowed_hosts)}
        try:
            networks = [
                net for each in _listed(trusted_proxies) for net in (["0.0.0.0/0", "::/0"] if each == "*" else [each])
            ]
            self._proxies = list(map(ip_network, networks))
        except ValueError:
            raise ValueError(f'trusted_proxies takes addresses, networks or "*", not {trusted_proxies!r}') from None
        self._trusts_any_peer = "*" in _listed(trusted_proxies)
        self._accepted = ""

    def publish_at(self, url: str) -> None:
        if not is_http_url(url):
            raise ValueError(f"public_url must start with http:// or https://, not {url!r}")
        self.public_url = url.rstrip("/")

    def accepts(self, host: str) -> bool:
        """A page can make a name of its own resolve to loopback. It cannot do that with an address or `localhost`."""
        if host == self._accepted:
            return True
        match = HOST.fullmatch(host)
        name = match[1].lower().rstrip(".") if match else ""
        named = {"localhost", urlsplit(self.public_url).hostname, *self._hosts}
        if (
            not host
            or named & {name, host.lower(), "*"}
            or name.endswith(".localhost")
            or _is_address(name.strip("[]"))
        ):
            self._accepted = host
            return True
        return False

    def base_url(self, scope: Scope, headers: dict[str, str], prefix: str) -> str:
        if self.public_url:
            return self.public_url
        peer = (scope.get("client") or [""])[0]
        said = self._forwarded(headers) if self._is_proxy(peer) else {}
        if not said and is_loopback(peer):  # a proxy on this machine that ends TLS needs no setting
            said = {"proto": headers.get("x-forwarded-proto", "")}
        scheme = said["proto"] if said.get("proto") in ("http", "https") else scope.get("scheme", "http")
        hosts = said.get("host", ""), headers.get("host", "")
        return _base_url(scheme, hosts, tuple(scope.get("server") or ()), said.get("prefix", ""), prefix)

    def client(self, scope: Scope, headers: dict[str, str]) -> str:
        """The nearest hop that is not a proxy of ours. A caller can write anything in front of that."""
        said = headers.get("x-forwarded-for", "").replace(",", " ").split() or [
            value for name, value in _FORWARDED.findall(headers.get("forwarded", "")) if name.lower() == "for"
        ]
        hops = [*map(_without_port, said), (scope.get("client") or [""])[0]]
        hops = hops[-2:] if self._trusts_any_peer else hops
        return str(next((hop for hop in reversed(hops) if not self._is_proxy(hop)), hops[-2:][0]))[:64]

    def _is_proxy(self, peer: str) -> bool:
        return bool(self._proxies) and _is_address(peer) and any(ip_address(peer) in each for each in self._proxies)

    def _forwarded(self, headers: dict[str, str]) -> dict[str, str]:
        said = {
            name.lower(): value for name, value in _FORWARDED.findall(headers.get("forwarded", "").rpartition(",")[2])
        }
        for name in "proto", "host", "prefix":
            if value := headers.get(f"x-forwarded-{name}", "").rpartition(",")[2].strip():
                said[name] = value
        return said


@functools.lru_cache(maxsize=64)  # With `files`, every request asks.
def _base_url(scheme: str, hosts: tuple[str, ...], server: tuple[Any, ...], proxys_prefix: str, prefix: str) -> str:
    host = next(filter(HOST.fullmatch, hosts), None) or authority(*server or ("localhost", None))
    before = proxys_prefix.rstrip("/")
    return f"{scheme}://{host}{before if _PREFIX.fullmatch(before) else ''}{quote(prefix)}"


def authority(host: str, port: int | None) -> str:
    return (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")


@functools.lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    return _is_address(host) and ip_address(host).is_loopback


def _without_port(hop: str) -> str:
    match = HOST.fullmatch(hop)
    return match[1].strip("[]") if match else hop


def _is_address(host: str) -> bool:
    with contextlib.suppress(ValueError):
        ip_address(host)
        return True
    return False


def _listed(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
