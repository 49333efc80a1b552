"""What Windows does differently, imitated here."""

import io
import os
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import pytest

import dynaloop as dl
from dynaloop.agents import checkpoint
from dynaloop.cli.app import main
from dynaloop.core import store

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize(
    ("encoding", "line", "printed"),
    [
        ("cp1252", "improve fit fit/goal.toml", "not yet tried"),
        ("cp1252", "train Taxi-v4 --steps 9 --set episodes=2 --set title=α≤é温", "alpha<=é\\u6e29"),
        ("ascii", "sweep Taxi-v4 --steps 9 --set episodes=2 --set title=−1±2", "-1+/-2"),
    ],
)
def test_commands_print_in_any_encoding(encoding, line, printed, monkeypatch):
    shutil.copytree(SAVED / "fit", "fit")
    monkeypatch.setattr("dynaloop.report.html.plot_image", lambda plot: b"")
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), encoding))
    monkeypatch.setattr(sys, "argv", ["dynaloop", *line.split(), "--out", "→"])
    main()
    output.seek(0)
    text = output.read()
    assert printed in text
    assert "Report: ->/report.html" in text
    assert Path("→/report.html").exists()


@pytest.fixture
def reader(monkeypatch):
    """Refuses this many replacements, as Windows does while another program has the file open."""
    refusals, replace = [0], os.replace

    def replace_unless_open(source, target):
        if refusals[0] and os.path.exists(target):
            refusals[0] -= 1
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    return refusals


def test_a_write_waits_for_a_reader_but_not_for_ever(reader, monkeypatch):
    Path("table.csv").write_text("old")
    reader[0] = 3
    store.write_atomically("table.csv", b"new")
    reader[0] = 10**9
    monkeypatch.setattr(store, "SECONDS_FOR_READERS", 0.05)
    with pytest.raises(dl.DynaloopError, match="Close any program that has it open"):
        store.write_atomically("table.csv", b"newer")
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("table.csv", "new")]


def test_learning_goes_on_while_its_checkpoint_is_being_read(reader, eager, monkeypatch):
    monkeypatch.setattr(checkpoint, "WRITE_SECONDS", 0)
    monkeypatch.setattr(store, "SECONDS_FOR_READERS", 0)
    reader[0] = 5
    dl.DynaQ(gym.make("FrozenLake-v1"), seed=0).learn(500, checkpoint="run")
    assert reader == [0]
    assert dl.load("run").budget.real == 500
