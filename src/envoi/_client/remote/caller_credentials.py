"""Credentials that are a function of a handler's Context, so that a request can act for that task's caller.

A RemoteAgent shares one client among all tasks. So the task is kept in a context variable while it makes a request.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from http.cookiejar import DefaultCookiePolicy
from typing import Any

from ..._agents.context import Context
from ..._agents.port import acting_for
from ..._protocol.annotations import signature_of
from ..client import Client
from ..interceptors import Call


@contextlib.contextmanager
def on_behalf_of(ctx: Context | None) -> Iterator[None]:
    """The requests of this block, and of the tasks that it starts, are made for `ctx`."""
    before = acting_for.get()
    acting_for.set(ctx)
    try:
        yield
    finally:
        acting_for.set(before)


def new_client(target: Any, options: dict[str, Any]) -> Client:
    """Make a client whose `token`, `api_key` and `headers` may each be a function of the Context."""
    names = [name for name in ("token", "api_key", "headers") if _takes_context(options.get(name))]
    bound: dict[str, Any] = {name: _bind_to_current_task(options[name]) for name in names}
    if "headers" in bound:
        bound["interceptors"] = [_header_interceptor(bound["headers"]), *options.get("interceptors", ())]
        bound["headers"] = None
    client = Client(target, **options | bound)
    if bound and client._owns_http:  # A session that one caller's request opens must not serve the next caller.
        client._session.connection.http.cookies.jar.set_policy(DefaultCookiePolicy(allowed_domains=[]))
    return client


def _takes_context(value: object) -> bool:
    """Whether it is a function that needs an argument. One that needs none is the kind that any Client takes."""
    if not callable(value):
        return False
    try:
        signature_of(value).bind()
    except TypeError:
        return True
    except ValueError:  # It is built in, and has no signature.
        return False
    return False


def _bind_to_current_task(function: Callable[[Context], Any]) -> Callable[[], Any]:
    def call() -> Any:
        ctx = acting_for.get()
        # No task is behind the request for a gateway's own card, so that has no such credentials.
        return None if ctx is None else function(ctx)

    return call


def _header_interceptor(headers: Callable[[], Any]) -> Callable[[Call], Any]:
    async def add(call: Call) -> None:
        given = headers()
        added = await given if inspect.isawaitable(given) else given
        call.headers = {name.lower(): value for name, value in (added or {}).items()} | call.headers

    return add
