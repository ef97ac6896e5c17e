"""The client against servers that fail, or that bend the protocol as real ones do."""

import asyncio
import email.utils
import json
import socket
import time

import httpx2
import pytest
from peer import Answer, card, error, events, result, task
from support import collect, shown

import envoi
from envoi import TaskState

WORKING, DONE = {"task": task("WORKING")}, {"statusUpdate": {"taskId": "t1", "status": task()["status"]}}
QUESTION = {"state": "TASK_STATE_INPUT_REQUIRED", "message": {"messageId": "q", "parts": [{"text": "Which?"}]}}


def chunk(text, append=True):
    return {
        "artifactUpdate": {"taskId": "t1", "artifact": {"artifactId": "a", "parts": [{"text": text}]}, "append": append}
    }


def methods(peer):
    return [request.json["method"] for request in peer.requests]


@pytest.fixture
def client(peer, connect):
    return connect(peer.url, resume_timeout=30, poll_interval=0.001)


@pytest.mark.parametrize(
    ("answer", "kind", "code", "said"),
    [
        (Answer(b"<h1>Bad gateway</h1>", 502), envoi.HTTPError, -32102, "HTTP 502 .*Bad gateway"),
        (Answer(b"Who are you?", 401), envoi.HTTPError, -32102, "HTTP 401 .*Who are you"),
        (Answer(b"", 308, {"location": "/rpc/"}), envoi.HTTPError, -32102, "redirects to '/rpc/'"),
        (Answer(b"<html>"), envoi.InvalidResponseError, -32106, "It begins '<html>'"),
        (result({"task": {"id": 5}}), envoi.InvalidResponseError, -32106, r"task\.id"),
        (Answer(b"[" * 5000), envoi.InvalidResponseError, -32106, "nests"),
        (Answer(b" " * 20_000), envoi.InvalidResponseError, -32106, "max_reply_bytes"),
        (error(-32001, "gone")._replace(status=400), envoi.TaskNotFoundError, -32001, "gone"),
        (error(-32004, "task not found"), envoi.TaskNotFoundError, -32001, "not found"),
        (error(-32050, "own"), envoi.A2AError, -32050, "own"),
        (None, envoi.TransportError, -32102, "Lost the connection"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_each_failure_has_its_own_class_sent_or_streamed(peer, connect, answer, kind, code, said):
    peer.card = card((f"{peer.url}/rpc?key=hunter2", "JSONRPC", "1.0"))
    client, peer.answers = connect(peer.url, max_reply_bytes=10_000), [answer, answer]
    for call in client.send("hi"), collect(client.stream("hi")):
        with pytest.raises(kind, match=said) as raised:
            await call
        assert (type(raised.value), raised.value.code) == (kind, code)
        assert kind is not envoi.HTTPError or raised.value.status_code == answer.status
        assert "hunter2" not in str(raised.value)
    assert len(peer.requests) == 2


async def test_a_refused_connection_and_one_that_hangs_have_their_cause(connect, closed_port):
    with pytest.raises(envoi.TransportError, match="Cannot connect") as raised:
        await connect(f"127.0.0.1:{closed_port}").send("hi")
    assert (type(raised.value), type(raised.value.__cause__)) == (envoi.TransportError, httpx2.ConnectError)
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        pytest.raises(envoi.RequestTimeoutError, match="connect_timeout"),
    ):
        await connect(f"https://127.0.0.1:{mute.getsockname()[1]}").send("hi", connect_timeout=0.05, retries=0)


async def test_silence_has_no_limit_but_the_deadline_whatever_the_http_client_says(peer, connect, cleanup):
    async def slowly(request):
        await asyncio.sleep(0.2)
        return result({"task": task(text="late")})

    impatient = await cleanup.enter_async_context(httpx2.AsyncClient(timeout=0.01))
    client, peer.answers = connect(peer.url, http_client=impatient), [slowly, slowly]
    assert (await client.send("hi")).text == "late"
    with pytest.raises(envoi.RequestTimeoutError, match=r"within 0\.05 seconds"):
        await client.send("hi", timeout=0.05)


async def test_a_result_without_its_wrapper_is_read_and_an_empty_one_is_not(peer, client):
    peer.answers = [result(task(text="bare")), result({})]
    assert (await client.send("hi")).text == "bare"
    with pytest.raises(envoi.InvalidResponseError, match="neither a task nor a message"):
        await client.send("hi")


def lines(*results, ending="\n"):
    return "".join(json.dumps(result(each).body, ensure_ascii=False) + ending for each in results).encode()


STREAM = WORKING, chunk("Tea\u2028", append=False), chunk("pot"), DONE
SSE = {"content-type": "text/event-stream; charset=iso-8859-1"}


def framed(template, start=b""):
    return Answer(start + b"".join(template % lines(each, ending="") for each in STREAM), headers=SSE)


@pytest.mark.parametrize(
    "answer",
    [
        result({"task": task(text="Tea\u2028pot")}),
        Answer(lines(*STREAM), headers={"content-type": "application/x-ndjson"}),
        Answer(lines(*STREAM, ending="\r\n")),
        Answer([result(each).body for each in STREAM]),
        events(WORKING, chunk("Tea\u2028"), {"futureUpdate": {}}, chunk("pot"), DONE),
        events(*STREAM[1:]),
        framed(b"data:%s\r\n\r\n", start=b"\xef\xbb\xbf"),
        framed(b"id: 1\rretry: 5\revent: update\rdata: %s\r\r"),
        framed(b": comment\n\nevent: ping\ndata: pong\n\ndata:\n\ndata:\ndata: %s\nunknown: field\n\n"),
    ],
    ids=["json", "ndjson", "lines", "array", "unknown event", "no task", "bom, crlf", "cr, named", "noise"],
)
async def test_a_stream_is_read_in_any_framing(peer, client, answer):
    peer.answers = [answer]
    updates = await collect(client.stream("hi"))
    assert (shown(updates), updates[-1].reply.state, len(peer.requests)) == ("Tea\u2028pot", TaskState.COMPLETED, 1)


@pytest.mark.parametrize("ending", [b"\n", b"\r", b"\r\n"])
@pytest.mark.parametrize("size", [1, 2, 3, 7, 100])
async def test_it_does_not_matter_where_the_network_cuts_the_bytes(peer, connect, cleanup, ending, size):
    body = framed(b": ping\ndata:\ndata: %s\n\n".replace(b"\n", ending), start=b"\xef\xbb\xbf").body

    async def pieces():
        for start in range(0, len(body), size):
            yield body[start : start + size]

    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, headers=SSE, content=pieces()))
    client = connect(peer.card, http_client=await cleanup.enter_async_context(httpx2.AsyncClient(transport=transport)))
    assert shown(await collect(client.stream("hi"))) == "Tea\u2028pot"


