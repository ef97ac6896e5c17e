"""Holding the files that a turn takes from elsewhere, such as an earlier task of its conversation or a child's.

A handler may put such an address anywhere: into its output, its state or a step's result. So each write is looked at.
"""

from ..._files.catalog import Kind
from ..._stores.records import Write
from ..inputs import patiently
from ..supervisor import Supervisor
from .library import Library


class Keeper:
    """Holds the files that one turn's writes name. The holds are unconfirmed, since those may yet be rolled back."""

    def __init__(self, library: Library, supervisor: Supervisor) -> None:
        self._library = library
        self._supervisor = supervisor
        self._held: set[str] = set()

    def look_at(self, write: Write) -> None:
        """Have the files held that a committed write names."""
        document = b"\n".join([*write.events, write.work or b"", write.snapshot.task if write.snapshot else b""])
        if write.entries:
            document += b"\n".join([entry.body for entry in write.entries])
        if self._library.may_be_named_in(document):
            self._supervisor.spawn(patiently(lambda: self._keep(document, write.head.caller, write.head.id)))

    async def _keep(self, document: bytes, caller: str, task_id: str) -> None:
        new = await self._library.ids_in(document) - self._held
        await self._library.keep(new, Kind.SAVED, caller, task_id)
        self._held |= new
