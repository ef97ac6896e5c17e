"""A Client for the length of one call from the page, with the page's credentials and no others.

The Client repeats and resumes nothing. A failure is told to the page, which shows it and comes back by itself.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import httpx2
import msgspec

from .._client.client import Client
from .._client.retries import is_transient, was_not_accepted
from .._engine.call import looks_secret
from .._protocol.cards import AgentCard
from .._protocol.errors import A2AError, HTTPError, RequestTimeoutError, TaskNotFoundError, task_named_by
from .._protocol.tasks import Task
from .app import PageCall, Route
from .masking import Masker
from .targets import Target
from .traffic import Traffic, routine

ANSWER_SECONDS = 20  # This is the timeout of a request that the agent has no reason to be slow about.


class Parameters(msgspec.Struct, rename="camel", kw_only=True):
    """The parameters that every call has. `traffic.py` says what a routine call is."""

    bearer: str = ""
    api_key: str = ""
    is_routine: bool = False


P = TypeVar("P", bound=Parameters)


class Session:
    """What a route works with: the page's call, a Client for the agent, and the record of its traffic."""

    def __init__(self, target: Target, call: PageCall, params: Parameters) -> None:
        self.target = target
        self.body = call.body
        self.emit = call.emit
        self.url, http, options = target.client_setup(call.scope)
        token = params.bearer.strip()
        api_key = params.api_key.strip()
        self.masker = Masker([token, api_key, *_secrets_in(self.url)])
        self.traffic = Traffic(http, self.masker, call.emit)
        self.client = Client(
            self.url,
            token=token or None,
            api_key=api_key or None,
            http_client=self.traffic.http,
            interceptors=[self.traffic.intercept],
            retries=0,
            timeout=None,
            **options,
        )
        self.client._session.connection.watch_grpc = self.traffic.watch_grpc

    async def card(self) -> AgentCard:
        """The card that the console has last seen, or else a fresh one."""
        self.client._card = self.client._card or self.target.card
        with routine():
            return await self.client.card(timeout=ANSWER_SECONDS)

    async def get_task(self, task_id: str) -> Task:
        """Fetch a task as the agent has it now."""
        return await self.client.get_task(task_id, timeout=ANSWER_SECONDS)

    def failure(self, error: Exception) -> dict[str, Any]:
        """Note an error in the traffic, and give what the page needs to know of it."""
        self.traffic.note_failure(error)
        described: dict[str, Any] = {"kind": error_kind(error), "message": self.masker.text(str(error))}
        if isinstance(error, HTTPError):
            described.update(status=error.status_code, retryAfter=error._retry_after)
        if isinstance(error, A2AError):
            described.update(wasNotTaken=was_not_accepted(error), taskId=task_named_by(error))
        return described


def route_for(target: Target, kind: type[P], handler: Callable[[Session, P], Awaitable[None]]) -> Route:
    """A route that gives the handler a Session and the page's parameters, and tells the page if it fails."""

    async def route(call: PageCall) -> None:
        params = await call.body.first_line(kind)
        session = Session(target, call, params)
        async with session.traffic.reporting():
            try:
                async with session.traffic.http, session.client:
                    with routine(params.is_routine):
                        await handler(session, params)
            except (A2AError, ValueError) as error:
                await call.emit({"error": session.failure(error)})

    return route


def error_kind(error: Exception) -> str:
    """What the page is to make of it: "credentials", "missing", "unreachable" or "refused"."""
    if isinstance(error, HTTPError) and error.status_code in (401, 403):
        return "credentials"
    if isinstance(error, TaskNotFoundError):
        return "missing"
    if isinstance(error, RequestTimeoutError) or (isinstance(error, A2AError) and is_transient(error)):
        return "unreachable"
    return "refused"


def _secrets_in(url: str) -> list[str]:
    """The password and the secret parameters in the URL that the console was started with."""
    if "://" not in url:
        return []
    parsed = httpx2.URL(url)
    return [parsed.password, *(value for name, value in parsed.params.multi_items() if looks_secret(name.lower()))]
