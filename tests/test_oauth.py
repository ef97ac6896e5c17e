"""JWTs and client credentials, against an issuer that the test starts. Tokens are made with another library."""

import asyncio
import base64
import json
import time

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from issuer import Issuer
from support import rpc

import envoi
from envoi.auth import JWT, ClientCredentials


@envoi.agent
async def whoami(ctx):
    return f"{ctx.caller.id} {ctx.caller.scopes} {ctx.caller.claims['team']}"


@pytest.fixture
def issuer(peer):
    return Issuer(peer)


@pytest.fixture
def serve(start, issuer):
    async def serve(**options):
        scheme = JWT(issuer=issuer.url, audience="agent", scopes=["read"], **options)
        return (await start(whoami, grpc=True, auth=scheme)).url

    return serve


async def test_a_good_token_gives_a_caller_on_every_binding(serve, issuer, connect, dialect):
    client = connect(await serve(), token=issuer.token(), **dialect.options)
    assert (await client.send("?")).text == "alice ['read', 'write'] a"


async def test_every_bad_token_is_refused_and_cannot_make_us_hammer_the_issuer(serve, issuer, http, peer):
    url, now = await serve(jwks_url=f"{issuer.url}/keys"), time.time()
    head, _, signature = issuer.token().split(".")
    forged = base64.urlsafe_b64encode(json.dumps({"sub": "root"}).encode()).decode().rstrip("=")
    bad = {
        "expired": issuer.token(exp=now - 60),
        "never expiring": issuer.token(exp=None),
        "early": issuer.token(nbf=now + 600),
        "unsigned": issuer.token(algorithm="none"),
        "shared secret": issuer.token("x" * 32, "HS256"),
        "wrong audience": issuer.token(aud="agent2"),
        "wrong issuer": issuer.token(iss=f"{issuer.url}/"),
        "wrong key": issuer.token(ec.generate_private_key(ec.SECP256R1())),
        "nobody": issuer.token(sub=None),
        "changed": f"{head}.{forged}.{signature}",
        "garbage": "a.b.c",
    }

    async def status(token, at=url):
        return (await http.post(at, json=rpc("ListTasks"), headers={"authorization": f"Bearer {token}"})).status_code

    assert await status(issuer.token()) == 200
    assert {name: await status(token) for name, token in bad.items()} == dict.fromkeys(bad, 401)
    assert len(peer.requests) <= 3
    assert await status(issuer.token(), await serve(algorithms=["RS256"])) == 401
    lacking = await http.get(f"{url}/tasks", headers={"authorization": f"Bearer {issuer.token(scope='write')}"})
    assert (lacking.status_code, 'error="insufficient_scope", scope="read"' in lacking.headers["www-authenticate"]) == (
        403,
        True,
    )


async def test_a_new_key_is_taken_up_and_the_old_one_dropped(serve, issuer, connect):
    url, old = await serve(), issuer.token()
    await connect(url, token=old).send("?")
    issuer.rotate()
    client = connect(url, token=issuer.token())
    assert len({reply.text for reply in await asyncio.gather(*(client.send("?") for _ in range(5)))}) == 1
    with pytest.raises(envoi.HTTPError, match="401"):
        await connect(url, token=old).send("?")


async def test_an_issuer_that_is_down_is_not_the_callers_fault(serve, issuer, connect, peer):
    peer.answers = []
    with pytest.raises(envoi.HTTPError, match=r"503 .*issuer"):
        await connect(await serve(), token=issuer.token(), retries=0).send("?")


def test_settings_that_would_let_anyone_sign_are_refused():
    for options in {"algorithms": ["HS256"]}, {"algorithms": ["none"]}, {"jwks_url": "http://keys.test"}:
        with pytest.raises(ValueError, match=r"algorithms takes|must start with https"):
            JWT(issuer="https://issuer.test", audience="agent", **options)


@pytest.mark.parametrize("by_discovery", [False, True])
async def test_client_credentials_are_fetched_once_where_the_card_says(serve, issuer, connect, dialect, by_discovery):
    url = await serve(token_url=None if by_discovery else f"{issuer.url}/token")
    client = connect(url, token=ClientCredentials("robot", "p:w"), allow_credentials_to=issuer.url, **dialect.options)
    replies = await asyncio.gather(*(client.send("?") for _ in range(5)))
    assert {reply.text for reply in replies} == {"robot ['read'] a"}
    assert issuer.granted == [{"grant_type": ["client_credentials"], "scope": ["read"]}]


async def test_a_token_is_renewed_when_it_runs_out_or_is_refused(serve, issuer, connect):
    url = await serve()
    client = connect(url, token=ClientCredentials("robot", "p:w", token_url=f"{issuer.url}/token", scopes=["read"]))
    issuer.lifetime = 0
    await client.send("?")
    issuer.lifetime = 3600
    await client.send("?")
    issuer.rotate()
    await connect(url, token=issuer.token()).send("?")
    assert ((await client.send("?")).text.split()[0], len(issuer.granted)) == ("robot", 4)  # one was for the card


async def test_the_secret_goes_to_no_issuer_that_only_the_card_names(serve, issuer, connect, peer):
    url = await serve(token_url=f"{issuer.url}/token")
    with pytest.raises(ValueError, match="pass it as token_url"):
        await connect(url, token=ClientCredentials("robot", "p:w")).send("?")
    assert peer.requests == []
    with pytest.raises(envoi.HTTPError, match="invalid_client"):
        await connect(url, token=ClientCredentials("robot", "wrong"), allow_credentials_to=issuer.url).send("?")


async def test_issuers_do_not_share_callers_and_one_that_is_down_stops_no_other(start, connect, issuer, closed_port):
    down = JWT(issuer=f"http://127.0.0.1:{closed_port}", audience="agent")
    with pytest.raises(ValueError, match="caller_id"):
        envoi.Server(whoami, auth=[down, JWT(issuer=issuer.url, audience="agent")])
    other = JWT(issuer=issuer.url, audience="agent", caller_id=lambda claims: f"b:{claims['sub']}")
    server = await start(whoami, auth=[down, other])
    in_process = connect(
        server, token=ClientCredentials("robot", "p:w", scopes=["read"], token_url=f"{issuer.url}/token")
    )
    assert (await in_process.send("hi")).text.startswith("b:robot")
