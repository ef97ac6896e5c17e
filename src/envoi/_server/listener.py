"""Listening for HTTP on a port, with uvicorn.

uvicorn's server is made to be a program's main loop. Here it runs in the background, leaves the signals alone, stops in
two steps, and cuts off connections that have stalled.
"""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable, Iterator
from typing import Any

import uvicorn

from .http_protocol import HttpProtocol
from .ports import BACKLOG
from .tls import TLS

# This is longer than the idle limit of common load balancers, which would otherwise send into a closing connection.
_IDLE_SECONDS = 75
_DRAIN_SECONDS = 2
_DRAIN_POLL_SECONDS = 0.01
_TICKS_A_SECOND = 10
# Callers who have read nothing for this long may keep this much in memory together.
_MAX_UNREAD_BYTES = 64 * 1024 * 1024
_STALLED_SECONDS = 2


def fastest_loop() -> Callable[[], asyncio.AbstractEventLoop] | None:
    """Return the factory of uvloop's event loop where that is installed, and otherwise of asyncio's."""
    return uvicorn.Config("", log_config=None).get_loop_factory()


class Listener(uvicorn.Server):
    """Serves an ASGI app on a socket. To stop it, call `stop_accepting`, let the work end, and call `close`."""

    def __init__(self, app: Any, tls: TLS | None, request_timeout: float) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            http=HttpProtocol,
            proxy_headers=False,
            log_config=None,
            access_log=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        config.load()
        if tls is not None:
            config.ssl = tls._loaded_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            config.ssl.verify_mode = ssl.CERT_NONE if tls.ca is None else ssl.CERT_REQUIRED
        super().__init__(config)
        self._listening = asyncio.Event()
        self._request_timeout = request_timeout

    async def listen(self, sock: socket.socket) -> None:
        """Start serving in the background, and return once connections are accepted."""
        self._serving = asyncio.ensure_future(self.serve([sock]))
        self._serving.add_done_callback(lambda _: self._listening.set())
        await self._listening.wait()
        if self._serving.done():
            self._serving.result()

    def stop_accepting(self) -> None:
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()  # This closes it once its current answer has gone out.

    async def close(self) -> None:
        """Give the last answers a moment to go out, and then close every connection.

        uvicorn's own shutdown sleeps, and waits for ever on a caller who has stopped reading.
        """
        if answering := self.server_state.tasks:
            await asyncio.wait(answering, timeout=_DRAIN_SECONDS)
        for _ in range(round(_DRAIN_SECONDS / _DRAIN_POLL_SECONDS)):
            if not self.server_state.connections:
                break
            await asyncio.sleep(_DRAIN_POLL_SECONDS)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        self._serving.cancel()
        await asyncio.wait([self._serving, *self.server_state.tasks], timeout=_DRAIN_SECONDS)

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            for connection in self._connections():
                if connection.is_stalled(self._request_timeout):
                    connection.transport.abort()
            self._drop_stalled_readers()
        return await super().on_tick(counter)

    def _connections(self) -> list[HttpProtocol]:
        return [connection for connection in self.server_state.connections if isinstance(connection, HttpProtocol)]

    def _drop_stalled_readers(self) -> None:
        """While too much is unread, cut off the caller with the most. One alone may stall until `request_timeout`."""
        stalled = [connection for connection in self._connections() if connection.seconds_unread() > _STALLED_SECONDS]
        stalled.sort(key=lambda connection: connection.unread_bytes)
        unread = sum(connection.unread_bytes for connection in stalled)
        while unread > _MAX_UNREAD_BYTES and (len(stalled) > 1 or stalled[0].seconds_unread() > self._request_timeout):
            connection = stalled.pop()
            unread -= connection.unread_bytes
            connection.transport.abort()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._listening.set()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave the signals to the program that has started this listener."""
        yield
