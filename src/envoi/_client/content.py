"""From what a caller passes to a message."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._files.sources import Source, size_of, source_of
from .._protocol.content import Message, Part, Role
from .._protocol.conversion import Content, as_parts
from .._protocol.protojson import validated
from .._protocol.skills import set_skill
from .._protocol.stamps import new_id

Sendable = Content | Message

_SPLIT = str, dict, list, tuple  # A list of these has always been several parts here.
# A larger file is not read before it is known whether it goes inline.
_READ_AT_ONCE_BYTES = 1024 * 1024


class Draft(NamedTuple):
    """A message whose large files have yet to be read or uploaded."""

    message: Message
    unread: dict[int, Source]  # By their places among its parts, which have no bytes so far.


def draft_of(content: Sequence[Sendable], task_id: str, context_id: str, skill: str | None = None) -> Draft:
    """A checked copy of what was passed, with its ids."""
    sources: dict[int, Source] = {}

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
    unread = {at: sources[id(part)] for at, part in enumerate(message.parts) if id(part) in sources} if sources else {}
    message = validated(message, "message")
    if skill is not None:
        if not isinstance(skill, str) or not skill:
            raise ValueError(f"skill must be a skill's id, not {skill!r}")
        set_skill(message, skill)
        message.parts = message.parts or [Part(data={})]
    if not message.parts:
        raise ValueError("There is nothing to send. Pass text, a Part, a Path or a dict.")
    message.message_id = message.message_id or new_id()
    message.role = Role.USER if message.role is Role.UNSPECIFIED else message.role
    message.task_id, message.context_id = task_id or message.task_id, context_id or message.context_id
    return Draft(message, unread)
