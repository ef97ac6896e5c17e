"""Sending each call to the best interface that works."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from .._agents.card import is_http_url
from .._protocol.cards import AgentCard, AgentInterface
from .._protocol.errors import (
    A2AError,
    HTTPError,
    InvalidResponseError,
    MethodNotFoundError,
    TransportError,
    VersionNotSupportedError,
    quoted,
)
from .._protocol.protojson import Model
from .._protocol.tasks import Event
from .._server.cards import authority
from .._server.tls import TLS
from .._wire.older.cards import UNSTATED
from .._wire.operations import GRPC, Operation
from .._wire.versions import V01, V10
from .attempt import Attempt, Endpoint, shown
from .first_version import FirstVersionEndpoint
from .http import Connection, HttpEndpoint


class Router:
    """Moves on to the next interface only after a failure which shows that the agent did not get the request."""

    def __init__(
        self, card: AgentCard, chosen: list[AgentInterface], connection: Connection, tls: TLS | None, card_url: str
    ) -> None:
        self._card = card
        self._chosen = chosen
        self._connection = connection
        self._tls = tls
        self._card_url = card_url
        self._endpoints: dict[int, Endpoint] = {}
        self._current = 0

    async def call(self, operation: Operation, request: Model, attempt: Attempt) -> Any:
        search = _Search(self._card, self._chosen, self._current)
        for at in search:
            try:
                result = await self._endpoint(at, request).call(operation, request, attempt)
            except A2AError as error:
                search.note(error)
            else:
                self._current = at
                return result

    async def open(
        self, operation: Operation, request: Model, attempt: Attempt
    ) -> tuple[Event | None, AsyncGenerator[Event, bool]]:
        """A stream's first event and the rest of it, which must be closed."""
        search = _Search(self._card, self._chosen, self._current)
        for at in search:
            try:
                events = self._endpoint(at, request).events(operation, request, attempt)
                first = await anext(events, None)
            except A2AError as error:
                search.note(error)
            else:
                self._current = at
                break
        return first, events

    async def close(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()

    def _endpoint(self, at: int, request: Any) -> Endpoint:
        interface = self._chosen[at]
        request.tenant = interface.tenant if interface.protocol_version == V10 else ""
        if at not in self._endpoints:
            self._endpoints[at] = self._new_endpoint(interface)
        return self._endpoints[at]

    def _new_endpoint(self, interface: AgentInterface) -> Endpoint:
        scheme, host, port = _address(interface)
        if interface.protocol_binding == GRPC and host:
            from .grpc import GrpcEndpoint

            tls = (self._tls or TLS()) if self._wants_tls(scheme, host, port) else None
            return GrpcEndpoint(authority(host, port or (443 if tls else 80)), tls, self._connection.max_reply_bytes)
        if not is_http_url(interface.url):
            raise InvalidResponseError(
                f"The card's address {quoted(shown(interface.url))} is not one that can be called"
            )
        if interface.protocol_version == V01:
            return FirstVersionEndpoint(self._connection, interface, streams=bool(self._card.capabilities.streaming))
        return HttpEndpoint(self._connection, interface)

    def _wants_tls(self, scheme: str, host: str, port: int | None) -> bool:
        """A gRPC address is usually a bare host and port. It is then as secure as the way to its card was."""
        if scheme:
            return scheme not in ("http", "grpc")
        if self._card_url:
            return self._card_url.lower().startswith("https:") or port == 443
        with contextlib.suppress(ValueError):
            host = "localhost" if ip_address(host).is_loopback else host
        return self._tls is not None or host != "localhost"


class _Search:
    """One call's way through the interfaces. Iterating raises the first failure once none is left."""

    def __init__(self, card: AgentCard, chosen: list[AgentInterface], first: int) -> None:
        self._card = card
        self._chosen = chosen
        self._left = [first, *(at for at in range(len(chosen)) if at != first)]
        self._failures: list[A2AError] = []

    def __iter__(self) -> Iterator[int]:
        while self._left:
            self._at = self._left.pop(0)
            yield self._at
        raise self._failures[0]

    def note(self, error: A2AError) -> None:
        failed = self._chosen[self._at]
        error._from_client = True
        self._failures.append(error)
        if isinstance(error, TransportError) and error._unsent:
            self._left = [at for at in self._left if _address(self._chosen[at]) != _address(failed)]
        elif isinstance(error, VersionNotSupportedError):
            self._left = [at for at in self._left if self._chosen[at].protocol_version != failed.protocol_version]
        elif isinstance(error, MethodNotFoundError):
            # A handler can raise this one too, so only a version that was a guess is given up for it.
            if not any(each.protocol_version == UNSTATED for each in self._card.supported_interfaces):
                raise _mismatch(error, failed) from None
        elif not (isinstance(error, HTTPError) and error.status_code in (404, 405)):
            raise error


def _mismatch(error: MethodNotFoundError, interface: AgentInterface) -> MethodNotFoundError:
    if interface.protocol_version == V10:
        error.message += (
            f" (The card says that {shown(interface.url)} speaks A2A 1.0. If it does not, pass version='0.3'.)"
        )
        error.args = (error.message,)
    return error


def _address(interface: AgentInterface) -> tuple[str, str, int | None]:
    try:
        parts = urlsplit(interface.url if "://" in interface.url else f"//{interface.url}")
        return parts.scheme, parts.hostname or "", parts.port
    except ValueError:
        return "", "", None
