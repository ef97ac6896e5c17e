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
from .._protocol.errors import InvalidResponseError, TransportError
from .._protocol.security import SecurityScheme
from .attempt import shown
from .connection import http_error
from .origins import Origin, Trust

TO_ISSUER = {"to_issuer": True}  # which is on the network even if the agent is in this process

_IN_HEADER, _IN_FORM = "client_secret_basic", "client_secret_post"


@dataclass(frozen=True)
class ClientCredentials:
    """As a Client's `token`: get one by OAuth's client credentials flow, keep it, and renew it in time.

    Args:
        scopes: By default, those that the card requires of this issuer.
        token_url: By default the card's, which must then be an origin that the client may send credentials to.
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


class Source(NamedTuple):
    """Where to get a token, and which one."""

    url: str
    is_metadata: bool  # the URL only describes the issuer
    scope: str


class Grant(NamedTuple):
    token: str
    good_until: float


def source_for(given: ClientCredentials, card: AgentCard, trust: Trust) -> Source:
    """A card may name several issuers, each with scopes of its own. The one that these credentials are for counts."""
    offered = [
        Source(*_address_of(scheme), " ".join(_required_scopes(card, name)))
        for name, scheme in card.security_schemes.items()
        if _address_of(scheme)[0] or scheme.http_auth_security_scheme
    ]
    if given.token_url is not None:
        url = given.token_url
        nearest = max(offered, key=lambda each: _likeness(each.url, url), default=Source("", False, ""))
        source = Source(url, False, nearest.scope)
    elif located := [each for each in offered if each.url]:
        source = next((each for each in located if trust.covers(Origin.of(each.url))), located[0])
    else:
        raise ValueError("The card does not say where tokens come from. Give ClientCredentials a token_url.")
    if given.scopes is None:
        return source
    return source._replace(scope=given.scopes if isinstance(given.scopes, str) else " ".join(given.scopes))


def token_request(given: ClientCredentials, source: Source, metadata: dict[str, Any], trust: Trust) -> httpx2.Request:
    url = str(metadata.get("token_endpoint")) if source.is_metadata else source.url
    if given.token_url is None and not trust.covers(Origin.of(url)):
        raise ValueError(
            f"The card wants the client's secret at {shown(url)!r}, which is not the origin that you named. "
            "If you trust it, pass it as token_url or list it in allow_credentials_to."
        )
    form = {"grant_type": "client_credentials", **({"scope": source.scope} if source.scope else {}), **given.extra}
    supported = str(metadata.get("token_endpoint_auth_methods_supported"))
    takes_only_form = _IN_FORM in supported and _IN_HEADER not in supported
    if given.auth_method == _IN_FORM or (given.auth_method is None and takes_only_form):
        form |= {"client_id": given.client_id, "client_secret": given.client_secret}
        return httpx2.Request("POST", url, data=form, extensions=TO_ISSUER)
    basic = base64.b64encode(f"{quote_plus(given.client_id)}:{quote_plus(given.client_secret)}".encode()).decode()
    return httpx2.Request("POST", url, data=form, headers={"authorization": f"Basic {basic}"}, extensions=TO_ISSUER)


async def json_in(response: httpx2.Response) -> dict[str, Any]:
    body = await response.aread()
    failure: TransportError = http_error(response, body)
    if response.is_success:
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            failure = InvalidResponseError(f"The answer from {shown(str(response.url))} is not a JSON object")
    failure._unsent = True  # the agent has not been called yet
    raise failure


def grant_in(answer: dict[str, Any]) -> Grant:
    if not isinstance(token := answer.get("access_token"), str):
        raise InvalidResponseError("The issuer's answer has no access_token")
    lifetime = float(seconds) if (seconds := str(answer.get("expires_in"))).replace(".", "", 1).isdecimal() else 300.0
    return Grant(token, time.monotonic() + lifetime - min(60, lifetime / 2))


def _address_of(scheme: SecurityScheme) -> tuple[str, bool]:
    """The URL, if the scheme has one, and whether it is that of metadata."""
    if connect := scheme.open_id_connect_security_scheme:
        return connect.open_id_connect_url, True
    if oauth := scheme.oauth2_security_scheme:
        # An older card's scheme may have had several flows, of which one is kept. They share their token URL.
        flow = oauth.flows.client_credentials or oauth.flows.authorization_code
        return (flow.token_url, False) if flow and flow.token_url else (oauth.oauth2_metadata_url, True)
    return "", False


def _required_scopes(card: AgentCard, scheme: str) -> list[str]:
    return next((each.schemes[scheme].list for each in card.security_requirements if scheme in each.schemes), [])


def _likeness(url: str, token_url: str) -> int:
    """Two issuers may share a host, as Keycloak's realms do. A scheme with no URL is likelier than another host's."""
    if not url:
        return 0
    if Origin.of(url) != Origin.of(token_url):
        return -1
    return len(list(itertools.takewhile(bool, map(operator.eq, url, token_url))))  # How many first characters agree.
