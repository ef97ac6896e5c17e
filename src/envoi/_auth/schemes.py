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

# A mapping or a function that gives a caller, or its id, for a secret. The function may be plain or async, and returns
# None for a secret that it does not know.
CallerLookup = Mapping[str, str | Caller] | Callable[[str], Any]

# What HTTP allows as the name of a header or a cookie.
_HTTP_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Forbidden(ForbiddenError):
    """Refuses a caller who is known but not allowed. Raise it while authenticating, for HTTP 403 with its message."""


class Request(NamedTuple):
    """What a scheme sees of a request. Authentication comes before the body is read.

    Attributes:
        headers: The HTTP headers, with names in lower case. On gRPC, the metadata.
        scope: The ASGI scope, with whatever a host's middleware put there. It is empty on gRPC.
    """

    headers: Mapping[str, str]
    scope: Mapping[str, Any]


class Scheme(ABC):
    """Base of the ways to authenticate. A subclass needs only `authenticate`.

    Attributes:
        name: The scheme's key in the card's `security_schemes`. A number is added if another scheme has it too.
        declaration: What the card says of the scheme. With None, the card does not mention it.
        scopes: The scopes that the card's requirement lists for it. Enforcing them is up to `authenticate`.
    """

    name = "custom"
    declaration: SecurityScheme | None = None
    scopes: Sequence[str] = ()
    _subjects_of = ""  # The issuer within which the scheme's caller ids are unique, if there is one.
    _lets_others_try = False  # Whether the next scheme is still asked after this one has raised an A2AError.

    @abstractmethod
    async def authenticate(self, request: Request) -> Caller | str | None:
        """Find out who sent the request.

        Args:
            request: The request's headers and ASGI scope.

        Returns:
            The caller or its id. None leaves the request to the next scheme, and after the last one it gets HTTP 401.

        Raises:
            Forbidden: The caller is known, but not allowed.
        """

    def challenge(self, request: Request) -> str:
        """Return this scheme's entry in the `WWW-Authenticate` header of a 401. By default it has none.

        Args:
            request: The request that no scheme has accepted.
        """
        return ""


class Bearer(Scheme):
    """Accepts the tokens that you list or look up, in the header `Authorization: Bearer`.

    Args:
        tokens: A mapping from each token to a `Caller` or its id, or a function that gives one of those for a token,
            and None for an unknown one. The function runs on the event loop, so make it async if it waits.

    Attributes:
        declaration: What the card says: HTTP authentication with the scheme `Bearer`.

    Raises:
        ValueError: A token in the mapping is empty, or is not a string.

    Example:
        ```python
        import asyncio

        import envoi
        from envoi.auth import Bearer


        @envoi.agent
        async def greet(ctx: envoi.Context) -> str:
            return f"Hello, {ctx.caller.id}"


        async def main():
            server = envoi.Server(greet, auth=Bearer({"s3cret": "alice"}))
            async with envoi.Client(server, token="s3cret") as client:
                reply = await client.send("hi")
            print(reply.text)  # prints: Hello, alice


        asyncio.run(main())
        ```
    """

    name = "bearer"

    def __init__(self, tokens: CallerLookup) -> None:
        self.declaration = SecurityScheme(http_auth_security_scheme=HTTPAuthSecurityScheme(scheme="Bearer"))
        self._secrets = _Secrets(tokens)

    async def authenticate(self, request: Request) -> Caller | None:
        """Return the caller whose token the request has, or None if the token is missing or unknown.

        Args:
            request: The request, of which the `Authorization` header is read.
        """
        return await self._secrets.caller_for(bearer_token(request))

    def challenge(self, request: Request) -> str:
        """Return the `Bearer` challenge for a 401.

        Args:
            request: The refused request. If it had a token, the challenge says `invalid_token`.
        """
        return bearer_challenge(request)


