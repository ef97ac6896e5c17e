"""An issuer of tokens: the names that it goes by, and its public keys, which are fetched and kept fresh.

Keys are fetched when the first token comes, and in the background once they are ten minutes old. A token that none of
them signed brings on a fetch too, since the issuer may have a new key. All who wait share one fetch.
"""

import asyncio
import contextlib
import math
import re
import time
from collections.abc import Collection
from http import HTTPStatus
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import httpx2

from .._logs import logger
from .._protocol.errors import UnavailableError
from . import keys

# Keys older than this are fetched again in the background.
_FRESH_SECONDS = 600
# While the issuer is down, its old keys serve for this long.
_USABLE_SECONDS = 86_400
# Without a pause between fetches, anyone could make the server hammer the issuer.
_BETWEEN_FETCHES_SECONDS = 5
_FETCH_TIMEOUT_SECONDS = 5

# Microsoft Entra's addresses for every tenant. Their metadata and keys name an issuer with a placeholder in it.
_ANY_TENANT = re.compile(r"(?<=/)(?:common|organizations)(?=/|$)")
_TENANT_ID = "{tenantid}"


class Issuer:
    """One issuer of tokens, with a cache of its public keys.

    Args:
        url: The issuer's address, as the user gave it.
        jwks_url: Where its keys are, or None to find that in its metadata.
    """

    def __init__(self, url: str, jwks_url: str | None) -> None:
        _require_https(jwks_url or url)
        self.url = url
        self.discovery_url = f"{url.rstrip('/')}/.well-known/openid-configuration"
        self._name = url  # Discovery replaces this with the exact name from the metadata.
        self._name_for_any_tenant = _ANY_TENANT.sub(_TENANT_ID, url)
        self._jwks_url = jwks_url
        self._keys: list[Any] = []
        self._fetched_at = -math.inf
        self._failed_at = -math.inf
        self._forced_at = -math.inf  # When a token that no key had signed last brought on a fetch.
        self._fetching: asyncio.Task[None] | None = None

    @property
    def is_multi_tenant(self) -> bool:
        """Whether the issuer's name has a placeholder, which each token fills with its own tenant."""
        return _TENANT_ID in self._name

    def may_have_issued(self, claims: dict[str, Any]) -> bool:
        """Whether the token names this issuer, going by claims that are not verified yet.

        It needs no keys, so another issuer's callers never wait for this one's.
        """
        claimed = str(claims.get("iss")).rstrip("/")
        possible = [*_name_variants(self.url, claims), *_name_variants(self._name_for_any_tenant, claims)]
        return any(claimed == name.rstrip("/") for name in possible)

    def accepted_names(self, claims: dict[str, Any]) -> list[str]:
        """Return what the `iss` of a token with these claims may be."""
        return _name_variants(self._name, claims)

    async def has_signed(self, token: str, claims: dict[str, Any], algorithms: Collection[str]) -> bool:
        """Whether one of the issuer's keys signed the token. The keys are fetched if need be.

        Raises:
            UnavailableError: There are no keys to tell by.
        """
        if self._age_of_keys() > _USABLE_SECONDS:
            self._start_fetch()
            await self._wait_for_fetch()
            if self._age_of_keys() > _USABLE_SECONDS:
                raise UnavailableError("The keys of the token's issuer cannot be fetched")
            return self._verify(token, claims, algorithms)

        if self._age_of_keys() > _FRESH_SECONDS:
            self._start_fetch()
        if self._verify(token, claims, algorithms):
            return True

        # The issuer may have a new key.
        if time.monotonic() - self._forced_at > _BETWEEN_FETCHES_SECONDS:
            self._forced_at = time.monotonic()
            self._start_fetch()
        if self._fetching is None:
            return False
        await self._wait_for_fetch()
        return self._verify(token, claims, algorithms)

    def _age_of_keys(self) -> float:
        """Return the seconds since the keys were fetched, which is infinite if they never were."""
        return time.monotonic() - self._fetched_at

    def _verify(self, token: str, claims: dict[str, Any], algorithms: Collection[str]) -> bool:
        """Whether one of the cached keys signed the token."""
        usable = self._keys
        if self.is_multi_tenant:
            usable = [key for key in usable if self._is_for_tenant(key, claims)]
        return keys.verify(token, usable, algorithms) is not None

    def _is_for_tenant(self, key: Any, claims: dict[str, Any]) -> bool:
        """Whether the key may sign for the token's tenant. Some keys are good for one tenant only, and name it."""
        key_issuer = key.get("issuer") or self._name
        return claims["iss"] in _name_variants(key_issuer, claims)

    def _start_fetch(self) -> None:
        """Begin to fetch the keys in the background, unless a fetch is under way or has just failed."""
        if self._fetching is None and time.monotonic() - self._failed_at > _BETWEEN_FETCHES_SECONDS:
            self._fetching = asyncio.ensure_future(self._fetch())

    async def _wait_for_fetch(self) -> None:
        if self._fetching is not None:
            # Others may wait for the same fetch, so a request that is canceled must not cancel it.
            await asyncio.shield(self._fetching)

    async def _fetch(self) -> None:
        """Replace the cached keys. A failure is logged, and the old keys stay."""
        try:
            # Reading the certificates would hold up the event loop.
            ssl_context = await asyncio.to_thread(httpx2.create_ssl_context)
            http = httpx2.AsyncClient(
                verify=ssl_context, follow_redirects=True, event_hooks={"request": [_check_request]}
            )
            async with asyncio.timeout(_FETCH_TIMEOUT_SECONDS), http:
                url = self._jwks_url or await self._discover(http)
                fetched = await _download_keys(http, url)
            self._keys = fetched
            self._fetched_at = time.monotonic()
        except Exception as error:
            self._failed_at = time.monotonic()
            logger.error("The keys of %s cannot be fetched: %r", self.url, error)
        finally:
            self._fetching = None

    async def _discover(self, http: httpx2.AsyncClient) -> str:
        """Return the URL of the keys, and note the issuer's exact name.

        Both are in OpenID Connect's metadata, or else in OAuth's (RFC 8414).
        """
        response = await http.get(self.discovery_url)
        if response.status_code == HTTPStatus.NOT_FOUND:
            url = httpx2.URL(self.url)
            path = "/.well-known/oauth-authorization-server" + url.path.rstrip("/")
            response = await http.get(url.copy_with(path=path))
        metadata = response.raise_for_status().json()
        # Auth0's name ends in a slash, which is easily left out.
        if metadata["issuer"].rstrip("/") not in (self.url.rstrip("/"), self._name_for_any_tenant.rstrip("/")):
            raise ValueError(f"the issuer calls itself {metadata['issuer']!r}")
        self._name = metadata["issuer"]
        return str(metadata["jwks_uri"])


