"""Tasks in a database of your own, here a table that Python's sqlite3 keeps.

python examples/own_store.py      # checks the store, then finds a task again after a restart
"""

import asyncio
import contextlib
import sqlite3
import tempfile

import envoi


class TableStore:
    def __init__(self, path: str) -> None:
        self._path = path
        self._run("CREATE TABLE IF NOT EXISTS tasks (id TEXT PRIMARY KEY, record BLOB)")

    async def save(self, record: envoi.TaskRecord) -> None:
        await asyncio.to_thread(self._run, "REPLACE INTO tasks VALUES (?, ?)", record.id, record.to_bytes())

    async def get(self, task_id: str) -> envoi.TaskRecord | None:
        found = await asyncio.to_thread(self._run, "SELECT record FROM tasks WHERE id = ?", task_id)
        return found[0] if found else None

    async def delete(self, task_id: str) -> None:
        await asyncio.to_thread(self._run, "DELETE FROM tasks WHERE id = ?", task_id)

    async def list(self):
        return await asyncio.to_thread(self._run, "SELECT record FROM tasks")

    def _run(self, statement: str, *values: object):
        with contextlib.closing(sqlite3.connect(self._path)) as database, database:
            return [envoi.TaskRecord.from_bytes(row[0]) for row in database.execute(statement, values)]


@envoi.agent
async def scribe(ctx: envoi.Context) -> str:
    return f"Noted: {ctx.text}"


async def main(folder: str) -> None:
    await envoi.check_task_store(TableStore(f"{folder}/check.db"))
    first, second = (envoi.Server(scribe, store=TableStore(f"{folder}/tasks.db")) for _ in range(2))
    async with first.lifespan(), envoi.Client(first) as client:
        task_id = (await client.send("buy milk")).task.id
    async with second.lifespan(), envoi.Client(second) as client:
        print((await client.wait(task_id)).text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
