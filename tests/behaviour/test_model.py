"""Seeded random walks through a task's life, compared at every step with a model that shares no code with it."""

import asyncio
import random
from dataclasses import dataclass, field

import pytest
from support import Puppet, collect, opened, outline, until

import envoi
from envoi import TaskState, TaskStatus

ENDED = {"completed", "failed", "canceled", "rejected"}
PAUSED = {"input_required", "auth_required"}


@dataclass
class Model:
    state: str = "working"
    history: list = field(default_factory=lambda: ["start"])
    texts: list = field(default_factory=lambda: [""])  # one for each turn
    events: list = field(default_factory=list)

    def chunk(self, text):
        self.texts[-1] += text
        self.events.append(f"[{text}]")

    def status(self, state, said=None, closes_text=True):
        if closes_text and self.texts[-1]:
            self.events.append("[]")
        self.state = state
        self.events.append(state)
        self.history += [said] if said else []


class Walk:
    def __init__(self, client, dialect, puppet, rng):
        self.client, self.dialect, self.puppet, self.rng = client, dialect, puppet, rng
        self.model = Model()
        self.subscribers = []

    async def run(self):
        self.task_id = (await self.client.send("start", wait=False)).task.id
        self.real_id = (await self.puppet.started.get()).task_id
        witness = self.client.subscribe(self.task_id)
        await anext(witness)
        steps = [self.output] * 5 + [self.pause, self.answer] * 3 + [self.subscribe] * 2 + [self.end, self.cancel]
        seen = []
        for _ in range(20):
            await self.rng.choice(steps)()
            while len(seen) < len(self.model.events):
                seen += await until(witness, lambda _: True)
            await self.compare()
        await self.cancel()
        assert outline(seen + await collect(witness)) == self.as_seen(self.model.events)
        for joined_at, updates in self.subscribers:
            assert outline(await collect(updates)) == self.as_seen(self.model.events[joined_at:])

    def as_seen(self, words):
        return [word if "[" in word else self.dialect.shows(TaskState[word.upper()]).name.lower() for word in words]

    async def compare(self):
        task = await self.client.get_task(self.task_id)
        assert [task.status.state.name.lower()] == self.as_seen([self.model.state])
        assert [each.text for each in task.history] == self.model.history
        assert [each.text for each in task.artifacts] == [text for text in self.model.texts if text]

    async def output(self):
        if self.model.state == "working":
            for _ in range(self.rng.randint(1, 4)):
                text = str(self.rng.random())
                self.puppet.play(text)
                self.model.chunk(text)

    async def pause(self):
        if self.model.state == "working":
            state = self.rng.choice(sorted(PAUSED))
            self.puppet.play(getattr(TaskStatus, state)("question"))
            self.model.status(state, "question")

    async def end(self):
        if self.model.state == "working":
            state, item = self.rng.choice(
                [("completed", Puppet.END), ("rejected", TaskStatus.rejected()), ("failed", RuntimeError())]
            )
            self.puppet.play(item)
            self.model.status(state, closes_text=state != "failed")

    async def answer(self):
        if self.model.state in ENDED and self.dialect.version == "0.1":
            return  # it would start a new task
        sends = [self.client.send("answer", task_id=self.task_id, wait=False) for _ in range(self.rng.randint(1, 3))]
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        accepted = [each for each in outcomes if not isinstance(each, envoi.UnsupportedOperationError)]
        assert [type(each) for each in accepted] == [envoi.Reply] * (self.model.state in PAUSED)
        if accepted:
            await self.puppet.started.get()
            self.model.texts.append("")
            self.model.status("working", "answer")

    async def cancel(self):
        if self.model.state in ENDED:
            with pytest.raises(envoi.TaskNotCancelableError):
                await self.client.cancel_task(self.task_id)
            return
        await self.client.cancel_task(self.task_id)
        assert (await self.puppet.hooked.get()).task_id == self.real_id
        self.model.status("canceled", closes_text=False)

    async def subscribe(self):
        updates = self.client.subscribe(self.task_id)
        if self.model.state in ENDED:
            with pytest.raises(envoi.UnsupportedOperationError):
                await anext(updates)
            return
        opening, stored = (await opened(updates))[-1].task, await self.client.get_task(self.task_id)
        assert (opening.status, opening.artifacts) == (stored.status, stored.artifacts)
        assert opening == stored or self.dialect.version == "0.1"
        self.subscribers.append((len(self.model.events), updates))


@pytest.mark.heavy
async def test_random_lives_of_a_task_match_the_model(serve, dialect):
    puppet = Puppet()
    client = await serve(puppet.agent)
    endings = set()
    for seed in range(15):
        walk = Walk(client, dialect, puppet, random.Random(seed))
        await walk.run()
        endings.add(walk.model.state)
    assert endings == ENDED
    assert puppet.hooked.empty()
