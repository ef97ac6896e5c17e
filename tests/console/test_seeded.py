"""Chats while the agent is killed, other clients act and the page reloads, in an order that a seed decides.

ENVOI_CONSOLE_SEEDS=50 tries more than the usual seeds.
"""

import contextlib
import json
import os
import random

import pytest
from playwright.async_api import expect
from support import eventually

import envoi
from envoi import TaskState

pytestmark = pytest.mark.slow

STEPS = 40
SHOWN = """() => [...document.querySelectorAll("#log .task")].map((task) => ({
  id: task.dataset.id,
  state: task.querySelector("footer .badge").textContent,
  mine: [...task.querySelectorAll(".user")].map((each) => each.textContent),
  theirs: [...task.querySelectorAll(".said:not(.user)")].map((each) => each.textContent.trim()),
  output: [...task.querySelectorAll(".artifact")].map((each) => each.textContent.trim()),
}))"""

# In one step, so that nothing which the page puts back meanwhile is overwritten unseen.
TYPE_AFRESH = """(box, text) => {
  const before = box.value;
  for (box.value of ["", text]) box.dispatchEvent(new Event("input"));
  return before;
}"""


class Afternoon:
    """Each method is something that may happen next. None of them waits for what comes of it."""

    def __init__(self, seed, console, agent, other, is_in_process):
        self.chance = random.Random(seed)
        self.console, self.agent, self.other = console, agent, other
        self.is_up, self.is_in_process = True, is_in_process
        self.typed = []  # The word that marks each message.
        self.given_back = ""  # All that the page has left in the box, or has put back there.

    async def step(self):
        events = {self.say: 10, self.watch: 5, self.reload: 3, self.other_answers: 3, self.other_cancels: 1}
        events |= {self.cancel: 1, self.kill: 1, self.kill_in_mid_task: 2} if self.is_up else {self.start: 8}
        await self.chance.choices(list(events), list(events.values()))[0]()

    async def say(self, kind=None):
        self.typed.append(f"m{len(self.typed)}x")
        text = f"{kind or self.chance.choice(['count', 'count', 'interview', 'ask', 'plain'])} {self.typed[-1]}"
        self.given_back += await self.console.message.evaluate(TYPE_AFRESH, text)
        await self.console.message.press("Enter")

    async def kill_in_mid_task(self):
        await self.watch()
        await self.other_answers()
        await self.say("count")
        await self.watch()
        await self.kill()

    async def watch(self):
        """Until the page has no message in flight, which keeps the steps from all falling into one instant."""
        if self.is_up:
            await expect(self.console.states.filter(has_text="sending")).to_have_count(0)
            await expect(self.console.banner).to_be_hidden()

    async def reload(self):
        if self.is_up or not self.is_in_process:
            await self.console.page.reload()

    async def cancel(self):
        await self.console.page.evaluate("document.querySelector('#cancel')?.click()")

    async def other_answers(self):
        with contextlib.suppress(envoi.A2AError):
            async for task in self.other.list_tasks(state=TaskState.INPUT_REQUIRED):
                await self.other.send("theirs", task_id=task.id, wait=False)

    async def other_cancels(self):
        with contextlib.suppress(envoi.A2AError):
            for task in [each async for each in self.other.list_tasks()][:1]:
                await self.other.cancel_task(task.id)

    async def kill(self):
        self.agent.kill()
        self.is_up = False

    async def start(self):
        await self.agent.start()
        self.is_up = True


def as_it_should_be_shown(task):
    def text_of(part):
        return f"{{1}}n: {json.dumps(part.data['n'])}" if part.kind == "data" else part.text.strip()

    return {
        "id": task.id,
        "state": task.status.state.name.lower().replace("_", "-"),
        "mine": [each.text for each in task.history if each.role is envoi.Role.USER],
        "theirs": [each.text for each in task.history if each.role is envoi.Role.AGENT],
        "output": [text for each in task.artifacts if (text := "".join(map(text_of, each.parts)))],
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("ENVOI_CONSOLE_SEEDS", 2))))
async def test_once_things_are_quiet_the_page_equals_a_fresh_one_and_the_store(
    console, page, clerk, console_for, connect, seed
):
    agent, is_in_process = await clerk().start(), seed % 2 == 1
    other = connect(agent.url, retries=0)
    await console.open(agent.console if is_in_process else await console_for(agent.url))
    afternoon = Afternoon(seed, console, agent, other, is_in_process)
    await afternoon.kill_in_mid_task()
    for _ in range(STEPS):
        await afternoon.step()
    if not afternoon.is_up:
        await afternoon.start()

    seen = {}

    async def agree():
        tasks = [each async for each in other.list_tasks(include_artifacts=True)]
        stored = [as_it_should_be_shown(each) for each in sorted(tasks, key=lambda task: task.id)]
        seen.update(stored=stored, shown=await page.evaluate(SHOWN))
        return seen["shown"] == stored and not any(each["state"] in ("submitted", "working") for each in stored)

    try:
        await eventually(agree)
    finally:
        assert seen["shown"] == seen["stored"]
    stored = " ".join(text for each in seen["stored"] for text in each["mine"])
    given_back = afternoon.given_back + await console.message.input_value()
    assert [word for word in afternoon.typed if stored.count(word) > 1] == []
    assert [word for word in afternoon.typed if word not in stored + given_back] == []

    await expect(console.banner).to_be_hidden()
    live = await console.log.inner_html()
    await page.reload()
    await expect(console.states).to_have_text([each["state"] for each in seen["stored"]])
    assert await console.log.inner_html() == live
