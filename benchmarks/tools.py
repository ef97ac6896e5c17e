"""How quickly the command starts, and how long the console's page ever stalls while 20,000 chunks arrive."""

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
WATCH = """() => {
  let last = performance.now();
  window.stall = 0;
  setInterval(() => { stall = Math.max(stall, performance.now() - last); last = performance.now(); }, 4);
}"""


@envoi.agent
async def flood(ctx):
    for number in range(20_000):
        yield f"token {number} "


def starting():
    rounds = [
        (python_seconds("-m", "envoi", "--help"), python_seconds("-c", "import a2a.client")) for _ in range(ROUNDS)
    ]
    ours, theirs = (statistics.median(each) for each in zip(*rounds, strict=True))
    print(
        f"envoi --help: {ours * 1000:.0f} ms; importing a2a-sdk's client: {theirs * 1000:.0f} ms; {ours / theirs:.0%}"
    )


def console():
    options = "--port", "0", "--store", "memory:", "--console"
    command = sys.executable, "-m", "envoi", "serve", f"{Path(__file__)}:flood", *options
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            url = next(line for line in server.stderr if "Serving" in line).split()[-1]
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(f"{url}/console/")
            page.wait_for_selector("text=Interfaces")
            page.evaluate(WATCH)
            page.fill("#text", "go")
            began = time.perf_counter()
            page.keyboard.press("Enter")
            page.wait_for_selector("footer .completed")
            took = time.perf_counter() - began
            assert page.text_content(".artifact").count("token") == 20_000
            print(f"20,000 chunks in the console: {took:.1f} s; longest stall {page.evaluate('stall'):.0f} ms")
        finally:
            server.terminate()


if __name__ == "__main__":
    starting()
    console()
