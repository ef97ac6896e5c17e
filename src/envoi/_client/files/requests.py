"""What uploads and downloads have in common: one HTTP request that belongs to no binding."""

import asyncio
import contextlib

import httpx2
import msgspec

from ..._protocol.errors import A2AError, HTTPError
from ..connection import Body, http_error
from ..interceptors import Call, explain_refusal
from ..invocation import Invocation, RequestContext, mark_from_client
from ..origins import Origin
from ..session import Session

_MAX_ERROR_BYTES = 16 * 1024


class _Status(msgspec.Struct):
    message: str


class _ErrorBody(msgspec.Struct):
    error: _Status


async def request(
    session: Session,
    invocation: Invocation,
    operation: str | None,
    url: httpx2.URL,
    headers: dict[str, str],
    body: Body | None = None,
    read_timeout: float | None = None,
) -> httpx2.Response:
    """Make a GET, or a POST of `body`. The response must be closed.

    Only a trusted origin is sent credentials. Interceptors see the request as `operation`, if it has one.
    """
    is_trusted = session.trust.covers(Origin.of(str(url)))
    own_headers = dict(invocation.headers) if is_trusted else {}
    if is_trusted and operation is not None:
        call = Call(operation=operation, request=None, headers=own_headers, url=str(url), binding="", version="")
        own_headers = (await session.interceptors.apply(call, invocation, is_trusted=True)).headers
    context = RequestContext(invocation, own_headers | headers, is_trusted)
    with invocation.translating_errors(str(url)):
        async with asyncio.timeout_at(invocation.deadline):
            method = "GET" if body is None else "POST"
            return await session.connection.open(method, url, body, {}, context, read_timeout)


async def read_error_response(response: httpx2.Response, session: Session, invocation: Invocation) -> HTTPError:
    """Return the error for a response that is not the one wanted, and close that."""
    url = str(response.url)
    body = b""
    reported = None
    with invocation.translating_errors(url):
        async with (
            contextlib.aclosing(response),
            asyncio.timeout_at(invocation.deadline),
            contextlib.aclosing(response.aiter_raw()) as chunks,
        ):
            while len(body) < _MAX_ERROR_BYTES and (chunk := await anext(chunks, None)) is not None:
                body += chunk
    with contextlib.suppress(ValueError, RecursionError):
        reported = A2AError(msgspec.json.decode(body, type=_ErrorBody).error.message)
    error = mark_from_client(http_error(response, body, reported))
    if reported is None and not session.trust.covers(Origin.of(url)):
        explain_refusal(error, url)
    return error
