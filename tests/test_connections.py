"""Connections that go silent, refusals that come early, and the limits on a call's other requests."""

import asyncio
import contextlib
import json
import socket

import grpc
import httpx2
import pytest
from google.protobuf import any_pb2
from google.rpc import error_details_pb2, status_pb2
from peer import card, result, task
from support import Puppet, collect, echo, shown, until
from test_odd_servers import DONE, WORKING, chunk

import envoi
from envoi.auth import Bearer, ClientCredentials

# A test's time limit goes by the loop's clock, which `skip_time` runs ahead.
skips_minutes = pytest.mark.timeout(1200)


@pytest.fixture
async def skip_time():
    """Returns a function after which the loop's clock runs fifty times as fast."""
    loop = asyncio.get_running_loop()
    real_time, skipped, tasks = loop.time, 0.0, []

    async def run_ahead():
        nonlocal skipped
        while True:
            await asyncio.sleep(0.01)
            skipped += 0.5

    loop.time = lambda: real_time() + skipped
    yield lambda: tasks.append(asyncio.create_task(run_ahead()))
    for each in tasks:
        each.cancel()


@pytest.fixture
def listen(cleanup):
    """Serves a function of a reader and a writer, and returns the address."""

    async def listen(serve):
        handlers = []

        async def handle(reader, writer):
            handlers.append(asyncio.current_task())
            with contextlib.suppress(OSError, EOFError, asyncio.CancelledError), contextlib.closing(writer):
                await serve(reader, writer)

        async def stop():
            server.close()
            for each in handlers:
                each.cancel()
            await asyncio.gather(*handlers)

        server = await asyncio.start_server(handle, "127.0.0.1", 0)
        cleanup.push_async_callback(stop)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    return listen


class Relay:
    """After `go_dark`, the connections that are open stay open and carry nothing. New ones work."""

    def __init__(self, address):
        self._address = address.rpartition("/")[2].split(":")
        self._open, self._dark = set(), set()

    def go_dark(self):
        self._dark |= self._open

    async def serve(self, reader, writer):
        far_reader, far_writer = await asyncio.open_connection(*self._address)
        self._open |= {writer, far_writer}
        with contextlib.closing(far_writer):
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))

    async def _copy(self, reader, writer):
        while data := await reader.read(65536):
            if writer not in self._dark:
                writer.write(data)
        if writer not in self._dark:
            writer.close()


@pytest.mark.slow
@skips_minutes
@pytest.mark.parametrize("timeout", [None, 3000])
async def test_a_stream_whose_connection_goes_dark_is_resumed(start, connect, listen, skip_time, dialect, timeout):
    puppet = Puppet()
    offered = (await connect((await start(puppet.agent, grpc=True)).url).card()).supported_interfaces
    relay = Relay(next(each.url for each in offered if each.protocol_binding == dialect.binding).rstrip("/"))
    address = await listen(relay.serve)
    interface = address if dialect.binding == "GRPC" else f"http://{address}", dialect.binding, dialect.version
    updates = connect(card(interface), timeout=timeout, connect_timeout=1000, resume_timeout=1000).stream("go")
    puppet.play("one ")
    seen = await until(updates, lambda update: update.text)
    relay.go_dark()
    puppet.finish("two")
    skip_time()
    assert shown(seen + await collect(updates)) == "one two"


@skips_minutes
@pytest.mark.parametrize("binding", ["JSONRPC", "GRPC"])
async def test_an_envoi_agent_that_thinks_for_minutes_keeps_its_one_stream(start, connect, skip_time, binding):
    @envoi.agent
    async def slow(ctx):
        yield "one "
        skip_time()
        await asyncio.sleep(120)
        yield "two"

    client = connect((await start(slow, grpc=True)).url, binding=binding, timeout=None, resume_timeout=30)
    updates = await collect(client.stream("go"))
    assert (shown(updates), sum(isinstance(each.event, envoi.Task) for each in updates)) == ("one two", 1)


