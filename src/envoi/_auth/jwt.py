"""Access tokens from an OAuth or OpenID Connect issuer."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Sequence
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import httpx2

from .. import _extras
from .._agents.port import Caller
from .._logs import logger
from .._protocol import protojson
from .._protocol import security as s
from .._protocol.errors import A2AError, UnavailableError
from . import keys
from .schemes import Forbidden, Request, Scheme, bearer_challenge, bearer_token

_FRESH_SECONDS = 600
_USABLE_SECONDS = 86_400  # while the issuer is down
_BETWEEN_FETCHES_SECONDS = 5  # or anyone could make us hammer the issuer
_FETCH_SECONDS = 5


class JWT(Scheme):
    """A bearer token that the issuer has signed. The caller is its `sub`, with its scopes and claims.

    Args:
        issuer: The `iss` that tokens must have. Its keys are found by OpenID Connect discovery.
        audience: What must be among a token's `aud`.
        scopes: What a token must have, or else get HTTP 403.
        caller_id: A function of the claims that gives the caller's id, in place of `sub`.
        jwks_url: Where the keys are, in place of discovery.
        token_url: With this the card offers OAuth's client credentials flow.
        algorithms: The signatures to accept. By default, all that have a public key.
        leeway: Seconds by which clocks may differ.
    """

    name = "jwt"
    _lets_others_try = True

    def __init__(
        self,
        *,
        issuer: str,
        audience: str,
        scopes: Sequence[str] = (),
        caller_id: Callable[[dict[str, Any]], str] | None = None,
        jwks_url: str | None = None,
        token_url: str | None = None,
        algorithms: Sequence[str] = keys.ALGORITHMS,
        leeway: float = 30.0,
    ) -> None:
        _extras.require("auth")
        if not all(isinstance(each, str) and each for each in (issuer, audience)):
            raise ValueError("JWT needs an issuer and an audience, each as one string")
        if isinstance(algorithms, str) or not algorithms or not set(algorithms) <= set(keys.ALGORITHMS):
            raise ValueError(f"algorithms takes a list of some of {', '.join(keys.ALGORITHMS)}")
        self.scopes = scopes.split() if isinstance(scopes, str) else list(scopes)
        self._issuer, self._audience, self._algorithms, self._leeway = issuer, audience, algorithms, leeway
        self._jwks_url, self._discovery_url = jwks_url, f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        check_secure(jwks_url or issuer)
        self._caller_id, self._subjects_of = caller_id, "" if caller_id else issuer
        self.declaration = self._declared(token_url)
        self._keys: list[Any] = []
        self._fetched = self._forced = self._failed = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def authenticate(self, request: Request) -> Caller | None:
        token = bearer_token(request)
        claims = await self._claims(token) if token.count(".") == 2 else None
        if claims is None or (flaw := self._flaw(claims)):
            logger.debug("A token was refused: %s", "no key of the issuer signed it" if claims is None else flaw)
            return None
        granted = claims.get("scope") or claims.get("scp") or []
        scopes = list(map(str, granted)) if isinstance(granted, list) else str(granted).split()
        if not set(self.scopes) <= set(scopes):
            error = Forbidden(f"The token needs the scopes {' '.join(self.scopes)}")
            error._challenge = f'Bearer realm="a2a", error="insufficient_scope", scope="{" ".join(self.scopes)}"'
            raise error
        name = self._caller_id(claims) if self._caller_id else claims["sub"]
        return Caller(id=name, scopes=scopes, claims=claims, token=token)

    def challenge(self, request: Request) -> str:
        return bearer_challenge(request)

    def _flaw(self, claims: dict[str, Any]) -> str:
        now, audience = time.time(), claims.get("aud")
        expires, begins = claims.get("exp"), claims.get("nbf", 0)
        if claims.get("iss") != self._issuer:
            return "it has another issuer"
        if self._audience not in (audience if isinstance(audience, list) else [audience]):
            return "it has another audience"
        if not (isinstance(expires, int | float) and isinstance(begins, int | float)):
            return "it has no expiry"
        if not begins <= now + self._leeway or not now - self._leeway < expires:
            return "it has expired, or is not valid yet"
        return "" if isinstance(claims.get("sub"), str) and claims["sub"] else "it has no subject"

    async def _claims(self, token: str) -> dict[str, Any] | None:
        age = time.monotonic() - self._fetched
        if age > _USABLE_SECONDS:
            await self._refresh()
            if time.monotonic() - self._fetched > _USABLE_SECONDS:
                raise UnavailableError("The keys of the token's issuer cannot be fetched")
        elif age > _FRESH_SECONDS:
            self._start_fetching()
        payload = keys.verified(token, self._keys, self._algorithms)
        if payload is None and age <= _USABLE_SECONDS:  # the issuer may have a new key
            if time.monotonic() - self._forced > _BETWEEN_FETCHES_SECONDS:
                self._forced = time.monotonic()
                self._start_fetching()
            if self._fetching is not None:
                await self._refresh()
                payload = keys.verified(token, self._keys, self._algorithms)
        with contextlib.suppress(A2AError):
            claims = protojson.parse(protojson.screened(payload or b"", 32))
            return claims if isinstance(claims, dict) else None
        return None

    async def _refresh(self) -> None:
        self._start_fetching()
        if self._fetching is not None:
            await asyncio.shield(self._fetching)

    def _start_fetching(self) -> None:
        if self._fetching is None and time.monotonic() - self._failed > _BETWEEN_FETCHES_SECONDS:
            self._fetching = asyncio.ensure_future(self._fetch())

    async def _fetch(self) -> None:
        try:
            async with asyncio.timeout(_FETCH_SECONDS), httpx2.AsyncClient() as http:
                url = self._jwks_url
                if url is None:
                    described = (await http.get(self._discovery_url)).raise_for_status().json()
                    if described["issuer"] != self._issuer:
                        raise ValueError(f"the issuer calls itself {described['issuer']!r}")
                    url = check_secure(described["jwks_uri"])
                found = []
                for key in (await http.get(url)).raise_for_status().json()["keys"]:
                    with contextlib.suppress(ValueError):  # a kind of key that is not for us
                        found.append(keys.imported(key))
            self._keys, self._fetched = found, time.monotonic()
        except Exception as error:
            self._failed = time.monotonic()
            logger.error("The keys of %s cannot be fetched: %r", self._issuer, error)
        finally:
            self._fetching = None

    def _declared(self, token_url: str | None) -> s.SecurityScheme:
        if token_url is not None:
            flow = s.ClientCredentialsOAuthFlow(token_url=token_url, scopes={scope: scope for scope in self.scopes})
            return s.SecurityScheme(
                oauth2_security_scheme=s.OAuth2SecurityScheme(flows=s.OAuthFlows(client_credentials=flow))
            )
        if self._jwks_url is None:
            connect = s.OpenIdConnectSecurityScheme(open_id_connect_url=self._discovery_url)
            return s.SecurityScheme(open_id_connect_security_scheme=connect)
        return s.SecurityScheme(
            http_auth_security_scheme=s.HTTPAuthSecurityScheme(scheme="Bearer", bearer_format="JWT")
        )


def check_secure(url: str) -> str:
    parts = urlsplit(url)
    with contextlib.suppress(ValueError):
        if parts.scheme == "https" or parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback:
            return url
    raise ValueError(f"An issuer's address must start with https://, unless it is loopback: {url!r}")
