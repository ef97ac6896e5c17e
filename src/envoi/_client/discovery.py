"""Finding an agent's card, and reading one that is not quite right.

The user may name a host, a base URL, an agent's endpoint or the card itself, and servers put their cards in many
places. So `Discovery` tries a list of candidate URLs, the likeliest first.
"""

import asyncio
import contextlib
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import httpx2

from .._agents.card import is_http_url
from .._auth.signing import verify_with_keys
from .._protocol import card_reading, protojson
from .._protocol.card_reading import UNSTATED
from .._protocol.cards import AgentCard, AgentInterface
from .._protocol.errors import A2AError, HTTPError, InvalidResponseError, quoted
from .._server.addresses import authority
from .._wire.legacy.rest_03 import CARD_PATH
from .._wire.operations import CARD_PATHS, HTTP_JSON, JSONRPC
from .connection import Connection, http_error
from .interceptors import Call, explain_refusal
from .invocation import Invocation
from .origins import Origin
from .retries import TRANSIENT_STATUSES
from .session import Session
from .urls import append_to_url, redact_url

_USUAL_PATHS = (*CARD_PATHS, CARD_PATH, "/agentCard/v1.0")
_RARER_PATHS = ("/agent-card.json", "/agent.json")
_USUAL_MOUNT = "/a2a"
_CARD_ENDING = re.compile("|".join(f"{re.escape(path)}$" for path in _USUAL_PATHS + _RARER_PATHS))
_NAMES_A_CARD = re.compile(r"\.json$|/card$|agent-?card", re.IGNORECASE)
_HOST_LIKE = re.compile(r"\w[.:]\w")
# A server that listens on every address may put that on its card as its host.
_UNSPECIFIED_HOST = re.compile(r"(?:^|(?<=://))(0\.0\.0\.0|\[::\])(?=[:/]|$)")
_MAX_REDIRECTS = 5
_MAX_CARD_BYTES = 4 * 1024 * 1024


def locate(agent: object) -> str | AgentCard:
    """Return the URL to start from, or the card itself if it is at hand."""
    if isinstance(agent, AgentCard):
        return agent
    if isinstance(agent, dict):
        return _read_local_card(protojson.encode(agent), "The card")
    if isinstance(agent, os.PathLike) or (isinstance(agent, str) and _is_card_file(agent)):
        file = card_file(agent)
        return _read_local_card(file.read_bytes(), str(file))
    if isinstance(agent, str):
        url = agent.strip()
        if "://" not in url:
            scheme = "http" if Origin.of(url).is_loopback else "https"
            url = f"{scheme}://{url}"
        with contextlib.suppress(httpx2.InvalidURL):
            if is_http_url(url) and " " not in Origin.of(url).host and httpx2.URL(url).host:
                return url
        agent = redact_url(agent)
    raise ValueError(
        f"Client takes a URL such as http://127.0.0.1:8000, a host, a card or its file, an Agent or a Server, "
        f"not {agent!r}"
    )


def card_file(name: str | os.PathLike[str]) -> Path:
    """Return the file that a path or a `file://` URL names."""
    if isinstance(name, str) and name.startswith("file://"):
        return Path(unquote(urlsplit(name).path))
    return Path(name).expanduser()


def _is_card_file(text: str) -> bool:
    """Tell a path such as `cards/a.json` from a URL without a scheme, such as `agents.example/a.json`."""
    if text.startswith("file://"):
        return True
    if "://" in text or not text.lower().endswith(".json"):
        return False
    first_segment, slash, _ = text.partition("/")
    starts_with_host = slash and _HOST_LIKE.search(first_segment)
    return Path(text).exists() or not starts_with_host


