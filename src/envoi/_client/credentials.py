"""Putting an API key or a token where the card asks for it."""

import asyncio
import base64
import inspect
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

import httpx2

from .._protocol.cards import AgentCard
from .._protocol.errors import InvalidResponseError, TransportError
from .._protocol.security import APIKeySecurityScheme
from .attempt import shown
from .connection import http_error
from .origins import Origin, Trust

_Flow = AsyncGenerator[httpx2.Request, httpx2.Response]
_USUAL_PLACE = APIKeySecurityScheme(location="header", name="X-API-Key")


@dataclass(frozen=True)
class ClientCredentials:
    """As a Client's `token`: get one by OAuth's client credentials flow, keep it, and renew it in time.

    Args:
        scopes: By default, those that the card requires.
        token_url: By default the card's, which must then be an origin that the client may send credentials to.
        extra: More fields for the token request, such as an `audience`.
    """

    client_id: str
    client_secret: str = field(repr=False)
    scopes: Sequence[str] | None = field(default=None, kw_only=True)
    token_url: str | None = field(default=None, kw_only=True)
    extra: dict[str, str] = field(default_factory=dict, kw_only=True)


_TO_ISSUER = {"to_issuer": True}  # which is on the network even if the agent is in this process
Token = str | Callable[[], Any] | ClientCredentials


class _Grant(NamedTuple):
    token: str
    good_until: float


class CardAuth(httpx2.Auth):
    def __init__(self, api_key: str | None, token: Token | None, trust: Trust) -> None:
        if "" in (api_key, token):
            raise ValueError("api_key and token must not be empty. Is an environment variable unset?")
        self.card: AgentCard | None = None  # once it is known
        self._api_key, self._token, self._trust = api_key, token, trust
        self._grant = _Grant("", 0)
        self._renewing = asyncio.Lock()

    async def async_auth_flow(self, request: httpx2.Request) -> _Flow:
        if self._api_key is not None:
            self._place_key(request, self._api_key)
        if not isinstance(self._token, ClientCredentials):
            token = self._token() if callable(self._token) else self._token
            if token := await token if inspect.isawaitable(token) else token:
                request.headers["authorization"] = f"Bearer {token}"
            yield request
            return
        if self.card is None and self._token.token_url is None:
            yield request  # for the card itself, which says where tokens come from
            return
        refused = None
        for _ in range(2):  # a token may be revoked before its time
            async with self._renewing:
                if self._grant is refused or time.monotonic() > self._grant.good_until:
                    url, is_discovery, scopes = self._source(self._token)
                    if is_discovery:
                        url = str(
                            (await _json((yield httpx2.Request("GET", url, extensions=_TO_ISSUER)))).get(
                                "token_endpoint"
                            )
                        )
                    self._grant = _grant(await _json((yield self._token_request(self._token, url, scopes))))
            refused = self._grant
            request.headers["authorization"] = f"Bearer {refused.token}"
            if (yield request).status_code != 401:
                return

    def _place_key(self, request: httpx2.Request, key: str) -> None:
        schemes = list(self.card.security_schemes.values()) if self.card else []
        place = next((each.api_key_security_scheme for each in schemes if each.api_key_security_scheme), None)
        if place is None and self._token is None and any(each.http_auth_security_scheme for each in schemes):
            request.headers["authorization"] = f"Bearer {key}"
            return
        place = place or _USUAL_PLACE
        if place.location.lower() == "query":
            query = [request.url.query, f"{quote(place.name)}={quote(key, safe='')}".encode()]
            request.url = request.url.copy_with(query=b"&".join(filter(None, query)))
        elif place.location.lower() == "cookie":
            request.headers["cookie"] = "; ".join(filter(None, [request.headers.get("cookie"), f"{place.name}={key}"]))
        else:
            request.headers[place.name] = key

    def _source(self, given: ClientCredentials) -> tuple[str, bool, Sequence[str]]:
        """A URL, whether it only describes the issuer, and the scopes to ask for."""
        card = self.card or AgentCard()
        for name, scheme in card.security_schemes.items():
            flow = scheme.oauth2_security_scheme and scheme.oauth2_security_scheme.flows.client_credentials
            connect = scheme.open_id_connect_security_scheme
            if url := flow.token_url if flow else connect.open_id_connect_url if connect else "":
                required = next(
                    (each.schemes[name].list for each in card.security_requirements if name in each.schemes), []
                )
                return given.token_url or url, not (given.token_url or flow), required
        if given.token_url is None:
            raise ValueError("The card does not say where tokens come from. Give ClientCredentials a token_url.")
        return given.token_url, False, []

    def _token_request(self, given: ClientCredentials, url: str, required: Sequence[str]) -> httpx2.Request:
        if given.token_url is None and not self._trust.covers(Origin.of(url)):
            raise ValueError(
                f"The card wants the client's secret at {shown(url)!r}, which is not the origin that you named. "
                "If you trust it, pass it as token_url or list it in allow_credentials_to."
            )
        scopes = required if given.scopes is None else given.scopes
        scope = scopes if isinstance(scopes, str) else " ".join(scopes)
        basic = base64.b64encode(f"{quote_plus(given.client_id)}:{quote_plus(given.client_secret)}".encode()).decode()
        form = {"grant_type": "client_credentials", **({"scope": scope} if scope else {}), **given.extra}
        return httpx2.Request(
            "POST", url, data=form, headers={"authorization": f"Basic {basic}"}, extensions=_TO_ISSUER
        )


async def _json(response: httpx2.Response) -> dict[str, Any]:
    body = await response.aread()
    failure: TransportError = http_error(response, body)
    if response.is_success:
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            failure = InvalidResponseError(f"The answer from {shown(str(response.url))} is not a JSON object")
    failure._unsent = True  # the agent has not been called yet
    raise failure


def _grant(answer: dict[str, Any]) -> _Grant:
    if not isinstance(token := answer.get("access_token"), str):
        raise InvalidResponseError("The issuer's answer has no access_token")
    lifetime = float(seconds) if (seconds := str(answer.get("expires_in"))).replace(".", "", 1).isdecimal() else 300.0
    return _Grant(token, time.monotonic() + lifetime - min(60, lifetime / 2))
