"""OAuth's client credentials flow: where a token comes from, and how it is asked for."""

import base64
import itertools
import operator
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from urllib.parse import quote_plus

import httpx2

from .._protocol.cards import AgentCard
from .._protocol.errors import InvalidResponseError
from .._protocol.security import SecurityScheme
from .._settings import as_list
from .connection import http_error
from .invocation import mark_unsent
from .origins import Origin, Trust
from .urls import redact_url

# This marks a request to an issuer, which is on the network even if the agent is in this process.
TO_ISSUER = {"to_issuer": True}

_IN_HEADER = "client_secret_basic"
_IN_FORM = "client_secret_post"
_DEFAULT_LIFETIME_SECONDS = 300.0
_RENEW_EARLY_SECONDS = 60


@dataclass(frozen=True)
class ClientCredentials:
    """Pass it as a Client's `token`, which is then got by OAuth's client credentials flow, kept, and renewed in time.

    Args:
        client_id: The id under which the issuer knows your program.
        client_secret: Its secret.
        scopes: The scopes to ask for. By default they are those that the card requires of this issuer.
        token_url: Where to ask. By default it is the card's, if the client may send credentials to that origin.
        extra: More fields for the token request, such as an `audience`.
        auth_method: "client_secret_basic" sends the secret in a header, and "client_secret_post" in the form. By
            default it is the header, unless the issuer's metadata says that only the form will do.
    """

    client_id: str
    client_secret: str = field(repr=False)
    scopes: Sequence[str] | None = field(default=None, kw_only=True)
    token_url: str | None = field(default=None, kw_only=True)
    extra: dict[str, str] = field(default_factory=dict, kw_only=True)
    auth_method: Literal["client_secret_basic", "client_secret_post"] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.auth_method not in (None, _IN_HEADER, _IN_FORM):
            raise ValueError(f"auth_method takes {_IN_HEADER!r} or {_IN_FORM!r}, not {self.auth_method!r}")


class TokenSource(NamedTuple):
    """Where to get a token, and for which scopes. With `is_metadata`, the URL is that of the issuer's description."""

    url: str
    is_metadata: bool
    scope: str


class AccessToken(NamedTuple):
    """A token, and when to replace it by the monotonic clock."""

    value: str
    renew_at: float


def find_token_source(credentials: ClientCredentials, card: AgentCard, trust: Trust) -> TokenSource:
    """Pick the issuer that these credentials are for. A card may name several, each with scopes of its own."""
    offered = []
    for name, scheme in card.security_schemes.items():
        url, is_metadata = _address_of(scheme)
        if url or scheme.http_auth_security_scheme:
            offered.append(TokenSource(url, is_metadata, " ".join(_required_scopes(card, name))))
    if credentials.token_url is not None:
        url = credentials.token_url
        nearest = max(offered, key=lambda each: _similarity(each.url, url), default=TokenSource("", False, ""))
        source = TokenSource(url, False, nearest.scope)
    elif located := [each for each in offered if each.url]:
        source = next((each for each in located if trust.covers(Origin.of(each.url))), located[0])
    else:
        raise ValueError("The card does not say where tokens come from. Give ClientCredentials a token_url.")
    if credentials.scopes is None:
        return source
    return source._replace(scope=" ".join(as_list(credentials.scopes)))


def token_request(
    credentials: ClientCredentials, source: TokenSource, metadata: dict[str, Any], trust: Trust
) -> httpx2.Request:
    """Build the request for a token. `metadata` is the issuer's description, if the source has one."""
    url = str(metadata.get("token_endpoint")) if source.is_metadata else source.url
    if credentials.token_url is None and not trust.covers(Origin.of(url)):
        raise ValueError(
            f"The card wants the client's secret at {redact_url(url)!r}, which is not the origin that you named. "
            "If you trust it, pass it as token_url or list it in allow_credentials_to."
        )
    form = {"grant_type": "client_credentials"}
    if source.scope:
        form["scope"] = source.scope
    form |= credentials.extra
    supported = str(metadata.get("token_endpoint_auth_methods_supported"))
    takes_only_form = _IN_FORM in supported and _IN_HEADER not in supported
    if credentials.auth_method == _IN_FORM or (credentials.auth_method is None and takes_only_form):
        form |= {"client_id": credentials.client_id, "client_secret": credentials.client_secret}
        return httpx2.Request("POST", url, data=form, extensions=TO_ISSUER)
    # RFC 6749 wants both parts form-encoded before they are joined.
    pair = f"{quote_plus(credentials.client_id)}:{quote_plus(credentials.client_secret)}"
    headers = {"authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
    return httpx2.Request("POST", url, data=form, headers=headers, extensions=TO_ISSUER)


async def read_json(response: httpx2.Response) -> dict[str, Any]:
    """Return an issuer's answer. Its errors count as unsent, because the agent has not been called yet."""
    body = await response.aread()
    if not response.is_success:
        raise mark_unsent(http_error(response, body))
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        message = f"The answer from {redact_url(str(response.url))} is not a JSON object"
        raise mark_unsent(InvalidResponseError(message)) from None


def parse_access_token(answer: dict[str, Any]) -> AccessToken:
    token = answer.get("access_token")
    if not isinstance(token, str):
        raise InvalidResponseError("The issuer's answer has no access_token")
    # Some issuers send the number as a string.
    expires_in = str(answer.get("expires_in"))
    lifetime = float(expires_in) if expires_in.replace(".", "", 1).isdecimal() else _DEFAULT_LIFETIME_SECONDS
    return AccessToken(token, time.monotonic() + lifetime - min(_RENEW_EARLY_SECONDS, lifetime / 2))


def _address_of(scheme: SecurityScheme) -> tuple[str, bool]:
    """Return the URL, if the scheme has one, and whether it is that of metadata."""
    if connect := scheme.open_id_connect_security_scheme:
        return connect.open_id_connect_url, True
    if oauth := scheme.oauth2_security_scheme:
        # An older card's scheme may have had several flows, of which one is kept. They share their token URL.
        flow = oauth.flows.client_credentials or oauth.flows.authorization_code
        return (flow.token_url, False) if flow and flow.token_url else (oauth.oauth2_metadata_url, True)
    return "", False


def _required_scopes(card: AgentCard, scheme: str) -> list[str]:
    return next((each.schemes[scheme].list for each in card.security_requirements if scheme in each.schemes), [])


def _similarity(url: str, token_url: str) -> int:
    """Rank how likely a scheme with this URL is to belong to the issuer of `token_url`.

    Two issuers may share a host, as Keycloak's realms do. A scheme with no URL is likelier than another host's.
    """
    if not url:
        return 0
    if Origin.of(url) != Origin.of(token_url):
        return -1
    return len(list(itertools.takewhile(bool, map(operator.eq, url, token_url))))  # How many first characters agree.
