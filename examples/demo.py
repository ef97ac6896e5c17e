"""Serves the expenses agent on SQLite, in a process of its own, talks to it, and kills it in mid-sentence."""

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

Then read examples/expenses.py, which is the whole agent, and docs/guides/long-running.md."""


async def serve(stack: contextlib.AsyncExitStack, store: str, port: str) -> tuple[asyncio.subprocess.Process, str]:
    command = "-m", "envoi", "serve", f"{HERE}/expenses.py:server", "--port", port, "--store", store
    process = await asyncio.create_subprocess_exec(sys.executable, *command, stderr=asyncio.subprocess.PIPE)
    stack.push_async_callback(stop, process)
    said = (await process.stderr.readline()).decode()
    if not (url := re.search(r"at (http\S+)", said)):
        sys.exit(said + (await process.stderr.read()).decode())
    return process, url[1]


async def stop(process: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.terminate()
    await process.wait()


async def main(folder: str) -> None:
    store = f"sqlite:///{folder}/tasks.db"
    async with contextlib.AsyncExitStack() as stack:
        first, url = await serve(stack, store, port="0")
        client = await stack.enter_async_context(envoi.Client(url))
        card = await client.card()
        print(f"{card.name} is running, with its tasks in SQLite. {card.description}\n")
        chat = client.conversation()

        print("you>   [expenses.csv]")
        question = await chat.send(HERE / "expenses.csv")
        print(f"agent> {question.text}")

        print("you>   not much")
        print(f"agent> {(await chat.send('not much')).text.splitlines()[0]}")

        print("you>   150")
        shown = ""
        async for update in chat.stream("150"):  # one loop, although two servers feed it
            shown = show(update, shown)
            if shown.count("\n") >= 2 and first.returncode is None:
                first.kill()
                await first.wait()
                print("\n       The server was killed with SIGKILL. Another goes on from the last step...\n")
                await serve(stack, store, port=url.rpartition(":")[2])
        print(f"data>  {json.dumps(update.reply.raise_for_state().data)}")
    print(NEXT)


def show(update: envoi.Update, shown: str) -> str:
    """Prints the lines of the report that are not on the screen yet."""
    report = "".join(artifact.text for artifact in update.task.artifacts)
    for line in report[len(shown) :].splitlines():
        print(f"agent> {line}", flush=True)
    return max(report, shown, key=len)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(scratch))
