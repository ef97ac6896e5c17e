"""A server that has its process to itself: the loop, the signals, the log and the interpreter's settings."""

import asyncio
import contextlib
import gc
import logging
import os
import socket
import sys
import threading
from typing import TYPE_CHECKING

from .._logs import logger
from .ports import Ports
from .signals import on_stop_signal

if TYPE_CHECKING:
    from .server import Server

_GC_THRESHOLD = 10_000
_SWITCH_SECONDS = 0.0002
STOP_SECONDS = 20  # A stop may take this much beyond `grace_period`, if each of its waits runs out.
_UNWIND_SECONDS = 1


class _Watchdog:
    """Ends the process if it has not ended by itself in time.

    A handler can keep it alive for ever: by blocking the event loop, by swallowing its cancellation, or by leaving a
    thread behind. None of that loses a task, since an exit is no worse than a crash.
    """

    def __init__(self) -> None:
        self._timer: threading.Timer | None = None

    def arm(self, seconds: float, code: int) -> None:
        self.disarm()
        self._timer = threading.Timer(seconds, self._exit, [code])
        self._timer.daemon = True
        self._timer.start()

    def disarm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _exit(self, code: int) -> None:
        try:
            logger.error("A handler or one of its threads will not stop, so the process ends without waiting for it")
        finally:
            os._exit(code)


def run_until_signalled(server: "Server", ports: Ports, lifeline: socket.socket | None = None) -> None:
    """Serve on a new event loop until a stop signal, and then stop gracefully.

    A worker of `envoi serve` also has a `lifeline` to its supervisor. It sends a byte there once it is ready, and stops
    when the other end closes.
    """
    from .listener import fastest_loop

    set_up_logging()
    # At Python's default the objects of requests in flight set off collections that find no garbage.
    if 0 < gc.get_threshold()[0] < _GC_THRESHOLD:
        gc.set_threshold(_GC_THRESHOLD)
    # SQLite's thread needs the GIL a few times for each commit. At Python's default a busy event loop keeps it waiting
    # for 5 ms each time, so that the two take turns and never work side by side.
    sys.setswitchinterval(min(sys.getswitchinterval(), _SWITCH_SECONDS))
    watchdog = _Watchdog()
    try:
        with asyncio.Runner(loop_factory=fastest_loop()) as runner:
            runner.run(_serve(server, ports, lifeline, watchdog))
            watchdog.arm(_UNWIND_SECONDS + server._lifecycle.settings.cleanup_timeout, code=0)
    finally:
        watchdog.disarm()


def exit_soon(server: "Server") -> None:
    """Make sure that a process with nothing left to do ends. Python would wait for every thread that a handler left."""
    _Watchdog().arm(_UNWIND_SECONDS + server._lifecycle.settings.cleanup_timeout, code=0)


def set_up_logging() -> None:
    """Log to standard error, unless the program has set up logging itself."""
    if not logger.hasHandlers():
        logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
        logger.setLevel(logger.level or logging.INFO)


async def _serve(server: "Server", ports: Ports, lifeline: socket.socket | None, watchdog: _Watchdog) -> None:
    loop = asyncio.get_running_loop()
    stop_requested = asyncio.Event()
    starting = loop.create_task(server._start_on(ports))

    def request_stop() -> None:
        if stop_requested.is_set():
            return
        stop_requested.set()
        starting.cancel()  # It may be waiting to migrate the store, which must not happen after all.
        if lifeline is not None:
            loop.remove_reader(lifeline)

    def arm_watchdog() -> None:
        watchdog.arm(server._lifecycle.settings.grace_period + STOP_SECONDS, code=1)

    if lifeline is not None:
        loop.add_reader(lifeline, request_stop)
    with on_stop_signal(request_stop, share=False, at_once=arm_watchdog):
        await asyncio.wait([starting])
        if starting.cancelled():
            return
        starting.result()
        _report_ready(server, lifeline)
        await stop_requested.wait()
        await server.stop()


def announce(server: "Server", url: str, workers: int = 1) -> None:
    """Log where the server is."""
    with_workers = f" with {workers} workers" if workers > 1 else ""
    logger.info("Serving %r at %s%s", server.agent.card.name, url, with_workers)
    if server._cards.grpc_port is not None:
        logger.info("gRPC is on port %d", server._cards.grpc_port)
    if server._has_console:
        logger.info("The console is at %s/console/", url)


def _report_ready(server: "Server", lifeline: socket.socket | None) -> None:
    if lifeline is not None:
        with contextlib.suppress(OSError):  # The supervisor is gone, which the lifeline's reader will notice.
            lifeline.send(b".")
        return
    announce(server, server.url)
