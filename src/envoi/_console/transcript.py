"""A task as the entries of a chat, in the order in which they were said. There is no I/O here.

The protocol keeps a task's messages apart from its artifacts, and has no order between them. So the history is split
into turns, each of which the agent closes with a question or its reply. An artifact goes before the close of its turn,
which Envoi's own ids tell. Any other goes with the next artifact whose turn is known, or else in the last turn.

Other servers put progress notes into the history too. There an agent's message closes a turn only if the caller's next
message follows it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from .._engine.chat_history import turn_of
from .._protocol.answers import as_one_message, gap_between
from .._protocol.content import Artifact, Message, Part, Role
from .._protocol.questions import is_repeated
from .._protocol.skills import skill_named_in
from .._protocol.tasks import ENDS_TURN, Task, TaskState

_MAX_SEPARATE_TEXTS = 8  # An artifact with more text parts was streamed.


class Entry(NamedTuple):
    """One bubble of a chat. If it `is_chunked`, text parts in a row are one text."""

    kind: Literal["caller", "question", "reply", "note", "artifact", "error"]
    parts: list[Part]
    label: str = ""
    is_chunked: bool = False


class _Turn(NamedTuple):
    """The entries of one turn, but for its output, which goes between these two."""

    before: list[Entry]
    closing: list[Entry]


def entries_of(task: Task, *, is_envoi: bool) -> list[Entry]:
    """All that is to be shown of the task, but for its state and its latest progress note."""
    artifacts = [artifact for artifact in task.artifacts if _has_content(artifact.parts)]
    closing = task.status.message if task.status.state in ENDS_TURN else None
    if closing is not None and (not _has_content(closing.parts) or is_repeated(closing)):
        closing = None
    history = _without(closing, task.history)
    if closing is None and task.status.state is TaskState.COMPLETED and not artifacts:
        history, closing = _with_notes_as_reply(history, is_envoi)
    turns = _turns_in(history, is_envoi, max((turn_of(each) or 0 for each in artifacts), default=0))
    if closing is not None:
        turns[-1].closing.append(_closing_entry(closing, task.status.state))
    is_last_turn_empty = not turns[-1].before and not turns[-1].closing
    if is_last_turn_empty and task.status.state in ENDS_TURN and len(turns) > 1:
        turns.pop()
    output = _by_turn(artifacts, len(turns), is_envoi)
    entries = []
    for number, turn in enumerate(turns, 1):
        entries += [*turn.before, *output[number], *turn.closing]
    return entries


def has_answer(task: Task) -> bool:
    """Whether it has anything from the agent."""
    return any(entry.kind != "caller" for entry in entries_of(task, is_envoi=False))


def _has_content(parts: Sequence[Part]) -> bool:
    """Whether the parts have more than empty text.

    An agent takes output back by emptying its artifact, since the protocol cannot withdraw one.
    """
    return any(part.text != "" for part in parts)


def _without(closing: Message | None, history: list[Message]) -> list[Message]:
    """The history without the status's message, which some servers put there too."""
    if closing is not None and history and history[-1].role is not Role.USER and history[-1].text == closing.text:
        return history[:-1]
    return history


def _with_notes_as_reply(history: list[Message], is_envoi: bool) -> tuple[list[Message], Message | None]:
    """The history less the agent's last notes, and those as one reply.

    Some servers answer only along the way, and complete the task with nothing more.
    """
    if is_envoi:
        return history, None
    start = max((at + 1 for at, each in enumerate(history) if each.role is Role.USER), default=0)
    return history[:start], as_one_message(history[start:])


def _turns_in(history: list[Message], is_envoi: bool, known_turns: int) -> list[_Turn]:
    """Split the history into turns. The last one has no closing yet, and may be empty."""
    # A turn may end without a question, and then only the ids of the output show that there was another.
    unmarked = known_turns - 1 - sum(each.role is not Role.USER for each in history)
    turns = [_Turn([], [])]
    for message, following in pairwise([*history, None]):
        assert message is not None
        is_answered = following is not None and following.role is Role.USER
        if message.role is Role.USER:
            turns[-1].before.append(Entry("caller", message.parts, str(skill_named_in(message) or "")))
            if is_answered and unmarked > 0:
                unmarked -= 1
                turns.append(_Turn([], []))
        elif is_envoi or is_answered:
            turns[-1].closing.append(Entry("question", message.parts))
            turns.append(_Turn([], []))
        else:
            turns[-1].before.append(Entry("note", message.parts))
    return turns


def _closing_entry(message: Message, state: TaskState) -> Entry:
    if state.is_interrupted:
        return Entry("question", message.parts)
    if state in (TaskState.FAILED, TaskState.REJECTED):
        details = [Part(data=message.metadata)] if message.metadata else []
        return Entry("error", [*message.parts, *details])
    return Entry("reply", message.parts)


def _by_turn(artifacts: list[Artifact], last_turn: int, is_envoi: bool) -> dict[int, list[Entry]]:
    entries: dict[int, list[Entry]] = defaultdict(list)
    turn = last_turn
    for artifact in reversed(artifacts):
        turn = min(turn_of(artifact) or turn, last_turn)
        entries[turn].append(Entry("artifact", artifact.parts, artifact.name, _is_chunked(artifact, is_envoi)))
    for found in entries.values():
        found.reverse()
    return entries


def _is_chunked(artifact: Artifact, is_envoi: bool) -> bool:
    """Whether the artifact's text parts are chunks of one text.

    Envoi joins the chunks of a text itself, unless they have metadata. Other servers keep each as a part. Nothing in
    their tasks tells chunks from separate texts, so that goes by how the parts meet.
    """
    if len(artifact.parts) == 1:
        return False
    texts = [part for part in artifact.parts if part.text]
    if (is_envoi or turn_of(artifact) is not None) and not any(part.metadata for part in texts):
        return False
    return len(texts) > _MAX_SEPARATE_TEXTS or any(_joints_in(texts))


def _joints_in(texts: list[Part]) -> Iterator[bool]:
    """For each text but the last, whether the next one reads as its continuation."""
    for before, after in pairwise(part.text or "" for part in texts):
        yield not gap_between(before, after) or after[0] in ".,;:!?"
