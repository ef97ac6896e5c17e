"""After any gap, the page shows what the agent has."""

import asyncio
import signal

import pytest
from playwright.async_api import expect
from support import asker

import envoi

pytestmark = pytest.mark.slow


@pytest.fixture(params=["serve --console", "envoi console"])
def address_of(request, console_for):
    """The console of an agent that has been started: in the agent's own process, or in another."""

    async def address_of(agent):
        return agent.console if request.param == "serve --console" else await console_for(agent.url)

    return address_of


async def test_output_that_a_crash_has_rolled_back_is_shown_once(console, page, clerk, address_of):
    agent = await clerk().start()
    await console.open(await address_of(agent))
    await console.say("items")
    await expect(console.bubbles).to_have_text(["items", "item 0", "item 1", "item 2", "extra"])
    agent.open_gate("crash")
    await expect(console.banner).to_contain_text("Contact with the agent is lost")
    await console.shows("unknown")
    await expect(page.get_by_role("button", name="Cancel task")).to_be_visible()
    await agent.start()
    await console.shows("completed")
    await expect(console.bubbles).to_have_text(["items", "item 0", "item 1", "item 2"])
    await expect(console.banner).to_be_hidden()


async def test_a_console_that_is_opened_first_waits_for_its_agent(console, page, clerk, console_for):
    agent = clerk()
    await page.goto(await console_for(agent.url))
    await expect(console.banner).to_contain_text("No contact with the agent")
    await expect(page.locator("#wire summary").first).to_contain_text("no answer GetAgentCard")
    await console.say("early", "waiting")
    await agent.start()
    await expect(console.bubbles).to_have_text(["early", "You said early"])
    await expect(page.locator("#name")).to_have_text("clerk")
    await expect(console.banner).to_be_hidden()


async def test_an_agent_that_stands_still_is_noticed_and_then_caught_up_with(console, clerk, console_for):
    agent = await clerk().start()
    await console.open(await console_for(agent.url))
    await console.say("report", "working")
    agent.process.popen.send_signal(signal.SIGSTOP)
    await expect(console.banner).to_contain_text("within 5 seconds")
    agent.open_gate("report")
    agent.process.popen.send_signal(signal.SIGCONT)
    await console.shows("completed")
    await expect(console.banner).to_be_hidden()


async def test_a_question_is_still_answered_after_a_reload_while_the_agent_is_down(console, page, clerk, console_for):
    agent = await clerk().start()
    await console.open(await console_for(agent.url))
    await console.say("ask", "input-required")
    agent.kill()
    await page.reload()
    await expect(console.banner).to_be_visible()
    await console.say("green", "waiting")
    await page.reload()
    await agent.start()
    await expect(console.states).to_have_text(["completed"])
    await expect(console.bubbles).to_have_text(["ask", "Which one?", "green", "You said green"])


async def test_the_page_follows_what_other_clients_do_to_a_waiting_task(console, page, clerk, connect):
    agent = await clerk().start()
    other = connect(agent.url)
    await console.open(agent.console)
    await console.say("interview", "input-required")
    await console.message.fill("for the first")
    await other.send("theirs", task_id=await console.task_id())
    await expect(console.bubbles).to_have_text(["interview", "Before", "First?", "theirs", "Got theirs", "Second?"])
    await console.message.press("Enter")
    await expect(console.problem).to_contain_text("the task has moved on while you were writing")
    await expect(console.message).to_have_value("for the first")
    await console.message.clear()
    await other.cancel_task(await console.task_id())
    await console.shows("canceled")

    await console.say("ask", "input-required")
    async with envoi.Admin(agent.store) as admin:
        await admin.erase(await console.task_id())
    await console.shows("gone")
    await console.say("afresh", "completed")
    await expect(console.states).to_have_text(["canceled", "gone", "completed"])


