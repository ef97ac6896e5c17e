"""The sockets of a server that listens by itself. They are bound first, so that a taken port is a clear error."""

import contextlib
import errno
import socket
from typing import NamedTuple

from .addresses import authority

BACKLOG = 4096


class Ports(NamedTuple):
    http: socket.socket | None
    # grpcio takes no socket from us. This one only keeps the port, which every worker then binds with SO_REUSEPORT.
    grpc: socket.socket | None

    def close(self) -> None:
        for sock in self:
            if sock is not None:
                sock.close()


def bind(host: str, port: int | None, grpc_port: int | None) -> Ports:
    if port is None and grpc_port is None:
        raise ValueError("There is nothing to listen on: port and grpc_port are both None")
    with contextlib.ExitStack() as undo:
        http = None if port is None else undo.enter_context(_bound(host, port, "port"))
        grpc = None
        if grpc_port is not None:
            with _bound(host, grpc_port, "grpc_port") as probe:
                address, grpc = probe.getsockname(), undo.enter_context(socket.socket(probe.family))
            for option in socket.SO_REUSEADDR, getattr(socket, "SO_REUSEPORT", socket.SO_REUSEADDR):
                grpc.setsockopt(socket.SOL_SOCKET, option, 1)
            grpc.bind(address)
        undo.pop_all()
    return Ports(http, grpc)


def reachable_at(sock: socket.socket) -> str:
    host, port = sock.getsockname()[:2]
    return authority({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)


def _bound(host: str, port: int, setting: str) -> socket.socket:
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
