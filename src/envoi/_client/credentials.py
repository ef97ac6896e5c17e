"""Putting an API key or a token where the card asks for it."""

import asyncio
import inspect
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any
from urllib.parse import quote

import httpx2

from .._protocol.cards import AgentCard
from .._protocol.security import APIKeySecurityScheme, SecurityScheme
from . import oauth
from .oauth import AccessToken, ClientCredentials, TokenSource
from .origins import Trust

Token = str | Callable[[], Any] | ClientCredentials

_Flow = AsyncGenerator[httpx2.Request, httpx2.Response]
_DEFAULT_KEY_PLACE = APIKeySecurityScheme(location="header", name="X-API-Key")


class CardAuth(httpx2.Auth):
    """A client's `api_key` and `token` as an httpx2 auth. The client sets `card` once it has fetched that."""

    def __init__(self, api_key: str | Callable[[], Any] | None, token: Token | None, trust: Trust) -> None:
        if "" in (api_key, token):
            raise ValueError("api_key and token must not be empty. Is an environment variable unset?")
        self.card: AgentCard | None = None
        self._api_key = api_key
        self._token = token
        self._trust = trust
        # There may be two, because the card is fetched with a token that may lack the scopes which it then names.
        self._access_tokens: dict[TokenSource, AccessToken] = {}
        self._renewing = asyncio.Lock()

    async def async_auth_flow(self, request: httpx2.Request) -> _Flow:
        """httpx2 sends each request that this yields, and passes its response back in."""
        if key := await _resolve(self._api_key):
            self._add_api_key(request, key)
        credentials = self._token
        if not isinstance(credentials, ClientCredentials):
            if token := await _resolve(credentials):
                request.headers["authorization"] = f"Bearer {token}"
            yield request
            return
        if self.card is None and credentials.token_url is None:
            yield request  # It asks for the card, which will say where tokens come from.
            return

        source = oauth.find_token_source(credentials, self.card or AgentCard(), self._trust)
        refused = None
        # A token may be revoked before its time, so after a 401 the request is made once more with a new one.
        for _ in range(2):
            async with self._renewing:
                access_token = self._access_tokens.get(source)
                if access_token is None or access_token is refused or time.monotonic() > access_token.renew_at:
                    metadata = {}
                    if source.is_metadata:
                        response = yield httpx2.Request("GET", source.url, extensions=oauth.TO_ISSUER)
                        metadata = await oauth.read_json(response)
                    response = yield oauth.token_request(credentials, source, metadata, self._trust)
                    # Some issuers insist on a scope, which only the card can tell. So that is fetched without a token.
                    if response.status_code == 400 and self.card is None and not source.scope:
                        break
                    access_token = oauth.parse_access_token(await oauth.read_json(response))
                    self._access_tokens[source] = access_token
            request.headers["authorization"] = f"Bearer {access_token.value}"
            response = yield request
            if response.status_code != 401:
                return
            refused = access_token
        if refused is None:
            yield request

    def _add_api_key(self, request: httpx2.Request, key: str) -> None:
        """Put the key where the card asks. If that asks only for a bearer token, the key goes there."""
        schemes = _schemes_required_first(self.card) if self.card else []
        place = next((each.api_key_security_scheme for each in schemes if each.api_key_security_scheme), None)
        if place is None and self._token is None and any(each.http_auth_security_scheme for each in schemes):
            request.headers["authorization"] = f"Bearer {key}"
            return
        place = place or _DEFAULT_KEY_PLACE
        if place.location.lower() == "query":
            parameter = f"{quote(place.name)}={quote(key, safe='')}".encode()
            query = request.url.query
            request.url = request.url.copy_with(query=query + b"&" + parameter if query else parameter)
        elif place.location.lower() == "cookie":
            cookie = f"{place.name}={key}"
            others = request.headers.get("cookie")
            request.headers["cookie"] = f"{others}; {cookie}" if others else cookie
        else:
            request.headers[place.name] = key


def split_auth(
    url: str, api_key: str | None, token: Token | None, auth: httpx2.Auth | None, trust: Trust
) -> tuple[str, httpx2.Auth | None]:
    """Return a client's URL without any password, and the one auth that stands for its credentials."""
    if api_key is not None or token is not None:
        if auth is not None:
            raise ValueError("Give either auth, or api_key and token")
        auth = CardAuth(api_key, token, trust)
    parsed = httpx2.URL(url)
    if not parsed.userinfo:
        return url, auth
    return str(parsed.copy_with(userinfo=b"")), auth or httpx2.BasicAuth(parsed.username, parsed.password)


async def _resolve(secret: str | Callable[[], Any] | None) -> Any:
    """Return a secret that is given as it is, or as a plain or async function."""
    value = secret() if callable(secret) else secret
    return await value if inspect.isawaitable(value) else value


def _schemes_required_first(card: AgentCard) -> list[SecurityScheme]:
    """Return the card's schemes, those that it requires first. It may also declare some that only a skill needs."""
    required = [name for each in card.security_requirements for name in each.schemes if name in card.security_schemes]
    return [card.security_schemes[name] for name in dict.fromkeys([*required, *card.security_schemes])]
