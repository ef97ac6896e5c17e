"""Passing stored files between a task and a remote agent, a chunk at a time.

Addresses alone would not do. They expire while a task waits, and neither side may be able to reach the other's. So our
files are uploaded to the agent, and the files that it keeps for us are copied into our own store.
"""

from collections.abc import Iterable
from typing import TypeVar, cast
from urllib.parse import unquote

import msgspec

from ..._agents.context import Context
from ..._engine.attempt import Attempt
from ..._engine.files import access
from ..._protocol.content import Message, Part, urls_and_data_in
from ..._protocol.files import FileAddress, addresses_in, with_addresses
from ..._protocol.protojson import encode
from ..._protocol.tasks import Event, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from ..client import Client
from ..files.downloads import Download
from ..invocation import Invocation
from ..options import SendOptions

M = TypeVar("M", bound=msgspec.Struct)


class FileForwarder:
    """Moves files between one task and one remote agent. Without `files`, it leaves every address as it is."""

    def __init__(self, ctx: Context, client: Client, options: SendOptions) -> None:
        self._turn = cast(Attempt, ctx._turn)
        self._library = self._turn.services.library
        self._client = client
        self._options = options
        self._copies: dict[str, str] = {}  # The address of each of our copies, by the agent's id for the file.

    async def upload_ours(self, message: Message) -> None:
        """Give our stored files in the message addresses that the agent can read. If it takes uploads, upload them."""
        library = self._library
        caller = self._turn.log.head.caller
        if library is None or not await library.is_named_in(document := encode(urls_and_data_in(message.parts))):
            return
        uploads = await self._client._files.uploads(self._invocation())
        addresses = addresses_in(await library.renewed(document, caller, self._turn.request.base_url))
        urls = {address.id: address.url for address in addresses}
        if uploads.limits is not None:
            ours = [address for address in addresses if library.signer.gave(address, caller)]
            sources = {address.id: await access.stored(library, address, caller) for address in ours}
            uploads.check_sizes(sources.values())
            for file_id, source in sources.items():
                urls[file_id] = (await uploads.part_for(source, f"{message.message_id}/{file_id}")).url or ""
        message.parts = [part if part.text or part.raw else _with_urls(part, urls) for part in message.parts]

    async def copy_theirs(self, event: Event) -> None:
        """Copy the files in the agent's output that it keeps itself. Any other URL is the handler's to trust or not."""
        if self._library is None:
            return
        for part in urls_and_data_in(_output_in(event)):
            for address in addresses_in(encode(part)):
                is_new = address.id not in self._copies and not await self._library.is_ours(address.id)
                if is_new and await self._client._files.is_agents_file(address.url, self._invocation()):
                    self._copies[address.id] = await self._copy(address, part)

    def with_copies(self, model: M) -> M:
        """Return the model with the addresses of our copies in place of the agent's."""
        return _with_urls(model, self._copies) if self._copies else model

    def _invocation(self) -> Invocation:
        return self._client._invocation(self._options, SendOptions)

    async def _copy(self, address: FileAddress, part: Part) -> str:
        is_described = part.url == address.url
        name = part.filename if is_described else unquote(address.name)
        download = Download(self._client._session, self._invocation(), address.url, follow_redirects=False)
        source = access.described(download.chunks(), name, part.media_type if is_described else "")
        # With this key, a rerun or a later turn finds the copy that is there.
        return (await access.save(self._turn, source, f"{self._turn.task.id}/{address.id}")).url or ""


def _with_urls(model: M, urls: dict[str, str]) -> M:
    document = encode(model)
    changed = with_addresses(document, lambda address: urls.get(address.id, address.url))
    return model if changed == document else msgspec.json.decode(changed, type=type(model))


def _output_in(event: Event) -> Iterable[Part]:
    """Return an event's parts. A task's history is left out, since it has the files that we sent."""
    if isinstance(event, Message):
        return event.parts
    if isinstance(event, TaskArtifactUpdateEvent):
        return event.artifact.parts
    assert isinstance(event, Task | TaskStatusUpdateEvent)
    parts = [part for artifact in event.artifacts for part in artifact.parts] if isinstance(event, Task) else []
    return parts + (event.status.message.parts if event.status.message else [])
