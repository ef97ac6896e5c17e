"""uvicorn's HTTP/1.1 connection, with three things added.

Limits: uvicorn limits neither a head, nor trailers, nor the rest of a body that it has answered, in size or in time.
Nor does it limit how long an answer that its caller does not read stays in memory.

Upgrades: Java's HttpClient offers an upgrade to h2c, on a POST too. uvicorn declines it, but by then its parser has
taken the body for the start of the other protocol, and it is lost. So a head with such an offer is parsed a second
time, without the offer, and the bytes that followed it are parsed after that.

Packets: uvicorn writes an answer's head and its body apart. That is two system calls here and two wake-ups of the
caller, which is a tenth of what a small send costs. So the head of a POST's answer waits for a body of known length.
"""

import asyncio
import time
from collections import deque
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MAX_HEAD_BYTES = 64 * 1024
_DISCARDED_TRAILERS: deque[object] = deque(maxlen=0)
# How long the rest of a body is read after its answer. Closing at once would reset the connection before a caller who
# is still sending has seen the answer.
_DISCARD_SECONDS = 2


class _Parser(httptools.HttpRequestParser):
    """Keeps the bytes that follow an offer to upgrade."""

    unparsed = memoryview(b"")

    def __init__(self, protocol: Any) -> None:
        super().__init__(protocol)
        self.set_dangerous_leniencies(lenient_data_after_close=True)  # uvicorn sets this on its own parser.

    def feed_data(self, data: Any) -> None:
        try:
            super().feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self.unparsed = memoryview(data)[upgrade.args[0] :]


class _JoiningTransport:
    """The transport of one answer. It writes a head that gives a length together with the body that follows."""

    __slots__ = ("_head", "_transport")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None  # It is empty once it has been written.

    def write(self, data: bytes) -> None:
        if self._head is None and data.startswith(b"HTTP/1.1 200") and b"\r\ncontent-length:" in data:
            self._head = data
        else:
            self._transport.write(self._head + data if self._head else data)
            self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class HttpProtocol(HttpToolsProtocol):
    """One connection. The `Listener` asks each of them once a second whether it has stalled.

    Attributes:
        unread_bytes: How much of the answer was waiting to be sent when `seconds_unread` last looked.
    """

    headers: Any
    parser: _Parser
    unread_bytes = 0
    _read_at = 0.0
    _head_bytes = 0  # How much of a head, or of trailers, has arrived.
    _head_since: float | None = None  # When an unfinished head began to arrive.
    _discarding_since: float | None = None  # When a body began to arrive whose request has been answered.
    _head_without_offer: bytes | None = None  # A head that waits to be parsed again.

    def connection_made(self, transport: Any) -> None:
        self._head_since = time.monotonic()
        self.parser = _Parser(self)
        super().connection_made(transport)

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle  # uvicorn makes a new one for each request whose head is complete.
        self._head_bytes += len(data)
        super().data_received(data)
        while self._head_without_offer is not None:
            self._parse_again(self._head_without_offer, self.parser.unparsed)
        if self.cycle is not cycle:
            self._head_bytes = 0
            self._head_since = None
            self._discarding_since = None
        elif self._head_bytes > _MAX_HEAD_BYTES:
            self.transport.abort()
        elif cycle is None or self.scope is not cycle.scope:  # A new head has begun.
            self._head_since = self._head_since or time.monotonic()
        elif cycle.response_complete:
            self._discarding_since = self._discarding_since or time.monotonic()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers):
            version = self.parser.get_http_version().encode()
            lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
            lines += [b"%s: %s" % (name, value) for name, value in self.headers if name != b"upgrade"]
            self._head_without_offer = b"\r\n".join(lines) + b"\r\n\r\n"
            return
        super().on_headers_complete()
        # uvicorn would add trailers to the headers, where a proxy in front has not screened them.
        self.headers = _DISCARDED_TRAILERS
        if self.scope["method"] == "POST":  # uvicorn writes no body for a HEAD, so its head would wait for ever.
            self.cycle.transport = cast(asyncio.Transport, _JoiningTransport(self.transport))

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._head_without_offer is None:
            super().on_message_complete()

    def is_stalled(self, request_timeout: float) -> bool:
        """Whether a head, or the rest of a body that has been answered, has taken too long."""
        now = time.monotonic()
        if self._head_since is not None and now - self._head_since > request_timeout:
            return True
        return self._discarding_since is not None and now - self._discarding_since > _DISCARD_SECONDS

    def seconds_unread(self) -> float:
        """Return for how long the caller has taken none of what waits to be sent. It must be asked regularly."""
        now = time.monotonic()
        unread = self.transport.get_write_buffer_size()
        if not unread or unread != self.unread_bytes:
            self.unread_bytes = unread
            self._read_at = now
        return now - self._read_at

    def _parse_again(self, head: bytes, rest: Any) -> None:
        self._head_without_offer = None
        self.parser = _Parser(self)
        super().data_received(head)
        super().data_received(rest)