async def test_an_event_over_the_limit_is_refused(peer, connect):
    peer.answers = [events(WORKING, chunk("x" * 500_000), DONE)]
    with pytest.raises(envoi.InvalidResponseError, match="max_reply_bytes"):
        await collect(connect(peer.url, max_reply_bytes=200_000).stream("hi"))


async def test_03_over_http_json_asks_for_sse_and_falls_back_to_the_other_verb(peer, client):
    peer.card = card((peer.url, "HTTP+JSON", "0.3"))
    peer.answers = [
        Answer(status=405),
        Answer([WORKING, {"statusUpdate": {"status": {"state": "TASK_STATE_CANCELLED"}}}]),
    ]
    assert (await collect(client.subscribe("t1")))[-1].reply.state is TaskState.CANCELED
    assert [each[:2] for each in peer.requests] == [
        (verb, "/v1/tasks/t1:subscribe?alt=sse") for verb in ("GET", "POST")
    ]


async def test_a_send_that_returns_early_is_polled_to_its_end(peer, client):
    peer.answers = [result(WORKING), result(task("WORKING", "Te")), Answer(status=502), result(task(text="Tea"))]
    assert (await client.send("hi")).text == "Tea"
    peer.answers = [result(WORKING), *[result(task("WORKING"))] * 1000]
    with pytest.raises(envoi.RequestTimeoutError, match="Task t1 may still be running"):
        await client.send("hi", timeout=0.2)
    peer.answers = [result({"task": task("SUBMITTED")}), result(task("WORKING"))]
    assert (await client.send("hi", until=TaskState.WORKING)).state is TaskState.WORKING


@pytest.mark.parametrize(
    ("streaming", "refusals"),
    [(False, []), (None, [error(-32601)]), (True, [error(-32004, "Streaming is not supported by the agent")])],
)
async def test_an_agent_that_cannot_stream_is_polled(peer, client, streaming, refusals):
    peer.card["capabilities"]["streaming"] = streaming
    peer.answers = [*refusals, result(WORKING), *map(result, [task("WORKING", "Tea")] * 2), result(task(text="Teapot"))]
    assert [update.text for update in await collect(client.stream("hi"))] == ["", "Tea", "pot"]
    assert peer.requests[len(refusals)].json["params"]["configuration"] == {"returnImmediately": True}


async def test_a_stream_that_stops_early_goes_on_even_if_the_store_lags_behind_it(peer, client):
    peer.answers = [
        events(WORKING, chunk("Tea"), chunk("po")),
        result(task("WORKING", "Tea")),
        result(task(text="Teapot")),
    ]
    updates = await collect(client.stream("hi"))
    assert [(update.text, update.replaced) for update in updates[1:]] == [("Tea", False), ("po", False), ("t", False)]
    peer.answers = [events(WORKING)]
    with pytest.raises(envoi.TransportError, match="ended before task t1 did"):
        await collect(client.stream("hi", retries=0))


@pytest.mark.parametrize("stamp", [{}, {"timestamp": "2026-01-01T00:00:00Z"}])
async def test_a_follow_up_that_streams_only_the_old_question_gets_its_result(peer, client, stamp):
    asking = task() | {"status": QUESTION | stamp}
    peer.answers = [result(asking), events({"task": asking}), result(asking), result(task(text="Green"))]
    assert shown(await collect(client.stream("green", task_id="t1"))) == "Green"


