"""Many streams at once. Bytes are only stamped as they arrive, and are read and checked afterwards."""

import asyncio
import json
import resource
import sys
import time
from statistics import quantiles
from typing import NamedTuple

import uvloop
from harness import cpu_seconds, megabytes, serving
from loads import message


class Stream(asyncio.Protocol):
    def __init__(self):
        self.arrivals = []
        self.working, self.closed = asyncio.Event(), asyncio.Event()

    @classmethod
    async def open(cls, port, text):
        body = json.dumps(
            {"jsonrpc": "2.0", "id": 1, "method": "SendStreamingMessage", "params": {"message": message(text)}}
        )
        head = "POST / HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\na2a-version: 1.0\r\n"
        transport, stream = await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port)
        transport.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
        stream.transport = transport
        return stream

    def data_received(self, data):
        self.arrivals.append((time.monotonic(), data))
        if b"TASK_STATE_WORKING" in data:
            self.working.set()
        if data.endswith(b"0\r\n\r\n"):
            self.transport.close()

    def connection_lost(self, error):
        self.closed.set()

    def events(self):
        """Each with the time at which its last byte came."""
        pending = b""
        for moment, data in self.arrivals:
            *lines, pending = (pending + data).split(b"\n")
            yield from ((moment, json.loads(line[5:])["result"]) for line in lines if line.startswith(b"data:"))


class Paced(NamedTuple):
    median_ms: float
    p99_ms: float
    chunks_a_second: float  # Of the slowest stream, which should have 50.
    cpu_us: float  # What the server uses for each chunk.


def paced(server, streams, chunks):
    """The delay from a handler's update to the client, with each handler making 50 chunks a second."""

    async def listen(number):
        await asyncio.sleep(number / streams / 50)  # spread over one period
        stream = await Stream.open(server.port, f"pace {chunks}")
        await stream.closed.wait()
        return stream

    async def listen_to_all():
        return await asyncio.wait_for(asyncio.gather(*map(listen, range(streams))), 600)

    delays, rates, cpu_before = [], [], cpu_seconds(server.pid)
    heard = uvloop.run(listen_to_all())
    cpu = cpu_seconds(server.pid) - cpu_before
    for stream in heard:
        events = list(stream.events())
        updates = [(moment, event["artifactUpdate"]) for moment, event in events if "artifactUpdate" in event]
        said = [(moment, *map(float, update["artifact"]["parts"][0]["text"].split())) for moment, update in updates]
        if [number for _, number, _ in said] != list(range(chunks)) or "COMPLETED" not in str(events[-1]):
            sys.exit(f"A wrong stream: {len(said)} of {chunks} chunks")
        delays += [1000 * (arrived - made) for arrived, _, made in said]
        rates.append((chunks - 1) / (said[-1][0] - said[0][2]))
    percentiles = quantiles(delays, n=100)
    return Paced(percentiles[49], percentiles[98], min(rates), 1e6 * cpu / len(delays))


def open_stream_kilobytes(name, count):
    """What each stream adds to the server, with its connection, its task and its waiting handler."""

    async def measure(server):
        streams, sizes = [], []
        for batch in range(count // 100):
            streams += await asyncio.gather(*(Stream.open(server.port, "hang") for _ in range(100)))
            await asyncio.wait_for(asyncio.gather(*(each.working.wait() for each in streams[-100:])), 60)
            sizes.append((batch * 100, megabytes(server.pid)))
        if any(each.closed.is_set() for each in streams):
            sys.exit(f"{name} closed a stream")
        for each in streams:
            each.transport.abort()
        return 1000 * (sizes[-1][1] - sizes[0][1]) / sizes[-1][0]

    resource.setrlimit(resource.RLIMIT_NOFILE, (count + 1000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with serving(name) as server:
        return uvloop.run(measure(server))
