import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from zipfile import ZipFile

import pytest

from dynaloop.cli.execute import execute
from dynaloop.runs.recipe import load_recipe


@contextmanager
def running_lab(port=0):
    """The real command, in a process of its own. Yields its address."""
    command = [sys.executable, "-m", "dynaloop", "lab", "--no-browser", "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+(?=/)", process.stdout.readline())[0]
        finally:
            process.kill()


@pytest.fixture
def start_lab():
    return running_lab


@pytest.fixture(scope="session")
def lab():
    with running_lab() as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import Error, expect, sync_playwright

    expect.set_options(timeout=90_000)  # the first step may wait for Numba
    installed = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    with sync_playwright() as playwright:
        try:
            chromium = playwright.chromium.launch(
                executable_path=next(filter(None, installed), None)
            )
        except Error as error:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            cause = error.message.splitlines()[0]
            give_up(f"No browser. Install chromium, or run `playwright install chromium`. {cause}")
        yield chromium


@pytest.fixture
def tab(browser, lab):
    """Opens a page. The test fails if one logs an error, or asks any other server for anything."""
    pages, faults = [], []

    def open_tab(path, server=lab, tolerated="(?!)", **options):
        usual = {"viewport": {"width": 1440, "height": 900}, "reduced_motion": "reduce"}
        page = browser.new_page(**usual | options)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: re.search(tolerated, line.text) or faults.append(line.text))
        page.on("request", lambda asked: server in asked.url or faults.append(asked.url))
        page.goto(path if path.startswith("http") else server + path)
        pages.append(page)
        return page

    yield open_tab
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def replay(tmp_path):
    """Unpacks an export and runs its recipe as `dynaloop run` does. Returns both sets of files."""

    def files(folder):
        paths = [path for path in folder.rglob("*") if path.is_file()]
        found = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        del found["versions.json"]  # it lists the libraries that the process happens to have loaded
        return found

    def unpack_and_run(archive):
        ZipFile(archive).extractall(tmp_path / "export")
        execute(load_recipe(tmp_path / "export", {}), "replay", tmp_path / "replay", as_json=True)
        return files(tmp_path / "export"), files(tmp_path / "replay")

    return unpack_and_run
