"""envoi admin console"""

import asyncio
import re

import pytest
from browsing import fits_its_window, tab_to
from playwright.async_api import expect
from processes import ENVOI, run

import envoi
from envoi import TaskState
from envoi.auth import Bearer

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


class Shop:
    def __init__(self):
        self.is_broken = True

        @envoi.agent
        async def shop(ctx):
            await ctx.step("load", asyncio.sleep, 0.05, {"id": 9007199254740993})
            if ctx.text.startswith("pay"):
                await ctx.step("pay", self.pay)
            elif ctx.text == "wait":
                yield f"Settled with {await ctx.wait_for('settled')}"

        self.agent = shop

    def pay(self):
        if self.is_broken:
            raise ConnectionError(f"The bank is down {MARKUP} password=hunter2")


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def callers(shop, start, connect, sqlite):
    server = await start(shop.agent, store=sqlite, auth=Bearer({"a": "alice", "b": MARKUP}))
    return connect(server.url, token="a"), connect(server.url, token="b")


@pytest.fixture
async def view(callers, command, sqlite):
    return await command("admin", "console", "--store", sqlite, "--port", 0)


async def test_a_failure_is_found_explained_and_retried(page, view, callers, shop):
    alice, other = callers
    failed = (await other.send("pay")).task
    await asyncio.gather(*(alice.send("fine") for _ in range(30)))
    await page.goto(view.url)
    rows = page.locator("#task-list button")
    await expect(page.locator("#totals .badge")).to_have_text(["30 completed", "1 failed", "0 rejected", "0 canceled"])
    assert await page.locator("rect").evaluate_all("all => all.reduce((n, r) => n + r.height.baseVal.value, 0)") == 31
    await expect(rows).to_have_count(25)
    await page.get_by_role("button", name="Older").click()
    await expect(rows).to_have_count(6)

    await page.get_by_label("Caller").fill("alice")
    await page.get_by_label("State").select_option("failed")
    await expect(page.locator("#task-list")).to_have_text("No task matches.")
    await page.get_by_label("Caller").fill(MARKUP)
    await page.keyboard.press("Enter")
    await expect(page.locator("#totals .badge")).to_contain_text(["0 completed", "1 failed"])
    await rows.click()
    await page.reload()
    load = page.locator("#timeline li", has_text="step load")
    await expect(load).to_contain_text(re.compile(r'\d (ms|s)\{"id":9007199254740993\}'))
    await expect(page.locator(".traceback").first).to_contain_text(re.compile("in pay.*The bank is down <img", re.S))
    assert "hunter2" not in await page.content()

    shop.is_broken = False
    await page.get_by_role("button", name="Retry").dblclick()
    await expect(page.locator("#story .heading")).to_contain_text("completed")
    await page.get_by_role("link", name=failed.id).click()
    await expect(page.locator("#story")).to_contain_text("Retried as")
    assert len([each async for each in other.list_tasks()]) == 2


async def test_a_signal_and_a_cancel_by_keyboard_on_a_phone(page, view, callers):
    alice, _ = callers
    first, second = [(await alice.send("wait", wait=False)).task for _ in range(2)]
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(view.url)

    async def type_into(locator, text):
        await tab_to(page, locator)
        await page.keyboard.type(text + "\n")
        assert await fits_its_window(page)

    await type_into(page.get_by_label("Task id"), first.id)
    await expect(page.get_by_label("Signal", exact=True)).to_have_value("settled")
    await type_into(page.get_by_label("Value"), "cash")
    await expect(page.locator("#story .problem")).to_contain_text("text needs double quotes")
    await page.keyboard.press("Control+a")
    await page.keyboard.type("9007199254740993\n")
    await expect(page.locator("#story .artifact")).to_have_text("Settled with 9007199254740993")

    await type_into(page.locator("#task-list button", has_text=second.id), "")
    await expect(page.locator("#story .heading")).to_contain_text(second.id)
    await type_into(page.get_by_role("button", name="Cancel task"), "")
    await type_into(page.get_by_role("button", name="Yes, cancel it"), "")
    await expect(page.locator("#story .heading")).to_contain_text("canceled")
    assert (await alice.get_task(second.id)).status.state is TaskState.CANCELED
    await page.keyboard.press("Escape")
    await expect(page.locator("#task-list [aria-current]")).to_be_focused()


async def test_it_says_when_it_is_out_of_date_and_catches_up(page, clerk, command, connect, tmp_path):
    agent = await clerk().start()
    view = await command("admin", "console", "--store", agent.store, "--port", 0)
    old = (await connect(agent.url).send("hello")).task
    await page.goto(f"{view.url}#{old.id}")
    await expect(page.locator("#story .heading")).to_contain_text("completed")
    agent.kill()
    for file in tmp_path.glob("tasks.db*"):
        if file.is_file():
            file.unlink()
    await expect(page.locator("#trouble")).to_contain_text(re.compile("may be out of date.*tasks.db"))
    await agent.start()
    new = (await connect(agent.url).send("hello")).task
    await expect(page.locator("#task-list code")).to_have_text([new.id])
    await expect(page.locator("#story")).to_contain_text("not found")
    await expect(page.locator("#trouble")).to_be_hidden()
    view.popen.terminate()
    assert await asyncio.to_thread(view.wait) == 0


def test_a_store_that_does_not_exist_is_refused_in_one_line(sqlite):
    result = run(*ENVOI, "admin", "console", "--store", sqlite, "--port", 0)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "tasks.db" in result.stderr
