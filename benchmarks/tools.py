"""How quickly the command starts, and how long the console's page ever stalls while 100,000 chunks arrive."""

import asyncio
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import python_seconds
from playwright.sync_api import sync_playwright

import envoi

ROUNDS = 9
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
    rounds = [
        (python_seconds("-m", "envoi", "--help"), python_seconds("-c", "import a2a.client")) for _ in range(ROUNDS)
    ]
    ours, theirs = (statistics.median(each) for each in zip(*rounds, strict=True))
    print(
        f"envoi --help: {ours * 1000:.0f} ms; importing a2a-sdk's client: {theirs * 1000:.0f} ms; {ours / theirs:.0%}"
    )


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
    print(
        f"{CHUNKS:,} {shape} in the console: {took:.1f} s, {took / by_client:.1f} times the client's; "
        f"longest stall {stall:.0f} ms"
    )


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
                        watch(page, url, shape, by_client[shape])
        finally:
            server.terminate()


if __name__ == "__main__":
    starting()
    console()
