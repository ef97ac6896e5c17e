"""The ids that 0.1 callers choose."""

import asyncio

import pytest
from support import Puppet, asker, echo, eventually, rpc

import envoi


@pytest.fixture
def ask(http):
    async def ask(server, method, task_id, text=None, **params):
        if text:
            params["message"] = {"role": "user", "parts": [{"type": "text", "text": text}]}
        answer = (await http.post(server.url, json=rpc(method, id=task_id, **params))).json()
        return answer.get("result") or answer["error"]

    return ask


def text_of(task):
    return task["artifacts"][0]["parts"][0]["text"]


async def test_an_alias_stands_for_the_newest_task_begun_under_it(start, connect, ask, store):
    server = await start(echo, store=store)
    first = await ask(server, "tasks/send", "a/b é", "one", sessionId="s")
    second = await ask(server, "tasks/send", "a/b é", "two", sessionId="made up anew")
    assert [(task["id"], task["sessionId"], text_of(task)) for task in (first, second)] == [
        ("a/b é", "s", "one"),
        ("a/b é", "s", "two"),
    ]
    assert await ask(server, "tasks/get", "a/b é") == second
    assert [task.history[0].text async for task in connect(server.url).list_tasks(context_id="s")] == ["two", "one"]


async def test_a_shared_method_answers_an_alias_in_01_and_a_real_id_in_03(start, connect, ask):
    server = await start(asker)
    for alias in "one", "two":
        await ask(server, "tasks/send", alias, "Tea")
    real_id = (await connect(server.url).get_task("two")).id
    for method in "tasks/get", "tasks/cancel":
        by_alias, by_id = await ask(server, method, "one"), await ask(server, method, real_id)
        assert (by_alias["id"], "kind" in by_alias, "sessionId" in by_alias) == ("one", False, True)
        assert (by_id["id"], by_id["kind"]) == (real_id, "task")


async def test_an_alias_outlasts_a_restart(start, ask, durable):
    first = await start(asker, store=durable)
    for text in "Tea", "green", "Coffee":
        await ask(first, "tasks/send", "mine", text)
    await first.stop()
    assert text_of(await ask(await start(asker, store=durable), "tasks/send", "mine", "black")) == "Coffee: black"


async def test_of_sends_that_race_for_a_new_alias_one_runs(start, ask, store):
    puppet = Puppet()
    server = await start(puppet.agent, store=store)
    sends = asyncio.as_completed([ask(server, "tasks/send", "mine", "go") for _ in range(6)])
    assert [(await next(sends))["code"] for _ in range(5)] == [-32004] * 5
    puppet.finish("done")
    assert (text_of(await next(sends)), puppet.started.qsize()) == ("done", 1)


async def test_an_alias_belongs_to_one_owner_and_one_agent(start, ask, http, sqlite):
    server, neighbour = await start(echo, store=sqlite), await start(asker, store=sqlite)
    await ask(server, "tasks/send", "mine", "one")
    assert (await ask(neighbour, "tasks/get", "mine"))["code"] == -32001
    assert [(await http.get(f"{server.url}{tenant}/tasks/mine")).status_code for tenant in ("", "/other")] == [200, 404]


async def test_an_alias_expires_with_its_task(start, ask, store):
    server = await start(echo, store=store, keep_finished=0.1)
    await ask(server, "tasks/send", "mine", "one", sessionId="old")

    async def is_gone():
        return (await ask(server, "tasks/get", "mine")).get("code") == envoi.TaskNotFoundError.code

    await eventually(is_gone)
    assert (await ask(server, "tasks/send", "mine", "two", sessionId="new"))["sessionId"] == "new"
