"""When a request is sent again."""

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
from .attempt import Attempt

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_LONGEST_RETRY_AFTER = 60.0
_REFUSED = frozenset({408, 429, 503})  # the agent did nothing
_LOST_ON_THE_WAY = frozenset({502, 504})


async def retrying(once: Callable[[], Awaitable[T]], attempt: Attempt, *, is_send: bool) -> T:
    """Up to `retries` times or, once a task is under way, for as long as `resume_timeout`."""
    loop, failures, since = asyncio.get_running_loop(), 0, None
    while True:
        try:
            return await once()
        except A2AError as error:
            if not is_passing(error) or (is_send and not (_is_unsent(error) or attempt.repeatable)):
                raise
            if is_send and task_named_by(error):
                raise  # the message was accepted, and its task can be followed
            if is_send and not was_not_taken(error):
                attempt.under_way = True
            failures, since = failures + 1, since or loop.time()
            pause = _pause(error, failures)
            patience = since + attempt.options["resume_timeout"] if attempt.under_way else since
            retries = attempt.options["retries"]
            if not retries or (failures > retries and loop.time() + pause > patience):
                raise
            if pause > _LONGEST_RETRY_AFTER or loop.time() + pause > (attempt.deadline or float("inf")):
                raise
        attempt.retried = True
        await asyncio.sleep(pause)


def is_passing(error: A2AError) -> bool:
    """Whether the same request may well work a little later."""
    if isinstance(error, HTTPError):
        return error.status_code in _REFUSED or error.status_code in _LOST_ON_THE_WAY
    if isinstance(error, RequestTimeoutError):
        return error._unsent
    if isinstance(error, TransportError):
        return not isinstance(error, InvalidResponseError)
    return bool(task_named_by(error))


def was_not_taken(error: A2AError) -> bool:
    """Whether the agent has not got the request, or has turned it away for the time being."""
    return _is_unsent(error) or _status(error) in _REFUSED


def _is_unsent(error: A2AError) -> bool:
    return isinstance(error, TransportError) and error._unsent


def _status(error: A2AError) -> int:
    return error.status_code if isinstance(error, HTTPError) else 0


def _pause(error: A2AError, failures: int) -> float:
    backoff: float = min(_FIRST_PAUSE * 2 ** min(failures - 1, 10), _LONGEST_PAUSE) * random.uniform(0.5, 1)
    asked = error._retry_after if isinstance(error, HTTPError) else None
    return max(asked or 0, 0) + backoff
