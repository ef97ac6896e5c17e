"""One card for every version, and the cards of other agents."""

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
