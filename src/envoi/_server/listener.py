"""Listening on a port, with uvicorn."""

import asyncio
import contextlib
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from .ports import BACKLOG
from .tls import TLS

# Longer than the idle limit of common load balancers, which would otherwise send into a closing connection.
_IDLE_SECONDS = 75
_LAST_BYTES_SECONDS = 2
_MAX_HEAD_BYTES = 64 * 1024
_NOWHERE: deque[object] = deque(maxlen=0)
_DISCARD_SECONDS = 2  # closing at once would reset the connection before a caller who is still sending sees the answer


def fastest_loop() -> Callable[[], asyncio.AbstractEventLoop] | None:
    return uvicorn.Config("", log_config=None).get_loop_factory()


class _Protocol(HttpToolsProtocol):
    """uvicorn limits neither a head, nor trailers, nor the rest of a body that it has answered, in size or in time."""

    headers: Any
    _head_bytes = 0  # or of trailers
    _head_since: float | None = None
    _discarding_since: float | None = None

    def connection_made(self, transport: Any) -> None:
        self._head_since = time.monotonic()
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        self._head_bytes += len(data)
        super().data_received(data)
        if self.cycle is not cycle:
            self._head_bytes, self._head_since, self._discarding_since = 0, None, None
        elif self._head_bytes > _MAX_HEAD_BYTES:
            self.transport.abort()
        elif cycle is None or self.scope is not cycle.scope:
            self._head_since = self._head_since or time.monotonic()
        elif cycle.response_complete:
            self._discarding_since = self._discarding_since or time.monotonic()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self.headers = _NOWHERE  # or trailers, which a proxy may not have screened, would pass for headers

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def is_stalled(self, request_timeout: float) -> bool:
        now = time.monotonic()
        return (
            now - (self._head_since or now) > request_timeout
            or now - (self._discarding_since or now) > _DISCARD_SECONDS
        )


class Listener(uvicorn.Server):
    def __init__(self, app: Any, tls: TLS | None, request_timeout: float) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            http=_Protocol,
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
                if isinstance(connection, _Protocol) and connection.is_stalled(self._request_timeout):
                    connection.transport.abort()
        return await super().on_tick(counter)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._listening.set()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they belong to the program that started us
