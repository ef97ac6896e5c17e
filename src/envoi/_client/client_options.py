"""The settings of a Client and of a RemoteAgent as types."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypedDict, TypeVar

import httpx2

from .._agents.context import Context
from .._auth.keys import Key
from .._server.tls import TLS
from .credentials import Token
from .following import Listener
from .gate import Interceptor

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
    """The keyword arguments of `Client`, which describes them."""

    api_key: str | None
    token: Token | None
    headers: Mapping[str, str] | None
    retries: int


class RemoteOptions(_SharedOptions, total=False):
    """What a `RemoteAgent` takes for its Client. The credentials may be functions of a handler's Context."""

    api_key: str | _FromContext[str] | None
    token: Token | _FromContext[str] | None
    headers: Mapping[str, str] | _FromContext[Mapping[str, str]] | None
