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
# A callback for a transfer. It gets the number of bytes so far, and with the total if that is known.
Progress = Callable[[int, int | None], object]

EXTENSION = "urn:envoi:files:v1"
UPLOAD_PATH = "/files:upload"
UNKNOWN_TYPE = "application/octet-stream"
DOWNLOAD_PATH = re.compile(r"/files/(?P<id>[0-9a-f]{56})/[^/]+$")

_KILOBYTE = 1_000
_MEGABYTE = 1_000_000

# Searching for these bytes is a quick way to rule out a document before the pattern below is tried.
_PATH_START = b"/files/"
# A JSON string that is nothing but such an address. A text part is left out, since text must never change once it has
# been shown.
_ADDRESS = re.compile(
    rb'"(?<!\\")(?<!"text":")(?P<base>https?://[^"\\]*?)/files/(?P<id>[0-9a-f]{56})/(?P<name>[\w.~%-]+)'
    rb'\?expires=(?P<expires>\d+)&signature=(?P<signature>[0-9a-f]+)"'
)


class FileAddress(NamedTuple):
    """The address of a file that an Envoi server keeps, be it this one or another.

    Attributes:
        url: The whole address, of which the other fields are pieces.
        name: The file's name, still percent-encoded.
    """

    url: str
    base: str
    id: str
    name: str
    expires: str
    signature: str

    @classmethod
    def of(cls, url: str) -> "FileAddress | None":
        """Parse the URL, or return None if it is not such an address."""
        match = _ADDRESS.fullmatch(encode(url))
        return None if match is None else _parse_address(match)


class UploadLimits(NamedTuple):
    """The limits that a card states in the extension. One that it leaves out is infinite.

    Attributes:
        max_file_bytes: The largest file that can be uploaded.
        max_request_bytes: The largest request. A message that would be larger has to have its files uploaded.
    """

    max_file_bytes: float
    max_request_bytes: float

    @classmethod
    def on(cls, card: AgentCard) -> "UploadLimits | None":
        """Read the limits from a card, or return None if the agent takes no uploads."""
        for extension in card.capabilities.extensions:
            if extension.uri == EXTENSION:
                params = extension.params or {}
                return cls(_parse_limit(params.get("maxFileBytes")), _parse_limit(params.get("maxRequestBytes")))
        return None

    def as_extension(self) -> AgentExtension:
        """Return the extension by which a card offers uploads within these limits."""
        return AgentExtension(
            uri=EXTENSION,
            description=f"POST a file's bytes to {UPLOAD_PATH}?name=NAME below an HTTP interface. "
            "The answer is a part that a message may carry.",
            params={"maxFileBytes": int(self.max_file_bytes), "maxRequestBytes": int(self.max_request_bytes)},
        )


def addresses_in(document: bytes) -> list[FileAddress]:
    """Return the addresses that are values in this JSON, one for each file."""
    if _PATH_START not in document:
        return []
    addresses = map(_parse_address, _ADDRESS.finditer(document))
    by_id = {address.id: address for address in addresses}
    return list(by_id.values())


def with_addresses(document: bytes, replacement: Callable[[FileAddress], str]) -> bytes:
    """Return the JSON with each address replaced by the string that `replacement` gives for it."""
    if _PATH_START not in document:
        return document
    return _ADDRESS.sub(lambda match: encode(replacement(_parse_address(match))), document)


def with_ids_for_addresses(document: bytes) -> bytes:
    """Return the JSON in a form that is the same whenever and wherever its addresses were signed."""
    return with_addresses(document, lambda address: address.id)


def equal_but_for_addresses(one: Any, other: Any) -> bool:
    """Whether two protocol objects, or lists of them, are equal but for the renewal of their addresses."""
    if one == other:
        return True
    if not one or not other:
        return False
    document = encode(one)
    if _PATH_START not in document:
        return False
    return with_ids_for_addresses(document) == with_ids_for_addresses(encode(other))


def media_type_of(name: str) -> str:
    """Guess a file's media type from its name."""
    guessed, compression = mimetypes.guess_type(name)
    if compression or not guessed:  # For "a.csv.gz" the guess is the type of what is inside.
        return UNKNOWN_TYPE
    return guessed


def too_large_message(label: str, size: int | None, limit: float, setting: str = "") -> str:
    """Return the message that refuses the file called `label`. `setting` is the option that sets the limit."""
    if size is None:
        message = f"{label} is larger than the limit of {limit_in_words(limit)}"
    else:
        message = f"{label} has {size_in_words(size)}, which is more than the limit of {limit_in_words(limit)}"
    return f"{message} ({setting})" if setting else message


def size_in_words(size: float) -> str:
    """Format a size in MB, rounded up so that a file which is too large never seems to fit."""
    return _format_megabytes(size, math.ceil)


def limit_in_words(limit: float) -> str:
    """Format a limit in MB, rounded down so that a file which is too large never seems to fit."""
    return _format_megabytes(limit, math.floor)


def inline_limit_in_words(max_request_bytes: float) -> str:
    """Format the size of the largest file that fits into a request. Base64 takes 4 characters for 3 bytes."""
    return limit_in_words(max_request_bytes * 3 / 4)


def _format_megabytes(size: float, rounding: Callable[[float], int]) -> str:
    """Format a number of bytes in MB, with enough decimals that a small one does not show as 0."""
    if size >= _MEGABYTE:
        decimals = 1
    elif size >= _KILOBYTE:
        decimals = 3
    else:
        decimals = 6
    bytes_per_last_digit = _MEGABYTE // 10**decimals
    megabytes = rounding(size / bytes_per_last_digit) / 10**decimals
    figure = f"{megabytes:,.{decimals}f}".rstrip("0").removesuffix(".")
    return f"{figure} MB"


def _parse_address(match: re.Match[bytes]) -> FileAddress:
    url = match.group().strip(b'"').decode()
    pieces = map(bytes.decode, match.groups())  # The pattern's groups are in the order of the fields.
    return FileAddress(url, *pieces)


def _parse_limit(value: object) -> float:
    return value if isinstance(value, int | float) else math.inf
