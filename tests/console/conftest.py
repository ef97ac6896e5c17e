"""The console and the operator's view. A test that asks for `page` runs in Chromium."""

import asyncio
import json
import os

import pytest
from browsing import Console
from playwright.async_api import async_playwright, expect
from processes import ENVOI, Process
from services import find, free_port
from support import ROOT

expect.set_options(timeout=30_000)


class Agent:
    """tests/peers/console_agent.py under `envoi serve --console`. It keeps its port and its store through restarts."""

    def __init__(self, command, folder, options, settings):
        self.url = f"http://127.0.0.1:{free_port()}"
        self.console = f"{self.url}/console/"
        self.store = f"sqlite:///{folder}/tasks.db"
        self._command, self._folder, self._options, self._settings = command, folder, options, settings

    async def start(self):
        target, port = f"{ROOT}/tests/peers/console_agent.py:server", self.url.rpartition(":")[2]
        options = "--port", port, "--store", self.store, "--console", *self._options
        self.process = await self._command("serve", target, *options, SETTINGS=json.dumps(self._settings))
        return self

    def kill(self):
        self.process.kill()

    def open_gate(self, name):
        (self._folder / name).touch()


@pytest.fixture
def command(cleanup, tmp_path):
    """Runs `envoi` with these arguments in the test's folder, until it serves."""

    async def command(*arguments, **environment):
        process = Process([*ENVOI, *arguments], cwd=tmp_path, env=os.environ | environment)
        cleanup.callback(process.kill)
        return await asyncio.to_thread(process.ready)

    return command


@pytest.fixture
def clerk(command, tmp_path):
    """Makes an Agent that is yet to be started, from options of `envoi serve` and settings of its Server."""
    return lambda *options, **settings: Agent(command, tmp_path, options, settings)


@pytest.fixture
def console_for(command):
    """Runs `envoi console` for the agent at a URL, and gives the console's own."""

    async def console_for(url):
        return (await command("console", url, "--port", 0)).url

    return console_for


@pytest.fixture(scope="module")
def anyio_backend():
    """One event loop for a file, so that its tests can share a browser."""
    return "asyncio"


@pytest.fixture(scope="module")
async def browser():
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=find("chromium"))
        yield browser
        await browser.close()


@pytest.fixture
async def page(browser):
    """The test fails if the page raises, opens a dialog, breaks its own policy or calls another host."""
    context = await browser.new_context(ignore_https_errors=True, locale="en-US")
    page, trouble = await context.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog))
    page.on("console", lambda said: "Content Security Policy" in said.text and trouble.append(said.text))
    page.on("request", lambda sent: "://127.0.0.1:" in sent.url or trouble.append(sent))
    yield page
    await context.close()
    assert trouble == []


@pytest.fixture
def console(page):
    return Console(page)
