"""When a request is sent again.

A request that only reads is repeated after any transient error. A send could start a second task, so it is repeated
only if it cannot have arrived, or if the agent honours its idempotency key.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from .._protocol.errors import (
    A2AError,
    HTTPError,
    InvalidResponseError,
    RequestTimeoutError,
    TransportError,
    task_named_by,
)
from .invocation import Invocation

T = TypeVar("T")

# With these the agent has turned the request away, and has done nothing.
_REFUSED_STATUSES = frozenset({408, 429, 503})
# With the other two, a gateway does not know what became of it.
TRANSIENT_STATUSES = _REFUSED_STATUSES | {502, 504}

_FIRST_BACKOFF_SECONDS = 0.1
_MAX_BACKOFF_SECONDS = 2.0
_MAX_DOUBLINGS = 10
_MAX_RETRY_AFTER_SECONDS = 60.0


async def with_retries(request: Callable[[], Awaitable[T]], invocation: Invocation, *, is_send: bool) -> T:
    """Make a request, and repeat it `retries` times or, once its work is under way, for as long as `resume_timeout`."""
    loop = asyncio.get_running_loop()
    failures = 0
    failing_since = 0.0
    while True:
        try:
            return await request()
        except A2AError as error:
            if not is_transient(error) or (is_send and not _may_repeat_send(error, invocation)):
                raise
            if is_send and not was_not_accepted(error):
                invocation.is_under_way = True
            if failures == 0:
                failing_since = loop.time()
            failures += 1
            pause = _pause_after(error, failures)
            retry_at = loop.time() + pause
            if pause > _MAX_RETRY_AFTER_SECONDS or not _may_retry(invocation, failures, failing_since, retry_at):
                raise
        invocation.was_retried = True
        await asyncio.sleep(pause)


def is_transient(error: A2AError) -> bool:
    """Whether the same request may well work a little later."""
    if isinstance(error, HTTPError):
        return error.status_code in TRANSIENT_STATUSES
    if isinstance(error, RequestTimeoutError):
        return error._unsent  # Otherwise it is the whole call's time that has run out.
    if isinstance(error, TransportError):
        return not isinstance(error, InvalidResponseError)
    # A server that is stopping names the task that the caller should come back for.
    return bool(task_named_by(error))


def was_not_accepted(error: A2AError) -> bool:
    """Whether the agent has not got the request, or has turned it away for the time being."""
    return is_unsent(error) or (isinstance(error, HTTPError) and error.status_code in _REFUSED_STATUSES)


def is_unsent(error: A2AError) -> bool:
    """Whether the request cannot have reached the agent."""
    return isinstance(error, TransportError) and error._unsent


def _may_repeat_send(error: A2AError, invocation: Invocation) -> bool:
    if task_named_by(error):
        return False  # The message was accepted, and its task can be followed.
    return is_unsent(error) or invocation.is_idempotent


def _may_retry(invocation: Invocation, failures: int, failing_since: float, retry_at: float) -> bool:
    retries = invocation.options["retries"]
    if not retries:
        return False
    if invocation.deadline is not None and retry_at > invocation.deadline:
        return False
    if failures <= retries:
        return True
    return invocation.is_under_way and retry_at <= failing_since + invocation.options["resume_timeout"]


def _pause_after(error: A2AError, failures: int) -> float:
    """Return an exponential backoff with jitter, plus what the server has asked for in Retry-After."""
    doublings = min(failures - 1, _MAX_DOUBLINGS)
    pause: float = min(_FIRST_BACKOFF_SECONDS * 2**doublings, _MAX_BACKOFF_SECONDS) * random.uniform(0.5, 1)
    if isinstance(error, HTTPError) and error._retry_after:
        pause += max(error._retry_after, 0)
    return pause
