"""Ids and timestamps.

An id is a version 7 UUID, `tttttttt-tttt-7rrr-vrrr-rrrrrrrrrrrr`: the time in milliseconds, the version, and random
digits, of which `v` also holds the variant. A send needs several, so the prefix is formatted once a millisecond and the
random suffixes are made in batches.

A time is a `datetime` in UTC in the protocol's objects, and whole microseconds since 1970 in the stores.
"""

import functools
import os
import time
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

_IDS_PER_BATCH = 64
_RANDOM_BYTES_PER_ID = 10
# The variant's digit must begin with the bits 10. This keeps the other two bits of a random digit.
_VARIANT_DIGITS = dict(zip("0123456789abcdef", "89ab" * 4, strict=True))
# The random parts of ids, drawn many at a time: a system call for each took 3% of a send.
_id_suffixes: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_id_suffixes.clear)  # A child would otherwise repeat its parent's ids.


def new_id() -> str:
    """Return a version 7 UUID. These are ordered by time, so a database appends each to the end of an index."""
    try:
        return _id_prefix(time.time_ns() // 1_000_000) + _id_suffixes.pop()
    except IndexError:
        noise = os.urandom(_RANDOM_BYTES_PER_ID * _IDS_PER_BATCH)
        batch = noise.hex(" ", _RANDOM_BYTES_PER_ID).split()  # This gives one string of hex digits for each id.
        _id_suffixes.extend([f"{each[:3]}-{_VARIANT_DIGITS[each[3]]}{each[4:7]}-{each[7:19]}" for each in batch])
        return new_id()


@functools.lru_cache(maxsize=1)
def _id_prefix(milliseconds: int) -> str:
    return f"{milliseconds >> 16:08x}-{milliseconds & 0xFFFF:04x}-7"


def now() -> datetime:
    """Return the current time in UTC, for a timestamp."""
    moment = datetime.now(UTC)
    # ProtoJSON writes whole milliseconds with three digits and msgspec with six, so the result is never one.
    return moment if moment.microsecond % 1000 else moment + _MICROSECOND


def now_micros() -> int:
    """Return the current time in microseconds since 1970."""
    return time.time_ns() // 1000


def to_micros(moment: datetime) -> int:
    """Convert a time to microseconds since 1970."""
    since = moment - _EPOCH  # Dividing it by a microsecond takes twice as long as this.
    return (since.days * 86_400 + since.seconds) * 1_000_000 + since.microseconds


def from_micros(microseconds: int) -> datetime:
    """Convert microseconds since 1970 to a time. A deadline beyond Python's last year gives the latest time it has."""
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        return datetime.max.replace(tzinfo=UTC)


def in_utc(moment: datetime) -> datetime:
    """Convert a time to UTC, the only zone that the protocol has. A time with no zone is read as UTC."""
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None
