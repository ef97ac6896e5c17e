"""The text of a turn whose framework may still change it.

A model's tokens are not yet the answer: a guardrail, a validator or a retry may replace them. So they are sent as a
draft. Someone who reads the stream sees the draft and any correction to it. The task keeps only the last version, and
webhooks get nothing before that.
"""

from types import TracebackType
from typing import Self

from .._agents.context import Context
from .._protocol.content import Artifact, Part


class Draft:
    """The artifact with one turn's text. Use it in a `with` block, which withdraws the text if the framework fails.

    Without `stream`, nothing is sent or stored until `finish`.
    """

    def __init__(self, ctx: Context, *, stream: bool) -> None:
        self.artifact_id = f"text-{ctx._turn.number}"
        self._turn = ctx._turn
        self._stream = stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, Exception) and not self._turn.ended and self._sent_text():
            self._send("", append=False)

    async def extend(self, text: str) -> None:
        """Add to the end of the draft."""
        if self._stream and text:
            self._send(text, append=True)
            await self._turn.pace()

    async def revise(self, text: str) -> None:
        """Make the draft read `text`. It is replaced only if what was sent is not how `text` begins."""
        sent = self._sent_text()
        if text.startswith(sent):
            await self.extend(text.removeprefix(sent))
        else:
            self._send(text, append=False)
            await self._turn.pace()

    def finish(self, text: str) -> None:
        """Close the artifact, with the framework's final result in it."""
        sent = self._sent_text()
        if sent and text.startswith(sent):
            self._send(text.removeprefix(sent), append=True, last_chunk=True)
        elif sent or text:
            self._turn.add_artifact(self._artifact(text), append=False, last_chunk=True)

    def _sent_text(self) -> str:
        artifact = self._turn.artifact(self.artifact_id)
        return "" if artifact is None else artifact.text

    def _send(self, text: str, *, append: bool, last_chunk: bool = False) -> None:
        self._turn.add_artifact(self._artifact(text), append=append, last_chunk=last_chunk, draft=True)

    def _artifact(self, text: str) -> Artifact:
        return Artifact(artifact_id=self.artifact_id, parts=[Part(text=text)])
