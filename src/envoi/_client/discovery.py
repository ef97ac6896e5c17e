"""Finding an agent's card."""

import httpx2

from .._protocol import protojson
from .._protocol.cards import AgentCard
from .._protocol.errors import A2AError, InvalidResponseError
from .._wire.older.cards import card_in
from .._wire.operations import CARD_PATHS
from .attempt import Attempt
from .http import Connection, http_error


async def fetch_card(connection: Connection, url: str, version: str, attempt: Attempt) -> AgentCard:
    given = httpx2.URL(url)
    path, mark, query = given.raw_path.partition(b"?")
    candidates = [given.copy_with(raw_path=path.rstrip(b"/") + each.encode() + mark + query) for each in CARD_PATHS]
    headers = {"accept": "application/json", "a2a-version": version}
    misses = []
    for candidate in [given] if path.endswith(b".json") else candidates:
        response = await connection.open("GET", candidate, None, headers, attempt, follow=True)
        body = await connection.read(response)
        if response.is_success:
            return _read_card(body)
        misses.append(http_error(response, body))
        if response.status_code != 404:
            raise misses[-1]
    raise misses[0]


def _read_card(body: bytes) -> AgentCard:
    try:
        card = protojson.parse(protojson.screened(body))
        return protojson.convert(card_in(card) if isinstance(card, dict) else card, AgentCard)
    except A2AError as error:
        raise InvalidResponseError(f"The agent's card is not valid: {error.message}") from None