async def _download_keys(http: httpx2.AsyncClient, url: str) -> list[Any]:
    """Return the keys of the JWK Set at the URL, without those of a kind that Envoi does not accept."""
    response = await http.get(url)
    found = []
    for jwk in response.raise_for_status().json()["keys"]:
        with contextlib.suppress(ValueError):
            found.append(keys.import_key(jwk))
    return found


async def _check_request(request: httpx2.Request) -> None:
    """Hold every request to `_require_https`, also one that a redirect or the metadata has led to."""
    _require_https(str(request.url))


def _require_https(url: str) -> None:
    """Raise ValueError unless the URL uses HTTPS or stays on this machine."""
    parts = urlsplit(url)
    if parts.scheme != "https" and not _is_loopback(parts.hostname or ""):
        raise ValueError(f"An issuer's address must start with https://, unless it is loopback: {url!r}")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _name_variants(name: str, claims: dict[str, Any]) -> list[str]:
    """Return the ways in which a token with these claims may write an issuer's name."""
    if _TENANT_ID in name:
        tenant = claims.get("tid")
        if not isinstance(tenant, str):
            return []
        return [name.replace(_TENANT_ID, tenant)]
    _, _, host = name.partition("://")
    if host and "/" not in host:
        return [name, host]  # Google's tokens have its name with or without the scheme.
    return [name]
