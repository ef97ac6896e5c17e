"""Credentials: declared on the card, placed by the client, enforced by the server, and kept out of the store."""

import asyncio
import logging

import pytest
from fastapi import FastAPI
from httpx2 import ASGITransport, AsyncClient
from support import Puppet, collect, echo, message, rpc

import envoi
from envoi import TaskState, TaskStatus
from envoi.auth import ApiKey, Bearer

TOKENS = {"alices-secret": "alice", "bobs-secret": "bob"}
KEY = "an encryption key of thirty-two or more characters"
HOOK = "https://hooks.test/"


@envoi.agent(extended_card=envoi.AgentCard(name="more"))
async def whoami(ctx):
    return f"{ctx.caller.id} {ctx.caller.token}".strip()


OPERATIONS = {
    "get": lambda client, task_id: client.get_task(task_id),
    "cancel": lambda client, task_id: client.cancel_task(task_id),
    "subscribe": lambda client, task_id: collect(client.subscribe(task_id)),
    "create webhook": lambda client, task_id: client.create_webhook(task_id, HOOK),
    "get webhook": lambda client, task_id: client.get_webhook(task_id, "hook"),
    "list webhooks": lambda client, task_id: client.list_webhooks(task_id),
    "delete webhook": lambda client, task_id: client.delete_webhook(task_id, "hook"),
    "send": lambda client, task_id: client.send("mine now", task_id=task_id),
    "stream": lambda client, task_id: collect(client.stream("mine now", task_id=task_id)),
}


def unread(task_id):
    """Puts the id in at the last moment, since the client would read the task first and stop there."""

    def intercept(call):
        if isinstance(call.request, envoi.SendMessageRequest):
            call.request.message.task_id = task_id

    return intercept


async def test_no_credentials_are_refused_and_nobody_else_finds_anything(
    start, connect, dialect, store, receiver, http
):
    puppet = Puppet(extended_card=envoi.AgentCard(name="more"))
    server = await start(puppet.agent, store=store, grpc=True, auth=Bearer(TOKENS), allow_webhooks_to="127.0.0.1")
    card = await connect(server.url, version=dialect.version).card()
    owner = connect(server.url, token="alices-secret")
    hook = envoi.TaskPushNotificationConfig(id="hook", url=receiver.url)
    puppet.play(Puppet.END, TaskStatus.input_required("Which?"))
    tasks = [
        (await owner.send(str(wait), wait=wait, context_id="c", webhook=hook, idempotency_key=str(at))).task
        for at, wait in enumerate([True, True, False])
    ]
    before = [await owner.get_task(task.id) for task in tasks]
    assert [task.status.state for task in before] == [TaskState.COMPLETED, TaskState.INPUT_REQUIRED, TaskState.WORKING]

    def in_another_tenant(call):
        call.request.tenant = "other"

    strangers = [{"token": "bobs-secret", "interceptors": []}]
    strangers += [{"token": "alices-secret", "interceptors": [in_another_tenant]}] * (dialect.version == "1.0")
    lacking = ("list webhooks", "delete webhook") if dialect.version == "0.1" else ()
    for task in tasks:
        for name in OPERATIONS.keys() - lacking:
            sends = name in ("send", "stream")
            for given in {"interceptors": []}, {"token": "wrong", "interceptors": []}, *strangers:
                options = given | {"interceptors": [*given["interceptors"], unread(task.id)]}
                is_known = given in strangers
                if sends and is_known and dialect.version == "0.1":
                    continue  # to them the id is a new alias, which is tested below
                async with envoi.Client(card, http_client=http, **options, **dialect.options) as client:
                    with pytest.raises(envoi.TaskNotFoundError if is_known else envoi.HTTPError) as raised:
                        await OPERATIONS[name](client, "" if sends else task.id)
                assert is_known or raised.value.status_code == 401

    anonymous = connect(card, **dialect.options)
    for call in [anonymous.extended_card] * (dialect.version != "0.1") + [lambda: collect(anonymous.list_tasks())] * (
        dialect.version == "1.0"
    ):
        with pytest.raises(envoi.HTTPError, match="credentials"):
            await call()
    for _ in tasks:
        await puppet.started.get()
    for given in strangers:
        client = connect(card, **given, **dialect.options)
        assert dialect.version != "1.0" or await collect(client.list_tasks(context_id="c")) == []
        probe = envoi.Message(parts=[envoi.Part(text="True")], reference_task_ids=[task.id for task in tasks])
        own = await client.send(probe, context_id="c", idempotency_key="0", wait=False)
        ctx = await puppet.started.get()
        assert (own.task.history[0].text, await ctx.conversation(), await ctx.related_tasks()) == ("True", [], [])
    if dialect.version == "0.1":
        client = connect(card, token="bobs-secret", version="0.1", interceptors=[unread(tasks[1].id)])
        await anext(updates := client.stream("mine now"))
        await updates.aclose()
        assert (await puppet.started.get()).task_id != tasks[1].id
    assert [await owner.get_task(task.id) for task in tasks] == before
    assert [len(await owner.list_webhooks(task.id)) for task in tasks] == [1, 1, 1]