class Discovery:
    """Fetches a card, asking for it in `version`. With `keys`, it must be signed by one of them."""

    def __init__(self, session: Session, version: str, keys: list[Any] | None) -> None:
        self._connection = Connection(session.connection.http, session.connection.auth, _MAX_CARD_BYTES)
        self._interceptors = session.interceptors
        self._trust = session.trust
        self._version = version
        self._keys = keys

    async def fetch(self, url: str, card_path: str | None, invocation: Invocation) -> AgentCard:
        """Return the card of the first candidate that has one, or raise the error that says the most."""
        misses: list[A2AError] = []
        named = httpx2.URL(url)
        candidates = _candidate_urls(named, card_path)
        at_the_root = [] if card_path is not None else _root_urls(named)
        for candidate in [*candidates, *at_the_root]:
            try:
                with invocation.translating_errors(url):
                    card = await self._fetch(candidate, invocation)
                # The host may have several agents, so the card at its root must be that of the one which was named.
                if candidate in candidates or _has_address(card, named):
                    return card
            except (HTTPError, InvalidResponseError) as error:
                if isinstance(error, HTTPError) and error.status_code in TRANSIENT_STATUSES:
                    raise
                if candidate in candidates:
                    misses.append(error)
        raise next((miss for miss in misses if not _is_not_found(miss)), misses[0])

    async def _fetch(self, url: httpx2.URL, invocation: Invocation) -> AgentCard:
        """Fetch one URL. Redirects are followed here, so that credentials go only to the origins that are trusted."""
        for _ in range(_MAX_REDIRECTS + 1):
            headers = dict(invocation.headers)
            call = Call(
                operation="GetAgentCard", request=None, headers=headers, url=str(url), binding=HTTP_JSON, version=""
            )
            is_trusted = self._trust.covers(Origin.of(call.url))
            context = await self._interceptors.apply(call, invocation, is_trusted=is_trusted)
            own_headers = {"accept": "application/json", "a2a-version": self._version}
            async with asyncio.timeout_at(invocation.deadline):
                response = await self._connection.open("GET", url, None, own_headers, context)
                body = await self._connection.read(response)
            if response.is_success:
                card = read_card(body, f"The card at {redact_url(call.url)}")
                if self._keys is None:
                    return _repair_addresses(card, call.url)
                verify_with_keys(card, self._keys)  # A signed card is used exactly as it was signed.
                return card
            if response.next_request is None or not is_http_url(str(response.next_request.url)):
                break
            url = response.next_request.url
        error = http_error(response, body)
        if not context.is_trusted:
            explain_refusal(error, call.url)
        raise error


def _is_not_found(error: A2AError) -> bool:
    return isinstance(error, HTTPError) and error.status_code in (404, 405)


def _candidate_urls(url: httpx2.URL, card_path: str | None) -> list[httpx2.URL]:
    """Return the places at or below a URL where its card may be, the likeliest first."""

    def below(tail: str) -> httpx2.URL:
        tail_path, _, tail_query = httpx2.URL("/" + tail.lstrip("/")).raw_path.partition(b"?")
        return append_to_url(url, tail_path, tail_query)

    if card_path is not None:
        return [below(card_path)]
    path = _raw_path_of(url)
    if path.endswith(".json"):
        return [url]
    usual = [below(tail) for tail in _USUAL_PATHS]
    if _NAMES_A_CARD.search(path):
        return [url, *usual]
    rarer = [below(tail) for tail in _RARER_PATHS]
    if path == "/":
        rarer += [below(_USUAL_MOUNT + tail) for tail in CARD_PATHS]
    return [*usual, url, *rarer]


def _root_urls(url: httpx2.URL) -> list[httpx2.URL]:
    """Return the places at the host's root, where the card is if the URL is an agent's endpoint."""
    if url.path == "/" or _NAMES_A_CARD.search(url.path):
        return []
    return [url.copy_with(path=each) for each in CARD_PATHS]


def _has_address(card: AgentCard, url: httpx2.URL) -> bool:
    """Whether one of the card's interfaces has this URL's path."""
    wanted = _raw_path_of(url).strip("/")
    for interface in card.supported_interfaces:
        # The card's URL may be malformed, so it is not parsed.
        _, _, after_scheme = interface.url.partition("?")[0].partition("://")
        _, _, path = after_scheme.partition("/")
        if path.strip("/") == wanted:
            return True
    return False


def _raw_path_of(url: httpx2.URL) -> str:
    return url.raw_path.partition(b"?")[0].decode()


def read_card(body: bytes, name: str) -> AgentCard:
    """Read a card of any version. `name` says in an error which card it was."""
    try:
        given = protojson.parse(protojson.screen_json(body))
    except A2AError as error:
        start = quoted(body[:200].decode(errors="replace"))
        raise InvalidResponseError(f"{name} cannot be read: {error.message}. It begins {start}") from None
    card = card_reading.read_card(given)[0] if isinstance(given, dict) else AgentCard()
    if not (card.name or card.supported_interfaces):
        raise InvalidResponseError(f"{name} is not an agent card: it has neither a name nor an address")
    return card


def _read_local_card(body: bytes, name: str) -> AgentCard:
    try:
        return read_card(body, name)
    except InvalidResponseError as error:
        raise ValueError(error.message) from None


def _repair_addresses(card: AgentCard, card_url: str) -> AgentCard:
    """Fill in addresses that are missing, relative or `0.0.0.0`, from where the card was found."""
    without_query, mark, query = card_url.partition("?")
    query = mark + query
    if not any(interface.url for interface in card.supported_interfaces):
        url = _CARD_ENDING.sub("", without_query) + query
        card.supported_interfaces = [AgentInterface(url=url, protocol_binding=JSONRPC, protocol_version=UNSTATED)]
    host = authority(httpx2.URL(card_url).host, None)
    for interface in card.supported_interfaces:
        if interface.url.startswith("/"):
            added_query = "" if "?" in interface.url else query
            # An address that cannot be joined is refused if it is ever chosen.
            with contextlib.suppress(ValueError):
                interface.url = urljoin(card_url, interface.url) + added_query
        interface.url = _UNSPECIFIED_HOST.sub(host, interface.url, count=1)
    return card
