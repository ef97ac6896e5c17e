"""Checking an agent: its card, and then each interface on it."""

import functools
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from msgspec.structs import replace

from .._client.client import Client
from .._client.discovery import card_file
from .._client.interfaces import Preferences
from .._protocol.card_reading import UNSTATED
from .._protocol.cards import AgentCard, AgentInterface
from .._protocol.errors import VersionNotSupportedError
from .._wire.operations import GRPC
from .._wire.versions import V03, V10
from .card import Defect, check_document, check_response
from .probes import Probes
from .tap import Exchange, Tap


async def check_agent(
    target: str, options: dict[str, Any], tap: Tap, text: str | None
) -> AsyncIterator[tuple[str, list[Defect]]]:
    """Yield the name of each thing as it has been checked, with its defects.

    Args:
        target: The agent's URL, or the file of its card.
        options: For its Clients. Their `version` and `binding` choose the interfaces to probe.
        tap: On the HTTP client to use, which must have been given the `tls` of the options.
        text: What the probes that create tasks say. None skips them.
    """
    options = options | {"http_client": tap.http, "retries": 0}
    preferences = Preferences.of(options.pop("version", None), options.pop("binding", None))
    tls = options.pop("tls", None)
    # Asked in 0.3, a server that has several versions lists them all.
    async with Client(target, **options, version=V03) as client:
        card = await client.card()
    yield "card", check_card(target, tap)

    interfaces = _interfaces_to_probe(card, preferences)
    for name, interface in interfaces.items():
        own_options = options | {"binding": interface.protocol_binding, "version": interface.protocol_version}
        if interface.protocol_binding == GRPC:
            own_options["tls"] = tls
        connect = functools.partial(_client_with_card, target, card, **own_options)
        probes = Probes(card, interface, connect, tap)
        yield name, [defect._replace(where=name) async for defect in probes.run(text)]
    if not interfaces:
        problem = "None was probed: none has a standard binding and version, or those that were asked for"
        yield "interfaces", [Defect("8.3.1", problem, "Offer JSONRPC, HTTP+JSON or GRPC, in 1.0", where="interfaces")]


def check_card(target: str, tap: Tap) -> list[Defect]:
    """The defects of the card and of how it is served. A client on this tap must have read it."""
    document = published_card(target, tap)
    if not tap.exchanges:
        return list(check_document(document, ""))
    exchange = _card_exchange(tap)
    card_path = exchange.request.url.path.rstrip("/")
    url_was_given = bool(card_path) and target.partition("?")[0].endswith(card_path)
    return [
        *check_response(exchange, url_was_given=url_was_given),
        *check_document(document, str(exchange.request.url)),
    ]


def published_card(target: str, tap: Tap) -> bytes:
    """The card as the agent has given it. A client on this tap must have read it."""
    if not tap.exchanges:  # The client has made no request, so the target is a file.
        return card_file(target).read_bytes()
    exchange = _card_exchange(tap)
    # A Response decompresses the body, in case the server has compressed it unasked.
    return httpx2.Response(200, headers=exchange.headers, content=bytes(exchange.body)).content


def _card_exchange(tap: Tap) -> Exchange:
    """The exchange that brought the card, which is the last to have succeeded."""
    return next(exchange for exchange in reversed(tap.exchanges) if exchange.status == 200)


def _interfaces_to_probe(card: AgentCard, preferences: Preferences) -> dict[str, AgentInterface]:
    """The first interface of each binding and version that was asked for, by a name such as "JSONRPC 1.0"."""
    interfaces: dict[str, AgentInterface] = {}
    for offered in card.supported_interfaces:
        interface = _normalize(offered)
        if interface is None or interface.protocol_version not in preferences.versions:
            continue
        if preferences.bindings and interface.protocol_binding not in preferences.bindings:
            continue
        interfaces.setdefault(f"{interface.protocol_binding} {interface.protocol_version}", interface)
    return interfaces


def _normalize(interface: AgentInterface) -> AgentInterface | None:
    """The interface with its binding and version as the client spells them. None if Envoi does not speak it."""
    if interface.protocol_version == UNSTATED:
        interface = replace(interface, protocol_version=V03)
    elif not interface.protocol_version:
        interface = replace(interface, protocol_version=V10)
    try:
        (usable,) = Preferences.of(None, None).choose([interface])
    except VersionNotSupportedError:
        return None
    return usable


def _client_with_card(target: str, card: AgentCard, **options: Any) -> Client:
    """A Client that has the card as if it had fetched it, so that the target stays the only origin that it trusts."""
    client = Client(target, **options)
    client._card = card
    return client