async def test_an_answer_never_goes_to_a_question_that_was_not_shown(console, page, clerk, connect):
    agent = await clerk().start()
    other = connect(agent.url)
    await console.open(agent.console)
    await console.say("interview", "input-required")
    task_id, may_look = await console.task_id(), asyncio.Event()

    async def hold_back(route):
        await may_look.wait()
        await route.continue_()

    await page.route("**/follow", hold_back)
    async with page.expect_request("**/follow"):  # From here on, the page hears nothing.
        pass
    await other.send("theirs", task_id=task_id)
    await console.say("for the first")
    await expect(console.problem).to_contain_text("Not sent, since the task has moved on")
    await expect(console.message).to_have_value("for the first")
    may_look.set()
    await expect(console.bubbles.last).to_have_text("Second?")
    assert "for the first" not in (await other.get_task(task_id)).to_json()
    await page.unroute_all(behavior="ignoreErrors")
    await console.message.press("Enter")
    await expect(console.bubbles.last).to_have_text("Got for the first")

    await console.say("typed", "input-required")
    await console.press("yes")
    await page.get_by_label("Answer").fill("50")
    await other.send("7", task_id=await console.task_id())
    await expect(console.bubbles.last).to_have_text("How many more?")
    await expect(page.get_by_label("Answer")).to_have_value("")


async def test_a_message_that_is_held_up_is_never_dropped_and_never_called_unsent_wrongly(console, clerk, console_for):
    agent = await clerk(agent={"direct_replies": True}).start()
    await console.open(await console_for(agent.url))
    await console.say("direct slowly", "sending")
    await agent.process.says("Holding back")
    agent.kill()
    await console.shows("unconfirmed")
    await console.press("Stop waiting")
    await expect(console.problem).to_have_text("The agent may have this message already.")
    await expect(console.message).to_be_focused()

    await console.say("held up", "waiting")
    await console.press("New chat")
    await expect(console.message).to_have_value("held up")
    await console.message.press("Enter")
    await console.shows("waiting")
    await console.use("API key", "another", "")
    await expect(console.message).to_have_value("held up")
    await expect(console.problem).to_have_text("This message was not sent.")


async def test_input_meets_the_results_of_earlier_input_however_late_the_next_paint_is(
    console, page, clerk, console_for
):
    await page.goto(await console_for(clerk().url))
    await console.say("held up", "waiting")
    await page.evaluate("() => { requestAnimationFrame = () => {} }")
    for way_back in "New chat", "Take back":
        await console.press(way_back)
        await console.message.press("Enter")
        assert await console.message.input_value() == ""
        assert await console.bubbles.all_inner_texts() == ["held up"]

    await console.press("Credentials")
    await page.keyboard.type("secret")
    assert await page.locator("#bearer").input_value() == "secret"
    await page.keyboard.press("Escape")
    assert await page.locator("#bearer").count() == 0


async def test_a_refused_message_can_be_sent_again_as_soon_as_it_is_back(console, page, clerk):
    agent = await clerk().start()
    await console.open(agent.console)
    await console.say("ask", "input-required")
    await page.evaluate("() => { requestAnimationFrame = () => {} }")
    await page.route("**/send", lambda route: route.fulfill(status=400, body="Refused"), times=1)
    await console.say("green")
    await expect(console.message).to_have_value("green")
    await console.message.press("Enter")
    assert await console.message.input_value() == ""


async def test_an_answer_gets_through_a_rate_limit_that_is_used_up(console, start, console_for, connect):
    server = await start(asker, max_requests_per_minute=60)
    await console.open(await console_for(server.url))
    await console.say("topic", "input-required")
    other = connect(server.url, retries=0)
    answers = await asyncio.gather(*(other.get_task("any") for _ in range(70)), return_exceptions=True)
    assert any("429" in str(each) for each in answers)
    await console.say("green")
    await expect(console.bubbles.last).to_have_text("topic: green")
    await expect(console.banner).to_be_hidden()


async def test_a_hidden_tab_lets_go_of_its_stream_and_catches_up(console, page, clerk):
    hide = """hidden => {
      Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }"""
    agent = await clerk().start()
    await console.open(agent.console)
    await console.say("report", "working")
    async with page.expect_event("requestfailed", lambda request: request.url.endswith("/send")):
        await page.evaluate(hide, True)
    agent.open_gate("report")
    await page.evaluate(hide, False)
    await console.shows("completed")
