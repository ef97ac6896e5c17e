"""What a binding knows about a request, apart from its parameters."""

import functools
import re
from collections.abc import Sequence

from msgspec.structs import replace

from .._agents.port import Caller, TurnRequest
from .._auth.schemes import Request
from .._auth.vault import Vault
from .._protocol.protojson import deep_copy
from .._protocol.requests import SendMessageRequest
from .._wire.versions import V10

_ANONYMOUS = Caller()
_MIN_TOKEN_LENGTH = 6  # A shorter token is not looked for in other headers, since they could have it by chance.
# A header whose name has one of these is not stored. The last three carry URLs, whose query may have a key in it.
_SECRET_WORDS = re.compile(
    r"authoriz|authentic|auth\b|cookie|token|secret|passw|credential|signature|assertion|jwt|oidc|key\b"
    r"|referer|-ur[il]$|original-path"
)


class RequestInfo:
    """One request's caller, headers and version. A binding makes it, and reads `alias` and `activated` afterwards."""

    __slots__ = ("activated", "alias", "base_url", "caller", "credentials", "headers", "version")

    def __init__(self, headers: dict[str, str]) -> None:
        self.headers = headers  # The names are in lower case.
        self.version = V10
        self.alias = ""  # The id that the request gave, if that turned out to be an alias. The response needs it.
        self.base_url = ""  # The server as the caller has reached it. It is found out only if there are files.
        self.caller = _ANONYMOUS
        self.credentials: Request | None = None  # What the caller was authenticated by.
        self.activated: Sequence[str] = ()  # The extensions that the handler confirms, for the response.

    def extensions(self) -> list[str]:
        """The URIs of the extensions that the caller asks for, in order and without repeats."""
        listed = self.headers.get("a2a-extensions") or self.headers.get("x-a2a-extensions")
        if not listed:
            return []
        uris = filter(None, map(str.strip, listed.split(",")))
        return list(dict.fromkeys(uris))

    def for_turn(
        self, request: SendMessageRequest, secret_headers: frozenset[str], sealer: Vault | None
    ) -> TurnRequest:
        """The part of the call that a handler sees.

        It is stored, so it has no webhook config and no header with credentials. The caller's token is sealed by
        `sealer`, or is dropped if there is none.
        """
        configuration = request.configuration
        if configuration is not None and configuration.task_push_notification_config is not None:
            configuration = replace(configuration, task_push_notification_config=None)
        headers = self.headers.copy()
        for name in _secret_names(tuple(headers), secret_headers):
            del headers[name]
        caller = self.caller
        if len(caller.token) >= _MIN_TOKEN_LENGTH:  # A proxy may repeat the token under any name.
            headers = {name: value for name, value in headers.items() if caller.token not in value}
        if caller.token:
            sealed_token = sealer.seal(caller.token.encode()).decode() if sealer else ""
            caller = replace(caller, token=sealed_token)
        return TurnRequest(
            caller=caller,
            headers=headers,
            extensions=self.extensions(),
            metadata=request.metadata or {},
            configuration=configuration,
            base_url=self.base_url,
        )


def caller_of(request: TurnRequest, vault: Vault) -> Caller:
    """The caller that `RequestInfo.for_turn` has stored, with its token unsealed."""
    caller = deep_copy(request.caller)
    return replace(caller, token=vault.open(caller.token.encode()).decode())


@functools.lru_cache(maxsize=64)
def _secret_names(names: tuple[str, ...], secret_headers: frozenset[str]) -> list[str]:
    """The names of those headers that must not be stored. It is cached, since a client always sends the same ones."""
    return [name for name in names if looks_secret(name) or name in secret_headers]


def looks_secret(name: str) -> bool:
    """Whether a header of this name, in lower case, may hold a credential."""
    return name != "idempotency-key" and _SECRET_WORDS.search(name.replace("_", "-")) is not None
