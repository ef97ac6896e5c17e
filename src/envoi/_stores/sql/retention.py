"""Dropping old logs, keys and tasks, in steps that are small enough for commits to get their turn in between."""

import time
from collections.abc import AsyncIterator, Collection

from ..base import StoreOptions
from .database import Database

_STEP_ROWS = 500
# A scan goes back to the start of its index only so often that this takes a fiftieth of the time.
_REST_FACTOR = 50


class Retention:
    """The sweep of one namespace."""

    def __init__(self, database: Database, options: StoreOptions) -> None:
        self._db = database
        self._log_grace = options.log_grace
        keeps = {"finished_age": options.keep_finished, "waiting_age": options.keep_waiting}
        self._ages = {name: None if keep is None else int(keep * 1e6) for name, keep in keeps.items()}
        self._logs = _Scan(database, "scan_logs")
        self._tasks = [
            _Scan(database, "scan_tasks", age=age, **self._ages) for age in set(self._ages.values()) if age is not None
        ]

    async def sweep(self, followed: Collection[str]) -> None:
        """Drop what has expired. `followed` are the tasks that have a reader in this process, whose logs must stay."""
        if followed:
            await self._db.run("keep_logs", ids=followed, log_grace=self._log_grace)
        async for task_ids in self._logs.onward():
            await self._db.call("trim_log", [(task_id,) for task_id in task_ids])
        for scan in self._tasks:
            async for task_ids in scan.onward():
                await self._db.run("delete_tasks", ids=task_ids, **self._ages)
        while len(await self._db.run("delete_keys", limit=_STEP_ROWS)) == _STEP_ROWS:
            pass
        await self._db.run("delete_leases")


class _Scan:
    """A walk along an index by time, which goes on from where it stopped.

    Many tasks may be old enough and still have to stay, for a key or a webhook. Starting from the beginning at each
    step or each sweep would look at all of them again.
    """

    def __init__(self, database: Database, statement: str, **values: int | None) -> None:
        self._db = database
        self._statement = statement
        self._values = values
        self._place = 0, ""
        self._start_again_at = 0.0

    async def onward(self) -> AsyncIterator[list[str]]:
        """The ids of those that may go, a step at a time."""
        began = time.monotonic()
        is_from_the_start = began >= self._start_again_at
        if is_from_the_start:
            self._place = 0, ""
        while True:
            after_time, after_id = self._place
            rows = await self._db.run(
                self._statement, after_time=after_time, after_id=after_id, limit=_STEP_ROWS, **self._values
            )
            if task_ids := [task_id for _, task_id, may_go in rows if may_go]:
                yield task_ids
            if rows:
                self._place = rows[-1][0], rows[-1][1]
            if len(rows) < _STEP_ROWS:
                break
        if is_from_the_start:
            self._start_again_at = began + _REST_FACTOR * min(time.monotonic() - began, 60)
