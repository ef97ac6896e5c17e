"""How many interrupted tasks are taken up at once. There is no I/O here.

Whatever killed a process may do so again, and a crash counts against every turn that was running. Two things are
therefore limited: the stored bytes of the tasks that are taken up, since together they may have been too much for
memory, and the number of suspects. A suspect is a turn that has been through two crashes, or is on its last retry.

At first one suspect runs alone, so that a crash is its own. Both limits double at each tick while any task has to
wait, so that long turns hold the others up only for a while, and they start afresh once none waits.
"""

from bisect import insort
from typing import Generic, NamedTuple, TypeVar

from .recovery import Plan

T = TypeVar("T")

_BYTES = 64 * 1024 * 1024


class _Applicant(NamedTuple):
    rank: tuple[bool, int]
    size: int
    is_suspect: bool


class Probation(Generic[T]):
    """Decides which interrupted turns may be taken up now. It treats them only as keys, so tests can use names."""

    def __init__(self) -> None:
        self._scale = 1
        self._admitted: dict[T, _Applicant] = {}
        self._bytes = 0
        self._suspects = 0
        self._waiting: dict[T, _Applicant] = {}
        self._order: list[tuple[_Applicant, T]] = []  # It may still have members that have left.

    def admits(self, member: T, plan: Plan, size: int, updated: int) -> bool:
        """Whether it may go on now. If not, `due` gives it later. A suspect always waits to be put in order."""
        if member in self._admitted:
            return True
        # Those with retries to spare go first, the oldest first. Of those on their last, the one that began last
        # is the likeliest cause, and if it crashes alone then the others keep their chance.
        applicant = _Applicant(
            (plan.is_last_chance, -updated if plan.is_last_chance else updated), size, plan.is_suspect
        )
        if not plan.is_suspect and self._fits(applicant):
            self._admit(member, applicant)
            return True
        self._waiting[member] = applicant
        insort(self._order, (applicant, member), key=lambda entry: (entry[0].is_suspect, entry[0].rank))
        return False

    def due(self) -> list[T]:
        """Admit those that there is room for now."""
        admitted, passed = [], 0
        for applicant, member in self._order:
            if self._waiting.get(member) is applicant:
                if not self._fits(applicant):
                    break
                del self._waiting[member]
                self._admit(member, applicant)
                admitted.append(member)
            passed += 1
        del self._order[:passed]
        return admitted

    def leave(self, member: T) -> None:
        """Forget a member whose turn is over."""
        self._waiting.pop(member, None)
        if applicant := self._admitted.pop(member, None):
            self._bytes -= applicant.size
            self._suspects -= applicant.is_suspect

    def tick(self) -> None:
        """Widen the limits if any member waits, or else reset them.

        It is called when a lease has passed without a crash.
        """
        if self._waiting:
            self._scale *= 2
            return
        self._scale = 1
        self._admitted.clear()
        self._bytes = self._suspects = 0

    def _fits(self, applicant: _Applicant) -> bool:
        if applicant.is_suspect and self._suspects >= self._scale:
            return False
        return not self._admitted or self._bytes + applicant.size <= self._scale * _BYTES

    def _admit(self, member: T, applicant: _Applicant) -> None:
        self._admitted[member] = applicant
        self._bytes += applicant.size
        self._suspects += applicant.is_suspect
