"""Which record belongs to which call of a replay. There is no I/O here.

A call's *place* is its name and its occurrence. Where calls of one name run side by side, their order is a matter of
timing, so occurrences are counted in each branch. A call that has a record in its place, with its arguments, has that
at once. A call with no record of its name is new.

Any other call is *in doubt*, as after a deploy or in a loop over a set. It waits until the other calls have taken their
records, and is then compared with what is left, by the rules in `Unclaimed.settle`. If none of them decides, or a later
call shows that one has decided wrongly, the run fails. That is better than going on with another call's result.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

from ..._agents.errors import MisuseError
from .records import CallRecord

_Name = tuple[str, str]
_Key = Callable[[CallRecord], Hashable]
# These calls have no arguments to tell them apart. So a record that the replay has passed is of one that is gone.
_NAMELESS = "sleep", "inbox"


def _name(call: CallRecord) -> _Name:
    return call.method, call.name


def _place(call: CallRecord) -> Hashable:
    return call.method, call.name, call.branch, call.occurrence


def _arguments(call: CallRecord) -> Hashable:
    return call.method, call.name, call.arguments


def _content(call: CallRecord) -> Hashable:
    return call.method, call.name, call.arguments, call.surroundings


class Unclaimed:
    """The records of a run that no call of this replay has taken yet. `positions` has those of their outcomes."""

    def __init__(self, records: Iterable[CallRecord], positions: Mapping[int, int]) -> None:
        self.reached = -1  # The position of the newest outcome that the handler has been handed.
        self._positions = positions
        self._indexes: dict[_Key, dict[Hashable, dict[int, CallRecord]]] = {
            key: defaultdict(dict) for key in (_name, _place, _arguments, _content)
        }
        self._orphans: dict[Hashable, list[CallRecord]] = defaultdict(list)
        self._concurrent: set[_Name] = set()
        self._reordered: set[_Name] = set()  # A call of the name has had a record from another place.
        self._given_away: set[Hashable] = set()  # What records were made for, that a different call has been given.
        first_branch: dict[_Name, str] = {}
        for record in sorted(records, key=lambda each: each.number):
            # It was made for an item of a stream that a crash has cut off. The stream may now have other items.
            if record.stream and record.stream not in positions:
                self._orphans[_arguments(record), record.branch].append(record)
                continue
            for key, index in self._indexes.items():
                index[key(record)][record.number] = record
            if record.overlaps or first_branch.setdefault(_name(record), record.branch) != record.branch:
                self._concurrent.add(_name(record))

    def take_at_once(self, call: CallRecord) -> CallRecord | None:
        """The record that is surely the call's, if there is one."""
        if not self._positions and not self._indexes[_name] and not self._orphans:
            return None
        own = self._own(call)
        if own is not None and own.arguments == call.arguments:
            if own.surroundings == call.surroundings:
                return self._take(own, call)
            if _name(call) not in self._concurrent and not call.overlaps:
                self._given_away.add(_content(own))
                return self._take(own, call)
        if orphans := self._orphans.get((_arguments(call), call.branch)):
            return orphans.pop(0)
        return None

    def is_in_doubt(self, call: CallRecord) -> bool:
        """Whether a call that got no record at once may have one all the same."""
        return bool(self._indexes[_name].get(_name(call))) or self._was_given_away(call)

    def has_next_in_order(self, call: CallRecord, position: int) -> bool:
        """Whether the outcome at this position belongs to a record that the call may well get."""
        near = [*self._with(_place, call), *self._with(_arguments, call)[:1]]
        return any(self._positions.get(each.number) == position for each in near)

    def settle(
        self, calls: Sequence[CallRecord], on_their_way: Collection[str], *, is_final: bool
    ) -> dict[int, CallRecord | None]:
        """The records of calls in doubt that have one name, by their index. None is for a new call.

        `on_their_way` are the branches that may still come for their own records. Unless it `is_final`, calls that get
        no record are left in doubt.
        """
        name, found = _name(calls[0]), dict[int, CallRecord | None]()
        is_serial = len(calls) == 1 and not calls[0].overlaps and name not in self._concurrent

        def alike(key: _Key) -> Callable[[CallRecord], CallRecord | None]:
            """A record that agrees with the call, unless equal ones come from several branches."""
            rivals = defaultdict(set)
            for call in calls:
                rivals[key(call)].add(call.branch)

            def find(call: CallRecord) -> CallRecord | None:
                records = [each for each in self._with(key, call) if each.branch not in on_their_way]
                is_clear = len({each.branch for each in records}) == len(rivals[key(call)]) == 1
                return records[0] if is_clear else None

            return find

        def in_its_place(call: CallRecord) -> CallRecord | None:
            """Only the surroundings have changed."""
            own = self._own(call)
            return own if own and own.arguments == call.arguments and name not in self._reordered else None

        def in_order(call: CallRecord) -> CallRecord | None:
            """The arguments have changed, or the call has moved to another branch."""
            first = next(iter(self._indexes[_name][name].values()), None)
            own = self._own(call) or (first if first and first.branch not in (call.branch, *on_their_way) else None)
            if own is None or not is_serial or name in self._reordered or self._is_passed(own):
                return None
            self._given_away.add(_arguments(own))
            return own

        for rule in alike(_content), in_its_place, alike(_arguments), in_order:
            for at, call in enumerate(calls):
                if at not in found and not self._was_given_away(call) and (record := rule(call)):
                    found[at] = self._take(record, call)
        for at, call in enumerate(calls):
            if at not in found and is_final:
                if self._was_given_away(call) or self._may_have_a_record(call, on_their_way, is_serial=is_serial):
                    raise _mismatch(call)
                found[at] = None
        return found

    def _may_have_a_record(self, call: CallRecord, on_their_way: Collection[str], *, is_serial: bool) -> bool:
        if is_serial:
            own = self._own(call)
            return own is not None and not self._is_passed(own)
        return any(each.branch not in on_their_way for each in self._with(_name, call))

    def _was_given_away(self, call: CallRecord) -> bool:
        if call.overlaps and _content(call) in self._given_away:
            return True
        return bool(call.arguments) and _arguments(call) in self._given_away

    def _own(self, call: CallRecord) -> CallRecord | None:
        """The record in the call's place, if any.

        Of several, the later are from replays that did not take the first.
        """
        records = self._with(_place, call)
        return next((each for each in records if each.arguments == call.arguments), records[-1] if records else None)

    def _with(self, key: _Key, call: CallRecord) -> list[CallRecord]:
        records = self._indexes[key].get(key(call), {}).values()
        return [each for each in records if not (each.method in _NAMELESS and self._is_passed(each))]

    def _is_passed(self, record: CallRecord) -> bool:
        return self._positions.get(record.number, self.reached) < self.reached

    def _take(self, record: CallRecord, call: CallRecord) -> CallRecord:
        if record.occurrence != call.occurrence or (record.branch != call.branch and _name(call) in self._concurrent):
            self._reordered.add(_name(call))
        for key, index in self._indexes.items():
            del index[key(record)][record.number]
        return record


class Occurrences:
    """Counts the calls of one replay."""

    def __init__(self) -> None:
        self._made: Counter[tuple[str, str, str]] = Counter()
        self._open: Counter[_Name] = Counter()

    def open(self, call: CallRecord) -> None:
        """Fill in the call's `occurrence` and `overlaps`."""
        name = _name(call)
        call.occurrence, call.overlaps = self._made[*name, call.branch], self._open[name] > 0
        self._made[*name, call.branch] += 1
        self._open[name] += 1

    def close(self, call: CallRecord) -> None:
        """Note that the call has returned."""
        self._open[_name(call)] -= 1


def _mismatch(call: CallRecord) -> MisuseError:
    return MisuseError(
        f"{call.label} cannot be matched with its record: this replay has made the calls of that name in another order "
        "or with other arguments. Give each a name of its own, and get whatever varies between replays from a step.",
        call.name,
    )
