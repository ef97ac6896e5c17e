"""Cutting a streamed response into JSON documents.

The specification says that a stream is server-sent events, but real servers also send JSON lines or one array, and
often under the wrong Content-Type. `decoder_for` looks at the first bytes and picks one of three decoders. Each is fed
chunks as they arrive, and returns the documents that are complete.

httpx2 has a reader for server-sent events. It is not used, because it took a third of the time that a chunk costs.
"""

import codecs
import contextlib
import re
from abc import ABC, abstractmethod
from typing import NamedTuple

import msgspec

from .._protocol import protojson
from .._protocol.errors import A2AError

_SSE_FIELD = re.compile(rb"(data|event|id|retry|):")
_LONGEST_FIELD = len(b"retry:")
# This matches the start of an event, up to the end of a data line that looks like a whole JSON object.
_UP_TO_AN_OBJECT = re.compile(rb"\n*((?:(?:event|id|retry|):.*\n)*data: ?\{.*\}\n)")
_PROTOCOL_EVENT_NAMES = (b"", b"message", b"error")


class Doubtful(NamedTuple):
    """The data of an event that may or may not be a document, so that failing to read it is not an invalid answer.

    Attributes:
        data: The event's data. If the event has a name that the protocol does not use, this may be a ping.
        is_unfinished: The stream ended within the event, so it may have been cut off.
    """

    data: bytes
    is_unfinished: bool = False


Document = bytes | Doubtful


def data_of(document: Document) -> bytes:
    """Return a document's bytes, whether it is doubtful or not."""
    return document.data if isinstance(document, Doubtful) else document


class Decoder(ABC):
    """Splits one response into documents. `buffer` holds the bytes that are not yet part of a complete one."""

    def __init__(self) -> None:
        self.buffer = bytearray()

    @abstractmethod
    def feed(self, chunk: bytes) -> list[Document]:
        """Take the next bytes, and return the documents that they complete."""

    @abstractmethod
    def finish(self) -> list[Document]:
        """Return what is left when the response has ended."""

    def _split(self, chunk: bytes, separator: bytes) -> list[bytes]:
        """Add a chunk to the buffer, and take out each piece that a separator has ended."""
        # A separator may begin in the last byte of the chunk before. All earlier bytes have been searched.
        start = max(0, len(self.buffer) - 1)
        self.buffer += chunk
        end = self.buffer.rfind(separator, start)
        if end < 0:
            return []
        complete = bytes(self.buffer[:end])
        del self.buffer[: end + len(separator)]
        return complete.removeprefix(codecs.BOM_UTF8).split(separator)


class JsonLinesDecoder(Decoder):
    """For one document to a line."""

    def feed(self, chunk: bytes) -> list[Document]:
        return [line for line in self._split(chunk, b"\n") if line.strip()]

    def finish(self) -> list[Document]:
        return self.feed(b"\n")


class SseDecoder(Decoder):
    """For server-sent events."""

    _ended_in_return = False  # The last chunk ended in a carriage return, whose line feed may be in the next.

    def feed(self, chunk: bytes) -> list[Document]:
        if self._ended_in_return or b"\r" in chunk:
            chunk = self._normalize_newlines(chunk)
        documents: list[Document] = []
        for event in self._split(chunk, b"\n\n"):
            if event.startswith(b"data: {") and b"\n" not in event:  # Nearly every event is one such line.
                documents.append(event.removeprefix(b"data: "))
            else:
                documents += _documents_in(event)
        if self.buffer and b"\n" in chunk:
            documents += _take_unseparated_events(self.buffer)
        # A comment is dropped at once, or keep-alives would add up to the limit on an event's size.
        if self.buffer.startswith(b":") and (end := self.buffer.find(b"\n")) > 0:
            del self.buffer[: end + 1]
        return documents

    def finish(self) -> list[Document]:
        last = _parse_event(bytes(self.buffer))
        if last is None:
            return []
        return [Doubtful(data_of(last), is_unfinished=True)]

    def _normalize_newlines(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        rest = chunk.removeprefix(b"\n") if self._ended_in_return else chunk
        self._ended_in_return = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


class BufferedDecoder(Decoder):
    """For a response that must be read to its end first: one result, an array of them, or several in a row."""

    def feed(self, chunk: bytes) -> list[Document]:
        self.buffer += chunk
        return []

    def finish(self) -> list[Document]:
        body = bytes(self.buffer)
        with contextlib.suppress(msgspec.DecodeError, A2AError):
            body = protojson.screen_json(body)
            if body.lstrip().startswith(b"["):
                results = msgspec.json.decode(body, type=list[msgspec.Raw])
            else:
                results = msgspec.json.Decoder(msgspec.Raw).decode_lines(body)
            return [bytes(result) for result in results]
        return [body]  # The codec will say what is wrong with it.


def decoder_for(media_type: str, start: bytes) -> Decoder | None:
    """Pick the decoder for a response that begins with `start`, or return None if more must arrive to tell.

    Servers mislabel their streams, so the bytes count for more than the media type.
    """
    start = start.removeprefix(codecs.BOM_UTF8).lstrip()
    if len(start) < _LONGEST_FIELD:
        return None
    claims_sse = "event-stream" in media_type
    if _SSE_FIELD.match(start) or (claims_sse and not start.startswith((b"{", b"["))):
        return SseDecoder()
    if "ndjson" in media_type or "jsonl" in media_type:
        return JsonLinesDecoder()
    # An object whose first key follows its brace directly is not pretty-printed, so it is all on one line.
    if claims_sse and start.startswith(b'{"'):
        return JsonLinesDecoder()
    return BufferedDecoder()


def _documents_in(lines: bytes) -> list[Document]:
    """Return the documents in the lines between two empty lines."""
    rest = bytearray(lines + b"\n")
    documents = _take_unseparated_events(rest)
    if last := _parse_event(bytes(rest)):
        documents.append(last)
    return documents


def _take_unseparated_events(buffer: bytearray) -> list[Document]:
    """Remove each event at the start of the buffer whose data line is a whole JSON object, and return their documents.

    Some servers leave out the empty line between events. No valid event goes on after a whole object, so that ends one.
    """
    documents: list[Document] = []
    while match := _UP_TO_AN_OBJECT.match(buffer):
        document = _parse_event(bytes(match[1]))
        if document is None or not _is_json(data_of(document)):
            break
        documents.append(document)
        del buffer[: match.end()]
    return documents


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _parse_event(event: bytes) -> Document | None:
    """Return the data of one server-sent event, or None if it has none."""
    name = b""
    data_lines = []
    for line in event.split(b"\n"):
        field, _, value = line.partition(b":")
        if field == b"data":
            data_lines.append(value)
        elif field == b"event":
            name = value.strip()
    data = b"\n".join(data_lines).strip()
    # A server that gives its library lines which are framed already sends the field's name twice.
    data = data.removeprefix(b"data:").lstrip()
    if data in (b"", b"[DONE]"):
        return None
    return data if name in _PROTOCOL_EVENT_NAMES else Doubtful(data)
