"""How quickly the command starts, and how long the console's page ever stalls while 100,000 chunks arrive."""

import asyncio
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from figures import Block, in_turns, ratio, table
from harness import python_seconds
from playwright.sync_api import sync_playwright

import envoi

ROUNDS = 5
CHUNKS = 100_000
SHAPES = {
    "words": "token {} ",
    "paragraphs": "**token** {}\n\n",
    "table rows": "| token | {} |\n",
    "lines of code": "token({})\n",
    "data artifacts": None,
}
OPENINGS = {"table rows": "| What | Number |\n|---|---|\n", "lines of code": "```\n"}
WATCH = """() => {
  let last = performance.now();
  window.stall = 0;
  setInterval(() => { stall = Math.max(stall, performance.now() - last); last = performance.now(); }, 4);
}"""
# Playwright's own waiting searches the whole page again and again, which would be the longest stall.
UNTIL_COMPLETED = """new Promise(function look(resolve) {
  const state = document.querySelector("#log").lastChild?.lastChild?.firstChild?.textContent;
  setTimeout(state === "completed" ? resolve : () => look(resolve), 50);
})"""


@envoi.agent
async def flood(ctx):
    yield OPENINGS.get(ctx.text)
    for number in range(CHUNKS):
        yield SHAPES[ctx.text].format(number) if SHAPES[ctx.text] else {"token": number}


def starting():
    commands = {"ours": ("-m", "envoi", "--help"), "theirs": ("-c", "import a2a.client")}
    seconds = in_turns(ROUNDS, {name: partial(python_seconds, *command) for name, command in commands.items()})
    share = ratio(seconds["ours"], seconds["theirs"])
    return Block("command", f"`envoi --help` takes {share:.0%} of the time that importing a2a-sdk's client does.")


async def seconds_by_client(url, shape):
    began = time.perf_counter()
    async with envoi.Client(url) as client:
        async for _ in client.stream(shape):
            pass
    return time.perf_counter() - began


def watch(page, url, shape, by_client):
    page.goto(f"{url}/console/")
    page.wait_for_selector("text=Interfaces")
    page.evaluate(WATCH)
    page.fill("#text", shape)
    began = time.perf_counter()
    page.keyboard.press("Enter")
    page.evaluate(UNTIL_COMPLETED)
    took, stall = time.perf_counter() - began, page.evaluate("stall")
    assert str(CHUNKS - 1) in page.evaluate("[...document.querySelectorAll('.artifact')].at(-1).lastChild.textContent")
    return [shape.capitalize(), took, took / by_client, stall]


def console():
    options = "--port", "0", "--store", "memory:", "--console"
    command = sys.executable, "-m", "envoi", "serve", f"{Path(__file__)}:flood", *options
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if "Serving" in line).split()[-1]
            by_client = {shape: asyncio.run(seconds_by_client(url, shape)) for shape in SHAPES}
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                for shape in SHAPES:
                    with browser.new_page() as page:
                        yield watch(page, url, shape, by_client[shape])
        finally:
            server.terminate()


def measure():
    yield starting()
    header = ["Chunks", "Until all are shown, s", "Times as long as Envoi's client takes", "Longest stall, ms"]
    yield table("console", header, list(console()))