@pytest.mark.parametrize(
    ("scheme", "given", "challenge"),
    [
        (Bearer(TOKENS), "token", 'Bearer realm="a2a"'),
        (Bearer(TOKENS.get), "api_key", 'Bearer realm="a2a"'),
        (ApiKey(TOKENS), "api_key", 'ApiKey name="X-API-Key", in="header"'),
        (ApiKey(TOKENS, name="pass", location="query"), "api_key", 'ApiKey name="pass", in="query"'),
        (ApiKey(TOKENS, name="Pass", location="cookie"), "api_key", 'ApiKey name="Pass", in="cookie"'),
    ],
)
async def test_one_declaration_fills_the_card_and_the_client_follows_it(
    start, connect, http, dialect, scheme, given, challenge
):
    url = (await start(whoami, grpc=True, auth=scheme)).url
    client = connect(url, **{given: "bobs-secret"}, **dialect.options)
    assert (await client.send("?")).text == "bob"
    assert list((await client.card()).security_schemes.values()) == [scheme.declaration]
    assert dialect.version == "0.1" or (await client.extended_card()).name == "more"
    refused = await http.get(f"{url}/v1/card")
    assert (refused.status_code, refused.headers["www-authenticate"]) == (401, challenge)


async def test_any_of_several_schemes_will_do_and_a_known_caller_can_be_forbidden(start, connect, http, dialect):
    async def look_up(token):
        if token == "banned":
            raise envoi.auth.Forbidden("You are banned")
        return envoi.Caller(id="carol", scopes=["a"]) if token == "good" else None

    url = (await start(whoami, grpc=True, auth=[ApiKey(TOKENS), Bearer(look_up)])).url
    client = connect(url, **dialect.options)
    replies = await asyncio.gather(
        client.send("?", headers={"x-api-key": "bobs-secret"}),
        client.send("?", headers={"authorization": "bearer good"}),
    )
    assert ([reply.text for reply in replies], len((await client.card()).security_requirements)) == (
        ["bob", "carol"],
        2,
    )
    with pytest.raises(envoi.HTTPError, match="You are banned") as raised:
        await connect(url, token=lambda: "banned", **dialect.options).send("?")
    assert raised.value.status_code == 403
    refused = await http.post(url, json=rpc("ListTasks"), headers={"authorization": "Bearer bad"})
    assert refused.headers["www-authenticate"].endswith('Bearer realm="a2a", error="invalid_token"')


async def test_a_host_app_can_say_who_is_calling(connect, cleanup):
    app, server = FastAPI(), envoi.Server(whoami, auth=lambda request: request.scope["state"].get("user"))
    cleanup.push_async_callback(server.stop)
    app.mount("/agent", server)

    @app.middleware("http")
    async def sign_in(request, proceed):
        request.state.user = request.headers.get("x-user")
        return await proceed(request)

    http = await cleanup.enter_async_context(AsyncClient(transport=ASGITransport(app)))
    client = connect("http://host/agent", http_client=http)
    assert (await client.send("?", headers={"x-user": "dora"})).text == "dora"
    for nobody in {}, {"x-user": ""}:
        with pytest.raises(envoi.HTTPError, match="401"):
            await client.send("?", headers=nobody)


