"""The examples in the README and the docs run, in order, each page in a folder of its own."""

import re
import shlex
import sys
from pathlib import Path

import pytest

import dynaloop as dl
from dynaloop.cli.app import app, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+)(?: title=\"(.+?)\")?\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for language, title, body in BLOCK.findall(page.read_text()):
        if title:  # a file that later examples use
            Path(title).write_text(body)
        elif language == "python":
            exec(compile(body, page.name, "exec"), names)
        elif language == "sh":
            for line in body.replace("\\\n", " ").splitlines():
                if line.startswith("dynaloop ") and not line.startswith("dynaloop lab"):
                    monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
                    main()


def anchors(page):
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)", BLOCK.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_reference_has_every_name_and_command():
    text = (ROOT / "docs/reference.md").read_text()
    assert set(re.findall(r"`dl\.(\w+)", text)) - {"NAME"} == set(dl.__all__)
    commands = {name for name in app if not name.startswith("-")}
    assert set(re.findall(r"^\| `dynaloop (\w+)", text, re.MULTILINE)) == commands
