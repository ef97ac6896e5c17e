"""A Server's settings as types. `Server` documents them and holds their defaults."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from .._auth.keys import Key
from .._files.blobs import ObjectStore
from .guard import Auth
from .tls import TLS


@dataclass(frozen=True, slots=True, kw_only=True)
class RequestLimits:
    """The limits on one request, on every binding."""

    max_body_bytes: int
    max_json_depth: int
    request_timeout: float


class ServerOptions(TypedDict, total=False):
    """The keyword arguments of `Server`, for a wrapper of your own. `Server` describes each of them."""

    auth: Auth | None
    namespace: str | None
    role: Literal["both", "requests", "turns"]
    base_path: str
    rpc_path: str
    public_url: str | None
    grpc_public_url: str | None
    tls: TLS | None
    trusted_proxies: Sequence[str]
    allowed_hosts: Sequence[str]
    cors_origins: Sequence[str]
    signing_key: Key | None
    public_extended_card: bool
    encryption_key: str | Sequence[str] | None
    pass_token: bool
    debug: bool
    versions: str | Sequence[str]
    continue_finished: bool
    keep_alive: float
    max_body_bytes: int
    request_timeout: float
    max_requests_per_minute: float | None
    max_parts: int
    max_open_streams: int
    max_json_depth: int
    max_output_bytes: int
    max_running_turns: int
    max_waiting_turns: int
    max_tasks_in_memory: int
    keep_finished: float | None
    keep_waiting: float | None
    turn_timeout: float | None
    cleanup_timeout: float
    grace_period: float
    lease: float
    dedupe_messages: bool
    allow_webhooks_to: Sequence[str]
    webhook_timeout: float
    webhook_retry_period: float
    max_webhooks_per_task: int
    files: str | os.PathLike[str] | ObjectStore | None
    max_file_bytes: int
    max_unused_upload_bytes: int
    keep_uploads: float
    file_url_lifetime: float
    allow_files_from: Sequence[str] | None