@skips_minutes
@pytest.mark.parametrize("stream_goes_on", [True, False])
async def test_another_servers_silent_stream_is_left_only_once_its_task_has_moved_on(
    connect, listen, skip_time, stream_goes_on
):
    asked_twice, stored = asyncio.Event(), [task("WORKING", "Tea")] * 2

    def framed(*results):
        return "".join(f"data: {json.dumps(result(each).body)}\n\n" for each in results).encode()

    async def serve(reader, writer):
        is_stream = b"event-stream" in await reader.readuntil(b"\r\n\r\n")
        await reader.read(65536)
        writer.write(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n")
        if not is_stream:
            writer.write(json.dumps(result(stored.pop() if stored else task(text="Teacup")).body).encode())
            if not stored and stream_goes_on:
                asked_twice.set()
            return
        writer.write(framed(WORKING, chunk("Tea")))
        skip_time()
        await asked_twice.wait()
        writer.write(framed(chunk("pot"), DONE))

    interface = f"http://{await listen(serve)}", "JSONRPC", "1.0"
    client = connect(card(interface), timeout=None, connect_timeout=1000, resume_timeout=30)
    assert shown(await collect(client.stream("hi"))) == ("Teapot" if stream_goes_on else "Teacup")


@pytest.mark.parametrize("status", [401, 403, 413, 429])
async def test_a_refusal_that_comes_before_the_body_is_read_is_reported(connect, listen, binding, status):
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(f"HTTP/1.1 {status} X\r\ncontent-length: 2\r\nconnection: close\r\n\r\nno".encode())

    client = connect(card((f"http://{await listen(refuse)}", binding, "1.0")), token="t", retries=0)
    for call in client.send, lambda text: collect(client.stream(text)):
        with pytest.raises(envoi.HTTPError, match=f"HTTP {status} .*no"):
            await call("x" * 20_000_000)


async def test_a_large_message_whose_connection_is_lost_is_not_sent_twice(connect, listen):
    received = []

    async def hang_up(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        if received:
            writer.write(b"HTTP/1.1 400 X\r\ncontent-length: 0\r\n\r\n")
            received.append(await reader.read())
        else:
            received.append(await reader.readexactly(1_000_000))

    with pytest.raises(envoi.TransportError, match="Lost the connection"):
        await connect(card((f"http://{await listen(hang_up)}", "JSONRPC", "1.0"))).send("x" * 1_000_000)
    assert not any(received[1:])


class OwnAuth(httpx2.Auth):
    def __init__(self, url):
        self._url = url

    def auth_flow(self, request):
        yield httpx2.Request("POST", self._url)
        yield request


@pytest.mark.parametrize("way", ["JSONRPC", "GRPC", "in process"])
async def test_connect_timeout_holds_for_a_request_for_a_token(start, connect, way):
    server = await start(echo, grpc=True)
    target, binding = (server, None) if way == "in process" else (await connect(server.url).card(), way)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"https://127.0.0.1:{mute.getsockname()[1]}/token"
        options = {"binding": binding, "connect_timeout": 0.5, "retries": 0}
        with pytest.raises(envoi.RequestTimeoutError, match=f"{url} .*connect_timeout"):
            await connect(target, token=ClientCredentials("robot", "pw", token_url=url), **options).send("hi")
        if way != "in process":
            with pytest.raises(envoi.RequestTimeoutError, match="connect_timeout"):
                await connect(target, auth=OwnAuth(url), **options).send("hi")


async def test_timeout_holds_for_an_issuer_that_does_not_answer(start, connect, listen, dialect):
    token = ClientCredentials("robot", "pw", token_url=f"http://{await listen(lambda reader, _: reader.read())}")
    offered = await connect((await start(echo, grpc=True)).url, version=dialect.version).card()
    with pytest.raises(envoi.RequestTimeoutError, match=r"within 0\.2 seconds"):
        await connect(offered, token=token, **dialect.options).send("hi", timeout=0.2)


async def test_an_auth_renews_its_token_after_a_refusal_on_every_binding(start, connect, dialect):
    class Renewing(httpx2.Auth):
        def auth_flow(self, request):
            if (yield request).status_code == 401:
                headers = {**request.headers, "authorization": "Bearer new"}
                yield httpx2.Request(request.method, request.url, headers=headers, content=request.content)

    server = await start(echo, grpc=True, auth=Bearer({"new": "me"}))
    client = connect(server.url, auth=Renewing(), **dialect.options)
    assert ((await client.send("hi")).text, shown(await collect(client.stream("ho")))) == ("hi", "ho")


async def test_the_parameters_of_your_http_client_do_not_replace_a_calls_own(peer, connect, cleanup):
    own = await cleanup.enter_async_context(httpx2.AsyncClient(params={"key": "k"}))
    peer.answers = [result(task())]
    await connect(card((peer.url, "HTTP+JSON", "1.0")), http_client=own).get_task("t1", history_length=2)
    assert peer.requests[0].target == "/tasks/t1?historyLength=2&key=k"


async def test_grpc_takes_a_token_as_large_as_http_does_and_refuses_a_larger_one_for_good(start, connect):
    url = (await start(echo, grpc=True, auth=Bearer({"t" * 30_000: "me"}))).url
    offered = await connect(url).card()
    assert (await connect(offered, binding="GRPC", token="t" * 30_000).send("hi")).text == "hi"
    with pytest.raises(envoi.HTTPError) as raised:
        await connect(offered, binding="GRPC", token="t" * 100_000).send("hi")
    assert raised.value.status_code == 431


async def test_a_grpc_error_with_long_details_keeps_its_class(connect, cleanup):
    info = any_pb2.Any()
    info.Pack(
        error_details_pb2.ErrorInfo(reason="TASK_NOT_FOUND", domain="a2a-protocol.org", metadata={"a": "x" * 99_999})
    )
    status = status_pb2.Status(code=5, message="Gone", details=[info]).SerializeToString()

    async def refuse(request, context):
        await context.abort(grpc.StatusCode.NOT_FOUND, "Gone", (("grpc-status-details-bin", status),))

    server = grpc.aio.server()
    methods = {"GetTask": grpc.unary_unary_rpc_method_handler(refuse)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("lf.a2a.v1.A2AService", methods)])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    cleanup.push_async_callback(server.stop, None)
    with pytest.raises(envoi.TaskNotFoundError):
        await connect(card((address, "GRPC", "1.0"))).get_task("t1")
