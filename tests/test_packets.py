"""How Envoi's own HTTP server puts an answer on the wire."""

import asyncio
import contextlib
import json
import socket
import struct
import sys

import pytest
from support import echo, message, rpc

BODY = json.dumps(rpc("SendMessage", message=message("hi"))).encode()
POST = b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n" % len(BODY)


@contextlib.asynccontextmanager
async def connected(server):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.url.rpartition(":")[2])
    with contextlib.closing(writer):
        yield reader, writer


def data_segments_received(writer):
    info = writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
    return struct.unpack_from("I", info, 152)[0]  # This is `tcpi_data_segs_in` of Linux's `struct tcp_info`.


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts segments like this")
async def test_a_small_answer_is_one_packet(start):
    async with connected(await start(echo)) as (reader, writer):
        writer.write(POST + b"\r\n" + BODY)
        await reader.readuntil(b"TASK_STATE_COMPLETED")
        assert data_segments_received(writer) == 1


async def test_a_caller_that_waits_for_leave_to_send_its_body_gets_it(start):
    async with connected(await start(echo)) as (reader, writer):
        writer.write(POST + b"Expect: 100-continue\r\nConnection: close\r\n\r\n")
        assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
        writer.write(BODY)
        head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200")
    assert json.loads(body)["result"]["task"]["status"]["state"] == "TASK_STATE_COMPLETED"
