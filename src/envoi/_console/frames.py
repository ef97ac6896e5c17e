"""What the page is sent of a task. There is no I/O here.

A *frame* has the task's state, and the entries that differ from the frame before it. An entry is a list of *blocks*,
such as a piece of text or a file, and the frame says how many of its first blocks the page is to keep. The first frame
of a call has everything, so the page never builds on what an earlier call has left.
"""

import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

from .._protocol.answers import is_thought
from .._protocol.content import Part
from .._protocol.files import FileAddress, with_addresses
from .._protocol.protojson import encode
from .._protocol.questions import schema_in
from .._protocol.tasks import ENDS_TURN, Task, state_label
from . import forms
from .markdown import Renderer, plain_pieces
from .transcript import Entry, entries_of

Block = dict[str, Any]

_MARKDOWN_TYPES = "", "text/markdown"
_SUMMARY_CHARACTERS = 80
_LINK_SECONDS = 300  # A task counts as changed so often if it has links to stored files, since those expire.


class Frames:
    """The frames of one task in one call."""

    def __init__(self, *, is_envoi: bool) -> None:
        self._is_envoi = is_envoi
        self._drawn: list[_Drawn] = []

    def next(self, task: Task) -> dict[str, Any]:
        """The next frame. It may take long, so call it in a thread, with a task that nothing changes meanwhile."""
        entries = entries_of(task, is_envoi=self._is_envoi)
        del self._drawn[len(entries) :]
        self._drawn += [_Drawn() for _ in entries[len(self._drawn) :]]
        changes = [
            {"at": at, **drawn.change_to(entry)}
            for at, (drawn, entry) in enumerate(zip(self._drawn, entries, strict=True))
            if drawn.entry != entry
        ]
        status = task.status
        schema = schema_in(status.message) if status.state.is_interrupted else None
        return {
            "id": task.id,
            "contextId": task.context_id,
            "state": state_label(status.state),
            "updated": status.timestamp,
            "note": status.message.text if status.message and status.state not in ENDS_TURN else "",
            "prompt": prompt_of(task),
            "form": forms.for_question(schema or {}),
            "count": len(entries),
            "changes": changes,
        }


def prompt_of(task: Task) -> str:
    """What a message to the task would be taken for: an answer to this very question, or one for its inbox."""
    status = task.status
    if status.state not in ENDS_TURN:
        return "running"
    message = status.message
    return _digest(encode([status.state, message.text if message else "", len(task.history)]))


def version_of(task: Task) -> str:
    """A digest of the task that differs whenever the page has something new to show."""

    def lasting(address: FileAddress) -> str:
        return f"{address.id} {int(address.expires) // _LINK_SECONDS}"

    return _digest(with_addresses(encode(task), lasting))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class _Drawn:
    """What the page has at one place of the transcript."""

    def __init__(self) -> None:
        self.entry: Entry | None = None
        self._blocks: list[Block] = []
        self._renderers: dict[int, Renderer] = {}  # The key is the place of the text in the entry.

    def change_to(self, entry: Entry) -> dict[str, Any]:
        """Take a new entry, and return the change that the page needs in order to show it."""
        blocks = list(self._blocks_of(entry))
        same = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(self._blocks, blocks, strict=False))
        keep = sum(1 for _ in same)
        self.entry = entry
        self._blocks = blocks
        start = next((part.text[:_SUMMARY_CHARACTERS] for part in entry.parts if part.text), "")
        summary = start.strip().partition("\n")[0]
        return {"kind": entry.kind, "label": entry.label, "summary": summary, "keep": keep, "blocks": blocks[keep:]}

    def _blocks_of(self, entry: Entry) -> Iterator[Block]:
        for at, part in enumerate(_with_chunks_joined(entry.parts) if entry.is_chunked else entry.parts):
            if part.text is None:
                yield _attachment(part)
            elif is_thought(part):
                yield from ({"thought": piece} for piece in plain_pieces(part.text))
            elif entry.kind in ("caller", "error") or part.media_type.partition(";")[0] not in _MARKDOWN_TYPES:
                yield from ({"text": piece} for piece in plain_pieces(part.text))
            elif part.text:
                renderer = self._renderers.setdefault(at, Renderer())
                yield from ({"html": piece} for piece in renderer.pieces_of(part.text))


def _with_chunks_joined(parts: list[Part]) -> Iterator[Part]:
    for (is_text, _), run in itertools.groupby(parts, lambda part: (part.text is not None, is_thought(part))):
        if is_text:
            first, *others = run
            text = "".join(part.text or "" for part in (first, *others))
            yield Part(text=text, metadata=first.metadata, media_type=first.media_type)
        else:
            yield from run


def _attachment(part: Part) -> Block:
    if part.kind == "data":
        # It goes as text, since a browser's parser would round large numbers and reorder keys that look like numbers.
        return {"json": encode(part.data).decode()}
    content: Block = {"raw": part.raw} if part.url is None else {"url": part.url}
    return content | {"name": part.filename, "saveAs": part._safe_name(), "mediaType": part.media_type}
