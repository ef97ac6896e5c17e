"""What goes out with a request: headers, metadata, auth, the work of interceptors, and who may see it."""

import asyncio

import httpx2
import pytest
from peer import Answer, Peer, card, result, task
from support import collect

import envoi


@envoi.agent
async def telling(ctx):
    await asyncio.sleep(0.01)  # so that calls overlap
    modes, own = ctx.configuration.accepted_output_modes, {k: v for k, v in ctx.headers.items() if k.startswith("my-")}
    return {"text": ctx.text, "metadata": ctx.metadata, "extensions": ctx.extensions.requested, "modes": modes, **own}


@pytest.fixture
async def url(start):
    return (await start(telling, grpc=True)).url


async def test_a_calls_options_add_to_the_clients(url, connect, dialect):
    defaults = {"headers": {"My-A": "1", "My-B": "1"}, "metadata": {"a": 1, "b": 1}, "extensions": ["urn:a"]}
    client = connect(url, accepted_output_modes=["a/b"], **defaults, **dialect.options)
    reply = await client.send("hi", headers={"my-b": "2"}, metadata={"b": 2}, extensions=["urn:b"])
    expected = {"metadata": {"a": 1, "b": 2}, "extensions": ["urn:a", "urn:b"], "my-a": "1", "my-b": "2"}
    assert reply.data == {"text": "hi", "modes": ["a/b"], **expected}
    assert (await client.send("hi")).data["my-b"] == "1"


async def test_concurrent_calls_each_carry_their_own_headers(url, connect, dialect):
    client = connect(url, **dialect.options)
    replies = await asyncio.gather(*(client.send("hi", headers={"my-pass": str(n)}) for n in range(10)))
    assert [reply.data["my-pass"] for reply in replies] == list("0123456789")


async def test_interceptors_see_and_change_each_call(url, connect, dialect):
    seen = []

    def stamp(call):
        seen.append((call.operation, call.binding, call.version))
        call.headers["My-Stamp"] = "1"

    async def shout(call):
        if isinstance(call.request, envoi.SendMessageRequest):
            call.request.message.parts[0].text += "!"

    client = connect(url, interceptors=[stamp, shout], **dialect.options)
    for reply in await client.send("hi"), (await collect(client.stream("hi")))[-1].reply:
        assert (reply.data["text"], reply.data["my-stamp"]) == ("hi!", "1")
    await client.get_task(reply.task.id)
    assert [name for name, _, _ in seen] == ["GetAgentCard", "SendMessage", "SendStreamingMessage", "GetTask"]
    assert seen[-1][1:] == (dialect.binding, dialect.version)


async def test_auth_that_fetches_a_token_works_on_every_binding(url, connect, dialect, peer):
    class Fetching(httpx2.Auth):
        requires_response_body = True

        def auth_flow(self, request):
            request.headers["my-pass"] = (yield httpx2.Request("POST", f"{peer.url}/token")).text
            yield request

    peer.answers = [Answer(b"for the card"), Answer(b"fresh")]
    assert (await connect(url, auth=Fetching(), **dialect.options).send("hi")).data["my-pass"] == "fresh"


async def test_a_header_cannot_smuggle_another(url, connect, dialect):
    client = connect(url, **dialect.options)
    await client.card()
    with pytest.raises(ValueError, match="header") as raised:
        await client.send("hi", headers={"my-a": "hunter2\r\nmy-b: 2"})
    assert "hunter2" not in str(raised.value)


@pytest.fixture
async def other(peer):
    """Another origin, to which the peer's card points."""
    async with Peer() as other:
        peer.card = card((other.url, "JSONRPC", "1.0"))
        yield other


@pytest.fixture
async def secretive(peer, connect, cleanup):
    """Makes a client of the peer that has a secret in every place where one can be."""
    own = httpx2.AsyncClient(headers={"x-own": "secret"}, cookies={"session": "secret"})
    await cleanup.enter_async_context(own)
    settings = {"headers": {"x-any": "secret"}, "interceptors": [lambda call: call.headers.update(signed="secret")]}
    url = peer.url.replace("//", "//me:secret@")
    return lambda **options: connect(url, http_client=own, extensions="urn:a", **settings, **options)


def secrets_in(request):
    return {name for name, value in request.headers.items() if "secret" in value or name == "authorization"}


async def test_credentials_stay_at_the_named_origin_unless_another_is_allowed(other, secretive, caplog):
    other.answers = [Answer(status=401), result({"task": task()}), result({"task": task()})]
    with pytest.raises(envoi.HTTPError, match=f"No headers or credentials go to '{other.url}'.*allow_credentials_to"):
        await secretive().send("hi")
    await secretive(allow_credentials_to=[other.url]).send("hi")
    await secretive(endpoint=other.url).send("hi")
    everything = {"x-own", "cookie", "x-any", "signed", "authorization"}
    assert list(map(secrets_in, other.requests)) == [set(), everything, everything]
    assert (other.requests[0].headers["a2a-extensions"], "allow_credentials_to" in caplog.text) == ("urn:a", True)


async def test_a_redirect_to_a_card_elsewhere_takes_no_credentials_along(peer, other, secretive):
    peer.card_path, peer.answers_anything = None, True
    peer.answers = [Answer(status=302, headers={"location": f"{other.url}/moved"})]
    other.answers_anything, other.answers = True, [Answer(peer.card)]
    assert (await secretive().card()).name == "peer"
    assert (len(secrets_in(peer.requests[0])), secrets_in(other.requests[0])) == (5, set())
