"""Which text is an agent's answer, and how the pieces of it go together.

Some frameworks send a model's reasoning, its *thoughts*, as ordinary text with a mark in the metadata. The functions
here leave those out.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from .content import Message, Part, Role


def is_thought(part: Part) -> bool:
    """Whether the part is a model's reasoning. The protocol has no mark for that, so each framework has its own."""
    metadata = part.metadata
    if not metadata:
        return False
    by_adk = metadata.get("adk_thought") is True or metadata.get("thought") is True
    by_pydantic_ai = metadata.get("type") == "thinking"
    return by_adk or by_pydantic_ai


def artifact_text(parts: Sequence[Part]) -> str:
    """Return an artifact's text without thoughts. Its parts may be chunks, so nothing goes between them."""
    if len(parts) == 1 and parts[0].metadata is None:
        return parts[0].text or ""
    return "".join([part.text for part in parts if part.text and not is_thought(part)])


def message_text(message: Message) -> str:
    """Return a message's text without thoughts, one part to a line."""
    # Agno marks the whole message, and not its parts.
    if message.metadata and message.metadata.get("agno_content_category") == "reasoning":
        return ""
    return "\n".join([part.text for part in message.parts if part.text is not None and not is_thought(part)])


def gap_between(before: str, after: str) -> str:
    """Return what keeps two separate texts from running together: a line break, unless either brings white space."""
    if not before or not after:
        return ""
    if before[-1].isspace() or after[0].isspace():
        return ""
    return "\n"


def join_texts(texts: Iterable[str]) -> str:
    """Join separate texts, with a line break wherever two would run together."""
    pieces = []
    previous = ""
    for text in texts:
        if text:
            pieces.append(gap_between(previous, text) + text)
            previous = text
    return "".join(pieces)


def last_turn_messages(history: list[Message]) -> list[Message]:
    """Return the messages that follow the caller's last one, oldest first."""
    messages = []
    for message in reversed(history):
        if message.role is Role.USER:
            break
        messages.append(message)
    messages.reverse()
    return messages


def as_one_message(messages: list[Message]) -> Message | None:
    """Merge messages into one that has their text, without thoughts, and then their other parts.

    Messages in a row that have the same id are chunks of one text. The result is None if no content is left.
    """
    chunks_by_text: list[list[str]] = []
    previous_id = ""
    for message in messages:
        if message.message_id and message.message_id == previous_id:
            chunks_by_text[-1].append(message_text(message))
        else:
            chunks_by_text.append([message_text(message)])
        previous_id = message.message_id
    text = join_texts("".join(chunks) for chunks in chunks_by_text)
    parts = [Part(text=text)] if text else []
    for message in messages:
        parts += [part for part in message.parts if part.text is None]
    if not parts:
        return None
    return replace(messages[-1], parts=parts)
