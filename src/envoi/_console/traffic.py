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

from .._client.interceptors import Call
from .._protocol.protojson import encode
from .._wire.operations import GRPC, Operation
from .exchanges import Exchange, Recorder
from .masking import Masker

_REPORT_SECONDS = 0.2
_is_routine = ContextVar("is_routine", default=False)


@contextlib.contextmanager
def routine(is_routine: bool = True) -> Iterator[None]:
    """Mark the requests that this asyncio task makes in the block as routine, or as not."""
    token = _is_routine.set(is_routine)
    try:
        yield
    finally:
        _is_routine.reset(token)


class Traffic:
    """Records one call's requests. The Client must be given its `http`, its `intercept` and its `watch_grpc`."""

    def __init__(self, http: httpx2.AsyncClient, masker: Masker, emit: Callable[[object], Awaitable[None]]) -> None:
        # A compressed answer could not be shown.
        self.http = httpx2.AsyncClient(transport=Recorder(http, self._begin), headers={"accept-encoding": "identity"})
        self.last_call: Call | None = None
        self._masker = masker
        self._emit = emit
        self._shown: list[Exchange] = []
        self._last: Exchange | None = None

    def intercept(self, call: Call) -> None:
        """Note a Client's call. A gRPC call's record begins here, since one that cannot connect gets no further."""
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
            last.error = str(error)
            last.is_open = False
        if last not in self._shown:
            self._shown.append(last)

    @contextlib.asynccontextmanager
    async def reporting(self) -> AsyncIterator[None]:
        """Tell the page what is new from time to time, and once more at the end."""
        is_over = asyncio.Event()

        async def keep_reporting() -> None:
            while not is_over.is_set():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_REPORT_SECONDS):
                        await is_over.wait()
                await self._emit_changes()

        reporter = asyncio.ensure_future(keep_reporting())
        try:
            yield
            is_over.set()
            await reporter
            await self._emit_changes()
        finally:
            reporter.cancel()

    def _begin(self, exchange: Exchange) -> None:
        exchange.operation = self.last_call.operation if self.last_call else ""
        exchange.is_routine = _is_routine.get()
        self._last = exchange
        if not exchange.is_routine:
            self._shown.append(exchange)

    async def _emit_changes(self) -> None:
        changes = [exchange.take_changes(self._masker) for exchange in self._shown]
        if changed := [each for each in changes if each is not None]:
            await self._emit({"wire": changed})