async def test_a_check_that_only_says_yes_lets_nobody_in(connect, cleanup, caplog):
    server = envoi.Server(whoami, auth=Bearer(lambda token: True))
    cleanup.push_async_callback(server.stop)
    with pytest.raises(envoi.InternalError):
        await connect(server, token="any").send("?")
    assert "must give a Caller" in caplog.text


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Bearer({None: "alice"}), "environment variable unset"),
        (lambda: Bearer("secret"), "Give a mapping"),
        (lambda: ApiKey(TOKENS, location="body"), "a location of"),
        (lambda: envoi.Server(echo, auth=[]), "auth takes"),
        (lambda: envoi.Server(echo, auth=TOKENS), "auth takes"),
        (lambda: envoi.Server(echo, pass_token=True), "needs an encryption_key"),
        (lambda: envoi.Server(echo, encryption_key="short"), "32 or more"),
        (lambda: envoi.Client("localhost", api_key=""), "must not be empty"),
    ],
)
def test_a_mistake_that_would_leave_a_door_open_is_refused(make, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        make()


@pytest.mark.parametrize("passing", [False, True])
async def test_secrets_reach_neither_the_store_nor_the_log(start, connect, sqlite, tmp_path, receiver, caplog, passing):
    @envoi.agent
    async def patient(ctx):
        if ctx.text == "go":
            return TaskStatus.auth_required("Sign in")
        return str(ctx.caller.token == "alices-secret")

    caplog.set_level(logging.DEBUG, "envoi")
    settings = {"store": sqlite, "auth": ApiKey(TOKENS, name="Door"), "pass_token": passing, "debug": True}
    first = await start(patient, encryption_key=KEY, allow_webhooks_to="127.0.0.1", **settings)
    hook = envoi.TaskPushNotificationConfig(url=f"{receiver.url}?secret-query", token="secret-token")
    client = connect(first.url, api_key="alices-secret", headers={"Authorization": "Basic secret", "X-Trace": "seven"})
    task = (await client.send("go", webhook=hook)).task
    await first.stop()
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert (b"seven" in stored, b"secret" in stored, "seven" in caplog.text, "secret" in caplog.text) == (
        True,
        False,
    ) * 2

    # Another process, with a new key in front of the old one.
    second = await start(patient, encryption_key=[KEY.upper(), KEY], allow_webhooks_to="127.0.0.1", **settings)
    client = connect(second.url, api_key="alices-secret")
    await second.resume(task.id)
    assert ((await client.wait(task.id)).text, (await client.list_webhooks(task.id))[0].token) == (
        str(passing),
        hook.token,
    )
    assert (await receiver.accepted_until(TaskState.COMPLETED))[-1].headers["x-a2a-notification-token"] == hook.token
    keyless = await start(patient, store=sqlite, auth=settings["auth"])
    with pytest.raises(envoi.InternalError, match="encryption_key"):
        await connect(keyless.url, api_key="alices-secret").list_webhooks(task.id)


async def test_the_body_of_a_stranger_is_not_even_read(start, http):
    url = (await start(echo, auth=Bearer(TOKENS))).url
    assert (await http.post(f"{url}/message:send", content=b"{not json")).status_code == 401
    allowed = await http.post(
        f"{url}/message:send", json={"message": message()}, headers={"authorization": "Bearer bobs-secret"}
    )
    assert allowed.status_code == 200


async def test_a_lookup_that_fails_does_not_log_the_secret(start, connect, caplog):
    client = connect((await start(echo, auth=Bearer(TOKENS.__getitem__))).url, token="mistyped" + "-secret")
    with pytest.raises(envoi.A2AError, match="Internal error"):
        await client.send("hi")
    assert ("KeyError" in caplog.text, "mistyped-secret" in caplog.text) == (True, False)


async def test_a_cookie_is_found_among_odd_ones(start, http):
    server = await start(echo, auth=ApiKey(TOKENS, name="sid", location="cookie"))
    cookies = 'a/b=1; prefs={"a":1, "b":2}; sid=alices-secret'
    assert (await http.get(f"{server.url}/tasks", headers={"cookie": cookies})).status_code == 200


async def test_a_caller_id_that_cannot_be_stored_fails_only_its_own_request(start, connect):
    class Name(str):
        pass

    ids = {"a": "alice", "b": Name("bob"), "c": "c\udc80"}
    url = (await start(echo, auth=envoi.auth.Bearer(ids.get))).url
    sends = [connect(url, token=token).send("hi") for token in ids]
    alice, bob, broken = await asyncio.gather(*sends, return_exceptions=True)
    assert (alice.text, bob.text, type(broken)) == ("hi", "hi", envoi.InternalError)
