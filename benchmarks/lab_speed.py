"""Time the lab in Chromium, from the click to the screen, and weigh its server under many tabs.

Needs Playwright, `chromium` on the path, and Linux, whose /proc gives the memory.
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median, quantiles

import httpx
from playwright.sync_api import expect, sync_playwright

from dynaloop.lab.setups import MAX_RUN_STEPS, MAX_STEPS_PER_FRAME, story

# From the click until the frame that holds the new verdict has been drawn.
RECOMPUTE = """() => new Promise((resolve) => {
  const began = performance.now();
  const drawn = () => setTimeout(() => resolve(performance.now() - began));
  const watcher = new MutationObserver(() => (watcher.disconnect(), requestAnimationFrame(drawn)));
  watcher.observe(document.querySelector("#budget"), { childList: true });
  document.querySelector("#run").click();
})"""
# Only frames that show new steps count.
FRAME_TIMES = """() => new Promise((resolve) => {
  const times = [];
  const steps = document.querySelector("#side-a [data-figure=real]");
  new MutationObserver(() => times.push(performance.now())).observe(steps, { childList: true });
  setTimeout(() => resolve(times), 5000);
})"""
TWO_PLANNERS = "/?b.agent=dyna-q-plus"
LARGEST_MAZE = "-".join(["S" + "." * 19, *["." * 20] * 18, "." * 19 + "G"])


@contextmanager
def lab(**environment):
    command = [sys.executable, "-m", "dynaloop", "lab", "--no-browser", "--port", "0"]
    options = {"stdout": subprocess.PIPE, "text": True, "env": os.environ | environment}
    with subprocess.Popen(command, **options) as server:
        try:
            yield re.search(r"http://\S+(?=/)", server.stdout.readline())[0], server.pid
        finally:
            server.kill()


def megabytes(pid):
    return int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def steps_shown(page):
    return page.locator("#side-a [data-figure=real]")


def open_maze(context, url):
    page = context.new_page()
    page.goto(url)
    expect(steps_shown(page)).to_have_text("0")
    return page


def time_start(context, title, **environment):
    began = time.perf_counter()
    with lab(**environment) as (address, _), open_maze(context, address) as page:
        drawn = time.perf_counter() - began
        page.click("#step")
        expect(steps_shown(page)).to_have_text("1")
        print(f"{title}: page {drawn:.1f} s, first step {time.perf_counter() - began:.1f} s")


def time_cart(context, address):
    for horizon in (5, 15, 30):
        with context.new_page() as page:
            page.goto(f"{address}/cart/?horizon={horizon}&quadratic_drag=0.6")
            expect(page.locator("#verdict")).to_be_visible()
            page.wait_for_timeout(1000)  # loading the page is no part of a recompute
            times = [page.evaluate(RECOMPUTE) for _ in range(20)]
        print(f"cart, horizon {horizon}: median {median(times):.0f} ms, most {max(times):.0f} ms")


def time_maze(context, address):
    for title, query in (
        ("9 × 6, 120 steps a second", ""),
        ("9 × 6, 5,000 steps a second", "&speed=5000"),
        ("20 × 20, 5,000 steps a second", f"&speed=5000&layout={LARGEST_MAZE}"),
    ):
        with open_maze(context, address + TWO_PLANNERS + query) as page:
            page.click("#play")
            times = page.evaluate(FRAME_TIMES)
        gaps = [after - before for before, after in itertools.pairwise(times)]
        slow = quantiles(gaps, n=20)[-1]
        print(f"maze, {title}: {len(times) / 5:.0f} frames a second, 95% within {slow:.0f} ms")


def thirty_tabs(context, address, pid):
    """Each plays the blocking story to its end, all at once. Tabs of one seed must agree."""
    before = megabytes(pid)
    urls = [f"{address}/?story=blocking-maze&speed=5000&seed={tab % 3}" for tab in range(30)]
    pages = [open_maze(context, url) for url in urls]
    for page in pages:
        page.evaluate("setTimeout(() => document.querySelector('#play').click(), 1000)")
    for page in pages:
        expect(steps_shown(page)).to_have_text("3,000")
    figures = [tuple(page.locator("[data-figure]").all_text_contents()) for page in pages]
    agree = figures == figures[:3] * 10 and len(set(figures)) == 3
    print(f"30 tabs: agree {agree}; server {before:.0f} MB, then {megabytes(pid):.0f} MB")
    for page in pages:
        page.goto("about:blank")
        page.close()


def longest_races(address, pid):
    """The most that races can weigh: run to their end, in the maze with the most episodes."""
    before = megabytes(pid)
    learners = {side: {"agent": "q-learning"} for side in "ab"}
    setup = story("dyna-maze")["setup"] | learners | {"layout": "SG"}
    with httpx.Client(base_url=f"{address}/api/", trust_env=False) as client:
        for _ in range(10):
            name = client.post("races", json=setup).json()["name"]
            for _ in range(MAX_RUN_STEPS // MAX_STEPS_PER_FRAME):
                client.post(f"races/{name}/advance", json={"steps": MAX_STEPS_PER_FRAME})
    print(f"10 races of {MAX_RUN_STEPS:,} steps: {(megabytes(pid) - before) / 10:.1f} MB each")


with sync_playwright() as playwright, tempfile.TemporaryDirectory() as cache:
    expect.set_options(timeout=300_000)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    context = browser.new_context(viewport={"width": 1440, "height": 900})
    parts = sys.argv[1:] or ["start", "cart", "maze", "tabs", "long"]
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    if "start" in parts:
        time_start(context, "first start", NUMBA_CACHE_DIR=cache)
        time_start(context, "later start", NUMBA_CACHE_DIR=cache)
    with lab() as (address, pid):
        for agent in ("sweeping", "dyna", "mcts"):  # so that compiling is over
            with open_maze(context, f"{address}/?a.agent={agent}") as page:
                page.click("#step")
                expect(steps_shown(page)).to_have_text("1")
        if "cart" in parts:
            time_cart(context, address)
        if "maze" in parts:
            time_maze(context, address)
        if "tabs" in parts:
            thirty_tabs(context, address, pid)
        if "long" in parts:
            longest_races(address, pid)
