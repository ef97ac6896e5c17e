"""Ids and timestamps."""

import functools
import os
import time
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_VARIANTS = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))
# The random parts of ids, drawn many at a time: a system call for each took 3% of a send.
_endings: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_endings.clear)


def new_id() -> str:
    """A version 7 UUID: ordered by time, so that a database appends it to the end of an index."""
    try:
        return _id_prefix(time.time_ns() // 1_000_000) + _endings.pop()
    except IndexError:
        noises = os.urandom(10 * 64).hex(" ", 10).split()
        _endings.extend([f"{each[:3]}-{_VARIANTS[each[3]]}{each[4:7]}-{each[7:19]}" for each in noises])
        return new_id()


@functools.lru_cache(maxsize=1)
def _id_prefix(milliseconds: int) -> str:
    return f"{milliseconds >> 16:08x}-{milliseconds & 0xFFFF:04x}-7"


def now() -> datetime:
    moment = datetime.now(UTC)
    # ProtoJSON writes whole milliseconds with three digits and msgspec with six. Never land on one.
    return moment if moment.microsecond % 1000 else moment + _MICROSECOND


def clock() -> int:
    """Now, in microseconds since 1970."""
    return time.time_ns() // 1000


def micros(moment: datetime) -> int:
    since = moment - _EPOCH  # Dividing it by a microsecond takes twice as long as this.
    return (since.days * 86_400 + since.seconds) * 1_000_000 + since.microseconds


def time_of(microseconds: int) -> datetime:
    """The inverse of `micros`. A deadline may lie beyond the last year that Python has."""
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        return datetime.max.replace(tzinfo=UTC)


def in_utc(moment: datetime) -> datetime:
    """A time with no zone is read as UTC, the only zone that the protocol has."""
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None
