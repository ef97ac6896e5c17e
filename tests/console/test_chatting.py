"""What a chat shows, and what can be sent."""

import asyncio
import os
import re

import pytest
from browsing import fits_its_window, tab_to
from peer import Answer, events, result, task
from playwright.async_api import expect
from support import eventually

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.mark.parametrize("sdk", ["Envoi", "a2a-sdk 1", "a2a-sdk 0.3"])
async def test_a_conversation_a_reload_and_a_cancel(console, page, clerk, console_for, official_server, sdk):
    await console.open((await clerk().start()).console if sdk == "Envoi" else await console_for(official_server(sdk)))
    await console.say("ask", "input-required")
    await page.locator("#files").set_input_files({"name": "née.txt", "mimeType": "text/plain", "buffer": b"hih"})
    await console.say("green", "completed")
    await expect(console.bubbles).to_contain_text(["ask", "Which one?", "née.txt", "You said green"])
    async with page.expect_download() as download:
        await console.log.get_by_role("link", name="née.txt").click()
    assert (await (await download.value).path()).read_bytes() == b"hih"

    await console.say("hang", "working")
    before = await console.bubbles.all_text_contents()
    await page.reload()
    await expect(console.states).to_have_text(["completed", "working"])
    await expect(console.bubbles).to_contain_text(before)
    await page.get_by_role("button", name="Cancel task").dblclick()
    await expect(console.states).to_have_text(["completed", "canceled"])
    await expect(page.locator("#chat .problem")).to_have_count(0)
    await expect(console.banner).to_be_hidden()


async def test_a_past_task_has_its_turns_in_order_with_the_details_of_its_error(console, page, clerk, connect):
    agent = await clerk().start()
    chat = connect(agent.url).conversation()
    await chat.send("interview")
    asked = await chat.send("one")
    async for _ in chat.stream("boom"):
        pass
    await console.open(agent.console)
    await console.open_task(asked.task.id)
    said = ["interview", "Before", "First?", "one", "Got one", "Second?", "boom", "Got boom"]
    await expect(console.bubbles).to_have_text([*said, re.compile('^No such order.*order: "A-17"')])
    await console.tab("Timeline")
    await expect(page.locator("#steps li")).to_contain_text([*said, "A-17", "failed"])


async def test_parts_numbers_keys_and_a_nameless_file_are_as_they_were_sent(console, page, clerk):
    await console.open((await clerk().start()).console)
    await console.say("exact", "completed")
    assert (await page.locator(".artifact").first.inner_text()).split() == ["Hello", "World"]
    await expect(page.locator(".artifact .tree details > div")).to_have_text(["2024: 9007199254740993", "2021: 0.1"])
    async with page.expect_download() as download:
        await console.log.get_by_role("link").click()
    assert (await download.value).suggested_filename == "file.pdf"


async def test_markdown_is_drawn_as_it_streams_and_markup_stays_text(console, page, clerk):
    agent = await clerk().start()
    await console.open(agent.console)
    await console.say("report", "working")
    await expect(console.log.locator("h1, li strong, td:first-child")).to_have_text(["Totals", "Travel", "Hotel"])
    agent.open_gate("report")
    await console.shows("completed")
    await expect(console.log.locator("td").last).to_have_css("text-align", "right")
    await expect(console.log.locator("pre")).to_have_text('print("<b>")')
    await expect(console.log.get_by_role("link")).to_have_text(["chart", "more"])

    await console.say("markup", "completed")
    for place in "#description", "#card", "#steps", "#statuses", "#wire", ".task:last-child .artifact .text":
        await expect(page.locator(place)).to_contain_text(MARKUP)
    for place in ".file", ".tree":
        await expect(console.log.locator(place).first).to_contain_text(MARKUP)
    await expect(page.locator("img, body script, a[href^=javascript]")).to_have_count(0)


async def test_direct_replies_outlast_a_reload_and_a_slow_one_runs_once(console, page, clerk, tmp_path):
    agent = await clerk(agent={"direct_replies": True}).start()
    await console.open(agent.console)
    await console.say("direct one", "completed")
    await console.say("direct slowly", "sending")
    await expect(console.bubbles).to_have_text(["direct one", "Re: direct one", "direct slowly"])
    await expect(page.locator("#wire")).to_contain_text("direct slowly")
    await page.reload()
    await expect(console.states).to_have_text(["completed", "sending"])
    agent.open_gate("reply")
    for _ in range(2):
        await expect(console.states).to_have_text(["completed", "completed"])
        await expect(console.bubbles).to_have_text(
            ["direct one", "Re: direct one", "direct slowly", "Re: direct slowly"]
        )
        await page.reload()
    assert (tmp_path / "runs").read_text() == "xx"


