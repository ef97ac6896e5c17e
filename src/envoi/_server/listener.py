"""Listening on a port, with uvicorn."""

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

# Longer than the idle limit of common load balancers, which would otherwise send into a closing connection.
_IDLE_SECONDS = 75
_LAST_BYTES_SECONDS = 2
# What all the callers who have stopped reading may keep in memory together.
_UNREAD_BYTES = 64 * 1024 * 1024
_UNREAD_SECONDS = 2


def fastest_loop() -> Callable[[], asyncio.AbstractEventLoop] | None:
    return uvicorn.Config("", log_config=None).get_loop_factory()


class Listener(uvicorn.Server):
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
        self._serving = asyncio.ensure_future(self.serve([sock]))
        self._serving.add_done_callback(lambda _: self._listening.set())
        await self._listening.wait()
        if self._serving.done():
            self._serving.result()

    def stop_accepting(self) -> None:
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()  # closes it once its current answer has gone out

    async def close(self) -> None:
        """In place of uvicorn's own shutdown, which sleeps, and waits for ever on a caller who has stopped reading."""
        if answering := self.server_state.tasks:
            await asyncio.wait(answering, timeout=_LAST_BYTES_SECONDS)
        for _ in range(_LAST_BYTES_SECONDS * 100):
            if not self.server_state.connections:
                break
            await asyncio.sleep(0.01)
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        self._serving.cancel()
        await asyncio.wait([self._serving, *self.server_state.tasks], timeout=_LAST_BYTES_SECONDS)

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:  # once a second
            for connection in list(self.server_state.connections):
                if isinstance(connection, HttpProtocol) and connection.is_stalled(self._request_timeout):
                    connection.transport.abort()
            self._drop_stalled_readers()
        return await super().on_tick(counter)

    def _drop_stalled_readers(self) -> None:
        """While too much is unread, cut off the caller with the most. One alone may stall until `request_timeout`."""
        connections = [each for each in self.server_state.connections if isinstance(each, HttpProtocol)]
        stalled = [each for each in connections if each.seconds_unread() > _UNREAD_SECONDS]
        stalled.sort(key=lambda connection: connection.unread_bytes)
        unread = sum(connection.unread_bytes for connection in stalled)
        while unread > _UNREAD_BYTES and (len(stalled) > 1 or stalled[0].seconds_unread() > self._request_timeout):
            connection = stalled.pop()
            unread -= connection.unread_bytes
            connection.transport.abort()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._listening.set()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the program that started us
