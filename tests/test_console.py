"""The console, in a real browser."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect
from processes import ENVOI, running
from support import ROOT

AGENT = ROOT / "tests/peers/console_agent.py"
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def own():
    with running(*ENVOI, "serve", f"{AGENT}:server", "--port", 0, "--console") as server:
        yield f"{server.url}/console/"


@pytest.fixture(scope="module")
def official(official_server):
    with running(*ENVOI, "console", official_server("a2a-sdk 1"), "--port", 0) as console:
        yield console.url


@pytest.fixture
async def page():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, trouble = await browser.new_page(), []
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: trouble.append(dialog))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or trouble.append(sent))
        yield page
        await browser.close()
    assert trouble == []


async def enter(page, url):
    await page.goto(url)
    if url.endswith("/console/"):
        await page.get_by_text("Credentials", exact=True).click()
        await page.get_by_label("Bearer token").fill("s3cret")
        await page.keyboard.press("Enter")
    await expect(page.locator("#card")).to_contain_text("Interfaces")


async def say(page, text, then):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.keyboard.press("Enter")
    await expect(page.locator(".task").last.locator("footer")).to_contain_text(then)


@pytest.mark.parametrize("console", ["own", "official"])
async def test_a_conversation_a_reload_in_mid_stream_and_a_cancel(page, request, console):
    await enter(page, request.getfixturevalue(console))
    await say(page, "ask", "input-required")
    await expect(page.locator("#log")).to_contain_text("Which one?")
    await page.locator("#files").set_input_files({"name": "née.txt", "mimeType": "text/plain", "buffer": b"hih"})
    await expect(page.locator("#attached")).to_contain_text("née.txt")
    await say(page, "green", "completed")
    await expect(page.locator(".artifact", has_text="You said green")).to_have_count(1)
    async with page.expect_download() as download:
        await page.locator(".artifact").get_by_role("link").click()
    assert (await (await download.value).path()).read_bytes() == b"hih"

    await say(page, "hang", "working")
    await expect(page.locator("#wire")).to_contain_text('"hang"')
    await page.reload()
    await expect(page.locator(".task footer")).to_have_text(["completed", "working"])
    await page.get_by_role("button", name="Cancel task").click()
    await expect(page.locator(".task footer")).to_have_text(["completed", "canceled"])

    await page.get_by_role("tab", name="Card").press("ArrowRight")
    await page.get_by_label("State").select_option("canceled")
    await expect(page.locator("#task-list")).not_to_contain_text("completed")
    await page.locator("#task-list button").first.click()
    await expect(page.locator("#timeline")).to_contain_text("canceled")
    await expect(page.locator("#wire")).to_contain_text("CancelTask")
    await expect(page.locator("#wire")).not_to_contain_text("s3cret")


async def test_20000_chunks_arrive_once_each_through_a_reload(page, own):
    await enter(page, own)
    await say(page, "flood", "working")
    await expect(page.locator(".artifact")).to_contain_text("5000 ")
    await page.reload()
    await expect(page.locator(".artifact")).to_contain_text("9999 ")
    await page.request.post(own.replace("console/", "message:send"), **RELEASE)
    await expect(page.locator(".task footer")).to_have_text("completed")
    assert (await page.locator(".artifact").text_content()).split() == list(map(str, range(20_000)))


RELEASE = {
    "headers": {"authorization": "Bearer s3cret", "a2a-version": "1.0"},
    "data": {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "release"}]}},
}


async def test_markup_stays_text(page, own):
    await enter(page, own)
    await say(page, "markup", "completed")
    await page.get_by_role("tab", name="Timeline").click()
    for place in "#description", "#card", "#log .text >> nth=1", ".file >> nth=0", ".tree >> nth=0", "#timeline":
        await expect(page.locator(place)).to_contain_text(MARKUP)
    await expect(page.locator("img, body script, a[href^=javascript]")).to_have_count(0)


async def test_it_has_no_rights_of_its_own_and_other_sites_cannot_use_it(own, official, http):
    assert (await http.post(own + "list", json={}, headers={"envoi-console": "1"})).text.count('"status":401') >= 1
    for url in own, official:
        assert (await http.post(url + "list", json={})).status_code == 403
        assert (await http.get(url, headers={"host": "rebound.test"})).status_code == 421
        asking = {"origin": "https://other.test", "access-control-request-method": "POST"}
        assert "access-control-allow-origin" not in (await http.options(url + "list", headers=asking)).headers


async def test_it_is_off_unless_asked_for(http):
    with running(*ENVOI, "serve", f"{AGENT}:server", "--port", 0) as server:
        assert (await http.get(f"{server.url}/console/")).status_code == 404
