"""Where webhooks may go and files may come from. Callers choose the URL, so it must not lead into our own network."""

import contextlib
import socket
from collections.abc import Sequence
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from urllib.parse import urlsplit

Address = IPv4Address | IPv6Address

_LOOPBACK = ip_address("127.0.0.1"), ip_address("::1")
# Not public, although some Python versions say so. The second is Azure's host agent.
_ALSO_PRIVATE = [ip_network(each) for each in ("192.0.0.0/24", "168.63.129.16/32", "2001::/32")]
_PUBLIC_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")


class AddressPolicy:
    """The addresses that may be connected to: the public ones, and those that `allowed` lists."""

    def __init__(self, allowed: Sequence[str], setting: str) -> None:
        self.setting = setting  # What errors call the list.
        self._names: list[tuple[str, int | None]] = []
        self._networks: list[tuple[IPv4Network | IPv6Network, int | None]] = []
        for entry in [allowed] if isinstance(allowed, str) else allowed:
            self.allow(entry)

    def allows(self, host: str, port: int, address: Address) -> bool:
        """Whether we may connect to this address of `host`."""
        host, address = host.lower().rstrip("."), _plain(address)
        return (
            _is_public(address)
            or any(fnmatchcase(host, name) and only in (None, port) for name, only in self._names)
            or any(address in network and only in (None, port) for network, only in self._networks)
        )

    def plainly_refuses(self, host: str, port: int) -> bool:
        """Whether the host is refused, as far as can be told without DNS.

        Any other name is judged at each connection, as its address can change.
        """
        addresses = _literal(host.lower().rstrip("."))
        return bool(addresses) and not any(self.allows(host, port, address) for address in addresses)

    def allow(self, entry: str) -> None:
        """Add a host or a network to the list. It raises ValueError for anything else."""
        with contextlib.suppress(ValueError):
            self._networks.append((ip_network(entry), None))
            return
        try:
            parts = urlsplit(f"//{entry}")
            host, port = (parts.hostname or "").rstrip("."), parts.port
            if not host or parts.netloc != entry or "@" in entry:
                raise ValueError
        except ValueError:
            raise ValueError(
                f"{self.setting} takes hosts and networks, such as hooks.internal:8080 or 10.0.0.0/8, not {entry!r}"
            ) from None
        self._names.append((host, port))
        self._networks += [(ip_network(address), port) for address in _literal(host)]


def _literal(host: str) -> Sequence[Address]:
    """The addresses that a host stands for without DNS, if any."""
    if host == "localhost" or host.endswith(".localhost"):
        return _LOOPBACK
    with contextlib.suppress(ValueError):
        return [ip_address(host)]
    with contextlib.suppress(OSError, ValueError):
        return [ip_address(socket.inet_aton(host))]  # This reads 127.1, 0x7f000001 and their like.
    return []


def _plain(address: Address) -> Address:
    """The IPv4 address that an IPv6 one leads to, if it stands for one."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: Address) -> bool:
    if address.version == 6 and address not in _PUBLIC_IPV6:
        return False
    return address.is_global and not address.is_multicast and not any(address in each for each in _ALSO_PRIVATE)