class ApiKey(Scheme):
    """Accepts the keys that you list or look up, in a header, a query parameter or a cookie.

    Args:
        keys: A mapping from each key to a `Caller` or its id, or a function that gives one of those for a key, and
            None for an unknown one. The function runs on the event loop, so make it async if it waits.
        name: The name of the header, query parameter or cookie.
        location: Which of the three it is. gRPC has no query, so there a query's key is read from the metadata.

    Attributes:
        declaration: What the card says: an API key with this name and location.

    Raises:
        ValueError: `name` is not one word, `location` is unknown, or a key in the mapping is empty or not a string.

    Example:
        ```python
        import asyncio

        import envoi
        from envoi.auth import ApiKey


        @envoi.agent
        async def greet(ctx: envoi.Context) -> str:
            return f"Hello, {ctx.caller.id}"


        async def main():
            server = envoi.Server(greet, auth=ApiKey({"s3cret": "alice"}, name="X-Team-Key"))
            async with envoi.Client(server, api_key="s3cret") as client:
                reply = await client.send("hi")
            print(reply.text)  # prints: Hello, alice


        asyncio.run(main())
        ```
    """

    name = "apiKey"

    def __init__(
        self, keys: CallerLookup, *, name: str = "X-API-Key", location: Literal["header", "query", "cookie"] = "header"
    ) -> None:
        if location not in ("header", "query", "cookie") or not _HTTP_NAME.fullmatch(name):
            raise ValueError('ApiKey takes a name of one word, and a location of "header", "query" or "cookie"')
        self.declaration = SecurityScheme(api_key_security_scheme=APIKeySecurityScheme(location=location, name=name))
        self._secrets = _Secrets(keys)
        self._key_name = name
        self._header_name = name.lower()
        self._location = location

    async def authenticate(self, request: Request) -> Caller | None:
        """Return the caller whose key the request has, or None if the key is missing or unknown.

        Args:
            request: The request, of which the header, query parameter or cookie is read.
        """
        if self._location == "cookie":
            key = _cookie(request, self._key_name)
        elif self._location == "query" and request.scope:  # A gRPC request has no scope.
            key = _query_parameter(request, self._key_name)
        else:
            key = request.headers.get(self._header_name, "")
        return await self._secrets.caller_for(key)

    def challenge(self, request: Request) -> str:
        """Return a challenge for a 401 that says where the key belongs.

        Args:
            request: The refused request, which makes no difference to it.
        """
        return f'ApiKey name="{self._key_name}", in="{self._location}"'


def bearer_token(request: Request) -> str:
    """Return the token of the header `Authorization: Bearer`, or "" if the request has none."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def bearer_challenge(request: Request) -> str:
    """Return the challenge of RFC 6750, which names an error only if the request had a token."""
    if bearer_token(request):
        return 'Bearer realm="a2a", error="invalid_token"'
    return 'Bearer realm="a2a"'


def insufficient_scope(who: str, scopes: Sequence[str]) -> Forbidden:
    """Return the refusal of RFC 6750, which tells a client what to ask its issuer for."""
    needed = " ".join(scopes)
    error = Forbidden(f"{who} needs the scopes {needed}")
    error._challenge = f'Bearer realm="a2a", error="insufficient_scope", scope="{needed}"'
    return error


def as_caller(found: object) -> Caller | None:
    """Convert what a user's authentication gave, which must be a Caller, its id or None."""
    if isinstance(found, Caller | None):
        return found
    if isinstance(found, str):
        return Caller(id=found)
    # Even True is refused, since all whom such a function lets in would share their tasks.
    raise TypeError(f"Authentication must give a Caller, its id or None, not an object of type {type(found).__name__}")


def _cookie(request: Request, name: str) -> str:
    """Return the value of the request's first cookie with this name, or ""."""
    # `import envoi` must not load Starlette. Python's own SimpleCookie gives up at the first cookie that it dislikes.
    from starlette.requests import cookie_parser

    # Of two cookies with one name, a browser sends the more specific one first, but the parser keeps the last.
    cookies = request.headers.get("cookie", "").split(";")
    return cookie_parser(";".join(reversed(cookies))).get(name, "")


def _query_parameter(request: Request, name: str) -> str:
    """Return the value of the request's last query parameter with this name, or ""."""
    query: str = request.scope.get("query_string", b"").decode("latin-1")
    return dict(parse_qsl(query)).get(name, "")


class _Secrets:
    """Finds the caller for a token or a key, in the user's mapping or through the user's function."""

    def __init__(self, lookup: CallerLookup) -> None:
        self._function: Callable[[str], Any] | None = None
        # The keys are digests, so that the time which a lookup takes tells nothing about a secret.
        self._callers: dict[bytes, Caller] = {}
        if isinstance(lookup, Mapping):
            if not all(isinstance(secret, str) and secret for secret in lookup):
                raise ValueError("A secret must be a string that is not empty. Is an environment variable unset?")
            for secret, given in lookup.items():
                caller = as_caller(given) or Caller()
                self._callers[_digest(secret)] = replace(caller, token=secret)
        elif callable(lookup):
            self._function = lookup
        else:
            raise TypeError('Give a mapping from each secret to its caller, such as {"s3cret": "alice"}, or a function')

    async def caller_for(self, secret: str) -> Caller | None:
        """Return the secret's caller, with the secret as its `token`, or None if the secret is empty or unknown."""
        if not secret:
            return None
        if self._function is None:
            return self._callers.get(_digest(secret))
        found = self._function(secret)
        if inspect.isawaitable(found):
            found = await found
        caller = as_caller(found)
        if caller is None:
            return None
        return replace(caller, token=secret)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
