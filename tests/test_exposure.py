"""A server that strangers can reach: its limits, its addresses and its probes."""

import asyncio
import contextlib
import os
import resource
import sys
from urllib.parse import urlsplit

import pytest
from processes import ENVOI, running
from services import free_port
from support import ROOT, Puppet, collect, echo, eventually, rpc

import envoi

CARD = "/.well-known/agent-card.json"


async def raw(url, head, chunks=()):
    """Sends these bytes until the server answers or hangs up, and returns its answer and how many chunks it took."""
    reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
    answer, sent = asyncio.create_task(reader.read(65536)), 0
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        writer.write(head)
        with contextlib.suppress(ConnectionError):
            for chunk in chunks:
                if answer.done():
                    break
                writer.write(chunk)
                await writer.drain()
                await asyncio.sleep(0)
                sent += 1
        return await answer, sent
    return b"", sent


def post(*headers):
    return b"\r\n".join([b"POST / HTTP/1.1", b"host: localhost", b"content-type: application/json", *headers, b"", b""])


@pytest.mark.skipif(sys.platform != "linux", reason="caps another process's memory with prlimit")
async def test_under_a_memory_cap_huge_and_endless_requests_are_refused_and_the_next_one_works(launch, connect, http):
    process = await launch("memory:")
    resource.prlimit(process.popen.pid, resource.RLIMIT_DATA, (200 * 2**20,) * 2)
    megabyte = b" " * 2**20
    answer, sent = await raw(process.url, post(b"content-length: %d" % (100 * 2**20)), [megabyte] * 100)
    assert (answer[9:12], sent < 50) == (b"413", True)
    answer, sent = await raw(
        process.url, post(b"transfer-encoding: chunked"), [b"100000\r\n" + megabyte + b"\r\n"] * 1000
    )
    assert (answer[9:12], sent < 100) == (b"413", True)
    answer, sent = await raw(process.url, b"GET / HTTP/1.1\r\nx: ", [megabyte.replace(b" ", b"x")] * 1000)
    assert (answer, sent < 50) == (b"", True)
    _, sent = await raw(process.url, post(b"transfer-encoding: chunked") + b"0\r\n", [b"x: y\r\n" * 100_000] * 1000)
    assert sent < 100
    deep = await http.post(process.url, content=b"[" * 100_000 + b"]" * 100_000)
    assert deep.json()["error"]["code"] == -32600
    assert (await connect(process.url).send("still here")).text == "still here"


async def test_a_request_that_dawdles_is_given_up_and_a_long_answer_is_not(start, connect):
    puppet = Puppet()
    url = (await start(puppet.agent, request_timeout=0.2)).url
    patient = asyncio.create_task(connect(url).send("go"))
    body, head, silence = await asyncio.gather(
        raw(url, post(b"content-length: 9") + b"{"), raw(url, b"GET /"), raw(url, b"")
    )
    assert (body[0][9:12], head[0], silence[0]) == (b"408", b"", b"")
    puppet.finish("done")
    assert (await patient).text == "done"


async def test_parts_and_streams_have_limits_and_running_work_goes_on(start, connect, dialect):
    puppet = Puppet()
    client = connect(
        (await start(puppet.agent, grpc=True, max_parts=2, max_open_streams=1)).url, retries=0, **dialect.options
    )
    with pytest.raises(envoi.InvalidParamsError, match="max_parts"):
        await client.send(*"abc")
    updates = client.stream(*"ab")
    task_id = (await anext(updates)).task.id
    for refused in client.stream("go"), client.subscribe(task_id):
        with pytest.raises(envoi.HTTPError, match="max_open_streams") as raised:
            await anext(refused)
        assert raised.value.status_code == 503
    puppet.finish("done")
    assert (await collect(updates))[-1].reply.text == "done"
    puppet.finish("again")
    assert (await collect(client.stream("go")))[-1].reply.text == "again"


async def test_each_caller_has_a_rate_of_its_own(start, connect, http, dialect):
    url = (
        await start(echo, grpc=True, auth=envoi.auth.Bearer({"a": "alice", "b": "bob"}), max_requests_per_minute=2)
    ).url
    alice, bob = (connect(url, token=token, retries=0, **dialect.options) for token in "ab")
    for _ in range(2):
        await alice.send("hi")
    with pytest.raises(envoi.HTTPError, match="max_requests_per_minute") as raised:
        await alice.send("hi")
    refused = await http.post(url, json=rpc("ListTasks"), headers={"authorization": "Bearer a"})
    assert (raised.value.status_code, 0 < int(refused.headers["retry-after"]) <= 30) == (429, True)
    assert (await bob.send("hi")).text == "hi"


@pytest.mark.parametrize(
    ("proxies", "statuses"), [([], [200, 429, 429]), (["127.0.0.0/8"], [200, 200, 429]), ("*", [200, 200, 429])]
)
async def test_without_auth_the_rate_is_for_each_address_which_only_a_trusted_proxy_can_name(
    start, http, proxies, statuses
):
    url = (await start(echo, max_requests_per_minute=1, trusted_proxies=proxies)).url
    hops = "10.0.0.1", "10.0.0.2:1", "10.9.9.9, 10.0.0.2:2"
    assert [
        (await http.get(f"{url}/tasks", headers={"x-forwarded-for": each})).status_code for each in hops
    ] == statuses


