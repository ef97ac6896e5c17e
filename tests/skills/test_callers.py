"""Skills as other programs see them: the official client, MCP, LangChain, Pydantic AI and the command."""

import asyncio
import json
import os
import sys
from decimal import Decimal

import mcp
import pydantic_ai
import pytest
import shop
from a2a import types as sdk
from a2a.client import ClientConfig, create_client
from google.protobuf.json_format import MessageToDict, ParseDict
from grpc.aio import insecure_channel
from joserfc.jwk import ECKey
from langchain_core.tools import tool as for_langchain
from langchain_core.utils.function_calling import convert_to_openai_tool
from peer import card
from processes import ENVOI, run, running
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from support import ROOT

import envoi
from envoi.integrations.tools import toolset

NAMES = ["shop", "shop_quote", "shop_refund", "shop_ship", "shop_scan"]
PARCEL = {"lines": [{"sku": "tea", "quantity": 2}], "to": {"street": "Main"}}


@pytest.fixture
async def url(start):
    return (await start(shop.make(), grpc=True, auth=lambda request: shop.TOKENS["clerk"])).url


def check_ship(schema):
    line = schema["properties"]["lines"]["items"]
    assert (schema["required"], [*schema["properties"]]) == (["lines", "to"], ["lines", "to", "on", "is_gift"])
    assert (line["required"], line["properties"]["speed"]["enum"]) == (["sku", "quantity"], ["slow", "fast"])


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])
async def test_the_official_client_needs_only_metadata_and_a_data_part(url, cleanup, binding):
    config = ClientConfig(streaming=False, supported_protocol_bindings=[binding], grpc_channel_factory=insecure_channel)
    client = await create_client(url, config)
    cleanup.push_async_callback(client.close)
    parts = [{"data": {"order": "A", "amount": 1.25, "times": 3}}]
    message = {"messageId": "m", "role": "ROLE_USER", "metadata": {"skillId": "quote"}, "parts": parts}
    (response,) = [
        each async for each in client.send_message(ParseDict({"message": message}, sdk.SendMessageRequest()))
    ]
    assert MessageToDict(response.task.artifacts[0].parts[0].data) == {"order": "A", "amount": "3.75"}


async def test_the_official_mcp_client_lists_and_calls_them(url):
    command = mcp.StdioServerParameters(command=sys.executable, args=[*ENVOI[1:], "mcp", url], env=dict(os.environ))
    async with mcp.Client(command) as client:
        tools = {each.name: each for each in (await client.list_tools()).tools}
        assert ([*tools], tools["shop_ship"].description) == (NAMES, "Sends a parcel.")
        check_ship(tools["shop_ship"].input_schema)
        quoted = await client.call_tool("shop_quote", {"order": "007", "amount": "12.50"})
        assert quoted.structured_content["data"] == [{"order": "007", "amount": "12.50"}]
        refused = await client.call_tool("shop_quote", {"order": "A"})
        assert (refused.is_error, refused.structured_content["reason"]) == (
            True,
            "amount: is required. Expected a number",
        )
        asked = (await client.call_tool("shop_refund", {"order": "A"})).structured_content
        answered = await client.call_tool("shop", {"message": "Late", "task_id": asked["task_id"]})
        assert answered.structured_content["answer"] == "A: Late"


async def test_langchain_lists_and_calls_them(url):
    tools = {each.name: each for each in map(for_langchain, await toolset(url))}
    assert [*tools] == NAMES
    check_ship(convert_to_openai_tool(tools["shop_ship"])["function"]["parameters"])
    assert tools["shop_quote"].args["order"]["description"] == "The order's number."
    assert "quantity=2" in (await tools["shop_ship"].ainvoke(PARCEL))["answer"]
    assert (await tools["shop_scan"].ainvoke({"page": {"url": "https://example.com/"}}))[
        "answer"
    ] == "https://example.com/"


async def test_pydantic_ai_lists_and_calls_them(url):
    def model(messages, info):
        if len(messages) > 1:
            return ModelResponse(parts=[TextPart(json.dumps(messages[-1].parts[0].content["data"]))])
        tools = {each.name: each for each in info.function_tools}
        assert [*tools] == NAMES
        check_ship(tools["shop_ship"].parameters_json_schema)
        return ModelResponse(parts=[ToolCallPart("shop_quote", {"order": "A", "amount": "0.10", "times": 3})])

    result = await pydantic_ai.Agent(FunctionModel(model), tools=await toolset(url)).run("go")
    assert json.loads(result.output) == [{"order": "A", "amount": "0.30"}]


async def test_tools_of_an_agent_in_this_process_share_its_tasks():
    agent = envoi.Agent(card=envoi.AgentCard(name="Asker"))

    @agent.skill
    async def ask(ctx, topic: str):
        return topic + await ctx.ask("And?")

    general, typed = await toolset(agent, name="a")
    assert (typed.__name__, (await general("b", task_id=(await typed("a"))["task_id"]))["answer"]) == ("a_ask", "ab")


