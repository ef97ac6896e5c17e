"""What every request passes on its way out: the user's interceptors, and the rule for credentials."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._logs import logger
from .._protocol.errors import HTTPError
from .._protocol.protojson import deep_copy
from .invocation import Invocation, RequestContext, reword
from .urls import redact_url

# Any other header may be a credential: an API key can have any name.
_HARMLESS_HEADERS = frozenset({"a2a-extensions", "idempotency-key", "traceparent", "tracestate", "user-agent"})


@dataclass(kw_only=True, slots=True)
class Call:
    """One request, as an interceptor sees it before it is sent. Change `request` and `headers` at will.

    Attributes:
        operation: Its name in A2A 1.0, such as "SendMessage", or "GetAgentCard", "UploadFile" or "DownloadFile".
        request: Its 1.0 parameters, such as a SendMessageRequest. None for those last three.
        headers: With names in lower case. On gRPC they travel as metadata.
        url: The address that it goes to.
        binding: "JSONRPC", "HTTP+JSON" or "GRPC". It is empty for an upload or a download.
        version: The version of A2A, such as "1.0". It is empty for those two, and for the card.
    """

    operation: str
    request: Any
    headers: dict[str, str]
    url: str
    binding: str
    version: str


Interceptor = Callable[[Call], Any]


class Interceptors:
    """A client's interceptors. `has_auth` says that the client has credentials besides its headers."""

    def __init__(self, interceptors: Sequence[Interceptor], *, has_auth: bool) -> None:
        self._has_auth = has_auth
        self._interceptors = list(interceptors)
        self._warned_urls: set[str] = set()

    async def apply(self, call: Call, invocation: Invocation, *, is_trusted: bool) -> RequestContext:
        """Let the interceptors change the call. If its origin is not trusted, then drop what may be a credential."""
        if self._interceptors:
            await self._intercept(call, invocation)
        if is_trusted:
            return RequestContext(invocation, call.headers, is_trusted=True)
        harmless = {name: value for name, value in call.headers.items() if name in _HARMLESS_HEADERS}
        withholds_any = self._has_auth or len(harmless) < len(call.headers)
        if withholds_any and call.url not in self._warned_urls:
            self._warned_urls.add(call.url)
            logger.warning("%s", _why_no_credentials(call.url))
        return RequestContext(invocation, harmless, is_trusted=False)

    async def _intercept(self, call: Call, invocation: Invocation) -> None:
        call.request = deep_copy(call.request)  # Without a copy, changes would pile up over retries.
        for interceptor in self._interceptors:
            if inspect.isawaitable(pending := interceptor(call)):
                with invocation.translating_errors(call.url):
                    async with asyncio.timeout_at(invocation.deadline):
                        await pending
        call.headers = {name.lower(): value for name, value in call.headers.items()}


def explain_refusal(error: Exception, url: str) -> None:
    """If an address that got no credentials has asked for some, add the reason to the error."""
    if isinstance(error, HTTPError) and error.status_code in (401, 403):
        reword(error, f"{error.message} ({_why_no_credentials(url)})")


def _why_no_credentials(url: str) -> str:
    return (
        f"No headers or credentials go to {redact_url(url)!r}, which is not the origin that you named. "
        "If you trust it, list it in allow_credentials_to."
    )
