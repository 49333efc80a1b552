"""Recipes that are stopped, killed or out of disk, and then run again."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dynaloop as dl
from dynaloop.agents import checkpoint
from dynaloop.api import running
from dynaloop.core import store
from dynaloop.neural.agent import NeuralDyna
from dynaloop.runs.checkpoints import run_resumably
from dynaloop.runs.folders import locked
from dynaloop.runs.recipe import build_recipe, load_recipe
from dynaloop.runs.run import run_recipe
from dynaloop.workflows.train import scheduling

RIG = """
import os, pathlib, time, gymnasium as gym

class Lake(gym.Wrapper):
    steps, stops_at = 0, None

    def __init__(self):
        super().__init__(gym.make("FrozenLake-v1"))
        pathlib.Path(f"opened-by-{os.getpid()}").touch()

    def step(self, action):
        Lake.steps += 1
        if Lake.steps == Lake.stops_at:
            raise KeyboardInterrupt
        if "SLOW" in os.environ:
            time.sleep(0.001)
        if os.environ.get("WORKS_ONLY_IN", str(os.getpid())) != str(os.getpid()):
            raise OSError("the port is taken")
        return super().step(action)
"""
LAKE = {"env": "lake.py:Lake", "steps": 500, "seeds": 3, "episodes": 5, "max_episode_steps": 4}


@pytest.fixture
def lake(monkeypatch):
    monkeypatch.setattr(running, "write_report", lambda *_: None)  # slow, and tested elsewhere
    Path("lake.py").write_text(RIG)
    dl.train(**LAKE, out="alone")
    rig = sys.modules["_user_lake"].Lake
    rig.steps_alone, rig.steps = rig.steps, 0
    return rig


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    other = ("report.html", "versions.json")
    return {str(p.relative_to(folder)): p.read_bytes() for p in files if p.name not in other}


def stop_at(rig, step, **settings):
    rig.stops_at = step
    with pytest.raises(KeyboardInterrupt):
        dl.train(**LAKE | settings)


def test_the_same_call_goes_on_and_repeats_few_steps(lake, eager, capsys):
    for step in (300, 900, 1500):
        stop_at(lake, step)
        assert dl.load("runs/lake.py-Lake").budget.real > 250
    assert dl.train(**LAKE)["folder"] == "runs/lake.py-Lake"
    assert contents("runs/lake.py-Lake") == contents("alone")
    assert lake.steps - lake.steps_alone < 500  # starting over would repeat 1,500
    assert "Going on from the checkpoint" in capsys.readouterr().err


def test_running_an_unfinished_folder_finishes_it(lake, eager):
    stop_at(lake, 700, out="there")
    assert dl.run("there", env=LAKE["env"])["folder"] == "there"
    assert contents("there") == contents("alone")


@pytest.mark.parametrize("change", ["gamma", "code"])
def test_another_recipe_or_changed_code_leaves_the_checkpoint_alone(lake, eager, change, capsys):
    stop_at(lake, 700)
    before, changed = contents("runs/lake.py-Lake"), LAKE
    if change == "code":
        Path("lake.py").write_text(RIG + "# new rewards")
    else:
        changed = LAKE | {"gamma": 0.5}
    with pytest.raises(dl.DynaloopError, match=f"{change} was"):
        dl.train(**changed, out="runs/lake.py-Lake")
    assert dl.train(**changed)["folder"] == "runs/lake.py-Lake-2"
    assert "Leaving the unfinished runs/lake.py-Lake" in capsys.readouterr().err
    assert contents("runs/lake.py-Lake") == before


def test_a_folder_in_use_is_refused(lake):
    with locked(Path("busy")), pytest.raises(dl.DynaloopError, match="Another run is using"):
        dl.train(**LAKE, out="busy")


@pytest.mark.parametrize("writes", [1, 6, 30])
def test_a_full_disk_stops_the_run_and_spoils_nothing(lake, eager, monkeypatch, writes):
    left = iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(checkpoint, "WRITE_SECONDS", 0)
        full.setattr(os, "fsync", fsync)
        with pytest.raises(dl.DynaloopError, match="No space left"):
            dl.train(**LAKE, out="full")
    for path in Path("full").rglob("*.safetensors"):
        store.unpack(path)
    dl.train(**LAKE, out="full")
    assert contents("full") == contents("alone")


def test_kill_9_loses_neither_the_folder_nor_the_steps(lake):
    script = (
        "import dynaloop as dl, dynaloop.agents.checkpoint as c; c.WRITE_SECONDS = 0.1;"
        f"dl.train(**{LAKE}, out='killed')"
    )
    with subprocess.Popen([sys.executable, "-c", script], env=os.environ | {"SLOW": ""}) as run:
        while not list(Path("killed").glob("*/finished-*")) and run.poll() is None:
            time.sleep(0.01)
        run.kill()
    with pytest.raises(dl.DynaloopError, match="Go on: dynaloop run killed"):
        dl.load("killed")
    dl.train(**LAKE, out="killed")
    assert contents("killed") == contents("alone")
    assert 0 < lake.steps <= lake.steps_alone - 500


def test_a_short_run_writes_no_checkpoint():
    recipe = build_recipe({"kind": "train", "env": "dynaloop/DynaMaze-v0", "steps": 50}, {})
    run_recipe(recipe)  # compiles
    run_resumably(recipe, Path("short"))
    assert not Path("short").exists()


def stopped_then_resumed(recipe, share):
    def ctrl_c(done, total):
        if done >= share * total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        raise run_resumably(recipe, Path("run"), ctrl_c).stopped
    assert list(Path("run").glob("*/*.safetensors"))
    resumed, alone = run_resumably(recipe, Path("run")), run_recipe(recipe)
    assert resumed.files == alone.files
    as_json = [store.to_json([result.summary, result.details]) for result in (resumed, alone)]
    assert as_json[0] == as_json[1]


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("blocking-maze", {"seeds": 6, "threads": 2}),
        ("dyna-maze", {"seeds": 4}),
        ("prioritized-sweeping", {"seeds": 2, "scales": [1, 2]}),
        ("trajectory-sampling", {"tasks": 3, "states": [30]}),
    ],
)
def test_presets_go_on_too(eager, preset, settings):
    stopped_then_resumed(load_recipe(preset, settings), 0.6)


def test_seeds_that_learn_side_by_side_go_on_from_different_steps(eager, monkeypatch):
    monkeypatch.setattr(NeuralDyna, "batches_seeds", staticmethod(lambda: True))
    settings = {"env_args.max_episode_steps": 30, "model_updates": 3, "planning_updates": 3}
    values = {"kind": "train", "env": "Pendulum-v1", "steps": 120, "seeds": 2, "episodes": 2}
    stopped_then_resumed(build_recipe(values, settings), 0.58)


def test_a_users_env_opens_in_other_processes_only_if_asked(lake, monkeypatch):
    monkeypatch.setattr(scheduling, "SECONDS_BEFORE_WORKERS", 0)
    assert len(list(Path().glob("opened-by-*"))) == 1
    step = lake.step

    def wait_for_the_worker(self, action):
        while len(list(Path().glob("opened-by-*"))) < 2:
            time.sleep(0.02)
        time.sleep(0.001)
        return step(self, action)

    monkeypatch.setattr(lake, "step", wait_for_the_worker)
    dl.train(**LAKE, threads=2, out="shared")
    assert lake.steps < lake.steps_alone
    results = [json.loads(contents(folder)["result.json"]) for folder in ("shared", "alone")]
    assert results[0]["agents"] == results[1]["agents"]

    monkeypatch.setenv("WORKS_ONLY_IN", str(os.getpid()))
    with pytest.raises(dl.DynaloopError, match="the port is taken"):
        dl.train(**LAKE | {"steps": 10**6}, threads=2)
