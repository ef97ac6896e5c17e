"""Ways to handle many rows in one statement. After each statement a thread must win back the GIL from a busy loop."""

import functools
from collections.abc import Sequence
from itertools import chain
from typing import Any

import apsw
import msgspec

LISTED = "(SELECT value FROM json_each(?))"  # its parameter comes from `listed`
_ROWS_PER_INSERT = 64


def listed(values: Sequence[str | int]) -> str:
    return msgspec.json.encode(values).decode()


def insert(db: apsw.Connection, statement: str, rows: list[tuple[Any, ...]]) -> None:
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        some = rows[start : start + _ROWS_PER_INSERT]
        db.execute(_with_values(statement, len(some), len(some[0])), tuple(chain.from_iterable(some)))


@functools.cache
def _with_values(statement: str, rows: int, columns: int) -> str:
    return f"{statement} VALUES " + ",".join(["(" + ",".join("?" * columns) + ")"] * rows)
