"""The settings of a Client and of a RemoteAgent as types."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import httpx2

from .._agents.context import Context
from .._auth.keys import Key
from .._server.tls import TLS
from .credentials import Token
from .follower import Listener
from .interceptors import Interceptor

T = TypeVar("T")
_FromContext = Callable[[Context], T | Awaitable[T]]


class _SharedOptions(TypedDict, total=False):
    card_path: str | None
    endpoint: str | None
    stream_suffix: str
    version: str | Sequence[str] | None
    binding: str | Sequence[str] | None
    tls: TLS | None
    auth: httpx2.Auth | None
    card_keys: Key | Sequence[Key] | None
    allow_credentials_to: str | Sequence[str]
    http_client: httpx2.AsyncClient | None
    interceptors: Sequence[Interceptor]
    listeners: Sequence[Listener]
    max_reply_bytes: int
    metadata: Mapping[str, Any] | None
    extensions: str | Sequence[str]
    accepted_output_modes: str | Sequence[str]
    timeout: float | None
    connect_timeout: float
    resume_timeout: float
    poll_interval: float | None


class ClientOptions(_SharedOptions, total=False):
    """The keyword arguments of `Client`, for a wrapper of your own. `Client` describes each of them."""

    api_key: str | None
    token: Token | None
    headers: Mapping[str, str] | None
    retries: int


class RemoteOptions(_SharedOptions, total=False):
    """What a `RemoteAgent` takes for its client. `Client` describes the options that are not listed here."""

    api_key: str | _FromContext[str] | None
    """An API key, or a plain or async function of the handler's Context that gives one."""
    token: Token | _FromContext[str] | None
    """What a Client takes as its `token`, or such a function."""
    headers: Mapping[str, str] | _FromContext[Mapping[str, str]] | None
    """Headers for each request, or such a function."""
