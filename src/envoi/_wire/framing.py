"""Cutting a stream of bytes into documents. httpx2's reader of server-sent events took a third of a chunk's time."""

import codecs
from typing import NamedTuple


class Named(NamedTuple):
    """An event with a name that the protocol does not use. It may hold a document, or be a ping."""

    data: bytes
    unfinished: bool = False  # the stream ended in it, so it may have been cut off


class Lines:
    """Newline-delimited JSON."""

    def __init__(self) -> None:
        self.pending = bytearray()  # what is not complete yet

    def feed(self, chunk: bytes) -> list[bytes | Named]:
        return [line for line in self._complete(chunk, b"\n") if line.strip()]

    def finish(self) -> list[bytes | Named]:
        return self.feed(b"\n")

    def _complete(self, chunk: bytes, ending: bytes) -> list[bytes]:
        searched = max(0, len(self.pending) - 1)
        self.pending += chunk
        end = self.pending.rfind(ending, searched)
        if end < 0:
            return []
        complete = bytes(self.pending[:end])
        del self.pending[: end + len(ending)]
        return complete.removeprefix(codecs.BOM_UTF8).split(ending)


class ServerSent(Lines):
    _after_return = False

    def feed(self, chunk: bytes) -> list[bytes | Named]:
        if self._after_return or b"\r" in chunk:
            whole = chunk.removeprefix(b"\n") if self._after_return else chunk
            self._after_return = chunk.endswith(b"\r") if chunk else self._after_return
            chunk = whole.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        documents: list[bytes | Named] = []
        for block in self._complete(chunk, b"\n\n"):
            if block.startswith(b"data: {") and b"\n" not in block:
                documents.append(block[6:])
            elif document := _document_in(block):
                documents.append(document)
        if self.pending.startswith(b":") and (end := self.pending.find(b"\n")) > 0:
            del self.pending[: end + 1]  # keep-alives must not add up to the limit on an event's size
        return documents

    def finish(self) -> list[bytes | Named]:
        last = _document_in(bytes(self.pending))
        return [] if last is None else [Named(last.data if isinstance(last, Named) else last, unfinished=True)]


def _document_in(block: bytes) -> bytes | Named | None:
    fields = [line.partition(b":") for line in block.split(b"\n")]
    data = b"\n".join([value for field, _, value in fields if field == b"data"]).strip()
    name = next((value.strip() for field, _, value in reversed(fields) if field == b"event"), b"")
    if data in (b"", b"[DONE]"):
        return None
    return data if name in (b"", b"message", b"error") else Named(data)
