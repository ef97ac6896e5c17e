"""Sending each request to the best interface that works.

A card may list several interfaces, and some may be wrong or out of reach. The router moves on to the next only after a
failure which shows that the agent has not got the request, and then stays with the one that worked.
"""

import functools
from collections.abc import Awaitable, Callable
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
from .endpoints import Endpoint, EventStream
from .endpoints.a2a_01 import A2A01Endpoint
from .endpoints.agno import AgnoEndpoint, is_agno
from .endpoints.http import HttpEndpoint
from .interceptors import Call, explain_refusal
from .invocation import Invocation, RequestContext, mark_from_client, reword
from .origins import Origin
from .retries import is_unsent, with_retries
from .session import Session
from .urls import redact_url

T = TypeVar("T")
_Send = Callable[[Endpoint, Model, RequestContext], Awaitable[T]]


class OpenStream(NamedTuple):
    """A stream that has given its first event. `rest` must be closed."""

    first: Event
    rest: EventStream


class _Route(NamedTuple):
    """An interface's endpoint, and whether that may be sent credentials."""

    endpoint: Endpoint
    is_trusted: bool


class Router:
    """Makes requests, with retries, on the interfaces that were `chosen` from a card, the best first."""

    def __init__(self, card: AgentCard, chosen: list[AgentInterface], session: Session) -> None:
        self.card = card
        self._chosen = chosen
        self._session = session
        self._routes: dict[int, _Route] = {}  # They are made when first needed, and filed by their place in `chosen`.
        self._current = 0
        self._closed = False

    @property
    def interface(self) -> AgentInterface:
        """The interface that worked last."""
        return self._chosen[self._current]

    def http_interfaces(self) -> list[AgentInterface]:
        """Return where files may be uploaded, the best first. A client that speaks only gRPC uses the card's others."""
        chosen = [each for each in (self.interface, *self._chosen) if each.protocol_binding != GRPC]
        offered = [each for each in self.card.supported_interfaces if each.protocol_binding in (JSONRPC, HTTP_JSON)]
        return [each for each in chosen or offered if is_http_url(each.url)]

    async def call(self, operation: Operation, request: Model, invocation: Invocation) -> Any:
        """Make a request that has one response, and return that."""

        def send(endpoint: Endpoint, request: Model, context: RequestContext) -> Awaitable[Any]:
            return endpoint.call(operation, request, context)

        try_interfaces = functools.partial(self._try_interfaces, operation, request, invocation, send)
        return await with_retries(try_interfaces, invocation, is_send=operation in SENDS)

    async def open_stream(self, operation: Operation, request: Model, invocation: Invocation) -> OpenStream:
        """Make a streaming request. It counts as having worked once its first event has come."""

        async def send(endpoint: Endpoint, request: Model, context: RequestContext) -> OpenStream:
            events = endpoint.events(operation, request, context)
            first = await anext(events, None)
            if first is None:
                raise TransportError("The stream ended before its first event", invocation.details())
            return OpenStream(first, events)

        try_interfaces = functools.partial(self._try_interfaces, operation, request, invocation, send)
        return await with_retries(try_interfaces, invocation, is_send=operation in SENDS)

    async def close(self) -> None:
        self._closed = True
        for route in self._routes.values():
            await route.endpoint.close()

    async def _try_interfaces(self, operation: Operation, request: Model, invocation: Invocation, send: _Send[T]) -> T:
        """Try the current interface and then the others. If none works, raise the first one's error."""
        if self._closed:
            raise RuntimeError("This client is closed")
        candidates = [self._current, *(index for index in range(len(self._chosen)) if index != self._current)]
        errors = []
        while candidates:
            index = candidates.pop(0)
            try:
                result = await self._try_interface(index, operation, request, invocation, send)
            except A2AError as error:
                errors.append(error)
                candidates = self._still_worth_trying(candidates, self._chosen[index], error)
            else:
                self._current = index
                return result
        raise errors[0]

    async def _try_interface(
        self, index: int, operation: Operation, request: Any, invocation: Invocation, send: _Send[T]
    ) -> T:
        interface = self._chosen[index]
        request.tenant = interface.tenant if interface.protocol_version == V10 else ""
        call = _new_call(operation, request, interface, invocation)
        is_trusted = True
        try:
            if index not in self._routes:
                self._routes[index] = self._new_route(interface)
            endpoint, is_trusted = self._routes[index]
            context = await self._session.interceptors.apply(call, invocation, is_trusted=is_trusted)
            telemetry = _telemetry.current()
            if telemetry is None:
                return await send(endpoint, call.request, context)
            with telemetry.span(f"a2a {call.operation}", "CLIENT", _span_attributes(call), None):
                # Baggage may be private, so an origin that is not trusted gets only the trace's ids.
                inject = telemetry.inject if is_trusted else telemetry.inject_trace
                inject(context.headers)
                return await send(endpoint, call.request, context)
        except A2AError as error:
            mark_from_client(error)
            if not is_trusted:
                explain_refusal(error, interface.url)
            if invocation.too_large_hint and isinstance(error, HTTPError) and error.status_code == 413:
                reword(error, f"{invocation.too_large_hint} {error.message}")
            raise

    def _still_worth_trying(self, candidates: list[int], failed: AgentInterface, error: A2AError) -> list[int]:
        """Return the candidates that would not fail in the same way. Raise the error if the agent got the request."""
        if is_unsent(error):
            return [index for index in candidates if Origin.of(self._chosen[index].url) != Origin.of(failed.url)]
        # With a task's id in its details, it is a handler that has raised this error.
        if isinstance(error, VersionNotSupportedError) and "taskId" not in str(error.details):
            return [index for index in candidates if self._chosen[index].protocol_version != failed.protocol_version]
        if isinstance(error, HTTPError) and error.status_code in (404, 405):
            return candidates
        # A handler can raise these too, so only a version that was a guess is given up for them.
        is_guess = any(each.protocol_version in (UNSTATED, "") for each in self.card.supported_interfaces)
        if isinstance(error, MethodNotFoundError | InvalidRequestError) and is_guess:
            return candidates
        raise _clarify(error, failed)

    def _new_route(self, interface: AgentInterface) -> _Route:
        origin = Origin.of(interface.url)
        if interface.protocol_binding == GRPC and origin.host:
            return self._new_grpc_route(origin)
        if not is_http_url(interface.url):
            raise InvalidResponseError(f"The card's address {quoted(redact_url(interface.url))} cannot be called")
        return _Route(self._new_http_endpoint(interface), self._session.trust.covers(origin))

    def _new_http_endpoint(self, interface: AgentInterface) -> Endpoint:
        session = self._session
        if interface.protocol_version == V01:
            streams = bool(self.card.capabilities.streaming)
            return A2A01Endpoint(session.connection, interface, session.stream_suffix, streams=streams)
        if is_agno(interface):
            return AgnoEndpoint(session.connection, interface)
        return HttpEndpoint(session.connection, interface, session.stream_suffix)

    def _new_grpc_route(self, origin: Origin) -> _Route:
        from .endpoints.grpc import GrpcEndpoint  # It needs an extra.

        tls = None
        if self._wants_tls(origin):
            tls = self._session.tls or TLS()
            origin = Origin("https", origin.host, origin.port or 443)
        else:
            origin = Origin("http", origin.host, origin.port or 80)
        endpoint = GrpcEndpoint(authority(origin.host, origin.port), tls, self._session.connection)
        return _Route(endpoint, self._session.trust.covers(origin, grpc=True))

    def _wants_tls(self, origin: Origin) -> bool:
        """A gRPC address is usually a bare host and port. It is then as secure as the way to its card was."""
        if origin.scheme:
            return origin.scheme not in ("http", "grpc")
        if self._session.tls is not None or origin.port == 443:
            return True
        named = Origin.of(self._session.agent_url)
        return named.scheme == "https" if named.host else not origin.is_loopback


def _new_call(operation: Operation, request: Model, interface: AgentInterface, invocation: Invocation) -> Call:
    headers = dict(invocation.headers)
    if invocation.idempotency_key and operation in SENDS:
        headers["idempotency-key"] = invocation.idempotency_key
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
    if call.binding != GRPC:
        attributes["url.full"] = redact_url(call.url)
    return attributes


def _clarify(error: A2AError, interface: AgentInterface) -> A2AError:
    """Improve two errors that would mislead the user."""
    if isinstance(error, MethodNotFoundError) and interface.protocol_version == V10:
        hint = f"The card says that {redact_url(interface.url)} speaks A2A 1.0. If it does not, pass version='0.3'."
        reword(error, f"{error.message} ({hint})")
    elif isinstance(error, UnsupportedOperationError) and error.message.lower() == "task not found":
        # OxyGent sends this with the wrong code.
        return mark_from_client(TaskNotFoundError(error.message, error.details))
    return error
