"""One simulated run, and all the runs of a scenario."""

import asyncio
import contextlib
import itertools
import logging
import random
import tempfile
from collections import Counter
from functools import partial
from unittest import mock

import httpx2
from faults import agent, checker
from faults.traffic import Caller, Witness, note_post, stored_tasks

import envoi
from envoi._engine.webhooks.poster import Poster  # The simulation has no sockets.

from .scenarios import SCENARIOS
from .stores import STORES, Injector
from .world import World

_runs = itertools.count()
_REMOTE_PORT = 99
_ANSWER_SECONDS = _SETTLE_SECONDS = 90


class PatientCaller(Caller):
    """It never hangs up, so a request that gets no answer is the server's fault."""

    retry_pause = 1

    @contextlib.asynccontextmanager
    async def _patience(self, method):
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                yield
        except TimeoutError:
            self._witness.surprises.append(f"{method} got no answer")
            raise


class Run:
    def __init__(self, world, store, injector, *, handler=None, options=None, has_remote=False, **settings):
        self.witness = Witness()
        self.ports = list(range(1, store.replicas + 1))
        self.hooks = Counter()
        self.notes = []  # For a scenario's own handler.
        self.deaths = 0
        self._world, self._store, self._injector = world, store, injector
        self._handler, self._options, self._has_remote = handler, options or {}, has_remote
        self._settings = {"lease": 4, "grace_period": 0.05, "allow_webhooks_to": ["127.0.0.1"], **settings}
        self._starts = []
        self._remote_name = f"remote {next(_runs)}"  # Or the agent of an earlier run could be found by its address.
        injector.on_death = self._died

    async def play(self, scenario):
        """Returns the violations."""
        self._own_loop = asyncio.get_running_loop()
        name = f"caller-{self._world.chance.random()}"
        self.caller = PatientCaller(name, self.ports, "http://127.0.0.1/hook", self.witness, self._world.transport())
        if self._has_remote:
            await self._serve(_REMOTE_PORT, envoi.Server(agent.make()))
        for port in self.ports:
            await self._start(port)
        self._store.audit()
        self._injector.is_counting = True
        try:
            await scenario(self)
            await self.settle()
        except AssertionError as error:
            return [(str(error), "the scenario")]
        finally:
            self._injector.is_counting = False
        await self.settle()  # The fault may have come at the very end.
        await asyncio.sleep(1.5)  # A write or a loop that has failed pauses for up to a second.
        stored = await stored_tasks(self.caller.http, self.ports[0])
        found = checker.violations(self.witness, stored, self._store.batches())
        found += [("a task or a webhook is still held", "the store")] * bool(self._store.unsettled())
        for port in self.ports:
            health = await self.caller.http.get(f"http://127.0.0.1:{port}/health")
            found += [("not ready after the fault", health.text)] * (health.status_code != 200)
        return found + [("an error that nobody caught", repr(each)) for each in self._world.loose_errors]

    async def settle(self):
        """Waits until the fault is over, every server is up and nothing is held, or else for a long time."""
        give_up = self._world.now + _SETTLE_SECONDS
        while self._world.now < give_up:
            is_busy = self._world.now < self._injector.busy_until or not all(each.done() for each in self._starts)
            if not (is_busy or self._store.unsettled()):
                break
            await asyncio.sleep(0.1 if self._injector.is_counting else 0.5)

    async def restart(self, port):
        server, loop = self._world.servers[port]
        if not loop.is_dead:
            async with asyncio.timeout(30):
                await self._world.on(loop, server.stop())
            if not loop.is_dead:
                self._world.kill(loop)
                await self._start(port)

    async def signal(self, task_id, name, value):
        """Until a server has said that it is committed, so it may come more than once."""

        async def send(server):
            with contextlib.suppress(envoi.StoreError):
                with contextlib.suppress(envoi.UnsupportedOperationError):  # An earlier try has ended the task.
                    await server.signal(task_id, name, value)
                return True

        while True:
            server, loop = self._world.servers[self._world.chance.choice(self.ports)]
            if not loop.is_dead and await self._world.on(loop, send(server)):
                return
            await asyncio.sleep(1)

    async def remote_tasks(self):
        return await stored_tasks(self.caller.http, _REMOTE_PORT)

    async def _start(self, port, after=0):
        """As a supervisor would, until it is up."""
        await asyncio.sleep(after)
        while True:
            with contextlib.suppress(envoi.StoreError):
                return await self._serve(port, envoi.Server(self._agent(), self._store.setting(), **self._settings))
            await asyncio.sleep(1)

    async def _serve(self, port, server):
        loop = self._world.new_loop()
        loop.port = port
        try:
            async with asyncio.timeout(20):
                if await self._world.on(loop, _started(server)):
                    self._world.servers[port] = server, loop
        except TimeoutError:  # A TaskStore may take as long as it likes to list its records.
            self._died(loop)

    def _agent(self):
        """A scenario's own handler is given the run, and a RemoteAgent if it has asked for one."""
        remote = None
        if self._has_remote:
            http = httpx2.AsyncClient(transport=self._world.transport(), trust_env=False)
            remote = envoi.RemoteAgent(f"http://127.0.0.1:{_REMOTE_PORT}", name=self._remote_name, http_client=http)
        made = agent.make(partial(self._handler, self, remote) if self._handler else agent.work, **self._options)

        @made.on_cancel
        async def hook(ctx):
            await asyncio.sleep(0.01)
            self.hooks[ctx.task_id] += 1

        return made

    def _died(self, loop):
        self.deaths += 1
        self._world.kill(loop)
        self._store.bury(loop)
        self._starts.append(asyncio.run_coroutine_threadsafe(self._start(loop.port, after=1), self._own_loop))