async def test_the_cards_address_comes_from_the_setting_then_a_trusted_proxy_then_the_request(start, http):
    async def address(server, headers):
        return (await http.get(server.url + CARD, headers=headers)).json()["url"]

    told = {"x-forwarded-host": "agents.test", "x-forwarded-proto": "https", "x-forwarded-prefix": "/echo"}
    wary, trusting = await start(echo, trusted_proxies="10.0.0.0/8"), await start(echo, trusted_proxies="*")
    assert await address(wary, told) == wary.url.replace("http", "https") + "/"
    assert await address(trusting, told) == "https://agents.test/echo/"
    assert (
        await address(trusting, {"forwarded": 'host=made.up, for=a;host="agents.test:1";proto=https'})
        == "https://agents.test:1/"
    )
    assert await address(trusting, {"x-forwarded-host": "a/b", "x-forwarded-prefix": "?x"}) == trusting.url + "/"
    assert (
        await address(await start(echo, public_url="https://set.test", trusted_proxies="*"), told)
        == "https://set.test/"
    )


async def test_on_loopback_a_foreign_host_name_is_refused(start, http):
    async def statuses(server, *hosts):
        return [(await http.get(f"{server.url}/tasks", headers={"host": host})).status_code for host in hosts]

    assert await statuses(await start(echo), "rebound.test", "localhost:1", "[::1]", "localhost.test") == [
        421,
        200,
        200,
        421,
    ]
    named = await start(echo, public_url="https://set.test/a", allowed_hosts=["Also.test"])
    assert await statuses(named, "set.test", "also.test:8", "rebound.test", "a$b.test") == [200, 200, 421, 421]


async def test_cors_is_off_unless_an_origin_is_listed(start, http):
    async def allowed(server, origin):
        asking = {
            "origin": origin,
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization",
        }
        answers = (
            await http.options(server.url, headers=asking),
            await http.get(f"{server.url}/tasks", headers={"origin": origin}),
        )
        return [each.headers.get("access-control-allow-origin") for each in answers]

    listed = await start(echo, cors_origins="https://page.test/", auth=envoi.auth.Bearer({"t": "me"}))
    assert await allowed(listed, "https://page.test") == ["https://page.test"] * 2
    assert (
        await allowed(listed, "https://other.test")
        == await allowed(await start(echo), "https://page.test")
        == [None] * 2
    )


async def test_probes_need_no_credentials_and_ping_tells_when_turns_run(start, connect, http):
    puppet = Puppet()
    url = (await start(puppet.agent, auth=envoi.auth.Bearer({"t": "me"}))).url

    async def says(status):
        answer = (await http.get(f"{url}/ping")).json()
        return answer["status"] == status and 10**9 < answer["time_of_last_update"] < 10**10

    assert [(await http.get(url + path)).json() for path in ("/health", "/health/live")] == [{"status": "ok"}] * 2
    assert await says("Healthy")
    await connect(url, token="t").send("go", wait=False)
    assert await says("HealthyBusy")
    puppet.finish()
    await eventually(lambda: says("Healthy"))


def test_the_port_comes_from_the_environment_and_a_public_server_without_auth_warns(tmp_path):
    environment = {**os.environ, "PORT": str(free_port()), "SETTINGS": "{}"}
    command = *ENVOI, "serve", f"{ROOT}/tests/peers/durable.py:server"
    with running(*command, "--host", "0.0.0.0", cwd=tmp_path, env=environment) as process:
        assert (process.url.endswith(f":{environment['PORT']}"), "with no `auth`" in process.log) == (True, True)
    with running(*command, "--port", 0, cwd=tmp_path, env=environment) as process:
        assert "WARNING" not in process.log


async def test_a_card_that_asks_for_credentials_which_nobody_checks_is_warned_of(start, caplog):
    scheme = envoi.auth.Bearer({}).declaration
    needs = [envoi.SecurityRequirement(schemes={"b": envoi.StringList()})]
    await start(
        envoi.agent(card=envoi.AgentCard(security_schemes={"b": scheme}, security_requirements=needs))(lambda ctx: None)
    )
    assert "this server checks none" in caplog.text


async def test_log_records_carry_the_ids(connect, caplog):
    reply = await connect(envoi.agent(lambda ctx: 1 / 0)).send("go", context_id="line\nbreak")
    assert [(record.task_id, record.context_id) for record in caplog.records] == [(reply.task.id, "'line\\nbreak'")]


async def test_a_trailer_is_no_header(start):
    server = await start(echo, auth=lambda request: request.headers.get("x-user"))
    answer, _ = await raw(server.url, post(b"transfer-encoding: chunked") + b"0\r\nx-user: admin\r\n\r\n")
    assert answer[9:12] == b"401"


async def test_idempotency_keys_do_not_get_around_the_limit_on_streams(start, connect, sqlite):
    client = connect((await start(Puppet().agent, store=sqlite, max_open_streams=2)).url, retries=0)
    streams = [client.stream("go", idempotency_key=str(at)) for at in range(8)]
    firsts = await asyncio.gather(*map(anext, streams), return_exceptions=True)
    assert sum(not isinstance(each, Exception) for each in firsts) == 2
    await asyncio.gather(*(each.aclose() for each in streams))
