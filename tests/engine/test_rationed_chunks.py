"""Chunks that wait for their round while a server has many streams, and all that must not wait for them."""

import asyncio
import time

import pytest
from services import sql
from support import DictStore, Puppet, collect, is_held_up, outline, until

import envoi
from envoi import TaskStatus
from envoi._engine import journal, log

WORDS = [f"{number} " for number in range(20)]


@pytest.fixture
def crowded(monkeypatch):
    """After a server's first round of chunks the next is an hour away, so a test decides what comes in between."""
    monkeypatch.setattr(journal, "_WRITES_FOR_A_COMMIT", 10**9)
    monkeypatch.setattr(journal, "_LONGEST_CHUNK_PAUSE", 3600)
    monkeypatch.setattr(log, "_BACKLOG_SECONDS", 3600)


async def nothing(ctx):
    for item in ():
        yield item


class Talker:
    """An agent whose "two " waits for its round. Once `go_on` is set, it goes on with `rest`."""

    def __init__(self, rest=nothing):
        self._one_is_shown, self._two_is_made, self.go_on = asyncio.Event(), asyncio.Event(), asyncio.Event()

        @envoi.agent
        async def talker(ctx):
            yield "o"
            await ctx.checkpoint()
            yield "ne "  # This has the first round to itself.
            await self._one_is_shown.wait()
            yield "two "
            self._two_is_made.set()
            await self.go_on.wait()
            async for item in rest(ctx):
                yield item

        self.agent = talker

    async def begin(self, client):
        """The task's id, and the rest of its stream once that has shown "one "."""
        updates = client.stream("go")
        seen = await until(updates, lambda update: update.text == "ne ")
        self._one_is_shown.set()
        await self._two_is_made.wait()
        following = asyncio.ensure_future(anext(updates))
        assert await is_held_up(following)

        async def remaining():
            yield await following
            async for update in updates:
                yield update

        return seen[0].reply.task.id, remaining()


async def stored_text(client, task_id):
    return (await client.get_task(task_id)).artifacts[0].text


async def one_more_word(ctx):
    yield "three"
    await asyncio.Event().wait()


async def a_note(ctx):
    yield TaskStatus.working("Still here")
    await asyncio.Event().wait()


async def a_step(ctx):
    await ctx.step("step", str, 1)
    yield await asyncio.Event().wait()


async def a_sleep(ctx):
    yield await ctx.sleep(3600)


async def a_question(ctx):
    yield await ctx.ask("Which?")


async def an_error(ctx):
    yield 1 / 0


async def much_text(ctx):
    yield "x" * 200_000
    await asyncio.Event().wait()


async def a_blocked_loop(ctx):
    for _ in range(2):
        time.sleep(0.01)  # noqa: ASYNC251 (the carelessness under test)
        yield "."
    await asyncio.Event().wait()


@pytest.mark.parametrize("rest", [nothing, a_note, a_step, a_sleep, a_question, an_error, much_text, a_blocked_loop])
async def test_whatever_is_more_than_a_few_chunks_takes_them_along_at_once(crowded, start, connect, sqlite, rest):
    talker = Talker(rest)
    _, updates = await talker.begin(connect((await start(talker.agent, store=sqlite)).url))
    talker.go_on.set()
    assert (await anext(updates)).text == "two "


async def test_a_handler_waits_for_the_store_once_its_chunks_are_old(crowded, monkeypatch, start, connect, sqlite):
    talker = Talker(one_more_word)
    _, updates = await talker.begin(connect((await start(talker.agent, store=sqlite)).url))
    monkeypatch.setattr(log, "_BACKLOG_SECONDS", 0.01)
    talker.go_on.set()
    assert [(await anext(updates)).text for _ in range(2)] == ["two ", "three"]


async def test_the_next_round_comes_soon_however_large_the_last_one_was(monkeypatch, start, connect, sqlite):
    monkeypatch.setattr(journal, "_WRITES_FOR_A_COMMIT", 10**9)
    puppet = Puppet()
    updates = connect((await start(puppet.agent, store=sqlite)).url).stream("go")
    for word in WORDS[:4]:
        puppet.play(word)
        assert (await until(updates, lambda update: update.text))[-1].text == word


async def test_a_round_takes_the_short_procedure(start, connect, postgres):
    puppet = Puppet()
    updates = connect((await start(puppet.agent, store=postgres)).url).stream("go")
    puppet.play("one ")
    await until(updates, lambda update: update.text)
    # The long procedure sets this column whether or not it changes.
    sql(postgres, "CREATE FUNCTION envoi.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'long'; END $$")
    sql(postgres, "CREATE TRIGGER refuse BEFORE UPDATE OF state ON envoi.tasks EXECUTE FUNCTION envoi.refuse()")
    puppet.play("two ")
    assert (await anext(updates)).text == "two "
    sql(postgres, "DROP TRIGGER refuse ON envoi.tasks")


async def test_a_caller_who_gets_the_task_does_not_wait_for_the_round(crowded, start, connect, store):
    talker = Talker()
    client = connect((await start(talker.agent, store=store)).url)
    task_id, updates = await talker.begin(client)
    assert (await stored_text(client, task_id), (await anext(updates)).text) == ("one two ", "two ")


async def test_a_cancel_keeps_what_was_shown_and_nothing_comes_after_it(crowded, start, connect, store):
    talker = Talker()
    client = connect((await start(talker.agent, store=store)).url)
    task_id, updates = await talker.begin(client)
    await client.cancel_task(task_id)
    assert (outline(await collect(updates)), await stored_text(client, task_id)) == (["canceled"], "one ")


async def test_so_does_a_cancel_on_another_replica(crowded, start, connect, shared):
    talker = Talker()
    here, there = [connect((await start(talker.agent, store=shared)).url) for _ in range(2)]
    task_id, updates = await talker.begin(here)
    await there.cancel_task(task_id)
    assert (outline(await collect(updates)), await stored_text(here, task_id)) == (["canceled"], "one ")


async def test_a_stop_saves_the_chunks_that_wait(crowded, start, connect, durable):
    talker = Talker()
    server = await start(talker.agent, store=durable)
    task_id, updates = await talker.begin(connect(server.url))
    await server.stop()
    assert outline(await collect(updates)) == ["[two ]", "failed"]
    assert await stored_text(connect((await start(talker.agent, store=durable)).url), task_id) == "one two "


async def test_a_handler_that_awaits_between_its_chunks_is_not_held_up_by_their_round(crowded, start, connect):
    store = DictStore()

    @envoi.agent
    async def model(ctx):
        for word in WORDS:
            await asyncio.sleep(0.003)
            yield word

    updates = await collect(connect((await start(model, store=store)).url).stream("go"))
    assert [update.text for update in updates if update.text] == WORDS
    assert store.saves <= 3  # Its beginning, one round and its end.


async def test_many_streams_reach_their_readers_on_both_replicas_whole(start, connect, shared):
    all_are_followed = asyncio.Event()

    @envoi.agent
    async def model(ctx):
        await all_are_followed.wait()
        for word in WORDS:
            await asyncio.sleep(0.005)
            yield word

    here, there = [connect((await start(model, store=shared)).url) for _ in range(2)]
    streams = [here.stream("go") for _ in range(40)]
    streams += [there.subscribe(first.reply.task.id) for first in await asyncio.gather(*map(anext, streams))]
    await asyncio.gather(*map(anext, streams[40:]))
    all_are_followed.set()
    for updates in await asyncio.gather(*map(collect, streams)):
        assert [update.text for update in updates if update.text] == WORDS
