"""Finding an agent's card, and choosing one of its interfaces."""

import httpx2

from .._agents.card import is_http_url
from .._protocol.cards import AgentCard, AgentInterface
from .._protocol.errors import A2AError, InvalidResponseError, VersionNotSupportedError, quoted
from .._wire.operations import CARD_PATHS, VERSION, is_current
from .http import CODECS, Attempt, Connection, http_error


async def fetch_card(connection: Connection, url: str, attempt: Attempt) -> AgentCard:
    given = httpx2.URL(url)
    path, mark, query = given.raw_path.partition(b"?")
    candidates = [given.copy_with(raw_path=path.rstrip(b"/") + each.encode() + mark + query) for each in CARD_PATHS]
    misses = []
    for candidate in [given] if path.endswith(b".json") else candidates:
        async with connection.request("GET", candidate, None, "application/json", attempt, follow=True) as response:
            body = await connection.read(response)
        if response.is_success:
            return _read_card(body)
        misses.append(http_error(response, body))
        if response.status_code != 404:
            raise misses[-1]
    raise misses[0]


def _read_card(body: bytes) -> AgentCard:
    try:
        return AgentCard.from_json(body)
    except A2AError as error:
        raise InvalidResponseError(f"The agent's card is not valid: {error.message}") from None


def choose(card: AgentCard, binding: str | None) -> AgentInterface:
    """The card lists its interfaces in the order that the agent prefers."""
    for interface in card.supported_interfaces:
        if interface.protocol_binding in ([binding] if binding else CODECS) and is_current(interface.protocol_version):
            if not is_http_url(interface.url):
                raise InvalidResponseError(f"The card's address {quoted(interface.url)} is not an HTTP URL")
            return interface
    offered = ", ".join(
        quoted(f"{each.protocol_binding} {each.protocol_version}") for each in card.supported_interfaces
    )
    wanted = binding or " or ".join(CODECS)
    raise VersionNotSupportedError(
        f"The client needs A2A {VERSION} over {wanted}, but the card's supportedInterfaces has {offered or 'nothing'}"
    )
