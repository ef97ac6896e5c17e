"""From what a caller passes to a message."""

import os
from collections.abc import Sequence
from typing import Any

from .._protocol.content import Message, Part, Role
from .._protocol.protojson import validated
from .._protocol.stamps import new_id

Sendable = str | Part | Message | os.PathLike[str] | dict[str, Any] | Sequence[str | Part]


def message_of(content: Sequence[Sendable], task_id: str, context_id: str) -> Message:
    if len(content) == 1 and isinstance(content[0], Message):
        message = content[0]
    else:
        message = Message(parts=[part for item in content for part in _parts(item)])
    message = validated(message, "message")
    if not message.parts:
        raise ValueError("There is nothing to send. Pass text, a Part, a Path or a dict.")
    message.message_id = message.message_id or new_id()
    message.role = Role.USER if message.role is Role.UNSPECIFIED else message.role
    message.task_id, message.context_id = task_id or message.task_id, context_id or message.context_id
    return message


def _parts(item: Sendable) -> list[Part]:
    if isinstance(item, str):
        return [Part(text=item)]
    if isinstance(item, Part):
        return [item]
    if isinstance(item, os.PathLike):
        return [Part.from_path(item)]
    if isinstance(item, dict):
        return [Part(data=item)]
    if isinstance(item, list | tuple):
        return [part for each in item for part in _parts(each)]
    raise TypeError(
        f"Cannot send an object of type {type(item).__name__}. Pass text, Parts, Paths and dicts, or one Message. "
        "For other JSON use Part(data=...), for bytes Part(raw=...)."
    )
