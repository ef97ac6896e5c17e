"""Sending each request to the best interface that works."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

from .. import _telemetry
from .._agents.card import is_http_url
from .._protocol.card_reading import UNSTATED
from .._protocol.cards import AgentCard, AgentInterface
from .._protocol.errors import (
    A2AError,
    HTTPError,
    InvalidRequestError,
    InvalidResponseError,
    MethodNotFoundError,
    TaskNotFoundError,
    TransportError,
    UnsupportedOperationError,
    VersionNotSupportedError,
    quoted,
)
from .._protocol.protojson import Model
from .._protocol.tasks import Event
from .._server.addresses import authority
from .._server.tls import TLS
from .._wire.operations import GRPC, HTTP_JSON, JSONRPC, SENDS, Operation
from .._wire.versions import V01, V10
from .agno import AgnoEndpoint, is_agno
from .attempt import Attempt, Endpoint, Envelope, shown
from .connection import Connection
from .first_version import FirstVersionEndpoint
from .gate import Call, Gate, explain_refusal
from .http import HttpEndpoint
from .origins import Origin, Trust
from .retrying import retrying

T = TypeVar("T")
Stream = tuple[Event, AsyncGenerator[Event, bool]]  # the first event, and the rest, which must be closed


class Means(NamedTuple):
    """What a client has for reaching any interface."""

    connection: Connection
    gate: Gate
    trust: Trust
    tls: TLS | None
    stream_suffix: str
    named_url: str  # empty if the user gave a card


class Router:
    """Moves on to the next interface only after a failure which shows that the agent did not get the request."""

    def __init__(self, card: AgentCard, chosen: list[AgentInterface], means: Means) -> None:
        self.card = card
        self._chosen = chosen
        self._means = means
        self._endpoints: dict[int, tuple[Endpoint, bool]] = {}
        self._current = 0
        self._closed = False

    @property
    def interface(self) -> AgentInterface:
        return self._chosen[self._current]

    def http_interfaces(self) -> list[AgentInterface]:
        """Where files may be uploaded, the best first. A client that speaks only gRPC needs the card's others."""
        chosen = [each for each in (self.interface, *self._chosen) if each.protocol_binding != GRPC]
        offered = [each for each in self.card.supported_interfaces if each.protocol_binding in (JSONRPC, HTTP_JSON)]
        return [each for each in chosen or offered if is_http_url(each.url)]

    async def call(self, operation: Operation, request: Model, attempt: Attempt) -> Any:
        def send(endpoint: Endpoint, request: Model, envelope: Envelope) -> Awaitable[Any]:
            return endpoint.call(operation, request, envelope)

        return await retrying(
            lambda: self._search(operation, request, attempt, send), attempt, is_send=operation in SENDS
        )

    async def open(self, operation: Operation, request: Model, attempt: Attempt) -> Stream:
        async def send(endpoint: Endpoint, request: Model, envelope: Envelope) -> Stream:
            events = endpoint.events(operation, request, envelope)
            if (first := await anext(events, None)) is None:
                raise TransportError("The stream ended before its first event", attempt.details())
            return first, events

        return await retrying(
            lambda: self._search(operation, request, attempt, send), attempt, is_send=operation in SENDS
        )

    async def close(self) -> None:
        self._closed = True
        for endpoint, _ in self._endpoints.values():
            await endpoint.close()

    async def _search(
        self,
        operation: Operation,
        request: Any,
        attempt: Attempt,
        send: Callable[[Endpoint, Model, Envelope], Awaitable[T]],
    ) -> T:
        if self._closed:
            raise RuntimeError("This client is closed")
        at, left, first_failure = self._current, None, None
        while True:
            interface, trusted = self._chosen[at], True
            request.tenant = interface.tenant if interface.protocol_version == V10 else ""
            call = _call(operation, request, interface, attempt)
            try:
                endpoint, trusted = self._endpoints.get(at) or self._endpoints.setdefault(at, self._endpoint(interface))
                envelope = await self._means.gate.let_out(call, attempt, trusted=trusted)
                if (telemetry := _telemetry.current()) is None:
                    result = await send(endpoint, call.request, envelope)
                else:
                    with telemetry.span(f"a2a {call.operation}", "CLIENT", _span_attributes(call), None):
                        if trusted:
                            telemetry.inject(envelope.headers)
                        else:
                            telemetry.inject_trace(envelope.headers)
                        result = await send(endpoint, call.request, envelope)
            except A2AError as error:
                error._from_client = True
                if not trusted:
                    explain_refusal(error, interface.url)
                if attempt.if_too_large and isinstance(error, HTTPError) and error.status_code == 413:
                    error.message = f"{attempt.if_too_large} {error.message}"
                    error.args = (error.message,)
                left = [each for each in range(len(self._chosen)) if each != at] if left is None else left
                left, first_failure = self._still_worth_trying(left, interface, error), first_failure or error
                if not left:
                    raise first_failure from first_failure.__cause__
                at = left.pop(0)
            else:
                self._current = at
                return result

    def _still_worth_trying(self, left: list[int], failed: AgentInterface, error: A2AError) -> list[int]:
        """Raises if the agent got the request."""
        if isinstance(error, TransportError) and error._unsent:
            return [at for at in left if Origin.of(self._chosen[at].url) != Origin.of(failed.url)]
        if isinstance(error, VersionNotSupportedError) and "taskId" not in str(error.details):  # else a handler said it
            return [at for at in left if self._chosen[at].protocol_version != failed.protocol_version]
        if isinstance(error, HTTPError) and error.status_code in (404, 405):
            return left
        # A handler can raise these too, so only a version that was a guess is given up for them.
        guessed = any(each.protocol_version in (UNSTATED, "") for each in self.card.supported_interfaces)
        if isinstance(error, MethodNotFoundError | InvalidRequestError) and guessed:
            return left
        raise _clarified(error, failed)

    def _endpoint(self, interface: AgentInterface) -> tuple[Endpoint, bool]:
        """And whether it may be sent credentials."""
        means, origin = self._means, Origin.of(interface.url)
        if interface.protocol_binding == GRPC and origin.host:
            from .grpc import GrpcEndpoint

            tls = (means.tls or TLS()) if self._wants_tls(origin) else None
            origin = Origin("https" if tls else "http", origin.host, origin.port or (443 if tls else 80))
            endpoint = GrpcEndpoint(authority(origin.host, origin.port), tls, means.connection)
            return endpoint, means.trust.covers(origin, grpc=True)
        if not is_http_url(interface.url):
            raise InvalidResponseError(f"The card's address {quoted(shown(interface.url))} cannot be called")
        if interface.protocol_version == V01:
            streams = bool(self.card.capabilities.streaming)
            first = FirstVersionEndpoint(means.connection, interface, means.stream_suffix, streams=streams)
            return first, means.trust.covers(origin)
        if is_agno(interface):
            return AgnoEndpoint(means.connection, interface), means.trust.covers(origin)
        return HttpEndpoint(means.connection, interface, means.stream_suffix), means.trust.covers(origin)

    def _wants_tls(self, origin: Origin) -> bool:
        """A gRPC address is usually a bare host and port. It is then as secure as the way to its card was."""
        if origin.scheme:
            return origin.scheme not in ("http", "grpc")
        if self._means.tls is not None or origin.port == 443:
            return True
        named = Origin.of(self._means.named_url)
        return named.scheme == "https" if named.host else not origin.is_loopback