async def test_a_message_ends_a_stream_whose_task_stays_working(peer, client):
    peer.answers = [events(WORKING, {"message": {"role": "ROLE_AGENT", "parts": [{"text": "Done"}]}})]
    assert (shown(await collect(client.stream("hi"))), len(peer.requests)) == ("Done", 1)


@pytest.mark.parametrize("texts", [["Te", "Tea", "Teapot"], ["Te", "a", "pot"]], ids=["so far", "pieces"])
async def test_several_messages_with_no_task_are_one_answer(peer, client, texts):
    peer.answers = [events(*({"message": {"taskId": "t1", "parts": [{"text": text}]}} for text in texts))]
    updates = await collect(client.stream("hi"))
    assert ([update.text for update in updates], updates[-1].reply.text) == (["Te", "a", "pot"], "Teapot")


async def test_half_a_message_is_no_answer_and_a_closing_task_erases_nothing(peer, client):
    whole = events(*({"message": {"taskId": "t1", "parts": [{"text": text}]}} for text in ("Tea", "Teapot")))
    peer.answers = [whole._replace(body=whole.body[:-20]), events(WORKING, chunk("Teapot"), {"task": task()})]
    with pytest.raises(envoi.TransportError, match="middle of an event"):
        await collect(client.stream("hi"))
    assert shown(await collect(client.stream("hi"))) == "Teapot"


async def test_an_error_while_polling_names_the_task_and_a_conversation_keeps_it(peer, client):
    peer.answers, chat = [result(WORKING), Answer(status=500)], client.conversation()
    with pytest.raises(envoi.HTTPError) as raised:
        await chat.send("hi")
    assert raised.value.details["taskId"] == chat.save()["task_id"] == "t1"


async def test_a_conversation_sends_both_ids_for_an_answer_and_then_only_the_context(peer, client):
    asking = task() | {"status": QUESTION}
    peer.answers = [result({"task": asking}), result(asking), result({"task": task()}), result({"task": task()})]
    chat = client.conversation()
    for text in "question", "answer", "new request":
        await chat.send(text)
    sent = [each.json["params"]["message"] for each in peer.requests if each.json["method"] == "SendMessage"]
    assert [(each.get("contextId"), each.get("taskId")) for each in sent] == [(None, None), ("c1", "t1"), ("c1", None)]
    assert all(isinstance(each.json["id"], str) for each in peer.requests)


async def test_a_read_is_repeated_up_to_retries_times(peer, client):
    peer.answers = [None, Answer(status=503), result(task())]
    assert (await client.get_task("t1")).id == "t1"
    peer.answers = [Answer(status=429), Answer(status=504), result(task())]
    with pytest.raises(envoi.HTTPError, match="504"):
        await client.get_task("t1", retries=1)
    peer.answers = [Answer(status=500), result(task())]
    with pytest.raises(envoi.HTTPError, match="500"):
        await client.get_task("t1")


async def test_retry_after_is_waited_for_unless_it_is_too_long(peer, client):
    in_an_hour = email.utils.formatdate(time.time() + 3600, usegmt=True)
    for asked in "3600", in_an_hour:
        peer.answers = [Answer(status=429, headers={"retry-after": asked}), result(task())]
        with pytest.raises(envoi.HTTPError, match="429"):
            await client.get_task("t1")
    peer.answers = [Answer(status=429, headers={"retry-after": "1"}), result(task())]
    getting = asyncio.create_task(client.get_task("t1"))
    assert not (await asyncio.wait([getting], timeout=0.8))[0]
    assert (await getting).id == "t1"


async def test_a_send_is_repeated_only_under_a_key_that_the_card_declares(peer, connect):
    peer.answers = [Answer(status=503)]
    with pytest.raises(envoi.HTTPError):
        await connect(peer.url).send("hi", idempotency_key="ignored there")
    peer.card["capabilities"]["extensions"] = [{"uri": "urn:envoi:idempotency-key:v1"}]
    peer.answers = [Answer(status=503), None, result({"task": task()})]
    await connect(peer.url).send("hi")
    assert methods(peer) == ["SendMessage"] * 4
    assert len({each.headers["idempotency-key"] for each in peer.requests[1:]}) == 1


async def test_a_send_that_could_not_connect_is_repeated(connect, cleanup):
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        port = sock.getsockname()[1]
    server, tries = envoi.Server(envoi.agent(lambda ctx: "up")), []
    cleanup.push_async_callback(server.stop)

    async def start_for_the_second(call):
        tries.append(call)
        if len(tries) == 2:
            await server.start(port=port)

    client = connect(card((f"http://127.0.0.1:{port}", "JSONRPC", "1.0")), interceptors=[start_for_the_second])
    assert ((await client.send("hi")).text, len(tries)) == ("up", 2)
