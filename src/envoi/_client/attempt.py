"""One call by the user, and turning each way that it fails into its error class."""

import asyncio
import contextlib
import functools
import uuid
from collections.abc import AsyncGenerator, Iterator
from typing import Any, Protocol

import httpx2

from .._protocol.errors import A2AError, InvalidResponseError, RequestTimeoutError, TransportError
from .._protocol.protojson import Model
from .._protocol.stamps import new_id
from .._protocol.tasks import Event
from .._wire.operations import Operation

CONNECT_SECONDS = 10.0


class Attempt:
    """What holds for every request of one call."""

    def __init__(self, headers: dict[str, str], timeout: float | None) -> None:
        self.headers = headers
        self.task_id = ""  # once known
        self._timeout = timeout
        self.deadline = None if timeout is None else asyncio.get_running_loop().time() + timeout

    @functools.cached_property
    def chosen_id(self) -> str:
        """For a new task in 0.1. A send that is repeated under one key must choose the same."""
        key = self.headers.get("idempotency-key")
        return str(uuid.uuid5(uuid.NAMESPACE_OID, key)) if key else new_id()

    @contextlib.contextmanager
    def translating(self, url: str) -> Iterator[None]:
        try:
            try:
                yield
            except TimeoutError:
                about = f" Task {self.task_id} may still be running." if self.task_id else ""
                message = f"No outcome from {shown(url)} within {self._timeout:g} seconds.{about}"
                raise RequestTimeoutError(message, self.details()) from None
            except httpx2.ConnectTimeout as error:
                raise unsent(RequestTimeoutError(f"Connecting to {shown(url)} timed out")) from error
            except httpx2.ConnectError as error:
                raise unsent(TransportError(f"Cannot connect to {shown(url)}: {error}", self.details())) from error
            except (httpx2.SSEError, httpx2.DecodingError) as error:
                raise InvalidResponseError(f"The answer from {shown(url)} cannot be read: {error}") from error
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                why = str(error) or type(error).__name__
                raise TransportError(f"Lost the connection to {shown(url)}: {why}", self.details()) from error
        except A2AError as error:
            error._from_client = True
            raise

    def details(self) -> dict[str, str] | None:
        return {"taskId": self.task_id} if self.task_id else None


class Endpoint(Protocol):
    """One interface of a card."""

    async def call(self, operation: Operation, request: Model, attempt: Attempt) -> Any: ...

    def events(self, operation: Operation, request: Model, attempt: Attempt) -> AsyncGenerator[Event, bool]:
        """Send True after the last event that is wanted, so that the connection can be used again."""

    async def close(self) -> None: ...


def unsent(error: TransportError) -> TransportError:
    error._unsent = True
    return error


def shown(url: str) -> str:
    """Without the password and the query, which may be credentials."""
    scheme, slashes, rest_of_url = url.partition("?")[0].rpartition("://")
    authority, slash, path = rest_of_url.partition("/")
    return scheme + slashes + authority.rpartition("@")[2] + slash + path
