"""Mistakes and oddities in a handler that are the same on every binding."""

import asyncio
import logging

import pytest
from support import collect, executor, until

import envoi
from envoi import Part, TaskState, TaskStatus


async def test_a_task_fails_even_if_its_failure_cannot_be_logged(connect, cleanup):
    def faulty(record):
        raise KeyError("a fault in the host's logging")

    logging.getLogger("envoi").addFilter(faulty)
    cleanup.callback(logging.getLogger("envoi").removeFilter, faulty)
    assert (await connect(envoi.agent(lambda ctx: 1 / 0)).send("go")).state is TaskState.FAILED


async def test_a_generator_that_never_awaits_sees_its_cancel_as_cancelled_error(connect):
    seen = asyncio.Queue()

    @envoi.agent
    async def tireless(ctx):
        try:
            while True:
                yield "x"
        except BaseException as error:
            seen.put_nowait(type(error))
            raise

    client = connect(tireless)
    updates = client.stream("go")
    await client.cancel_task((await until(updates, lambda update: update.text))[0].task.id)
    await collect(updates)
    assert await seen.get() is asyncio.CancelledError


async def test_a_generator_that_yields_nothing_for_ever_can_be_canceled(connect):
    @envoi.agent
    async def idling(ctx):
        while True:
            yield ""

    client = connect(idling)
    task = (await client.send("go", wait=False)).task
    assert (await client.cancel_task(task.id)).status.state is TaskState.CANCELED


async def test_a_list_with_a_part_in_it_is_parts_and_one_with_a_status_is_a_mistake(connect, caplog):
    reply = await connect(envoi.agent(lambda ctx: ["Here: ", Part(raw=b"\x00")])).send("go")
    assert (reply.text, reply.files, reply.data) == ("Here: ", [Part(raw=b"\x00")], None)
    assert (await connect(envoi.agent(lambda ctx: [TaskStatus.working()])).send("go")).state is TaskState.FAILED
    assert "not TaskStatus" in caplog.text


async def test_another_agents_failure_notice_is_not_taken_for_our_own_error(connect):
    @envoi.agent
    async def inner(ctx):
        raise envoi.TaskNotFoundError("No such order")

    @envoi.agent
    async def outer(ctx):
        return (await collect(connect(inner).stream("go")))[-1].task.status

    reply = await connect(outer).send("go")
    assert (reply.state, reply.text) == (TaskState.FAILED, "No such order")
    assert reply.message.metadata["cause"]["code"] == -32001


async def test_an_executor_that_returns_its_answer_is_told_what_to_do(connect, caplog):
    class Returning(envoi.AgentExecutor):
        async def execute(self, ctx, updater):
            return "lost"

    assert (await connect(envoi.Agent(Returning(), envoi.AgentCard(name="x"))).send("go")).state is TaskState.FAILED
    assert "Pass it to the updater" in caplog.text


def test_what_could_never_run_is_refused_at_once():
    class Plain(envoi.AgentExecutor):
        def execute(self, ctx, updater):
            pass

    async def hook(ctx):
        yield "goodbye"

    with pytest.raises(TypeError, match="must be async"):
        envoi.Agent(Plain(), envoi.AgentCard(name="x"))
    with pytest.raises(TypeError, match="cannot yield"):
        executor(None).on_cancel(hook)