async def _started(server):
    await server._lifecycle.start()  # `lifespan` would also listen for signals.
    return True


def run_once(store, scenario, mode, chosen, *, seed, folder):
    """Spoils the call with the number `chosen`. Returns the names of all calls, and the violations."""
    function, settings = SCENARIOS[scenario]
    with tempfile.TemporaryDirectory(dir=folder) as own, contextlib.ExitStack() as stack:
        logging.disable()
        stack.callback(logging.disable, logging.NOTSET)
        world = World(seed)
        injector = Injector(world, mode, chosen)
        run = Run(world, STORES[store](stack, own, injector), injector, **settings)

        async def post(poster, config, version, seq, body):
            await asyncio.sleep(0.005)
            note_post(run.witness, seq, body)
            return 200

        with mock.patch.object(Poster, "post", post), world:
            violations = world.run(run.play(function))
            return list(injector.calls), violations


def run_all(store, scenario, *, seed, every=1, until=None):
    """Spoils each call of an undisturbed run in turn, in every way. `every` thins that out evenly.

    It stops early at a violation whose rule has the text `until`.
    Returns the number of runs, and the violations, each with what was spoiled.
    """
    with tempfile.TemporaryDirectory() as folder:
        run_once(store, scenario, None, None, seed=seed, folder=folder)  # It leaves the file that the others copy.
        calls, found = run_once(store, scenario, None, None, seed=seed, folder=folder)
        violations = [(rule, f"undisturbed: {place}") for rule, place in found]
        cases = [(mode, chosen) for chosen in range(len(calls)) for mode in STORES[store].modes][seed % every :: every]
        if until:
            random.Random(seed).shuffle(cases)  # The cases that break a rule lie together, and may be the last ones.
        for runs, (mode, chosen) in enumerate(cases, 1):
            made, found = run_once(store, scenario, mode, chosen, seed=seed, folder=folder)
            if made[: chosen + 1] != calls[: chosen + 1]:
                found.append(("the seed did not give the same run", "the calls before the fault"))
            violations += [(rule, f"{mode} at call {chosen} ({calls[chosen]}): {place}") for rule, place in found]
            if until and any(until in rule for rule, _ in found):
                return runs, violations
    return len(cases), violations
