"""From what a caller passes to a message."""

from collections.abc import Sequence

from .._protocol.content import Message, Part, Role
from .._protocol.conversion import Content, as_parts
from .._protocol.protojson import validated
from .._protocol.skills import set_skill
from .._protocol.stamps import new_id

Sendable = Content | Message

_SPLIT = str, dict, list, tuple  # A list of these has always been several parts here.


def message_of(content: Sequence[Sendable], task_id: str, context_id: str, skill: str | None = None) -> Message:
    if len(content) == 1 and isinstance(content[0], Message):
        message = content[0]
    else:
        message = Message(parts=[part for item in content for part in as_parts(item, split_lists_of=_SPLIT)])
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
    return message
