"""How costs grow with use, on SQLite and in one process. Each has a small case and one ten times as large."""

import asyncio
import contextlib
import logging
import time
import uuid
from statistics import median

import apsw
import httpx2
from figures import table
from harness import scratch
from loads import message

import envoi


@envoi.agent(name="growth")
async def agent(ctx):
    command, _, argument = ctx.text.partition(" ")
    if command == "chunks":
        for number in range(int(argument)):
            yield f"token {number} "
        yield envoi.TaskStatus.working("Done")
        await asyncio.Event().wait()
    elif command == "ask":
        yield envoi.TaskStatus.input_required("And?")
    elif command == "chat":
        yield str(len(await ctx.conversation(limit=10)))


@contextlib.asynccontextmanager
async def serving(store, **settings):
    server = envoi.Server(agent, store=store, grace_period=0, **settings)
    async with server.lifespan(), envoi.Client(server, retries=0) as client:
        yield client


async def milliseconds(call, times=15):
    samples = []
    for _ in range(times):
        began = time.perf_counter()
        await call()
        samples.append(1000 * (time.perf_counter() - began))
    return median(samples)


async def turn_after(turns, store):
    """Without Envoi's client, which gets the whole task before it answers."""
    server = envoi.Server(agent, store=store)
    async with server.lifespan(), httpx2.AsyncClient(transport=httpx2.ASGITransport(server)) as http:
        body = {"message": message("ask " + "x" * 200), "configuration": {"historyLength": 0}}

        async def answer():
            response = await http.post("http://localhost/message:send", json=body)
            body["message"]["taskId"] = response.json()["task"]["id"]

        await milliseconds(answer, turns)
        return await milliseconds(answer)


async def get_elsewhere_at(chunks, store):
    async with serving(store) as here, serving(store) as there:
        async for update in here.stream(f"chunks {chunks}"):
            if update.task.status.message:
                break
        return await milliseconds(lambda: there.get_task(update.task.id))


async def chat_after(tasks, store):
    async with serving(store) as client:
        await milliseconds(lambda: client.send("chat", context_id="chat"), tasks)
        return await milliseconds(lambda: client.send("chat", context_id="chat"))


async def queued_turn_among(turns, store):
    async with serving(store, role="requests") as client:
        for _ in range(turns // 50):
            last = (await asyncio.gather(*(client.send("hello", wait=False) for _ in range(50))))[-1]
        began = time.perf_counter()
        async with serving(store, role="turns", max_running_turns=1):
            await client.wait(last)
            return 1000 * (time.perf_counter() - began) / turns


async def sweep_behind(keys, store):
    """The time until 5,000 expired tasks are gone, behind older ones that their keys keep, for each task."""
    async with serving(store) as client:
        await client.send("hello")
    with contextlib.closing(apsw.Connection(store.removeprefix("sqlite:///"))) as db:
        ids = [(str(uuid.UUID(int=number)), number) for number in range(keys + 5000)]
        with db:
            columns = "id, caller, tenant, context_id, created, updated, state, seq, turn, epoch, hidden, namespace"
            values = "?1, '', '', ?1, ?2, ?2, 'TASK_STATE_COMPLETED', 1, 1, 1, 0, 'growth'"
            db.executemany(f"INSERT INTO tasks ({columns}) VALUES ({values})", ids)
            db.executemany("INSERT INTO keys VALUES ('growth', ?1, '', ?1, ?2, 9e18, 1)", ids[:keys])
        async with serving(store):
            began = time.perf_counter()
            while db.execute("SELECT 1 FROM tasks WHERE id = ?", ids[-1][:1]).get:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            return 1000 * (time.perf_counter() - began) / len(ids)


CASES = {
    "One more turn of a task, after 100": (turn_after, 100),
    "`GetTask` on another worker, at 10,000 chunks": (get_elsewhere_at, 10_000),
    "A turn that calls `ctx.conversation(limit=10)`, after 100 tasks": (chat_after, 100),
    "Each turn of a queue of 300, with one slot": (queued_turn_among, 300),
    "A sweep, for each task, behind 20,000 live keys": (sweep_behind, 20_000),
}


def in_a_new_store(work, size):
    with scratch() as folder:
        return asyncio.run(work(size, f"sqlite:///{folder}/tasks.db"))


def measure():
    logging.disable(logging.WARNING)  # Each stop fails the task that hangs.
    rows = [
        [label, in_a_new_store(work, size), in_a_new_store(work, 10 * size)] for label, (work, size) in CASES.items()
    ]
    logging.disable(logging.NOTSET)
    yield table("growth", ["Work", "ms", "ms with ten times as many"], rows)
