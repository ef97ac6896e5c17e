"""One call by the user, and turning each way that it fails into its error class."""

import asyncio
import contextlib
import functools
import ssl
import uuid
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple, Protocol

import httpx2

from .._protocol.errors import A2AError, InvalidResponseError, RequestTimeoutError, TransportError
from .._protocol.protojson import Model
from .._protocol.stamps import new_id
from .._protocol.tasks import Event
from .._protocol.values import to_json_value
from .._wire.operations import Operation
from .options import SendOptions, listed


class Attempt:
    """What holds for every request of one call."""

    def __init__(self, options: SendOptions) -> None:
        self.options = options
        self.headers = dict(options.get("headers") or {})
        if extensions := options.get("extensions"):
            self.headers["a2a-extensions"] = ",".join(dict.fromkeys(listed(extensions)))
        self.metadata = to_json_value(options["metadata"], "metadata") if options.get("metadata") else None
        self._timeout = timeout = options["timeout"]
        self.deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        self.task_id = ""  # once known
        self.key = ""  # the idempotency key of its send
        self.repeatable = False  # the agent honours that key
        self.retried = False
        self.if_too_large = ""  # What to say of the message's files if the request is refused for its size.
        self.under_way = False  # a task is running, or may be, so the agent is worth waiting for
        self.exact = False  # the agent's subscriptions miss and double nothing
        self.is_envoi = False  # the agent's progress notes are never its answer
        # Reads the task, to tell whether a silent stream has missed something. None if the call may not be resumed.
        self.has_moved_on: Callable[[], Awaitable[bool]] | None = None

    @functools.cached_property
    def chosen_id(self) -> str:
        """For a new task in 0.1. A send that is repeated under one key must choose the same."""
        return str(uuid.uuid5(uuid.NAMESPACE_OID, self.key)) if self.key else new_id()

    async def sleep(self, seconds: float, url: str) -> None:
        with self.translating(url):
            async with asyncio.timeout_at(self.deadline):
                await asyncio.sleep(seconds)

    @contextlib.contextmanager
    def translating(self, url: str) -> Iterator[None]:
        try:
            try:
                yield
            except TimeoutError:
                if self.deadline is None or asyncio.get_running_loop().time() < self.deadline - 0.1:
                    raise  # from the user's own code
                about = f" Task {self.task_id} may still be running." if self.task_id else ""
                message = f"No outcome from {shown(url)} within {self._timeout:g} seconds.{about}"
                raise RequestTimeoutError(message, self.details()) from None
            except httpx2.ConnectTimeout as error:
                raise self.no_connection(_issuer_of(error) or url) from error
            except (httpx2.ConnectError, httpx2.ProxyError) as error:
                message = f"Cannot connect to {shown(_issuer_of(error) or url)}: {error}"
                raise unsent(TransportError(message, self.details())) from error
            except httpx2.DecodingError as error:
                raise InvalidResponseError(f"The answer from {shown(url)} cannot be read: {error}") from error
            except (httpx2.LocalProtocolError, httpx2.InvalidURL) as error:  # its text would quote a secret header
                raise ValueError(
                    f"A header or the address {shown(url)} is not valid ({type(error).__name__})"
                ) from None
            except (httpx2.HTTPError, ssl.SSLError) as error:
                why = str(error) or type(error).__name__
                issuer = _issuer_of(error)
                lost = TransportError(f"Lost the connection to {shown(issuer or url)}: {why}", self.details())
                raise (unsent(lost) if issuer else lost) from error
        except A2AError as error:
            error._from_client = True
            raise

    def no_connection(self, url: str) -> TransportError:
        message = f"Connecting to {shown(url)} took more than {self.options['connect_timeout']:g} seconds"
        return unsent(RequestTimeoutError(f"{message} (connect_timeout)", self.details()))

    def details(self) -> dict[str, str] | None:
        return {"taskId": self.task_id} if self.task_id else None


class Envelope(NamedTuple):
    """How one request goes out."""

    attempt: Attempt
    headers: dict[str, str]
    trusted: bool  # it may carry the user's credentials


class Endpoint(Protocol):
    """One interface of a card."""

    async def call(self, operation: Operation, request: Model, envelope: Envelope) -> Any: ...

    def events(self, operation: Operation, request: Model, envelope: Envelope) -> AsyncGenerator[Event, bool]:
        """Send True after the last event that is wanted, so that the connection can be used again."""

    async def close(self) -> None: ...


def unsent(error: TransportError) -> TransportError:
    error._unsent = True
    return error


def _issuer_of(error: Exception) -> str:
    """The address of the issuer, if it was a request for a token that failed."""
    with contextlib.suppress(AttributeError, RuntimeError):  # not every error knows its request
        request: httpx2.Request = error.request  # type: ignore[attr-defined]
        return str(request.url) if request.extensions.get("to_issuer") else ""
    return ""


def shown(url: str) -> str:
    """Without the password and the query, which may be credentials."""
    scheme, slashes, rest_of_url = url.partition("?")[0].rpartition("://")
    authority, slash, path = rest_of_url.partition("/")
    return scheme + slashes + authority.rpartition("@")[2] + slash + path