async def test_what_an_agent_does_not_keep_is_kept_by_the_page(console, page, peer, console_for):
    missing = Answer({"jsonrpc": "2.0", "id": "1", "error": {"code": -32001, "message": "No such task"}})
    peer.answers = [missing, events({"task": task(text="Only once")}), *[missing] * 5]
    await console.open(await console_for(peer.url))
    await console.say("hello", "completed")
    await expect(console.bubbles).to_have_text(["hello", "Only once"])
    await eventually(lambda: page.evaluate("JSON.stringify(sessionStorage).includes('Only once')"))
    await page.reload()
    await expect(console.bubbles).to_have_text(["hello", "Only once"])


async def test_a_send_that_is_cut_is_repeated_only_if_the_user_says_so(console, peer, console_for):
    done = task(text="At last")
    peer.answers = [result(done), None, result(done), events({"task": done}), result(done)]
    await console.open(await console_for(peer.url))
    await console.say("hello", "unconfirmed")
    assert [each.json["method"] for each in peer.requests].count("SendStreamingMessage") == 1
    await console.press("Send again")
    await expect(console.bubbles).to_have_text(["hello", "At last"])


async def test_a_question_is_asked_once_it_is_stored_however_the_agent_keeps_its_history(console, peer, console_for):
    question = {"messageId": "q", "role": "ROLE_AGENT", "parts": [{"text": "Which one?"}]}
    waiting = task(status={"state": "TASK_STATE_INPUT_REQUIRED", "message": question})  # Its history stays empty.
    asking = {"statusUpdate": {"taskId": "t1", "contextId": "c1", "status": waiting["status"]}}
    sent, may_look = [], asyncio.Event()

    async def agent(request):
        if request.json["method"] == "SendStreamingMessage":
            sent.append(request.json["params"]["message"]["parts"][0]["text"])
            return events({"task": task("WORKING")}, asking) if sent == ["ask"] else events({"task": task(text="Done")})
        if sent:
            await may_look.wait()
        return result(task(text="Done") if len(sent) > 1 else waiting)

    peer.answers = [agent] * 50
    await console.open(await console_for(peer.url))
    await console.say("ask", "working")
    await expect(console.bubbles).to_have_text(["ask"])
    may_look.set()
    await console.shows("input-required")
    await expect(console.bubbles).to_have_text(["ask", "Which one?"])
    await console.say("green", "completed")
    assert sent == ["ask", "green"]


async def test_a_task_is_followed_while_the_agent_sits_on_a_message_to_it(
    console, official_server, console_for, connect
):
    url = official_server("a2a-sdk 1")
    await console.open(await console_for(url))
    await console.say("hang", "working")
    await console.say("more")
    await connect(url).cancel_task(await console.task_id())
    await expect(console.states.first).to_have_text("canceled")


async def test_an_agent_that_fails_the_probe_can_still_be_sent_a_message(console, peer, console_for):
    async def only_sends(request):
        is_send = request.json["method"] == "SendStreamingMessage"
        return events({"message": {"role": "ROLE_AGENT", "parts": [{"text": "Hi"}]}}) if is_send else Answer(status=404)

    peer.answers = [only_sends] * 20
    await console.open(await console_for(peer.url))
    await expect(console.banner).to_contain_text("does not answer as its card says")
    await console.say("hello", "completed")


async def test_a_skills_arguments_are_a_form(console, page, clerk):
    await console.open((await clerk().start()).console)
    await page.get_by_label("Skill").select_option("ship")
    await expect(page.locator("#fields")).to_contain_text("The order's number")
    typed = {"order": "many", "price": "12.50", "city": "Köln", "day": "2030-01-31", "tags": "a, b\nc"}
    for name, text in typed.items():
        await page.get_by_label(name, exact=True).fill(text)
    await page.get_by_label("speed").select_option("fast")
    await console.press("Send")
    await expect(console.problem).to_contain_text("order")
    await page.get_by_label("order", exact=True).fill("9007199254740993")
    await expect(console.problem).to_have_count(0)
    await console.press("Send")
    await expect(page.locator(".artifact")).to_have_text(
        "9007199254740993 12.50 Address(city='Köln', floor=None) fast 2030-01-31 ['a, b', 'c']"
    )


