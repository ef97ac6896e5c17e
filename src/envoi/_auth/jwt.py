"""Access tokens from an OAuth or OpenID Connect issuer."""

import base64
import contextlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .. import _extras
from .._agents.port import Caller
from .._logs import logger
from .._protocol import protojson
from .._protocol import security as s
from .._protocol.errors import A2AError
from . import keys
from .issuer import Issuer
from .schemes import Request, Scheme, bearer_challenge, bearer_token, insufficient_scope

_Claims = dict[str, Any]


class JWT(Scheme):
    """A bearer token that the issuer has signed. The caller is its `sub`, with its scopes and claims.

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
        if not (audiences and all(isinstance(each, str) and each for each in (issuer, *audiences))):
            raise ValueError("JWT needs an issuer, as one string, and an audience, as one string or a list of them")
        if isinstance(algorithms, str) or not algorithms or not set(algorithms) <= set(keys.ALGORITHMS):
            raise ValueError(f"algorithms takes a list of some of {', '.join(keys.ALGORITHMS)}")
        self.scopes = _listed(scopes)
        self._issuer = Issuer(issuer, jwks_url)
        self._audiences = audiences
        self._algorithms = algorithms
        self._leeway = leeway
        self._caller_id = caller_id or self._subject
        self._caller_scopes = caller_scopes or _granted_scopes
        self._subjects_of = "" if caller_id else issuer
        self.declaration = self._declared(token_url, jwks_url)

    async def authenticate(self, request: Request) -> Caller | None:
        token = bearer_token(request)
        claims = _unverified_claims(token)
        if flaw := await self._flaw(token, claims):
            logger.debug("A token was refused for %s: %s", self._issuer.url, flaw)
            return None
        name, scopes = None, []
        with contextlib.suppress(KeyError):  # here and below, a claim that the token lacks
            name = self._caller_id(claims)
        if not name:
            logger.debug("A token was refused for %s: it names no caller", self._issuer.url)
            return None
        with contextlib.suppress(KeyError):
            scopes = _listed(self._caller_scopes(claims))
        if not set(self.scopes) <= set(scopes):
            raise insufficient_scope("The token", self.scopes)
        return Caller(id=name, scopes=scopes, claims=claims, token=token)

    def challenge(self, request: Request) -> str:
        return bearer_challenge(request)

    async def _flaw(self, token: str, claims: _Claims) -> str:
        from joserfc.errors import JoseError
        from joserfc.jwt import JWTClaimsRegistry

        if not self._issuer.may_have_issued(claims):
            return "it has another issuer"
        if not await self._issuer.has_signed(token, claims, self._algorithms):
            return "no key of the issuer signed it"
        if not (names := self._issuer.names(claims)):
            return "it names no tenant"
        is_from_cognito = "aud" not in claims and claims.get("token_use") == "access"
        rules: Any = {
            "iss": {"essential": True, "values": names},
            "client_id" if is_from_cognito else "aud": {"essential": True, "values": self._audiences},
            "exp": {"essential": True},
        }
        try:
            JWTClaimsRegistry(leeway=round(self._leeway), **rules).validate(claims)
        except JoseError as error:
            return str(error)
        return ""

    def _subject(self, claims: _Claims) -> str:
        subject: str = claims["sub"]
        if subject and self._issuer.has_many_tenants:  # it is unique only within its tenant
            return f"{claims['tid']}:{subject}"
        return subject

    def _declared(self, token_url: str | None, jwks_url: str | None) -> s.SecurityScheme:
        if token_url is not None:
            flow = s.ClientCredentialsOAuthFlow(token_url=token_url, scopes={scope: scope for scope in self.scopes})
            return s.SecurityScheme(
                oauth2_security_scheme=s.OAuth2SecurityScheme(flows=s.OAuthFlows(client_credentials=flow))
            )
        if jwks_url is None:
            connect = s.OpenIdConnectSecurityScheme(open_id_connect_url=self._issuer.discovery_url)
            return s.SecurityScheme(open_id_connect_security_scheme=connect)
        return s.SecurityScheme(
            http_auth_security_scheme=s.HTTPAuthSecurityScheme(scheme="Bearer", bearer_format="JWT")
        )


def _unverified_claims(token: str) -> _Claims:
    """Empty for what is no JWT."""
    with contextlib.suppress(ValueError, A2AError):
        _, payload, _ = token.split(".")
        claims = protojson.parse(protojson.screened(base64.urlsafe_b64decode(payload + "=="), 32))
        if isinstance(claims, dict):
            return claims
    return {}


def _granted_scopes(claims: _Claims) -> Any:
    """Microsoft Entra gives an application, as opposed to a user, its permissions as `roles`."""
    if "scope" in claims or "scp" in claims:
        return claims.get("scope") or claims.get("scp")
    return claims.get("roles")


def _listed(scopes: Any) -> list[str]:
    if isinstance(scopes, Iterable) and not isinstance(scopes, str):
        return list(map(str, scopes))
    return str(scopes or "").split()