def _call(operation: Operation, request: Model, interface: AgentInterface, attempt: Attempt) -> Call:
    headers = dict(attempt.headers)
    if attempt.key and operation in SENDS:
        headers["idempotency-key"] = attempt.key
    return Call(
        operation=operation.name,
        request=request,
        headers=headers,
        url=interface.url,
        binding=interface.protocol_binding,
        version=interface.protocol_version,
    )


def _span_attributes(call: Call) -> dict[str, Any]:
    origin = Origin.of(call.url)
    attributes = {
        "a2a.operation": call.operation,
        "a2a.version": call.version,
        "server.address": origin.host,
        "server.port": origin.port or 443,
    }
    return attributes if call.binding == GRPC else attributes | {"url.full": shown(call.url)}


def _clarified(error: A2AError, interface: AgentInterface) -> A2AError:
    if isinstance(error, MethodNotFoundError) and interface.protocol_version == V10:
        error.message += (
            f" (The card says that {shown(interface.url)} speaks A2A 1.0. If it does not, pass version='0.3'.)"
        )
        error.args = (error.message,)
    elif isinstance(error, UnsupportedOperationError) and error.message.lower() == "task not found":
        error = TaskNotFoundError(error.message, error.details)  # OxyGent has the wrong code
        error._from_client = True
    return error
