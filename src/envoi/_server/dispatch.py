"""What every binding does with a request that it has read: perform it, and trace or log that if asked to."""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from .. import _telemetry
from .._engine.call import Call, looks_secret
from .._engine.feeds import Cursor
from .._logs import logger
from .._protocol.protojson import encode
from .._wire.operations import EXTENDED_CARD, Operation
from .cards import Cards
from .lifecycle import Lifecycle

_LOGGED_CHARACTERS = 2000
_MASK = "***"


class Dispatcher:
    def __init__(self, lifecycle: Lifecycle, cards: Cards, *, debug: bool) -> None:
        self.debug = debug
        self._lifecycle = lifecycle
        self._cards = cards

    def perform(
        self, operation: Operation, request: Any, call: Call, base_url: Callable[[], str]
    ) -> Awaitable[bytes | Cursor]:
        engine = self._lifecycle.running()
        if self._lifecycle.settings.files.blobs is not None:
            call.base_url = base_url()
        if engine is None or engine.telemetry or self.debug or operation is EXTENDED_CARD:
            return self._perform_in_full(operation, request, call, base_url)
        return engine.operations[operation](request, call)

    def refused(self, error: Exception) -> None:
        """A request that never came as far as its operation."""
        if telemetry := _telemetry.current():
            telemetry.timer()({"a2a.agent": self._lifecycle.agent.card.name}, error)
        if self.debug:
            logger.info("Refused: %r", error)

    async def _perform_in_full(
        self, operation: Operation, request: Any, call: Call, base_url: Callable[[], str]
    ) -> bytes | Cursor:
        if self.debug:
            self._log(operation, request, call)
        engine = await self._lifecycle.engine()

        async def perform() -> bytes | Cursor:
            if operation is EXTENDED_CARD:
                return self._cards.extended(base_url(), call.version)
            return await engine.operations[operation](request, call)

        if (telemetry := engine.telemetry) is None:
            return await perform()
        name, record = self._lifecycle.agent.card.name, telemetry.timer()
        attributes = {"a2a.agent": name, "a2a.operation": operation.name, "a2a.version": call.version}
        try:
            with telemetry.span(f"a2a {operation.name}", "SERVER", attributes, call.headers):
                telemetry.inject(call.headers)  # they are stored, so the turn's span finds this one in any process
                result = await perform()
        except Exception as error:
            record(attributes, error)
            raise
        record(attributes, None)
        return result

    def _log(self, operation: Operation, request: Any, call: Call) -> None:
        secret = self._lifecycle.settings.secret_headers
        headers = {
            name: _MASK if looks_secret(name) or name in secret else value for name, value in call.headers.items()
        }
        shown = encode(_masked(msgspec.to_builtins(request))).decode()[:_LOGGED_CHARACTERS]
        logger.info("%s (%s) from %r: %r with %r", operation.name, call.version, call.caller.id, shown, headers)


def _masked(value: Any, name: str = "") -> Any:
    if looks_secret(name.lower()):
        return _MASK
    if isinstance(value, dict):
        return {key: _masked(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_masked, value))
    if name == "url" and isinstance(value, str):  # a webhook's path or a file's query is often the secret
        return "/".join(value.split("/", 3)[:3]).partition("?")[0].rpartition("@")[2] + f"/{_MASK}"
    return value
