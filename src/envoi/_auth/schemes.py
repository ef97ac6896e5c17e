"""The ways in which a server tells who is calling. Each also says how the card declares it."""

import hashlib
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl

from msgspec.structs import replace

from .._agents.port import Caller
from .._protocol.errors import ForbiddenError
from .._protocol.security import APIKeySecurityScheme, HTTPAuthSecurityScheme, SecurityScheme

# Both give a caller or its id for a secret. A function, plain or async, returns None for one that it does not know.
Known = Mapping[str, str | Caller] | Callable[[str], Any]

_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Forbidden(ForbiddenError):
    """Raise it while authenticating for a caller who is known but not allowed: HTTP 403, with this message."""


class Request(NamedTuple):
    """What there is to go by, before the body is read.

    Attributes:
        headers: With names in lower case. On gRPC, the metadata.
        scope: The ASGI scope, with whatever a host's middleware put there. Empty on gRPC.
    """

    headers: Mapping[str, str]
    scope: Mapping[str, Any]


class Scheme(ABC):
    """One way to authenticate. Only `authenticate` is needed.

    Attributes:
        declaration: What the card says of it, under `name` and with `scopes`.
    """

    name = "custom"
    declaration: SecurityScheme | None = None
    scopes: Sequence[str] = ()
    _subjects_of = ""  # the issuer within which its ids are unique
    _lets_others_try = False  # after an error

    @abstractmethod
    async def authenticate(self, request: Request) -> Caller | str | None:
        """The caller or its id. None leaves the request to the next scheme, and else gets it HTTP 401."""

    def challenge(self, request: Request) -> str:
        """For the WWW-Authenticate header of that 401."""
        return ""


class Bearer(Scheme):
    """`Authorization: Bearer`, with a mapping from tokens to callers or a function that looks one up."""

    name = "bearer"

    def __init__(self, tokens: Known) -> None:
        self.declaration = SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="Bearer"))
        self._secrets = _Secrets(tokens)

    async def authenticate(self, request: Request) -> Caller | None:
        return await self._secrets.caller_for(bearer_token(request))

    def challenge(self, request: Request) -> str:
        return bearer_challenge(request)


class ApiKey(Scheme):
    """A key in the header, query parameter or cookie called `name`. `keys` is as for Bearer."""

    name = "apiKey"

    def __init__(
        self, keys: Known, *, name: str = "X-API-Key", location: Literal["header", "query", "cookie"] = "header"
    ) -> None:
        if location not in ("header", "query", "cookie") or not _TOKEN.fullmatch(name):
            raise ValueError('ApiKey takes a name of one word, and a location of "header", "query" or "cookie"')
        self.declaration = SecurityScheme(api_key_security_scheme=APIKeySecurityScheme(location=location, name=name))
        self._secrets = _Secrets(keys)
        self._field, self._header, self._location = name, name.lower(), location

    async def authenticate(self, request: Request) -> Caller | None:
        if self._location == "cookie":
            # SimpleCookie gives up at the first cookie that it dislikes.
            cookies = (each.strip().partition("=") for each in request.headers.get("cookie", "").split(";"))
            key = next((value.strip('"') for name, _, value in cookies if name == self._field), "")
        elif self._location == "query" and request.scope:
            key = dict(parse_qsl(request.scope.get("query_string", b"").decode("latin-1"))).get(self._field, "")
        else:
            key = request.headers.get(self._header, "")
        return await self._secrets.caller_for(key)

    def challenge(self, request: Request) -> str:
        return f'ApiKey name="{self._field}", in="{self._location}"'


def bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def bearer_challenge(request: Request) -> str:
    return 'Bearer realm="a2a"' + (', error="invalid_token"' if bearer_token(request) else "")


def insufficient_scope(who: str, scopes: Sequence[str]) -> Forbidden:
    """The refusal of RFC 6750, which tells a client what to ask its issuer for."""
    error = Forbidden(f"{who} needs the scopes {' '.join(scopes)}")
    error._challenge = f'Bearer realm="a2a", error="insufficient_scope", scope="{" ".join(scopes)}"'
    return error


def as_caller(found: object) -> Caller | None:
    if isinstance(found, Caller | None):
        return found
    if isinstance(found, str):
        return Caller(id=found)
    # Not even True, or all whom such a function lets in would share their tasks.
    raise TypeError(f"Authentication must give a Caller, its id or None, not an object of type {type(found).__name__}")


class _Secrets:
    def __init__(self, known: Known) -> None:
        self._look_up = None if isinstance(known, Mapping) else known
        if not (isinstance(known, Mapping) or callable(known)):
            raise TypeError('Give a mapping from each secret to its caller, such as {"s3cret": "alice"}, or a function')
        if isinstance(known, Mapping) and not all(isinstance(secret, str) and secret for secret in known):
            raise ValueError("A secret must be a string that is not empty. Is an environment variable unset?")
        # By digest, so that the time which a lookup takes tells nothing about a secret.
        self._callers = {
            _digest(secret): replace(as_caller(caller) or Caller(), token=secret)
            for secret, caller in (known.items() if isinstance(known, Mapping) else ())
        }

    async def caller_for(self, secret: str) -> Caller | None:
        if not secret or self._look_up is None:
            return self._callers.get(_digest(secret))
        found = self._look_up(secret)
        caller = as_caller(await found if inspect.isawaitable(found) else found)
        return replace(caller, token=secret) if caller else None


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
