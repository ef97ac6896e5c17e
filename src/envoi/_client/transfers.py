"""What uploads and downloads have in common: one HTTP request that belongs to no binding."""

import asyncio
import contextlib

import httpx2
import msgspec

from .._protocol.errors import A2AError, HTTPError
from .attempt import Attempt, Envelope
from .connection import Body, http_error
from .gate import Call, explain_refusal
from .origins import Origin
from .routing import Means

_REFUSAL_BYTES = 16 * 1024


class _Status(msgspec.Struct):
    message: str


class _Refusal(msgspec.Struct):
    error: _Status


async def request(
    means: Means,
    attempt: Attempt,
    operation: str | None,
    url: httpx2.URL,
    headers: dict[str, str],
    body: Body | None = None,
    longest_silence: float | None = None,
) -> httpx2.Response:
    """A GET, or a POST of `body`, whose response must be closed. Only a trusted origin is sent credentials.

    Interceptors see it as `operation`, if it has one.
    """
    is_trusted = means.trust.covers(Origin.of(str(url)))
    own = dict(attempt.headers) if is_trusted else {}
    if is_trusted and operation is not None:
        call = Call(operation=operation, request=None, headers=own, url=str(url), binding="", version="")
        own = (await means.gate.let_out(call, attempt, trusted=True)).headers
    envelope = Envelope(attempt, own | headers, is_trusted)
    with attempt.translating(str(url)):
        async with asyncio.timeout_at(attempt.deadline):
            verb = "GET" if body is None else "POST"
            return await means.connection.open(verb, url, body, {}, envelope, longest_silence)


async def refusal_in(response: httpx2.Response, means: Means, attempt: Attempt) -> HTTPError:
    """The error for a response that is not the one wanted, which is closed."""
    body, told, url = b"", None, str(response.url)
    with attempt.translating(url):
        async with (
            contextlib.aclosing(response),
            asyncio.timeout_at(attempt.deadline),
            contextlib.aclosing(response.aiter_raw()) as chunks,
        ):
            while len(body) < _REFUSAL_BYTES and (chunk := await anext(chunks, None)) is not None:
                body += chunk
    with contextlib.suppress(ValueError, RecursionError):
        told = A2AError(msgspec.json.decode(body, type=_Refusal).error.message)
    error = http_error(response, body, told)
    error._from_client = True
    if told is None and not means.trust.covers(Origin.of(url)):
        explain_refusal(error, url)
    return error