async def test_typed_questions_and_the_rest_need_only_the_keyboard_and_fit_a_phone(console, page, clerk):
    await page.set_viewport_size({"width": 360, "height": 640})
    await console.open((await clerk(agent={"name": "Long" * 40}).start()).console)

    async def type_into(locator, text):
        await tab_to(page, locator)
        await page.keyboard.type(text + "\n")
        assert await fits_its_window(page)

    credentials = page.get_by_role("button", name="Credentials")
    await type_into(credentials, "")
    await expect(page.get_by_label("Bearer token")).to_be_focused()
    await page.keyboard.press("Escape")
    await expect(page.get_by_label("Bearer token")).to_have_count(0)
    await expect(credentials).to_be_focused()

    await page.locator("#files").set_input_files({"name": "w" * 200, "mimeType": "text/plain", "buffer": b"x"})
    await type_into(console.message, "typed " + "W" * 300)
    await type_into(page.get_by_role("button", name="yes"), "")
    await type_into(page.get_by_label("Answer"), "three")
    await expect(console.bubbles.last).to_contain_text("That answer does not fit")
    await type_into(page.get_by_label("Answer"), "3")
    await type_into(page.get_by_label("city"), "Oslo")
    await expect(console.bubbles.last).to_have_text("True 3 Address(city='Oslo', floor=None)")

    await type_into(page.get_by_role("button", name="New chat"), "")
    await tab_to(page, page.get_by_role("tab", name="Card"))
    await page.keyboard.press("ArrowRight")
    await type_into(console.rows.first, "")
    await expect(console.states).to_have_text("completed")
    await expect(console.rows.first).to_be_focused()
    await tab_to(page, page.get_by_role("tab", name="Tasks"))
    for name in "Timeline", "Wire", "Card":
        await page.keyboard.press("ArrowRight")
        await expect(page.get_by_role("tabpanel", name=name)).to_be_visible()
        assert await fits_its_window(page)


async def test_a_running_task_takes_messages_only_if_it_has_an_inbox(console, page, clerk, console_for, connect):
    agent = await clerk(agent={"inbox": True}).start()
    await console.open(agent.console)
    await console.say("listen", "working")
    await console.say("mine", "working")
    await connect(agent.url).send("theirs", task_id=await console.task_id(), wait=False)
    await expect(console.bubbles).to_have_text(["listen", "mine", "theirs", "Listening"])
    agent.open_gate("listened")
    await expect(console.bubbles.last).to_contain_text("Listening and heard")
    await expect(console.bubbles.last).to_contain_text("mine")
    agent.kill()

    agent = await clerk().start()
    await console.open(agent.console)
    await console.say("hang", "working")
    await expect(page.locator("#send")).to_be_disabled()
    task_id = await console.task_id()
    await console.open(await console_for(agent.url))  # This one cannot know, so it tries.
    await console.open_task(task_id)
    await console.shows("working")
    await console.say("more")
    await expect(console.problem).to_contain_text("still")
    await expect(console.message).to_have_value("more")
    await expect(console.bubbles).to_have_text(["hang", "Waiting"])


async def test_100000_chunks_arrive_once_each_through_a_reload(console, page, clerk):
    agent = await clerk().start()
    await console.open(agent.console)
    await console.say("flood 100000", "working")
    await expect(page.locator(".artifact > :last-child")).to_contain_text(" 50000")
    await page.reload()
    await expect(page.locator(".artifact > :last-child")).to_contain_text(" 50000")
    agent.open_gate("half")
    await console.shows("completed")
    assert (await page.locator(".artifact").text_content()).split() == list(map(str, range(100_000)))
    await expect(console.states).to_be_in_viewport()
    exchange = await console.exchange("SubscribeToTask")
    await expect(exchange.locator(".events pre").last).to_contain_text("TASK_STATE_COMPLETED")
    await expect(exchange).to_contain_text("events left out")


async def test_a_large_file_is_uploaded_with_progress_or_refused_at_once(console, page, clerk, tmp_path):
    large = tmp_path / "large.bin"
    large.write_bytes(bytes(range(250)) * 160_000)
    agent = await clerk(max_file_bytes=50_000_000).start()
    await console.open(agent.console)
    network = await page.context.new_cdp_session(page)
    slow = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 20_000_000}
    await network.send("Network.emulateNetworkConditions", slow)
    await page.locator("#files").set_input_files(large)
    await eventually(lambda: page.locator("progress").evaluate("bar => 0 < bar.value && bar.value < 1"))
    await expect(page.locator("#send")).to_be_disabled()
    await expect(page.locator("progress")).to_have_count(0)
    await console.say("here", "completed")
    async with page.expect_download() as download:
        await page.locator(".artifact").get_by_role("link", name="large.bin").click()
    assert (await (await download.value).path()).read_bytes() == large.read_bytes()

    await console.open((await clerk("--store", "memory:").start()).console)
    await page.locator("#files").set_input_files(large)
    await expect(console.problem).to_contain_text("large.bin has 40 MB, and the limit is 25.1 MB")
    await expect(page.locator("#attached")).to_be_empty()

    large.write_text("small now")
    await page.locator("#files").set_input_files(large)
    await expect(page.locator("#attached")).to_contain_text("9 bytes")
    os.utime(large, (0, 0))
    await console.say("changed")
    await expect(console.problem).to_contain_text("large.bin has changed since it was attached")
    await expect(console.message).to_have_value("changed")
