"""A push notification: its headers, its body in the older versions, and how its receiver reads it."""

import hashlib
import hmac
from collections.abc import Mapping
from typing import Any

from .._protocol import protojson
from .._protocol.errors import A2AError, HTTPError
from .._protocol.protojson import encode
from .._protocol.requests import TaskPushNotificationConfig
from .._protocol.tasks import Event, StreamResponse
from . import lenient
from .legacy import writers
from .legacy.jsonrpc_03 import JsonRpc03
from .operations import STREAM
from .versions import V01

TOKEN_HEADER = "x-a2a-notification-token"
SEQUENCE_HEADER = "envoi-sequence"


def default_webhook_id(config: TaskPushNotificationConfig) -> str:
    """Derive an id from the URL and the token, so that a webhook which comes with every message is notified once."""
    return hashlib.sha256(encode((config.url, config.token))).hexdigest()[:16]


def legacy_notification(version: str, task: bytes, config_id: str) -> bytes:
    """Return the body of a notification before 1.0, which is the whole task.

    In 0.1, a config's id is the id by which its caller knows the task.
    """
    parsed = protojson.parse(task)
    if version == V01:
        return encode(writers.JSONRPC_01.task(parsed) | {"id": config_id, "taskId": config_id})
    return encode(writers.JSONRPC_03.task(parsed))


def read_webhook(headers: Mapping[str, str], body: bytes | str, *, token: str) -> Event:
    """Check that a push notification carries the expected token, and return its event.

    Args:
        headers: The headers of the POST that you received.
        body: Its body.
        token: The secret that you put into the webhook's config, as its `token` or as its credentials.

    Returns:
        A status update or an artifact update. Agents before A2A 1.0 post a whole `Task`.

    Raises:
        HTTPError: Its `status_code` is the one to answer with: 401 for a wrong token, and 400 for a wrong body.
    """
    if not token:
        raise ValueError("token must not be empty, or anyone could post to this webhook")
    if not _carries_token(headers, token):
        raise HTTPError("The notification does not carry the expected token", status_code=401)
    if isinstance(body, str):
        body = body.encode()
    try:
        event = _read_notification(protojson.parse(protojson.screen_json(body))).event
    except A2AError as error:
        raise HTTPError(f"The notification cannot be read: {error.message}", status_code=400) from None
    if event is None:
        raise HTTPError("The notification holds no event of a known kind", status_code=400)
    return event


def _carries_token(headers: Mapping[str, str], token: str) -> bool:
    lowercase = {name.lower(): value for name, value in headers.items()}
    _, _, credentials = lowercase.get("authorization", "").partition(" ")
    candidates = lowercase.get(TOKEN_HEADER, ""), credentials
    return any(hmac.compare_digest(candidate.encode(errors="replace"), token.encode()) for candidate in candidates)


def _read_notification(notification: Any) -> StreamResponse:
    # Only 1.0 puts a wrapper around the event.
    is_legacy = isinstance(notification, dict) and ("kind" in notification or "status" in notification)
    response: StreamResponse = (
        JsonRpc03(STREAM).read_result(notification) if is_legacy else lenient.read_result(STREAM, notification)
    )
    return response
