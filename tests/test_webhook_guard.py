"""Where webhooks may go. No test here can reach anything but its own listener: names go to a stub resolver, and
the addresses that must be refused are put on a finished task, for which nothing is ever posted."""

import asyncio
import socket

import pytest
from support import echo, eventually, outline

import envoi
from envoi import AuthenticationInfo, TaskPushNotificationConfig, TaskState


@pytest.fixture
def resolver(monkeypatch):
    """Every name leads to loopback. Collects the names that were asked for."""
    asked = asyncio.Queue()

    async def getaddrinfo(self, host, port, **_):
        asked.put_nowait(host)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    monkeypatch.setattr(asyncio.BaseEventLoop, "getaddrinfo", getaddrinfo)
    return asked


@pytest.mark.parametrize(
    "host",
    [
        *("127.0.0.1", "localhost", "LOCALHOST.", "a.localhost", "127.1", "2130706433", "0x7f000001", "0.0.0.0"),
        *("10.1.2.3", "172.16.0.1", "192.168.1.1", "100.64.0.1", "169.254.1.1", "224.0.0.1"),
        *("[::1]", "[::]", "[fe80::1]", "[fd00::1]", "[::ffff:10.0.0.1]", "[64:ff9b::a00:1]", "[2002:a00:1::]"),
    ],
)
async def test_a_private_address_is_refused_at_once(connect, resolver, host):
    client = connect(echo)
    task_id = (await client.send("done")).task.id
    with pytest.raises(envoi.InvalidParamsError, match="allow_webhooks_to"):
        await client.create_webhook(task_id, f"http://{host}:9/hook")
    assert resolver.empty()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"url": ""}, "url"),
        ({"url": "file:///etc/passwd"}, "url"),
        ({"url": "http://a.invalid/\r\nX: y"}, "url"),
        ({"url": "http://me:pw@a.invalid/"}, "url"),
        ({"token": "a\r\nX-Injected: 1"}, "token"),
        ({"authentication": AuthenticationInfo(scheme="Bearer\n", credentials="x")}, "authentication.scheme"),
    ],
)
async def test_a_bad_inline_config_is_refused_before_any_task_is_made(connect, resolver, fields, named):
    client = connect(echo)
    with pytest.raises(envoi.InvalidParamsError, match=f"^configuration.taskPushNotificationConfig.{named}:"):
        await client.send("hi", webhook=TaskPushNotificationConfig(**{"url": "http://a.invalid/", **fields}))
    assert [task async for task in client.list_tasks()] == []


@pytest.mark.parametrize("allowed", [[], ["other.test"], ["hooks.test:1"], ["10.0.0.0/8"]])
async def test_a_name_that_leads_to_a_private_address_is_never_connected_to(
    start, connect, resolver, receiver, caplog, allowed
):
    client = connect((await start(echo, allow_webhooks_to=allowed)).url)
    await client.send("hi", webhook=f"http://hooks.test:{receiver.port}/secret-path")
    assert [await resolver.get() for _ in range(2)] == ["hooks.test"] * 2  # the first try is over
    assert receiver.connections == 0
    assert "allow_webhooks_to" in caplog.text
    assert "secret-path" not in caplog.text


@pytest.mark.parametrize("allowed", ["hooks.test", "*.test", "hooks.test:{port}", "127.0.0.0/8", "localhost"])
async def test_an_allowed_host_is_connected_to_at_the_address_that_was_checked(
    start, connect, resolver, receiver, allowed
):
    client = connect((await start(echo, allow_webhooks_to=[allowed.format(port=receiver.port)])).url)
    await client.send("hi", webhook=f"http://hooks.test:{receiver.port}/")
    posts = await receiver.accepted_until(TaskState.COMPLETED)
    assert posts[0].headers["host"] == f"hooks.test:{receiver.port}"
    assert resolver.qsize() == receiver.connections == 1


@pytest.fixture
def notifying(start, connect, receiver):
    async def notifying(**settings):
        server = await start(echo, allow_webhooks_to=["127.0.0.1"], **settings)
        await connect(server.url).send("hi", webhook=receiver.url)

    return notifying


async def test_a_redirect_is_not_followed(notifying, receiver):
    receiver.status = 307
    await notifying()
    assert [(await receiver.posts.get()).target for _ in range(2)] == ["/hook"] * 2


async def test_a_post_that_gets_no_answer_times_out_and_is_repeated(notifying, receiver, caplog):
    receiver.answering.clear()
    await notifying(webhook_timeout=0.2)
    assert outline([await receiver.posts.get() for _ in range(2)]) == ["working"] * 2
    assert "webhook_timeout" in caplog.text


async def test_an_event_that_is_refused_for_good_does_not_hold_back_the_rest(notifying, receiver):
    receiver.status = 422
    await notifying()
    assert outline([await receiver.posts.get() for _ in range(3)]) == ["working", "[hi]", "completed"]


async def test_a_receiver_that_stays_down_is_given_up_on(notifying, receiver, caplog):
    receiver.status = 500
    await notifying(webhook_retry_period=0.1)

    async def given_up():
        return "webhook_retry_period" in caplog.text

    assert await eventually(given_up)


async def test_an_agent_can_turn_webhooks_off(connect):
    card = envoi.AgentCard(capabilities=envoi.AgentCapabilities(push_notifications=False))
    client = connect(envoi.agent(card=card)(lambda ctx: None))
    for call in client.send("hi", webhook="http://a.invalid/"), client.list_webhooks("any"):
        with pytest.raises(envoi.PushNotificationNotSupportedError):
            await call


def test_a_url_in_the_allow_list_is_a_clear_mistake():
    with pytest.raises(ValueError, match="takes hosts and networks"):
        envoi.Server(echo, allow_webhooks_to=["http://hooks.internal/"])


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({}, b"{}", 401),
        ({"X-A2A-Notification-Token": "wrong é"}, b"{}", 401),
        ({"X-A2A-Notification-Token": "right"}, b"not json", 400),
        ({"Authorization": "Bearer right"}, b"{}", 400),
    ],
)
def test_the_receivers_helper_says_which_status_to_answer_with(headers, body, status):
    with pytest.raises(envoi.HTTPError) as refused:
        envoi.read_webhook(headers, body, token="right")
    assert refused.value.status_code == status
