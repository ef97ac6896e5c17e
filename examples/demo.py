"""Serves the expenses agent on SQLite, in a process of its own, and holds a conversation with it."""

import asyncio
import contextlib
import json
import re
import sys
import tempfile
from pathlib import Path

import envoi

HERE = Path(__file__).parent
NEXT = """
Try it yourself:

  .venv/bin/envoi serve examples/expenses.py:auditor
  .venv/bin/envoi send http://127.0.0.1:8000 --file examples/expenses.csv    (in a second terminal)

Then read examples/expenses.py, which is the whole agent, and docs/agents.md."""


@contextlib.asynccontextmanager
async def serving(store: str):
    command = "-m", "envoi", "serve", f"{HERE}/expenses.py:auditor", "--port", "0", "--store", store
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stderr=asyncio.subprocess.PIPE)
    try:
        said = (await process.stderr.readline()).decode()
        if not (url := re.search(r"at (http\S+)", said)):
            sys.exit(said + (await process.stderr.read()).decode())
        yield url[1]
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()


async def main(folder: str) -> None:
    async with serving(f"sqlite:///{folder}/tasks.db") as url, envoi.Client(url) as client:
        card = await client.card()
        print(f"{card.name} is at {url}, with its tasks in SQLite. {card.description}\n")
        chat = client.conversation()

        print("you>   [expenses.csv]")
        question = await chat.send(HERE / "expenses.csv")
        print(f"agent> {question.text}")

        print("you>   150")
        async for update in chat.stream("150"):
            if update.text:
                print(f"agent> {update.text}", end="", flush=True)
        print(f"data>  {json.dumps(update.reply.raise_for_state().data)}")
    print(NEXT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
