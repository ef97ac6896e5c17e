"""Checking an agent: its card, and then each interface on it."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import httpx2
from msgspec.structs import replace

from .._client.choosing import Preferences
from .._client.client import Client
from .._protocol.card_reading import UNSTATED
from .._protocol.cards import AgentCard
from .._protocol.errors import VersionNotSupportedError
from .._wire.versions import V03, V10
from .card import Defect, defects_in, defects_in_serving
from .probes import Probes
from .tap import Exchange, Tap


def published_card(target: str, tap: Tap) -> bytes:
    """The card as the agent has given it, once a client on this tap has read it."""
    if not tap.exchanges:
        return Path(target.removeprefix("file://")).expanduser().read_bytes()
    fetched = _fetched(tap)
    return httpx2.Response(200, headers=fetched.headers, content=bytes(fetched.body)).content  # decompressed


def card_defects(target: str, tap: Tap) -> list[Defect]:
    """Once a client on this tap has read the card."""
    document = published_card(target, tap)
    if not tap.exchanges:
        return list(defects_in(document, ""))
    fetched = _fetched(tap)
    named_a_card = target.partition("?")[0].endswith(fetched.request.url.path.rstrip("/") or "?")
    return [*defects_in_serving(fetched, named_a_card), *defects_in(document, str(fetched.request.url))]


def _fetched(tap: Tap) -> Exchange:
    return next(each for each in reversed(tap.exchanges) if each.status == 200)


async def checked(
    target: str, options: dict[str, Any], tap: Tap, text: str | None
) -> AsyncIterator[tuple[str, list[Defect]]]:
    """The name of each thing that was checked, with its defects."""
    preferences = Preferences.of(options.pop("version", None), options.pop("binding", None))
    tls = options.pop("tls", None)
    options |= {"http_client": tap.http, "retries": 0}
    # Asked in 0.3, a server that has several versions lists them all.
    async with Client(target, **options, version=V03) as client:
        card = await client.card()
    yield "card", card_defects(target, tap)
    seen = set()
    for offered in card.supported_interfaces:
        versioned = replace(offered, protocol_version=V03) if offered.protocol_version == UNSTATED else offered
        versioned = replace(versioned, protocol_version=versioned.protocol_version or V10)
        with contextlib.suppress(VersionNotSupportedError):  # one that was not asked for, or that Envoi does not speak
            (interface,) = Preferences.of(None, None).choose([versioned])
            name = f"{interface.protocol_binding} {interface.protocol_version}"
            wanted = interface.protocol_binding in (preferences.bindings or [interface.protocol_binding])
            if name in seen or not wanted or interface.protocol_version not in preferences.versions:
                continue
            seen.add(name)
            own = {"binding": interface.protocol_binding, "version": interface.protocol_version}
            own |= {"tls": tls} if interface.protocol_binding == "GRPC" else {}
            probes = Probes(card, interface, lambda own=own, **more: _client(target, card, options | own | more), tap)
            yield name, [defect._replace(where=name) async for defect in probes.run(text)]
    if not seen:
        problem = "None was probed: none has a standard binding and version, or those that were asked for"
        yield "interfaces", [Defect("8.3.1", problem, "Offer JSONRPC, HTTP+JSON or GRPC, in 1.0", where="interfaces")]


def _client(target: str, card: AgentCard, options: dict[str, Any]) -> Client:
    client = Client(target, **options)
    client._card = card  # as fetched, so that the target stays the only origin that is trusted
    return client
