"""The state of one call by the user, which may take many requests, and the errors that it can end in."""

import asyncio
import contextlib
import functools
import ssl
import uuid
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple, TypeVar

import httpx2

from .._protocol.errors import A2AError, InvalidResponseError, RequestTimeoutError, TransportError
from .._protocol.ids_and_times import new_id
from .._protocol.values import to_json_value
from .._settings import as_list
from .options import SendOptions
from .urls import redact_url

E = TypeVar("E", bound=A2AError)

# A timer may fire this much before the time that it was set for.
_TIMER_SLACK_SECONDS = 0.1


class Invocation:
    """The options of one call, and what its requests have found out so far.

    Attributes:
        options: The client's options, with the call's own on top.
        headers: The headers for each request.
        metadata: The metadata for each request that has a field for it.
        deadline: When the whole call times out, by the event loop's clock.
        task_id: The task's id, once it is known.
        idempotency_key: The key of the call's send, or the empty string.
        is_idempotent: The agent honours that key, so the send is safe to repeat.
        was_retried: A request has been sent more than once.
        too_large_hint: What to say about the message's files if the request is refused for its size.
        is_under_way: A task or a download has begun, or may have, so a server that is down is worth waiting for.
        has_exact_streams: The agent's subscriptions miss and double nothing, so one can resume a stream that was cut.
        is_envoi: The agent runs on Envoi, so its progress notes are never its answer.
        has_missed_events: Reads the task, to tell whether a silent stream has missed something. It is None if the call
            may not be resumed.
    """

    def __init__(self, options: SendOptions) -> None:
        self.options = options
        self.headers = dict(options.get("headers") or {})
        if extensions := options.get("extensions"):
            self.headers["a2a-extensions"] = ",".join(dict.fromkeys(as_list(extensions)))
        self.metadata = to_json_value(options["metadata"], "metadata") if options.get("metadata") else None
        timeout = options["timeout"]
        self.deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout
        self.task_id = ""
        self.idempotency_key = ""
        self.is_idempotent = False
        self.was_retried = False
        self.too_large_hint = ""
        self.is_under_way = False
        self.has_exact_streams = False
        self.is_envoi = False
        self.has_missed_events: Callable[[], Awaitable[bool]] | None = None

    @functools.cached_property
    def new_task_id(self) -> str:
        """The id for a new task in 0.1, where the caller chooses it. Sends with one key must choose the same."""
        if self.idempotency_key:
            return str(uuid.uuid5(uuid.NAMESPACE_OID, self.idempotency_key))
        return new_id()

    async def sleep(self, seconds: float, url: str) -> None:
        """Wait, but raise RequestTimeoutError at the call's deadline."""
        with self.translating_errors(url):
            async with asyncio.timeout_at(self.deadline):
                await asyncio.sleep(seconds)

    @contextlib.contextmanager
    def translating_errors(self, url: str) -> Iterator[None]:
        """Turn the failures of a request to `url` into A2AErrors, and mark every A2AError as a client's."""
        try:
            try:
                yield
            except TimeoutError:
                if not self._is_past_deadline():
                    raise  # It comes from the user's own code, such as an interceptor.
                raise self._timeout_error(url) from None
            except (httpx2.LocalProtocolError, httpx2.InvalidURL) as error:
                # The error's own text would quote a header, which may be a secret.
                message = f"A header or the address {redact_url(url)} is not valid ({type(error).__name__})"
                raise ValueError(message) from None
            except (httpx2.HTTPError, ssl.SSLError) as error:
                raise self._transport_error(error, url) from error
        except A2AError as error:
            mark_from_client(error)
            raise

    def connect_timeout_error(self, url: str) -> TransportError:
        seconds = self.options["connect_timeout"]
        message = f"Connecting to {redact_url(url)} took more than {seconds:g} seconds (connect_timeout)"
        return mark_unsent(RequestTimeoutError(message, self.details()))

    def details(self) -> dict[str, str] | None:
        """Return the details for an error, with which the user can come back for the task."""
        return {"taskId": self.task_id} if self.task_id else None

    def _is_past_deadline(self) -> bool:
        return self.deadline is not None and asyncio.get_running_loop().time() >= self.deadline - _TIMER_SLACK_SECONDS

    def _timeout_error(self, url: str) -> RequestTimeoutError:
        message = f"No outcome from {redact_url(url)} within {self.options['timeout']:g} seconds."
        if self.task_id:
            message += f" Task {self.task_id} may still be running."
        return RequestTimeoutError(message, self.details())

    def _transport_error(self, error: Exception, url: str) -> TransportError:
        issuer_url = _issuer_url_of(error)
        peer = redact_url(issuer_url or url)
        if isinstance(error, httpx2.ConnectTimeout):
            return self.connect_timeout_error(peer)
        if isinstance(error, httpx2.ConnectError | httpx2.ProxyError):
            return mark_unsent(TransportError(f"Cannot connect to {peer}: {error}", self.details()))
        if isinstance(error, httpx2.DecodingError):
            return InvalidResponseError(f"The answer from {redact_url(url)} cannot be read: {error}")
        lost = TransportError(f"Lost the connection to {peer}: {str(error) or type(error).__name__}", self.details())
        # While a token is being fetched, the agent has not been called yet.
        return mark_unsent(lost) if issuer_url else lost


class RequestContext(NamedTuple):
    """How one request goes out.

    Attributes:
        invocation: The call that it belongs to.
        headers: Its headers, after the interceptors.
        is_trusted: It may carry the user's credentials.
    """

    invocation: Invocation
    headers: dict[str, str]
    is_trusted: bool


def mark_unsent(error: TransportError) -> TransportError:
    """Note that the request cannot have reached the agent, so that even a send is safe to repeat."""
    error._unsent = True
    return error


def mark_from_client(error: E) -> E:
    """Note that a call has raised the error.

    If a handler lets it through, it is then not shown to that one's caller.
    """
    error._from_client = True
    return error


def reword(error: A2AError, message: str) -> None:
    """Change an error's message, and keep its class and its details."""
    error.message = message
    error.args = (message,)


def _issuer_url_of(error: Exception) -> str:
    """Return the issuer's address if it was a request for a token that failed, and otherwise the empty string."""
    # Not every error knows its request.
    with contextlib.suppress(AttributeError, RuntimeError):
        request: httpx2.Request = error.request  # type: ignore[attr-defined]
        if request.extensions.get("to_issuer"):
            return str(request.url)
    return ""
