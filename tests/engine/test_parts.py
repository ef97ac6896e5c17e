"""The engine's loops, readers and count of the queue, at moments that a request cannot be timed to hit."""

import asyncio
import contextlib
from collections import Counter

import pytest

# None of these has a public name.
from envoi._engine.feeds import Feeds
from envoi._engine.queue import Queue
from envoi._engine.supervisor import Supervisor
from envoi._protocol.errors import UnavailableError
from envoi._protocol.tasks import TERMINAL
from envoi._stores.records import Batch

CHUNK = b'{"artifactUpdate":{}}'


async def test_a_loop_stops_although_its_step_swallows_the_cancellation():
    supervisor, runs = Supervisor(), asyncio.Queue()

    async def step():
        runs.put_nowait(None)
        loop.wake()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()

    loop = supervisor.add("Swallowing", step)
    supervisor.start()
    await runs.get()
    await supervisor.stop()
    assert runs.empty()


async def test_all_who_ask_for_a_count_while_one_is_under_way_share_the_next():
    class Store:
        counts = 0

        async def queue_lengths(self):
            self.counts += 1
            await asyncio.sleep(0)
            return Counter(ada=self.counts)

    queue = Queue(Store())
    await asyncio.gather(*(queue.count() for _ in range(9)))
    assert queue.lengths == {"ada": 2}


async def test_a_stream_that_opens_during_a_stop_gets_its_task_and_then_the_reason():
    feeds = Feeds(None, 9)
    feeds.cut_all("The server is stopping")
    cursor = feeds.follow("t", TERMINAL)
    cursor.start(b"the task", 0)
    assert await cursor.next() == [b"the task"]
    with pytest.raises(UnavailableError, match="stopping"):
        await cursor.next()


async def test_a_closed_stream_waits_for_nothing_and_keeps_no_log():
    feeds = Feeds(None, 9)
    cursor = feeds.follow("t", TERMINAL)
    cursor.close()
    assert (await cursor.next(), list(feeds.followed())) == ([], [])


async def test_a_reader_is_never_led_across_a_gap_in_the_log():
    class Store:
        async def read(self, task_id, after):
            return [batch for batch in (Batch(1, CHUNK), Batch(3, CHUNK)) if batch.seq > after]

    feeds = Feeds(Store(), 9)
    cursor = feeds.follow("t", TERMINAL)
    feeds.publish("t", 3)
    assert await cursor.next() == [CHUNK]
    with pytest.raises(UnavailableError, match="fell behind"):
        await cursor.next()
