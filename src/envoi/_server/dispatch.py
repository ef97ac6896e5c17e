"""What every binding does with a request that it has read: perform it, and trace or log that if asked to."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from .. import _telemetry
from .._engine.call import RequestInfo, looks_secret
from .._engine.feeds import Cursor
from .._logs import logger
from .._protocol.protojson import encode
from .._wire.operations import EXTENDED_CARD, Operation
from .cards import Cards
from .lifecycle import Lifecycle

_LOGGED_CHARACTERS = 2000
_MASK = "***"


class Dispatcher:
    """Gives decoded requests to the engine. With `debug`, it logs each one."""

    def __init__(self, lifecycle: Lifecycle, cards: Cards, *, debug: bool) -> None:
        self.debug = debug
        self._lifecycle = lifecycle
        self._cards = cards

    def perform(
        self, operation: Operation, request: Any, call: RequestInfo, base_url: Callable[[], str]
    ) -> Awaitable[bytes | Cursor]:
        """Perform an operation. The result is the JSON of its response, or a cursor over the events of its stream.

        `base_url` is a function because few requests need the address at which their caller has reached the server.
        """
        engine = self._lifecycle.running()
        if self._lifecycle.settings.files.blobs is not None:
            call.base_url = base_url()
        if engine is None or engine.telemetry or self.debug or operation is EXTENDED_CARD:
            return self._perform_with_extras(operation, request, call, base_url)
        return engine.operations[operation](request, call)

    def record_refusal(self, error: Exception) -> None:
        """Count and log a request that was refused before its operation was known."""
        if telemetry := _telemetry.current():
            record = telemetry.timer()
            record({"a2a.agent": self._lifecycle.agent.card.name}, error)
        if self.debug:
            logger.info("Refused: %r", error)

    async def _perform_with_extras(
        self, operation: Operation, request: Any, call: RequestInfo, base_url: Callable[[], str]
    ) -> bytes | Cursor:
        """The slow path of `perform`, which also logs, starts the engine, traces and measures."""
        if self.debug:
            self._log(operation, request, call)
        engine = await self._lifecycle.engine()

        async def perform() -> bytes | Cursor:
            if operation is EXTENDED_CARD:
                return self._cards.render_extended(base_url(), call.version)
            return await engine.operations[operation](request, call)

        if (telemetry := engine.telemetry) is None:
            return await perform()
        record = telemetry.timer()
        name = self._lifecycle.agent.card.name
        attributes = {"a2a.agent": name, "a2a.operation": operation.name, "a2a.version": call.version}
        try:
            with telemetry.span(f"a2a {operation.name}", "SERVER", attributes, call.headers):
                # The headers are stored with the turn, so its span finds this one in any process.
                telemetry.inject(call.headers)
                result = await perform()
        except Exception as error:
            record(attributes, error)
            raise
        record(attributes, None)
        return result

    def _log(self, operation: Operation, request: Any, call: RequestInfo) -> None:
        secret = self._lifecycle.settings.secret_headers
        headers = {
            name: _MASK if looks_secret(name) or name in secret else value for name, value in call.headers.items()
        }
        shown = encode(_masked(msgspec.to_builtins(request))).decode()[:_LOGGED_CHARACTERS]
        logger.info("%s (%s) from %r: %r with %r", operation.name, call.version, call.caller.id, shown, headers)


def _masked(value: Any, name: str = "") -> Any:
    """Return a copy of the JSON in a field of this name, without what may be a secret."""
    if looks_secret(name.lower()):
        return _MASK
    if isinstance(value, dict):
        return {key: _masked(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_masked(item) for item in value]
    if name == "url" and isinstance(value, str):
        # A webhook's path or a file's query is often the secret, and a password may stand before the host.
        origin = "/".join(value.split("/", 3)[:3]).partition("?")[0]
        return origin.rpartition("@")[2] + f"/{_MASK}"
    return value
