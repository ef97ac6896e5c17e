"""Telling the page's Wire tab about the requests of one call, while they run.

The console keeps asking the agent whether anything has changed. Such *routine* requests would crowd out the user's
own, so they are told only if they end in a failure.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import httpx2

from .._client.gate import Call
from .._protocol.protojson import encode
from .._wire.operations import GRPC, Operation
from .exchanges import Exchange, Recorder
from .masking import Masker

_SECONDS_BETWEEN = 0.2
_is_routine = ContextVar("is_routine", default=False)


@contextlib.contextmanager
def routine(is_routine: bool = True) -> Iterator[None]:
    """Says what kind the requests are that this asyncio task makes in the block."""
    token = _is_routine.set(is_routine)
    try:
        yield
    finally:
        _is_routine.reset(token)


class Traffic:
    """A Client that it is to see needs its `http`, its `intercept` and its `watch_grpc`."""

    def __init__(self, http: httpx2.AsyncClient, masker: Masker, tell: Callable[[object], Awaitable[None]]) -> None:
        # A compressed answer could not be shown.
        self.http = httpx2.AsyncClient(transport=Recorder(http, self._begin), headers={"accept-encoding": "identity"})
        self.last_call: Call | None = None
        self._masker = masker
        self._tell = tell
        self._shown: list[Exchange] = []
        self._last: Exchange | None = None

    def intercept(self, call: Call) -> None:
        """A gRPC call is noted here, since one that cannot connect gets no further."""
        self.last_call = call
        if call.binding == GRPC:
            self._begin(Exchange("gRPC", call.url, list(call.headers.items()), encode(call.request)))

    def watch_grpc(self, call: Any, operation: Operation, metadata: Sequence[tuple[str, str]]) -> Any:
        """See `Connection.watch_grpc`."""
        from .grpc_exchanges import RecordedCall  # It needs an extra.

        assert self._last is not None
        self._last.request_headers = list(metadata)
        return RecordedCall(call, operation, self._last)

    def note_failure(self, error: Exception) -> None:
        """Show the last request even if it was routine. One that got no answer in time has no error of its own."""
        if (last := self._last) is None:
            return
        if not (last.status or last.error):
            last.error, last.is_open = str(error), False
        if last not in self._shown:
            self._shown.append(last)

    @contextlib.asynccontextmanager
    async def told(self) -> AsyncIterator[None]:
        """Tell the page what is new from time to time, and once more at the end."""
        is_over = asyncio.Event()

        async def keep_telling() -> None:
            while not is_over.is_set():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_BETWEEN):
                        await is_over.wait()
                await self._tell_news()

        telling = asyncio.ensure_future(keep_telling())
        try:
            yield
            is_over.set()
            await telling
            await self._tell_news()
        finally:
            telling.cancel()

    def _begin(self, exchange: Exchange) -> None:
        exchange.operation = self.last_call.operation if self.last_call else ""
        exchange.is_routine = _is_routine.get()
        self._last = exchange
        if not exchange.is_routine:
            self._shown.append(exchange)

    async def _tell_news(self) -> None:
        if news := [each for exchange in self._shown if (each := exchange.news(self._masker))]:
            await self._tell({"wire": news})
