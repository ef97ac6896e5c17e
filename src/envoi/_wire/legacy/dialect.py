"""What a binding's codec needs from an older version."""

from abc import ABC, abstractmethod
from typing import Any

from ..._protocol import protojson
from ..._protocol.card_reading import read_card
from ..._protocol.errors import A2AError, invalid_field
from ..._protocol.protojson import encode, parse
from ..._protocol.walk import Json, Rewrite, RewriteError
from ..operations import EXTENDED_CARD, Operation
from .readers import unwrap_result


class Dialect(ABC):
    """One older version on one binding. An instance serves one request and its response."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation

    # A server uses these.

    def read_request(self, params: Any) -> Any:
        """Convert this version's parameters to a request of 1.0. It may change `operation`."""
        params = _upgrade(params, self.upgrade_request)
        return protojson.convert(params, self.operation.request)

    def write_result(self, result: bytes) -> bytes:
        """Rewrite the JSON of a result of 1.0 for this version."""
        return encode(self.downgrade_result(parse(result)))

    def write_events(self, events: list[bytes], *, last: bool, fresh: bool) -> list[bytes]:
        """Rewrite a batch of events for this version. `ServerCodec.write_events` explains the flags."""
        documents = []
        for number, event in enumerate(events, 1):
            final = last and number == len(events)
            documents += [encode(legacy) for legacy in self.downgrade_event(parse(event), final=final, fresh=fresh)]
        return documents

    def error_data(self, error: A2AError) -> Any:
        """Return the `data` of a JSON-RPC error."""
        return error.details

    @abstractmethod
    def upgrade_request(self, params: Json) -> Json: ...

    @abstractmethod
    def downgrade_result(self, result: Json) -> Any: ...

    @abstractmethod
    def downgrade_event(self, event: Json, *, final: bool, fresh: bool) -> list[Json]: ...

    # A client uses these.

    def read_result(self, result: Any) -> Any:
        """Convert this version's result, or one event of its stream, to a response of 1.0."""
        if self.operation is EXTENDED_CARD and isinstance(result, dict):
            card, _ = read_card(result)
            return card
        result = unwrap_result(self.operation, result)
        if isinstance(result, list):  # Only webhook configs come as a list.
            result = {"configs": result}
        return protojson.convert(_upgrade(result, self.upgrade_result), self.operation.response)

    @abstractmethod
    def downgrade_request(self, request: Json) -> Json: ...

    @abstractmethod
    def upgrade_result(self, result: Json) -> Json: ...


def _upgrade(value: Any, rewrite: Rewrite) -> Any:
    """Rewrite an object. Any other value is left for `protojson.convert` to refuse."""
    if not isinstance(value, dict):
        return value
    try:
        return rewrite(value)
    except RewriteError as error:
        raise invalid_field(error.path, error.problem) from None
