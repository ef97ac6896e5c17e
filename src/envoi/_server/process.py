"""A server that has its process to itself: the loop, the signals, the log and the garbage collector."""

import asyncio
import contextlib
import gc
import logging
import socket
from typing import TYPE_CHECKING

from .._logs import logger
from .lifecycle import on_stop_signal
from .ports import Ports

if TYPE_CHECKING:
    from .server import Server

_GC_THRESHOLD = 10_000


def run_until_signalled(server: "Server", ports: Ports, lifeline: socket.socket | None = None) -> None:
    """A worker of `envoi serve` has a lifeline to its supervisor."""
    from .listener import fastest_loop

    set_up_logging()
    # At Python's default the objects of requests in flight set off collections that find no garbage.
    if 0 < gc.get_threshold()[0] < _GC_THRESHOLD:
        gc.set_threshold(_GC_THRESHOLD)
    with asyncio.Runner(loop_factory=fastest_loop()) as runner:
        runner.run(_serve(server, ports, lifeline))


def set_up_logging() -> None:
    if not logger.hasHandlers():
        logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
        logger.setLevel(logger.level or logging.INFO)


async def _serve(server: "Server", ports: Ports, lifeline: socket.socket | None) -> None:
    asked = asyncio.Event()
    with on_stop_signal(asked.set, share=False):
        await server._start_on(ports)
        if lifeline is None:
            logger.info("Serving %r at %s", server.agent.card.name, server.url)
            if server._cards.grpc_port is not None:
                logger.info("gRPC is on port %d", server._cards.grpc_port)
        else:
            with contextlib.suppress(OSError):  # the supervisor is gone, which the reader will notice
                lifeline.send(b".")
            asyncio.get_running_loop().add_reader(lifeline, asked.set)
        await asked.wait()
        if lifeline is not None:
            asyncio.get_running_loop().remove_reader(lifeline)
        await server.stop()
