"""Streams that are cut, and servers that restart, with a client that has its default patience."""

import asyncio
import itertools
import random

import pytest
from proxy import Proxy
from support import Puppet, collect, shown, until

import envoi
from envoi import TaskState

# So repetitive that a doubled or missing chunk cannot be told from the text alone.
COUNTING = "".join(f"{number % 3} " for number in range(150))


@envoi.agent
async def counter(ctx):
    for number in range(150):
        yield f"{number % 3} "
        await asyncio.sleep(0.002 * (number % 2))


def budgets(seed, first):
    rng = random.Random(seed)
    yield rng.randint(first, 4000)
    while True:
        yield rng.choice([rng.randint(1, 1500), rng.randint(1500, 12_000), rng.randint(1500, 12_000)])


async def exact_through_cuts(connect, card, url, first, **options):
    async def once(seed):
        async with Proxy(url, budgets(seed, first)) as proxy:
            endpoint = proxy.url + options.get("path", "") if "://" in url else proxy.address
            client = connect(card, endpoint=endpoint, resume_timeout=30, **options["speaks"])
            updates = await collect(client.stream("count"))
            await client.close()
        assert "".join(update.text for update in updates) == COUNTING
        assert (updates[-1].reply.state, any(update.replaced for update in updates)) == (TaskState.COMPLETED, False)
        assert proxy.cuts

    await asyncio.gather(*map(once, range(8)))


@pytest.mark.slow
@pytest.mark.parametrize("durable", [False, True])
async def test_envois_output_is_exact_through_cuts(start, connect, dialect, sqlite, durable):
    server = await start(counter, grpc=True, store=sqlite if durable else None)
    card = await connect(server.url, version=dialect.version).card()
    url = next(each.url for each in card.supported_interfaces if each.protocol_binding == dialect.binding)
    # Where the card declares idempotency keys, even a send that is cut before any answer is safe.
    await exact_through_cuts(connect, card, url, first=300 if durable else 1200, speaks=dialect.options)
    assert len(await collect(connect(server.url).list_tasks())) == 8


@pytest.mark.parametrize(("binding", "path"), [("JSONRPC", "/rpc"), ("HTTP+JSON", "/rest")])
async def test_a2a_sdks_output_is_exact_through_cuts(official_server, connect, binding, path):
    url = official_server("a2a-sdk 1")
    await exact_through_cuts(connect, await connect(url).card(), url, 1200, path=path, speaks={"binding": binding})


async def test_a_send_that_is_cut_is_repeated_under_a_key_and_runs_once(start, connect, sqlite):
    puppet = Puppet()
    url = (await start(puppet.agent, store=sqlite)).url
    async with Proxy(url, itertools.chain([1, 1, 1, 1], itertools.repeat(10**9))) as proxy:
        puppet.finish("done")
        reply = await connect(url, endpoint=proxy.url, resume_timeout=30).send("go")
    assert (reply.text, puppet.started.qsize(), proxy.cuts) == ("done", 1, 4)


async def test_a_cancel_whose_answer_is_lost_still_counts(start, connect):
    url = (await start(Puppet().agent)).url
    task = (await connect(url).send("go", wait=False)).task
    async with Proxy(url, iter([1, 10**9])) as proxy:
        assert (await connect(url, endpoint=proxy.url).cancel_task(task.id)).status.state is TaskState.CANCELED


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["kill", "terminate"])
@pytest.mark.parametrize("version", ["1.0", "0.3"])
async def test_output_is_exact_across_restarts_once_rollbacks_are_applied(
    launch, connect, sqlite, tmp_path, ending, version
):
    process = await launch(sqlite, retries=2, grace_period=0)
    client = connect(process.url, version=version, resume_timeout=60)
    blocking, updates = asyncio.create_task(client.send("hold open")), client.stream("hold open")
    seen = await until(updates, lambda update: update.text)
    await process.says("holding")
    await process.says("holding")
    getattr(process.popen, ending)()
    await asyncio.to_thread(process.wait)
    rest = asyncio.create_task(collect(updates))
    process = await launch(sqlite, retries=2, port=process.url.rpartition(":")[2])
    (tmp_path / "open").touch()
    seen += await rest
    assert shown(seen) == seen[-1].reply.text == (await blocking).text == f"attempt 2 by {process.popen.pid}"
    assert any(update.replaced for update in seen)
    assert len(set((tmp_path / "starts").read_text().split())) == 2


async def test_an_agent_that_stays_away_is_given_up_with_the_tasks_id(start, connect, sqlite):
    server = await start(Puppet(retries=1).agent, store=sqlite)
    updates = connect(server.url, resume_timeout=0.3).stream("go")
    task_id = (await anext(updates)).task.id
    await server.stop()
    with pytest.raises(envoi.TransportError, match="Cannot connect") as raised:
        await collect(updates)
    assert raised.value.details == {"taskId": task_id}
