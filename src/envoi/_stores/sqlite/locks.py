"""Locks on the database file that nothing else in this process can undo.

SQLite uses POSIX locks, and a process loses all of those on a file as soon as it closes any descriptor of it. A handler
that copies the file, or reads it with Python's own `sqlite3`, does just that. The next process to look then believes
that it is alone, and deletes the write-ahead log with every task that is acknowledged afterwards.

Linux also has locks that belong to one descriptor. They serve here for three things:

- They repeat the two locks by which SQLite says that the database and its log are in use.
- One keeps Envoi's writers apart, should SQLite's own lock be lost in the middle of a commit.
- One for each process shows that it exists, even while none of its threads can run.

On other systems no lock is taken.
"""

import hashlib
import os
import struct
import sys
from pathlib import Path

if sys.platform == "linux":
    import fcntl

# The first two are SQLite's, from its file format: each is a start and a length. It locks nothing beyond 2**31.
_DATABASE_IN_USE = 2**30 + 2, 510
_LOG_IN_USE = 128, 1
_WRITING = 2**32, 1
_FLOCK = struct.Struct("hhqqi4x")

_open: set["FileLocks"] = set()


class FileLocks:
    """The locks of one store. The files must exist."""

    def __init__(self, database: Path) -> None:
        paths = [Path(f"{database}{suffix}") for suffix in ("", "-shm", "-wal")]
        self._files = {path: path.stat() for path in paths}
        self._descriptors: list[int] = []
        self._database = self._index = -1
        if sys.platform == "linux":  # Elsewhere, closing them would drop the locks of another store on this file.
            self._descriptors = [os.open(path, os.O_RDWR) for path in paths[:2]]
            self._database, self._index = self._descriptors
        _open.add(self)
        _lock(self._database, "F_RDLCK", _DATABASE_IN_USE)
        _lock(self._index, "F_RDLCK", _LOG_IN_USE)

    def begin_writing(self) -> bool:
        """Take the writers' lock. False if another process is writing."""
        return _lock(self._database, "F_WRLCK", _WRITING)

    def end_writing(self) -> None:
        """Let the others write."""
        _lock(self._database, "F_UNLCK", _WRITING)

    def show_presence(self, holder: str, *, present: bool) -> None:
        """Take or give up this process's own lock."""
        _lock(self._database, "F_WRLCK" if present else "F_UNLCK", _place_of(holder))

    def is_present(self, holder: str) -> bool:
        """Whether another process has its own lock."""
        if sys.platform == "linux":
            wanted = _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, *_place_of(holder), 0)
            kind: int = _FLOCK.unpack(fcntl.fcntl(self._database, fcntl.F_OFD_GETLK, wanted))[0]
            return kind != fcntl.F_UNLCK
        return False

    def missing_file(self) -> Path | None:
        """A file that was deleted or replaced. SQLite would go on writing to it, and nobody would find that again."""
        for path, at_first in self._files.items():
            if not (path.exists() and os.path.samestat(path.stat(), at_first)):
                return path
        return None

    def release(self) -> None:
        """Give up every lock. Call it before the connections are closed, so the last can fold the log into the file."""
        for descriptor in self._descriptors:
            _lock(descriptor, "F_UNLCK", (0, 0))

    def close(self) -> None:
        """Close the descriptors. Call it after the connections are closed, since it drops their locks."""
        _open.discard(self)
        for descriptor in self._descriptors:
            os.close(descriptor)


def _lock(descriptor: int, kind: str, place: tuple[int, int]) -> bool:
    if sys.platform == "linux":
        try:
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(getattr(fcntl, kind), os.SEEK_SET, *place, 0))
        except BlockingIOError:
            return False
    return True


def _place_of(holder: str) -> tuple[int, int]:
    return 2**33 + int.from_bytes(hashlib.sha256(holder.encode()).digest()[:7]), 1


def _close_all() -> None:
    """Close every store's descriptors in a forked child, which would else keep the locks after its parent's death."""
    for locks in list(_open):
        locks.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_all)
