"""What agents and callers say to each other: parts, messages and artifacts."""

import itertools
import mimetypes
import os
import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path, PureWindowsPath
from typing import Any, Literal, Self

from msgspec import UNSET

from .files import media_type_of
from .protojson import Model

_UNSAFE_IN_NAME = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"|?*]')


class Role(StrEnum):
    """Who sent a message. Members stand in the order of their protobuf numbers."""

    UNSPECIFIED = "ROLE_UNSPECIFIED"
    USER = "ROLE_USER"
    AGENT = "ROLE_AGENT"


class Part(Model, kw_only=True):
    """One piece of content: exactly one of `text`, `raw` (a file's bytes), `url` (a file's address), `data`.

    The other three are None. `Part(data=None)` is the JSON value null, so ask `kind` which one a part holds.
    """

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = UNSET
    metadata: dict[str, Any] | None = None
    filename: str = ""
    media_type: str = ""

    def __post_init__(self) -> None:
        if (self.text is None) + (self.raw is None) + (self.url is None) + (_stored_data(self) is UNSET) != 3:
            raise ValueError("a part holds exactly one of text, raw, url and data")
        # These two would turn into each other through base64, without an error.
        if isinstance(self.text, bytes) or isinstance(self.raw, str):
            raise TypeError("a part's text is a str, and its raw is bytes")

    @property
    def kind(self) -> Literal["text", "raw", "url", "data"]:
        if self.text is not None:
            return "text"
        if self.raw is not None:
            return "raw"
        return "url" if self.url is not None else "data"

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, media_type: str = "") -> Self:
        """A file part with the file's bytes and name. The media type is guessed from the name."""
        file = Path(path)
        return cls(raw=file.read_bytes(), filename=file.name, media_type=media_type or media_type_of(file.name))

    def save(self, path: str | os.PathLike[str] = ".", *, overwrite: bool = False) -> Path:
        """Write a file or text part to `path` and return where it went.

        Given a folder (one that exists, or a string ending in a slash), the part's own name is used. That name
        is the sender's, so it cannot lead out of the folder or replace a file that is there. Any other path
        raises FileExistsError if it is taken, unless `overwrite` is set.
        """
        if self.url is not None:
            raise ValueError("This part only points to a file. Download it with client.download or ctx.read_file.")
        content = self.raw if self.text is None else self.text.encode()
        if content is None:
            raise ValueError("A data part is not a file. Read part.data.")
        target = Path(path)
        if os.fspath(path).endswith(("/", os.sep)):
            target.mkdir(parents=True, exist_ok=True)
        if not target.is_dir():
            with target.open("wb" if overwrite else "xb") as output:
                output.write(content)
            return target
        name = Path(self._safe_name())
        for copy in itertools.count(1):
            file = target / (name if copy == 1 else f"{name.stem}-{copy}{name.suffix}")
            try:
                with file.open("xb") as output:
                    output.write(content)
            except FileExistsError:
                continue
            break
        return file

    def _safe_name(self) -> str:
        name = _UNSAFE_IN_NAME.sub("_", PureWindowsPath(self.filename).name).strip(". ")
        # File systems allow 255 bytes. Cutting the front keeps the extension.
        name = name.encode()[-200:].decode(errors="ignore")
        return name or "file" + (mimetypes.guess_extension(self.media_type) or "")


# A part without data holds UNSET, which is how msgspec tells it from one with null. msgspec reads and writes the slot
# directly, so a property in front of it keeps that sentinel from users and changes nothing on the wire.
_data_slot = vars(Part)["data"]
_stored_data = _data_slot.__get__


def _data_or_none(part: Part) -> Any:
    data = _stored_data(part)
    return None if data is UNSET else data


Part.data = property(_data_or_none, _data_slot.__set__)


class Message(Model, kw_only=True):
    """One utterance. Envoi fills in `message_id` and `role` when it sends a message that lacks them."""

    message_id: str = ""
    context_id: str = ""
    task_id: str = ""
    role: Role = Role.UNSPECIFIED
    parts: list[Part] = []
    metadata: dict[str, Any] | None = None
    extensions: list[str] = []
    reference_task_ids: list[str] = []

    @property
    def text(self) -> str:
        """The text parts, one to a line."""
        return "\n".join([part.text for part in self.parts if part.text is not None])


class Artifact(Model, kw_only=True):
    """An output of a task. Envoi gives an id to one that has none."""

    artifact_id: str = ""
    name: str = ""
    description: str = ""
    parts: list[Part] = []
    metadata: dict[str, Any] | None = None
    extensions: list[str] = []

    @property
    def text(self) -> str:
        """The text parts, joined with nothing between them, since they may be chunks."""
        if len(self.parts) == 1:
            return self.parts[0].text or ""
        return "".join([part.text for part in self.parts if part.text is not None])


def data_in(parts: Sequence[Part]) -> Any:
    return next((part.data for part in reversed(parts) if part.kind == "data"), None)


def files_in(parts: Iterable[Part]) -> list[Part]:
    return [part for part in parts if part.kind in ("raw", "url")]


def urls_and_data_in(parts: Iterable[Part]) -> list[Part]:
    """The parts that may have the address of a stored file."""
    return [part for part in parts if part.text is None and part.raw is None]
