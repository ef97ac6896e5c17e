"""The little of ASGI that the app needs, used directly to keep objects off the path of every request."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any
from urllib.parse import unquote

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
ASGIApp = Callable[[Scope, Receive, Send], Awaitable[None]]
Headers = Iterable[tuple[bytes, bytes]]


def headers_of(scope: Scope) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def below(path: str, prefix: str) -> str | None:
    rest = path[len(prefix) :]
    return rest if path.startswith(prefix) and rest[:1] in ("", "/") else None


def as_sent(tail: str, scope: Scope) -> str:
    """The end of the request's path with its escapes back, since an id may contain a slash."""
    raw = (scope.get("raw_path") or b"").decode("latin-1").rstrip("/")
    if "%" not in raw:
        return tail
    segments, length = [], 0
    for segment in reversed(raw.split("/")):
        if length >= len(tail):
            break
        segments.append("/" + segment)
        length += 1 + len(unquote(segment))
    return "".join(reversed(segments))


def has_cached(headers: dict[str, str], etag: str) -> bool:
    """Whether the request's If-None-Match has this tag."""
    known = {tag.strip().removeprefix("W/") for tag in headers.get("if-none-match", "").split(",")}
    return etag in known or "*" in known


async def until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def respond(send: Send, status: int, media_type: bytes, body: bytes, headers: Headers = ()) -> None:
    described = [(b"content-type", media_type), (b"content-length", b"%d" % len(body)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": described})
    await send({"type": "http.response.body", "body": body})
