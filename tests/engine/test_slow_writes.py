"""Requests and stops that come while a task's write is on its way to the store."""

import asyncio
import contextlib

import apsw
import pytest
from services import sql
from support import DictStore, Puppet, asker, echo, is_held_up

import envoi
from envoi import TaskState


class Gated(DictStore):
    """While the gate is shut, a save waits."""

    def __init__(self):
        super().__init__()
        self.gate, self.waiting = asyncio.Event(), asyncio.Queue()
        self.gate.set()

    async def save(self, record):
        if not self.gate.is_set():
            self.waiting.put_nowait(record.id)
            await self.gate.wait()
        await super().save(record)


async def test_a_task_whose_id_its_handler_passed_on_can_be_canceled_before_it_is_stored(start, connect):
    puppet, store = Puppet(), Gated()
    client = connect((await start(puppet.agent, store=store)).url, retries=0)
    store.gate.clear()
    sending = asyncio.create_task(client.send("go"))
    canceling = asyncio.create_task(client.cancel_task((await puppet.started.get()).task_id))
    assert await is_held_up(canceling)
    store.gate.set()
    assert ((await canceling).status.state, (await sending).state) == (TaskState.CANCELED, TaskState.CANCELED)


async def test_an_answer_that_comes_while_a_cancel_is_being_saved_is_told_of_the_cancel(start, connect):
    store = Gated()
    client = connect((await start(asker, store=store)).url, retries=0)
    task_id = (await client.send("Tea")).task.id
    store.gate.clear()
    canceling = asyncio.create_task(client.cancel_task(task_id))
    await store.waiting.get()
    answering = asyncio.create_task(client.send("green", task_id=task_id))
    assert await is_held_up(answering)
    store.gate.set()
    with pytest.raises(envoi.UnsupportedOperationError, match="is canceled"):
        await answering
    assert (await canceling).status.state is TaskState.CANCELED


async def test_a_repeat_is_answered_while_the_store_takes_no_new_task(start, connect, postgres):
    client = connect((await start(echo, store=postgres)).url, retries=0)
    first = await client.send("hello", idempotency_key="k")
    sql(postgres, "CREATE FUNCTION envoi.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'full'; END $$")
    sql(postgres, "CREATE TRIGGER refuse BEFORE INSERT ON envoi.tasks EXECUTE FUNCTION envoi.refuse()")
    with pytest.raises(envoi.HTTPError, match="was not accepted"):
        await client.send("hello", idempotency_key="new")
    assert (await client.send("hello", idempotency_key="k")).task.id == first.task.id


async def test_a_repeat_is_told_to_come_back_if_its_key_cannot_be_read(start, connect, postgres):
    client = connect((await start(echo, store=postgres)).url, retries=0)
    first = await client.send("hello", idempotency_key="k")
    sql(postgres, "ALTER TABLE envoi.keys RENAME TO gone")
    with pytest.raises(envoi.HTTPError, match="was not accepted") as raised:
        await client.send("hello", idempotency_key="k")
    assert raised.value.status_code == 503
    sql(postgres, "ALTER TABLE envoi.gone RENAME TO keys")
    assert (await client.send("hello", idempotency_key="k")).task.id == first.task.id


@pytest.mark.measured
async def test_a_stop_that_cannot_wait_for_a_first_write_does_not_say_that_it_failed(start, connect):
    store = Gated()
    server = await start(echo, store=store)
    store.gate.clear()
    sending = asyncio.create_task(connect(server.url, retries=0).send("hello"))
    await store.waiting.get()
    await server.stop()
    with pytest.raises(envoi.HTTPError, match="may or may not have been accepted"):
        await sending


@pytest.mark.measured
async def test_a_caller_is_answered_while_another_program_keeps_sqlite_locked(start, connect, sqlite):
    client = connect((await start(echo, store=sqlite)).url, retries=0)
    with contextlib.closing(apsw.Connection(sqlite.removeprefix("sqlite:///"))) as db:
        db.set_busy_timeout(10_000)
        db.execute("BEGIN IMMEDIATE")
        with pytest.raises(envoi.HTTPError, match="accepted"):
            await client.send("refused")
    assert (await client.send("hi")).text == "hi"


@pytest.mark.measured
async def test_a_stop_does_not_wait_for_a_webhook_that_is_being_saved(start, connect):
    store = Gated()
    server = await start(asker, store=store)
    client = connect(server.url, retries=0)
    task_id = (await client.send("Tea")).task.id
    store.gate.clear()
    creating = asyncio.create_task(client.create_webhook(task_id, "https://hooks.test"))
    await store.waiting.get()
    await server.stop()
    with pytest.raises(envoi.HTTPError) as raised:
        await creating
    assert raised.value.status_code == 503
