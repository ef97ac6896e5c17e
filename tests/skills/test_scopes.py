"""Who may use a skill."""

import pytest
import shop
from support import collect, message, rpc

import envoi
from envoi import AgentCard, AgentSkill, Caller, HTTPError, Message, Part, SecurityRequirement, StringList
from envoi.auth import ApiKey, Bearer


def needing(*alternatives):
    return [
        SecurityRequirement(schemes={name: StringList(list=scopes) for name, scopes in each.items()})
        for each in alternatives
    ]


async def status_of(sending):
    try:
        await sending
    except HTTPError as error:
        return error.status_code
    return 200


@pytest.fixture
def clients(start, connect, dialect):
    async def clients(agent):
        server = await start(agent, grpc=dialect.binding == "GRPC", auth=Bearer(shop.TOKENS))
        made = {token: connect(server.url, token=token, **dialect.options) for token in shop.TOKENS}
        return made | {"onlooker": connect(server.url, token="guest")}

    return clients


async def test_scopes_are_checked_before_the_arguments_and_before_a_task_is_made(clients):
    audit = AgentSkill(id="audit", security_requirements=needing({"bearer": ["audits"]}))
    by = await clients(shop.make(lambda ctx: "handled", skills=[audit]))
    for skill in "refund", "audit":
        assert await status_of(by["guest"].send({"wrong": 1}, skill=skill)) == 403
        assert await status_of(collect(by["guest"].stream("A", skill=skill))) == 403
    assert await collect(by["onlooker"].list_tasks()) == []
    assert [(await by["clerk"].send("A", skill=each)).text for each in ("refund", "audit")] == ["Why?", "handled"]
    assert (await by["guest"].send("A")).text == "handled"


async def test_a_later_message_needs_them_too_whether_or_not_it_names_the_skill(clients):
    by = await clients(shop.make())
    task_id = (await by["clerk"].send("A", skill="refund")).task.id
    assert await status_of(by["intern"].send("Late", task_id=task_id)) == 403
    assert (await by["clerk"].send("Broken", task_id=task_id)).text == "A: Broken"


async def test_the_only_skill_needs_them_when_it_is_not_named(clients):
    agent = envoi.Agent(card=AgentCard(name="Vault"))
    agent.skill(id="open", scopes="refunds")(lambda: "opened")
    by = await clients(agent)
    assert [await status_of(by[each].send("hi")) for each in ("guest", "clerk")] == [403, 200]


async def test_a_refusal_says_what_to_ask_for_and_the_card_says_it_beforehand(start, connect, http):
    server = await start(shop.make(), auth=[Bearer(shop.TOKENS), ApiKey({"k": "robot"})])
    body = rpc("SendMessage", message=message("A", metadata={"skillId": "refund"}))
    answer = await http.post(server.url, json=body, headers={"Authorization": "Bearer guest"})
    assert answer.headers["www-authenticate"] == 'Bearer realm="a2a", error="insufficient_scope", scope="refunds"'
    published = {each.id: each.security_requirements for each in (await connect(server.url).card()).skills}
    assert (published["refund"], published["quote"]) == (needing({"bearer": ["refunds"]}, {"apiKey": ["refunds"]}), [])


@pytest.mark.parametrize(
    ("alternatives", "statuses"),
    [
        ([{"apiKey": []}], [403, 200, 200]),
        ([{"apiKey": [], "bearer": ["audits"]}], [403, 403, 200]),
        ([{"apiKey": ["audits"]}, {"bearer": ["audits"]}], [200, 403, 200]),
        ([{"undeclared": ["audits"]}], [200, 403, 200]),
        ([{"oauth": ["audits"]}], [200, 403, 200]),
        ([{"sameKey": []}], [403, 200, 200]),
        ([{"otherKey": []}], [403, 403, 403]),
        ([{"bearer": ["other"]}, {}], [200, 200, 200]),
    ],
)
async def test_one_requirement_is_enough_and_all_of_its_schemes_count(start, http, alternatives, statuses):
    hidden = AgentCard(name="A", skills=[AgentSkill(id="audit", security_requirements=needing(*alternatives))])
    hidden.security_schemes = {"oauth": envoi.SecurityScheme(oauth2_security_scheme=envoi.OAuth2SecurityScheme())}
    for name, header in ("sameKey", "x-api-key"), ("otherKey", "X-Admin"):
        hidden.security_schemes[name] = ApiKey({}, name=header).declaration
    agent = envoi.agent(extended_card=hidden)(lambda ctx: "")
    server = await start(agent, auth=[Bearer(shop.TOKENS), ApiKey({"k": "robot"})])
    body = rpc("SendMessage", message=message(metadata={"skillId": "audit"}))
    token, key = {"Authorization": "Bearer clerk"}, {"X-API-Key": "k"}
    answers = [await http.post(server.url, json=body, headers=each) for each in (token, key, token | key)]
    assert [each.status_code for each in answers] == statuses


async def test_without_auth_nobody_may_and_the_operator_is_told(start, connect, caplog):
    server = await start(shop.make())
    assert await status_of(connect(server.url).send("A", skill="refund")) == 403
    assert "Nobody can use the skills that ask for scopes" in caplog.text


async def test_a_child_in_this_process_goes_by_its_parents_caller(start, connect):
    child = shop.make()

    @envoi.agent
    async def parent(ctx):
        try:
            return (await ctx.call(child, "A", skill="refund")).text
        except HTTPError as error:
            return str(error.status_code)

    server = await start(parent, auth=Bearer(shop.TOKENS))
    assert [(await connect(server.url, token=each).send("go")).text for each in ("guest", "clerk")] == ["403", "Why?"]


async def test_a_skill_of_the_card_that_is_named_only_later_is_checked_then(start, connect):
    audit = AgentSkill(id="audit", security_requirements=needing({"any": ["audits"]}))
    agent = envoi.agent(skills=[audit])(lambda ctx: envoi.TaskStatus.input_required("And?"))
    chat = connect((await start(agent, auth=lambda request: Caller(id="me"))).url).conversation()
    await chat.send("hi")
    assert await status_of(chat.send(Message(parts=[Part(text="now")], metadata={"skillId": "audit"}))) == 403
