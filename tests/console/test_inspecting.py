"""The tabs beside the chat."""

import asyncio
import re

import pytest
from peer import card, error
from playwright.async_api import expect
from support import Puppet, asker

from envoi.auth import Bearer

pytestmark = pytest.mark.slow


async def test_an_old_task_is_found_by_paging_and_the_list_keeps_up(console, page, start, connect, console_for):
    server = await start(asker)
    client = connect(server.url)
    oldest = (await client.send("the oldest")).task
    await asyncio.gather(*(client.send(f"number {number}") for number in range(129)))
    await console.open(await console_for(server.url))
    await console.tab("Tasks")
    for number in range(1, 6):
        await expect(page.locator(".pager")).to_contain_text(f"Page {number} · 130 tasks")
        await console.press("Older")
    await expect(console.rows).to_have_count(5)
    await expect(page.get_by_role("button", name="Older")).to_be_disabled()
    await expect(console.rows.last).to_contain_text(re.compile(r"input-required \w{3} \d+, 20\d\d, .*the oldest"))
    await console.rows.last.click()
    await expect(console.bubbles).to_have_text(["the oldest", "Which one?"])

    await page.get_by_label("State").select_option("canceled")
    await expect(page.locator("#task-list")).to_have_text("No tasks.")
    await client.cancel_task(oldest.id)
    await expect(console.rows).to_contain_text(["canceled"])
    await console.open_task("nothing")
    await expect(console.log).to_contain_text("The agent has no task nothing")


async def test_an_agent_that_lists_no_tasks_says_so_in_that_tab_alone(console, page, official_server, console_for):
    await console.open(await console_for(official_server("a2a-sdk 0.3")))
    await console.tab("Tasks")
    await expect(page.locator("#tasks")).to_contain_text("The agent does not list its tasks")
    await expect(console.banner).to_be_hidden()
    await console.say("hello", "completed")


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON", "GRPC"])
async def test_the_wire_has_each_event_as_it_comes_and_both_sides_headers(
    console, start, connect, console_for, tmp_path, binding
):
    puppet = Puppet()
    server = await start(puppet.agent, grpc=True, auth=Bearer({"s3cret-token": "me"}))
    published = await connect(server.url).card()
    published.supported_interfaces = [
        each for each in published.supported_interfaces if each.protocol_binding == binding
    ]
    (tmp_path / "card.json").write_text(published.to_json())
    await console.open(await console_for(tmp_path / "card.json"))
    await console.use("Bearer token", "s3cret-token", "in use")
    await console.say("hello", "working")
    exchange = await console.exchange("SendStreamingMessage")
    for chunk in "first chunk", "second chunk":
        puppet.play(chunk)
        await expect(exchange.locator(".events pre").last).to_contain_text(chunk)
    await expect(exchange.locator(".request")).to_contain_text(re.compile(r"authorization: Bearer \*\*\*.*hello", re.S))
    await expect(exchange.locator(".response")).to_contain_text("envoi-")
    await expect(exchange.locator(".badge")).to_have_text("OK" if binding == "GRPC" else "200")

    await console.open_task("nothing")
    exchange = await console.exchange("GetTask")
    await expect(exchange.locator(".badge.bad")).to_contain_text("error")
    await expect(exchange.locator("summary")).to_contain_text("'nothing' was not found")


async def test_each_defect_of_a_card_comes_with_its_fix(console, page, peer, closed_port, console_for):
    url, defects = await console_for(peer.url), page.locator("#defects")
    cases = {
        "Its address does not answer.*Start the agent there": card(
            (f"http://127.0.0.1:{closed_port}", "JSONRPC", "1.0")
        ),
        "does not speak A2A: HTTP 404.*Publish the address": card((peer.url, "JSONRPC", "1.0")),
        "No interface can be used.*2.0.*Offer JSONRPC": card((peer.url, "JSONRPC", "2.0")),
        "It cannot be read.*Serve it as JSON": b"<html>",
    }
    for expected, peer.card in cases.items():
        await page.goto(url)
        await expect(defects).to_contain_text(re.compile(expected))
        await expect(console.banner).to_be_visible()

    peer.answers = [error(-32001)] * 5
    peer.card = {
        "name": "odd",
        "version": 1,
        "url": "/rpc",
        "capabilities": {"streaming": "yes"},
        "skills": [{"id": "a", "name": "A", "description": "", "tags": "one"}],
        "security": [{"key": []}],
    }
    await expect(console.banner).to_be_hidden()
    for defect in "'version' has", "'capabilities.streaming' has", "'skills[0].tags' has", "'/rpc' is not", "'key'":
        await expect(defects).to_contain_text(defect)
    await expect(defects).not_to_contain_text("cannot be read")
    await page.locator("#card .tree summary").click()
    await expect(page.locator("#card .tree details > div")).to_have_text(['name: "odd"', "version: 1", 'url: "/rpc"'])
