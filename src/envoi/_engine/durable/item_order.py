"""The turns that the items of a run's streams have had among its other outcomes. There is no I/O here.

A stream's own record may be written before its reader has had all its items, so their ranks have a record beside it.
Its `progress` maps each item's index to its rank. Items that came while nothing else was under way need none.
"""

from collections.abc import Iterable

import msgspec

from ..._protocol.protojson import encode
from .dispatch import Rank
from .records import CallRecord

_METHOD = "item-order"


class ItemOrders:
    """The ranks of the items of a run's streams. A stream is known here by the number of its record."""

    def __init__(self, run: int, records: Iterable[CallRecord]) -> None:
        self._run = run
        self._records = {int(each.name): each for each in records if each.method == _METHOD}
        self._ranks = {
            stream: msgspec.json.decode(record.progress, type=dict[int, Rank])
            for stream, record in self._records.items()
        }
        self._changed: set[int] = set()

    def ranks(self) -> list[Rank]:
        """The ranks of all items of all streams."""
        return [rank for ranks in self._ranks.values() for rank in ranks.values()]

    def rank_of(self, stream: CallRecord, index: int) -> Rank | None:
        """The rank of a stream's item, if it has one."""
        return self._ranks.get(stream.number, {}).get(index)

    def note(self, stream: CallRecord, index: int, rank: Rank) -> None:
        """Remember the rank that an item has had, unless it has one already."""
        if self.rank_of(stream, index) is None:
            self._ranks.setdefault(stream.number, {})[index] = rank
            self._changed.add(stream.number)

    def unsaved(self, stream: CallRecord) -> CallRecord | None:
        """The record to write, if the stream has new ranks."""
        number = stream.number
        if number not in self._changed:
            return None
        self._changed.remove(number)
        record = self._records.setdefault(number, CallRecord(run=self._run, number=0, method=_METHOD, name=str(number)))
        record.progress = msgspec.Raw(encode(self._ranks[number]))
        return record


def stream_ordered_by(record: CallRecord) -> int | None:
    """The number of the stream whose ranks this record has, or None if it is the record of a call."""
    return int(record.name) if record.method == _METHOD else None
