"""`envoi check`, against Envoi and against an Envoi whose answers are spoiled on their way out."""

import asyncio
import json

import httpx2
import pytest
from peer import Answer
from processes import ENVOI, run
from support import Puppet, asker, echo

from envoi.auth import Bearer


async def check(url, *options):
    result = await asyncio.to_thread(run, *ENVOI, "check", url, "-o", "json", *options)
    return result.returncode, json.loads(result.stdout)


@pytest.mark.parametrize("agent", [echo, asker], ids=["echo", "asker"])
async def test_envoi_has_no_defect_on_any_interface(start, agent):
    server = await start(agent, grpc=True, auth=Bearer({"s3cret": "me"}))
    code, report = await check(server.url, "--bearer", "s3cret")
    assert (code, report["defects"]) == (0, [])
    assert set(report["checked"]) >= {"card", "JSONRPC 1.0", "HTTP+JSON 1.0", "GRPC 1.0", "JSONRPC 0.3"}


async def test_a_card_is_read_from_a_file_url_with_escapes(start, connect, tmp_path):
    card = tmp_path / "my card.json"
    card.write_text((await connect((await start(echo)).url, version="1.0").card()).to_json())
    code, report = await check(card.as_uri(), "--no-tasks")
    assert (code, "card" in report["checked"]) == (0, True)


async def test_it_can_do_without_creating_tasks(start):
    puppet = Puppet()
    code, _ = await check((await start(puppet.agent)).url, "--no-tasks")
    assert (code, puppet.started.qsize()) == (0, 0)


async def test_an_agent_that_was_not_probed_does_not_pass(start):
    code, report = await check((await start(echo)).url, "--transport", "grpc")
    assert (code, [each["where"] for each in report["defects"]]) == (1, ["interfaces"])


async def test_each_defect_of_a_card_is_found(peer):
    peer.card_path = "/.well-known/agent.json"
    peer.card = {
        "name": "\x1b[2J",
        "description": "",
        "default_input_modes": [],
        "defaultOutputModes": ["text"],
        "capabilities": {},
        "skills": [{"id": "a"}, {"id": "a", "name": "", "description": "", "tags": []}],
        "supportedInterfaces": [{"url": "/rpc", "protocolBinding": "JSONRPC"}],
        "securityRequirements": [{"schemes": {"key": {}}}],
    }
    code, report = await check(peer.url, "--no-tasks")
    found = "\n".join(f"{each['section']} {each['problem']}" for each in report["defects"])
    planted = [
        *("8.2 It is not at", "8.6.1 It has no caching", "5.5 'default_input_modes'", "4.4.1 version is missing"),
        *("5.7 description", "4.4.5 skills[0]", "4.4.5 2 skills", "4.4.1 defaultOutputModes has 'text'"),
        *("4.4.6 An interface has no protocolVersion", "4.4.6 '/rpc'", "unknown scheme 'key'", "8.3.1 It does not"),
    ]
    assert (code, [each for each in planted if each not in found]) == (1, [])


# What is swapped in the answers, and what must then be found.
SPOILED = {
    "codes": (
        {b"-32001": b"-32603", b"-32002": b"-32603", b"-32009": b"-32603", b"-32700": b"-32603", b"-32602": b"-32603"},
        ["Getting an unknown", "Canceling an unknown", "Canceling a finished", "99.0", "Bad JSON", "no parts"],
    ),
    "tasks": (
        {b'"contextId"': b'"other"', b'"artifactId"': b'"artifactId":"","x"', b'"result":{"tasks"': b'"error":{"x"'},
        ["no contextId", "no id or no parts", "ListTasks fails"],
    ),
    "waiting": ({b"TASK_STATE_COMPLETED": b"TASK_STATE_WORKING"}, ["A blocking send"]),
    "promises": (
        {
            b'"pushNotifications":true': b'"pushNotifications":false,"extendedAgentCard":true',
            b'"skills"': b'"securityRequirements":[{"schemes":{"key":{}}}],"skills"',
            b'"artifact":': b'"append":true,"artifact":',
        },
        ["Push notifications", "extended card", "without any gets through", "first chunk"],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SPOILED)
async def test_each_defect_in_behaviour_is_found(start, peer, name):
    swaps, planted = SPOILED[name]
    server = await start(echo, public_url=peer.url)

    async def relay(request):
        async with httpx2.AsyncClient() as http:
            answer = await http.request(
                request.verb, server.url + request.target, content=request.body, headers=request.headers
            )
        body = answer.content
        for old, new in swaps.items():
            body = body.replace(old, new)
        return Answer(body, answer.status_code, {"content-type": answer.headers["content-type"], "etag": '"1"'})

    peer.card_path, peer.answers_anything, peer.answers = None, True, [relay] * 1000
    code, report = await check(peer.url, "--transport", "jsonrpc", "--a2a-version", "1.0", "--timeout", "3")
    found = "\n".join(each["problem"] for each in report["defects"])
    assert (code, [each for each in planted if each not in found]) == (1, [])