async def test_parameters_whose_names_langchain_has_taken_are_renamed():
    agent = envoi.Agent(card=envoi.AgentCard(name="A"))

    @agent.skill
    def it(config: str, args: str, model_config: str):
        return config + args + model_config

    typed = for_langchain((await toolset(agent))[1])
    assert (await typed.ainvoke(dict(zip(typed.args, "abc", strict=True))))["answer"] == "abc"


async def test_another_agents_odd_schemas_still_make_tools_and_a_table(peer):
    properties = {"from": {"type": "string"}, "a-b": True, "a_b": {"$ref": "#/$defs/X"}, "1": {"anyOf": 3}}
    schemas = {"x" * 99: {"inputSchema": {"properties": properties, "$defs": {"X": {"$ref": "#/$defs/X"}}}}, "bad": 3}
    peer.card = card((f"{peer.url}/rpc", "JSONRPC", "1.0")) | {
        "skills": [{"id": each, "name": "\x1b[2J"} for each in schemas],
        "capabilities": {"extensions": [{"uri": "urn:envoi:skills:v1", "params": {"skills": schemas}}]},
    }
    _, typed = map(for_langchain, await toolset(peer.url))
    assert ([*typed.args], len(typed.name) <= 64) == (["from_", "a_b", "a_b_", "argument_1"], True)
    shown = await asyncio.to_thread(run, *ENVOI, "card", "get", peer.url)
    assert (shown.returncode, "\x1b" in shown.stdout) == (0, False)


async def test_the_command_reads_each_argument_as_its_schema_says(url, tmp_path):
    async def envoi_(*words, **options):
        result = await asyncio.to_thread(run, *ENVOI, *words, cwd=tmp_path, **options)
        return (result.stdout + result.stderr).strip()

    (tmp_path / "a b.txt").write_text("one")
    lines = ['lines={"sku": "a", "quantity": 1}'] * 2
    quoted, shipped, scanned, wrong, twice, stray, chat, table = await asyncio.gather(
        envoi_("send", url, "--skill", "quote", "order=007", "amount=12.50", "times=2"),
        envoi_("send", url, "--skill", "ship", *lines, "is_gift=yes", "--data", '{"to": {"street": "x=y"}}'),
        envoi_("send", url, "--skill", "scan", "page=a b.txt", "--file", "a b.txt", "label=true"),
        envoi_("send", url, "--skill", "quote", "A 17", "amount=1", "times=many"),
        envoi_("send", url, "--skill", "quote", "order=a", "order=b"),
        envoi_("send", url, "order=a", "amount=1"),
        envoi_("chat", url, "--skill", "refund", input="A\nLate\n"),
        envoi_("card", "get", url, env=os.environ | {"COLUMNS": "200"}),
    )
    assert (json.loads(quoted), scanned) == ({"order": "007", "amount": "25.00"}, "trueone one")
    assert (shipped.count("Line("), shipped.endswith("street='x=y', floor=0), None, True)")) == (2, True)
    assert (wrong, twice) == (
        "Error: times: Expected `int`, got `str`",
        "Error: order is given 2 times, and is no list.",
    )
    assert ("needs --skill" in stray, chat.splitlines()[:2]) == (True, ["Why?", "A: Late"])
    rows = [" ".join(line.split()) for line in table.splitlines()]
    assert {"takes order: text. The order's number.", "gives amount: a number", "needs refunds"} <= set(rows)


async def test_check_finds_no_error_in_an_agent_that_has_only_skills(url):
    result = await asyncio.to_thread(run, *ENVOI, "check", url, "--transport", "jsonrpc")
    assert (result.returncode, "no task was probed" in result.stdout) == (0, True)


async def test_a_gateway_publishes_the_schemas_without_the_scopes_and_signs_them(url, start, connect):
    key = ECKey.generate_key()
    gateway = await start(envoi.RemoteAgent(url), signing_key=key.as_dict(private=True), public_url="https://a.test")
    client = connect(gateway.url, endpoint=gateway.url, card_keys=key.as_dict(private=False))
    (extension,) = (await client.card()).capabilities.extensions
    assert [*extension.params["skills"]["refund"]] == ["inputSchema"]
    with pytest.raises(envoi.InvalidParamsError, match="amount: is required"):
        await client.send("A", skill="quote")


def test_the_billing_example_passes_its_own_tests():
    result = run(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "examples/test_billing.py")
    assert "2 passed" in result.stdout


def test_the_billing_example_runs_as_its_docstring_says(postgres, tmp_path):
    environment = os.environ | {"DATABASE_URL": postgres, "CLERK_TOKEN": "c", "GUEST_TOKEN": "g"}
    commands = [line.split()[3:] for line in (ROOT / "examples/billing.py").read_text().splitlines()[3:6]]
    with running(
        *ENVOI, "serve", ROOT / "examples/billing.py:server", "--port", 0, cwd=tmp_path, env=environment
    ) as server:
        printed = [run(*ENVOI, "send", server.url, *words).stdout for words in commands]
    assert [Decimal(json.loads(each)["balance"]) for each in printed] == [250, Decimal("237.5"), Decimal("237.5")]
