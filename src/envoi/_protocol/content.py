"""What agents and callers say to each other: parts, messages and artifacts."""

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

# Control characters, and those that Windows forbids in a file's name.
_UNSAFE_IN_NAME = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"|?*]')
# File systems allow 255 bytes, and `save` may add a number.
_MAX_NAME_BYTES = 200


class Role(StrEnum):
    """Who sent a message.

    Attributes:
        UNSPECIFIED: Not set. Envoi fills the role in when it sends the message.
        USER: The caller, be it a person or a program.
        AGENT: The agent that was called.
    """

    # Members stand in the order of their protobuf numbers, on which the codecs rely.
    UNSPECIFIED = "ROLE_UNSPECIFIED"
    USER = "ROLE_USER"
    AGENT = "ROLE_AGENT"


class Part(Model, kw_only=True):
    """One piece of content: exactly one of `text`, `raw` (a file's bytes), `url` (a file's address), `data`.

    The other three are None. `Part(data=None)` is the JSON value null, so ask `kind` which one a part holds.

    Attributes:
        text: Text, plain or in the format that `media_type` names.
        raw: A file's bytes. JSON carries them as base64.
        url: The address from which a file can be downloaded.
        data: Any JSON value.
        metadata: Extra JSON values by name, such as those of an extension.
        filename: The file's name, as its sender gave it.
        media_type: The format of the content, such as "image/png". It is empty if it is not stated.

    Example:
        ```python
        from envoi import Part

        note = Part(text="The totals are attached.")
        totals = Part(data={"sales": 301})
        table = Part(raw=b"sales,301", filename="totals.csv", media_type="text/csv")

        print(note.kind, totals.kind, table.kind)  # prints: text data raw
        print(totals.to_json())  # prints: {"data":{"sales":301}}
        ```
    """

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = UNSET
    metadata: dict[str, Any] | None = None
    filename: str = ""
    media_type: str = ""

    def __post_init__(self) -> None:
        unset_fields = (self.text is None) + (self.raw is None) + (self.url is None) + (_stored_data(self) is UNSET)
        if unset_fields != 3:
            raise ValueError("a part holds exactly one of text, raw, url and data")
        # These two would turn into each other through base64, without an error.
        if isinstance(self.text, bytes) or isinstance(self.raw, str):
            raise TypeError("a part's text is a str, and its raw is bytes")

    @property
    def kind(self) -> Literal["text", "raw", "url", "data"]:
        """The name of the field that holds the content."""
        if self.text is not None:
            return "text"
        if self.raw is not None:
            return "raw"
        if self.url is not None:
            return "url"
        return "data"

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], *, media_type: str = "") -> Self:
        """Read a file into a part that has its bytes and its name.

        Args:
            path: The file to read.
            media_type: The file's format. By default it is guessed from the name.
        """
        file = Path(path)
        return cls(raw=file.read_bytes(), filename=file.name, media_type=media_type or media_type_of(file.name))

    def save(self, path: str | os.PathLike[str] = ".", *, overwrite: bool = False) -> Path:
        """Write a file or text part to disk.

        Args:
            path: The file to write, or a folder: one that exists, or a string that ends in a slash. In a folder the
                part's own name is used. That name is the sender's, so it is not allowed to lead out of the folder,
                and it gets a number if a file there has it already.
            overwrite: Whether to replace the file that `path` names. It has no effect for a folder.

        Returns:
            The file that was written.

        Raises:
            ValueError: The part holds a URL or data.
            FileExistsError: `path` is a file that exists, and `overwrite` is not set.
        """
        if self.url is not None:
            raise ValueError("This part only points to a file. Download it with client.download or ctx.read_file.")
        content = self.raw if self.text is None else self.text.encode()
        if content is None:
            raise ValueError("A data part is not a file. Read part.data.")
        target = Path(path)
        if os.fspath(path).endswith(("/", os.sep)):
            target.mkdir(parents=True, exist_ok=True)
        if target.is_dir():
            return _write_new_file(target, Path(self._safe_name()), content)
        with target.open("wb" if overwrite else "xb") as output:
            output.write(content)
        return target

    def _safe_name(self) -> str:
        """Return the part's file name without its folders and without what a file system would refuse."""
        name = PureWindowsPath(self.filename).name  # A Windows path is split at both kinds of slash.
        name = _UNSAFE_IN_NAME.sub("_", name).strip(". ")
        # Cutting the front keeps the extension.
        name = name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
        if name:
            return name
        extension = mimetypes.guess_extension(self.media_type) or ""
        return f"file{extension}"


def _write_new_file(folder: Path, name: Path, content: bytes) -> Path:
    """Write to the first of `name.ext`, `name-2.ext`, `name-3.ext` and so on that is free, and return it."""
    file = folder / name
    number = 1
    while True:
        try:
            with file.open("xb") as output:
                output.write(content)
            return file
        except FileExistsError:
            number += 1
            file = folder / f"{name.stem}-{number}{name.suffix}"


# A part without data holds UNSET, which is how msgspec tells it from one with null. msgspec reads and writes the slot
# directly, so a property in front of it keeps that sentinel from users and changes nothing on the wire.
_data_slot = vars(Part)["data"]
_stored_data = _data_slot.__get__


def _data_or_none(part: Part) -> Any:
    data = _stored_data(part)
    return None if data is UNSET else data


Part.data = property(_data_or_none, _data_slot.__set__)


class Message(Model, kw_only=True):
    """One utterance. Envoi fills in `message_id` and `role` when it sends a message that lacks them.

    Attributes:
        message_id: An id that the sender chooses.
        context_id: The conversation that it belongs to. A caller leaves it empty to begin a new one.
        task_id: The task that it belongs to. A caller sets it to continue that task, as when answering a question.
        role: Whether the caller or the agent sent it.
        parts: The content, in order. A server refuses a message without any.
        metadata: Extra JSON values by name, such as those of an extension.
        extensions: The URIs of the extensions that the message uses.
        reference_task_ids: Other tasks that it refers to, such as one whose result is to be revised.

    Example:
        ```python
        from envoi import Message, Part

        message = Message(parts=[Part(text="Book this trip."), Part(data={"to": "Oslo"})])

        print(message.text)  # prints: Book this trip.
        print(Message.from_json(message.to_json()) == message)  # prints: True
        ```
    """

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
    """An output of a task. Envoi gives an id to one that has none.

    Attributes:
        artifact_id: Tells the artifact from the task's others. A later one with the same id replaces or extends it.
        name: A short title for people.
        description: What it contains.
        parts: The content, in order.
        metadata: Extra JSON values by name, such as those of an extension.
        extensions: The URIs of the extensions that the artifact uses.
    """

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
    """Return the value of the last data part, or None if there is none."""
    for part in reversed(parts):
        if part.kind == "data":
            return part.data
    return None


def files_in(parts: Iterable[Part]) -> list[Part]:
    """Return the parts that are files, whether inline or by URL."""
    return [part for part in parts if part.kind in ("raw", "url")]


def urls_and_data_in(parts: Iterable[Part]) -> list[Part]:
    """Return the URL and data parts, which are those that may hold the address of a stored file."""
    return [part for part in parts if part.text is None and part.raw is None]
