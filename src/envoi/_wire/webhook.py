"""A push notification: its body in the older versions, and how its receiver reads it."""

import hashlib
import hmac
from collections.abc import Mapping
from typing import Any

from .._protocol import protojson
from .._protocol.errors import A2AError, HTTPError
from .._protocol.protojson import encode
from .._protocol.requests import TaskPushNotificationConfig
from .._protocol.tasks import Event, StreamResponse
from . import mending
from .older import writing
from .older.rpc03 import Rpc03
from .operations import STREAM
from .versions import V01

TOKEN_HEADER = "x-a2a-notification-token"
SEQUENCE_HEADER = "envoi-sequence"


def derived_id(config: TaskPushNotificationConfig) -> str:
    """For a config with no id: the same webhook, sent with every message, is still notified only once."""
    return hashlib.sha256(encode((config.url, config.token))).hexdigest()[:16]


def older_notification(version: str, task: bytes, config_id: str) -> bytes:
    """Before 1.0 a notification is a whole task. A 0.1 config's id is the task's, as its caller knows it."""
    if version == V01:
        return encode(writing.FIRST.task(protojson.parse(task)) | {"id": config_id, "taskId": config_id})
    return encode(writing.TAGGED.task(protojson.parse(task)))


def read_webhook(headers: Mapping[str, str], body: bytes | str, *, token: str) -> Event:
    """Check that a push notification carries `token`, as its config's token or credentials, and return its event.

    Raises HTTPError with the `status_code` to answer with: 401 for a wrong token, 400 for a wrong body.
    """
    if not token:
        raise ValueError("token must not be empty, or anyone could post to this webhook")
    given = {name.lower(): value for name, value in headers.items()}
    candidates = given.get(TOKEN_HEADER, ""), given.get("authorization", "").partition(" ")[2]
    if not any(hmac.compare_digest(each.encode(errors="replace"), token.encode()) for each in candidates):
        raise HTTPError("The notification does not carry the expected token", status_code=401)
    try:
        event = _read(protojson.parse(protojson.screened(body.encode() if isinstance(body, str) else body))).event
    except A2AError as error:
        raise HTTPError(f"The notification cannot be read: {error.message}", status_code=400) from None
    if event is None:
        raise HTTPError("The notification holds no event of a known kind", status_code=400)
    return event


def _read(notification: Any) -> StreamResponse:
    is_bare = isinstance(notification, dict) and ("kind" in notification or "status" in notification)
    response: StreamResponse = (
        Rpc03(STREAM).read_result(notification) if is_bare else mending.read_result(STREAM, notification)
    )
    return response
