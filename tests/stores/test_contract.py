"""What the engine may expect of a store. Every test runs on each of them."""

import asyncio
import itertools
import json

import pytest
from msgspec.structs import replace
from support import DictStore, eventually

# The contract has no public name.
from envoi import StoreError, TaskState
from envoi._engine.records import task_of
from envoi._protocol.ids_and_times import new_id, now_micros
from envoi._stores.base import READ_BYTES, StoreOptions, UnreachableError
from envoi._stores.records import NEVER, QUEUED, Alias, Entry, Head, Key, Kind, Owner, Query, Snapshot, Webhook, Write
from envoi._stores.urls import store_for

OWNER = Owner("ada \x00 é", "")
WORK = b'{"request":{"caller":{}}}'
MOMENT = 1_800_000_000_000_001


class Listener:
    def __init__(self):
        self.readers = set()

    def followed(self):
        return self.readers

    def changed(self, task_id, seq):
        pass

    def work_due(self):
        pass

    def webhooks_due(self):
        pass

    def supervise(self, name, step, interval):
        pass


class Tasks:
    """Writes as the engine would."""

    def __init__(self, store, listener):
        self.store, self.listener = store, listener
        self._numbers = itertools.count(1)

    def first(self, *, state=TaskState.WORKING, owner=OWNER, context_id="chat", age=0, holder=..., **extras):
        number = next(self._numbers)
        head_extras = {name: extras.pop(name) for name in ("wake_at", "queue_key", "hidden") if name in extras}
        moment = now_micros() - int(age * 1e6)
        head = Head(
            id=new_id(),
            caller=owner.caller,
            tenant=owner.tenant,
            context_id=context_id,
            created=moment,
            updated=moment,
            state=state,
            seq=0,
            turn=1,
            epoch=1,
            **{"holder": self.store.holder if holder is ... else holder, "hidden": False, **head_extras},
        )
        return Write(head, None, number, snapshot=Snapshot(0, task_json(head)), work=WORK, **extras)

    def next(self, head, texts=(), *, changes=None, **extras):
        events = [chunk(head, text) for text in texts]
        following = replace(head, **{"seq": head.seq + len(events), **(changes or {})})
        return Write(following, (head.epoch, head.seq), next(self._numbers), events, **extras)

    async def commit(self, *writes):
        outcomes = await self.store.commit(writes)
        return [await each if isinstance(each, asyncio.Future) else each for each in outcomes]

    async def put(self, write):
        assert await self.commit(write) == [True]
        return write.head

    async def new(self, **options):
        return await self.put(self.first(**options))

    async def reopen(self):
        """Opens the closed store as the next process would, with no retention."""
        await self.store.open(StoreOptions("tests", 10, 50, None, None, 1000, 2), self.listener)

    async def text_of(self, task_id, until=None):
        record = await self.store.load(task_id, until)
        stored = "".join(each["parts"][0]["text"] for each in json.loads(record.snapshot).get("artifacts", ()))
        updates = [json.loads(event).get("artifactUpdate") for event in record.tail]
        return stored + "".join(update["artifact"]["parts"][0]["text"] for update in updates if update)

    async def cancel(self, head, **options):
        status = {"state": "TASK_STATE_CANCELED", "timestamp": "2027-01-15T08:00:00.000001Z"}
        event = compact({"statusUpdate": {"taskId": head.id, "contextId": head.context_id, "status": status}})
        return await self.store.end(
            head.id, TaskState.CANCELED, event, MOMENT, **{"adopter": self.store.holder, **options}
        )


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def task_json(head, text=""):
    status = {"state": head.state, "timestamp": "2027-01-15T08:00:00.000001Z"}
    history = [{"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "go"}]}]
    artifacts = {"artifacts": [{"artifactId": "a", "parts": [{"text": text}]}]} if text else {}
    return compact({"id": head.id, "contextId": head.context_id, "status": status, **artifacts, "history": history})


def chunk(head, text):
    artifact = {"artifactId": "a", "parts": [{"text": text}]}
    return compact({"artifactUpdate": {"taskId": head.id, "artifact": artifact, "append": True}})


def key_for(write, digest="digest", *, lasts=3600, keeps_task=True):
    write.key = Key(digest, "content", write.head.id, 1, now_micros() + int(lasts * 1e6), keeps_task)
    return write


@pytest.fixture
def own():
    return DictStore()


@pytest.fixture(params=["memory", "sqlite", "postgres", "files", "own"])
def setting(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def opened(setting):
    return store_for(setting)


@pytest.fixture
async def tasks(opened):
    listener = Listener()
    await opened.open(StoreOptions("tests", 10, 50, 100, 200, 1000, 2), listener)
    yield Tasks(opened, listener)
    await opened.close()


async def test_a_task_is_read_back_as_it_was_written(tasks):
    write = tasks.first()
    head = await tasks.put(write)
    record = await tasks.store.load(head.id)
    assert (record.head, record.snapshot, record.work, list(record.tail)) == (head, write.snapshot.task, WORK, [])
    assert (await tasks.store.head(head.id), await tasks.store.held()) == (head, [head.id])
    assert await tasks.store.positions([head.id, "\x00"]) == [(head.id, 1, 0, False, False, 0)]
    for missing in new_id(), "nul \x00":
        assert (await tasks.store.head(missing), await tasks.store.load(missing)) == (None, None)
        assert (await tasks.store.webhooks(missing), await tasks.store.append(missing, Kind.SIGNAL, b"1", limit=9)) == (
            [],
            False,
        )
    await tasks.store.check()


async def test_a_write_needs_the_epoch_and_the_seq_that_the_store_has(tasks):
    start = await tasks.new()
    head = await tasks.put(tasks.next(start, "ab"))
    other = tasks.first()
    late, deposed = tasks.next(start, "x"), tasks.next(replace(head, epoch=0), "y")
    assert await tasks.commit(late, other) + await tasks.commit(deposed) == [False, True, False]
    assert await tasks.text_of(head.id) == "ab"


async def test_a_repeated_write_passes_and_counts_once(tasks):
    first = key_for(tasks.first())
    second = tasks.next(first.head, "ab")
    third = tasks.next(second.head, entries=[Entry(Kind.STEP, "pay", 2, MOMENT, b"17")])
    for write in first, first, second, second, first, third, third, second:
        await tasks.put(write)
    await tasks.cancel(third.head)
    await tasks.put(third)
    assert (await tasks.text_of(first.head.id), await tasks.store.entries(first.head.id)) == ("ab", list(third.entries))
    assert (await tasks.store.head(first.head.id)).state is TaskState.CANCELED


async def test_a_log_is_read_in_pieces_of_bounded_size(tasks):
    head = await tasks.new()
    for _ in range(6):
        head = await tasks.put(tasks.next(head, ["x" * (READ_BYTES // 8)] * 2))
    assert [batch.seq for batch in await tasks.store.read(head.id, 1)] == [2, 4, 6, 8]
    assert [batch.seq for batch in await tasks.store.read(head.id, 8)] == [10, 12]
    assert await tasks.store.read(head.id, 12) == []


async def test_an_interim_snapshot_shortens_the_tail_and_leaves_the_checkpoint(tasks):
    head = await tasks.put(tasks.next(await tasks.new(), "abc"))
    head = await tasks.put(tasks.next(head, "d", interim=Snapshot(4, task_json(head, "abcd"))))
    head = await tasks.put(tasks.next(head, "e"))
    assert len((await tasks.store.load(head.id)).tail) == 1
    assert [await tasks.text_of(head.id, until) for until in (None, 4, 2, 0)] == ["abcde", "abcd", "ab", ""]
    await tasks.put(tasks.next(head, snapshot=Snapshot(5, task_json(head, "new"))))
    assert await tasks.text_of(head.id) == "new"


@pytest.mark.parametrize("setting", ["memory", "sqlite", "postgres"], indirect=True)
async def test_a_message_stands_in_its_place_until_a_snapshot_has_it(tasks):
    """A store that rewrites whole tasks is always given a snapshot instead."""
    head = await tasks.put(tasks.next(await tasks.new(), "a"))
    messages = [Entry(Kind.MESSAGE, "", seq, MOMENT, compact({"message": {"messageId": str(seq)}})) for seq in (1, 3)]
    head = await tasks.put(tasks.next(head, "bcd", entries=messages))
    kinds = [next(iter(json.loads(entry)))[0] for entry in (await tasks.store.load(head.id)).tail]
    assert "".join(kinds) == "amaama"
    await tasks.put(tasks.next(head, snapshot=Snapshot(4, task_json(head, "abcd"))))
    assert await tasks.store.entries(head.id) == []


async def test_an_input_does_not_break_the_holders_guard_and_keeps_it_from_sleeping(tasks):
    head = await tasks.new()
    assert await tasks.store.append(head.id, Kind.SIGNAL, b'{"n":1}', limit=9)
    step = Entry(Kind.STEP, "load", 0, MOMENT, '"é \\u0000"'.encode())
    asleep = {"holder": QUEUED, "wake_at": now_micros() + 10**10}
    await tasks.put(tasks.next(head, changes=asleep, entries=[step, replace(step, name="pay")], work=WORK))
    entries = await tasks.store.entries(head.id)
    assert ([each.name for each in entries], entries[1]) == (["", "load", "pay"], step)
    (head,) = await tasks.store.claim(await tasks.store.queued(OWNER.caller, 9))
    await tasks.put(tasks.next(head, changes=asleep, work=WORK))
    assert (head.inputs, await tasks.store.claim([head.id])) == (1, [])
    assert await tasks.store.append(head.id, Kind.SIGNAL, b"2", limit=9)
    assert await tasks.store.queued(OWNER.caller, 9) == [head.id]
    await tasks.cancel(head)
    assert not await tasks.store.append(head.id, Kind.SIGNAL, b"3", limit=9)


async def test_a_steps_record_alone_is_guarded_like_any_write(tasks):
    head = await tasks.new()
    step = Entry(Kind.STEP, "step", 0, MOMENT, b"1")
    first, late = [tasks.next(head, entries=[step], is_only_steps=True) for _ in range(2)]
    assert (await tasks.commit(first), await tasks.store.entries(head.id)) == ([True], [step])
    await tasks.cancel(head)
    assert (await tasks.commit(late), await tasks.store.entries(head.id)) == ([False], [step])


async def test_chunks_alone_are_guarded_and_known_for_a_repeat_like_any_write(tasks):
    heads = [await tasks.new() for _ in range(3)]
    firsts = [tasks.next(head, "ab", is_only_chunks=True) for head in heads]
    assert await tasks.commit(*firsts) == await tasks.commit(*firsts) == [True] * 3
    going, canceled, taken_over = (write.head for write in firsts)
    await tasks.cancel(canceled)
    await tasks.put(tasks.next(taken_over, changes={"epoch": 2}))
    seconds = [tasks.next(head, "c", is_only_chunks=True) for head in (going, canceled, taken_over)]
    assert await tasks.commit(*seconds) == [True, False, False]
    assert await tasks.commit(*firsts[:2]) == [True, True]
    assert [await tasks.text_of(head.id) for head in heads] == ["abc", "ab", "ab"]
    assert await tasks.store.head(going.id) == seconds[0].head


@pytest.mark.parametrize("setting", ["memory", "sqlite", "postgres"], indirect=True)
async def test_chunks_alone_are_due_for_a_webhook(tasks):
    head = await tasks.new()
    assert await tasks.store.put_webhook(Webhook(head.id, "hook", b"{}", "1.0"))
    assert await tasks.store.claim_webhooks(9) == []
    await tasks.put(tasks.next(head, "ab", is_only_chunks=True))
    assert [(each.cursor, each.until) for each in await tasks.store.claim_webhooks(9)] == [(0, 2)]


async def test_a_sleeping_task_is_outside_the_queue_until_its_time(tasks):
    soon, late = [await tasks.new(holder=QUEUED, wake_at=now_micros() + delay) for delay in (-1, 10**10)]
    assert (await tasks.store.queue_lengths(), await tasks.store.queued_callers("", 9)) == ({}, [])
    await tasks.store.requeue(runs_turns=True)
    assert [head.id for head in await tasks.store.claim([soon.id, late.id])] == [soon.id]


async def test_tasks_with_one_queue_key_are_offered_one_at_a_time_in_order(tasks):
    first, second, other = [await tasks.new(holder=QUEUED, queue_key=key) for key in "kko"]
    assert await tasks.store.queued(OWNER.caller, 9) == [first.id, other.id]
    (first,) = await tasks.store.claim([first.id])
    assert await tasks.store.queued(OWNER.caller, 9) == [other.id]
    await tasks.put(tasks.next(first, changes={"holder": None}, work=WORK))
    assert await tasks.store.queued(OWNER.caller, 9) == [second.id, other.id]


async def test_a_line_is_in_the_order_of_its_commits_and_may_have_to_be_empty(tasks):
    first = await tasks.new(holder=None, state=TaskState.INPUT_REQUIRED)
    second = await tasks.new(holder=QUEUED, queue_key="k", must_be_first=True)
    third = await tasks.new(holder=QUEUED, queue_key="k", age=100)
    await tasks.put(tasks.next(first, changes={"holder": QUEUED, "queue_key": "k"}, work=WORK))
    assert await tasks.commit(tasks.first(queue_key="k", must_be_first=True)) == [False]
    await tasks.store.close()
    await tasks.reopen()
    assert [head.id for head in await tasks.store.line("k")] == [second.id, third.id, first.id]
    assert await tasks.store.queued(OWNER.caller, 9) == [second.id]


async def test_a_task_that_waits_for_input_is_queued_by_its_timer_or_a_signal_if_it_is_paused(tasks):
    waiting = {"holder": None, "state": TaskState.INPUT_REQUIRED}
    plain, timed, signalled = [await tasks.new(**waiting, wake_at=at) for at in (None, now_micros() - 1, NEVER)]
    unaware = await tasks.new()
    for head in plain, signalled, unaware:
        assert await tasks.store.append(head.id, Kind.SIGNAL, b"1", limit=1)
        assert not await tasks.store.append(head.id, Kind.SIGNAL, b"2", limit=1)
    await tasks.put(tasks.next(unaware, changes={"holder": None, "wake_at": NEVER}, work=WORK))
    await tasks.store.requeue(runs_turns=True)
    assert set(await tasks.store.queued(OWNER.caller, 9)) == {timed.id, signalled.id, unaware.id}


async def test_a_message_is_in_the_record_until_a_snapshot_has_seen_it(tasks):
    async def append(name, key=None):
        body = compact({"message": {"messageId": name}})
        return await tasks.store.append(head.id, Kind.MESSAGE, body, limit=9, key=key)

    async def history():
        return [each.message_id for each in task_of(await tasks.store.load(head.id)).history]

    head = await tasks.new()
    key = Key("digest", "content", head.id, 1, now_micros() + 10**9, False)
    assert [await append("a", key), await append("again", key), await append("b")] == [True, False, True]
    assert (await history(), await tasks.store.find_key("digest")) == (["m", "a", "b"], key)
    assert [each.input for each in await tasks.store.inputs(head.id, 1)] == [2]
    seen = {"changes": {"inputs": 1, "is_closing": True}, "snapshot": Snapshot(1, task_json(head), inputs=1)}
    await tasks.put(tasks.next(head, "x", **seen))
    assert (await history(), await append("late")) == (["m", "b"], False)
    assert abs(tasks.store.now() - now_micros()) < 1e6


async def test_the_queue_is_offered_by_caller_and_each_task_is_claimed_once(tasks):
    heads = [
        await tasks.new(holder=QUEUED, owner=Owner(name, ""), age=age) for age, name in enumerate(["b", "", "b", "c"])
    ]
    assert await tasks.store.queue_lengths() == {"": 1, "b": 2, "c": 1}
    assert await tasks.store.queued_callers("b", 9) == ["c", "", "b"]
    assert await tasks.store.queued_callers("", 2) == ["b", "c"]
    assert await tasks.store.queued("b", 9) == [heads[2].id, heads[0].id]
    claims = await asyncio.gather(*(tasks.store.claim([heads[2].id]) for _ in range(2)))
    assert [(head.holder, head.epoch) for claim in claims for head in claim] == [(tasks.store.holder, 2)]
    assert await tasks.store.queued("b", 1) == [heads[0].id]


async def test_an_ending_breaks_the_holders_guard_and_adopts_a_task_that_nobody_holds(tasks):
    running, queued = await tasks.new(), await tasks.new(holder=QUEUED)
    waiting = await tasks.new(state=TaskState.INPUT_REQUIRED, holder=None)
    assert await tasks.cancel(running, epoch=7) is None
    ended = [
        await tasks.cancel(running, epoch=1),
        await tasks.cancel(queued),
        await tasks.cancel(waiting, adopter=QUEUED),
    ]
    me = tasks.store.holder
    assert [(head.holder, head.epoch, head.seq) for head in ended] == [(me, 1, 1), (me, 2, 1), (QUEUED, 2, 1)]
    assert (await tasks.cancel(running), await tasks.commit(tasks.next(running, "x"))) == (None, [False])
    await tasks.put(tasks.next(ended[0], changes={"holder": None}))
    assert ((await tasks.store.load(running.id)).work, await tasks.store.held()) == (None, [queued.id])


async def test_a_key_goes_to_one_write_until_it_expires(tasks):
    await tasks.put(key_for(tasks.first(), lasts=-1))
    assert await tasks.store.find_key("digest") is None
    rivals = [key_for(tasks.first()) for _ in range(3)]
    outcomes = await tasks.commit(*rivals)
    assert sorted(outcomes) == [False, False, True]
    assert await tasks.store.find_key("digest") == rivals[outcomes.index(True)].key
    assert [await tasks.store.head(each.head.id) is not None for each in rivals] == outcomes


async def test_an_alias_moves_on_only_from_the_task_that_it_stands_for(tasks):
    first = await tasks.new(alias=Alias("a \x00", ""))
    assert await tasks.commit(tasks.first(alias=Alias("a \x00", ""))) == [False]
    second = await tasks.new(alias=Alias("a \x00", first.id))
    assert await tasks.store.find_alias(OWNER, "a \x00") == second
    assert await tasks.store.find_alias(Owner("bob", ""), "a \x00") is None


async def test_lists_are_filtered_and_paged(tasks):
    heads = [await tasks.new(context_id=context, age=9 - at) for at, context in enumerate("aabaa")]
    await tasks.new(context_id="a", hidden=True, age=20)
    await tasks.new(context_id="a", owner=Owner(OWNER.caller, "other"), age=20)
    ids = [head.id for head in heads]

    async def found(query, before=None, limit=9):
        return [ids.index(each.head.id) for each in await tasks.store.find(query, before, limit)]

    assert await found(Query(OWNER)) == [4, 3, 2, 1, 0]
    assert await found(Query(OWNER, "a"), (heads[4].updated, ids[4]), 2) == [3, 1]
    assert await found(Query(OWNER, since=heads[3].updated)) == [4, 3]
    assert await found(Query(OWNER, state=TaskState.COMPLETED)) == []
    assert [await tasks.store.count(Query(OWNER, context)) for context in ("", "a")] == [5, 4]
    assert [each.head.id for each in await tasks.store.earlier(heads[4], 2)] == [ids[3], ids[1]]
    assert [each.head.id for each in await tasks.store.earlier(heads[1], 9)] == [ids[0]]


async def test_webhooks_are_limited_whichever_way_they_come(tasks):
    head = await tasks.new()
    webhooks = [Webhook(head.id, f"{number} \x00", b"{}", "1.0") for number in range(5)]
    outcomes = await asyncio.gather(*map(tasks.store.put_webhook, webhooks[:4]))
    assert (sum(outcomes), await tasks.commit(tasks.next(head, work=WORK, webhook=webhooks[4]))) == (2, [False])
    kept = await tasks.store.webhooks(head.id)
    assert await tasks.store.put_webhook(replace(kept[0], config=b"[]"))
    await tasks.store.delete_webhook(head.id, kept[1].id)
    assert [each.config for each in await tasks.store.webhooks(head.id)] == [b"[]"]
    assert not await tasks.store.put_webhook(replace(webhooks[0], task_id=new_id()))


async def test_a_round_of_delivery_keeps_its_end_and_misses_no_later_event(tasks):
    head = await tasks.new()
    head = await tasks.put(tasks.next(head, "ab", work=WORK, webhook=Webhook(head.id, "w", b"{}", "1.0")))
    (held,) = await tasks.store.claim_webhooks(9)
    assert (held.cursor, held.until, await tasks.store.claim_webhooks(9)) == (0, 2, [])
    assert (await tasks.store.held_webhooks(), await tasks.store.webhook_backlog()) == ([held], 1)
    await tasks.put(tasks.next(head, "c", work=WORK))
    for cursor, until in (1, 2), (2, 3):
        await tasks.store.release_webhooks([replace(held, cursor=cursor, due=now_micros() - 1)])
        (held,) = await tasks.store.claim_webhooks(9)
        assert (held.cursor, held.until) == (cursor, until)
    await tasks.store.release_webhooks([replace(held, cursor=3, due=now_micros())])
    assert (await tasks.store.claim_webhooks(9), await tasks.store.webhook_backlog()) == ([], 0)


async def test_a_sweep_keeps_the_events_that_a_webhook_has_lost(tasks, monkeypatch):
    monkeypatch.setattr(StoreOptions, "log_grace", 0)
    await tasks.store.close()
    await tasks.reopen()
    first = tasks.first()
    first.webhook = Webhook(first.head.id, "hook", b"{}", "1.0")
    head = await tasks.put(tasks.next(await tasks.put(first), "a", work=WORK))
    last = tasks.next(head, "b", changes={"state": TaskState.COMPLETED, "holder": None})
    last.snapshot = Snapshot(2, task_json(last.head, "ab"))
    await tasks.put(last)
    (held,) = await tasks.store.claim_webhooks(9)
    await tasks.store.release_webhooks([replace(held, cursor=2, lost_after=1, error="no\0", failed_at=7, due=1)])
    await tasks.store.sweep()
    await tasks.store.maintenance.rewind_webhooks(head.id)
    (again,) = await tasks.store.claim_webhooks(9)
    assert (again.cursor, again.until, again.lost_after, again.error) == (1, 2, None, "no\0")
    assert [batch.seq for batch in await tasks.store.read(head.id, 0)] == [2]


async def test_a_sweep_drops_only_what_nothing_keeps(tasks):
    over = {"state": TaskState.COMPLETED, "holder": None, "age": 150}
    keyed = await tasks.put(key_for(tasks.first(**over)))
    followed = await tasks.new(**over)
    gone = [
        await tasks.put(
            key_for(tasks.first(**over, entries=[Entry(Kind.ERROR, "e", 0, 0, b"1")]), "k", keeps_task=False)
        ),
        await tasks.new(state=TaskState.INPUT_REQUIRED, holder=None, age=250, alias=Alias("name", "")),
    ]
    kept = [keyed, followed, await tasks.new(age=900), await tasks.new(**over | {"age": 50})]
    kept.append(await tasks.new(state=TaskState.INPUT_REQUIRED, holder=None, age=150))
    tasks.listener.readers.add(followed.id)
    await tasks.store.sweep()
    assert {each.head.id for each in await tasks.store.find(Query(OWNER), None, 9)} == {head.id for head in kept}
    leftovers = await tasks.store.entries(gone[0].id), await tasks.store.find_key("k")
    assert (leftovers, await tasks.store.find_alias(OWNER, "name")) == (([], None), None)


async def test_a_task_that_expires_leaves_its_alias_and_its_key_to_the_task_that_has_them_now(tasks):
    old = tasks.first(state=TaskState.COMPLETED, holder=None, age=150, alias=Alias("name", ""))
    await tasks.put(key_for(old, lasts=-1))
    new = key_for(tasks.first(alias=Alias("name", old.head.id)))
    await tasks.put(new)
    await tasks.store.sweep()
    assert await tasks.store.head(old.head.id) is None
    assert (await tasks.store.find_alias(OWNER, "name"), await tasks.store.find_key("digest")) == (new.head, new.key)


@pytest.mark.parametrize("setting", ["memory", "sqlite", "postgres"], indirect=True)
async def test_a_sweep_gets_past_many_tasks_that_keys_keep_and_comes_back_for_them(tasks):
    over = {"state": TaskState.COMPLETED, "holder": None}
    keyed = [key_for(tasks.first(**over, age=200), str(number), lasts=1) for number in range(700)]
    assert set(await tasks.commit(*keyed)) == {True}
    behind = await tasks.new(**over, age=150)
    await tasks.store.sweep()
    assert await tasks.store.head(behind.id) is None

    async def all_are_gone():
        await tasks.store.sweep()
        return not await tasks.store.count(Query(OWNER))

    await eventually(all_are_gone)


async def test_what_a_closed_store_held_is_queued_for_the_next(tasks):
    head = await tasks.new(queue_key="k")
    head = await tasks.put(tasks.next(head, "a", work=WORK, webhook=Webhook(head.id, "w", b"{}", "1.0")))
    await tasks.store.append(head.id, Kind.SIGNAL, b"1", limit=9)
    await tasks.store.claim_webhooks(9)
    await tasks.store.close()
    await tasks.reopen()
    await tasks.store.requeue(runs_turns=True)
    (claimed,) = await tasks.store.claim(await tasks.store.queued(OWNER.caller, 9))
    assert (claimed.epoch > head.epoch, claimed.queue_key, claimed.inputs) == (True, "k", 1)
    assert (await tasks.text_of(head.id), await tasks.text_of(head.id, 0)) == ("a", "")
    assert [each.body for each in await tasks.store.inputs(head.id, 0)] == [b"1"]
    assert [(each.cursor, each.until) for each in await tasks.store.claim_webhooks(9)] == [(0, 1)]


@pytest.mark.parametrize("setting", ["sqlite", "postgres"], indirect=True)
async def test_a_write_that_the_database_rejects_spoils_no_other_of_its_commit(tasks):
    writes = [tasks.first() for _ in range(5)]
    writes[3].head.state = None
    outcomes = await tasks.commit(*writes)
    assert (isinstance(outcomes.pop(3), StoreError), outcomes) == (True, [True] * 4)


@pytest.mark.parametrize("setting", ["sqlite", "postgres"], indirect=True)
async def test_a_closed_database_fails_every_write_of_a_long_commit(tasks):
    await tasks.store.close()
    outcomes = await tasks.commit(*(tasks.first() for _ in range(600)))
    await tasks.reopen()
    assert (list(map(type, outcomes)), await tasks.store.held()) == ([UnreachableError] * 600, [])


@pytest.mark.parametrize("setting", ["sqlite", "postgres"], indirect=True)
async def test_a_process_that_runs_no_turns_frees_a_dead_ones_webhooks_and_leaves_its_tasks(tasks):
    head = await tasks.new()
    head = await tasks.put(tasks.next(head, "a", webhook=Webhook(head.id, "w", b"{}", "1.0")))
    await tasks.store.claim_webhooks(9)
    await tasks.store.close()
    await tasks.reopen()
    await tasks.store.requeue(runs_turns=False)
    assert (len(await tasks.store.claim_webhooks(9)), await tasks.store.head(head.id)) == (1, head)
