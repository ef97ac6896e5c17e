"""Access tokens from an OAuth or OpenID Connect issuer.

A token's claims are read first, unverified, to see whether it names this issuer at all. Then `Issuer` checks the
signature, and joserfc the claims. Only after that do the claims say who the caller is and which scopes it has.
"""

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _extras
from .._agents.port import Caller
from .._logs import logger
from .._protocol import protojson
from .._protocol.errors import A2AError
from .._protocol.security import (
    ClientCredentialsOAuthFlow,
    HTTPAuthSecurityScheme,
    OAuth2SecurityScheme,
    OAuthFlows,
    OpenIdConnectSecurityScheme,
    SecurityScheme,
)
from . import keys
from .issuer import Issuer
from .schemes import Request, Scheme, bearer_challenge, bearer_token, insufficient_scope

_Claims = dict[str, Any]

_MAX_CLAIMS_DEPTH = 32


class JWT(Scheme):
    """Accepts bearer tokens that an issuer has signed. The caller is a token's `sub`, with its scopes and claims.

    It needs the `auth` extra. The issuer's keys are fetched when the first token comes, and are kept fresh.

    Args:
        issuer: The `iss` that tokens must have. Its keys are found by OpenID Connect discovery.
        audience: What must be among a token's `aud`, or several of which one must be. Amazon Cognito's access tokens
            have no `aud`, so their `client_id` counts.
        scopes: What a token must have, or else get HTTP 403.
        caller_id: A function of the claims that gives the caller's id, in place of `sub`. A token is refused if it
            gives None, or looks up a claim that is missing.
        caller_scopes: A function of the claims that gives the caller's scopes. By default they are `scope` or `scp`
            or, for a token with neither, `roles`.
        jwks_url: Where the keys are, in place of discovery.
        token_url: With this the card offers OAuth's client credentials flow.
        algorithms: The signatures to accept. By default, all that have a public key.
        leeway: Seconds by which clocks may differ.

    Attributes:
        declaration: What the card says: OAuth 2.0 if there is a `token_url`, else a plain bearer token if there is a
            `jwks_url`, and else OpenID Connect.

    Raises:
        ValueError: The issuer or the audience is empty, an algorithm is not supported, or the keys would be fetched
            from another machine without HTTPS.
        ImportError: The `auth` extra is not installed.

    Example:
        ```python
        import asyncio

        import envoi
        from envoi.auth import JWT


        @envoi.agent
        async def greet(ctx: envoi.Context) -> str:
            return f"Hello, {ctx.caller.claims.get('name', ctx.caller.id)}"


        async def main():
            auth = JWT(issuer="https://login.example.com", audience="greeter", scopes=["greet"])
            async with envoi.Client(envoi.Server(greet, auth=auth), token="not-from-that-issuer") as client:
                try:
                    await client.send("hi")
                except envoi.HTTPError as error:
                    print(error.status_code)  # prints: 401


        asyncio.run(main())
        ```
    """

    name = "jwt"
    _lets_others_try = True

    def __init__(
        self,
        *,
        issuer: str,
        audience: str | Sequence[str],
        scopes: Sequence[str] = (),
        caller_id: Callable[[dict[str, Any]], str | None] | None = None,
        caller_scopes: Callable[[dict[str, Any]], Iterable[str]] | None = None,
        jwks_url: str | None = None,
        token_url: str | None = None,
        algorithms: Sequence[str] = keys.ALGORITHMS,
        leeway: float = 30.0,
    ) -> None:
        _extras.require("auth")
        audiences = list(audience) if isinstance(audience, list | tuple) else [audience]
        if not audiences or not all(isinstance(name, str) and name for name in (issuer, *audiences)):
            raise ValueError("JWT needs an issuer, as one string, and an audience, as one string or a list of them")
        if isinstance(algorithms, str) or not algorithms or not set(algorithms) <= set(keys.ALGORITHMS):
            raise ValueError(f"algorithms takes a list of some of {', '.join(keys.ALGORITHMS)}")
        self.scopes = _scope_list(scopes)
        self._issuer = Issuer(issuer, jwks_url)
        self._audiences = audiences
        self._algorithms = algorithms
        self._leeway = leeway
        self._caller_id = caller_id or self._subject
        self._caller_scopes = caller_scopes or _granted_scopes
        self._subjects_of = "" if caller_id else issuer
        self.declaration = self._make_declaration(token_url, jwks_url)

    async def authenticate(self, request: Request) -> Caller | None:
        """Return the caller that the request's token names, or None if it has no valid token of this issuer's.

        The reason for a None is logged at the level DEBUG.

        Args:
            request: The request, of which the `Authorization` header is read.

        Raises:
            Forbidden: The token is valid, but lacks one of `scopes`.
            A2AError: The issuer's keys cannot be fetched, which the caller gets as HTTP 503.
        """
        token = bearer_token(request)
        claims = _unverified_claims(token)
        if problem := await self._find_problem(token, claims):
            logger.debug("A token was refused for %s: %s", self._issuer.url, problem)
            return None
        caller_id = self._read_caller_id(claims)
        if not caller_id:
            logger.debug("A token was refused for %s: it names no caller", self._issuer.url)
            return None
        scopes = self._read_scopes(claims)
        if not set(self.scopes) <= set(scopes):
            raise insufficient_scope("The token", self.scopes)
        return Caller(id=caller_id, scopes=scopes, claims=claims, token=token)

    def challenge(self, request: Request) -> str:
        """Return the `Bearer` challenge for a 401.

        Args:
            request: The refused request. If it had a token, the challenge says `invalid_token`.
        """
        return bearer_challenge(request)

    async def _find_problem(self, token: str, claims: _Claims) -> str:
        """Return why the token is not valid, or "" if it is."""
        from joserfc.errors import JoseError
        from joserfc.jwt import JWTClaimsRegistry

        if not self._issuer.may_have_issued(claims):
            return "it has another issuer"
        if not await self._issuer.has_signed(token, claims, self._algorithms):
            return "no key of the issuer signed it"
        issuer_names = self._issuer.accepted_names(claims)
        if not issuer_names:
            return "it names no tenant"
        is_from_cognito = "aud" not in claims and claims.get("token_use") == "access"
        audience_claim = "client_id" if is_from_cognito else "aud"
        rules: Any = {
            "iss": {"essential": True, "values": issuer_names},
            audience_claim: {"essential": True, "values": self._audiences},
            "exp": {"essential": True},
        }
        try:
            JWTClaimsRegistry(leeway=round(self._leeway), **rules).validate(claims)
        except JoseError as error:
            return str(error)
        return ""

    def _read_caller_id(self, claims: _Claims) -> str | None:
        try:
            return self._caller_id(claims)
        except KeyError:  # The function looked up a claim that the token lacks.
            return None

    def _read_scopes(self, claims: _Claims) -> list[str]:
        try:
            return _scope_list(self._caller_scopes(claims))
        except KeyError:  # The function looked up a claim that the token lacks.
            return []

    def _subject(self, claims: _Claims) -> str:
        """Return the token's `sub`, which is the default `caller_id`."""
        subject: str = claims["sub"]
        if subject and self._issuer.is_multi_tenant:  # A subject is unique only within its tenant.
            return f"{claims['tid']}:{subject}"
        return subject

    def _make_declaration(self, token_url: str | None, jwks_url: str | None) -> SecurityScheme:
        if token_url is not None:
            flow = ClientCredentialsOAuthFlow(token_url=token_url, scopes={scope: scope for scope in self.scopes})
            oauth = OAuth2SecurityScheme(flows=OAuthFlows(client_credentials=flow))
            return SecurityScheme(oauth2_security_scheme=oauth)
        if jwks_url is not None:
            bearer = HTTPAuthSecurityScheme(scheme="Bearer", bearer_format="JWT")
            return SecurityScheme(http_auth_security_scheme=bearer)
        open_id = OpenIdConnectSecurityScheme(open_id_connect_url=self._issuer.discovery_url)
        return SecurityScheme(open_id_connect_security_scheme=open_id)


def _unverified_claims(token: str) -> _Claims:
    """Return a token's claims without checking its signature. They are empty if it is not a JWT."""
    try:
        _header, payload, _signature = token.split(".")
        document = base64.urlsafe_b64decode(payload + "==")  # A JWT has no padding, and too much does no harm.
        claims = protojson.parse(protojson.screen_json(document, _MAX_CLAIMS_DEPTH))
    except (ValueError, A2AError):
        return {}
    return claims if isinstance(claims, dict) else {}


def _granted_scopes(claims: _Claims) -> Any:
    """Return the claim that holds the token's scopes, which is the default `caller_scopes`."""
    if "scope" in claims or "scp" in claims:
        return claims.get("scope") or claims.get("scp")
    # Microsoft Entra gives an application, as opposed to a user, its permissions as `roles`.
    return claims.get("roles")


def _scope_list(scopes: Any) -> list[str]:
    """Return scopes as a list, whether they are given as an iterable, as one string with spaces, or as None."""
    if isinstance(scopes, Iterable) and not isinstance(scopes, str):
        return list(map(str, scopes))
    return str(scopes or "").split()
