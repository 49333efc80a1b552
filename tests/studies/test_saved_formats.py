"""The examples in tests/saved open, and the same files with a newer version are refused.

An example is never rewritten: when its format changes, the new version gets one beside it.
"""

import json
import re
import shutil
from pathlib import Path

import pytest

import dynaloop as dl

SAVED = Path(__file__).parents[1] / "saved"
TRIALS = "--old logs/old.csv --new logs/new.csv"
DECISIONS = "--old logs/decisions.csv --new logs/decisions.csv"

# A file, a command that opens it, and something that the command then prints.
READERS = [
    ("run/recipe.toml", "run run --set threads=1 --json", "FrozenLake-v1"),
    ("run/result.json", "report run", "report.html"),
    ("cart/result.json", "report cart", "report.html"),
    ("sweep/recipe.toml", "sweep sweep --json", "'finished': 2"),
    ("sweep/sweep.json", "sweep sweep --json", "'finished': 2"),
    ("sweep/result.json", "report sweep", "report.html"),
    ("comparison/result.json", "report comparison", "report.html"),
    ("fit/model.json", "improve fit fit/goal.toml --json", "not yet tried"),
    ("fit/goal.toml", "improve fit fit/goal.toml --json", "not yet tried"),
    ("improve/policy.json", f"verdict improve {TRIALS} --json", "measured_cost"),
    ("fit-discrete/model.json", "improve fit-discrete fit-discrete/goal.toml --json", "treat"),
    ("fit-discrete/goal.toml", "improve fit-discrete fit-discrete/goal.toml --json", "treat"),
    ("improve-discrete/policy.json", f"verdict improve-discrete {DECISIONS} --json", "cannot tell"),
]


@pytest.fixture(autouse=True)
def examples():
    shutil.copytree(SAVED, ".", dirs_exist_ok=True)


@pytest.mark.parametrize(("line", "printed"), list(dict.fromkeys(row[1:] for row in READERS)))
def test_an_example_opens(line, printed, command, ran):
    assert printed in str(command(line))
    assert not ran


@pytest.mark.parametrize(("file", "line"), [row[:2] for row in READERS])
def test_a_newer_version_is_refused(file, line, command):
    newer, found = re.subn(r'(format"?(?::| =) )1', r"\g<1>2", Path(file).read_text(), count=1)
    assert found
    Path(file).write_text(newer)
    with pytest.raises(SystemExit, match=r"newer dynaloop.*Upgrade"):
        command(line)
    assert Path(file).read_text() == newer


def test_a_saved_run_can_be_compared_with_a_new_one():
    new = dl.train("FrozenLake-v1", agent="q-learning", steps=100, episodes=5, threads=1)
    assert dl.compare("run", new)["ranking"]["settings"]["dyna"]["iqm"]["samples"] == 2


def test_the_carts_own_files_are_still_written_as_saved(command):
    folder = command("run cart/recipe.toml --json")["folder"]
    for name in ("policies", "counts", "transitions", "model", "trajectories"):
        saved, now = (
            json.loads(Path(each, f"{name}.json").read_text()) for each in ("cart", folder)
        )
        assert (now["format"], now[name].keys()) == (saved["format"], saved[name].keys())


def test_a_saved_record_of_inputs_holds_and_a_newer_one_is_refused(ran, monkeypatch):
    monkeypatch.chdir("inputs-1")
    Path("prize.txt").touch()
    assert dl.sweep("sweep", env="rig.py:Rig")["rows"][0]["measured_return"] == 3
    assert not ran
    (record,) = Path().glob("sweep/cells/*/inputs.jsonl")
    record.write_text(record.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(dl.DynaloopError, match=r"newer dynaloop.*Upgrade"):
        dl.sweep("sweep", env="rig.py:Rig")
