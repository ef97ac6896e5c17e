"""One card for every version, and the cards of other agents."""

import json

import pytest
from a2a.types import a2a_pb2
from google.protobuf import json_format
from support import echo

import envoi
from envoi import SecurityRequirement, SecurityScheme, StringList

PATHS = ["/.well-known/agent-card.json", "/.well-known/agent.json", "/v1/card"]
SCHEMES = {
    "key": SecurityScheme(api_key_security_scheme=envoi.APIKeySecurityScheme(location="header", name="X-Key")),
    "token": SecurityScheme(http_auth_security_scheme=envoi.HTTPAuthSecurityScheme(scheme="bearer")),
}
REQUIREMENTS = [SecurityRequirement(schemes={"token": StringList(list=["read"])})]
guarded = envoi.agent(card=envoi.AgentCard(security_schemes=SCHEMES, security_requirements=REQUIREMENTS))(
    lambda ctx: ctx.text
)


@pytest.mark.parametrize("path", PATHS)
async def test_the_card_has_what_each_version_looks_for(start, http, path):
    url = (await start(guarded, rpc_path="/rpc")).url
    response = await http.get(url + path)
    card = response.json()
    assert (card["url"], card["protocolVersion"], card["preferredTransport"]) == (f"{url}/rpc", "0.3.0", "JSONRPC")
    assert {"url": url, "transport": "HTTP+JSON"} in card["additionalInterfaces"]
    assert (card["security"], card["securitySchemes"]["key"]["in"]) == ([{"token": ["read"]}], "header")
    assert [(each["protocolVersion"], each["protocolBinding"]) for each in card["supportedInterfaces"]] == [
        ("1.0", "JSONRPC"),
        ("1.0", "HTTP+JSON"),
        ("0.3", "JSONRPC"),
        ("0.3", "HTTP+JSON"),
        ("0.1", "JSONRPC"),
    ]
    assert "A2A-Version" in response.headers["vary"]


async def test_the_card_is_pure_10_for_a_caller_or_a_server_that_wants_only_that(start, http):
    every, only = await start(guarded), await start(guarded, versions=["1.0"])
    for server, headers in (every, {"A2A-Version": "1.0"}), (only, {}):
        card = (await http.get(server.url + PATHS[0], headers=headers)).json()
        parsed = json_format.ParseDict(card, a2a_pb2.AgentCard())  # refuses any unknown field
        assert {each.protocol_version for each in parsed.supported_interfaces} == {"1.0"}


async def test_a_server_without_10_offers_only_the_older_versions(start, connect):
    client = connect((await start(echo, versions=["0.3", "0.1"])).url)
    assert {each.protocol_version for each in (await client.card()).supported_interfaces} == {"0.3", "0.1"}
    assert (await client.send("hi")).text == "hi"


@pytest.mark.parametrize(
    "declared",
    [
        {"security": [{"token": ["read"]}]},
        {"securityRequirements": [{"schemes": {"token": {"list": ["read"]}}}]},
        {"securityRequirements": [{"schemes": {"token": ["read"]}}]},
        {"securityRequirements": [{"token": ["read"]}]},
    ],
)
@pytest.mark.parametrize(
    "schemes",
    [
        {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}, "token": {"type": "http", "scheme": "bearer"}},
        {
            "key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}},
            "token": {"httpAuthSecurityScheme": {"scheme": "bearer"}},
        },
    ],
)
async def test_security_is_read_in_any_versions_shape(peer, connect, declared, schemes):
    peer.card = {"name": "peer", "url": peer.url, "securitySchemes": schemes, **declared}
    card = await connect(peer.url).card()
    assert (card.security_schemes, card.security_requirements) == (SCHEMES, REQUIREMENTS)


BASE = {"name": "old", "description": "An agent.", "version": "1", "capabilities": {}, "skills": [{"id": "a"}]}
OAUTH = '{"authorizationUrl": "https://a.test/auth", "tokenUrl": "https://a.test/token", "scopes": {"plan": "Plans"}}'


