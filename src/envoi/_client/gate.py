"""What every request passes on its way out: the user's interceptors, and the rule for credentials."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._logs import logger
from .._protocol.errors import HTTPError
from .._protocol.protojson import copied
from .attempt import Attempt, Envelope, shown

# Any other header may be a credential: an API key can have any name.
_HARMLESS = frozenset({"a2a-extensions", "idempotency-key", "traceparent", "tracestate", "user-agent"})


@dataclass(kw_only=True, slots=True)
class Call:
    """One request, as an interceptor sees it before it is sent. Change `request` and `headers` at will.

    Attributes:
        operation: Its name in A2A 1.0, such as "SendMessage", or "GetAgentCard", "UploadFile" or "DownloadFile".
        request: Its 1.0 parameters, such as a SendMessageRequest. None for those last three.
        headers: With names in lower case. On gRPC they travel as metadata.
        url, binding, version: Where it goes, and how.
    """

    operation: str
    request: Any
    headers: dict[str, str]
    url: str
    binding: str
    version: str


Interceptor = Callable[[Call], Any]


class Gate:
    def __init__(self, interceptors: Sequence[Interceptor], *, has_auth: bool) -> None:
        self._has_auth = has_auth
        self._interceptors = list(interceptors)
        self._warned: set[str] = set()

    async def let_out(self, call: Call, attempt: Attempt, *, trusted: bool) -> Envelope:
        if self._interceptors:
            call.request = copied(call.request)  # or changes would pile up over retries
            for interceptor in self._interceptors:
                if inspect.isawaitable(pending := interceptor(call)):
                    with attempt.translating(call.url):
                        async with asyncio.timeout_at(attempt.deadline):
                            await pending
            call.headers = {name.lower(): value for name, value in call.headers.items()}
        if trusted:
            return Envelope(attempt, call.headers, trusted=True)
        if (self._has_auth or call.headers.keys() - _HARMLESS) and call.url not in self._warned:
            self._warned.add(call.url)
            logger.warning("%s", _withheld(call.url))
        return Envelope(attempt, {name: call.headers[name] for name in call.headers.keys() & _HARMLESS}, trusted=False)


def explain_refusal(error: Exception, url: str) -> None:
    """For an error from an address that got no credentials."""
    if isinstance(error, HTTPError) and error.status_code in (401, 403):
        error.message += f" ({_withheld(url)})"
        error.args = (error.message,)


def _withheld(url: str) -> str:
    return (
        f"No headers or credentials go to {shown(url)!r}, which is not the origin that you named. "
        "If you trust it, list it in allow_credentials_to."
    )
