"""Processes as event loops that take turns on one thread, under a clock that jumps to the next timer.

The engine, the SQL store and SQLite are the real ones. Only time, chance, threads and sockets are replaced, so a seed
gives the same run every time, and a minute of waiting takes no time. A process dies by never getting a turn again.
"""

import asyncio
import contextlib
import math
import random
from datetime import datetime
from types import SimpleNamespace
from unittest import mock

import httpx2

# The simulation has to stand in for the threads, which have no public name.
from envoi._protocol import ids_and_times
from envoi._stores.sql.heartbeat import Heartbeat
from envoi._stores.sqlite import dialect

_START = 1_800_000_000


class Loop(asyncio.BaseEventLoop):
    """`run_forever` returns as soon as there is nothing to do without waiting."""

    def __init__(self, world):
        super().__init__()
        self.wake_at = -math.inf
        self.is_dead = False
        self._world = world
        self._selector = self
        self.set_exception_handler(lambda _, context: world.loose_errors.append(context))

    def select(self, timeout):
        if timeout != 0:
            self.wake_at = math.inf if timeout is None else self._world.now + timeout
        if timeout != 0 or self.is_dead:
            self.stop()
        return []

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        self.wake_at = -math.inf


class InlineWorker:
    def __init__(self, name):
        pass

    def call(self, function, *args):
        future = asyncio.get_running_loop().create_future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def close(self):
        pass


class World(contextlib.ExitStack):
    def __init__(self, seed):
        super().__init__()
        self.chance = random.Random(seed)
        self.now = 0.0
        self.loose_errors = []
        self.loops = []
        self.servers = {}  # By port, each with its loop.
        self._exchanges = []
        self._remains = []

    def __enter__(self):
        def wall_clock():
            self.now += 1e-6  # No two readings are the same.
            return _START + self.now

        def start_heartbeat(heartbeat):
            heartbeat._stopped = asyncio.ensure_future(heartbeat._keep_beating())
            return asyncio.get_running_loop()

        replacements = {
            "time.monotonic": lambda: self.now,
            "time.time": wall_clock,
            "time.time_ns": lambda: round(wall_clock() * 1e6) * 1000,
            "os.urandom": self.chance.randbytes,
            "random.uniform": self.chance.uniform,
        }
        for name, replacement in replacements.items():
            self.enter_context(mock.patch(name, replacement))
        calendar = SimpleNamespace(now=lambda zone: datetime.fromtimestamp(wall_clock(), zone))
        self.enter_context(mock.patch.multiple(ids_and_times, _id_suffixes=[], datetime=calendar))
        self.enter_context(mock.patch.multiple(dialect, Worker=InlineWorker, _WATCH_SECONDS=0.2))
        self.enter_context(mock.patch.object(Heartbeat, "_start_thread", start_heartbeat))
        self.callback(self._unwind)
        return self

    def new_loop(self):
        self.loops.append(loop := Loop(self))
        return loop

    def run(self, coroutine):
        task = self.new_loop().create_task(coroutine)
        self._run_until(task.done)
        return task.result()

    async def on(self, loop, coroutine):
        """Awaits a coroutine that runs in another process. It is None if that dies first."""
        future = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))
        while not (future.done() or loop.is_dead):
            await asyncio.wait([future], timeout=0.1)
        return future.result() if future.done() else None

    def kill(self, loop):
        loop.is_dead = True
        self._remains += asyncio.all_tasks(loop)  # Or the garbage collector would run their `finally` blocks.
        for exchange in self._exchanges:
            if exchange.server_loop is loop:
                exchange.deliver(None)
            elif exchange.client_loop is loop:
                exchange.hang_up()

    def transport(self):
        return _Transport(self)

    def _run_until(self, condition):
        while not condition():
            living = [loop for loop in self.loops if not loop.is_dead]
            self.now = max(self.now, min(loop.wake_at for loop in living))
            assert self.now < math.inf, "every process waits for ever"
            self.chance.choice([loop for loop in living if loop.wake_at <= self.now]).run_forever()

    def _unwind(self):
        """The verdict is in. The dead come back only to close their files."""
        for loop in self.loops:
            loop.is_dead = False
            loop.run_forever()
        while tasks := [task for loop in self.loops for task in asyncio.all_tasks(loop)]:
            for task in tasks:
                task.get_loop().call_soon_threadsafe(task.cancel)
            limit = self.now + 30
            self.loops[0].call_at(limit, int)
            self._run_until(lambda tasks=tasks, limit=limit: all(task.done() for task in tasks) or self.now >= limit)
        for loop in self.loops:
            loop.close()


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, world):
        self._world = world

    async def handle_async_request(self, request):
        server, loop = self._world.servers.get(request.url.port, (None, None))
        if server is None or loop.is_dead:
            raise httpx2.ConnectError("Connection refused")
        exchange = _Exchange(server, loop, request, await request.aread())
        self._world._exchanges.append(exchange)
        start = await exchange.next_message()
        return httpx2.Response(start["status"], headers=start["headers"], stream=exchange)


class _Exchange(httpx2.AsyncByteStream):
    def __init__(self, server, loop, request, body):
        self.server_loop, self.client_loop = loop, asyncio.get_running_loop()
        self._requests, self._answers = asyncio.Queue(), asyncio.Queue()
        self._requests.put_nowait({"type": "http.request", "body": body})
        scope = {
            "type": "http",
            "method": request.method,
            "scheme": "http",
            "path": request.url.path,
            "query_string": request.url.query,
            "headers": [(name.lower(), value) for name, value in request.headers.raw],
        }

        async def send(message):
            self.deliver(message)

        def accept():
            self._serving = loop.create_task(server(scope, self._requests.get, send))

        loop.call_soon_threadsafe(accept)

    def deliver(self, message):
        if not (self.server_loop.is_dead and message):
            self.client_loop.call_soon_threadsafe(self._answers.put_nowait, message)

    def hang_up(self):
        self.server_loop.call_soon_threadsafe(self._requests.put_nowait, {"type": "http.disconnect"})

    async def next_message(self):
        if message := await self._answers.get():
            return message
        raise httpx2.ReadError("Connection reset")

    async def __aiter__(self):
        more = True
        while more:
            message = await self.next_message()
            more = message.get("more_body", False)
            yield message.get("body", b"")

    async def aclose(self):
        self.hang_up()