@pytest.mark.parametrize(
    ("fields", "interfaces", "schemes"),
    [
        (
            {
                "url": "https://a.test/rest",
                "protocolVersion": "0.3.0",
                "preferredTransport": "HTTP+JSON",
                "additionalInterfaces": [
                    {"url": "https://a.test/rest", "transport": "HTTP+JSON"},
                    {"url": "https://a.test/rpc", "transport": "JSONRPC"},
                ],
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
            ["https://a.test/rest HTTP+JSON 0.3.0", "https://a.test/rpc JSONRPC 0.3.0"],
            ["httpAuthSecurityScheme"],
        ),
        ({"url": "https://a.test", "protocol_version": 0.2, "provider": "Acme"}, ["https://a.test JSONRPC 0.2"], []),
        (
            {"url": "https://a.test", "authentication": {"schemes": ["Bearer", "ApiKey", "public"]}},
            ["https://a.test JSONRPC 0.x"],
            ["httpAuthSecurityScheme", "apiKeySecurityScheme"],
        ),
        (
            {"url": "https://a.test", "authentication": {"schemes": ["OAuth2"], "credentials": OAUTH}},
            ["https://a.test JSONRPC 0.x"],
            ["oauth2SecurityScheme"],
        ),
    ],
    ids=["0.3", "0.2, untidy", "0.1", "0.1 with OAuth"],
)
async def test_from_json_and_the_client_read_a_card_alike(peer, connect, fields, interfaces, schemes):
    peer.card = {"result": BASE | fields}
    read = envoi.AgentCard.from_json(json.dumps(BASE | fields))
    assert read == await connect(peer.url).card() == envoi.AgentCard.from_json(BASE | fields)
    written = json.loads(read.to_json())
    assert [" ".join(each.values()) for each in written["supportedInterfaces"]] == interfaces
    assert [kind for each in written.get("securitySchemes", {}).values() for kind in each] == schemes
    assert ("https://a.test/token" in read.to_json()) == (schemes == ["oauth2SecurityScheme"])


def test_from_json_says_what_it_drops_and_refuses_what_is_no_object(caplog):
    assert envoi.AgentCard.from_json(BASE | {"version": 2}).version == ""
    assert "dropped, in ['version']" in caplog.text
    with pytest.raises(envoi.InvalidParamsError, match="must be a JSON object"):
        envoi.AgentCard.from_json("[]")


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("as_executor", [False, True])
async def test_a_server_that_is_given_an_older_card_publishes_its_own_addresses(start, connect, as_executor, is_edited):
    class Idle(envoi.AgentExecutor):
        async def execute(self, ctx, updater):
            pass

    old = envoi.AgentCard.from_json(BASE | {"url": "http://127.0.0.1:1", "protocolVersion": "0.3.0"})
    if is_edited:
        old.description = "Moved to Envoi"
    url = (await start(envoi.Agent(Idle(), old) if as_executor else envoi.agent(card=old)(lambda ctx: None))).url
    first = (await connect(url).card()).supported_interfaces[0]
    assert (first.url, first.protocol_version) == (f"{url}/", "1.0")


async def test_a_client_of_an_agent_in_its_own_process_gets_the_extended_card(connect):
    agent = envoi.agent(extended_card=envoi.AgentCard(name="For staff"))(lambda ctx: None)
    assert (await connect(agent).extended_card()).name == "For staff"


def test_an_extended_card_of_the_wrong_type_is_refused_even_if_it_is_empty():
    with pytest.raises(TypeError, match=r"extended_card must be an envoi\.AgentCard"):
        envoi.agent(lambda ctx: None, extended_card={})


async def test_the_extended_card_is_withheld_where_nothing_checks_callers(start, connect, dialect, caplog):
    agent = envoi.agent(extended_card=envoi.AgentCard(name="For staff"))(lambda ctx: None)
    client = connect((await start(agent, grpc=True, max_requests_per_minute=100)).url, **dialect.options)
    with pytest.raises(
        envoi.A2AError, match="has no GetExtendedAgentCard" if dialect.version == "0.1" else "no `auth`"
    ):
        await client.extended_card()
    assert "public_extended_card" in caplog.text
