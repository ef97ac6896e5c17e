"""Of an answer, a signal, a timeout and a cancel that race, on two replicas, exactly one wins."""

import asyncio
import random
from collections import Counter, defaultdict

import pytest

import envoi
from envoi import TaskState

TIMEOUT = 0.5


async def test_exactly_one_wins(start, connect, shared):
    seen = defaultdict(set)

    @envoi.agent
    async def agent(ctx):
        waits = [asyncio.ensure_future(each) for each in (ctx.ask("Well?", timeout=TIMEOUT), ctx.wait_for("go"))]
        # A cancel may come just after the timeout, and asyncio would then report an exception that nobody has read.
        waits[0].add_done_callback(lambda asked: asked.cancelled() or asked.exception())
        (winner,), (loser,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        loser.cancel()
        outcome = "timeout" if winner.exception() else winner.result()
        seen[ctx.task_id].add(outcome)
        await ctx.sleep(0.15)  # The replay must agree.
        return outcome

    servers = [await start(agent, store=shared) for _ in range(2)]
    clients = [connect(server) for server in servers]

    async def race(number):
        chance = random.Random(number)
        await asyncio.sleep(number * 0.04)
        task_id = (await chance.choice(clients).send("go")).task.id
        entrants = {
            "answer": lambda: chance.choice(clients).send("answer", task_id=task_id, wait=False),
            "second": lambda: chance.choice(clients).send("second", task_id=task_id, wait=False),
            "signal": lambda: chance.choice(servers).signal(task_id, "go", "signal"),
            "cancel": lambda: chance.choice(clients).cancel_task(task_id),
        }

        async def enter(name, delay):
            await asyncio.sleep(delay)
            try:
                await entrants[name]()
            except (envoi.UnsupportedOperationError, envoi.TaskNotCancelableError):
                return None
            return name

        names = [name for name in entrants if chance.random() < (0.25 if name == "cancel" else 0.7)]
        moment = TIMEOUT + chance.uniform(-0.08, 0.02) if number % 3 else 0  # A slow machine needs some early ones.
        accepted = set(await asyncio.gather(*(enter(name, moment + chance.uniform(0, 0.01)) for name in names)))
        reply = await chance.choice(clients).wait(task_id, until=TaskState.COMPLETED)
        answers = accepted & {"answer", "second"}
        assert {each.text for each in reply.task.history} - {"go", "Well?"} == answers
        assert len(seen[task_id] | answers) <= 1
        assert (reply.state is TaskState.CANCELED) == ("cancel" in accepted)
        if reply.state is TaskState.CANCELED:
            return "cancel"
        assert seen[task_id] == {reply.text} <= accepted | {"timeout"}
        return reply.text

    winners = Counter(await asyncio.gather(*map(race, range(60))))
    assert len(winners) > 2, winners


@pytest.mark.parametrize("signal", ["other", "go"])
async def test_an_answer_waits_to_see_what_an_earlier_signal_does(start, connect, shared, signal):
    """No replica runs turns when the two come, so the signal is still on its way when the answer is looked at."""

    @envoi.agent
    async def agent(ctx):
        waits = map(asyncio.ensure_future, [ctx.ask("Well?"), ctx.wait_for("go")])
        (winner,), _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return winner.result()

    front, worker = await start(agent, store=shared, role="requests"), await start(agent, store=shared, role="turns")
    client = connect(front)
    task_id = (await client.send("go")).task.id
    await worker.stop()
    await front.signal(task_id, signal, "signal")
    answering = asyncio.ensure_future(client.send("answer", task_id=task_id))
    await start(agent, store=shared, role="turns")
    (outcome,) = await asyncio.gather(answering, return_exceptions=True)
    assert isinstance(outcome, envoi.Reply if signal == "other" else envoi.UnsupportedOperationError)
    assert (await client.wait(task_id)).text == ("answer" if signal == "other" else "signal")
