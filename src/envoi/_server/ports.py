"""The sockets of a server that listens by itself. They are bound first, so that a taken port is a clear error."""

import contextlib
import errno
import socket
from typing import NamedTuple

from .._platform import check_can_listen
from .addresses import authority

BACKLOG = 4096
_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Ports(NamedTuple):
    """A server's sockets. At least one of them is there.

    Attributes:
        http: It is listening, and workers inherit it.
        grpc: grpcio takes no socket from us. This one only reserves the port, which each worker binds with
            SO_REUSEPORT.
    """

    http: socket.socket | None
    grpc: socket.socket | None

    def close(self) -> None:
        for sock in self:
            if sock is not None:
                sock.close()


def bind(host: str, port: int | None, grpc_port: int | None) -> Ports:
    """Bind the ports that are not None. If one fails, none stays bound."""
    check_can_listen()
    if port is None and grpc_port is None:
        raise ValueError("There is nothing to listen on: port and grpc_port are both None")
    with contextlib.ExitStack() as undo:
        http = None if port is None else undo.enter_context(_listen(host, port, "port"))
        grpc = None if grpc_port is None else _reserve_for_grpc(host, grpc_port, undo)
        undo.pop_all()
    return Ports(http, grpc)


def reachable_at(sock: socket.socket) -> str:
    """Return the `host:port` at which this machine reaches a socket, also one that listens on every address."""
    host, port = sock.getsockname()[:2]
    return authority(_LOOPBACK_FOR.get(host, host), port)


def _reserve_for_grpc(host: str, port: int, undo: contextlib.ExitStack) -> socket.socket:
    # With SO_REUSEPORT, a port that another server uses could be bound too. So it is first tried without.
    with _listen(host, port, "grpc_port") as probe:
        address = probe.getsockname()
        sock = undo.enter_context(socket.socket(probe.family))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    if hasattr(socket, "SO_REUSEPORT"):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    sock.bind(address)
    return sock


def _listen(host: str, port: int, setting: str) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ValueError(f"{setting} must be from 0 to 65535, not {port}")
    try:
        family, _, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        bound = socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        why = "the port is already in use" if error.errno == errno.EADDRINUSE else error.strerror
        raise OSError(error.errno, f"Cannot listen on {authority(host, port)}: {why}") from None
    # asyncio turns Nagle's delay off only for sockets that name their protocol.
    return socket.socket(family, socket.SOCK_STREAM, protocol, bound.detach())
