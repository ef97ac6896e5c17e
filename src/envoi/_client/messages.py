"""Building a message, and the request that sends it, from what a caller passes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._files.sources import Source, size_of, source_of
from .._protocol.content import Message, Part, Role
from .._protocol.conversion import Content, as_parts
from .._protocol.ids_and_times import new_id
from .._protocol.protojson import validated
from .._protocol.requests import SendMessageConfiguration, SendMessageRequest, TaskPushNotificationConfig
from .._protocol.skills import set_skill
from .._settings import as_list
from .._wire.webhook import default_webhook_id
from .invocation import Invocation

Sendable = Content | Message

# A list of these becomes a part for each item, and not one data part.
_SPLIT = str, dict, list, tuple
# A larger file is not read before it is known whether it goes inline.
_READ_AT_ONCE_BYTES = 1024 * 1024


class OutgoingMessage(NamedTuple):
    """A message whose large files have yet to be read or uploaded.

    Attributes:
        message: The parts for those files have no bytes so far.
        unread: The files, by the positions of their parts.
    """

    message: Message
    unread: dict[int, Source]


def build_message(
    content: Sequence[Sendable], task_id: str, context_id: str, skill: str | None = None
) -> OutgoingMessage:
    """Return a checked copy of what the user has passed, as a message with its ids."""
    sources: dict[int, Source] = {}  # They are filed by the identity of their parts.

    def from_path(path: os.PathLike[str]) -> Part:
        if (size_of(Path(path)) or 0) <= _READ_AT_ONCE_BYTES:
            return Part.from_path(path)
        source = source_of(path)
        part = Part(raw=b"", filename=source.name, media_type=source.media_type)
        sources[id(part)] = source
        return part

    if len(content) == 1 and isinstance(content[0], Message):
        message = content[0]
    else:
        parts = [part for item in content for part in as_parts(item, split_lists_of=_SPLIT, from_path=from_path)]
        message = Message(parts=parts)
    unread = {at: sources[id(part)] for at, part in enumerate(message.parts) if id(part) in sources}
    message = validated(message, "message")
    if skill is not None:
        if not isinstance(skill, str) or not skill:
            raise ValueError(f"skill must be a skill's id, not {skill!r}")
        set_skill(message, skill)
        message.parts = message.parts or [Part(data={})]
    if not message.parts:
        raise ValueError("There is nothing to send. Pass text, a Part, a Path or a dict.")
    message.message_id = message.message_id or new_id()
    message.task_id = task_id or message.task_id
    message.context_id = context_id or message.context_id
    if message.role is Role.UNSPECIFIED:
        message.role = Role.USER
    return OutgoingMessage(message, unread)


def send_request(message: Message, invocation: Invocation) -> SendMessageRequest:
    options = invocation.options
    webhook = options.get("webhook")
    configuration = SendMessageConfiguration(
        accepted_output_modes=as_list(options.get("accepted_output_modes")),
        history_length=options.get("history_length"),
        task_push_notification_config=webhook_config(webhook) if webhook else None,
    )
    return SendMessageRequest(message=message, configuration=configuration, metadata=invocation.metadata)


def take_idempotency_key(invocation: Invocation) -> str | None:
    """Return the user's key for a send. If that is a header, it is removed, so that the call's polls do not have it."""
    key = invocation.options.get("idempotency_key")
    if key is None:
        key = invocation.headers.pop("idempotency-key", None)
    if key is not None and not key.strip():
        raise ValueError("idempotency_key must not be empty")
    return key


def webhook_config(webhook: str | TaskPushNotificationConfig) -> TaskPushNotificationConfig:
    """Return a checked copy with an id. Before 1.0, each config without one would replace the last."""
    config = TaskPushNotificationConfig(url=webhook) if isinstance(webhook, str) else validated(webhook, "webhook")
    config.id = config.id or default_webhook_id(config)
    return config
