"""Where credentials may go. A card, or a redirect to one, can point anywhere."""

import contextlib
from collections.abc import Iterable
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    """The scheme, host and port of a URL. A bare `host:port` has no scheme, and a malformed URL has nothing."""

    scheme: str
    host: str
    port: int | None

    @classmethod
    def of(cls, url: str) -> "Origin":
        try:
            parts = urlsplit(url if "://" in url else f"//{url}")
            return cls(parts.scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme))
        except ValueError:
            return cls("", "", None)

    @property
    def is_loopback(self) -> bool:
        with contextlib.suppress(ValueError):
            return ip_address(self.host).is_loopback
        return self.host == "localhost"

    def has_host_of(self, other: "Origin") -> bool:
        return self.host == other.host or (self.is_loopback and other.is_loopback)


class Trust:
    """The origins that the user has named, in an address or in `allow_credentials_to`."""

    def __init__(self, allowed: Iterable[str]) -> None:
        self._origins: set[Origin] = set()
        self._everywhere = False
        for entry in allowed:
            if entry == "*":
                self._everywhere = True
            elif not Origin.of(entry).host:
                raise ValueError(f"allow_credentials_to takes origins, such as https://agents.example, not {entry!r}")
            self.add(entry)

    def add(self, url: str) -> None:
        self._origins.add(Origin.of(url))

    def covers(self, target: Origin, *, grpc: bool = False) -> bool:
        """Whether credentials may go to `target`. gRPC needs a port of its own, so for it only the host counts."""
        return self._everywhere or any(_covers(named, target, grpc) for named in self._origins)


def _covers(named: Origin, target: Origin, grpc: bool) -> bool:
    if not named.has_host_of(target):
        return False
    if named.scheme == "https" and target.scheme != "https":
        return False
    is_upgrade_to_https = (named.scheme, named.port) == ("http", 80) and (target.scheme, target.port) == ("https", 443)
    return grpc or is_upgrade_to_https or target.port == (named.port or 443)
