"""Generated handlers, crashed at every point between and within their calls, against a model with no engine."""

import asyncio
import contextvars
import itertools
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import executor

import envoi
from envoi import TaskState
from envoi.testing import TestServer

NAMES = st.sampled_from("ab")
TICKS = st.sampled_from([0, 3, 20])
CALLS = st.one_of(
    st.tuples(st.sampled_from(["step", "closure", "fail", "stream"]), NAMES, TICKS),
    st.tuples(st.sampled_from(["sleep", "ask", "unanswered", "signal", "silence", "call", "say"])),
)
PROGRAMS = st.recursive(
    st.lists(CALLS, min_size=1, max_size=3),
    lambda inner: st.lists(
        st.one_of(
            CALLS,
            st.tuples(st.just("loop"), inner),
            st.tuples(st.sampled_from(["gather", "group"]), inner, inner),
        ),
        min_size=1,
        max_size=3,
    ),
    max_leaves=4,
)


def modelled(program, path, lane, said):
    """Each call says its own place, in the artifact of its branch."""
    for at, (kind, *rest) in enumerate(program):
        place = f"{path}.{at}"
        if kind == "loop":
            for round_ in range(2):
                modelled(rest[0], f"{place}r{round_}", lane, said)
        elif kind in ("gather", "group"):
            for number, branch in enumerate(rest):
                modelled(branch, f"{place}b{number}", f"{place}b{number}", said)
        else:
            said.setdefault(lane, []).append((kind, place))
    return said


class Trial:
    def __init__(self, program, crash_at):
        self.program, self.crash_at = program, crash_at
        self.points = itertools.count()
        self.recorded, self.reruns, self.children, self.crashes = set(), [], Counter(), []

        @envoi.agent(retries=1)
        async def child(ctx):
            self.children[ctx.text, ctx.task_id] += 1
            await self.point()
            return ctx.text

        self.child = child

    async def point(self):
        if next(self.points) == self.crash_at:
            self.crashes.append(contextvars.Context().run(asyncio.ensure_future, self.server.crash()))
            await asyncio.sleep(0)

    async def work(self, place, ticks, fails=False):
        if place in self.recorded:
            self.reruns.append(place)
        for _ in range(ticks):
            await asyncio.sleep(0)
        await self.point()
        if fails:
            raise ValueError(place)
        return place

    async def letters(self, place, ticks):
        yield place[0]
        yield (await self.work(place, ticks))[1:]

    async def run(self, ctx, say, program, path, lane):
        for at, (kind, *rest) in enumerate(program):
            place = f"{path}.{at}"
            branches = [(ctx, say, each, f"{place}b{n}", f"{place}b{n}") for n, each in enumerate(rest)]
            if kind == "loop":
                for round_ in range(2):
                    await self.run(ctx, say, rest[0], f"{place}r{round_}", lane)
            elif kind == "gather":
                await asyncio.gather(*itertools.starmap(self.run, branches))
            elif kind == "group":
                async with asyncio.TaskGroup() as group:
                    for branch in branches:
                        group.create_task(self.run(*branch))
            else:
                await self.call(ctx, lambda text: say(lane, text), place, kind, *rest)
                self.recorded.add(place)
                await say(lane, " ")
                await self.point()

    async def call(self, ctx, say, place, kind, name="", ticks=0):
        async def closure():
            return await self.work(place, ticks)

        if kind == "stream":
            async for piece in ctx.stream(name, self.letters, place, ticks):
                await say(piece)
            return
        make = {
            "step": lambda: ctx.step(name, self.work, place, ticks),
            "closure": lambda: ctx.step(name, closure),
            "fail": lambda: ctx.step(name, self.work, place, ticks, True, retries=1),
            "sleep": lambda: ctx.sleep(5),
            "ask": lambda: ctx.ask(place),
            "unanswered": lambda: ctx.ask("Never mind", timeout=5),
            "signal": lambda: ctx.wait_for(place),
            "silence": lambda: ctx.wait_for("never", timeout=5),
            "call": lambda: ctx.call(self.child, place),
            "say": lambda: asyncio.sleep(0),
        }[kind]
        try:
            result = await make()
        except TimeoutError:
            result = place if kind in ("unanswered", "silence") else "an early timeout"
        except envoi.StepError as error:
            result = str(error).rpartition(" ")[2]
        await say(getattr(result, "text", result) or place)

    async def execute(self, ctx, updater):
        async def say(lane, text):
            await updater.add_artifact(text, artifact_id=lane, append=True)

        await self.run(ctx, say, self.program, "p", "main")

    async def check(self):
        model = modelled(self.program, "p", "main", {})
        calls = [each for lane in model.values() for each in lane]
        signals = [place for kind, place in calls if kind == "signal"]
        async with TestServer(executor(self.execute, retries=1)) as self.server:
            reply = await self.server.send("go")
            for _ in range(4 * len(calls)):
                if reply.state.is_interrupted and reply.message.text != "Never mind":
                    reply = await self.server.send(reply.message.text)
                elif signals and not reply.state.is_terminal:
                    reply = await self.server.signal(signals[-1], signals.pop())
                elif not reply.state.is_terminal:
                    reply = await self.server.advance(5)
            await asyncio.gather(*self.crashes)
        assert reply.state is TaskState.COMPLETED, reply.text
        output = {each.artifact_id: each.text.split() for each in reply.task.artifacts}
        assert output == {lane: [place for _, place in said] for lane, said in model.items()}
        asked = [each.text for each in reply.task.history if each.role is envoi.Role.AGENT]
        assert sorted(set(asked) - {"Never mind"}) == sorted(place for kind, place in calls if kind == "ask")
        assert len(asked) <= sum(kind in ("ask", "unanswered") for kind, _ in calls)
        assert sorted(place for place, _ in self.children) == sorted(place for kind, place in calls if kind == "call")
        assert self.reruns == []
        return next(self.points)


async def crash_everywhere(program, most):
    points = await Trial(program, None).check()
    for crash_at in range(0, points, 1 + points // most):
        await Trial(program, crash_at).check()


@pytest.mark.measured
@settings(max_examples=25)
@given(PROGRAMS)
def test_a_crash_changes_nothing(program):
    asyncio.run(crash_everywhere(program, 8))


@pytest.mark.slow
@settings(max_examples=120)
@given(PROGRAMS)
def test_a_crash_changes_nothing_in_many_more_handlers(program):
    asyncio.run(crash_everywhere(program, 40))
