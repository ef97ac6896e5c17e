"""Files that travel by reference: their addresses, and the extension for uploads. There is no I/O here.

An Envoi server gives a stored file the address `BASE/files/ID/NAME?expires=TIME&signature=HMAC`. Only the id stays the
same from one answer to the next. Tasks are stored with such addresses in them, so their form is a stored format.
"""

import math
import mimetypes
import os
import re
from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any, NamedTuple

from .cards import AgentCard, AgentExtension
from .protojson import encode

# What a file's bytes may be given as: a path, the bytes themselves, a file that is open for reading, or its chunks.
FileSource = str | os.PathLike[str] | bytes | Iterable[bytes] | AsyncIterable[bytes]
# It is called with the number of bytes so far, and with the total if that is known.
Progress = Callable[[int, int | None], object]

EXTENSION = "urn:envoi:files:v1"
UPLOAD_PATH = "/files:upload"
UNKNOWN_TYPE = "application/octet-stream"
DOWNLOAD_PATH = re.compile(r"/files/(?P<id>[0-9a-f]{56})/[^/]+$")

_PATH_START = b"/files/"
# A JSON string that is nothing but such an address. A text part is left out, since text must never change once it has
# been shown.
_ADDRESS = re.compile(
    rb'"(?<!\\")(?<!"text":")(?P<base>https?://[^"\\]*?)/files/(?P<id>[0-9a-f]{56})/(?P<name>[\w.~%-]+)'
    rb'\?expires=(?P<expires>\d+)&signature=(?P<signature>[0-9a-f]+)"'
)


class FileAddress(NamedTuple):
    """The address of a file that an Envoi server keeps, be it this one or another."""

    url: str
    base: str
    id: str
    name: str  # With its escapes.
    expires: str
    signature: str

    @classmethod
    def of(cls, url: str) -> "FileAddress | None":
        """None for any other URL."""
        match = _ADDRESS.fullmatch(encode(url))
        return None if match is None else _address(match)


class UploadLimits(NamedTuple):
    """What a card says in the extension, in bytes."""

    max_file_bytes: float
    max_request_bytes: float  # A message that would be larger has to have its files uploaded.

    @classmethod
    def on(cls, card: AgentCard) -> "UploadLimits | None":
        """None if the agent takes no uploads."""
        for extension in card.capabilities.extensions:
            if extension.uri == EXTENSION:
                params = extension.params or {}
                return cls(_limit(params.get("maxFileBytes")), _limit(params.get("maxRequestBytes")))
        return None

    def as_extension(self) -> AgentExtension:
        """For a card."""
        return AgentExtension(
            uri=EXTENSION,
            description=f"POST a file's bytes to {UPLOAD_PATH}?name=NAME below an HTTP interface. "
            "The answer is a part that a message may carry.",
            params={"maxFileBytes": int(self.max_file_bytes), "maxRequestBytes": int(self.max_request_bytes)},
        )


def addresses_in(document: bytes) -> list[FileAddress]:
    """Those that are values in this JSON, once for each file."""
    found = map(_address, _ADDRESS.finditer(document)) if _PATH_START in document else ()
    return list({address.id: address for address in found}.values())


def with_addresses(document: bytes, replacement: Callable[[FileAddress], str]) -> bytes:
    """The JSON with another string in place of each address."""
    if _PATH_START not in document:
        return document
    return _ADDRESS.sub(lambda match: encode(replacement(_address(match))), document)


def with_ids_for_addresses(document: bytes) -> bytes:
    """The JSON in a form that is the same whenever and wherever its addresses were signed."""
    return with_addresses(document, lambda address: address.id)


def is_same(one: Any, other: Any) -> bool:
    """Whether two protocol objects, or lists of them, are equal but for the renewal of their addresses."""
    if one == other:
        return True
    if not (one and other):
        return False
    document = encode(one)
    return _PATH_START in document and with_ids_for_addresses(document) == with_ids_for_addresses(encode(other))


def media_type_of(name: str) -> str:
    """A guess from a file's name."""
    guessed, compression = mimetypes.guess_type(name)
    return UNKNOWN_TYPE if compression or not guessed else guessed


def too_large(label: str, size: int | None, limit: float, setting: str = "") -> str:
    """Why the file that `label` names is refused."""
    has = "is larger than" if size is None else f"has {size_in_words(size)}, which is more than"
    return f"{label} {has} the limit of {limit_in_words(limit)}" + (f" ({setting})" if setting else "")


def size_in_words(size: float) -> str:
    """In MB. It is rounded up, and a limit down, so that a file which is too large never seems to fit."""
    return _megabytes(size, math.ceil)


def limit_in_words(limit: float) -> str:
    """In MB."""
    return _megabytes(limit, math.floor)


def inline_limit_in_words(max_request_bytes: float) -> str:
    """How large a file fits into a request as base64."""
    return limit_in_words(max_request_bytes * 3 / 4)


def _megabytes(size: float, rounded: Callable[[float], int]) -> str:
    digits = 1 if size >= 1e6 else 3 if size >= 1e3 else 6
    figure = f"{rounded(size / 10 ** (6 - digits)) / 10**digits:,.{digits}f}"
    return f"{figure.rstrip('0').removesuffix('.')} MB"


def _address(match: re.Match[bytes]) -> FileAddress:
    return FileAddress(match[0][1:-1].decode(), *map(bytes.decode, match.groups()))


def _limit(value: object) -> float:
    return value if isinstance(value, int | float) else math.inf
