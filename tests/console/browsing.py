"""Using the console as a person does."""

from playwright.async_api import expect


class Console:
    def __init__(self, page):
        self.page = page
        self.log = page.locator("#log")
        self.bubbles = page.locator("#log :is(.said, .artifact)")
        self.states = page.locator("#log footer .badge")
        self.banner = page.locator("#trouble")
        self.message = page.get_by_label("Message", exact=True)
        self.problem = page.locator("#composer .problem")
        self.rows = page.locator("#task-list button")

    async def open(self, url):
        await self.page.goto(url)
        await expect(self.page.locator("#access")).not_to_be_empty()

    async def say(self, text, then=None):
        await self.message.fill(text)
        await self.message.press("Enter")
        if then:
            await self.shows(then)

    async def shows(self, state):
        """Waits until the last task is in this state."""
        await expect(self.states.last).to_have_text(state)

    async def press(self, name):
        await self.page.get_by_role("button", name=name, exact=True).click()

    async def tab(self, name):
        await self.page.get_by_role("tab", name=name).click()

    async def use(self, label, secret, then):
        await self.press("Credentials")
        await self.page.get_by_label(label).fill(secret)
        await self.page.keyboard.press("Enter")
        await expect(self.page.locator("#access")).to_have_text(then)

    async def open_task(self, task_id):
        await self.tab("Tasks")
        await self.page.get_by_label("Task id").fill(task_id)
        await self.press("Open")

    async def task_id(self):
        return await self.page.locator(".task").last.get_attribute("data-id")

    async def exchange(self, operation):
        """Unfolds the newest request of this kind in the Wire tab."""
        await self.tab("Wire")
        found = self.page.locator("#wire details").filter(has=self.page.locator("summary", has_text=operation)).first
        await found.locator("summary").click()
        return found


async def fits_its_window(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def tab_to(page, locator):
    """Presses Tab until the element has the focus."""
    await expect(locator).to_be_visible()
    for _ in range(80):
        if await locator.evaluate("element => element === document.activeElement"):
            return
        await page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {locator}")
